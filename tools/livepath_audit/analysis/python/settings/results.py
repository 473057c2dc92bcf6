"""What calls return."""

from __future__ import annotations

from collections.abc import Iterable

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import query
from livepath_audit.analysis.python.flow.state import Frame, Site
from livepath_audit.analysis.python.flow.values import DATA, TEXT, ClassObject, Container, External, Function
from livepath_audit.analysis.python.places import Body
from livepath_audit.analysis.python.settings import arguments, options, variables
from livepath_audit.analysis.python.settings.algebra import (
    NO_VALUE,
    NONE,
    OBJECT,
    PRESENT,
    UNKNOWN,
    Term,
    apply,
    either,
)
from livepath_audit.analysis.python.settings.state import Context, SettingsFlow, returned_by, returns_plainly

_CONVERSIONS = {f"builtins.{name}": name for name in ("bool", "int", "float", "str", "len")}
# A function this small is read again for each call, so that a helper such as `flag("NAME")` keeps its name.
_SMALL, _DEEPEST = 40, 2


def result_of(flow: SettingsFlow, site: Site, context: Context | None) -> Term:
    call, frame = site.call, site.frame
    assert call is not None
    if call.method in ("lower", "upper", "strip") and not call.arguments:
        return apply(call.method, flow.term(frame, call.callee, context))
    if (
        call.method == "get"
        and site.args
        and site.targets
        and all(type(t) is Container for t in site.targets)
    ):
        default = flow.term(frame, call.arguments[1], context) if len(site.args) > 1 else NONE
        return under_key(flow, frame, call.callee, call.arguments[0], default)
    if call.method in ("startswith", "endswith") and len(call.arguments) == 1:
        return apply(
            call.method, *(flow.term(frame, each, context) for each in (call.callee, *call.arguments))
        )
    # A constructor also calls `__init__`, whose result is not the call's.
    targets = {target: stage for target, stage in site.targets.items() if not _is_initialiser(target)}
    return flow.across(frame, targets, lambda target: _of_target(flow, target, site, call, context))


def _is_initialiser(target: AbstractValue) -> bool:
    return isinstance(target, Function) and target.body.header.key.partition("#")[0].endswith(".__init__")


def under_key(flow: SettingsFlow, frame: Frame, mapping: int, key: int, default: Term | None) -> Term:
    op = frame.code.ops[key]
    if type(op) is not ir.Const or not isinstance(op.value, str):
        return UNKNOWN
    return arguments.keyed(flow, frame, mapping, op.value, default, UNKNOWN) or default or UNKNOWN


def _of_target(
    flow: SettingsFlow, target: AbstractValue, site: Site, call: ir.Call, context: Context | None
) -> Term:
    if isinstance(target, External):
        return _of_library(flow, target.name, site, call, context)
    if isinstance(target, ClassObject):
        cls = target.cls
        if cls.is_enum and len(site.args) == 1:
            value = flow.term(site.frame, call.arguments[0], context)
            return UNKNOWN if value is UNKNOWN else variables.enum_by_value(flow, cls, value)
        if cls.metaclass or cls.is_enum or cls.definer("__new__"):
            return UNKNOWN
        is_plain = cls.is_layer or cls.is_model or not cls.inherits_state
        return OBJECT if is_plain and not (cls.definer("__bool__") or cls.definer("__len__")) else PRESENT
    if not isinstance(target, Function):
        return UNKNOWN
    depth = context.depth if context else 0
    has_constants = context is not None or any(each is TEXT or each is DATA for each in site.args)
    parameters = _parameters_if_small(flow, target.body) if has_constants and depth < _DEEPEST else None
    if parameters is None:
        return returned_by(flow, target.body)
    given = []
    for position, name, is_positional, default in parameters:
        at = position - (target.receiver is not None) if is_positional else None
        given.append(
            (position, arguments.passed(flow, site, name, at, default, context) or default or UNKNOWN)
        )
    return _inlined(flow, target.body, tuple(given), depth + 1)


def _of_library(flow: SettingsFlow, name: str, site: Site, call: ir.Call, context: Context | None) -> Term:
    frame = site.frame
    if name in _CONVERSIONS and len(call.arguments) == 1 and not call.keywords:
        return apply(_CONVERSIONS[name], flow.term(frame, call.arguments[0], context))
    if name in ("os.getenv", "os.environ.get"):
        variable = arguments.passed(flow, site, "key", 0, None, context)
        default = arguments.passed(flow, site, "default", 1, None, context)
        return options.environment_variable(flow, variable, default or NONE)
    if name == "builtins.getattr" and (key := frame.code.literals(call.arguments[1:2])):
        fallbacks = [flow.term(frame, each, context) for each in call.arguments[2:]]
        return either([variables.attribute(flow, frame, site.args[0], str(key[0])), *fallbacks])
    return OBJECT if name in ("pathlib.Path", "builtins.object") else UNKNOWN


@query(None)
def _parameters_if_small(
    flow: SettingsFlow, function: Body
) -> tuple[tuple[int, str, bool, Term | None], ...] | None:
    """The position and name of each, whether it can be passed by position, and its default."""
    frame = flow.frames.get(function)
    if frame is None or len(frame.code.ops) > _SMALL or not returns_plainly(frame):
        return None
    return tuple(
        (position, param.name, param.kind == "positional", arguments.default_of(flow, frame, position))
        for position, param in enumerate(frame.code.params)
        if param.kind in ("positional", "keyword")
    )


@query(UNKNOWN)
def _inlined(flow: SettingsFlow, function: Body, given: tuple[tuple[int, Term], ...], depth: int) -> Term:
    frame = flow.frames[function]
    return selected(flow, frame, frame.code.returns, Context(dict(given), depth))


def selected(flow: SettingsFlow, frame: Frame, sources: Iterable[ir.Source], context: Context) -> Term:
    """The value of whichever source's arm is taken, as one term."""
    found = []
    for source in sources:
        option, arm = flow.term(frame, source.register, context), source.arm
        while arm:
            option = apply("if", flow.test(frame, arm, context), option, NO_VALUE)
            arm = frame.code.arms[arm].parent
        found.append(option)
    return either(found)
