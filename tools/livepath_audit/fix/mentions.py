"""What the removers of the languages on tree-sitter ask about a file."""

import re
from contextlib import suppress
from functools import lru_cache

from livepath_audit.errors import SourceError
from livepath_audit.syntax.model import Definition, ParsedFile


@lru_cache(maxsize=4096)
def code_of(file: ParsedFile) -> str:
    """The text with its comments, and the strings that are sentences, blanked out."""

    def blank(found: re.Match[str]) -> str:
        is_prose = found["comment"] is not None or (" " in found[0] and "{" not in found[0])
        is_doctest = found[0].startswith(("///", "//!")) and re.search(r"\w\(.*;|\buse \w+::", found[0])
        return re.sub(r"[^\n]", " ", found[0]) if is_prose and not is_doctest else found[0]

    return re.sub(file.COMMENTS_AND_STRINGS, blank, file.text, flags=re.DOTALL)


def definitions_of(file: ParsedFile) -> list[Definition]:
    with suppress(SourceError):
        return list(file.definitions)
    return []


def last_name(definition: Definition) -> str:
    return definition.name.rpartition(".")[2]
