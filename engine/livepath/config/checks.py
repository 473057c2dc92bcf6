"""Checks of a setting's value, whose messages name both its keyword and its flag."""

from livepath.errors import SettingsError


def spellings(name: str) -> str:
    return f"{name} (--{name.replace('_', '-')})"


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise SettingsError(f"{spellings(name)} must be one of {listed}; got {value!r}")


def check_range(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise SettingsError(f"{spellings(name)} must be an integer from {least} to {most}; got {value!r}")
