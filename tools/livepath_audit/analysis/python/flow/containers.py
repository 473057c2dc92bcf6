"""Where lists, tuples, sets, dicts, queues and generators keep their contents."""

from __future__ import annotations

from functools import partial
from typing import Any

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import AbstractValue, marker
from livepath_audit.analysis.python.engine.partition import UNLIMITED, WIDE, PointsToSet, Values, shared
from livepath_audit.analysis.python.flow.state import Flow, Frame
from livepath_audit.analysis.python.flow.values import ClassObject, Container, Function, TableEntry

ANY_KEY: Any = marker("a key that is not a literal")


def literal_key(frame: Frame, register: int) -> Any:
    op = frame.code.ops[register]
    if type(op) is not ir.Const or (isinstance(op.value, int) and op.value < 0):
        return ANY_KEY
    return op.value


def stored_key(frame: Frame, register: int) -> Any:
    """Like `literal_key`, but a function that is copied for one call also knows that call's literals."""
    match op := frame.code.ops[register]:
        case ir.Take():
            return stored_key(frame, op.value)
        case ir.Outer():
            return stored_key(frame.enclosing(op.depth), op.register)
        case ir.Merge(sources=[only]) if only.register < register and not frame.code.shares_variables:
            return stored_key(frame, only.register)
        case ir.Choose(operator="or"):  # `name or cls.__name__`
            return stored_key(frame, op.operands[0]) or ANY_KEY
        case ir.Parameter() if frame.body.call:
            literals, param = dict(frame.body.call.label[-1]), frame.code.params[op.position]  # type: ignore[index]
            by_position = literals.get(op.position, ANY_KEY) if param.kind == "positional" else ANY_KEY
            return literals.get(param.name, by_position)
    return literal_key(frame, register)


@shared
def elements(flow: Flow, container: Container) -> PointsToSet:
    """Every element. For a dict, every value."""
    return PointsToSet(WIDE)


@shared
def keys(flow: Flow, container: Container) -> PointsToSet:
    return PointsToSet(WIDE)


@shared
def unkeyed(flow: Flow, container: Container) -> PointsToSet:
    """What is put in under a key that is not known, and so may be under any."""
    if container.is_flat:
        return elements(flow, container)
    flow.into(anywhere := PointsToSet(WIDE), elements(flow, container))
    return anywhere


@shared
def registered(flow: Flow, container: Container) -> PointsToSet:
    """What a dict that starts empty is given under literal keys, with each function and class labelled."""
    return PointsToSet(UNLIMITED)


@shared
def _item(flow: Flow, container: Container, key: Any) -> PointsToSet:
    flow.into(unkeyed(flow, container), item := PointsToSet())
    return item


def at(flow: Flow, container: Container, key: Any) -> PointsToSet:
    return elements(flow, container) if key is ANY_KEY or container.is_flat else _item(flow, container, key)


def put(flow: Flow, container: Container, key: Any, value: Values) -> None:
    if value is None:
        return
    if container.is_flat:
        flow.into(value, elements(flow, container))
    elif key is ANY_KEY:
        flow.into(value, unkeyed(flow, container))
    else:
        flow.into(value, _item(flow, container, key))
        flow.into(value, elements(flow, container))
        if container.initial == ():
            flow.into(flow.map(value, partial(_labelled, key), WIDE), registered(flow, container))


def _labelled(key: Any, value: AbstractValue) -> AbstractValue:
    return TableEntry(value, (key,)) if isinstance(value, Function | ClassObject) else value


def holding(frame: Frame, contents: Values, kind: str = "list") -> Container:
    container = Container(frame.token(kind), kind, True)
    put(frame.flow, container, ANY_KEY, contents)
    return container


def tuple_of(frame: Frame, *parts: Values) -> Container:
    container = Container(frame.token("tuple"), "tuple")
    for position, part in enumerate(parts):
        put(frame.flow, container, position, part)
    return container
