"""A commit message as subject, body and trailers."""

import re
from dataclasses import dataclass

_TRAILER = re.compile(r"([A-Za-z][\w-]*)[ \t]*:(?:[ \t]+(.*)|)")
_RULE = re.compile(r"-{3,}")
_SCISSORS = re.compile(r"^# -+ >8 -+$", re.MULTILINE)
# Lines that git, GitHub and templates add. They explain nothing.
_BOILERPLATE = re.compile(r"\(cherry picked from commit \w+\)|[A-Z_]+")


@dataclass(slots=True)
class Message:
    subject: str
    # The paragraphs after the subject that are not trailers.
    paragraphs: list[str]
    # Keys are in lower case.
    trailers: list[tuple[str, str]]

    def values(self, key: str) -> list[str]:
        return [value for name, value in self.trailers if name == key.lower()]

    def has_body(self, markers: tuple[str, ...]) -> bool:
        return any(not _BOILERPLATE.fullmatch(each) and each not in markers for each in self.paragraphs)


def without_comments(draft: str) -> str:
    """A message that is still being written, as git or a pull request page would keep it."""
    draft = re.sub(r"<!--.*?(?:-->|\Z)", "", _SCISSORS.split(draft)[0], flags=re.DOTALL)
    return re.sub(r"(?m)^#(?:[ \t].*)?$\n?", "", draft)


def parse_message(text: str) -> Message:
    """Git reads trailers from the last paragraph only. A squash merge appends one, so all are read here."""
    lines = [line.rstrip() for line in text.replace("\r\n", "\n").strip().split("\n")]
    message = Message(lines[0], [], [])
    rest = "\n".join("" if _RULE.fullmatch(line) else line for line in lines[1:])
    for paragraph in filter(None, (each.strip("\n") for each in re.split(r"\n{2,}", rest))):
        rows = re.sub(r"\n[ \t]+", " ", paragraph).split("\n")
        matches = [_TRAILER.fullmatch(row) for row in rows if not _BOILERPLATE.fullmatch(row)]
        trailers = [(match[1].lower(), match[2] or "") for match in matches if match]
        if trailers and len(trailers) == len(matches):
            message.trailers += trailers
            message.paragraphs += filter(_BOILERPLATE.fullmatch, rows)
            # "Reason: the cache was stale after a restart" has a trailer's shape and a body's use.
            message.paragraphs += [
                value for key, value in trailers if "-" not in key and value.count(" ") > 3
            ]
        else:
            message.paragraphs.append(paragraph)
    return message
