"""The one solver: conditional constant propagation over the call graph, best chains first.

It runs three times over the same facts, allowing more each time: production roots with default settings,
then any settings, then tests and examples. A branch opens once its test can be true given the stores that
were reached so far (Wegman and Zadeck's conditional constant propagation), and an edge waits for its needs
(as in Bacon and Sweeney's rapid type analysis). The stage that first reaches a place is its verdict.
"""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from livepath_audit.analysis.facts import (
    Apply,
    Branch,
    Edge,
    Facts,
    Node,
    Place,
    Root,
    Setting,
    Slot,
    Stage,
    Store,
    Term,
)
from livepath_audit.analysis.values import ANYTHING, NOTHING, Evaluator, Values, can_be, join, leaves
from livepath_audit.project.roles import Role

_NONE: frozenset[str] = frozenset()
# Lower is better: (stage, has a doubtful hop, settings required, hops).
Rank: TypeAlias = tuple[Stage, bool, int, int]


class Label(NamedTuple):
    """The best known way to a place."""

    rank: Rank
    requires: frozenset[str]
    step: Edge | Root
    doubt: str
    previous: Label | None

    @property
    def stage(self) -> Stage:
        return self.rank[0]

    @property
    def doubtful(self) -> bool:
        return self.rank[1]


class _Defaults(dict[Slot, Values]):
    """What slots hold under the default settings, also those that only opt-in code assigns, if just once."""

    def __init__(self, values: dict[Slot, Values], stores: dict[Slot, list[Store]]) -> None:
        super().__init__(values)
        self._stores, self.evaluate = stores, Evaluator(self, settings_free=False)

    def get(self, slot: Slot, default: Values = NOTHING) -> Values:  # type: ignore[override]
        is_local = slot not in self and slot.kind in ("variable", "result")
        if is_local and len(stores := self._stores.get(slot, [])) == 1:
            self[slot] = NOTHING  # Ends a cycle.
            self[slot] = self.evaluate(stores[0].value)
        return super().get(slot, default)


class Solution:
    def __init__(self, facts: Facts) -> None:
        self.labels: dict[Place, Label] = {}
        self.branches: list[Branch] = []
        self.stores_into: dict[Slot, list[Store]] = defaultdict(list)
        self._stage = Stage.PRODUCTION
        # Tests walk the graph afresh, so that their chains start at a test.
        self._walk = self.labels
        self._inside: dict[Place, list[Edge | Branch]] = defaultdict(list)
        self._stores_at: dict[Place, list[Store]] = defaultdict(list)
        self._needed_by: dict[Place, list[Edge]] = defaultdict(list)
        self._readers: dict[Slot, list[Store | Branch]] = defaultdict(list)
        self._open: dict[Branch, frozenset[str]] = {}
        self._shut: dict[Branch, None] = {}
        self._values: dict[Slot, Values] = {}
        self._widened_by: dict[Slot, frozenset[str]] = {}
        self._evaluate = self._by_default = Evaluator(self._values, settings_free=False)
        # A bucket queue, as there are few ranks: the places that wait with each, and a heap of those ranks.
        self._waiting: dict[Rank, deque[tuple[Place, Label]]] = {}
        self._ranks: list[Rank] = []
        self._stale_stores: deque[Store] = deque()
        self._stale_branches: dict[Branch, None] = {}
        self._index(facts)
        self._production_roots = {root.node for root in facts.roots if root.role is Role.PRODUCTION}

        self._run(root for root in facts.roots if root.role is Role.PRODUCTION)
        self._free_the_settings(facts.stores)
        self._run(())
        # What each slot can hold in production, whatever the settings.
        self.in_production = Evaluator(dict(self._values), settings_free=True)
        self._stage, self._walk, self._shut = Stage.TEST_ONLY, {}, {}
        self._stale_stores += (store for store in facts.stores if store.stage is Stage.TEST_ONLY)
        self._run(root for root in facts.roots if root.role is not Role.PRODUCTION)
        self.test_labels = self._walk

    def stage(self, place: Place) -> Stage:
        label = self.labels.get(place)
        return label.stage if label else Stage.UNREACHED

    def lost_without(self, removed: Node) -> set[Node]:
        """The live nodes to which every way in production leads through one function, or needs it."""
        live = {place for place, label in self.labels.items() if label.rank[0] <= Stage.OPT_IN}
        left = {p for p in live if type(p) is not Node or (p.copy_of or p) is not removed}
        unreached = left - self._production_roots
        pending = list(left - unreached)
        reached = set(pending)
        for place in pending:
            for item in (*self._inside.get(place, ()), *self._needed_by.get(place, ())):
                target = item.target if isinstance(item, Edge) else item
                if target in unreached and (
                    not isinstance(item, Edge)
                    or (
                        item.stage <= Stage.OPT_IN
                        and item.source in reached
                        and reached.issuperset(item.needs)
                    )
                ):
                    unreached.remove(target)
                    reached.add(target)
                    pending.append(target)
        lost, kept = ({p.copy_of or p for p in each if isinstance(p, Node)} for each in (unreached, reached))
        return lost - kept

    def _index(self, facts: Facts) -> None:
        for edge in facts.edges:
            if edge.stage is not Stage.UNREACHED:
                self._inside[edge.source].append(edge)
                for need in edge.needs:
                    self._needed_by[need].append(edge)
        for store in facts.stores:
            self._stores_at[store.place].append(store)
            self.stores_into[store.slot].append(store)
            self._watch(store.value, store)
        mentioned: list[Place] = [*self._inside, *self._needed_by, *self._stores_at, *facts.branches]
        mentioned += [place for guard in facts.guards for place in (guard.place, *guard.needs)]
        mentioned += [place for each in facts.counters for place in (*each.readers, *each.writers)]
        known: set[Branch] = set()
        for place in mentioned:
            while isinstance(place, Branch) and place not in known:
                known.add(place)
                self.branches.append(place)
                self._inside[place.parent].append(place)
                self._watch(place.test, place)
                place = place.parent

    def _watch(self, term: Term, reader: Store | Branch) -> None:
        if type(term) is Slot:
            self._readers[term].append(reader)
        elif type(term) is Apply or type(term) is Setting:
            for leaf in leaves(term):
                if type(leaf) is Slot:
                    self._readers[leaf].append(reader)

    def _free_the_settings(self, stores: list[Store]) -> None:
        self._stage = Stage.OPT_IN
        self._by_default = _Defaults(self._values, self.stores_into).evaluate
        self._evaluate = Evaluator(self._values, settings_free=True)
        self._stale_stores += (store for store in stores if type(store.value) in (Setting, Apply))
        self._stale_branches.update(self._shut)

    def _run(self, roots: Iterable[Root]) -> None:
        for root in roots:
            self._offer(
                root.node, Label((self._stage, bool(root.doubt), 0, 0), _NONE, root, root.doubt, None)
            )
        while True:
            while self._ranks:
                bucket = self._waiting[self._ranks[0]]
                place, label = bucket.popleft()
                if not bucket:
                    del self._waiting[heapq.heappop(self._ranks)]
                if self._walk[place] is label:
                    self._expand(place, label)
            while self._stale_stores:
                self._store(self._stale_stores.popleft())
            stale, self._stale_branches = self._stale_branches, {}
            for branch in stale:
                self._try_branch(branch)
            if not (self._ranks or self._stale_stores or self._assume_unknown()):
                return

    def _offer(self, place: Place, label: Label) -> None:
        known = self._walk.get(place)
        if known is not None and known.rank <= label.rank:
            return
        first = self.labels.get(place)
        self._walk[place] = label
        if first is None or first is known:
            self.labels[place] = label
        if first is None and place in self._stores_at:
            self._stale_stores += self._stores_at[place]
        if (bucket := self._waiting.get(label.rank)) is None:
            bucket = self._waiting[label.rank] = deque()
            heapq.heappush(self._ranks, label.rank)
        bucket.append((place, label))

    def _expand(self, place: Place, label: Label) -> None:
        walk, rank = self._walk, label.rank
        for item in self._inside.get(place, ()):
            if isinstance(item, Edge):
                # Most edges lead to a place that has a better label already.
                if (known := walk.get(item.target)) is None or rank < known.rank:
                    self._follow(item, label)
            elif item in self._open:
                self._enter(item, label)
            else:
                self._stale_branches[item] = None
        for edge in self._needed_by.get(place, ()):
            if source := self._walk.get(edge.source):
                self._follow(edge, source)

    def _follow(self, edge: Edge, source: Label) -> None:
        known = self._walk.get(edge.target)
        if edge.stage > self._stage or (known is not None and known.rank <= source.rank):
            return
        requires, doubt = source.requires, edge.doubt
        for need in edge.needs:
            label = self.labels.get(need)
            if label is None:
                return
            if label.requires and self._stage is Stage.OPT_IN:
                requires |= label.requires
            if not doubt and label.rank[1] and isinstance(need, Node) and need.kind == "type":
                doubt = f"{need.name} is only possibly built"
        rank = (self._stage, source.rank[1] or bool(doubt), len(requires), source.rank[3] + 1)
        if known is None or rank < known.rank:
            self._offer(edge.target, Label(rank, requires, edge, doubt, source))

    def _enter(self, branch: Branch, parent: Label) -> None:
        if self._stage is Stage.OPT_IN:
            requires = parent.requires | self._open[branch]
            rank = (self._stage, parent.rank[1], len(requires), parent.rank[3])
            parent = Label(rank, requires, parent.step, parent.doubt, parent.previous)
        self._offer(branch, parent)

    def _try_branch(self, branch: Branch) -> None:
        parent = self._walk.get(branch.parent)
        if parent is None or branch in self._open:
            return
        if can_be(self._evaluate(branch.test), True):
            self._shut.pop(branch, None)
            self._open[branch] = self._blame(branch.test, True) if self._stage is Stage.OPT_IN else _NONE
            self._enter(branch, parent)
        else:
            self._shut[branch] = None

    def _store(self, store: Store) -> None:
        held = self._values.get(store.slot, NOTHING)
        if held is ANYTHING or store.stage > self._stage or store.place not in self.labels:
            return
        values = join(held, self._evaluate(store.value))
        if values is not held and values != held:
            if self._stage is Stage.OPT_IN:
                cause = self._settings_in(store.value) or self.labels[store.place].requires
                self._widened_by[store.slot] = self._widened_by.get(store.slot, _NONE) | cause
            self._set(store.slot, values)

    def _set(self, slot: Slot, values: Values) -> None:
        self._values[slot] = values
        for reader in self._readers.get(slot, ()):
            if isinstance(reader, Store):
                self._stale_stores.append(reader)
            elif reader in self._shut:
                self._stale_branches[reader] = None

    def _assume_unknown(self) -> bool:
        """A reached test that reads an empty slot has a writer that the facts miss. Assume anything."""
        pending = [leaf for branch in self._shut for leaf in leaves(branch.test)]
        seen: set[Slot | Setting] = set()
        sourceless: list[Slot] = []
        cyclic: list[Slot] = []
        while pending:
            slot = pending.pop()
            if slot in seen or not isinstance(slot, Slot) or slot in self._values:
                continue
            seen.add(slot)
            active = [s for s in self.stores_into.get(slot, ()) if s.place in self.labels]
            active = [store for store in active if store.stage <= self._stage]
            (cyclic if active else sourceless).append(slot)
            pending += (leaf for store in active for leaf in leaves(store.value))
        for slot in sourceless or cyclic:
            self._set(slot, ANYTHING)
        if seen:
            for branch in list(self._stale_branches):
                self._try_branch(branch)
        return bool(sourceless or cyclic)

    def _blame(self, term: Term, truth: bool) -> frozenset[str]:
        """The settings that let a term take a truth value which it cannot take by default."""
        if can_be(self._by_default(term), truth) or not can_be(self._evaluate(term), truth):
            return _NONE
        if isinstance(term, Apply) and term.operator in ("not", "and", "or"):
            wanted = truth is not (term.operator == "not")
            return _NONE.union(*(self._blame(operand, wanted) for operand in term.operands))
        return self._settings_in(term)

    def _settings_in(self, term: Term) -> frozenset[str]:
        names = _NONE
        for leaf in leaves(term):
            names |= {leaf.name} if isinstance(leaf, Setting) else self._widened_by.get(leaf, _NONE)
        return names
