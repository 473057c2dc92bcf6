"""What code outside the tree may do with a value that it gets hold of.

It may call a function, and any function in an object literal or an array. It may hand an instance back, so a
property that is read from an unknown value is matched by name against the instances that have escaped.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from livepath_audit.analysis.facts import OUT_OF_WORK, Node, Place, Stage
from livepath_audit.analysis.javascript.flow.heap import Heap
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    ANYTHING,
    OPTIONS,
    OUTSIDE,
    At,
    Call,
    Function,
    Level,
    Obj,
    Ref,
    Value,
)
from livepath_audit.analysis.native.graph import BY_NAME, Graph

NOT_FOLLOWED = "it is kept where its use is not followed"
CALLED_BY_OUTSIDE = "code outside the tree may call it"


class Escapes(Heap):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        # Whether a file belongs to a library, whose users get whatever it emits, throws or calls back with.
        self.is_in_library: Callable[[str], bool] = lambda path: False
        self._names: dict[str, Node] = {}
        self._waiting: dict[str, list[Callable[[Node], None]]] = defaultdict(list)
        self._exposed_fields: list[Value] = []
        # The properties that are read of anything, and whether parsed options may be read without a name.
        self.names_read: set[str] = set()
        self.has_lost_options = False

    @abstractmethod
    def construct(self, function: Function, call: Call, ref: Ref) -> Ref:
        """Apply `new`, and give the instance."""

    def start(self, function: Function) -> None:
        """Have a body walked, if it has not been."""
        if function.walk:
            self.later(function.walk)
            function.walk = None

    def turn_away(self, ref: Ref) -> None:
        if self.steps_left < 0 and self.graph.stage is not Stage.UNREACHED:
            # No call of it will be followed any more, so any of its methods may run.
            self.escape_ref(self.always, Level.GIVEN, OUT_OF_WORK, ref)
        else:
            self.escape_ref(self.always, Level.KEPT, NOT_FOLLOWED, ref)

    def escape(self, value: Value, at: At, level: Level, doubt: str = "") -> None:
        if value.cell is not ANYTHING.cell:
            self.watch(value, partial(self.escape_ref, at, level, doubt))

    def escape_ref(self, at: At, level: Level, doubt: str, ref: Ref) -> None:
        if isinstance(ref.thing, Obj):
            self.edge(at, self.gate(ref.thing, level), doubt or ref.doubt, ref.need)
        elif ref.thing == OPTIONS:
            self.has_lost_options = True

    def gate(self, obj: Obj, level: Level) -> Node:
        """The junction that stands for "outside code has this object"."""
        if obj.kind in ("holder", "trigger", "resolver") or (
            level is Level.KEPT and level not in obj.gates and self.is_in_library(obj.path)
        ):
            level = Level.GIVEN
        if level not in obj.gates:
            gate = obj.gates[level] = self.junction(obj)
            self.later(partial(self._open, obj, At(gate, obj.line), level))
        return obj.gates[level]

    def _open(self, obj: Obj, at: At, level: Level) -> None:
        if isinstance(obj, Function):
            self._open_class(obj, at, level) if obj.bases else self._open_function(obj, at, level)
        elif self.graph.stage is Stage.UNREACHED:
            return  # What dead code hands out changes no verdict.
        elif obj.kind in ("instance", "prototype"):
            self.watch_fields(obj, partial(self._open_member, obj, at, level))
        elif obj.kind not in ("holder", "trigger"):
            if obj.kind in ("array", "map", "resolver"):
                self.assign(self.field(obj, ANY_KEY), ANYTHING, at)
            is_sure = level is Level.API or obj.kind == "props" or (level and obj.kind != "module")
            self.watch_own_fields(
                obj, partial(self._open_property, obj, at, level, "" if is_sure else NOT_FOLLOWED)
            )
            self.watch_parents(obj, lambda parent: self.escape_ref(at, level, "", Ref(parent)))

    def _open_function(self, function: Function, at: At, level: Level) -> None:
        self.edge(at, function.node, "")
        self.start(function)
        for parameter in (*function.parameters, *(self.field(rest, ANY_KEY) for _, rest in function.rests)):
            self.assign(parameter, ANYTHING, at)
        if not function.is_member:
            self.assign(function.this, ANYTHING, at)
        self.escape(function.result, at, level)

        def open_static(name: str, value: Value) -> None:
            if name == "prototype":  # It is a class in the older style.
                self._build(function, at, level)
            else:
                self._open_member(function, at, level, name, value)

        self.watch_fields(function, open_static)

    def _open_class(self, function: Function, at: At, level: Level) -> None:
        own = Level.KEPT if function.model and level is Level.GIVEN else level
        self._build(function, at, own)
        self.watch_fields(function, partial(self._open_member, function, at, own))

    def _build(self, function: Function, at: At, level: Level) -> None:
        arguments = [self._injected(each, at) for each in function.injected] if level < Level.API else []
        call = Call(at, "", arguments, self.variable(), more=ANYTHING, is_new=True)
        self.construct(function, call, Ref(function))
        self.escape(call.result, at, level)

    def _injected(self, declared: Value | None, at: At) -> Value:
        """A container gives a parameter an instance of its type. It builds that only if it has the class."""
        if declared is None:
            return ANYTHING
        value = self.variable()
        self.store(value, ANYTHING.term, at)

        def offer(ref: Ref) -> None:
            if isinstance(ref.thing, Function) and ref.thing.bases:
                self.edge(at, self.gate(ref.thing, Level.KEPT), "", ref.need)
                self.when_built(ref.thing, partial(self.add, value.cell))
            else:
                self.add(value.cell, Ref(OUTSIDE))

        self.watch(declared, offer)
        self._exposed_fields.append(value)
        return value

    def when_built(self, function: Function, act: Callable[[Ref], None]) -> None:
        """Tell a function of the instances of a class, once there are any."""
        act(function.instance) if function.instance else function.on_built.append(act)

    def _open_property(self, obj: Obj, at: At, level: Level, doubt: str, name: str, value: Value) -> None:
        if name != "constructor" or name in obj.initialised:
            self.escape(value, at, level, doubt)
        if obj.kind != "module":
            self._let_outside_write(name, value)

    def _open_member(self, obj: Obj, at: At, level: Level, name: str, value: Value) -> None:
        if name in ("constructor", "prototype", "__proto__") or name.rpartition(" ")[2].startswith("#"):
            return
        self._let_outside_write(name, value)

        def by_name(read: Node) -> None:
            matched = self.junction(obj)
            self.edge(At(read, obj.line), matched, BY_NAME, at.place)
            self.escape(value, At(matched, obj.line), Level.KEPT)

        def directly(ref: Ref) -> None:
            is_method = isinstance(ref.thing, Function) and not ref.thing.bases
            if isinstance(ref.thing, Function) and ref.thing.is_private:
                return
            if level is Level.API:
                self.escape_ref(at, level, CALLED_BY_OUTSIDE if name.startswith("_") else "", ref)
            elif is_method or name == ANY_KEY:
                self.escape_ref(at, Level.KEPT, CALLED_BY_OUTSIDE, ref)

        self._when_named(name.rpartition(" ")[2], by_name)
        if name.startswith("set "):
            self._when_named("=" + name[4:], by_name)
        if level or name == ANY_KEY:
            self.watch(value, directly)

    def _let_outside_write(self, name: str, value: Value) -> None:
        self._when_named("=" + name, lambda _: self.add(value.cell, Ref(OUTSIDE)))
        if " " not in name:
            self._exposed_fields.append(value)

    def fill_exposed_fields(self) -> None:
        """A property of an escaped object to which the tree gives no object has one from outside."""
        exposed, self._exposed_fields = self._exposed_fields, []
        for value in (each for each in exposed if not each.cell.refs):
            self.add(value.cell, Ref(OUTSIDE))

    def name_is_used(self, name: str, at: At) -> None:
        """A property of an unknown value is read here, or written if the name starts with `=`."""
        self.names_read.add(name)
        if name not in self._names:
            self._names[name] = self.graph.node(name, "", 0)
            for act in self._waiting.pop(name, ()):
                self.later(partial(act, self._names[name]))
        self.edge(at, self._names[name], "")

    def _when_named(self, name: str, act: Callable[[Node], None]) -> None:
        act(self._names[name]) if name in self._names else self._waiting[name].append(act)

    def call_hooks(self, obj: Obj, names: list[str], place: Place, doubt: str) -> None:
        """Let outside code call these methods of an object, if it has them."""
        for name in names:
            self.escape(self.field(obj, name), At(place, obj.line), Level.KEPT, doubt)

    def hold(self, holder: Obj, value: Value, at: At) -> None:
        """The value is handed over here, but only once the holder is."""
        held, gate = self.junction(holder), self.gate(holder, Level.GIVEN)
        gate.obstacle = "nothing in production uses what it is registered with"
        self.edge(at, held, "", gate)
        self.escape(value, At(held, at.line), Level.GIVEN)
