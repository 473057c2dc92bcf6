"""The state of one module's analysis: its frames, its call sites, and the facts that it has found."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from livepath_audit.analysis.facts import GuardKind, Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import AbstractValue, Codec, Home
from livepath_audit.analysis.python.engine.partition import (
    Partition,
    PointsToSet,
    Values,
    query,
    rule,
    shared,
)
from livepath_audit.analysis.python.flow.values import (
    DATA,
    ClassObject,
    Container,
    External,
    Function,
    Inner,
    Listed,
)
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.index import Index
from livepath_audit.analysis.python.ir import ClassDef, Code, Unit
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Arm, Body, Junction, NativeSymbol, Place, Token
from livepath_audit.analysis.python.summary import key_of
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project

# The partitions that belong to no module: for what is known of the whole program, for what data files say,
# and for everything that goes by a bare name.
PROGRAM, DATA_FILES = Home("program"), Home("data files")
NAME_HOMES = [Home(f"names {number}") for number in range(128)]


@cache
def home_of(name: str) -> Home:
    return NAME_HOMES[zlib.crc32(name.encode(errors="surrogatepass")) % len(NAME_HOMES)]


@cache
def junction_of(name: str) -> Junction:
    """The place that reaches every visible member with this name."""
    return Junction(home_of(name), name)


class Phase(IntEnum):
    """Each phase runs to a fixed point in all partitions before the next one starts."""

    PRODUCTION = 0
    TESTS = 1
    UNREACHED_BODIES = 2
    UNBUILT_CLASSES = 3
    PUBLISHING = 4
    SETTINGS = 5


class Sweep(Enum):
    """What partitions do whenever no message is left within a phase. The values are turns in a cycle."""

    DECORATIONS = (1, 2, 3)
    CALLS = (4,)
    BODIES = (0,)


# A time is a phase, a count of sweeps and a count of rounds, so a longer phase does not delay the next.
_ROUND_BITS, _SWEEP_BITS, _TURNS = 24, 24, 5


def start_of(phase: Phase) -> int:
    return phase * _TURNS << (_SWEEP_BITS + _ROUND_BITS)


def phase_at(time: int) -> int:
    return (time >> (_SWEEP_BITS + _ROUND_BITS)) // _TURNS


class Frame:
    """One analysis of a body: what each of its registers holds."""

    __slots__ = (
        *("_made", "after_run", "arms", "body", "code", "flow", "held", "is_api", "merges", "opened"),
        *("outer", "outlined", "params", "rest", "result", "sites", "stage"),
    )

    def __init__(self, flow: Flow, body: Body, code: Code, outer: Frame | None) -> None:
        self.flow, self.body, self.code, self.outer, self.stage = flow, body, code, outer, flow.stage
        self.held: list[Values] = []
        self.params: list[PointsToSet] = []
        self.result: Values = None
        # The `*args` and `**kwargs` that calls fill.
        self.rest: dict[str, Container] = {}
        # Variables whose assignments are wired in once the whole body has run.
        self.merges: list[tuple[ir.Merge, PointsToSet]] = []
        self.sites: dict[int, Site] = {}
        self.arms: dict[int, Arm] = {}
        # When code outside the tree first called it, and whether it is part of a public API.
        self.opened: Stage | None = None
        self.is_api = False
        # Whether it gets only the cheap reading of `outline.py`.
        self.outlined = body.home.is_outlined
        # What waits for its instructions to have run. None once they have.
        self.after_run: list[Callable[[], object]] | None = []
        self._made: dict[object, int] = {}

    @property
    def module(self) -> Module:
        return self.body.home

    @property
    def line(self) -> int:
        """The line of the instruction that is being run."""
        return self.code.positions.ops[len(self.held)]

    def site(self, op: ir.Op) -> Site:
        return Site(self.flow, self, op.arm, self.code.positions.ops[len(self.held)])

    def site_at(self, line: int, doubt: str = "") -> Site:
        return Site(self.flow, self, 0, line, doubt=doubt)

    def enclosing(self, depth: int) -> Frame:
        frame = self
        for _ in range(depth):
            assert frame.outer is not None
            frame = frame.outer
        return frame

    def place(self, arm: int) -> Place:
        if not arm or self.outlined:
            return self.body
        if arm not in self.arms:
            self.place(self.code.arms[arm].parent)
            self.arms[arm] = Arm(self.body.home, self.body, arm)
        return self.arms[arm]

    def token(self, label: object) -> Token:
        """A new token. They are counted by label, so that an edit renumbers few of them."""
        self._made[label] = number = self._made.get(label, -1) + 1
        return Token(self.body.home, self.body, label, number)

    def when_run(self, task: Callable[[], object]) -> None:
        if self.after_run is None:
            task()
        else:
            self.after_run.append(task)


class Site(Struct, eq=False, gc=False):
    """A call, or any other operation that may run code."""

    flow: Flow
    frame: Frame
    arm: int
    line: int
    args: list[Values] = []
    keywords: list[tuple[str, Values]] = []
    # The instruction whose registers give the arguments' values. None where they cannot be told.
    call: ir.Call | None = None
    doubt: str = ""
    decorating: bool = False
    # What it has called so far, each with the stage in which it was found.
    targets: dict[AbstractValue, Stage] = {}
    # How many wrappers, such as `partial`, lie between this call and one in the source.
    depth: int = 0
    # Where its edges start, if not in its frame.
    origin: Place | None = None
    # For a decorator such as `@app.task`, the attribute.
    decorator: str = ""

    @property
    def method(self) -> str | None:
        """The name of the method that it calls, if it is written as one."""
        return self.call.method if self.call else self.decorator or None

    @property
    def place(self) -> Place:
        return self.origin or self.frame.place(self.arm)

    @property
    def callee_name(self) -> str:
        """The last name that the call is written with."""
        return self.frame.code.callee_name(self.call) if self.call else ""

    def keyword(self, name: str) -> Values:
        return next((value for key, value in self.keywords if key == name), None)

    def arg(self, position: int) -> Values:
        return self.args[position] if position < len(self.args) else None

    def arguments(self) -> list[Values]:
        return [*self.args, *(value for _, value in self.keywords)] if self.keywords else self.args

    def derive(
        self, *args: Values, keywords: list[tuple[str, Values]] | None = None, doubt: str = ""
    ) -> Site:
        """A call that this one makes on the program's behalf."""
        derived = Site(self.flow, self.frame, self.arm, self.line, [*args], keywords or [])
        derived.doubt, derived.depth, derived.origin = doubt or self.doubt, self.depth + 1, self.origin
        return derived

    def export(self, values: Values) -> Inner:
        return self.flow.export(values, self.frame.token("set")) if type(values) is PointsToSet else values  # type: ignore[return-value]

    def token(self, label: object) -> Token:
        """A name under which a rule can find this site again, in `Flow.sites`."""
        self.flow.sites[token := self.frame.token(label)] = self
        return token


Handler: TypeAlias = Callable[[Site], Values]


class Write(NamedTuple):
    """An assignment. `register` holds the value, where that is known."""

    frame: Frame
    arm: int
    register: int | None
    stage: Stage


class Caller(NamedTuple):
    site: Site
    # How many leading parameters binding supplies.
    shift: int
    stage: Stage


class Selection(NamedTuple):
    """`table[key]`, as a branch that is open if the key can be one of `keys`."""

    place: Token
    parent: Place
    site: Site
    key: int
    table: Container
    keys: tuple[Any, ...]


@dataclass
class Program:
    """What all partitions share. None of it changes while they run."""

    project: Project
    index: Index
    # The other languages' exports, by module and name.
    exports: dict[tuple[str, str], list[NativeSymbol]]
    # Whether the tree is over the max-flow-lines setting.
    is_large: bool
    has_tests: bool
    unit_of: Callable[[Module], Unit]
    # Results that depend only on the above.
    handlers: dict[External, Handler] = field(default_factory=dict)
    is_special: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def native_modules(self) -> set[str]:
        return {module for module, _ in self.exports}

    @cached_property
    def native_classes(self) -> set[tuple[str, str]]:
        return {(module, name.rpartition(".")[0]) for module, name in self.exports if "." in name}

    @cached_property
    def native_names(self) -> dict[str, list[NativeSymbol]]:
        by_last_name: dict[str, list[NativeSymbol]] = defaultdict(list)
        for (_, name), symbols in self.exports.items():
            if name:  # The module's own code has none.
                by_last_name[name.rpartition(".")[2]] += symbols
        return by_last_name


class Flow(Partition):
    """The analysis of one module. The abstract methods are how the lower layers reach the higher ones."""

    def __init__(self, home: Home, codec: Codec, program: Program) -> None:
        super().__init__(home, codec)
        self.program, self.index = program, program.index
        self.frames: dict[Body, Frame] = {}
        # The first closure of each function, and the arm in which each closure was made.
        self.closures: dict[Code, Body] = {}
        self.defined_in: dict[Body, tuple[Frame, int]] = {}
        self.copied: dict[Code, int] = {}
        # The frames in which each class statement has run.
        self.class_frames: dict[Class, list[Frame]] = {}
        self.marks: dict[tuple[object, str], Stage] = {}
        self.sites: dict[Token, Site] = {}
        # The line on which each function or class was taken as a value.
        self.taken_at: dict[AbstractValue, int] = {}
        # Calls that have found no callee yet, and decorations with what they have given so far.
        self.unresolved: list[Site] = []
        self.decorations: list[tuple[Site, PointsToSet]] = []
        # For the settings: this module's assignments by holder and name, and its calls by callee.
        self.writes: dict[tuple[Any, Any], list[Write]] = defaultdict(list)
        self.callers: dict[Body | Class, list[Caller]] = defaultdict(list)
        self.selections: list[Selection] = []
        # Where an object's fields are read all at once.
        self.bulk_reads: list[tuple[AbstractValue, Site]] = []
        # The calls that declare command-line options, and the options that decorate each function.
        self.parser_calls: list[tuple[str, Site, Stage]] = []
        self.command_options: list[tuple[Token, Stage]] = []
        self.options_of: dict[Body, list[Token]] = defaultdict(list)
        # Keywords that `ctx.invoke` passes to commands, in place of their options' defaults.
        self.invoked_keywords: dict[str, None] = {}
        # The facts. Dicts stand in for ordered sets.
        self.edges: dict[tuple[Place, Place | NativeSymbol, int, str, tuple[Place, ...], Stage], None] = {}
        self.guards: list[tuple[GuardKind, Place, int, int, str, tuple[Place, ...], Stage]] = []
        self.roots: dict[tuple[Place, str, Role], None] = {}
        self.public: dict[Body, None] = {}
        self.matched: dict[str, None] = {}

    @abstractmethod
    def run(self, frame: Frame) -> None:
        """Add the constraints of a body's instructions."""

    @abstractmethod
    def call(self, callee: Values, site: Site) -> Values: ...

    @abstractmethod
    def call_external(self, callee: External, site: Site) -> Values: ...

    @abstractmethod
    def call_unknown(self, site: Site) -> Values:
        """Call something of which at most the method's name is known."""

    @abstractmethod
    def call_method(self, receiver: AbstractValue, name: str, site: Site) -> Values: ...

    @abstractmethod
    def load(self, value: AbstractValue, name: str, site: Site) -> Values: ...

    @abstractmethod
    def store(
        self, target: AbstractValue, name: str, value: Values, site: Site, register: int | None
    ) -> None: ...

    @abstractmethod
    def registers_commands(self) -> bool:
        """Whether the functions that this module registers with a framework are command-line commands."""

    @abstractmethod
    def framework_attribute(self, receiver: AbstractValue, name: str, site: Site) -> Values:
        """An attribute that a framework provides, or None."""

    @abstractmethod
    def reach(self, meanings: Iterable[Any], place: Place, line: int, doubt: str) -> None:
        """A place may call what a name of an outlined module means."""

    @abstractmethod
    def on_build(self, cls: Class) -> None:
        """The first instance of one of this module's classes can exist."""

    @abstractmethod
    def on_open(self, frame: Frame) -> None:
        """Code outside the tree calls a decorated function."""

    @abstractmethod
    def on_listed(self, member: Listed) -> None:
        """A listed member is called or handed on, rather than only looked at."""

    @property
    def module(self) -> Module:
        assert isinstance(self.home, Module)
        return self.home

    @cached_property
    def unit(self) -> Unit:
        return self.program.unit_of(self.module)

    @cached_property
    def codes(self) -> dict[str, tuple[Code, Code | None]]:
        """Each body by its key, with the body around it. Outer ones come first."""
        unit = self.unit
        nested = (*((script, unit.body) for script in unit.scripts), *unit.functions)
        return {"": (unit.body, None), **{key_of(code): (code, parent) for code, parent in nested}}

    @cached_property
    def definitions(self) -> dict[str, tuple[ClassDef, Code]]:
        """Each class statement by its key, with the body that holds it."""
        return {key_of(definition): (definition, code) for definition, code in self.unit.classes}

    def imports(self, *packages: str) -> bool:
        """Whether this module imports any of these packages, or something in one."""
        prefixes = tuple(f"{each}." for each in packages)
        return any(not level and f"{name}.".startswith(prefixes) for level, name in self.unit.imports)

    def add_edge(
        self,
        source: Place,
        target: Place | NativeSymbol,
        line: int,
        doubt: str = "",
        needs: tuple[Place, ...] = (),
        stage: Stage | None = None,
    ) -> None:
        self.edges[source, target, line, doubt, needs, self.stage if stage is None else stage] = None

    def taken(self, value: Function | ClassObject, place: Place, line: int) -> AbstractValue:
        """A function or class used as a value. It can be called only if this place is reached."""
        value = replace(value, needs=(*value.needs[:2], place), is_taken=True)
        self.taken_at.setdefault(value, line)
        return value

    def add_root(self, place: Place, kind: str, role: Role = Role.PRODUCTION) -> None:
        self.roots[place, kind, role] = None

    def note_write(self, holder: object, name: object, site: Site, register: int | None) -> None:
        self.writes[holder, name].append(Write(site.frame, site.arm, register, self.stage))

    def remember(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    def export(self, values: Values, token: Token) -> Inner:
        """A set belongs to its partition, so a value that wraps one holds a token for it."""
        if type(values) is not PointsToSet:
            return values  # type: ignore[return-value]
        self.memo[_exported, token] = values
        return token

    def inside(self, inner: Inner) -> Values:
        return _exported(self, inner) if isinstance(inner, Token) else inner

    def at_sweep(self, sweep: Sweep, task: Callable[[], object]) -> None:
        """Run a task at the next sweep of this kind, once however often it is asked for until then."""
        count = (self.time >> _ROUND_BITS) + 1
        while count % _TURNS not in sweep.value:
            count += 1
        timers = self.timers.setdefault(count << _ROUND_BITS, [])
        if task not in timers:
            timers.append(task)

    def on_question(self) -> None:
        self.at_sweep(Sweep.CALLS, self.give_up_waiting)


@shared
def _exported(flow: Flow, token: Token) -> Values:
    raise AssertionError(f"{token} was never exported")


def mark(flow: Flow, subject: Any, what: str) -> None:
    """Note a fact about a class, function, container or module, with the stage in which it became true."""
    if subject.home is not flow.home:
        _mark_at_home(flow, subject, what)
    elif (subject, what) not in flow.marks:
        flow.marks[subject, what] = flow.stage
        if flag := flow.memo.get((_flag, subject, what)):
            flow.into(DATA, flag)


@rule
def _mark_at_home(flow: Flow, subject: Any, what: str) -> None:
    mark(flow, subject, what)


@shared
def _flag(flow: Flow, subject: Any, what: str) -> PointsToSet:
    flow.into(DATA if (subject, what) in flow.marks else None, flag := PointsToSet())
    return flag


def when_marked(flow: Flow, subject: Any, what: str, task: Callable[[], object]) -> None:
    flow.each(_flag(flow, subject, what), lambda _: task())


@query(None)
def _marked(flow: Flow, subject: Any, what: str) -> int | None:
    return flow.marks.get((subject, what))


def marked(flow: Flow, subject: Any, what: str) -> Stage | None:
    """The stage in which something was marked. This is a query, for when the solution is finished."""
    stage = _marked(flow, subject, what)
    return None if stage is None else Stage(stage)
