"""Removes dead code in rounds, and keeps only the clusters whose removal passes every check.

A removal can leave more code dead, so the edited tree is analysed again until nothing more goes. That
analysis is also a check: the edited files must parse, and all that production reached must still be reached.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from livepath_audit.analysis.dead_code import Unit
from livepath_audit.analysis.indexing import with_deep_stack
from livepath_audit.analysis.store import Cache
from livepath_audit.check.part import Context
from livepath_audit.errors import AuditError, CannotCheck
from livepath_audit.fix.anchors import repair_anchors
from livepath_audit.fix.draft import Draft, Originals
from livepath_audit.fix.pieces import Piece
from livepath_audit.fix.planner import Planner
from livepath_audit.project.tree import Project

# Says what goes wrong with a draft, or nothing.
Check = Callable[[Draft], str]


@dataclass(slots=True)
class Entry:
    """Something that was removed, kept or repaired. The field names are the JSON keys."""

    name: str
    path: str
    line: int
    # Why it was kept, or an anchor's new text.
    detail: str = ""


@dataclass
class Fix:
    draft: Draft
    removed: list[Entry] = field(default_factory=list)
    kept: list[Entry] = field(default_factory=list)
    repaired: list[Entry] = field(default_factory=list)
    # Whether some of the code that the user named had to stay.
    is_refused: bool = False


class Fixer:
    def __init__(self, project: Project, cache: Cache, symbols: Sequence[str]) -> None:
        self._cache, self._original = cache, Draft(Originals(project))
        self._analysed: dict[frozenset[tuple[str, bytes | None]], Context] = {}
        self._context = context = self._analyse(self._original)
        if missing := context.report.missing_roots:
            raise CannotCheck(f"nothing is removed, because {missing[0]}")
        planner = Planner(self._original, context)
        named = [unit for symbol in symbols for unit in planner.find(symbol)]
        self._named = {each.name for each in named}
        self._wanted = {each.name for each in planner.with_callees(named)}
        # Where each dead unit was before any removal. Overloads share a name.
        self._lines: dict[tuple[str, str], list[int]] = {}
        for each in planner.units:
            self._lines.setdefault((each.path, each.name), []).append(each.line)

    def _analyse(self, draft: Draft) -> Context:
        key = frozenset(draft.edited.items())
        if key not in self._analysed:
            context = Context(draft.project(), self._cache, lambda *_: None, is_earlier=bool(draft.edited))
            with_deep_stack(lambda: context.report)
            self._analysed = {key: context}
        return self._analysed[key]

    def run(self, prove: Check | None = None) -> Fix:
        draft, context = self._original, self._context
        removed: list[Entry] = []
        failed: dict[tuple[str, str], str] = {}
        while True:
            planner = Planner(draft, context)
            units = [
                e for e in planner.units if self._is_wanted(planner, e) and (e.path, e.name) not in failed
            ]
            this_round = _Round(planner, self._named, [self._static_failure, *filter(None, [prove])])
            if not context.report.missing_roots:
                this_round.attempt(planner.clusters(units))
            failed |= this_round.failed
            if this_round.draft is None:
                break
            removed += [self._entry(each.name, each.path, each.line) for each in this_round.pieces]
            draft, context = this_round.draft, self._analyse(this_round.draft)
        reasons = {(e.path, e.name): why for e, why in planner.choose(units, self._named)[1].items()} | failed
        kept = []
        for unit in planner.units:
            if self._is_wanted(planner, unit):
                reason = reasons.get((unit.path, unit.name), "it cannot be removed by itself")
                kept.append(self._entry(unit.name, unit.path, unit.line, reason))
            elif not self._named:
                kept.append(
                    self._entry(unit.name, unit.path, unit.line, "tests reach it; name it to remove it")
                )
        draft = draft.copy()
        anchors = repair_anchors(self._context, draft, stale_ones=not self._named)
        repaired = [Entry(anchor.text, anchor.source, anchor.line, text) for anchor, text in anchors]
        return Fix(draft, removed, kept, repaired, any(each.name in self._named for each in kept))

    def _entry(self, name: str, path: str, line: int, detail: str = "") -> Entry:
        lines = self._lines.get((path, name), [line])
        # Removals only move code up.
        return Entry(name, path, min((each for each in lines if each >= line), default=lines[-1]), detail)

    def _is_wanted(self, planner: Planner, unit: Unit) -> bool:
        if not self._named:
            return not planner.is_test_only(unit)
        is_newly_dead = (unit.path, unit.name) not in self._lines and not planner.is_test_only(unit)
        return unit.name in self._wanted or is_newly_dead

    def _static_failure(self, draft: Draft) -> str:
        try:
            context = self._analyse(draft)
        except AuditError as error:
            return f"without it, {error}"
        if unread := context.analysis.unread.keys() - self._context.analysis.unread.keys():
            return f"{min(unread)} would not parse without it"
        if lost := _running(self._context) - _running(context):
            return f"production would no longer reach {min(lost)[1]}"
        return ""


def _running(context: Context) -> set[tuple[str, str]]:
    dead = context.reporter.dead
    return {(each.path, each.name) for each in context.analysis.symbols if dead.is_live(each)}


class _Round:
    """Finds by bisection the clusters that can go together."""

    def __init__(self, planner: Planner, named: set[str], checks: list[Check]) -> None:
        self._planner, self._named, self._checks = planner, named, checks
        self._accepted: list[Unit] = []
        self.pieces: list[Piece] = []
        # None until something has been removed.
        self.draft: Draft | None = None
        self.failed: dict[tuple[str, str], str] = {}

    def attempt(self, clusters: list[list[Unit]]) -> None:
        units = [unit for cluster in clusters for unit in cluster]
        pieces, _ = self._planner.choose(self._accepted + units, self._named)
        if set(pieces) == set(self.pieces):
            self._accepted += units
            return
        draft = self._planner.remove(pieces)
        failure = next(filter(None, (check(draft) for check in self._checks)), "")
        if not failure:
            self._accepted += units
            self.pieces, self.draft = pieces, draft
        elif len(clusters) > 1:
            self.attempt(clusters[: len(clusters) // 2])
            self.attempt(clusters[len(clusters) // 2 :])
        else:
            self.failed |= {(each.path, each.name): failure for each in units}
