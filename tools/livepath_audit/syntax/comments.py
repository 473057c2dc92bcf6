"""Tells comments from code, in source files and in scripts and settings."""

import re
from dataclasses import dataclass
from functools import lru_cache

from livepath_audit.syntax.registry import language_of

# The comments and strings of shell, TOML, YAML and makefiles.
_HASH_COMMENTS = r"""(?P<comment>(?<!\S)#[^\n]*)|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*'"""


@dataclass(slots=True)
class Comment:
    """One comment. Comments on consecutive lines of their own count as one."""

    line: int
    last: int
    # One for each line, without the comment's signs.
    rows: list[str]
    stands_alone: bool

    @property
    def text(self) -> str:
        return " ".join(" ".join(self.rows).split())


def _comments_and_strings(path: str) -> re.Pattern[str]:
    language = language_of(path, fragments=True)
    return re.compile(language.file_type.COMMENTS_AND_STRINGS if language else _HASH_COMMENTS, re.DOTALL)


def without_comments(text: str, path: str) -> str:
    """Some text from this file without its comments. The rest stays on its lines."""
    pattern = _comments_and_strings(path)
    return pattern.sub(lambda found: "\n" * found[0].count("\n") if found["comment"] else found[0], text)


def find_comments(text: str, path: str) -> list[Comment]:
    """The comments in some text from this file."""
    comments: list[Comment] = []
    line, counted = 1, 0
    for found in _comments_and_strings(path).finditer(text):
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


@lru_cache(maxsize=64)
def normalize(code: str, path: str) -> tuple[str, ...]:
    """Code from this file as lines, without the comments and the layout that change nothing."""
    if language := language_of(path, fragments=True):
        return language.file_type.normalize(code)
    return tuple(filter(None, (re.sub(r"\B | \B", "", line.strip()) for line in code.split("\n"))))
