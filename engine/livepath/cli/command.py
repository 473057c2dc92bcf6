"""What every command shares: flag spellings, logging, and failures as one line."""

import logging
import re
from typing import Any

import click

from livepath.errors import LivepathError


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings = {"help_option_names": ["-h", "--help"], "show_default": True}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, self.respelled(ctx, [_with_dashes(argument) for argument in args]))

    def respelled(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The arguments as click wants them."""
        return args

    def invoke(self, ctx: click.Context) -> Any:
        handler = logging.StreamHandler()
        logger = logging.getLogger("livepath")
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            return super().invoke(ctx)
        except LivepathError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory: {error}") from error
        finally:
            logger.removeHandler(handler)


def _with_dashes(argument: str) -> str:
    """vLLM accepts `--max_model_len` too."""
    return re.sub(r"^--[^=.]*", lambda flag: flag[0].replace("_", "-"), argument)
