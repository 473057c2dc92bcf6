"""Makes a command's flags from the fields of its settings, and its settings from the parsed flags."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, Field, fields
from typing import Any, TypeVar

import click

from livepath.cli.command import GroupedOption
from livepath.config import EngineSettings
from livepath.config.fields import Settings, flag_of, parse_size, spec_of, types_of
from livepath.config.ignored import IGNORED, Ignored, ignore
from livepath.config.secrets import check_secret
from livepath.errors import SettingsError

Handler = TypeVar("Handler", bound=Callable[..., Any])
SettingsT = TypeVar("SettingsT", bound=Settings)


class Size(click.ParamType[int]):
    name = "size"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if (count := parse_size(str(value))) is not None:
            return count
        self.fail(f"{value!r} is not a whole number such as 4096, 4k, 4K or 2GiB", param, ctx)


class JsonObject(click.ParamType[object]):
    name = "json"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError) as error:
            self.fail(f"{value!r:.80} is not valid JSON: {error}", param, ctx)


class _Counts(JsonObject):
    """An object that may also be spelled `image=4,video=0`, which its setting reads."""

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        return value if re.match(r"\w+=", str(value)) else super().convert(value, param, ctx)


class _Unparsed(JsonObject):
    """The value of an ignored flag: any text, which may also be given key by key like an object."""

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        return value


def options_for(settings: type[Settings], *only: str) -> Callable[[Handler], Handler]:
    """Adds a flag for each field of `settings`, or for those named, under its own class's heading."""
    return _adding(
        _option(settings.__dataclass_fields__[name], group.heading)
        for group in settings.__mro__
        if issubclass(group, Settings) and group is not Settings
        for name in group.__annotations__
        if name in only or not only
    )


def ignored_options(ignored: Mapping[str, Ignored]) -> Callable[[Handler], Handler]:
    """Adds hidden flags that only warn."""

    def warn(ctx: click.Context, param: click.Parameter, value: object) -> None:
        try:
            if param.name and value not in (None, ()):
                ignore(param.name, ignored[param.name], value)
        except SettingsError as error:
            raise click.UsageError(str(error)) from error

    return _adding(
        click.option(
            _spelling(name, setting.is_switch),
            *setting.aliases,
            type=None if setting.is_switch else _Unparsed(),
            multiple=setting.is_list,
            default=None,
            hidden=True,
            expose_value=False,
            callback=warn,
        )
        for name, setting in ignored.items()
    )


def engine_options(handler: Handler) -> Handler:
    return options_for(EngineSettings)(ignored_options(IGNORED)(handler))


def settings_from_flags(settings: type[SettingsT], options: Mapping[str, Any]) -> SettingsT:
    return settings(**{each.name: options[each.name] for each in fields(settings) if each.name in options})


def _adding(options: Iterable[Callable[[Any], Any]]) -> Callable[[Handler], Handler]:
    def decorate(handler: Handler) -> Handler:
        for option in reversed(list(options)):  # as decorators are applied, from the bottom up
            handler = option(handler)
        return handler

    return decorate


def _spelling(name: str, is_switch: bool) -> str:
    return f"{flag_of(name)}/{flag_of(f'no_{name}')}" if is_switch else flag_of(name)


def _option(declared: Field[Any], heading: str) -> Callable[[Any], Any]:
    spec, kind = spec_of(declared), types_of(declared)[0]
    parser: Any = {Mapping: JsonObject(), tuple: str}.get(kind, kind)
    if spec.choices:
        parser = click.Choice(spec.choices, case_sensitive=False)
    elif spec.size:
        parser = Size()
    elif declared.name == "limit_mm_per_prompt":
        parser = _Counts()
    default = None if declared.default is MISSING else declared.default
    shown = spec.shown_default or (("on" if default else "off") if kind is bool else None)
    return click.option(
        _spelling(declared.name, kind is bool),
        *spec.aliases,
        cls=GroupedOption,
        group=None if spec.common else heading,
        type=parser,
        multiple=kind is tuple,
        default=_key_of_environment if declared.name == "api_key" else default,
        callback=_with_lists_unpacked if declared.name.startswith("allowed_") else None,
        metavar=spec.metavar,
        help=f"{spec.help}  [default: {shown}]" if shown else spec.help,
        show_default=not shown and default != (),
    )


def _key_of_environment() -> list[str]:
    if (key := os.environ.get("VLLM_API_KEY")) is None:
        return []
    try:
        check_secret(key.strip(), "VLLM_API_KEY")
    except SettingsError as error:
        raise click.ClickException(f"{error} To serve without a key, unset it.") from error
    return [key.strip()]


def _with_lists_unpacked(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    """vLLM takes the allowed origins and hosts as one JSON list."""
    try:
        lists = [json.loads(value) if re.match(r'\s*\[\s*["\]]', value) else [value] for value in values]
    except ValueError as error:
        raise click.BadParameter(f"it is not a JSON list: {error}") from error
    return tuple(str(entry) for entries in lists for entry in entries)
