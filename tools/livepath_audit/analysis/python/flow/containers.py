"""Where lists, tuples, sets, dicts, queues and generators keep their contents."""

from __future__ import annotations

from typing import Any

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import marker
from livepath_audit.analysis.python.engine.partition import WIDE, PointsToSet, Values, shared
from livepath_audit.analysis.python.flow.state import Flow, Frame
from livepath_audit.analysis.python.flow.values import Container

ANY_KEY: Any = marker("a key that is not a literal")


def literal_key(frame: Frame, register: int) -> Any:
    op = frame.code.ops[register]
    if type(op) is not ir.Const or (isinstance(op.value, int) and op.value < 0):
        return ANY_KEY
    return op.value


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


def holding(frame: Frame, contents: Values, kind: str = "list") -> Container:
    container = Container(frame.token(kind), kind, True)
    put(frame.flow, container, ANY_KEY, contents)
    return container


def tuple_of(frame: Frame, *parts: Values) -> Container:
    container = Container(frame.token("tuple"), "tuple")
    for position, part in enumerate(parts):
        put(frame.flow, container, position, part)
    return container
