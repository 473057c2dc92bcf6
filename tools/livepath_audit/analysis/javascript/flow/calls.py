"""Loads, stores, calls and construction."""

import re
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Node, Slot
from livepath_audit.analysis.javascript.flow.escapes import CALLED_BY_OUTSIDE, NOT_FOLLOWED, Escapes
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    ANYTHING,
    NOTHING,
    OPTIONS,
    OUTSIDE,
    PRIMITIVE,
    At,
    Call,
    Function,
    Level,
    Obj,
    Outside,
    Ref,
    Value,
    fixed,
    vague,
)
from livepath_audit.analysis.native.graph import Graph

COMPUTED = "a computed name may be this one"
# The language and its libraries call these on any object.
PROTOCOL = [
    *("toString", "toJSON", "valueOf", "then", "handleEvent", "Symbol.iterator", "Symbol.asyncIterator"),
    *("Symbol.toPrimitive", "Symbol.dispose", "Symbol.asyncDispose", "get Symbol.toStringTag"),
]


class Calls(Escapes):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        # The names under which the tree defines a getter or a setter anywhere.
        self.accessors: set[str] = set()
        self._unsettled: list[Call] = []
        # What was put in a collection or a property outside the tree.
        self.lodged: list[tuple[Value, At]] = []

    @abstractmethod
    def call_outside(self, outside: Outside, call: Call) -> None:
        """Call something from outside the tree."""

    @abstractmethod
    def call_builtin(self, receiver: Ref, call: Call) -> bool:
        """Call a method that a function, a collection or a holder has of itself. False if it has no such."""

    def load(self, source: Value, name: str, at: At) -> Value:
        self.names_read.add(name)
        if source.cell.is_fixed and source.cell.refs and name not in self.accessors:
            thing = source.cell.refs[0].thing
            if isinstance(thing, Outside):
                return self.outside_member(thing, name, at)
            if thing.kind != "holder":
                return self.field(thing, name)
        result = self.variable(name)
        self.watch(source, partial(self._load_from, result, name, at))
        return result

    def _load_from(self, result: Value, name: str, at: At, ref: Ref) -> None:
        thing = ref.thing
        if isinstance(thing, Outside):
            self.assign(result, self.outside_member(thing, name, at), at)
        elif thing.kind == "holder":
            self.escape_ref(at, Level.GIVEN, "", ref)
            self.assign(result, ANYTHING, at)
        else:
            self.assign(result, self.field(thing, name), at)
            if name in self.accessors:
                self._apply(self.field(thing, f"get {name}"), Call(at, name, [], result), ref)

    def load_any(self, source: Value, at: At, fits: Callable[[str], object] | None = None) -> Value:
        """A property with a computed name, or each one in turn."""
        result = vague(self.variable())

        def offer(ref: Ref, obj: Obj, name: str, value: Value) -> None:
            if name in ("constructor", "prototype") or (
                fits and name != ANY_KEY and not fits(name.rpartition(" ")[2])
            ):
                return
            if name.startswith("get "):
                self._apply(value, Call(at, name, [], result), ref)
            elif obj.kind in ("instance", "prototype", "module", "function"):
                self.watch(value, lambda each: self.add(result.cell, each._replace(doubt=COMPUTED)))
            else:
                self.watch(value, result.cell)

        def of(ref: Ref) -> None:
            if isinstance(thing := ref.thing, Outside):
                self.has_lost_options |= thing == OPTIONS
                self.add(result.cell, Ref(PRIMITIVE if thing is PRIMITIVE else OUTSIDE))
            elif thing.kind in ("array", "map"):
                self.watch(self.field(thing, ANY_KEY), result.cell)
            elif thing.kind in ("plain", "props") and not fits:
                self.watch(self._everything_in(thing), result.cell)
            else:
                self.watch_fields(thing, partial(offer, ref, thing))

        self.watch(source, of)
        return result

    def _everything_in(self, literal: Obj) -> Value:
        """One set for all the computed loads from a literal. Its getters count as called from outside."""
        if literal.everything is None:
            whole = literal.everything = self.variable()
            self.watch_own_fields(
                literal, lambda name, value: self.watch(ANYTHING if " " in name[:4] else value, whole.cell)
            )
            self.watch_parents(
                literal, lambda each: self.watch(self.load_any(fixed(each), self.always), whole.cell)
            )
        return literal.everything

    def elements(self, source: Value, at: At) -> Value:
        """What iterating over a value gives."""
        result = vague(self.variable())

        def of(ref: Ref) -> None:
            thing = ref.thing
            if isinstance(thing, Obj) and thing.kind in ("array", "map"):
                self.watch(fixed(thing.pairs) if thing.pairs else self.field(thing, ANY_KEY), result.cell)
            else:  # The iterator of any other object is called as if from outside.
                self.add(result.cell, Ref(PRIMITIVE if thing is PRIMITIVE else OUTSIDE))

        self.watch(source, of)
        return result

    def put(self, target: Value, name: str, value: Value, at: At, initialises: bool = False) -> None:
        """Assign to a property. `initialises` says that this happens whenever the object is made."""

        def into(ref: Ref) -> None:
            thing = ref.thing
            if isinstance(thing, Outside) or thing.kind == "holder":
                self.name_is_used("=" + name, at)
                is_handler = re.match(r"on[a-zA-Z]", name)
                self.escape(value, at, Level.KEPT, "" if is_handler else NOT_FOLLOWED)
                self.lodged.append((value, at))
            elif name == "__proto__":
                self.watch(value, lambda parent: self.inherit(thing, parent, at))
            else:
                thing.initialised.update([name] if initialises else [])
                self.assign(self.field(thing, name), value, at)
                if name in self.accessors:
                    self._apply(
                        self.field(thing, f"set {name}"), Call(at, name, [value], self.variable()), ref
                    )

        self.watch(target, into)

    def call(self, callee: Value, call: Call) -> Value:
        self._unsettled.append(call)
        self._apply(callee, call, None)
        return call.result

    def call_back(self, callee: Value, arguments: list[Value], at: At) -> Value:
        """A call that the language makes, which may pass more than these arguments."""
        call = Call(at, "", list(map(vague, arguments)), self.variable(), more=Value(NOTHING.cell, UNKNOWN))
        self._apply(callee, call, None)
        return vague(call.result)

    def call_method(self, receiver: Value, call: Call) -> Value:
        call.receiver = receiver
        self._unsettled.append(call)
        self.watch(receiver, partial(self._call_on, call))
        return call.result

    def _call_on(self, call: Call, ref: Ref) -> None:
        if isinstance(thing := ref.thing, Outside):
            self._apply(self.outside_member(thing, call.name, call.at), call, None)
        elif not self.call_builtin(ref, call):
            self._apply(self.field(thing, call.name), call, ref)
            if call.name in self.accessors:
                got = Call(call.at, call.name, [], self.variable())
                self._apply(self.field(thing, f"get {call.name}"), got, ref)
                self._apply(got.result, call, ref)

    def _apply(self, callee: Value, call: Call, receiver: Ref | None) -> None:
        self.watch(callee, partial(self.invoke, call, receiver))

    def invoke(self, call: Call, receiver: Ref | None, ref: Ref) -> None:
        thing = ref.thing
        if isinstance(thing, Outside):
            if call.is_first(thing):
                self.call_outside(thing, call)
        elif isinstance(thing, Function):
            if call.is_new or (thing.bases and call.is_element):
                self.construct(thing, call, ref)
            elif not thing.bases:
                self._enter(thing, call, receiver, ref)
        elif thing.kind == "resolver":
            call.is_first(thing)
            self.assign(self.field(thing, ANY_KEY), call.argument(0), call.at)
        elif thing.kind in ("holder", "trigger"):
            self.escape_ref(call.at, Level.GIVEN, "", ref)
            if thing.kind == "holder":
                self.invoke(call, None, Ref(OUTSIDE))

    def _enter(self, function: Function, call: Call, receiver: Ref | None, ref: Ref) -> None:
        at, doubt = call.at, ref.doubt or (receiver.doubt if receiver else "")
        self.edge(at, function.node, doubt, ref.need, receiver.need if receiver else None)
        is_super = receiver and isinstance(receiver.thing, Obj) and receiver.thing.kind == "prototype"
        if receiver and not function.this.cell.is_fixed and not (is_super and function.is_member):
            self.add(function.this.cell, receiver._replace(doubt=""))
        if not call.is_first(function):
            return
        self.start(function)
        if call.on_function:
            call.on_function(function)
        arguments = self._held_back(call) if function.only_wraps else call.arguments
        for position, parameter in enumerate(function.parameters):
            if position < len(arguments) or call.more:
                self.assign(
                    parameter,
                    arguments[position] if position < len(arguments) else call.argument(position),
                    at,
                )
            else:
                default = parameter.term.default if isinstance(parameter.term, Slot) else None
                self.store(parameter, default or NOTHING.term, at, is_default=True)
        for start, rest in function.rests:
            for each in (*arguments[start:], call.more or NOTHING):
                self.watch(each, self.field(rest, ANY_KEY).cell)
        self.assign(call.result, function.result, at)
        for position in dict.fromkeys(function.returned.values()):
            self.watch(call.argument(position), call.result.cell)

    def _held_back(self, call: Call) -> list[Value]:
        """The arguments of a wrapper. A function among them waits until this call's result is used."""
        trigger = self.new_object("trigger", call.at)
        gate, held = self.gate(trigger, Level.GIVEN), []
        gate.obstacle = "nothing in production uses the function that wraps it"

        def hold(value: Value, ref: Ref) -> None:
            if isinstance(ref.thing, Function):
                self.add(call.result.cell, Ref(trigger))
            self.add(value.cell, ref._replace(need=gate) if isinstance(ref.thing, Function) else ref)

        for each in call.arguments:
            held.append(Value(self.variable().cell, each.term))
            self.watch(each, partial(hold, held[-1]))
        return held

    def construct(self, function: Function, call: Call, ref: Ref) -> Ref:
        instance = self._instance_of(function)
        assert isinstance(instance.need, Node)
        self.edge(call.at, instance.need, ref.doubt, ref.need)
        self.add(call.result.cell, instance)
        self.store(call.result, OBJECT, call.at)
        self.run_constructor(call, ref)
        return instance

    def run_constructor(self, call: Call, ref: Ref) -> None:
        """Run the initialisers and the constructor of a class, or those of its base if it has none."""
        function = ref.thing
        if not isinstance(function, Function):
            if call.is_first(OUTSIDE):
                for each in call.given:
                    self.escape(each, call.at, Level.KEPT)
        elif function.bases is None:
            self._enter(function, call, None, ref)
        else:
            self.edge(call.at, function.node, ref.doubt, ref.need)
            self.start(function)
            if function.constructor:
                self._enter(function.constructor, call, None, ref)
            elif call.is_first(function):
                self.watch(function.bases, partial(self.run_constructor, call))

    def _instance_of(self, function: Function) -> Ref:
        if function.instance is None:
            obj = Obj("instance", function.name, function.path, function.line)
            built = self.graph.node(function.name, function.path, function.line, "type")
            function.instance = instance = Ref(obj, built)
            self.watch(self.field(function, "prototype"), lambda each: self.inherit(obj, each, self.always))
            self.add(function.this.cell, instance)
            self.call_hooks(obj, PROTOCOL, built, CALLED_BY_OUTSIDE)
            self._watch_ancestors(function, obj, instance, set())
            for act in function.on_built:
                act(instance)
        return function.instance

    def _watch_ancestors(self, function: Function, obj: Obj, instance: Ref, seen: set[object]) -> None:
        """An outside base class calls the hooks that its model names, and any method if it has no model."""
        built = At(instance.need or self.graph.start, obj.line)

        def extends(ref: Ref) -> None:
            if (base := ref.thing) in seen:
                return
            seen.add(base)
            if isinstance(base, Function):
                self.add(base.this.cell, instance)
                self._watch_ancestors(base, obj, instance, seen)
            elif isinstance(base, Outside):
                hooks = base.model.hooks if base.model else None
                self.escape_ref(built, Level.GIVEN if hooks is None else Level.KEPT, "", Ref(obj))
                for owner in (obj, function):
                    self.call_hooks(owner, hooks or [], built.place, "")
                if hooks is None:
                    self.watch_fields(function, partial(self._open_member, function, built, Level.GIVEN))

        self.watch(function.bases or self.field(function, "super_"), extends)
        for act in function.on_instance:
            act(instance)

    def settle(self) -> None:
        """Propagate to the end. A call that then has no callee is to something that was not followed."""
        self.propagate()
        while self._unsettled or self._exposed_fields or self.lodged:
            self.fill_exposed_fields()
            self.propagate()
            calls, self._unsettled = self._unsettled, []
            for call in (each for each in calls if not each.done):
                self._call_unknown(call)
            self.propagate()
            if not (self._unsettled or self._exposed_fields):
                self._open_plugins()

    def _open_plugins(self) -> None:
        """An instance that was lodged outside, and of which the tree calls nothing, is for outside code."""
        lodged, self.lodged = self.lodged, []
        for ref, at in ((ref, at) for value, at in lodged for ref in value.cell.refs):
            if isinstance(obj := ref.thing, Obj) and obj.kind == "instance":
                members = (e.thing for value in obj.fields.values() for e in value.cell.refs)
                methods = [each for each in members if isinstance(each, Function) and not each.bases]
                if all(each.walk for each in methods if each.is_member):
                    self.escape_ref(at, Level.GIVEN, "", ref)
        self.propagate()

    def _call_unknown(self, call: Call) -> None:
        def inherited(ref: Ref) -> None:
            if isinstance(ref.thing, Function) and ref.thing.bases:  # As in `User.findAll()`.
                self.escape_ref(call.at, Level.GIVEN, "", ref)

        if call.receiver:
            self.name_is_used(call.name, call.at)
            self.watch(call.receiver, inherited)
        self.invoke(call, None, Ref(OUTSIDE))
