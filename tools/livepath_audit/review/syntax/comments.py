"""Telling comments from code, in any of the languages that a review reads."""

import re
from dataclasses import dataclass

from livepath_audit.records.changes import meaning

_QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
_SINGLE = r"'(?:[^'\\\n]|\\.)*+'"
_SLASHES = r"(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))"
_CHARACTER = r"'(?:[^'\\\n]|\\.)'"
_LEXEMES = {
    "python": rf"(?P<comment>#[^\n]*)|(?P<q>\"\"\"|''')(?:\\.|.)*?(?:(?P=q)|\Z)|{_QUOTED}|{_SINGLE}",
    "cpp": rf'{_SLASHES}|\bR"(?P<q>\w{{0,16}})\(.*?(?:\)(?P=q)"|\Z)|{_QUOTED}|{_CHARACTER}',
    "rust": rf'{_SLASHES}|\bb?r(?P<q>#{{0,16}})".*?(?:"(?P=q)|\Z)|"(?:[^"\\]|\\.)*+"?|{_CHARACTER}',
    # Shell, TOML, YAML and makefiles.
    "": rf"(?P<comment>(?<!\S)#[^\n]*)|{_QUOTED}|'[^'\n]*'",
}


@dataclass(slots=True)
class Comment:
    """Comments on lines of their own that follow one another count as one."""

    line: int
    last: int
    # One for each line, without the comment's signs.
    rows: list[str]
    stands_alone: bool

    @property
    def text(self) -> str:
        return " ".join(" ".join(self.rows).split())


def find_comments(text: str, language: str) -> list[Comment]:
    comments: list[Comment] = []
    line, counted = 1, 0
    for found in re.finditer(_LEXEMES[language], text, re.DOTALL):
        if found["comment"] is None:
            continue
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        alone = not text[text.rfind("\n", 0, counted) + 1 : counted].strip()
        rows = [row.strip().strip("#/*!").strip() for row in found["comment"].split("\n")]
        if not (alone and comments and comments[-1].stands_alone and comments[-1].last == line - 1):
            comments.append(Comment(line, line, [], alone))
        comments[-1].rows += rows
        comments[-1].last = line + len(rows) - 1
    return comments


def substance(code: str, language: str) -> tuple[str, ...]:
    """Equal for code that differs only in layout and comments."""
    if language == "python":
        return meaning(code, ".py")
    lexemes = re.finditer(rf"{_LEXEMES[language]}|\w+|\S", code, re.DOTALL)
    return tuple(each[0] for each in lexemes if each["comment"] is None)
