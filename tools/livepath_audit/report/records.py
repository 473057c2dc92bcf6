"""`audit status`, `audit history` and `audit sync` for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from livepath_audit.check.history import History
from livepath_audit.check.status import RowStatus
from livepath_audit.check.sync import SymbolChange, Sync, SyncCommit
from livepath_audit.report.check import brief, paragraphs
from livepath_audit.report.text import count, printable


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def render_status(rows: list[RowStatus]) -> str:
    table = [["Row", "State", "Spec", "Gate", "Evidence", "Owed"]]
    for row in rows:
        gate = count(row.mutations, "mutation") + (f", needs {', '.join(row.needs)}" if row.needs else "")
        spec = "yes" if row.specs else "-"
        table.append(
            [
                row.row,
                row.state or "-",
                spec,
                gate if row.gate else "-",
                row.evidence or "-",
                str(len(row.owed)),
            ]
        )
    debts = [(row.row, f"{debt.path}:{debt.line}", brief(debt.text)) for row in rows for debt in row.owed]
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
