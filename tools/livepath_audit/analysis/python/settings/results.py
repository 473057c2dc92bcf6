"""What calls return."""

from __future__ import annotations

from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import OBJECT, PRESENT, UNKNOWN, Const, Slot, Term
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import DATA, TEXT, Value
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Container,
    External,
    Frame,
    Function,
    Site,
)
from livepath_audit.analysis.python.settings.algebra import apply, either

if TYPE_CHECKING:
    from livepath_audit.analysis.python.settings.terms import Context, Terms

_CONVERSIONS = {f"builtins.{name}": name for name in ("bool", "int", "float", "str", "len")}
# A function this small is read again for each call, so that a helper such as `flag("NAME")` keeps its name.
_SMALL, _DEEPEST = 40, 2


class Results:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.program = terms, terms.program
        self._depth = 0

    def of(self, site: Site, context: Context) -> Term:
        call, frame = site.call, site.frame
        assert call is not None
        if call.method in ("lower", "upper", "strip") and not call.arguments:
            return apply(call.method, self.terms.of(frame, call.callee, context))
        if (
            call.method == "get"
            and site.args
            and site.targets
            and all(type(t) is Container for t in site.targets)
        ):
            default = self.terms.of(frame, call.arguments[1], context) if len(site.args) > 1 else Const(None)
            return self._under_key(frame, call.callee, call.arguments[0], default)
        if call.method in ("startswith", "endswith") and len(call.arguments) == 1:
            text, affix = (self.terms.of(frame, each, context) for each in (call.callee, *call.arguments))
            return apply(call.method, text, affix)
        # A constructor also calls `__init__`, whose result is not the call's.
        targets = {target: stage for target, stage in site.targets.items() if not _is_initialiser(target)}
        return self.terms.across(frame, targets, lambda target: self._of_target(target, site, context))

    def item(self, frame: Frame, op: ir.Item) -> Term:
        return self._under_key(frame, op.container, op.key, None)

    def _under_key(self, frame: Frame, mapping: int, key: int, default: Term | None) -> Term:
        op = frame.code.ops[key]
        if type(op) is not ir.Const or not isinstance(op.value, str):
            return UNKNOWN
        return self.terms.arguments.keyed(frame, mapping, op.value, default, UNKNOWN) or default or UNKNOWN

    def _of_target(self, target: Value, site: Site, context: Context) -> Term:
        if isinstance(target, External):
            return self._of_library(target.name, site, context)
        if isinstance(target, ClassObject):
            cls = target.cls
            if cls.is_enum and site.call and len(site.args) == 1:
                return self.terms.variables.by_value(
                    cls, self.terms.of(site.frame, site.call.arguments[0], context)
                )
            if cls.metaclass or cls.is_enum or cls.definer("__new__"):
                return UNKNOWN
            plain = cls.is_torch_module or cls.is_model or not cls.inherits_state
            return OBJECT if plain and not (cls.definer("__bool__") or cls.definer("__len__")) else PRESENT
        if not isinstance(target, Function):
            return UNKNOWN
        frame = target.closure.frame
        has_constants = context is not None or any(each is TEXT or each is DATA for each in site.args)
        is_small = frame is not None and len(frame.code.ops) <= _SMALL and self._depth < _DEEPEST
        if frame and is_small and has_constants and _returns_plainly(frame):
            return self._inlined(frame, site, target.receiver is not None, context)
        return self.returned_by(target)

    def _of_library(self, name: str, site: Site, context: Context) -> Term:
        call, frame = site.call, site.frame
        assert call is not None
        if name in _CONVERSIONS and len(call.arguments) == 1 and not call.keywords:
            return apply(_CONVERSIONS[name], self.terms.of(frame, call.arguments[0], context))
        if name in ("os.getenv", "os.environ.get"):
            return self.terms.options.environment(site, context)
        if (
            name == "builtins.getattr"
            and len(site.args) > 1
            and type(key := frame.code.ops[call.arguments[1]]) is ir.Const
        ):
            fallbacks = [self.terms.of(frame, each, context) for each in call.arguments[2:]]
            return either([self.terms.attribute(frame, site.args[0], str(key.value)), *fallbacks])
        return OBJECT if name in ("pathlib.Path", "builtins.object") else UNKNOWN

    def _inlined(self, frame: Frame, site: Site, shift: bool, context: Context) -> Term:
        arguments, inner = self.terms.arguments, dict[int, Term]()
        for position, param in enumerate(frame.code.params):
            if param.kind in ("positional", "keyword"):
                default = arguments.default(frame, position)
                at = position - shift if param.kind == "positional" else None
                inner[position] = (
                    arguments.passed(site, param.name, at, default, context) or default or UNKNOWN
                )
        self._depth += 1
        result = self.terms.selected(frame, frame.code.returns, inner)
        self._depth -= 1
        return result

    def returned_by(self, function: Function) -> Term:
        frame = function.closure.frame
        if frame is None or not _returns_plainly(frame):
            return UNKNOWN

        def fill(slot: Slot) -> None:
            for source in frame.code.returns:
                self.terms.store(slot, frame, source.arm, source.register)

        return self.terms.slot((frame, "result"), frame.code.name, "result", frame, frame.code.line, fill)


def _returns_plainly(frame: Frame) -> bool:
    code = frame.code
    known = libraries.TRANSPARENT.union(libraries.DESCRIPTORS).issuperset(code.decorators)
    is_command = frame.closure is not None and frame.closure.is_command
    generic = any(name.startswith("singledispatch") for name in code.decorators)
    return (
        known
        and code.yields is None
        and not (frame.outlined or code.is_async or code.is_stub or is_command or generic)
    )


def _is_initialiser(target: Value) -> bool:
    return isinstance(target, Function) and target.closure.code.name.endswith(".__init__")
