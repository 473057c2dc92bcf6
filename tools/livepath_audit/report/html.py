"""One self-contained page. The report travels as JSON, and the script only ever sets it as text."""

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template
from typing import Any

from livepath_audit.analysis.model import Hop, Report
from livepath_audit.analysis.result import Analysis
from livepath_audit.report.text import printable, tally


class _Tables:
    """Stores each string and each hop once, and refers to it by number, because chains repeat them."""

    def __init__(self) -> None:
        self.strings: dict[str, int] = {}
        self.hops: dict[tuple[int, ...], int] = {}

    def string(self, text: str) -> int:
        return self.strings.setdefault(text, len(self.strings))

    def chain(self, hops: list[Hop]) -> int:
        """The number of the last hop, or -1. Each hop starts with the number of the one before."""
        last = -1
        for hop in hops:
            key = (last, self.string(hop.symbol), self.string(hop.path), hop.line, self.string(hop.doubt))
            last = self.hops.setdefault(key, len(self.hops))
        return last

    def row(self, name: str, detail: str, path: str, line: int, **more: Any) -> dict[str, Any]:
        return {
            "name": self.string(name),
            "detail": self.string(detail),
            "path": self.string(path),
            "line": line,
            **more,
        }


def render_html(report: Report, analysis: Analysis) -> str:
    tables = _Tables()

    def judged(entry: Any, name: str, detail: str, chain: list[Hop]) -> dict[str, Any]:
        verdict = {"verdict": entry.verdict, "certainty": entry.certainty, "requires": entry.requires}
        return tables.row(name, detail, entry.path, entry.line, **verdict, chain=tables.chain(chain))

    guards = {(guard.path, guard.line): guard for guard in report.guards}
    findings = []
    for each in sorted(report.findings, key=lambda each: not each.fails):
        guard = guards.get((each.path, each.line)) if each.rule.endswith("-guard") else None
        more = {"verdict": guard.verdict, "chain": tables.chain(guard.chain)} if guard else {}
        findings.append(tables.row(each.rule, each.message, each.path, each.line, fails=each.fails, **more))
    views = {
        "Guards": [judged(each, each.symbol, each.text, each.chain) for each in report.guards],
        "Functions": [
            judged(each, each.name, "public" * each.public, analysis.chain_of(each))
            for each in report.symbols
        ],
        "Findings": findings,
        "Roots": [tables.row(each.name, each.kind, each.path, each.line) for each in report.roots],
        "Blind spots": [tables.row(each.name, "", each.path, each.line) for each in report.blind_spots],
        "Skipped": [tables.row(each.path, each.cause, each.path, 0) for each in report.skipped],
    }
    data = {
        "summary": [tally(report.guards, "guard"), tally(report.symbols, "function"), *report.notes],
        "views": views,
        "strings": list(map(printable, tables.strings)),
        "hops": list(tables.hops),
    }
    script, style = _asset("page.js"), _asset("page.css")
    return Template(_asset("page.html")).substitute(
        title=html.escape(printable(analysis.project.root.resolve().name))
        .encode("ascii", "xmlcharrefreplace")
        .decode(),
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (resources.files("livepath_audit.report") / "page" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
