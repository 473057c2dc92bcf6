"""Operations on containers: displays, indexing, iteration and the methods of the built-in types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import WIDE, PointsToSet, Values, shared, values_of
from livepath_audit.analysis.python.flow import classes
from livepath_audit.analysis.python.flow.classes import call_special
from livepath_audit.analysis.python.flow.containers import (
    ANY_KEY,
    at,
    elements,
    holding,
    keys,
    literal_key,
    put,
    registered,
    stored_key,
    tuple_of,
    unkeyed,
)
from livepath_audit.analysis.python.flow.state import Flow, Frame, Selection, Site, mark
from livepath_audit.analysis.python.flow.values import (
    DATA,
    NAMESPACE,
    TEXT,
    ClassObject,
    Container,
    External,
    Function,
    Instance,
    Query,
    Router,
    TableEntry,
    subtypes,
)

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
_QUIET |= {"isdisjoint", "full", "task_done", "join", "close", "aclose"}
_QUIET |= {"difference_update", "intersection_update"}


def build(frame: Frame, op: ir.Build) -> Values:
    flow, parts = frame.flow, [frame.held[register] for register in op.elements]
    if op.kind == "tuple" and all(part is DATA or part is None for part in parts):
        return DATA
    if op.keys is not None:
        names = [literal_key(frame, key) for key in op.keys]
        container = _table(frame.site(op), names, op.elements)
        for register, name, part in zip(op.keys, names, parts, strict=True):
            flow.into(frame.held[register], keys(flow, container))
            put(flow, container, name, part)
        return container
    is_flat = not (op.ordered and 0 < len(parts) <= 12)
    container = Container(frame.token(op.kind), op.kind, is_flat)
    for position, part in enumerate(dict.fromkeys(parts) if is_flat else parts):
        put(flow, container, position, part)
    return container


def _table(site: Site, names: list[Any], registers: Sequence[int]) -> Container:
    """A new dict. If its keys are a few literals, the assignments to each are noted for the settings."""
    origin = site.frame.token("dict")
    if len(names) > _MOST_ENTRIES or ANY_KEY in names:
        return Container(origin, "dict")
    table = Container(origin, "dict", initial=tuple(names))
    for name, register in dict(zip(names, registers, strict=True)).items():
        site.flow.note_write(table, name, site, register)
    return table


def _changed(flow: Flow, container: Container, is_regular: bool = False) -> None:
    """Only the settings ask about changes, and only of dicts. A regular one assigns to a literal key."""
    if container.kind == "dict":
        mark(flow, container, "mutated")
        if not is_regular and container.initial is not None:
            mark(flow, container, "irregular")


def _write(flow: Flow, container: Container, key: Any, value: Values) -> None:
    _changed(flow, container, is_regular=key is not ANY_KEY)
    put(flow, container, key, value)
    if container.is_foreign:
        flow.escape(value)


def select(table: Container, key: int, site: Site) -> Values:
    """`table[key]`. A function or class under a literal key is called only if the key can be its own."""
    flow, literal = site.flow, literal_key(site.frame, key)
    if literal is not ANY_KEY or table.initial is None:
        return at(flow, table, literal)

    def gate(entry: AbstractValue) -> AbstractValue:
        if not isinstance(entry, TableEntry):
            return entry
        place = site.frame.token(("selection", entry.keys))
        flow.selections.append(Selection(place, site.place, site, key, table, entry.keys))
        return flow.taken(entry.value, place, site.line)

    if table.initial:
        return flow.map(_entries(flow, table), gate, WIDE)
    flow.into(unkeyed(flow, table), found := PointsToSet(WIDE))
    flow.into(flow.map(registered(flow, table), gate, WIDE), found)
    return found


@shared
def _entries(flow: Flow, table: Container) -> Values:
    first_writes = {key: flow.writes[table, key][0] for key in table.initial or ()}

    def label(value: AbstractValue) -> AbstractValue:
        if not isinstance(value, Function | ClassObject):
            return value
        under = (
            k
            for k, write in first_writes.items()
            if value in values_of(write.frame.held[write.register or 0])
        )
        return TableEntry(value, found) if (found := tuple(under)) else value

    return flow.map(elements(flow, table), label, WIDE)


def iterate(source: Values, site: Site, position: int | None = None) -> Values:
    return site.flow.map(source, lambda value: _elements(value, site, position), WIDE)


def _elements(value: AbstractValue, site: Site, position: int | None) -> Values:
    flow = site.flow
    if isinstance(value, Container):
        if value.kind == "dict":
            return keys(flow, value)
        return elements(flow, value) if position is None else at(flow, value, position)
    if value is TEXT or value is DATA:
        return value
    if isinstance(value, ClassObject) and value.cls.is_enum:
        return Instance(value.cls)
    if isinstance(value, Router):
        flow.escape(value)
    if not isinstance(value, Instance):
        return subtypes(value.cls) if isinstance(value, Query) else UNKNOWN
    cls = value.cls
    if cls.is_record and not cls.is_model and cls.inherits_state:
        names = list(cls.record_fields())
        wanted = names if position is None else names[position : position + 1]
        return flow.union(*(classes.view(flow, value, name) for name in wanted))
    if site.depth > 2:
        return UNKNOWN

    def advance(iterator: AbstractValue) -> Values:
        if not isinstance(iterator, Instance):
            return _elements(iterator, site, None)
        return flow.union(call_special(iterator, "__next__", site), call_special(iterator, "__anext__", site))

    iterators = flow.union(call_special(value, "__iter__", site), call_special(value, "__aiter__", site))
    by_index = None if cls.definer("__iter__") else call_special(value, "__getitem__", site, DATA)
    return flow.union(flow.map(iterators, advance), by_index)


def item(value: AbstractValue, key: int, site: Site, is_slice: bool) -> Values:
    flow = site.flow
    if isinstance(value, Container) and value.kind == "type":
        return value
    if isinstance(value, Container):
        return holding(site.frame, elements(flow, value)) if is_slice else select(value, key, site)
    if isinstance(value, Instance):
        found = call_special(value, "__getitem__", site, site.frame.held[key])
        return flow.union(found, _elements(value, site, None)) if value.cls.is_record else found
    if isinstance(value, ClassObject):
        if value.cls.is_enum:
            return Instance(value.cls)
        return flow.union(value, classes.call_class_hook(value.cls, "__class_getitem__", site))
    if isinstance(value, External):
        is_generic = value.name.startswith(("typing.", "typing_extensions.", "builtins.", "collections."))
        # A library that is given `list[Item]` can build an `Item`.
        return flow.union(value, holding(site.frame, site.frame.held[key], "type")) if is_generic else UNKNOWN
    if isinstance(value, Function):  # `kernel[grid](...)`, as Triton and Numba launch one
        flow.escape(site.frame.held[key])
        return value
    return DATA if value is DATA or value is TEXT else UNKNOWN


def set_item(
    target: AbstractValue, key: Any, index: Values, value: Values, site: Site, register: int | None
) -> None:
    flow = site.flow
    if isinstance(target, Container):
        _write(flow, target, key, value)
        if target.initial is not None and key is not ANY_KEY:
            flow.note_write(target, key, site, register)
        if target.kind == "dict":
            flow.into(index, keys(flow, target))
    elif isinstance(target, Instance):
        call_special(target, "__setitem__", site, index, value)
    else:
        flow.escape(index)
        flow.escape(value)


def extend(target: AbstractValue, source: Values, site: Site) -> None:
    """`target += source`, `target.update(source)` and the like."""
    flow = site.flow
    if not isinstance(target, Container):
        if not isinstance(target, Instance) or target.cls.inherits_state:
            flow.escape(source)
    elif target.kind == "dict":
        _changed(flow, target)
        flow.each(source, lambda other: _merge(target, other, site))
    elif target.kind != "tuple":
        _write(flow, target, ANY_KEY, iterate(source, site))


def _merge(target: Container, other: AbstractValue, site: Site) -> None:
    flow = site.flow
    pair: list[Values] = [UNKNOWN, UNKNOWN]
    if not isinstance(other, Container):
        flow.escape(other)
    elif other.kind == "dict":
        pair = [keys(flow, other), elements(flow, other)]
    else:
        pair = [iterate(elements(flow, other), site, position) for position in (0, 1)]
    flow.into(pair[0], keys(flow, target))
    _write(flow, target, ANY_KEY, pair[1])


def mapping(name: str, site: Site) -> Container:
    """`dict(...)` and its relatives."""
    named, sources = dict(site.call.keywords) if site.call else {}, site.args
    is_literal = len(named) == len(site.keywords) and not {ir.STAR, ir.DOUBLE_STAR} & named.keys()
    if name == "dict" and is_literal and not sources:
        container = _table(site, list(named), list(named.values()))
    else:
        container = Container(site.frame.token("dict"), "dict")
    if name == "defaultdict" and sources:
        put(site.flow, container, ANY_KEY, site.flow.call(sources[0], site.derive()))
        sources = sources[1:]
    _update(container, sources, site)
    return container


def _update(container: Container, sources: list[Values], site: Site) -> None:
    for source in sources:
        extend(container, source, site)
    for key, value in site.keywords:
        if key == ir.DOUBLE_STAR:
            extend(container, value, site)
        elif key == ir.STAR:
            extend(container, iterate(value, site), site)
        else:
            put(site.flow, container, key, value)
            site.flow.into(TEXT, keys(site.flow, container))


def call_method(container: Container, name: str, site: Site) -> Values:
    flow, frame, is_dict = site.flow, site.frame, container.kind == "dict"
    if name not in _ONLY_READS:
        _changed(flow, container)
    if name in _REORDERS and not is_dict and not container.is_flat:
        flow.into(elements(flow, container), unkeyed(flow, container))
    if name in _ADDS:
        _write(flow, container, ANY_KEY, site.args[-1] if site.args else UNKNOWN)
        return None
    if name in _ADDS_ALL:
        _update(container, site.args, site)
        return None
    if name in _TAKES:
        return _take(container, name, site) if is_dict else elements(flow, container)
    if name in ("values", "keys"):
        return holding(frame, (elements if name == "values" else keys)(flow, container))
    if name in ("items", "popitem", "most_common"):
        pair = tuple_of(frame, keys(flow, container), elements(flow, container))
        return pair if name == "popitem" else holding(frame, pair)
    if name in _COMBINES:
        return flow.union(container, *(holding(frame, iterate(each, site)) for each in site.args))
    if name == "sort":
        flow.call(site.keyword("key"), site.derive(elements(flow, container)))
        return None
    if name in _QUIET:
        return DATA
    # Not a plain container after all: a `ModuleList`, say, or a generator that is sent values.
    flow.escape(container)
    return flow.call_method(UNKNOWN, name, site)


def _take(table: Container, name: str, site: Site) -> Values:
    key = site.call.arguments[0] if site.call and site.args else None
    if name == "setdefault":
        literal = ANY_KEY if key is None else stored_key(site.frame, key)
        set_item(table, literal, site.arg(0), site.arg(1), site, None)
    return site.flow.union(
        elements(site.flow, table) if key is None else select(table, key, site), site.arg(1)
    )


def combine(value: AbstractValue, operator: str, site: Site, made: list[Container]) -> Values:
    """The part that one operand of `+`, `*`, `|`, `&`, `-` or `%` plays in the result.

    All sequences among the operands go into one new container, which is kept in `made`.
    """
    if isinstance(value, Container):
        if operator == "%":
            return DATA
        if value.kind == "dict":
            return value
        if not made:
            made.append(holding(site.frame, None))
        put(site.flow, made[0], ANY_KEY, elements(site.flow, value))
        return made[0]
    if isinstance(value, ClassObject | Function | Router):
        return DATA if operator == "%" else value
    return DATA if value is DATA or value is TEXT or value is NAMESPACE else UNKNOWN
