"""The cheap reading of a body, for the far parts of a very large tree.

Names of functions, classes and modules, and methods of `self`, are still resolved. Every other value escapes
and is unknown, so what is done with it is matched by name. Branches and settings are not followed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from livepath_audit.analysis.python import ir, stdlib
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue, Marker
from livepath_audit.analysis.python.engine.partition import PointsToSet, Values
from livepath_audit.analysis.python.flow import (
    attributes,
    containers,
    escapes,
    externals,
    handoff,
    interpreter,
    loading,
    reflection,
)
from livepath_audit.analysis.python.flow.interpreter import STEPS as FULL
from livepath_audit.analysis.python.flow.interpreter import Step
from livepath_audit.analysis.python.flow.patterns import name_listing, patterns
from livepath_audit.analysis.python.flow.reflection import REFLECTED
from livepath_audit.analysis.python.flow.state import Frame, Site
from livepath_audit.analysis.python.flow.values import (
    DATA,
    ClassObject,
    Container,
    Descriptor,
    External,
    Function,
    Instance,
    ModuleObject,
    Super,
    TypeOf,
)
from livepath_audit.analysis.python.places import Junction

_KEPT = frozenset({Function, ClassObject, ModuleObject, External, Super, Marker})
_CALLABLES = (Function, ClassObject, Descriptor)
_OF_CLASS = ("__class__", "__annotations__")
_PARSER_METHODS = frozenset({"add_argument", "add_option", "set_defaults"})


def run(frame: Frame) -> None:
    flow, held, steps = frame.flow, frame.held, _STEPS
    if type(frame.result) is PointsToSet or frame.rest or not all(each.escapes for each in frame.params):
        _forget_signature(frame)
    for op in frame.code.ops:
        step = steps.get(type(op))
        held.append(step(frame, op) if step else UNKNOWN)
    for merge, register, _ in frame.merges:
        for source in merge.sources:
            _hand_over(held[source.register], frame, frame.code.positions.ops[register])
    frame.merges.clear()
    flow.used.clear()


def _forget_signature(frame: Frame) -> None:
    """The frame was made before it was known that it would be outlined."""
    flow = frame.flow
    flow.escape(flow.union(*frame.rest.values()))
    for each in frame.params:
        flow.escape(each)
    if isinstance(frame.result, Container):
        containers.put(flow, frame.result, containers.ANY_KEY, UNKNOWN)
    elif isinstance(frame.result, PointsToSet):
        frame.result.declared = None
        flow.into(UNKNOWN, frame.result)


def _kept(frame: Frame, values: Values) -> Values:
    if type(values) not in _KEPT:
        frame.flow.escape(values)
    return values


def _in_full(frame: Frame, op: ir.Op) -> Values:
    return _kept(frame, FULL[type(op)](frame, op))


def _parameter(frame: Frame, op: ir.Parameter) -> Values:
    if op.position == 0 and frame.code.takes_self:
        return _in_full(frame, op)
    if (default := frame.code.params[op.position].default) is not None and frame.outer:
        frame.flow.escape(frame.outer.held[default])
    return UNKNOWN


def _merge(frame: Frame, op: ir.Merge) -> Values:
    if interpreter.is_plain_copy(frame, op):
        return frame.held[op.sources[0].register]
    frame.merges.append((op, len(frame.held), None))  # type: ignore[arg-type]
    return UNKNOWN


def _member(frame: Frame, receiver: Values, name: str, called: bool) -> Values:
    flow, by_name = frame.flow, True
    if receiver is not UNKNOWN:
        if isinstance(receiver, ModuleObject | External) or (
            type(receiver) is Instance and name in _OF_CLASS
        ):
            return _kept(frame, attributes.load(receiver, name, frame.site_at(frame.line)))
        by_name = not isinstance(receiver, Super | ClassObject | Function | TypeOf)
        if type(receiver) is Instance and receiver.cls.definer(name):
            by_name = not receiver.exact and receiver.cls.is_prolific  # Then its overrides are.
            receiver = Instance(receiver.cls) if by_name else receiver
        elif by_name:
            receiver = None
        if isinstance(receiver, AbstractValue):
            key = (receiver.cls if isinstance(receiver, Super) else receiver, name, called)
            _share(key, frame, partial(attributes.load, receiver, name), "" if called else None)
    if by_name and name not in flow.used:
        flow.used.add(name)
        if name == "__path__":
            loading.on_unknown_path(frame.site_at(frame.line))
        if name in flow.index.member_names:
            flow.add_edge(frame.body, escapes.junction(flow, name), frame.line)
    return UNKNOWN


def _share(key: Hashable, frame: Frame, find: Callable[[Site], Values], doubt: str | None) -> None:
    """Look something up once, behind a junction, for every body of the module that does the same.

    What is found is called with that doubt, or if there is none, handed on.
    """
    flow = frame.flow
    if (junction := flow.memo.get((_share, key))) is None:
        junction = flow.memo[_share, key] = Junction(flow.home, frame.token("junction"))
        site = Site(flow, frame, 0, 0, origin=junction)
        if doubt is None:
            flow.each(find(site), lambda each: handoff.hand_over(each, site, trusted=False))
        else:
            flow.each(find(site), lambda each: escapes.enter(flow, each, junction, 0, doubt))
    if junction not in flow.used:
        flow.used.add(junction)
        flow.add_edge(frame.body, junction, frame.line)


def _item(frame: Frame, op: ir.Item) -> Values:
    source = frame.held[op.container]
    if type(source) is ClassObject:  # A generic class.
        return source
    if type(source) is External or interpreter.namespace(frame, op.container):
        return _lost(FULL[ir.Item](frame, op), frame)
    _hand_over(frame.held[op.key], frame, frame.line)
    return UNKNOWN


def _call(frame: Frame, op: ir.Call) -> Values:
    ops, register, name = frame.code.ops, len(frame.held), op.method
    is_entered = register + 1 < len(ops) and type(ops[register + 1]) is ir.Enter
    known = frame.flow.index.known
    is_modelled = name in _PARSER_METHODS or name in known.renderers or name in known.loaders
    if is_entered or is_modelled or frame.flow.program.project.config.guards:
        return _in_full(frame, op)
    callee = frame.held[op.callee]
    if name is not None:
        callee = _member(frame, callee, name, called=True)
    if callee is UNKNOWN:
        return UNKNOWN
    if type(callee) is External:
        return _call_outside(callee, frame, op)
    if type(callee) is PointsToSet:
        _share(callee, frame, lambda site: callee, "")
    elif isinstance(callee, AbstractValue):
        escapes.enter(frame.flow, callee, frame.body, frame.line, "")
    return Instance(callee.cls) if type(callee) is ClassObject and not callee.cls.metaclass else UNKNOWN


def _call_outside(callee: External, frame: Frame, op: ir.Call) -> Values:
    name, program = callee.name, frame.flow.program
    last = name.rpartition(".")[2]
    if (
        name in ("builtins.super", "builtins.type")
        or last in stdlib.DESCRIPTORS
        or last in frame.flow.index.known.loaders
    ):
        return FULL[ir.Call](frame, op)
    if name not in program.is_special:
        program.is_special[name] = externals.special_handler(program, name) is not None
    if name == "builtins.getattr" and len(op.arguments) > 1:
        _getattr(frame, frame.held[op.arguments[0]], op.arguments[1])
    elif program.is_special[name]:
        return _lost(FULL[ir.Call](frame, op), frame)
    elif any(type(frame.held[each]) is Instance for each in op.arguments if each):
        FULL[ir.Call](frame, op)  # The library may call the object's methods.
    return UNKNOWN


def _getattr(frame: Frame, holder: Values, name_register: int) -> None:
    names = patterns(frame, name_register)
    if not isinstance(holder, ModuleObject) and "*" not in "".join(names):
        for name in names:
            _member(frame, holder, name, called=False)
    else:
        key = (holder, *names, name_listing(frame.code), frame.code.name.endswith("__"))
        _share(key, frame, partial(reflection.lookup, holder, name_register), REFLECTED)


def _lost(found: Values, frame: Frame) -> Values:
    """What reflection finds may be called, here or anywhere."""
    line = frame.line
    frame.flow.each(found, lambda each: escapes.enter(frame.flow, each, frame.body, line, REFLECTED))
    return UNKNOWN


def _make_function(frame: Frame, op: ir.MakeFunction) -> Values:
    function = FULL[ir.MakeFunction](frame, op)
    if frame.code.functions[op.index].kind == "lambda":
        _hand_over(function, frame, frame.line)
    return function


def _decorate(frame: Frame, op: ir.Decorate) -> Values:
    """The decorated name still stands for the function, which the decorator may also call or keep."""
    decorator, target = frame.held[op.decorator], frame.held[op.target]
    if type(decorator) is External:
        return FULL[ir.Decorate](frame, op)
    if type(decorator) is PointsToSet:
        _share(decorator, frame, lambda site: decorator, "")
    elif isinstance(decorator, AbstractValue):
        escapes.enter(frame.flow, decorator, frame.body, frame.line, "")
    _hand_over(target, frame, frame.line)
    return target


def _take(frame: Frame, op: ir.Take | ir.Raise) -> Values:
    source = frame.held[op.value]
    if source is not UNKNOWN:
        _hand_over(source, frame, frame.line)
    return UNKNOWN if type(source) is PointsToSet else source


def _hand_over(values: Values, frame: Frame, line: int) -> None:
    if isinstance(values, _CALLABLES):
        escapes.enter(frame.flow, values, frame.body, line, escapes.HANDED_ON)
    elif values is not UNKNOWN and values is not DATA:
        frame.flow.escape(values)


def _set_attribute(frame: Frame, op: ir.SetAttribute) -> Values:
    target = frame.held[op.receiver]
    known = target if isinstance(target, Instance | ClassObject | ModuleObject) else UNKNOWN
    attributes.store(known, op.name, UNKNOWN, frame.site_at(frame.line), None)
    return None


# Any other instruction gives UNKNOWN.
_STEPS: dict[type, Step] = {
    ir.Parameter: _parameter,
    ir.Merge: _merge,
    ir.Attribute: lambda frame, op: _member(frame, frame.held[op.receiver], op.name, False),
    ir.Call: _call,
    ir.Item: _item,
    ir.MakeFunction: _make_function,
    ir.Decorate: _decorate,
    ir.Take: _take,
    ir.Raise: _take,
    ir.SetAttribute: _set_attribute,
    **dict.fromkeys((ir.Global, ir.Outer, ir.ImportFrom, ir.Enter), _in_full),
    **{
        kind: FULL[kind] for kind in (ir.Const, ir.Import, ir.MakeClass, ir.Delete, ir.SetGlobal, ir.SetOuter)
    },
}
