"""The methods that arrays, maps, functions and holders have of themselves."""

from dataclasses import replace

from livepath_audit.analysis.facts import UNKNOWN
from livepath_audit.analysis.javascript.flow.calls import Calls
from livepath_audit.analysis.javascript.flow.escapes import NOT_FOLLOWED
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    OUTSIDE,
    SOME_PRIMITIVE,
    At,
    Call,
    Function,
    Kind,
    Level,
    Obj,
    Ref,
    Value,
    fixed,
    vague,
)
from livepath_audit.analysis.javascript.models import Model
from livepath_audit.syntax.native.nodes import words

ADDS = words("push unshift add set splice fill with toSpliced")
_PICKS = words("pop shift at get find findLast")
_KEEPS = words("filter slice sort toSorted reverse toReversed splice fill with toSpliced add set toArray")
_COMPUTES = words(
    "join includes has indexOf lastIndexOf some every findIndex findLastIndex forEach delete clear "
    "push unshift toString hasOwnProperty"
)
_VISITS = words("find findLast filter some every findIndex findLastIndex forEach map flatMap sort toSorted")
_DERIVES = words("map flatMap flat concat keys values entries reduce reduceRight")


class Builtins(Calls):
    def _holder(self, model: Model, call: Call, held: list[Value]) -> Value:
        holder = self._made(call, "holder")
        holder.model = model
        for each in held:
            self.hold(holder, each, call.at)
        return fixed(holder)

    def _made(self, call: Call, kind: Kind) -> Obj:
        """One object for each call, so that a loop makes no endless series of them."""
        if kind not in call.made:
            call.made[kind] = self.new_object(kind, call.at)
        return call.made[kind]

    def _escape_all(self, values: list[Value], at: At) -> None:
        for each in values:
            self.escape(each, at, Level.KEPT)

    def _collected(self, call: Call, items: Value, kind: Kind = "array") -> Value:
        made = self._made(call, kind)
        self.watch(items, self.field(made, ANY_KEY).cell)
        if kind == "map" and made.pairs is None:
            made.pairs = replace(
                made, kind="array", parents={}, gates={}, field_watchers=[], parent_watchers=[]
            )
        return fixed(made)

    def call_builtin(self, receiver: Ref, call: Call) -> bool:
        obj, name, at = receiver.thing, call.name, call.at
        assert isinstance(obj, Obj)
        if isinstance(obj, Function) and name in ("call", "apply", "bind") and name not in obj.initialised:
            result = self._call_indirectly(obj, receiver, call)
        elif isinstance(obj, Function) and name == "toString":  # Its text is sent somewhere to be run.
            self.escape_ref(at, Level.KEPT, NOT_FOLLOWED, receiver)
            return False
        elif obj.kind in ("array", "map") and name in ADDS | _PICKS | _KEEPS | _COMPUTES | _DERIVES:
            result = self._call_collection(obj, call)
        elif obj.kind == "holder" and obj.model and name in obj.model.registers:
            for each in call.given:
                self.hold(obj, each, at)
            result = fixed(obj)
        elif obj.kind == "holder" and obj.model and name in obj.model.builds:
            result = self._holder(obj.model, call, [fixed(obj), *call.given])
        elif obj.kind == "holder" or (obj.kind == "array" and name in ("next", "return")):
            self.escape_ref(at, Level.GIVEN if obj.kind == "holder" else Level.KEPT, "", receiver)
            self.invoke(call, None, Ref(OUTSIDE))
            return True
        else:
            return False
        call.is_first(obj)
        self.assign(call.result, vague(result), at)
        return True

    def _call_indirectly(self, function: Function, ref: Ref, call: Call) -> Value:
        at, this = call.at, call.argument(0)
        if not function.this.cell.is_fixed:
            self.watch(this, function.this.cell)
        if call.name == "bind":
            # Bound arguments shift those of later calls, so such a function counts as called from here.
            if call.given[1:]:
                self._escape_all(call.given[1:], at)
                self.escape_ref(at, Level.KEPT, "", ref)
            bound = self.variable()
            self.add(bound.cell, Ref(OUTSIDE) if call.given[1:] else ref)
            return bound
        more = self.elements(call.argument(1), at) if call.name == "apply" else call.more
        inner = Call(at, "", call.arguments[1:] if call.name == "call" else [], self.variable(), more)
        self.invoke(inner, None, ref)
        return inner.result

    def _call_collection(self, obj: Obj, call: Call) -> Value:
        name, at, items, first = call.name, call.at, self.field(obj, ANY_KEY), call.argument(0)
        for each in call.given if name in ADDS else ():
            self.watch(each, items.cell)
        if name in ("reduce", "reduceRight"):
            total = self.variable()
            self.watch(call.argument(1) if call.given[1:] else items, total.cell)
            self.watch(self.call_back(first, [total, items, SOME_PRIMITIVE, fixed(obj)], at), total.cell)
            return total
        second = items if obj.kind == "map" or name in ("sort", "toSorted") else SOME_PRIMITIVE
        mapped = self.call_back(first, [items, second, fixed(obj)], at) if name in _VISITS else items
        if name in ("flatMap", "flat", "concat"):
            nested = self.union([mapped, *(call.given if name == "concat" else ())], UNKNOWN)
            return self._collected(call, self.union([nested, self.elements(nested, at)], UNKNOWN))
        if name == "entries":
            return self._collected(call, self.array_of(self.union([items, SOME_PRIMITIVE], UNKNOWN), at))
        if name in _DERIVES:
            return self._collected(call, mapped)
        return items if name in _PICKS else fixed(obj) if name in _KEEPS else SOME_PRIMITIVE
