"""TOML and INI files as nested dictionaries: lenient lookups for manifests, strict ones for our settings."""

import configparser
import difflib
import re
import tomllib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from livepath_audit.errors import SourceError, UsageError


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


@dataclass(frozen=True)
class SettingsTable:
    """A table in one of the audit's own files. Every complaint about it gives a file and a line."""

    values: dict[str, Any]
    path: str
    # The file's text, and the offset at which the table starts.
    source: str
    start: int = 0

    def line(self, key: str = "") -> int:
        """The line of a key, or else that of the table."""
        pattern = re.compile(rf"^[ \t\[]*(?:tool\.audit\.)?[\"']?{re.escape(key)}\b", re.MULTILINE)
        found = pattern.search(self.source, self.start)
        return self.source.count("\n", 0, found.start() if key and found else self.start) + 1

    def refuse(self, complaint: str, key: str = "") -> NoReturn:
        raise UsageError(f"{self.path}:{self.line(key)}: {complaint}")

    def allow_only(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                self.refuse(f"unknown key {key!r}; {suggestion(key, keys)}", key)

    def text(self, key: str, may_be_empty: bool = False) -> str:
        if key not in self.values:
            self.refuse(f"{key} is missing")
        value = self.values[key]
        if not isinstance(value, str) or not (value.strip() or may_be_empty):
            self.refuse(f"{key} must be a string that is not empty", key)
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        values = self.values.get(key, [])
        if not isinstance(values, list) or not all(isinstance(each, str) and each.strip() for each in values):
            self.refuse(f"{key} must be a list of strings, none of them empty", key)
        return tuple(values)


def suggestion(word: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(known)}"
