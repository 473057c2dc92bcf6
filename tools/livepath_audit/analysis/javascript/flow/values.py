"""The abstract values of the points-to analysis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Node, Place, Term
from livepath_audit.analysis.javascript.models import Model
from livepath_audit.syntax.native.nodes import Syntax

# A `holder` keeps callbacks until it is used, as a router does. A `trigger` travels with the closure that a
# wrapper returns, and lets the wrapped function run. A `resolver` settles a promise.
Kind: TypeAlias = Literal[
    "plain",
    "props",
    "array",
    "map",
    "instance",
    "prototype",
    "module",
    "function",
    "holder",
    "trigger",
    "resolver",
]
# The property that stands for a collection's elements, and for those that are written under a computed name.
ANY_KEY = "*"
# The solver knows one empty value, and JavaScript has two. Both are false.
UNDEFINED, NULL = Const(None), Const(())


class Level(IntEnum):
    """How freely outside code may use something. It may call a function at any of these."""

    # It may only hand an instance back, as a collection or an event does.
    KEPT = 0
    # It may call the methods of an instance too.
    GIVEN = 1
    # It is a library's user, and may also use what the fields of an instance hold.
    API = 2


class At(NamedTuple):
    """Where something happens."""

    place: Place
    line: int


class Outside(NamedTuple):
    """A value that the tree did not make. It has a name as long as that tells what it does."""

    name: str = ""
    model: Model | None = None


@dataclass(eq=False)
class Obj:
    """All the objects that one expression makes, or all the instances of one class."""

    kind: Kind
    name: str
    path: str
    line: int
    fields: dict[str, Value] = field(default_factory=dict)
    # The properties that it has from the start, and those of them that hide what it inherits.
    initialised: set[str] = field(default_factory=set)
    hiding: set[str] = field(default_factory=set)
    # Its prototypes and what was spread or assigned into it, each with whether its own properties hide it.
    parents: dict[tuple[Obj | Outside, bool], At] = field(default_factory=dict)
    field_watchers: list[Callable[[str, Value], None]] = field(default_factory=list)
    parent_watchers: list[Callable[[Obj | Outside], None]] = field(default_factory=list)
    # Whether each inherited property is made one of `fields`, even if nothing reads it.
    mirrors: bool = False
    # For each way in which it has escaped, the junction that leads to what outside code may then do.
    gates: dict[Level, Node] = field(default_factory=dict)
    # The framework that a holder belongs to, or that builds a class and calls only its hooks.
    model: Model | None = None
    # What any of its properties holds, once a computed name has asked for that.
    everything: Value | None = None
    # For a map, its `[key, value]` pairs.
    pairs: Obj | None = None


@dataclass(eq=False, kw_only=True)
class Function(Obj):
    """A function or a class. The body of a class is the initialisers of its fields."""

    node: Node
    syntax: Syntax
    this: Value
    # Adds the constraints of the body, and is None once that has been arranged.
    walk: Callable[[], None] | None = None
    parameters: list[Value] = field(default_factory=list)
    # The array of a rest parameter, and that of `arguments`, each with the position at which it starts.
    rests: list[tuple[int, Obj]] = field(default_factory=list)
    result: Value
    is_member: bool = False
    is_private: bool = False
    # It only returns a closure, so a function that it is given runs only if that closure is used.
    only_wraps: bool = False
    # The names in its `return`s that are parameters, by position. Each call gets its own argument back.
    returned: dict[Syntax, int] = field(default_factory=dict)
    # The position of a callback that it runs inside `try ... finally`. A call of it is then a scope guard.
    scopes: int | None = None
    # For a class, what it extends.
    bases: Value | None = None
    constructor: Function | None = None
    # What a container would pass to its constructor, going by the types of the parameters.
    injected: list[Value | None] = field(default_factory=list)
    # Once something calls it with `new`.
    instance: Ref | None = None
    # Told of its own instances once there are any, and of those of each subclass too.
    on_built: list[Callable[[Ref], None]] = field(default_factory=list)
    on_instance: list[Callable[[Ref], None]] = field(default_factory=list)


class Ref(NamedTuple):
    """A value in a set. It is there only if the place that it needs was reached."""

    thing: Obj | Outside
    need: Place | None = None
    doubt: str = ""


class Cell:
    """A set of values. A fixed one never grows, so it keeps no watchers."""

    __slots__ = ("is_fixed", "known", "passed_on", "refs", "watchers")

    def __init__(self, *refs: Ref, is_fixed: bool = False) -> None:
        self.refs, self.known, self.is_fixed = list(refs), set(refs), is_fixed
        # The watchers have seen this many of the values.
        self.passed_on = len(refs)
        self.watchers: list[Callable[[Ref], None] | Cell] = []


class Value(NamedTuple):
    """What is known of an expression or a variable: the objects that it may be, and its term."""

    cell: Cell
    term: Term


@dataclass(eq=False)
class Call:
    at: At
    # The last name of the callee as it is written.
    name: str
    arguments: list[Value]
    result: Value
    # What is spread after the arguments.
    more: Value | None = None
    is_new: bool = False
    is_element: bool = False
    receiver: Value | None = None
    on_function: Callable[[Function], None] | None = None
    # What it has been applied to, and the objects that it makes.
    done: set[object] = field(default_factory=set)
    made: dict[Kind, Obj] = field(default_factory=dict)

    @property
    def given(self) -> list[Value]:
        return [*self.arguments, self.more] if self.more else self.arguments

    def argument(self, position: int) -> Value:
        return self.arguments[position] if position < len(self.arguments) else self.more or NOTHING

    def is_first(self, step: object) -> bool:
        """Whether this step has not been taken for the call before. It then counts as taken."""
        is_first = step not in self.done
        self.done.add(step)
        return is_first


def fixed(thing: Obj | Outside, need: Place | None = None) -> Value:
    return Value(Cell(Ref(thing, need), is_fixed=True), UNKNOWN if isinstance(thing, Outside) else OBJECT)


# Anything at all; a string, a number or the like; and an imported package.
OUTSIDE, PRIMITIVE, PACKAGE = Outside(), Outside("<primitive>"), Outside("<package>")
# Parsed options; an argument of a command that may be those; and the environment as a schema gives it back.
OPTIONS, MAYBE_OPTIONS, CHECKED_ENVIRONMENT = Outside("<options>"), Outside("<options?>"), Outside("<env>")
ANYTHING, SOME_PRIMITIVE = fixed(OUTSIDE), fixed(PRIMITIVE)
NOTHING = Value(Cell(is_fixed=True), UNDEFINED)


def primitive(term: Term) -> Value:
    return Value(SOME_PRIMITIVE.cell, term)


def vague(value: Value) -> Value:
    """The same objects, with nothing known of the term."""
    return Value(value.cell, UNKNOWN)
