"""Workflow commands, which GitHub Actions shows as annotations."""

from collections.abc import Sequence

from livepath_audit.analysis.model import Finding, Skipped
from livepath_audit.report.text import printable

_IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTY = {**_IN_MESSAGE, ":": "%3A", ",": "%2C"}


def render_github(findings: Sequence[Finding], skipped: Sequence[Skipped] = (), prefix: str = "") -> str:
    """Failing findings come first, because a step shows only its first few annotations."""
    lines = [
        _command("error" if each.fails else "warning", each.rule, prefix, each.path, each.line, each.message)
        for each in sorted(findings, key=lambda each: not each.fails)
    ]
    lines += (_command("notice", "skipped", prefix, each.path, 0, each.cause) for each in skipped)
    return "".join(lines)


def _command(level: str, title: str, prefix: str, path: str, line: int, message: str) -> str:
    properties = {
        "file": path and prefix + path,
        "line": str(line) if path and line > 0 else "",
        "title": title,
    }
    listed = ",".join(f"{key}={_escaped(value, _IN_PROPERTY)}" for key, value in properties.items() if value)
    return f"::{level} {listed}::{_escaped(message, _IN_MESSAGE)}\n"


def _escaped(text: str, escapes: dict[str, str]) -> str:
    return printable(text.translate(str.maketrans(escapes)))
