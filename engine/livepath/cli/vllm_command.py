"""A command line as `vllm serve` reads it: several values after one flag, `--model` and `--config`."""

import json
import re
from pathlib import Path
from typing import Any

import click

from livepath.cli.command import Command
from livepath.cli.config_file import read_config
from livepath.cli.options import JsonObject

_FLAG = re.compile(r"--?[a-zA-Z]")
_Entries = list[tuple[str, str | None]]

# Declared for the help alone: `VllmCommand` reads the file before click parses the flags.
config_option = click.option(
    "--config", metavar="FILE", expose_value=False, help="YAML file of flags. The command line overrides it."
)


class VllmCommand(Command):
    """Rewrites such a command line into the form that click parses."""

    def normalise_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {flag: each for each in self.params if isinstance(each, click.Option) for flag in each.opts}
        entries: _Entries = []  # each flag and its value; a positional has no flag
        extras: list[int] = []  # the entries that are a flag's second value, or a later one
        open_flag = ""
        words = iter(args)
        for word in words:
            if word == "--":
                entries += [("", rest) for rest in words]
            elif _FLAG.match(word):
                flag, equals, value = word.partition("=")
                flag = _in_full(flag, options)
                option = options.get(flag.partition(".")[0])
                takes_next = option is not None and not option.is_flag and not equals
                entries.append((flag, next(words, None) if takes_next else value if equals else None))
                open_flag = flag if option and option.multiple and takes_next else ""
            else:
                extras += [len(entries)] if open_flag else []
                entries.append((open_flag, word))

        given = dict(entries)
        self._refuse_missing_values(entries)
        if config := _config_path(entries):
            ctx.default_map = read_config(config, self)
        has_model = given.keys() & {"", "--model", "--speech-model"} or {"model", "models"} & {
            *(ctx.default_map or ())
        }
        if extras and not has_model:  # as in `serve --served-model-name NAME MODEL`
            entries[extras[-1]] = ("", entries[extras[-1]][1])
        objects = {flag for flag, option in options.items() if isinstance(option.type, JsonObject)}
        flags = [
            word
            for flag, value in _with_keys_gathered(entries, objects)
            if flag not in ("", "--model")
            for word in ([flag] if value is None else _with_value(flag, value))
        ]
        models = [value for flag, value in entries if flag in ("", "--model") and value is not None]
        return [*models, *flags]

    def _refuse_missing_values(self, entries: _Entries) -> None:
        """Refuses a flag as a value. In `--api-key $UNSET --port 80`, `--port` would become the key."""
        flags = {
            flag for each in self.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"
        }
        for flag, value in entries:
            if flag and value and (following := value.partition("=")[0]) in flags:
                raise click.UsageError(
                    f"{flag} has no value before {following}. Was it taken from a variable that is not set?"
                )


def _config_path(entries: _Entries) -> Path | None:
    """The `--config` file. A second one is refused, since the ignored file might hold the API key."""
    paths = [value for flag, value in entries if flag == "--config" and value is not None]
    if len(paths) > 1:
        raise click.UsageError("--config is given twice, and only one file can be read.")
    if paths and not paths[0].strip():
        raise click.UsageError("--config is blank. Was it taken from a variable that is not set?")
    return Path(paths[0]) if paths else None


def _in_full(flag: str, options: dict[str, click.Option]) -> str:
    """Expands an abbreviated flag, such as `--tensor-parallel`, as vLLM does."""
    known = [
        "--model",
        "--help",
        *(name for each in options.values() for name in (*each.opts, *each.secondary_opts)),
    ]
    matches = {name for name in known if name.startswith(flag)}
    return matches.pop() if flag.startswith("--") and len(matches) == 1 else flag


def _with_keys_gathered(entries: _Entries, objects: set[str]) -> _Entries:
    """`--flag.key value` sets one key of a flag that takes a JSON object."""
    kept: _Entries = []
    gathered: dict[str, Any] = {}
    for flag, value in entries:
        name, *keys = flag.split(".")
        if not keys or name not in objects or value is None:
            kept.append((flag, value))
            continue
        holder = gathered
        for key in (name, *keys[:-1]):
            holder = holder.setdefault(key, {})
            if not isinstance(holder, dict):
                raise click.UsageError(f"{flag} sets a key of {key}, which is not an object.")
        try:
            holder[keys[-1]] = json.loads({"True": "true", "False": "false"}.get(value, value))
        except (ValueError, RecursionError):
            holder[keys[-1]] = value
    if both := [flag for flag, _ in kept if flag in gathered]:
        raise click.UsageError(f"Give {both[0]} either as JSON or key by key.")
    return [*((name, json.dumps(value)) for name, value in gathered.items()), *kept]


def _with_value(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if flag.startswith("--") else [flag, value]
