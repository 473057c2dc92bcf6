"""Reports for a terminal. `click.echo` drops the colours anywhere else."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import click

from livepath_audit.analysis.model import VERDICTS, Finding, GuardEntry, Hop, Report, SymbolEntry, Waived

if TYPE_CHECKING:
    from livepath_audit.analysis.graph import GraphEdge
    from livepath_audit.analysis.why import Explanation

_COLOURS = {"production": "green", "opt-in": "cyan", "test-only": "yellow", "unreached": "red"}
_MOST_NAMED, _MOST_CALLERS = 5, 10


def printable(text: str) -> str:
    """Escapes control characters, so that text from the audited tree cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def render_report(report: Report, everything: bool) -> str:
    """The summary, then what to act on. `everything` adds each function and guard, and each doubt."""
    roots = [f"{root.name} ({root.kind})" for root in report.roots]
    findings = worth_reading(report.findings, everything)
    guards = _worst_last(report.guards) if everything else []
    return paragraphs(
        [*_summary(report, findings), printable(f"Roots: {_some(roots)}"), *map(printable, report.notes)],
        titled("Could not check", [printable(str(each)) for each in report.missing_roots]),
        titled("Findings", list(map(finding_line, findings))),
        titled("Waived", waiver_lines(report.waived, everything)),
        titled("Functions", [_row(each, each.name) for each in report.symbols] if everything else []),
        titled("Guards", [_row(each, f"{each.symbol}: {each.text}") for each in guards]),
        titled(
            "Blind spots: seen running, but missed by the graph",
            [printable(f"{spot.path}:{spot.line}  {spot.name}") for spot in report.blind_spots],
        ),
        titled("Skipped", [printable(f"{each.path}: {each.cause}") for each in report.skipped]),
    )


def worth_reading(findings: Sequence[Finding], everything: bool) -> list[Finding]:
    """Failing findings first, and the largest first. A doubt that fails nothing is shown only on request."""
    shown = (each for each in findings if everything or each.fails or each.rule != "unproven-guard")
    return sorted(shown, key=lambda each: (not each.fails, -each.lines))


def waiver_lines(waived: Sequence[Waived], everything: bool) -> list[str]:
    shown = (each for each in waived if each.new or everything)
    return [printable(f"{each.path}:{each.line}: {each.rule}: {each.reason}") for each in shown]


def waiver_total(waived: Sequence[Waived]) -> str:
    new = sum(each.new for each in waived)
    return f"; {count(len(waived), 'waiver')}" + (f", {new} new" if new else "") if waived else ""


def titled(title: str, rows: list[str]) -> list[str]:
    return [click.style(title, bold=True), *(f"  {row}" for row in rows)] if rows else []


def _some(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _worst_last(guards: list[GuardEntry]) -> list[GuardEntry]:
    return sorted(guards, key=lambda guard: (VERDICTS.index(guard.verdict), guard.certainty == "possible"))


def _row(entry: SymbolEntry | GuardEntry, what: str) -> str:
    remarks = [f"requires {', '.join(entry.requires)}"] if entry.requires else []
    remarks += [] if entry.certainty == "exact" else [entry.certainty]
    rest = f"{entry.path}:{entry.line}  {what}" + (f"  ({'; '.join(remarks)})" if remarks else "")
    return click.style(f"{entry.verdict:<12}", fg=_COLOURS[entry.verdict]) + printable(rest)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def is_unproven(entry: SymbolEntry | GuardEntry) -> bool:
    """A guard that production only possibly reaches is not counted as reached."""
    return isinstance(entry, GuardEntry) and entry.certainty == "possible" and entry.verdict in VERDICTS[:2]


def tally(entries: Sequence[SymbolEntry | GuardEntry], noun: str) -> str:
    """Counts the verdicts, as in "4 guards: 0 production, 1 opt-in (--draft-model), 3 test-only"."""
    counted = [each for each in entries if not is_unproven(each)]
    unproven = len(entries) - len(counted)
    totals = Counter(entry.verdict for entry in counted)
    settings = sorted({name for entry in counted for name in entry.requires})
    parts = [
        f"{totals['production']} production",
        f"{totals['opt-in']} opt-in" + (f" ({_some(settings)})" if settings else ""),
        f"{totals['test-only']} test-only",
    ]
    parts += [f"{totals['unreached']} unreached"] if totals["unreached"] else []
    parts += [f"{unproven} unproven"] if unproven else []
    return printable(f"{count(len(entries), noun)}: {', '.join(parts)}")


def _summary(report: Report, findings: list[Finding]) -> Iterator[str]:
    line = finding_total(findings) + waiver_total(report.waived)
    line += f"; {count(len(report.skipped), 'file')} skipped" if report.skipped else ""
    line += "; not a pass, because not everything could be checked" if report.exit_code == 3 else ""
    yield click.style(line, fg="red" if report.exit_code else "green", bold=True)
    yield tally(report.symbols, "function")
    yield tally(report.guards, "guard")


def render_explanations(explanations: list[Explanation]) -> str:
    return paragraphs(*(list(_explanation(each)) for each in explanations))


def _explanation(answer: Explanation) -> Iterator[str]:
    requires = f", and requires {', '.join(answer.requires)}" if answer.requires else ""
    verdict = click.style(answer.verdict, fg=_COLOURS[answer.verdict], bold=True)
    subject = printable(f"{answer.symbol} ({answer.path}:{answer.line})")
    yield f"{subject} is {verdict} ({answer.certainty}){printable(requires)}"
    yield from _chain(answer.chain)
    for callee, group in groupby(answer.callers, lambda caller: caller.callee):
        callers = list(group)
        yield printable(f"Calls to {callee} that do not count:")
        for caller in callers[:_MOST_CALLERS]:
            yield printable(f"  {caller.path}:{caller.line}  {caller.symbol}: {caller.reason}")
        if len(callers) > _MOST_CALLERS:
            yield f"  and {len(callers) - _MOST_CALLERS} more, which --format json lists"
    if answer.verdict == "unreached" and not answer.callers:
        yield "Nothing calls it."
    if lost := answer.would_be_dead:
        yield f"Without it, {count(len(lost), 'more function')} would be dead:"
        yield from (printable(f"  {each.path}:{each.line}  {each.symbol}") for each in lost[:_MOST_CALLERS])
        if len(lost) > _MOST_CALLERS:
            yield f"  and {len(lost) - _MOST_CALLERS} more, which --format json lists"
    if place := answer.wire_in:
        yield "The nearest place to wire it in:"
        yield printable(f"  {place.path}:{place.line}  {place.symbol}: {place.reason}")


def _chain(hops: list[Hop]) -> Iterator[str]:
    places = [f"{hop.path}:{hop.line}" for hop in hops]
    width = max(map(len, places), default=0)
    for place, hop in zip(places, hops, strict=True):
        doubt = click.style(printable(f"  (possible: {hop.doubt})"), fg="yellow") if hop.doubt else ""
        yield printable(f"  {place:<{width}}  {hop.symbol}") + doubt


def render_edges(edges: list[GraphEdge]) -> str:
    remarks = {"possible": " (possible)"}
    rows = (f"{e.path}:{e.line}: {e.caller} -> {e.callee}{remarks.get(e.certainty, '')}" for e in edges)
    return "".join(printable(row) + "\n" for row in rows)


def paragraphs(*sections: list[str]) -> str:
    return "\n\n".join("\n".join(section) for section in sections if section) + "\n"


def finding_line(finding: Finding) -> str:
    place = printable(f"{finding.path}:{finding.line}: ") if finding.path else ""
    rule = click.style(finding.rule, fg="red" if finding.fails else "yellow")
    return f"{place}{rule}: {printable(finding.message)}"


def brief_findings(findings: Sequence[Finding], most: int) -> list[str]:
    """The few lines that a coding agent gets."""
    shown = worth_reading(findings, everything=False)
    more = [f"and {len(shown) - most} more, which `audit check` lists"] if shown[most:] else []
    return [*map(finding_line, shown[:most]), *more]


def finding_total(findings: Sequence[Finding]) -> str:
    failing = sum(each.fails for each in findings)
    return count(len(findings), "finding") + (f", {failing} failing" if findings else "")
