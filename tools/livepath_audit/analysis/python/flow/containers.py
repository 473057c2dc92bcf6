"""Values in lists, tuples, sets, dicts, queues and generators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from livepath_audit.analysis import facts
from livepath_audit.analysis.facts import Branch
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import DATA, TEXT, UNKNOWN, WIDE, Cell, Held, Value, values_of
from livepath_audit.analysis.python.flow.values import (
    NAMESPACE,
    ClassObject,
    Container,
    External,
    Frame,
    Function,
    Instance,
    Site,
    Write,
)

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program

_MOST_ENTRIES = 64
_ADDS = frozenset({"append", "appendleft", "add", "insert", "put", "put_nowait", "add_module"})
_ADDS_ALL = frozenset({"extend", "extendleft", "update", "symmetric_difference_update"})
_TAKES = frozenset(
    {"pop", "popleft", "get", "get_nowait", "setdefault", "__getitem__", "__next__", "__anext__"}
)
_COMBINES = frozenset({"copy", "union", "intersection", "difference", "symmetric_difference"})
_REORDERS = frozenset({"sort", "reverse", "rotate", "insert", "appendleft", "pop", "popleft", "remove"})
_ONLY_READS = _COMBINES | {"get", "items", "keys", "values", "index", "count", "issubset", "issuperset"}
_QUIET = _ONLY_READS | {"remove", "discard", "clear", "reverse", "rotate", "move_to_end", "empty", "qsize"}
_QUIET |= {
    "isdisjoint",
    "full",
    "task_done",
    "join",
    "close",
    "aclose",
    "difference_update",
    "intersection_update",
}


class Containers:
    ANY_KEY: Any = object()

    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, program.flow
        # (branch, where, register of the key, table, the keys that open the branch)
        self.selections: list[tuple[Branch, Site, int, Container, tuple[Any, ...]]] = []

    def key_of(self, frame: Frame, register: int) -> Any:
        op = frame.code.ops[register]
        if type(op) is not ir.Const or (isinstance(op.value, int) and op.value < 0):
            return self.ANY_KEY
        return op.value

    def holding(self, elements: Held, kind: str = "list") -> Container:
        container = Container(kind)
        container.unkeyed = container.elements
        self.flow.into(elements, container.elements)
        return container

    def tuple_of(self, *parts: Held) -> Container:
        container = Container("tuple")
        for position, part in enumerate(parts):
            self.put(container, position, part)
        return container

    def keys(self, container: Container) -> Cell:
        if container.keys is None:
            container.keys = Cell(WIDE)
            if container.escaped:
                self.flow.leak(container.keys)
        return container.keys

    def _unkeyed(self, container: Container) -> Cell:
        if container.unkeyed is None:
            container.unkeyed = Cell(WIDE)
            self.flow.into(container.unkeyed, container.elements)
            for item in container.items.values():
                self.flow.into(container.unkeyed, item)
        return container.unkeyed

    def at(self, container: Container, key: Any) -> Cell:
        if key is self.ANY_KEY or container.unkeyed is container.elements:
            return container.elements
        if key not in container.items:
            item = container.items[key] = Cell()
            self.flow.into(container.unkeyed, item)
        return container.items[key]

    def put(self, container: Container, key: Any, value: Held) -> None:
        if key is self.ANY_KEY or container.unkeyed is container.elements:
            self.flow.into(value, self._unkeyed(container))
        else:
            self.flow.into(value, self.at(container, key))
            self.flow.into(value, container.elements)

    def _write(self, container: Container, key: Any, value: Held, write: Write | None = None) -> None:
        container.mutated = True
        if write is None or key is self.ANY_KEY:
            container.entries = None
        elif container.entries is not None:
            container.entries.setdefault(key, []).append(write)
        self.put(container, key, value)
        if container.foreign:
            self.flow.leak(value)

    def build(self, frame: Frame, op: ir.Build) -> Held:
        kind, keys, registers, ordered = op.kind, op.keys, op.elements, op.ordered
        parts = [frame.held[register] for register in registers]
        if kind == "tuple" and all(part is DATA or part is None for part in parts):
            return DATA
        container = Container(kind)
        if keys is not None:
            for key, part in zip(keys, parts, strict=True):
                self.flow.into(frame.held[key], self.keys(container))
                self.put(container, self.key_of(frame, key), part)
            self._start_entries(
                container, frame, op.arm, [self.key_of(frame, key) for key in keys], registers
            )
        elif ordered and 0 < len(parts) <= 12:
            for position, part in enumerate(parts):
                self.put(container, position, part)
        else:
            container.unkeyed = container.elements
            for part in dict.fromkeys(parts):
                self.flow.into(part, container.elements)
        return container

    def _start_entries(
        self, container: Container, frame: Frame, arm: int, keys: list[Any], registers: Sequence[int]
    ) -> None:
        if len(keys) <= _MOST_ENTRIES and self.ANY_KEY not in keys:
            writes: list[list[Write]] = [[(frame, arm, register, self.flow.stage)] for register in registers]
            container.entries, container.initial = dict(zip(keys, writes, strict=True)), tuple(keys)

    def select(self, table: Container, key: int, site: Site) -> Held:
        """`table[key]`. A function or class from a literal table is called only if the key can be its own."""
        literal = self.key_of(site.frame, key)
        if literal is not self.ANY_KEY or not table.initial or table.entries is None:
            return self.at(table, literal)
        sources = {each: table.entries[each][0] for each in table.initial}

        def gate(value: Value) -> Value:
            if not isinstance(value, Function | ClassObject):
                return value
            keys = tuple(k for k, (f, _, r, _) in sources.items() if value in values_of(f.held[r or 0]))
            if not keys:
                return value
            branch = Branch(site.place, facts.UNKNOWN, site.line, written=False)
            self.selections.append((branch, site, key, table, keys))
            gated = replace(value, needs=(*value.needs[:2], branch), escaped=False)
            self.program.taken_at[gated] = site.line
            return gated

        return self.flow.map(table.elements, gate, WIDE)

    def iterate(self, source: Held, site: Site, position: int | None = None) -> Held:
        return self.flow.map(source, lambda value: self._elements(value, site, position), WIDE)

    def _elements(self, value: Value, site: Site, position: int | None) -> Held:
        if isinstance(value, Container):
            if value.kind == "dict":
                return self.keys(value)
            return value.elements if position is None else self.at(value, position)
        if value is TEXT or value is DATA:
            return value
        if isinstance(value, ClassObject) and value.cls.is_enum:
            return value.cls.instance
        if not isinstance(value, Instance):
            return UNKNOWN
        cls, special = value.cls, self.program.calls.special
        if cls.is_record and not cls.is_model and cls.inherits_state:
            names = list(cls.record_fields)
            wanted = names if position is None else names[position : position + 1]
            return self.flow.union(*(self.program.classes.view(value, name) for name in wanted))
        if site.depth > 2:
            return UNKNOWN

        def advance(iterator: Value) -> Held:
            if not isinstance(iterator, Instance):
                return self._elements(iterator, site, None)
            return self.flow.union(special(iterator, "__next__", site), special(iterator, "__anext__", site))

        iterators = self.flow.union(special(value, "__iter__", site), special(value, "__aiter__", site))
        by_index = None if cls.definer("__iter__") else special(value, "__getitem__", site, DATA)
        return self.flow.union(self.flow.map(iterators, advance), by_index)

    def item(self, value: Value, key: int, site: Site, is_slice: bool) -> Held:
        if isinstance(value, Container):
            return self.holding(value.elements) if is_slice else self.select(value, key, site)
        if isinstance(value, Instance):
            found = self.program.calls.special(value, "__getitem__", site, site.frame.held[key])
            return self.flow.union(found, self._elements(value, site, None)) if value.cls.is_record else found
        if isinstance(value, ClassObject):
            if value.cls.is_enum:
                return value.cls.instance
            if value.cls.definer("__class_getitem__") or value.cls.metaclass:
                return self.flow.union(
                    value, self.program.calls.class_hook(value.cls, "__class_getitem__", site)
                )
            return value
        if isinstance(value, External):
            return value if value.name.startswith(("typing.", "builtins.", "collections.")) else UNKNOWN
        return DATA if value is DATA or value is TEXT else UNKNOWN

    def set_item(
        self, target: Value, key: Any, index: Held, value: Held, site: Site, register: int | None = None
    ) -> None:
        if isinstance(target, Container):
            self._write(target, key, value, (site.frame, site.arm, register, self.flow.stage))
            if target.kind == "dict":
                self.flow.into(index, self.keys(target))
        elif isinstance(target, Instance):
            self.program.calls.special(target, "__setitem__", site, index, value)
        else:
            self.flow.leak(index)
            self.flow.leak(value)

    def extend(self, target: Value, source: Held, site: Site) -> None:
        """`target += source`, `target.update(source)` and the like."""
        if not isinstance(target, Container):
            if not isinstance(target, Instance) or target.cls.inherits_state:
                self.flow.leak(source)
        elif target.kind == "dict":
            target.mutated, target.entries = True, None
            self.flow.each(source, lambda other: self._merge(target, other, site))
        elif target.kind != "tuple":
            self._write(target, self.ANY_KEY, self.iterate(source, site))

    def _merge(self, target: Container, other: Value, site: Site) -> None:
        if isinstance(other, Container) and other.kind == "dict":
            keys, values = self.keys(other), other.elements
        elif isinstance(other, Container):
            keys, values = (self.iterate(other.elements, site, position) for position in (0, 1))  # type: ignore[assignment]
        else:
            self.flow.leak(other)
            keys = values = UNKNOWN  # type: ignore[assignment]
        self.flow.into(keys, self.keys(target))
        self._write(target, self.ANY_KEY, values)

    def mapping(self, site: Site, name: str) -> Container:
        """`dict(...)` and its relatives."""
        container, sources = Container("dict"), site.args
        if name == "defaultdict" and sources:
            self.put(container, self.ANY_KEY, self.program.calls.call(sources[0], site.derive()))
            sources = sources[1:]
        self._update(container, sources, site)
        named = dict(site.call.keywords) if site.call else {}
        if (
            name == "dict"
            and not sources
            and len(named) == len(site.keywords)
            and not {ir.STAR, ir.DOUBLE_STAR} & named.keys()
        ):
            self._start_entries(container, site.frame, site.arm, list(named), list(named.values()))
        return container

    def _update(self, container: Container, sources: list[Held], site: Site) -> None:
        for source in sources:
            self.extend(container, source, site)
        for key, value in site.keywords:
            if key == ir.DOUBLE_STAR:
                self.extend(container, value, site)
            elif key == ir.STAR:
                self.extend(container, self.iterate(value, site), site)
            else:
                self.put(container, key, value)
                self.flow.into(TEXT, self.keys(container))

    def method(self, container: Container, name: str, site: Site) -> Held:
        is_dict = container.kind == "dict"
        if name not in _ONLY_READS:
            container.mutated, container.entries = True, None
        if name in _REORDERS and not is_dict:
            self.flow.into(container.elements, self._unkeyed(container))
        if name in _ADDS:
            self._write(container, self.ANY_KEY, site.args[-1] if site.args else UNKNOWN)
            return None
        if name in _ADDS_ALL:
            self._update(container, site.args, site)
            return None
        if name in _TAKES:
            if not is_dict:
                return container.elements
            key = self.key_of(site.frame, site.call.arguments[0]) if site.call and site.args else self.ANY_KEY
            if name == "setdefault":
                self.set_item(container, key, site.arg(0), site.arg(1), site)
            found = self.select(container, site.call.arguments[0], site) if site.call and site.args else None
            return self.flow.union(found or container.elements, site.arg(1))
        if name in ("values", "keys"):
            return self.holding(container.elements if name == "values" else self.keys(container))
        if name in ("items", "popitem", "most_common"):
            pair = self.tuple_of(self.keys(container), container.elements)
            return pair if name == "popitem" else self.holding(pair)
        if name in _COMBINES:
            return self.flow.union(container, *(self.holding(self.iterate(each, site)) for each in site.args))
        if name == "sort":
            self.program.calls.call(site.keyword("key"), site.derive(container.elements))
            return None
        if name in _QUIET:
            return DATA
        # Not a plain container after all: a `ModuleList`, say, or a generator that is sent values.
        self.flow.leak(container)
        return self.program.attributes.call_unknown(UNKNOWN, name, site)

    def combine(self, value: Value, result: list[Container], operator: str) -> Held:
        """The part that one operand of `+`, `*`, `|`, `&`, `-` or `%` plays in the result."""
        if isinstance(value, Container):
            if operator == "%":
                return DATA
            if value.kind == "dict":
                return value
            if not result:
                result.append(self.holding(None))
            self.flow.into(value.elements, result[0].elements)
            return result[0]
        if isinstance(value, ClassObject | Function):
            return value
        return DATA if value is DATA or value is TEXT or value is NAMESPACE else UNKNOWN
