"""One self-contained page. The report travels as JSON, and the script only ever sets it as text."""

import base64
import hashlib
import html
import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from importlib import resources
from string import Template
from typing import Any

from livepath_audit.analysis.model import VERDICTS, Finding, Hop, Report, SymbolEntry
from livepath_audit.analysis.result import Analysis
from livepath_audit.errors import SourceError
from livepath_audit.project.tree import Project
from livepath_audit.report.text import finding_total, is_unproven, printable, tally, worth_reading
from livepath_audit.syntax.registry import PYTHON, language_of

# How much source a finding shows.
_LINES_BEFORE, _MOST_LINES, _MOST_COLUMNS = 3, 24, 200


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
        shown = "unproven" if is_unproven(entry) else entry.verdict
        verdict = {"verdict": shown, "certainty": entry.certainty, "requires": entry.requires}
        return tables.row(name, detail, entry.path, entry.line, **verdict, chain=tables.chain(chain))

    guards = {(guard.path, guard.line): guard for guard in report.guards}
    dead = {each.name: each for each in report.symbols if each.verdict in VERDICTS[2:]}
    read = cache(partial(_lines_of, analysis.project))
    findings = []
    for each in worth_reading(report.findings, everything=False):
        guard = guards.get((each.path, each.line)) if each.rule.endswith("-guard") else None
        head = next((dead[name] for name in each.members if name in dead), None)
        more: dict[str, Any] = {"chain": tables.chain(guard.chain)} if guard else {}
        if judged_as := guard or head:
            more["verdict"] = "unproven" if is_unproven(judged_as) else judged_as.verdict
        first = max(1, each.line - (0 if each.members else _LINES_BEFORE))
        last = head.end_line if head and head.path == each.path else each.line + _LINES_BEFORE
        lines = read(each.path)[first - 1 : min(last, first + _MOST_LINES)]
        more["source"] = [first, [tables.string(line.expandtabs(4)[:_MOST_COLUMNS]) for line in lines]]
        more["commands"] = [list(map(tables.string, pair)) for pair in _commands(each, head)]
        more["members"] = list(map(tables.string, each.members))
        findings.append(tables.row(each.rule, each.message, each.path, each.line, fails=each.fails, **more))
    views = {
        "Findings": findings,
        "Guards": [judged(each, each.symbol, each.text, each.chain) for each in report.guards],
        "Functions": [
            judged(each, each.name, "public" * each.public, analysis.chain_of(each))
            for each in report.symbols
        ],
        "Roots": [tables.row(each.name, each.kind, each.path, each.line) for each in report.roots],
        "Blind spots": [tables.row(each.name, "", each.path, each.line) for each in report.blind_spots],
        "Skipped": [tables.row(each.path, each.cause, each.path, 0) for each in report.skipped],
    }
    data = {
        "summary": [
            finding_total(worth_reading(report.findings, everything=False)),
            *(f"Not a pass: {printable(str(each))}" for each in report.missing_roots),
            tally(report.symbols, "function"),
            tally(report.guards, "guard"),
            *report.notes,
        ],
        "files": [[tables.string(path), *sizes] for path, sizes in _lines_by_verdict(report.symbols).items()],
        "views": views,
        "strings": list(map(printable, tables.strings)),
        "hops": list(tables.hops),
    }
    script, style = _asset("treemap.js") + _asset("page.js"), _asset("page.css")
    return Template(_asset("page.html")).substitute(
        title=html.escape(printable(analysis.project.root.resolve().name))
        .encode("ascii", "xmlcharrefreplace")
        .decode(),
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _lines_of(project: Project, path: str) -> list[str]:
    with suppress(SourceError):
        return project.read_text(path).split("\n")
    return []


def _commands(finding: Finding, head: SymbolEntry | None) -> Iterator[tuple[str, str]]:
    """What to run next, each with what it does."""
    if head or not finding.members:
        place = f"{head.path}:{head.line}" if head else f"{finding.path}:{finding.line}"
        yield "See who calls it, and where to wire it in", f"audit why {shlex.quote(place)}"
    if finding.members:
        yield "Print a patch that removes it", f"audit fix {shlex.quote(finding.symbol)}"
    marker = "#" if language_of(finding.path) is PYTHON else "//"
    yield "Or keep it, with this comment above it", f"{marker} audit: allow {finding.rule}: REASON"


def _lines_by_verdict(symbols: list[SymbolEntry]) -> dict[str, list[int]]:
    """For each file, how many lines have each verdict. A nested function's lines count as its own."""
    verdicts: dict[str, dict[int, str]] = defaultdict(dict)
    for each in sorted(symbols, key=lambda each: each.line):
        verdicts[each.path] |= dict.fromkeys(range(each.line, each.end_line + 1), each.verdict)
    counts = {path: Counter(lines.values()) for path, lines in sorted(verdicts.items())}
    return {path: [own[verdict] for verdict in VERDICTS] for path, own in counts.items()}


def _asset(name: str) -> str:
    return (resources.files("livepath_audit.report") / "page" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
