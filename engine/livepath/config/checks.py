"""Checks of a setting's value, whose messages name both its keyword and its flag."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from inspect import signature
from typing import Any, TypeVar

from livepath.errors import SettingsError

Settings = TypeVar("Settings")


def settings_from(kind: Callable[..., Settings], keywords: Mapping[str, Any]) -> Settings:
    known = list(signature(kind).parameters)
    if unknown := sorted(set(keywords) - set(known)):
        raise SettingsError(f"Unknown setting {unknown[0]!r}. The settings are: {', '.join(known)}.")
    return kind(**keywords)


def spellings(name: str) -> str:
    return f"{name} (--{name.replace('_', '-')})"


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise SettingsError(f"{spellings(name)} must be one of {listed}; got {value!r}")


def check_range(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise SettingsError(f"{spellings(name)} must be an integer from {least} to {most}; got {value!r}")


def parse_count(text: str) -> int | None:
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
