"""Names for the places of the call graph, which stay the same when code moves."""

from __future__ import annotations

from typing import TypeAlias

from livepath_audit.analysis.python.engine.entities import Entity, Home
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.summary import Header

# As the line of an edge: the first line of the place that it starts from, which may be in another file.
OWN_LINE = -1


class Body(Entity, frozen=True):
    """A function, module body or script. Most are analysed once, and some are copied for each call."""

    home: Module
    header: Header
    # The copy that it is nested in, if any.
    outer: Body | None = None
    # The call that it is a copy for, and how many copies lead here.
    call: Token | None = None
    depth: int = 0


class Token(Entity, frozen=True):
    """The nth thing with some label that a body makes, such as its second list: an allocation site."""

    home: Home
    body: Body | None
    label: object
    number: int = 0


class Arm(Entity, frozen=True):
    """A part of a body that runs under a condition."""

    home: Module
    body: Body
    number: int


class Junction(Entity, frozen=True):
    """Joins many callers to many callees, so that they need a sum of edges and not a product."""

    home: Home
    name: object
    # For one that edges need: what a report says of their targets while it is not reached.
    obstacle: str = ""


class NativeSymbol(Entity, frozen=True):
    """What another language exports, by its index in `Facts.exports`."""

    index: int


# A token is a place when it stands for the selection of an entry from a table.
Place: TypeAlias = Body | Arm | Token | Class | Junction


def body_of(module: Module) -> Body:
    return Body(module, Header(""))
