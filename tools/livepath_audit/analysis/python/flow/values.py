"""The kinds of value, and the frames and call sites that they pass through."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from livepath_audit.analysis import facts
from livepath_audit.analysis.facts import Branch, Node, Place, Stage
from livepath_audit.analysis.python.flow.cells import WIDE, Cell, Held, Marker, Value
from livepath_audit.analysis.python.ir import Call, Code, Merge
from livepath_audit.analysis.python.modules import Module

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.classes import Class

IDENTITY = Marker("a decorator that neither calls nor keeps its function")


@dataclass(slots=True, eq=False)
class Frame:
    """One analysis of a body: what each of its registers holds."""

    code: Code
    module: Module
    node: Node
    outer: Frame | None
    stage: Stage
    # How many context-specific copies lead here. 0 for the frame that all ordinary calls share.
    depth: int = 0
    held: list[Held] = field(default_factory=list)
    params: list[Cell] = field(default_factory=list)
    defaults_used: tuple[int, ...] = ()
    result: Held = None
    # The `*args` and `**kwargs` that calls fill.
    rest: dict[str, Container] = field(default_factory=dict)
    # Variables whose assignments are wired in once the whole body has run, each with its register.
    merges: list[tuple[Merge, int, Cell]] = field(default_factory=list)
    sites: dict[int, Site] = field(default_factory=dict)
    # (call, how many leading parameters binding supplied, stage)
    callers: list[tuple[Site, int, Stage]] = field(default_factory=list)
    # When code outside the tree first called it, and whether it is part of a public API.
    opened: Stage | None = None
    api: bool = False
    closure: Closure | None = None
    # Whether it gets only the cheap reading of `outline.py`.
    outlined: bool = False
    branches: dict[int, Branch] = field(default_factory=dict)

    @property
    def line(self) -> int:
        """The line of the instruction that is being run."""
        return self.code.positions.ops[len(self.held)]

    def enclosing(self, depth: int) -> Frame:
        frame = self
        for _ in range(depth):
            assert frame.outer is not None
            frame = frame.outer
        return frame

    def place(self, arm: int) -> Place:
        """The tests are filled in afterwards, when the values that they read are known."""
        if not arm or self.outlined:
            return self.node
        if arm not in self.branches:
            taken, line = self.code.arms[arm], self.code.positions.arms[arm]
            self.branches[arm] = Branch(self.place(taken.parent), facts.UNKNOWN, line, taken.written)
        return self.branches[arm]


# An assignment: (frame, arm, register of the value or None if it is not known, stage).
Write: TypeAlias = tuple[Frame, int, int | None, Stage]


@dataclass(slots=True, eq=False)
class Site:
    """A call, or any other operation that may run code."""

    frame: Frame
    arm: int
    line: int
    args: list[Held] = field(default_factory=list)
    keywords: list[tuple[str, Held]] = field(default_factory=list)
    # The operation whose registers give the arguments' values. None where they cannot be told.
    call: Call | None = None
    doubt: str = ""
    decorating: bool = False
    # What it has called so far, each with the stage in which it was found.
    targets: dict[Value, Stage] = field(default_factory=dict)
    # How many wrappers, such as `partial`, lie between this call and one in the source.
    depth: int = 0

    @property
    def place(self) -> Place:
        return self.frame.place(self.arm)

    def keyword(self, name: str) -> Held:
        return next((value for key, value in self.keywords if key == name), None)

    def arg(self, position: int) -> Held:
        return self.args[position] if position < len(self.args) else None

    def derive(self, *args: Held, keywords: list[tuple[str, Held]] | None = None) -> Site:
        """A call that this one makes on the program's behalf."""
        return Site(
            self.frame, self.arm, self.line, [*args], keywords or [], doubt=self.doubt, depth=self.depth + 1
        )


@dataclass(slots=True, eq=False)
class Closure:
    """A function definition together with the frame that ran it."""

    code: Code
    outer: Frame
    node: Node
    defined_in: int
    frame: Frame | None = None
    # The click options that decorate it, and whether a command-line framework calls it.
    options: list[Site] = field(default_factory=list)
    is_command: bool = False
    has_unknown_decorator: bool = False


@dataclass(slots=True, eq=False)
class Function(Value):
    closure: Closure
    # What binding passes first, if it is a bound method.
    receiver: Value | None = None
    # What must be reached before it can be called: its class being built, the place that took it as a value.
    needs: tuple[Place, ...] = ()
    doubt: str = ""
    escaped: bool = False


@dataclass(slots=True, eq=False)
class ClassObject(Value):
    cls: Class
    needs: tuple[Place, ...] = ()
    doubt: str = ""
    escaped: bool = False


@dataclass(slots=True, eq=False)
class Instance(Value):
    """An object of exactly `cls`, or if not `exact`, of any class below it that gets built."""

    cls: Class
    exact: bool
    views: dict[str, Cell] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class TypeOf(Value):
    """The class of an instance whose exact class is not known."""

    instance: Instance


@dataclass(slots=True, eq=False)
class Super(Value):
    cls: Class
    receiver: Held


@dataclass(slots=True, eq=False)
class Descriptor(Value):
    """A class member that acts when it is looked up or assigned."""

    kind: Literal["getter", "setter", "deleter", "static", "class", "object", "missing"]
    inner: Held


@dataclass(slots=True, eq=False)
class ModuleObject(Value):
    module: Module
    frame: Frame | None = None
    finished: bool = False
    names: dict[str, Held] = field(default_factory=dict)
    # Set on a stand-in for a module that a computed name only possibly means.
    doubt: str = ""
    escaped: bool = False


@dataclass(slots=True, eq=False)
class External(Value):
    """Something outside the tree, by its dotted name."""

    name: str
    members: dict[str, External] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Container(Value):
    """A list, tuple, set, dict, queue or generator, by where it is made."""

    floods = True

    kind: str
    # Every element; for a dict, every value.
    elements: Cell = field(default_factory=lambda: Cell(WIDE))
    # What was put under each literal key or position, and what was put in under any other.
    items: dict[Any, Cell] = field(default_factory=dict)
    unkeyed: Cell | None = None
    keys: Cell | None = None
    # Made by the analysis to stand for one from outside, so what is put in it escapes.
    foreign: bool = False
    mutated: bool = False
    escaped: bool = False
    # The `@contextmanager` function that it is the generator of.
    manager: Frame | None = None
    # For a dict, the assignments to each literal key, as long as nothing else changes it.
    entries: dict[Any, list[Write]] | None = None
    # The keys that it is made with.
    initial: tuple[Any, ...] = ()


@dataclass(slots=True, eq=False)
class Partial(Value):
    site: Site


@dataclass(slots=True, eq=False)
class Model(Value):
    """A library's callable whose effect the analysis knows."""

    kind: Literal["option", "command", "register", "accessor", "returns", "caller"]
    subject: Any = None


@dataclass(slots=True, eq=False)
class Guess(Value):
    """What a name that could be anything finds. Calling it counts, but handing it on does not."""

    members: Cell = field(default_factory=lambda: Cell(sys.maxsize))


@dataclass(slots=True, eq=False)
class Listed(Value):
    """Any member from the listing of an unknown object, which may be a module that was loaded by name."""

    site: Site
    listing: str


class Namespace(Marker):
    """What argparse returns."""

    __slots__ = ()


NAMESPACE = Namespace("parsed command-line arguments")
CONTEXT = Marker("the context that click passes to a command")
