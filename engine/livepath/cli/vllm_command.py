"""A command line as `vllm serve` reads it: several values after one flag, `--model` and `--config`."""

import re
from pathlib import Path

import click

from livepath.cli.command import Command
from livepath.cli.config_file import read_config

_FLAG = re.compile(r"--?[a-zA-Z]")


class VllmCommand(Command):
    def respelled(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {flag: each for each in self.params if isinstance(each, click.Option) for flag in each.opts}
        entries: list[tuple[str, str | None]] = []  # each flag and its value; a positional has no flag
        extras: list[int] = []  # the entries that are a flag's second value, or a later one
        open_flag = ""
        words = iter(args)
        for word in words:
            if word == "--":
                entries += [("", rest) for rest in words]
            elif _FLAG.match(word):
                flag, equals, value = word.partition("=")
                option = options.get(flag)
                takes_next = option is not None and not option.is_flag and not equals
                entries.append((flag, next(words, None) if takes_next else value if equals else None))
                open_flag = flag if option and option.multiple and takes_next else ""
            else:
                extras += [len(entries)] if open_flag else []
                entries.append((open_flag, word))

        given = dict(entries)
        if config := given.get("--config"):
            ctx.default_map = read_config(Path(config), self)
        has_model = given.keys() & {"", "--model", "--speech-model"} or "model" in (ctx.default_map or {})
        if extras and not has_model:  # as in `serve --served-model-name NAME MODEL`
            entries[extras[-1]] = ("", entries[extras[-1]][1])
        flags = [
            word
            for flag, value in entries
            if flag not in ("", "--model")
            for word in ([flag] if value is None else _with_value(flag, value))
        ]
        models = [value for flag, value in entries if flag in ("", "--model") and value is not None]
        return [*models, *flags]


def _with_value(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if flag.startswith("--") else [flag, value]
