"""TOML and INI files as nested dictionaries, and lookups that put up with a value of the wrong type."""

import configparser
import re
import tomllib
import unicodedata
from typing import Any

from livepath_audit.errors import SourceError


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise SourceError(f"{error}{paste_hint(text, str(error))}") from error
    except RecursionError as error:
        raise SourceError("nested too deeply") from error


def paste_hint(text: str, message: str) -> str:
    """Names what pasting from a web page may have left on the line that an error message gives."""
    number = re.search(r"line (\d+)", message)
    line = "".join(text.split("\n")[int(number[1]) - 1 : int(number[1])]) if number else ""
    if found := re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", line):
        return f"; that line has a {unicodedata.name(found[0]).lower()}"
    return "; that line is a Markdown code fence" if line.startswith("```") else ""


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
