"""Writes what a finished partition has found as rows. This is where its places get their lines."""

from __future__ import annotations

import marshal
from collections.abc import Iterator
from typing import Any

from livepath_audit.analysis.python.assembly import Rows
from livepath_audit.analysis.python.ir import Code
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body, Junction
from livepath_audit.analysis.python.roots.production import launcher_of
from livepath_audit.analysis.python.settings.algebra import UNKNOWN, Apply, Const, Opaque, Setting, Term
from livepath_audit.analysis.python.settings.state import SettingsFlow
from livepath_audit.analysis.python.summary import header_of


class Writer:
    """An outlined module's nodes and edges are written early, so that its instructions can be let go."""

    def __init__(self, flow: SettingsFlow) -> None:
        self._flow, self._id = flow, flow.codec.id_of
        self._nodes: list[tuple[int, str, int, int, str, int]] = []
        self._edges: list[bytes] = []
        self._junctions: dict[int, str] = {}
        self._terms: dict[int, tuple[int, str, Any, tuple[int, ...]]] = {}

    def write_nodes(self) -> None:
        flow, module, id_of = self._flow, self._flow.module, self._id

        def add(body: Body, code: Code, original: int) -> None:
            name = f"{module.name}.{code.name}" if code.name else module.name
            kind = "module" if code.kind == "script" else code.kind
            self._nodes.append((id_of(body), name, code.line, code.end_line, kind, original))

        for code in flow.unit.bodies():
            add(Body(module, header_of(code)), code, 0)
        for body in {**flow.defined_in, **flow.frames}:
            if body.depth:
                add(body, flow.codes[body.header.key][0], id_of(Body(module, body.header)))
        for key, (definition, _) in flow.definitions.items():
            cls = flow.index.class_at(module, key)
            self._nodes.append((cls.id, cls.name, definition.line, definition.end_line, "type", 0))
        self._nodes.append((id_of(launcher_of(module)), module.name, 1, 1, "junction", 0))

    def write_edges(self) -> None:
        """Move the edges that were found since the last call out of the partition."""
        id_of, place, edges = self._id, self._place, self._flow.edges
        batch = [
            (place(source), id_of(target), line, doubt, tuple(map(place, needs)) if needs else (), int(stage))
            for source, target, line, doubt, needs, stage in edges
        ]
        self._edges += [_packed(batch)] if batch else []
        edges.clear()

    def _place(self, place: Any) -> int:
        number = self._id(place)
        if type(place) is Junction:
            self._junctions[number] = place.obstacle
        return number

    def _term(self, term: Term | None) -> int:
        number = 0 if term is None else self._id(term)
        if number in self._terms:
            return number
        if isinstance(term, Apply):
            self._terms[number] = number, "Apply", term.operator, tuple(map(self._term, term.operands))
        elif isinstance(term, Setting):
            self._terms[number] = number, "Setting", term.name, (self._term(term.default),)
        elif isinstance(term, Const):
            self._terms[number] = number, "Const", term.value, ()
        elif isinstance(term, Opaque):
            self._terms[number] = number, "Opaque", term.description, ()
        return number

    def pack(self) -> bytes:
        flow, id_of, place, term = self._flow, self._id, self._place, self._term
        path = flow.home.path if isinstance(flow.home, Module) else ""
        outlined = sum(row[4] not in ("type", "junction") for row in self._nodes)
        if path and not self._nodes:
            self.write_nodes()
        self.write_edges()
        rows = Rows(
            path=path,
            nodes=self._nodes,
            junctions=[],
            branches=list(self._branches()),
            slots=[
                (
                    id_of(slot),
                    each.name,
                    each.kind,
                    each.line,
                    term(each.default),
                    id_of(each.function) if each.function else 0,
                )
                for slot, each in flow.slots.items()
            ],
            terms=[],
            edges=self._edges,
            guards=[
                (kind, place(where), line, end_line, text, tuple(map(place, needs)), int(stage))
                for kind, where, line, end_line, text, needs, stage in flow.guards
            ],
            roots=[(place(where), kind, role.value) for where, kind, role in flow.roots],
            stores=[
                (id_of(slot), term(value), place(where), int(stage), bool(is_default))
                for slot, value, where, stage, is_default in flow.stores
            ],
            listed_branches=list(map(place, flow.listed_branches)),
            public=list(map(id_of, flow.public)),
            counter_writes=[
                (id_of((holder, name)), f"{holder.name}.{name}", line, place(where))
                for holder, name, line, where in flow.counter_writes
            ],
            counter_reads=[
                (id_of((holder, name)), place(where)) for holder, name, where in flow.counter_reads
            ],
            matched=list(flow.matched),
            outlined=outlined,
        )
        rows = rows._replace(junctions=list(self._junctions.items()), terms=list(self._terms.values()))
        return _packed(tuple(rows))

    def _branches(self) -> Iterator[tuple[int, int, int, int, bool]]:
        flow = self._flow
        for frame in flow.frames.values():
            for number, place in frame.arms.items():
                arm, test = frame.code.arms[number], self._term(flow.tests.get(place, UNKNOWN))
                parent = self._id(frame.place(arm.parent))
                yield self._id(place), parent, test, frame.code.positions.arms[number], arm.written
        for selection in flow.selections:
            test = self._term(flow.tests.get(selection.place, UNKNOWN))
            yield self._id(selection.place), self._place(selection.parent), test, selection.site.line, False


def _packed(rows: Any) -> bytes:
    return marshal.dumps(rows, 2)  # Version 2 of the format gives equal bytes for equal rows.
