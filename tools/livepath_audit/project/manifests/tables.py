"""TOML and INI files as nested dictionaries, and lookups that put up with a value of the wrong type."""

import configparser
import tomllib
from typing import Any

from livepath_audit.errors import SourceError


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise SourceError(str(error)) from error
    except RecursionError as error:
        raise SourceError("nested too deeply") from error


def parse_ini(text: str, delimiters: str = "=:") -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False, delimiters=tuple(delimiters))
    try:
        parser.read_string(text, "this file")
    except configparser.Error as error:
        raise SourceError(" ".join(str(error).split())) from error
    return {section: dict(parser[section]) for section in parser.sections()}


def value_at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def table_at(document: Any, *keys: str) -> dict[str, Any]:
    return found if isinstance(found := value_at(document, *keys), dict) else {}


def list_at(document: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := value_at(document, *keys), list) else []
