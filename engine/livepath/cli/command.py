"""What every command shares: flag spellings, grouped help, logging, and failures as one line."""

import logging
import re
from typing import Any

import click

from livepath.errors import LivepathError


class GroupedOption(click.Option):
    """An option that `--help` lists under the heading `group`, or with the common options if that is None."""

    def __init__(self, *args: Any, group: str | None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings = {
            "help_option_names": ["-h", "--help"],
            "show_default": True,
            "max_content_width": 110,
        }

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(
            ctx, self.normalise_args(ctx, [_with_dashes(argument) for argument in args])
        )

    def normalise_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The arguments in the form that click parses. A subclass accepts more forms by overriding this."""
        return args

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str | None, list[tuple[str, str]]] = {None: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                group = parameter.group if isinstance(parameter, GroupedOption) else None
                groups.setdefault(group, []).append(row)
        for heading, rows in groups.items():
            with formatter.section(heading or ("Common options" if len(groups) > 1 else "Options")):
                formatter.write_dl(rows)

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
