"""How a setting is declared.

A setting is one field of a `Settings` dataclass, made with `setting(...)`. Its annotation and that call give
its check (here), and its flag and help (`livepath.cli.options`). To add a setting, add such a field.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from decimal import Decimal
from numbers import Real
from types import NoneType, UnionType
from typing import Any, ClassVar, Self, get_args, get_origin

from livepath.errors import SettingsError


@dataclass(frozen=True)
class Spec:
    """What `setting` records about a field, beside its type and default."""

    help: str
    bounds: tuple[float, float] | None = None  # both ends are allowed
    choices: tuple[str, ...] = ()  # in lower case; a value may have any case
    metavar: str | None = None
    aliases: tuple[str, ...] = ()  # other spellings of the flag
    shown_default: str | None = None  # what the help says where the default is worked out later
    size: bool = False  # the flag takes suffixes, as in 4k or 2GiB
    common: bool = False  # the help lists it first
    secret: bool = False  # no message shows its value
    changes_answers: bool = True  # if not, an interrupted batch may resume with another value


def setting(default: Any, help: str, **spec: Any) -> Any:
    """A dataclass field that is also a flag. The keywords are those of `Spec`."""
    return field(default=default, repr=not spec.get("secret"), metadata={"spec": Spec(help, **spec)})


def same_as(settings: type["Settings"], name: str) -> Any:
    """A field that another class of settings declares."""
    original = settings.__dataclass_fields__[name]
    return field(default=original.default, repr=original.repr, metadata=original.metadata)


def spec_of(declared: Field[Any]) -> Spec:
    spec: Spec = declared.metadata["spec"]
    return spec


def types_of(declared: Field[Any]) -> list[Any]:
    """The types that a field's annotation allows, without their parameters."""
    allowed = get_args(declared.type) if isinstance(declared.type, UnionType) else [declared.type]
    return [get_origin(each) or each for each in allowed]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks each field. A subclass extends `__post_init__` with the rules that involve several."""

    heading: ClassVar[str]  # in `--help`, over the flags that this class declares

    def __post_init__(self) -> None:
        for declared in fields(self):
            value, spec = getattr(self, declared.name), spec_of(declared)
            if value is None and NoneType in types_of(declared):
                continue
            if spec.choices and str(value).lower() in spec.choices:
                self._replace(declared.name, str(value).lower())
            elif expected := _violation(value, types_of(declared), spec):
                shown = "" if spec.secret else f"; got {value!r:.80}"
                raise SettingsError(f"{spellings(declared.name)} must be {expected}{shown}")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        known = [declared.name for declared in fields(cls)]
        if unknown := sorted(set(keywords) - set(known)):
            raise SettingsError(f"Unknown setting {unknown[0]!r}. The settings are: {', '.join(known)}.")
        return cls(**keywords)

    def _replace(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def _violation(value: Any, types: list[Any], spec: Spec) -> str | None:
    """What the value should have been, or None if it is valid."""
    if spec.choices:
        return f"one of {', '.join(spec.choices)}"
    if spec.bounds:
        least, most = spec.bounds
        is_number = isinstance(value, Real if float in types else int) and not isinstance(value, bool)
        if is_number and least <= value <= most:
            return None
        return f"{'a number' if float in types else 'an integer'} from {least} to {most}"
    if types[0] is bool and value not in (True, False):
        return "True or False"
    if types[0] is Mapping and not (isinstance(value, Mapping) and all(isinstance(k, str) for k in value)):
        return "a JSON object"
    if types[0] is str and not isinstance(value, (*types, os.PathLike)):
        return "text"
    return None


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def spellings(name: str) -> str:
    """A setting as errors name it: by its keyword and by its flag."""
    return f"{name} ({flag_of(name)})"


def parse_size(text: str) -> int | None:
    """A whole number as vLLM spells it: `8k` is 8,000 and `8K` is 8,192. `auto` is -1."""
    if text == "auto":
        return -1
    spelling = re.fullmatch(r"(-?\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])(i?b)?|b)?", text.strip(), re.IGNORECASE)
    if not spelling:
        return None
    digits, prefix, unit = spelling.groups("")
    base = 1024 if (unit.lower() == "ib" if unit else prefix.isupper()) else 1000
    count = Decimal(digits) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)
    return int(count) if prefix or count == int(count) else None
