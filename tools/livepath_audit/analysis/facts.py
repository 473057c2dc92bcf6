"""The one format in which every language describes a program to the solver.

Facts refer to each other by identity. `docs/audit/languages.md` explains them with examples.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, TypeAlias, final

from msgspec import Struct

from livepath_audit.project.roles import Role

NodeKind: TypeAlias = Literal["function", "lambda", "module", "type", "junction"]
GuardKind: TypeAlias = Literal["refusal", "scope", "call"]
SlotKind: TypeAlias = Literal["parameter", "field", "variable", "result"]


class Stage(IntEnum):
    """How much must be allowed before something runs. Each stage includes those before it."""

    PRODUCTION = 0
    OPT_IN = 1
    TEST_ONLY = 2
    UNREACHED = 3


@dataclass(slots=True, eq=False)
class Node:
    """Something that can be reached. Only a `function` is listed among the report's symbols.

    A `module` is code that runs on loading a file. A `type` stands for "an object of this type exists".
    A `junction` joins many callers to many callees. Chains and graphs pass through the last two unseen.
    """

    name: str
    path: str
    line: int
    end_line: int
    language: str
    kind: NodeKind = "function"
    public: bool = False
    # A copy analysed for one context only. The original takes the best verdict of its copies.
    copy_of: Node | None = None
    # For a junction that edges need: why their targets do not run, if it is not reached.
    obstacle: str = ""


@dataclass(slots=True, eq=False)
class Branch:
    """The part of `parent` that runs only when `test` is true."""

    parent: Place
    test: Term
    line: int
    # False for an arm that nobody wrote, such as the code after an early return.
    written: bool = True
    node: Node = field(init=False)

    def __post_init__(self) -> None:
        self.node = owner(self.parent)


Place: TypeAlias = Node | Branch


def owner(place: Place) -> Node:
    """The function or module that holds a place."""
    return place.node if isinstance(place, Branch) else place


# The doubt of an edge that a linker assumes because it gave up. What only such edges reach is not checked.
OUT_OF_WORK = "the analysis reached its limit of work"


@dataclass(slots=True, eq=False)
class Edge:
    """Reaching `source` reaches `target`, once everything in `needs` is reached too."""

    source: Place
    target: Node
    line: int
    # Why the hop is only possible, such as "matched by name". Empty when it is resolved.
    doubt: str = ""
    needs: tuple[Place, ...] = ()
    # The first stage at which the edge counts: TEST_ONLY when only a test supplies the callee.
    stage: Stage = Stage.PRODUCTION


@dataclass(slots=True, eq=False)
class Guard:
    """A refusal, scope guard or guard call. `place` is where its condition is evaluated."""

    kind: GuardKind
    place: Place
    line: int
    end_line: int
    text: str
    needs: tuple[Place, ...] = ()
    stage: Stage = Stage.PRODUCTION


@dataclass(slots=True, eq=False)
class Root:
    """Where execution starts. Only a root with the production role is listed in the report."""

    node: Node
    kind: str
    role: Role = Role.PRODUCTION
    doubt: str = ""


@final
class Const(Struct, frozen=True, gc=False):
    """A known value: None, a bool, a number, a string, or a tuple of those."""

    value: object


@final
class Opaque(Struct, frozen=True, gc=False):
    """A value of which at most its presence and truth are known."""

    description: str


UNKNOWN = Opaque("anything")
PRESENT = Opaque("anything but null")
OBJECT = Opaque("an object that is true and not null")


@final
@dataclass(slots=True, eq=False)
class Setting:
    """A flag, config field, environment variable or feature: `default` until the user says otherwise."""

    name: str
    default: Term


@final
@dataclass(slots=True, eq=False)
class Apply:
    """An operation on values. `analysis/values.py` lists the operators; any other gives UNKNOWN."""

    operator: str
    operands: tuple[Term, ...]


@final
@dataclass(slots=True, eq=False)
class Slot:
    """A parameter, field, variable or result. It holds whatever the reached stores put in it."""

    name: str
    kind: SlotKind
    path: str
    line: int
    # The declared default, for findings only. A call that leaves it in force still needs a Store.
    default: Term | None = None
    function: Node | None = None


Term: TypeAlias = Const | Opaque | Setting | Apply | Slot


@dataclass(slots=True, eq=False)
class Store:
    """Reaching `place` puts `value` in `slot`: an assignment, an argument, or a default left in force."""

    slot: Slot
    value: Term
    place: Place
    stage: Stage = Stage.PRODUCTION
    is_default: bool = False


@dataclass(slots=True, eq=False)
class Counter:
    """A variable or field that is incremented, with the places that do so and those that read it."""

    name: str
    path: str
    line: int
    writers: list[Place] = field(default_factory=list)
    readers: list[Place] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class UnreadSetting:
    """A setting that a linker found no production reader of. It is reported if production reaches `place`."""

    kind: Literal["flag", "config field", "environment variable"]
    name: str
    place: Place
    line: int


# The module of an export whose name only the build knows. A plain C symbol has an empty one.
ANY_MODULE = "*"


@dataclass(slots=True, eq=False)
class Export:
    """A native function as Python sees it: `name` is `matmul`, `Pool.run` or `Pool.__init__`."""

    module: str
    name: str
    node: Node


@dataclass(slots=True)
class Facts:
    """A whole program. Each language appends its part."""

    nodes: list[Node] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    roots: list[Root] = field(default_factory=list)
    # Branches that an edge, guard or store mentions are found through it. List the others here.
    branches: list[Branch] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    counters: list[Counter] = field(default_factory=list)
    exports: list[Export] = field(default_factory=list)
    unread_settings: list[UnreadSetting] = field(default_factory=list)
    # The `--entry` specs and `guards` patterns that matched. One that no language claims is an error.
    matched: set[str] = field(default_factory=set)
    # (path, cause) of a manifest or other side file that could not be used.
    skipped: list[tuple[str, str]] = field(default_factory=list)
    # The packed `Survey` of each Python file.
    surveys: dict[str, bytes] = field(default_factory=dict)
    # Sentences for the reader of the report.
    notes: list[str] = field(default_factory=list)
