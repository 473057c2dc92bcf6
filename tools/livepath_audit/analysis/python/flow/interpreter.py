"""Runs a body's instructions once, wiring each register to the registers that feed it."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import WIDE, PointsToSet, Values
from livepath_audit.analysis.python.flow import (
    attributes,
    calls,
    classes,
    collections,
    containers,
    escapes,
    functions,
    handoff,
    loading,
    native,
    reflection,
    types,
)
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.classes import call_special
from livepath_audit.analysis.python.flow.state import Frame, Site
from livepath_audit.analysis.python.flow.values import (
    DATA,
    TEXT,
    ClassObject,
    Container,
    External,
    Function,
    Instance,
    ModuleObject,
    Note,
    Partial,
    subtypes,
)
from livepath_audit.analysis.python.hierarchy import DYNAMIC_BASE, Class
from livepath_audit.analysis.python.summary import key_of, references

Step: TypeAlias = Callable[[Frame, Any], Values]

BUILTINS = frozenset(dir(builtins)) - {"_"}
_DUNDERS = {
    **{"+": "add", "-": "sub", "*": "mul", "@": "matmul", "/": "truediv", "//": "floordiv", "%": "mod"},
    **{"**": "pow", "<<": "lshift", ">>": "rshift", "|": "or", "^": "xor", "&": "and"},
}
_COMPARISONS = {
    **{"in": ("__contains__",), "==": ("__eq__",), "!=": ("__ne__", "__eq__")},
    **{"<": ("__lt__",), "<=": ("__le__",), ">": ("__gt__",), ">=": ("__ge__",)},
}


def run(frame: Frame) -> None:
    flow, code, held = frame.flow, frame.code, frame.held
    for op in code.ops:
        held.append(STEPS[type(op)](frame, op))
    for op, target in frame.merges:
        for source in op.sources:
            flow.into(held[source.register], target)
    if isinstance(frame.result, Container):
        for register in code.yields or ():
            containers.put(flow, frame.result, containers.ANY_KEY, held[register])
        for source in code.returns:
            flow.escape(held[source.register])
    elif isinstance(frame.result, PointsToSet):
        for source in code.returns:
            flow.into(held[source.register], frame.result)


def _constant(frame: Frame, op: ir.Const) -> Values:
    return TEXT if type(op.value) is str else None if op.value is None else DATA


def _parameter(frame: Frame, op: ir.Parameter) -> Values:
    flow, param = frame.flow, frame.code.params[op.position]
    if param.kind in frame.rest:
        return frame.rest[param.kind]
    if op.position == 0 and frame.code.takes_self and (cls := flow.index.owner(frame.body)):
        return classes.descendants(flow, cls) if cls.is_metaclass else subtypes(cls)
    if types.is_data(frame.flow, param.annotation):
        flow.escape(frame.params[op.position])
        return DATA
    return frame.params[op.position]


def is_plain_copy(frame: Frame, op: ir.Merge) -> bool:
    """Whether a variable has just one assignment, which has run already."""
    return (
        len(op.sources) == 1 and op.sources[0].register < len(frame.held) and not frame.code.shares_variables
    )


def _merge(frame: Frame, op: ir.Merge) -> Values:
    if is_plain_copy(frame, op):
        return frame.held[op.sources[0].register]
    frame.merges.append((op, target := PointsToSet()))
    return target


def _global(frame: Frame, op: ir.Global) -> Values:
    flow, module, name = frame.flow, frame.module, op.name
    unit = flow.unit
    is_defined = name in unit.bindings or bool(unit.stars and flow.index.star_source(module, name))
    if is_defined or name in unit.assigned:
        value = globals_.value_of(flow, module, name)
        # The module's own body may use a built-in before it rebinds the name.
        early = name in BUILTINS and (frame.code.kind == "module" or not is_defined)
        return flow.union(value, External(f"builtins.{name}")) if early else value
    if name[:2] == "__" and name != "__import__":
        loading.on_location(module, name, frame)
        return DATA
    return External(f"builtins.{name}") if name in BUILTINS else UNKNOWN


def _set_global(frame: Frame, op: ir.SetGlobal) -> Values:
    attributes.store(ModuleObject(frame.module), op.name, frame.held[op.value], frame.site(op), op.value)
    return None


def _set_outer(frame: Frame, op: ir.SetOuter) -> Values:
    outer = frame.enclosing(op.depth)
    if isinstance(variable := outer.held[op.register], PointsToSet):
        frame.flow.into(frame.held[op.value], variable)
    frame.flow.note_write(outer.body, op.register, frame.site(op), op.value)
    return None


def _import(frame: Frame, op: ir.Import | ir.ImportFrom) -> Values:
    return None if op.typing_only else globals_.execute_import(op, frame.site(op))


def _call(frame: Frame, op: ir.Call) -> Values:
    flow, held, name = frame.flow, frame.held, op.method
    args, keywords = [held[each] for each in op.arguments], [(key, held[each]) for key, each in op.keywords]
    site = frame.sites[len(held)] = Site(flow, frame, op.arm, frame.line, args, keywords, op)
    if flow.program.project.config.guards:
        calls.check_guard(site.callee_name, site)
    if name is None:
        result = calls.call(held[op.callee], site)
    elif name in ("update", "setdefault", "get") and (holder := namespace(frame, op.callee)):
        result = _namespace_method(holder[0], op, site)
    else:
        result = flow.map(held[op.callee], lambda value: attributes.call_method(value, name, site))
    if not site.targets:
        flow.unresolved.append(site)
    return result


def namespace(frame: Frame, register: int) -> tuple[Values] | None:
    """The object whose attributes a register holds: `globals()`, `vars(x)` or `x.__dict__`."""
    op = frame.code.ops[register]
    if type(op) is ir.Attribute:
        return (frame.held[op.receiver],) if op.name == "__dict__" else None
    if type(op) is ir.Call and isinstance(callee := frame.held[op.callee], External) and op.method is None:
        if callee.name == "builtins.globals":
            return (ModuleObject(frame.module),)
        if callee.name == "builtins.vars" and op.arguments:
            return (frame.held[op.arguments[0]],)
    return None


def _namespace_method(holder: Values, op: ir.Call, site: Site) -> Values:
    flow = site.flow
    site.targets[UNKNOWN] = flow.stage
    if op.method == "get" and site.args:
        return flow.union(reflection.lookup(holder, op.arguments[0], site), site.arg(1))
    flow.each(holder, partial(calls.open_fields, flow))
    return handoff.leave(site, trusted=False)


def _item(frame: Frame, op: ir.Item) -> Values:
    source, site = frame.held[op.container], frame.site(op)
    if source is DATA:
        return DATA
    if isinstance(source, External) and source.name == "sys.modules":
        return loading.imported(site, op.key)
    if holder := namespace(frame, op.container):
        return frame.flow.union(reflection.lookup(holder[0], op.key, site), UNKNOWN)
    is_slice = type(key := frame.code.ops[op.key]) is ir.Operate and key.operator == "slice"
    return frame.flow.map(source, lambda value: collections.item(value, op.key, site, is_slice), WIDE)


def _test(frame: Frame, op: ir.Test) -> Values:
    if names := _COMPARISONS.get(op.operator):
        operands = reversed(op.operands) if op.operator == "in" else op.operands
        _call_dunders(names, [frame.held[each] for each in operands], frame, op)
    return DATA


def _format(frame: Frame, op: ir.Format) -> Values:
    for part in op.parts:
        if not isinstance(part, str):
            _call_dunders(("__str__",), [frame.held[part]], frame, op)
    return DATA


def _call_dunders(names: tuple[str, ...], operands: list[Values], frame: Frame, op: ir.Op) -> None:
    subject, *others = operands
    for name in names if type(subject) is PointsToSet or type(subject) is Instance else ():
        if name in frame.flow.index.member_names:
            frame.flow.each_of(subject, Instance, partial(_call_dunder, name, frame.site(op), others))


def _call_dunder(name: str, site: Site, others: list[Values], subject: Instance) -> None:
    if subject.cls.definer(name) or (name == "__contains__" and not subject.exact):
        call_special(subject, name, site, *others)


def _operate(frame: Frame, op: ir.Operate) -> Values:
    flow, operator, operands = frame.flow, op.operator, [frame.held[each] for each in op.operands]
    if operator == "slice" or all(each is DATA or each is TEXT or each is None for each in operands):
        return DATA
    site, result, made = frame.site(op), PointsToSet(), list[Container]()

    def operate(side: int, value: AbstractValue) -> None:
        if _is_composable(value):
            handoff.hand_over(value, site, trusted=False, foreign=True)
        if type(value) is not Instance:
            flow.into(collections.combine(value, operator, site, made), result)
        elif len(operands) == 1:
            flow.into(call_special(value, "__neg__" if operator == "-" else "__invert__", site), result)
        else:
            for prefix in ("r",) if side else ("", "i"):
                flow.into(
                    call_special(value, f"__{prefix}{_DUNDERS[operator]}__", site, operands[1 - side]), result
                )

    for side, operand in enumerate(operands[:2]):
        flow.each(operand, partial(operate, side))
    return result


def _is_composable(value: AbstractValue) -> bool:
    """Whether an operator can only be a library's, as in `IsAuthenticated & IsOwner` or `prompt | parse`."""
    is_hook = type(value) is ClassObject and value.cls.is_frameworks and not value.cls.is_stored
    return is_hook or type(value) is Partial or (type(value) is Function and value.receiver is None)


def _make_function(frame: Frame, op: ir.MakeFunction) -> Values:
    return Function(functions.closure(frame, frame.code.functions[op.index], op.arm))


def _make_class(frame: Frame, op: ir.MakeClass) -> Values:
    flow, site, definition = frame.flow, frame.site(op), frame.code.classes[op.index]
    cls = flow.index.class_at(frame.module, key_of(definition))
    classes.define(cls, frame)
    for register in (*definition.bases, definition.metaclass) if DYNAMIC_BASE in cls.outside else ():
        if register is not None and None in flow.index.resolve(
            cls.home, references(flow.unit, frame.code, register)
        ):
            flow.escape(frame.held[register])
            classes.combine(flow, flow.union(ClassObject(cls), frame.held[register]))
    for ancestor in (*cls.mro[1:], *(cls.metaclass.mro if cls.metaclass else ())):
        flow.into(ClassObject(cls), classes.descendants(flow, ancestor))
    classes.call_class_hook(cls, "__init_subclass__", site, after=1)
    if cls.metaclass:
        _run_metaclass(cls, cls.metaclass, site)
    if cls.may_register_itself:
        escapes.build_from_outside(flow, cls, site.place, site.line, "its base class may register it")
    if flow.index.has_rows(cls):
        escapes.build_from_outside(flow, cls, site.place, site.line, "the ORM may build it")
    if cls.is_enum:
        escapes.build_from_outside(flow, cls, site.place, site.line, "", "enumerated")
        for name in definition.members:
            if flow.index.is_enum_member(cls, name):
                flow.escape(classes.member(flow, cls, name))
    return ClassObject(cls)


def _run_metaclass(cls: Class, meta: Class, site: Site) -> None:
    """A metaclass gets the class body as a dict, and may pick methods from it."""
    flow, body = site.flow, Container(site.frame.token(cls), "dict")
    flow.into(DATA, containers.keys(flow, body))
    for name in cls.members():
        containers.put(flow, body, name, classes.member(flow, cls, name))
    bases = containers.holding(site.frame, flow.union(*map(ClassObject, cls.bases)))
    flow.add_edge(site.place, meta, site.line)
    classes.build(flow, meta)
    flow.escape(Instance(meta))
    for hook in ("__prepare__", "__new__", "__init__"):
        classes.call_class_hook(meta, hook, site, DATA, bases, body)


def _decorate(frame: Frame, op: ir.Decorate) -> Values:
    target = frame.held[op.target]
    site = frame.sites[len(frame.held)] = Site(
        frame.flow, frame, op.arm, frame.line, [target], decorating=True
    )
    if type(decorator := frame.code.ops[op.decorator]) is ir.Attribute:
        site.decorator = decorator.name
    return calls.decorate(frame.held[op.decorator], target, site)


def _enter(frame: Frame, op: ir.Enter) -> Values:
    site = frame.site(op)
    return frame.flow.map(
        frame.held[op.manager], lambda value: calls.enter(value, site, op.text, op.is_async)
    )


def _take(frame: Frame, op: ir.Take) -> Values:
    flow, source, read, line = frame.flow, frame.held[op.value], frame.code.ops[op.value], frame.line

    def take(value: AbstractValue) -> AbstractValue:
        if isinstance(value, Function | ClassObject) and not value.is_taken:
            return flow.taken(value, frame.place(op.arm), line)
        return value

    if isinstance(source, External):
        native.on_take(source, frame.site(op))
    if type(source) is PointsToSet:
        is_method = type(read) is ir.Attribute and read.name in flow.index.callable_names
        if not (is_method or type(read) in (ir.Global, ir.ImportFrom, ir.Decorate)):
            return source
    return flow.map(source, take, WIDE)


def _typed(frame: Frame, op: ir.Typed) -> Values:
    source = frame.held[op.value]
    if source is not UNKNOWN and type(source) is not PointsToSet:
        return source
    frame.flow.into(source, target := types.declared(frame.flow, op.annotation, WIDE))
    return target


def _narrow(frame: Frame, op: ir.Narrow) -> Values:
    flow, source = frame.flow, UNKNOWN if op.value is None else frame.held[op.value]

    def instances(cls: AbstractValue, depth: int = 0) -> Values:
        if isinstance(cls, Container) and depth < 2:
            return flow.map(containers.elements(flow, cls), lambda each: instances(each, depth + 1))
        return subtypes(cls.cls) if isinstance(cls, ClassObject) and not cls.cls.is_metaclass else UNKNOWN

    return flow.map(
        source, lambda each: flow.map(frame.held[op.classes], instances) if each is UNKNOWN else each
    )


def _match_argument(frame: Frame, op: ir.MatchArgument) -> Values:
    flow, site, subject = frame.flow, frame.site(op), frame.held[op.subject]

    def read(names: AbstractValue) -> Values:
        if not isinstance(names, Note):  # A computed `__match_args__` may name any field.
            return flow.map(subject, partial(reflection.fields_of, flow))
        return flow.union(
            *(attributes.load_all(subject, name, site) for name in names.item[op.position :][:1])
        )

    def argument(cls: AbstractValue) -> Values:
        if isinstance(cls, ClassObject):
            return flow.map(classes.match_arguments(flow, cls.cls.definer("__match_args__") or cls.cls), read)
        is_builtin = isinstance(cls, External) and cls.name.startswith("builtins.")
        return subject if is_builtin else UNKNOWN  # `case str(text)` binds the subject itself.

    return flow.map(frame.held[op.classes], argument)


def _set_attribute(frame: Frame, op: ir.SetAttribute) -> Values:
    site, value = frame.site(op), frame.held[op.value]
    frame.flow.each(
        frame.held[op.receiver], lambda target: attributes.store(target, op.name, value, site, op.value)
    )
    return None


def _set_item(frame: Frame, op: ir.SetItem) -> Values:
    flow, site, index, value = frame.flow, frame.site(op), frame.held[op.key], frame.held[op.value]
    if holder := namespace(frame, op.container):
        flow.each(holder[0], partial(calls.open_fields, flow))

    def store(key: Any, stored: Values) -> None:
        targets = frame.held[op.container]
        flow.each(targets, lambda target: collections.set_item(target, key, index, stored, site, op.value))

    def store_by_own_name(name: str, stored: AbstractValue) -> None:
        key = (
            classes.literal_attribute(flow, stored.cls, name) if isinstance(stored, ClassObject) else UNKNOWN
        )
        flow.each(key, lambda each: store(each.item if type(each) is Note else containers.ANY_KEY, stored))

    key, stored = (frame.code.ops[_untaken(frame, each)] for each in (op.key, op.value))
    if type(key) is ir.Attribute and type(stored) is ir.Parameter and key.receiver == stored.position:
        flow.each(value, partial(store_by_own_name, key.name))  # `REGISTRY[cls.name] = cls`
    else:
        store(containers.stored_key(frame, op.key), value)
    return None


def _untaken(frame: Frame, register: int) -> int:
    return op.value if type(op := frame.code.ops[register]) is ir.Take else register


def _delete(frame: Frame, op: ir.Delete) -> Values:
    site = frame.site(op)

    def delete(target: AbstractValue) -> None:
        if op.name is not None:
            attributes.run_accessor(target, op.name, "deleter", site)
        elif isinstance(target, Container):
            collections.call_method(target, "remove", site)
        else:
            call_special(target, "__delitem__", site, UNKNOWN)

    frame.flow.each(frame.held[op.target], delete)
    return None


def _raise(frame: Frame, op: ir.Raise) -> Values:
    site = frame.site(op)
    raised = frame.flow.map(
        frame.held[op.value], lambda v: calls.construct(v, site) if type(v) is ClassObject else v
    )
    frame.flow.escape(raised)  # Any handler may catch it.
    return None


def _extend(frame: Frame, op: ir.Extend) -> Values:
    site, source = frame.site(op), frame.held[op.value]
    frame.flow.each(frame.held[op.target], lambda target: collections.extend(target, source, site))
    return None


STEPS: dict[type, Step] = {
    ir.Const: _constant,
    ir.Parameter: _parameter,
    ir.Merge: _merge,
    ir.Global: _global,
    ir.Outer: lambda frame, op: frame.enclosing(op.depth).held[op.register],
    ir.Import: _import,
    ir.ImportFrom: _import,
    ir.Attribute: lambda frame, op: attributes.load_all(frame.held[op.receiver], op.name, frame.site(op)),
    ir.Call: _call,
    ir.Item: _item,
    ir.Iterate: lambda frame, op: collections.iterate(frame.held[op.iterable], frame.site(op), op.position),
    ir.Build: collections.build,
    ir.Choose: lambda frame, op: frame.flow.union(*(frame.held[each] for each in op.options)),
    ir.Test: _test,
    ir.Operate: _operate,
    ir.Format: _format,
    ir.MakeFunction: _make_function,
    ir.MakeClass: _make_class,
    ir.Decorate: _decorate,
    ir.Enter: _enter,
    ir.Take: _take,
    ir.Typed: _typed,
    ir.Narrow: _narrow,
    ir.MatchArgument: _match_argument,
    ir.Opaque: lambda frame, op: UNKNOWN,
    ir.SetAttribute: _set_attribute,
    ir.SetItem: _set_item,
    ir.SetGlobal: _set_global,
    ir.SetOuter: _set_outer,
    ir.Delete: _delete,
    ir.Raise: _raise,
    ir.Extend: _extend,
}
