"""Checks that Owed rows agree with the code, the gates and the issue tracker."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from livepath_audit.analysis.model import VERDICTS, Finding, GuardEntry, SymbolEntry
from livepath_audit.check.anchors import AnchorChecker, Ownership, stale
from livepath_audit.check.part import Context, Outcome, finding, malformed
from livepath_audit.errors import CannotCheck
from livepath_audit.mutation.evidence import evidence_state
from livepath_audit.mutation.gates import Gate
from livepath_audit.project.text import decode
from livepath_audit.records.anchors import Anchor
from livepath_audit.records.issues import Tracker, load_tracker
from livepath_audit.records.naming import DEAD, Code
from livepath_audit.records.owed import OwedRow
from livepath_audit.records.wording import EDGE
from livepath_audit.syntax.registry import language_of

_PART_OF_FUNCTION = re.compile(r"(?i)\b(?:branch(?:es)?|parameters?|arguments?|fields?|counters?|flags?)\b")
_GATE = re.compile(r"(?i)\bgates?\b")
_GOES_RED = re.compile(r"(?i)\b(?:go|goes|turns?|is) red\b")
_UNGATED = re.compile(r"(?i)\b(?:ungated|no gate|(?:lacks|needs) a gate|gate (?:is|stays) green)\b")


def check_owed(context: Context) -> Outcome:
    owed, tracker = context.owed, load_tracker(context.library, context.issue_lists)
    outcome = Outcome(len(owed.rows), "row", malformed([*owed.malformed, *tracker.malformed]))
    checker = AnchorChecker(context)
    for row in owed.open_rows:
        outcome.findings += [*_anchor_findings(row, checker), *_record_findings(row, tracker)]
        if (gates := _awaited_gates(context, row)) and _have_evidence(context, gates):
            outcome.findings.append(_paid_by(gates[0], row))
    outcome.findings += _rowless_issues(context, tracker)
    try:
        if owed.rows and any(map(language_of, context.project.files)):
            graph = _VerdictCheck(context)
            outcome.findings += [each for row in owed.rows for each in graph.findings(row)]
    except CannotCheck as error:
        outcome.could_not_check.append(f"the rows were not compared with the code: {error}")
    outcome.notes += _new_debts(context)
    unknown = {name for row in owed.open_rows for name in row.trackers if name not in tracker.issues}
    if unknown:
        outcome.notes.append(f"trackers whose state no issue file or --issues list gives: {len(unknown)}")
    return outcome


def _new_debts(context: Context) -> Iterator[str]:
    """A change may excuse its own dead code with a row, so a reviewer has to see each new one."""
    repository, since = context.repository, context.since
    if repository is None or since is None:
        return
    changed, renamed = (
        set(repository.touched(since)),
        {new: old for old, new in repository.renames(since).items()},
    )
    for row in (each for each in context.open_rows if each.path in changed):
        before = decode(repository.read(since, renamed.get(row.path, row.path)) or b"")
        what = row.what.partition(EDGE)[0].strip()
        if _letters(what) not in _letters(before):
            yield f"new debt at {row.path}:{row.line}: {what}"


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _row_finding(row: OwedRow, rule: str, message: str, fails: bool = True) -> Finding:
    return finding(rule, row.path, row.line, message, row.text[:80], fails)


def _anchor_findings(row: OwedRow, checker: AnchorChecker) -> Iterator[Finding]:
    """The row's stale anchors. Code that it only proposes, as under Closes when, need not exist yet."""
    doubtful = (checker.follows_upstream and not row.verdict) or "upstream" in row.what.lower()
    ours, proposed = set() if doubtful else set(row.subjects), set(row.proposed)
    for anchor in dict.fromkeys(row.anchors):
        if not anchor.is_file and anchor not in proposed:
            ownership: Ownership = "ours" if anchor in ours else "record"
            kind, problem = checker.check(anchor, ownership)
            if kind == "bad":
                yield stale(anchor, problem)


def _record_findings(row: OwedRow, tracker: Tracker) -> Iterator[Finding]:
    """What is wrong with the row's state, owner or tracker."""
    if row.state == "ambiguous":
        message = (
            "it is unclear whether this row is closed, so it counts as open; close it plainly, or split it"
        )
        yield _row_finding(row, "owed-ambiguous", message, fails=False)
    if row.owner is None:
        yield _row_finding(row, "owed-no-owner", "this row has no owner; name a row, a stage or an issue")
    if row.trackers and all(name in tracker.issues and tracker.issues[name].closed for name in row.trackers):
        message = f"this row is open, but its tracker is closed: {', '.join(row.trackers)}"
        yield _row_finding(row, "owed-tracker-closed", message)


def paid_in_this_run(context: Context, caught: Counter[str]) -> Iterator[Finding]:
    """The open rows that wait for a gate which has just gone red.

    `caught` counts the caught mutations of each gate. `check_owed` covers gates with stored evidence.
    """
    repository, since = context.repository, context.since
    for row in context.open_rows:
        gates = _awaited_gates(context, row)
        is_red = gates and all(caught[gate.row] == len(gate.mutations) for gate in gates)
        if is_red and not _have_evidence(context, gates):
            # No gate runs at the base, so one that the change left alone counts as red before.
            old = (
                decode(repository.read(since, g.path) or b"") if repository and since else "" for g in gates
            )
            if list(old) != [context.library.read(gate.path) for gate in gates]:
                yield _paid_by(gates[0], row)


def _have_evidence(context: Context, gates: list[Gate]) -> bool:
    return all(evidence_state(context.project.root, gate) == "fresh" for gate in gates)


def _paid_by(gate: Gate, row: OwedRow) -> Finding:
    return _row_finding(row, "owed-paid", f"this is paid: the gate {gate.row} goes red; close the row")


def _awaited_gates(context: Context, row: OwedRow) -> list[Gate]:
    """The gates that the row waits for. Owning the row does not make a gate one of them."""
    if "gate" not in row.text.lower():
        return []
    clauses = (each for each in re.split(r"\||\.\s", row.text) if _GATE.search(each))
    promise = next(filter(_GOES_RED.search, clauses), "")
    about = f"{promise} {row.what}" if _GATE.search(row.what) else promise
    named = {word.upper() for word in re.findall(r"[\w-]+", about)}
    gates = [gate for gate in context.gates if gate.row.upper() in named]
    if not gates and (promise or _UNGATED.search(row.text)):
        symbols = [each.symbol if isinstance(each, Anchor) else each for each in row.subjects]
        own = [gate for gate in context.gates if gate.row.upper() in (row.row, (row.owner or "").upper())]
        if symbols:
            tail = symbols[0].rpartition(".")[2]
            gates = [
                gate for gate in context.gates if tail in re.findall(r"\w+", context.library.read(gate.path))
            ]
        elif promise and re.search(r"(?i)\b(?:its|the|this) gate\b", promise):
            gates = own
    return gates


def _rowless_issues(context: Context, tracker: Tracker) -> Iterator[Finding]:
    """An open issue in an `_owed` folder must be listed by exactly one spec."""
    specs = defaultdict(set)
    for row in context.owed.rows:
        for name in row.issues:
            specs[name].add(row.path)
    for issue in tracker.rowless:
        listed = sorted({path for name in issue.names for path in specs[name]})
        if len(listed) != 1:
            message = (
                f"an issue without a row must be owed by one spec, and is by {', '.join(listed) or 'none'}"
            )
            yield finding("issue-not-owed", issue.path, 1, message, issue.path)


def _is_about_part_of_function(row: OwedRow) -> bool:
    """Whether the row is about a branch, flag or the like. Reaching the function does not pay it."""
    return bool(_PART_OF_FUNCTION.search(re.sub(r"`[^`]*`", "", row.what)))


class _VerdictCheck:
    """Compares what a row says of its code with the verdicts."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def findings(self, row: OwedRow) -> Iterator[Finding]:
        named = [self._context.naming.code(each, names_classes=True) for each in row.subjects if row.verdict]
        if not (row.verdict and named and named[0].functions):
            yield from self._missing_code(row) if row.verdict_is_exact and row.state != "closed" else ()
            return
        # The row is about what it names first. What follows is often the caller that should exist.
        first = self._entries(named[0])
        best = min(first, key=lambda entry: (VERDICTS.index(entry.verdict), entry.certainty == "possible"))
        name, claimed = best.name, VERDICTS.index(row.verdict)
        dead_guards = any(guard.verdict in DEAD for guard in self._guards(named[0]))
        if row.state == "closed":
            if best.verdict in DEAD and row.verdict in DEAD and not dead_guards and self._is_unowed(named[0]):
                yield _row_finding(
                    row, "owed-overclaim", f"this row is closed, but {name} is still {best.verdict}"
                )
        elif VERDICTS.index(best.verdict) > claimed and (row.verdict_is_exact or row.verdict not in DEAD):
            yield _row_finding(
                row, "owed-overclaim", f"this row says {row.verdict}, but {name} is {best.verdict}"
            )
        elif best.verdict == row.verdict and row.verdict not in DEAD and best.certainty == "possible":
            message = f"this row says {row.verdict}, but {name} is only possibly reached"
            yield _row_finding(row, "owed-overclaim", message)
        elif (
            claimed
            and not _is_about_part_of_function(row)
            and all(self._is_paid(each, claimed) for each in named)
        ):
            yield _row_finding(row, "owed-paid", f"this is paid: {name} is {best.verdict} now; close the row")

    def _missing_code(self, row: OwedRow) -> Iterator[Finding]:
        """A row with a Verdict cell is about code, so the bare name or the file that it gives must exist."""
        library, first = self._context.library, next(iter(row.subjects), None)
        if (
            isinstance(first, str)
            and first.rpartition(".")[2].lstrip("~").lower() not in library.source_words
        ):
            yield finding("stale-anchor", row.path, row.line, f"`{first}` is in no source file", first)
        for anchor in () if first else row.anchors:
            is_source = language_of(anchor.file) and not anchor.is_link and anchor not in row.proposed
            if is_source and not library.resolver.candidates(anchor):
                yield stale(anchor, "does not exist")

    def _is_paid(self, code: Code, claimed: int) -> bool:
        entries: list[SymbolEntry | GuardEntry] = [*self._entries(code), *self._guards(code)]
        needed = VERDICTS[: min(claimed, 2)]
        return all(entry.verdict in needed and entry.certainty != "possible" for entry in entries)

    def _is_unowed(self, code: Code) -> bool:
        return not any(self._context.naming.is_owed(node.path, node.line) for node in code.functions)

    def _entries(self, code: Code) -> list[SymbolEntry]:
        return [self._symbols[node.path, node.line, node.name] for node in code.functions]

    def _guards(self, code: Code) -> list[GuardEntry]:
        regions = code.regions
        return [
            g for path, first, last in regions for g in self._guards_by_path[path] if first <= g.line <= last
        ]

    @cached_property
    def _symbols(self) -> dict[tuple[str, int, str], SymbolEntry]:
        return {(each.path, each.line, each.name): each for each in self._context.report.symbols}

    @cached_property
    def _guards_by_path(self) -> dict[str, list[GuardEntry]]:
        by_path = defaultdict(list)
        for guard in self._context.report.guards:
            by_path[guard.path].append(guard)
        return by_path
