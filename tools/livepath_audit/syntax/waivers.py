"""Reads `audit: allow RULE: REASON`, and the older spellings of it, from comments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from livepath_audit.syntax.comments import Comment, find_comments

RELAXED = "relaxed-gate"
# A quick test of whether some text is worth searching.
MAY_WAIVE = re.compile(r"(?i:audit:\s*(?:allow|ignore|waive))|PIN\(")
_MARKER = re.compile(
    r"(?:^|(?:#|//)\s*)(?:(?i:audit:\s*(?:allow|ignore|waive))[\s(\[]*(?P<rules>[\w-]*(?:\s*,\s*[a-z]+-[\w-]+)*)[)\]]?"
    r"|PIN\(\d{4}-\d\d-\d\d\))[\s:,\u2013\u2014-]*(?P<reason>.*)"
)
_HTML_COMMENT = re.compile(r"<!--(.*?)(?:-->|\Z)", re.DOTALL)


@dataclass(eq=False)
class Waiver:
    """One rule of one waiver. Without a reason it waives nothing."""

    path: str
    comment: Comment
    line: int
    rule: str
    reason: str

    @property
    def target(self) -> int:
        """The line that it is about: its own, or the one below a comment that stands alone."""
        return self.comment.last + self.comment.stands_alone

    def touches(self, first: int, last: int) -> bool:
        return self.comment.line <= last and first <= self.target


def waivers_in(path: str, comment: Comment) -> Iterator[Waiver]:
    """A reason runs on to the next waiver, or to the end of the comment."""
    markers = [(at, found) for at, row in enumerate(comment.rows) if (found := _MARKER.search(row))]
    for at, found in markers:
        below = comment.rows[at + 1 : min([each for each, _ in markers if each > at], default=None)]
        reason = " ".join(" ".join([found["reason"], *below]).split())
        for rule in (RELAXED if found["rules"] is None else found["rules"]).split(","):
            yield Waiver(path, comment, comment.line + at, rule.strip().lower(), reason)


def find_waivers(text: str, path: str) -> list[Waiver]:
    if not MAY_WAIVE.search(text):
        return []
    comments = _html_comments(text) if path.lower().endswith(".md") else find_comments(text, path)
    return [each for comment in comments for each in waivers_in(path, comment)]


def _html_comments(text: str) -> Iterator[Comment]:
    line, counted = 1, 0
    for found in _HTML_COMMENT.finditer(text):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        rows = [row.strip() for row in found[1].split("\n")]
        stands_alone = not text[text.rfind("\n", 0, counted) + 1 : counted].strip()
        yield Comment(line, line + len(rows) - 1, rows, stands_alone)
