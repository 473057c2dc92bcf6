"""`audit check`, `owed`, `status`, `history` and `sync` for a terminal, and the Owed rows as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import shorten
from typing import Any

import click

from livepath_audit.check.history import History
from livepath_audit.check.run import PartResult, Results
from livepath_audit.check.status import RowStatus
from livepath_audit.check.sync import SymbolChange, Sync, SyncCommit
from livepath_audit.records.owed import OwedRow
from livepath_audit.report.text import (
    count,
    finding_line,
    finding_total,
    paragraphs,
    printable,
    titled,
    waiver_lines,
    waiver_total,
    worth_reading,
)

_COLOURS = {
    "passed": "green",
    "failed": "red",
    "could-not-check": "red",
    "open": "yellow",
    "ambiguous": "red",
}


def render_check(results: Results, everything: bool) -> str:
    """The summary, then what to act on. `everything` adds idle parts, doubts and old waivers."""
    since = [f"Only what is new since {results.since[:12]} is reported."] if results.since else []
    idle = ("off",) if everything or not results.has_checked else ("off", "nothing-to-check")
    parts = [line for part in results.parts if part.status not in idle for line in _part(part)]
    if off := [part.name for part in results.parts if part.status == "off"]:
        parts.append(f"switched off: {', '.join(off)}")
    summary = [_total(results, everything), *since, *map(printable, results.notes)]
    return paragraphs(summary, parts, *_details(results, everything))


def render_owed(rows: list[OwedRow], results: Results) -> str:
    listing = [
        click.style(f"{row.state:<11}", fg=_COLOURS.get(row.state))
        + printable(f"{row.path}:{row.line}  {_brief(row.owner or '(no owner)')}  {_brief(row.text)}")
        for row in rows
    ]
    states = Counter(row.state for row in rows)
    tally = f"{count(len(rows), 'row')}: " + ", ".join(
        f"{states[s]} {s}" for s in ("open", "closed", "ambiguous")
    )
    remarks = [printable(line) for part in results.parts for line in _remarks(part)]
    return paragraphs(listing, *_details(results, True), [tally, *remarks, _total(results, True)])


def row_fields(row: OwedRow) -> dict[str, Any]:
    return {
        "path": row.path,
        "line": row.line,
        "state": row.state,
        "owner": row.owner,
        "issues": [int(name[1:]) for name in row.issues if name.startswith("#")],
        "local_issues": [name for name in row.issues if not name.startswith("#")],
        "anchors": [anchor.text for anchor in row.anchors if not anchor.is_file],
        "verdict": row.verdict,
        "text": row.text,
    }


def _brief(text: str) -> str:
    return shorten(text[:400], 100, placeholder=" ...") if " " in text[:90] else text[:100]


def _details(results: Results, everything: bool) -> list[list[str]]:
    return [
        list(map(finding_line, worth_reading(results.findings, everything))),
        titled("Waived", waiver_lines(results.waived, everything)),
        [printable(f"skipped {each.path}: {each.cause}") for each in results.skipped],
    ]


def _part(part: PartResult) -> Iterator[str]:
    amounts = [count(part.checked, part.unit)] if part.unit else []
    amounts += [f"{part.trusted} more trusted from stored evidence"] if part.trusted else []
    amounts += [count(part.findings, "finding")] if part.findings else []
    amounts += [f"{part.preexisting} from before"] if part.preexisting else []
    status = click.style(f"{part.status.replace('-', ' '):<18}", fg=_COLOURS.get(part.status))
    yield f"{part.name:<14}{status}{', '.join(amounts)}".rstrip()
    yield from (" " * 32 + printable(line) for line in _remarks(part))


def _remarks(part: PartResult) -> list[str]:
    return [*part.notes, *(f"could not check: {cause}" for cause in part.could_not_check)]


def _total(results: Results, everything: bool) -> str:
    line = finding_total(worth_reading(results.findings, everything)) + waiver_total(results.waived)
    if results.exit_code == 3:
        incomplete = any(part.could_not_check for part in results.parts)
        line += "; not a pass, because " + (
            "not everything could be checked" if incomplete else "nothing was checked"
        )
    return click.style(line, fg="red" if results.exit_code else "green", bold=True)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def render_status(rows: list[RowStatus]) -> str:
    table = [["Row", "State", "Spec", "Gate", "Evidence", "Owed"]]
    for row in rows:
        gate = count(row.mutations, "mutation") + (f", needs {', '.join(row.needs)}" if row.needs else "")
        cells = (
            row.row,
            row.state,
            "yes" * bool(row.specs),
            row.gate and gate,
            row.evidence,
            str(len(row.owed)),
        )
        table.append([cell or "-" for cell in cells])
    debts = [(row.row, f"{debt.path}:{debt.line}", _brief(debt.text)) for row in rows for debt in row.owed]
    gated, fresh = sum(bool(row.gate) for row in rows), sum(row.evidence == "fresh" for row in rows)
    total = f"{count(len(rows), 'row')}, {gated} with a gate, {fresh} with fresh evidence"
    return paragraphs(_table(table), _table(debts), [f"{total}, {count(len(debts), 'open debt')}"])


def render_history(history: History) -> str:
    rows = []
    for change in history.changes:
        remarks = [*change.requires, *(["possible"] if change.certainty == "possible" else [])]
        verdict = change.verdict + (f" ({', '.join(remarks)})" if remarks else "")
        rows.append(
            (change.commit[:12], change.date[:10], f"{change.before or '...'} -> {verdict}", change.subject)
        )
    changed = sum(change.before is not None for change in history.changes)
    versions = count(history.commits_read, "version")
    total = f"{history.symbol}: {count(changed, 'change')} in {versions} of the source"
    return paragraphs(_table(rows), list(map(printable, [total, *history.notes])))


def render_sync(sync: Sync) -> str:
    changed = [symbol for symbol in sync.symbols if symbol.net != "unchanged"]
    commits = _table(
        [(each.commit[:12], each.status, each.subject + _relations(each)) for each in sync.commits]
    )
    statuses = "".join(
        f", {number} {status}" for status, number in sorted(Counter(c.status for c in sync.commits).items())
    )
    totals = [
        f"{sync.pin[:12]}..{sync.target[:12]}: {count(sync.commits_since_pin, 'commit')}, "
        f"{len(sync.commits)} touching cited code{statuses}",
        f"{count(len(sync.symbols), 'cited symbol')}, {len(changed)} with a net change to port",
    ]
    nets = [[printable(line) for line in _net_change(symbol)] for symbol in changed]
    return paragraphs(commits, *nets, list(map(printable, [*sync.notes, *totals])))


def _relations(commit: SyncCommit) -> str:
    named = (
        ("undone by", commit.undone_by),
        ("narrowed by", commit.narrowed_by),
        ("takes back", commit.undoes),
    )
    remarks = [f"{verb} {', '.join(each[:12] for each in others)}" for verb, others in named if others]
    return f"  ({'; '.join(remarks)})" if remarks else ""


def _net_change(symbol: SymbolChange) -> Iterator[str]:
    moved = f", where it is in {symbol.moved_to}" if symbol.moved_to else ""
    yield f"{symbol.label} is {symbol.net} at the target{moved}"
    lists = (
        ("commits", [each[:12] for each in symbol.commits]),
        ("rows", symbol.rows),
        ("code", symbol.code),
    )
    yield from (
        f"  {title}: {', '.join(names)}" for title, names in (*lists, ("tests", symbol.tests)) if names
    )
    yield from (f"    {line.expandtabs(4)}" for line in symbol.diff.split("\n"))
