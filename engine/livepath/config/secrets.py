"""Checks of API keys and other secrets. Their messages never repeat the secret."""

import re

from livepath.errors import SettingsError

# How shells, Compose, Kubernetes, Windows and template engines name a variable.
_VARIABLE = re.compile(r".*\$\{.*\}.*|\$\(.*\)|\$(env:\w+|[A-Z][A-Z0-9]*|\w*_\w*)|%\w+%|\$?\{\{.*\}\}")
# What is left of an empty value where quotes are not removed, as in `docker run --env-file`.
_EMPTY_SPELLINGS = ("", '""', "''", "[]")


def check_secret(secret: str, source: str) -> None:
    """Refuses what is blank or guessable by mistake. `source` says where it was given."""
    if secret.strip() in _EMPTY_SPELLINGS:
        raise SettingsError(
            f"{source} must be printable text, but it is blank. Was it taken from a variable that is not set?"
        )
    if _VARIABLE.fullmatch(secret.strip().strip("\"'")):
        raise SettingsError(
            f"{source} names a variable that was never expanded, so anyone could guess it. "
            "Give the variable's value instead."
        )
    if secret != secret.strip() or not secret.isprintable():
        raise SettingsError(f"{source} must be printable text, with no space at either end.")
