"""Joins the results of all partitions into facts. It is all of the package that an unchanged tree needs."""

from __future__ import annotations

import marshal
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from livepath_audit.analysis.facts import (
    OBJECT,
    PRESENT,
    UNKNOWN,
    Apply,
    Branch,
    Const,
    Counter,
    Edge,
    Facts,
    Guard,
    Node,
    Root,
    Setting,
    Slot,
    Stage,
    Store,
)
from livepath_audit.project.roles import Role

_STAGES = list(Stage)
_OPAQUE = {each.description: each for each in (UNKNOWN, PRESENT, OBJECT)}


class Rows(NamedTuple):
    """One partition's facts. They refer to places and terms, its own or another's, by id. Id 0 is None."""

    path: str
    # (id, name, line, end line, kind, the original if it is a copy)
    nodes: list[tuple[int, str, int, int, Any, int]]
    # (id, obstacle)
    junctions: list[tuple[int, str]]
    # (id, parent, test, line, whether somebody wrote it). Parents come first.
    branches: list[tuple[int, int, int, int, bool]]
    # (id, name, kind, line, default, function)
    slots: list[tuple[int, str, Any, int, int, int]]
    # (id, type, label, operands). Operands come first.
    terms: list[tuple[int, str, Any, tuple[int, ...]]]
    # Packed batches of (source, target, line, doubt, needs, stage).
    edges: list[bytes]
    guards: list[tuple[Any, int, int, int, str, tuple[int, ...], int]]
    roots: list[tuple[int, str, str]]
    stores: list[tuple[int, int, int, int, bool]]
    listed_branches: list[int]
    public: list[int]
    # (counter, its name, line, place) and (counter, place)
    counter_writes: list[tuple[int, str, int, int]]
    counter_reads: list[tuple[int, int]]
    matched: list[str]
    outlined: int


@dataclass
class Linked:
    """What linking Python gives, before it is turned into objects."""

    # Whether any file could be parsed.
    has_files: bool = False
    rows: list[bytes] = field(default_factory=list)
    # The id under which the rows know each of `Facts.exports`.
    exports: list[int] = field(default_factory=list)
    matched: list[str] = field(default_factory=list)
    # The packed `Survey` of each file.
    surveys: dict[str, bytes] = field(default_factory=dict)
    skipped: list[tuple[str, str]] = field(default_factory=list)


def assemble(linked: Linked, facts: Facts) -> None:
    facts.surveys = linked.surveys
    parts = [Rows(*marshal.loads(each)) for each in linked.rows]
    known: dict[int, Any] = {
        0: None,
        **{n: each.node for n, each in zip(linked.exports, facts.exports, strict=True)},
    }
    _add_places(parts, known, facts)
    _add_terms(parts, known)
    get = known.__getitem__
    counters: dict[int, Counter] = {}
    for part in parts:
        # An edge to a junction that leads nowhere has no target.
        facts.edges += [
            Edge(
                start := get(source),
                get(target),
                start.line if line < 0 else line,
                doubt,
                tuple(map(get, needs)) if needs else (),
                _STAGES[stage],
            )
            for batch in part.edges
            for source, target, line, doubt, needs, stage in marshal.loads(batch)
            if target in known
        ]
        facts.guards += [
            Guard(kind, get(place), line, end_line, text, tuple(map(get, needs)), _STAGES[stage])
            for kind, place, line, end_line, text, needs, stage in part.guards
        ]
        facts.stores += [
            Store(get(slot), get(value), get(place), _STAGES[stage], is_default)
            for slot, value, place, stage, is_default in part.stores
        ]
        facts.branches += map(get, part.listed_branches)
        facts.matched.update(part.matched)
        for number in part.public:
            get(number).public = True
        for number, name, line, place in part.counter_writes:
            counters.setdefault(number, Counter(name, part.path, line)).writers.append(get(place))
    for number, place in (row for part in parts for row in part.counter_reads):
        counters[number].readers.append(get(place))
    facts.counters += counters.values()
    _add_roots(parts, known, facts)
    facts.matched.update(linked.matched)
    if outlined := sum(part.outlined for part in parts):
        facts.notes.append(
            f"The tree is over the max-flow-lines setting, so {outlined:,} Python bodies far from the roots "
            "were only outlined: more is matched by name there, and settings are not followed."
        )


def _add_places(parts: list[Rows], known: dict[int, Any], facts: Facts) -> None:
    for part in parts:
        for number, name, line, end_line, kind, original in part.nodes:
            known[number] = node = Node(
                name, part.path, line, end_line, "python", kind, False, known[original]
            )
            if kind not in ("type", "junction"):
                facts.nodes.append(node)
    for number, obstacle in (row for part in parts for row in part.junctions):
        if number not in known:
            known[number] = Node("*", "", 0, 0, "python", "junction", obstacle=obstacle)
    for number, parent, _, line, written in (row for part in parts for row in part.branches):
        known[number] = Branch(known[parent], UNKNOWN, line, written)


def _add_terms(parts: list[Rows], known: dict[int, Any]) -> None:
    for part in parts:
        for number, name, kind, line, _, function in part.slots:
            known[number] = Slot(name, kind, part.path, line, None, known[function])
    for number, kind, label, operands in (row for part in parts for row in part.terms):
        if number in known:
            continue
        if kind == "Apply":
            known[number] = Apply(label, tuple([known[each] for each in operands]))
        elif kind == "Setting":
            known[number] = Setting(label, known[operands[0]])
        else:
            known[number] = Const(label) if kind == "Const" else _OPAQUE[label]
    for part in parts:
        for number, _, _, _, default, _ in part.slots:
            known[number].default = known[default]
        for number, _, test, _, _ in part.branches:
            known[number].test = known[test]


def _add_roots(parts: list[Rows], known: dict[int, Any], facts: Facts) -> None:
    """A function that is a root for several reasons is listed for the most particular one."""
    rows = sorted(
        (row for part in parts for row in part.roots), key=lambda row: (row[1] == "api", row[1] == "entry")
    )
    first: dict[tuple[int, str], str] = {}
    for number, kind, role in rows:
        first.setdefault((number, role), kind)
    roots = (Root(known[number], kind, Role(role)) for (number, role), kind in first.items())
    facts.roots += (root for root in roots if root.node.kind != "lambda")
