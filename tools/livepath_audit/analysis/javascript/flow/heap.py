"""Sets of values, the flow between them, and the properties of objects."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial

from livepath_audit.analysis.facts import UNKNOWN, Node, Place, Setting, Slot, Stage, Store, Term
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    OUTSIDE,
    PRIMITIVE,
    SOME_PRIMITIVE,
    UNDEFINED,
    At,
    Cell,
    Function,
    Kind,
    Obj,
    Outside,
    Ref,
    Value,
    fixed,
    vague,
)
from livepath_audit.analysis.native.graph import Graph
from livepath_audit.analysis.values import leaves
from livepath_audit.syntax.native.closure import reachable

# A set turns away the values past this many. They escape, which costs precision and loses no call.
_MOST_VALUES, _FEWEST_VALUES = 200, 3
# What a tree of any size may spend. Its size adds to that.
FREE_STEPS = 200_000
_LITERALS = ("plain", "props", "array", "map")
_OF_EVERY_OBJECT = frozenset(
    {
        "toString",
        "valueOf",
        "hasOwnProperty",
        "isPrototypeOf",
        "propertyIsEnumerable",
        "constructor",
        "__proto__",
    }
)
# A property that nothing writes is undefined only in objects of these kinds.
_CLOSED = ("plain", "instance", "prototype")


class Heap(ABC):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.always = At(graph.start, 0)
        # As `_MOST_VALUES`, for the objects and arrays that are written out. Most of them are only data.
        self.most_literals = 24
        # Once this many values have been passed on, every set is kept small, so that cost stays linear.
        self.steps_left = FREE_STEPS
        # The tests of branches, and the parameters with defaults. Only the stores that they read are kept.
        self.wanted: list[Term] = []
        self._grown: deque[Cell] = deque()
        self._jobs: deque[Callable[[], None]] = deque()
        self._stores: dict[Slot, list[Store]] = defaultdict(list)
        self._computed: dict[Obj, Value] = {}
        self._properties: dict[Slot, tuple[Obj, str]] = {}

    @abstractmethod
    def turn_away(self, ref: Ref) -> None:
        """Deal with a value for which a set has no room."""

    @abstractmethod
    def outside_member(self, outside: Outside, name: str, at: At) -> Value:
        """A property of something from outside the tree."""

    def variable(self, name: str = "") -> Value:
        return Value(Cell(), Slot(name, "variable", "", 0))

    def new_object(self, kind: Kind, at: At) -> Obj:
        node = at.place if isinstance(at.place, Node) else at.place.node
        return Obj(kind, node.name, node.path, at.line)

    def junction(self, beside: Obj) -> Node:
        return self.graph.node(beside.name, beside.path, beside.line)

    def edge(self, at: At, target: Node, doubt: str, *needs: Place | None) -> None:
        needed = tuple(each for each in needs if each is not None and each is not at.place)
        self.graph.edge(at.place, target, at.line, doubt, needed)

    def later(self, job: Callable[[], None]) -> None:
        self._jobs.append(job)

    def add(self, cell: Cell, ref: Ref) -> None:
        if ref in cell.known:
            return
        if cell.is_fixed:
            self.turn_away(ref)
            return
        cell.known.add(ref)
        if len(cell.refs) >= self.most_literals and isinstance(thing := ref.thing, Obj):
            is_frugal = self.steps_left < 0 or self.graph.stage is Stage.UNREACHED
            is_spare = thing.kind in _LITERALS or bool(ref.doubt) or is_frugal
            if is_spare or len(cell.refs) >= _MOST_VALUES:
                self.turn_away(ref)
                self.add(cell, Ref(OUTSIDE))
                return
        cell.refs.append(ref)
        self._grown.append(cell)

    def watch(self, value: Value, watcher: Callable[[Ref], None] | Cell) -> None:
        """Tell a function of each object that the value may be, now and later, or add it to another set."""
        cell = value.cell
        seen = cell.refs[: cell.passed_on]
        if not cell.is_fixed:
            cell.watchers.append(watcher)
        for ref in seen:
            self.add(watcher, ref) if isinstance(watcher, Cell) else watcher(ref)

    def propagate(self) -> None:
        while self._grown or self._jobs:
            if not self._grown:
                self._jobs.popleft()()
                continue
            cell = self._grown.popleft()
            ref = cell.refs[cell.passed_on]
            cell.passed_on += 1
            self.steps_left -= len(cell.watchers)
            if self.steps_left < 0:
                self.most_literals = _FEWEST_VALUES
            for watcher in cell.watchers[:]:
                if not isinstance(watcher, Cell):
                    watcher(ref)
                elif ref not in watcher.known:
                    self.add(watcher, ref)

    def assign(self, target: Value, source: Value, at: At, is_default: bool = False) -> None:
        if source.cell is not target.cell:
            self.watch(source, target.cell)
        self.store(target, source.term, at, is_default)

    def store(self, target: Value, term: Term, at: At, is_default: bool = False) -> None:
        if type(slot := target.term) is Slot:
            self._stores[slot].append(Store(slot, term, at.place, self.graph.stage, is_default))

    def union(self, values: list[Value], term: Term) -> Value:
        cells = {each.cell: each for each in values if each.cell.refs or not each.cell.is_fixed}
        if len(cells) <= 1:
            return Value(next(iter(cells), values[0].cell), term)
        joined = Cell()
        for each in cells.values():
            self.watch(each, joined)
        return Value(joined, term)

    def field(self, obj: Obj, name: str) -> Value:
        """One property of an object, with all that it inherits under that name."""
        if (value := obj.fields.get(name)) is not None:
            return value
        slot = Slot(f"{obj.name}.{name}", "field", obj.path, obj.line)
        value = obj.fields[name] = Value(Cell(), UNKNOWN if name == ANY_KEY else slot)
        self._properties[slot] = (obj, name)
        if name == ANY_KEY:
            for other, each in list(obj.fields.items()) if obj.kind not in ("array", "map") else ():
                if other not in obj.hiding or obj.kind == "plain":
                    self.watch(value, each.cell)
        elif ANY_KEY in obj.fields and name not in obj.hiding and obj.kind not in ("array", "map"):
            self.watch(obj.fields[ANY_KEY], value.cell)
        if name == "prototype" and isinstance(obj, Function):
            prototype = Obj("prototype", obj.name, obj.path, obj.line)
            self.define(prototype, "constructor", fixed(obj), self.always)
            self.assign(value, fixed(prototype), self.always)
        elif name in _OF_EVERY_OBJECT and name not in obj.hiding and obj.kind != "instance":
            self.assign(value, SOME_PRIMITIVE, self.always)
        for (parent, is_hidden), at in list(obj.parents.items()):
            self._inherit_field(obj, name, parent, is_hidden, at)
        for watcher in obj.field_watchers[:]:
            watcher(name, value)
        return value

    def define(self, obj: Obj, name: str, value: Value, at: At) -> None:
        """Give an object a property that it has from the start, and that hides what it inherits."""
        if name != ANY_KEY:
            obj.initialised.add(name)
            obj.hiding.add(name)
        self.assign(self.field(obj, name), value, at)

    def inherit(self, obj: Obj, parent: Ref, at: At, is_hidden: bool = True) -> None:
        """Make an object have the properties of another: its prototype, or one that is copied into it."""
        thing = parent.thing
        if thing is obj or (thing, is_hidden) in obj.parents or thing is PRIMITIVE:
            return
        if len(obj.parents) >= self.most_literals and thing is not OUTSIDE and obj.kind in _LITERALS:
            self.turn_away(parent)
            self.inherit(obj, Ref(OUTSIDE), at, is_hidden=False)
            return
        obj.parents[thing, is_hidden] = at
        for name in list(obj.fields):
            self._inherit_field(obj, name, thing, is_hidden, at)
        for watcher in obj.parent_watchers[:]:
            watcher(thing)

    def _inherit_field(self, obj: Obj, name: str, parent: Obj | Outside, is_hidden: bool, at: At) -> None:
        if (is_hidden and name in obj.hiding) or (name == "prototype" and obj.kind == "function"):
            return
        if isinstance(parent, Obj):
            if name != ANY_KEY:
                self.assign(obj.fields[name], self.field(parent, name), at)
            else:
                self.watch(self.computed(parent), obj.fields[name].cell)
        elif obj.kind in ("prototype", "function"):
            # A method of an outside base class shows as a call with no callee. This keeps fields exact.
            self.store(obj.fields[name], UNKNOWN, at)
        elif " " not in name:
            self.assign(obj.fields[name], self.outside_member(parent, name, at), at)

    def computed(self, obj: Obj) -> Value:
        """What was written to an object under computed names, without making it seem that anything was."""
        if obj not in self._computed:
            found = self._computed[obj] = self.variable()
            self.watch_own_fields(
                obj, lambda name, value: self.watch(value, found.cell) if name == ANY_KEY else None
            )
        return self._computed[obj]

    def watch_fields(self, obj: Obj, watcher: Callable[[str, Value], None]) -> None:
        """Tell a function of each property that the object has or inherits, now and later."""
        self.watch_own_fields(obj, watcher)
        if not obj.mirrors:
            obj.mirrors = True
            self.watch_parents(obj, partial(self._mirror, obj))

    def watch_own_fields(self, obj: Obj, watcher: Callable[[str, Value], None]) -> None:
        """As above, but of the inherited properties only for those that something reads."""
        known = list(obj.fields.items())
        obj.field_watchers.append(watcher)
        for name, value in known:
            watcher(name, value)

    def watch_parents(self, obj: Obj, watcher: Callable[[Obj | Outside], None]) -> None:
        obj.parent_watchers.append(watcher)
        for parent, _ in list(obj.parents):
            watcher(parent)

    def _mirror(self, obj: Obj, parent: Obj | Outside) -> None:
        def copy(name: str, _: Value) -> None:
            self.field(obj, name)

        if isinstance(parent, Obj):
            self.watch_fields(parent, copy)
        elif obj.kind not in ("prototype", "function"):
            self.field(obj, ANY_KEY)

    def array_of(self, items: Value, at: At) -> Value:
        array = self.new_object("array", at)
        self.assign(self.field(array, ANY_KEY), vague(items), at)
        return fixed(array)

    def finish_stores(self, more: list[Store]) -> None:
        """Write the stores that some branch depends on into the facts."""
        for store in more:
            self._stores[store.slot].append(store)
        pending = [leaf for term in self.wanted for leaf in leaves(term)]
        seen: set[Slot | Setting] = set()
        settings = self._fed_by_settings()
        while pending:
            slot = pending.pop()
            if slot in seen or not isinstance(slot, Slot):
                continue
            seen.add(slot)
            stores = [*self._stores.get(slot, ()), *self._implicit_stores(slot, slot in settings)]
            for store in (each for each in stores if each.stage is not Stage.UNREACHED):
                self.graph.facts.stores.append(store)
                pending += leaves(store.value)

    def _implicit_stores(self, slot: Slot, is_setting: bool) -> list[Store]:
        """What a property holds before it is written, and once outside code can write it."""
        if slot not in self._properties:
            return []
        obj, name = self._properties[slot]
        if ANY_KEY in obj.fields or (name not in obj.initialised and obj.kind not in _CLOSED):
            return [Store(slot, UNKNOWN, self.graph.start)]
        # A setting that outside code overwrote would at worst make production code look opt-in.
        stores = [] if is_setting else [Store(slot, UNKNOWN, gate) for gate in obj.gates.values()]
        return stores if name in obj.initialised else [*stores, Store(slot, UNDEFINED, self.graph.start)]

    def _fed_by_settings(self) -> set[Slot | Setting]:
        readers: dict[Slot | Setting, list[Slot]] = defaultdict(list)
        for slot, stores in self._stores.items():
            for store in stores:
                if store.stage is Stage.PRODUCTION and store.value is not UNKNOWN:
                    for leaf in leaves(store.value):
                        readers[leaf].append(slot)
        settings: list[Slot | Setting] = [leaf for leaf in readers if isinstance(leaf, Setting)]
        return set(reachable(settings, lambda leaf: readers.get(leaf, ())))
