"""The caller's side of a call: to functions, classes, callable objects, context managers and decorators."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import partial

from msgspec.structs import replace

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import PointsToSet, Values, rule
from livepath_audit.analysis.python.flow import classes, collections, containers, escapes, functions, handoff
from livepath_audit.analysis.python.flow.classes import call_special
from livepath_audit.analysis.python.flow.containers import ANY_KEY
from livepath_audit.analysis.python.flow.state import PROGRAM, Caller, Flow, Frame, Site, mark, when_marked
from livepath_audit.analysis.python.flow.values import (
    IDENTITY,
    NAMESPACE,
    ClassObject,
    Container,
    Descriptor,
    External,
    Function,
    Guess,
    Instance,
    Model,
    ModuleObject,
    Partial,
    Returns,
    TypeOf,
)
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.places import Body, Junction
from livepath_audit.project.roles import Role

_NEVER_STARTED = Junction(PROGRAM, "never", "production calls it, but never awaits or iterates the result")


def call(callee: Values, site: Site) -> Values:
    return site.flow.map(callee, lambda value: _call(value, site))


def _call(value: AbstractValue, site: Site) -> Values:
    flow = site.flow
    if value in site.targets:
        return None
    site.targets[value] = flow.stage
    if isinstance(value, Function):
        return _invoke(value, site)
    if isinstance(value, External):
        return flow.call_external(value, site)
    if isinstance(value, ClassObject):
        return construct(value, site)
    if isinstance(value, Instance):
        if site.decorating and value.cls.definer("__enter__") and value.cls.inherits_state:
            return _scope_decorator(value, site)
        return call(classes.view(flow, value, "__call__"), site)
    if isinstance(value, TypeOf):
        if value.instance.cls.is_record:  # Which class's fields it fills is not known.
            mark(flow, value.instance.cls, "open")
        _initialise(value.instance, site)
        return value.instance
    if value is IDENTITY:
        return site.arg(0)
    if isinstance(value, Model):
        return value.effect(value.subject, site)  # type: ignore[no-any-return]
    if isinstance(value, Returns):
        if isinstance(value.subject, Instance) and value.subject.cls.is_record:
            replace_fields(value.subject, site)
        handoff.leave(site.derive(*site.args), trusted=True)
        return flow.inside(value.subject)
    if isinstance(value, Descriptor | Guess):
        return call(flow.inside(value.members if isinstance(value, Guess) else value.inner), site)
    if isinstance(value, Partial) and site.depth < 4:
        callee, *args = map(flow.inside, value.arguments)
        keywords = [(name, flow.inside(each)) for name, each in value.keywords]
        merged = site.derive(*args, *site.args, keywords=[*keywords, *site.keywords])
        merged.decorating = site.decorating
        return call(callee, merged)
    if isinstance(value, Container) and value.kind == "layers" and site.depth < 4:
        return call(containers.elements(flow, value), site.derive(*site.args, keywords=site.keywords))
    if isinstance(value, Container) and value.kind in ("dict", "type"):
        return None  # It only shares a variable with the real callee.
    flow.escape(value)
    return flow.call_unknown(site)


def check_guard(callee: str, site: Site) -> None:
    """Note a call that the `guards` setting names. `callee` is its dotted name, or the name as written."""
    flow = site.flow
    for pattern in flow.program.project.config.guards if site.call else ():
        glob = pattern.replace("::", ".").replace(":", ".")
        if fnmatchcase(callee, glob) or fnmatchcase(callee, f"*.{glob}"):
            flow.matched[pattern] = None
            text = f"{site.callee_name or callee.rpartition('.')[2]}(...)"
            flow.guards.append(("call", site.place, site.line, site.line, text, (), Stage.PRODUCTION))


def _invoke(function: Function, site: Site) -> Values:
    flow, body, caller = site.flow, function.body, site.frame
    header, depth = body.header, caller.body.depth
    if flow.program.project.config.guards:
        check_guard(f"{body.home.name}.{header.key.partition('#')[0]}", site)
    if function.is_command:  # Calling a command parses the command line; the arguments go to the framework.
        flow.add_edge(site.place, body, site.line, site.doubt or function.doubt, function.needs)
        escapes.call_from_outside(flow, body, True)
        flow.into(site.keyword("obj"), classes.loose_field(flow, "obj"))
        return flow.call_unknown(site)
    if header.is_lazy and site.call and site.call.is_discarded:
        flow.add_edge(site.place, body, site.line, site.doubt or function.doubt, (_NEVER_STARTED,))
        return None
    shift = function.receiver is not None
    args = [function.receiver, *site.args] if shift else site.args
    if header.takes_self and not shift and args:
        flow.each_of(args[0], Instance, lambda each: classes.borrow(flow, function, each.cls))
    may_copy = (header.builds_closures or header.registers) and (caller.code.kind == "module" or depth > 0)
    if (site.decorating or may_copy) and depth < 3:
        decorated = target.body.header.key if isinstance(target := site.arg(0), Function) else ""
        literals = _literal_arguments(site, shift) if header.registers else ()
        copy = functions.copy_for(flow, body, caller.token((header.key, decorated, literals)), depth + 1)
        result = flow.map(copy, lambda each: _bind(function, each.body, args, site))  # type: ignore[attr-defined]
    else:
        result = _bind(function, body, args, site)
    if shift <= header.instantiates < len(args):
        return flow.map(
            args[header.instantiates], lambda maker: flow.map(result, partial(_if_made_by, maker))
        )
    # A function that only hands an argument back gives each caller its own.
    return args[header.returned] if shift <= header.returned < len(args) else result


def _if_made_by(maker: AbstractValue, value: AbstractValue) -> Values:
    """Keeps the objects that a factory makes for its other callers out of this one's result."""
    if type(maker) is not ClassObject or type(value) is not Instance:
        return value
    cls = maker.cls
    is_related = cls in value.cls.lineage or value.cls in cls.lineage
    return value if is_related or cls.metaclass or cls.definer("__new__") else None


def _literal_arguments(site: Site, shift: int) -> tuple[tuple[int | str, object], ...]:
    """The arguments that are literals, each with the position or the name of its parameter."""
    given: list[tuple[int | str, int]]
    given = [*enumerate(site.call.arguments, shift), *site.call.keywords] if site.call else []
    keys = ((where, containers.stored_key(site.frame, register)) for where, register in given)
    return tuple((where, key) for where, key in keys if isinstance(key, str))


def _bind(function: Function, body: Body, args: list[Values], site: Site) -> Values:
    flow = site.flow
    flow.add_edge(site.place, body, site.line, site.doubt or function.doubt, function.needs)
    flow.callers[body].append(Caller(site, function.receiver is not None, flow.stage))
    for position, value in enumerate(args):
        if value is not None and (position or not body.header.takes_self):
            flow.into(value, functions.parameter(flow, body, position))
    for name, value in site.keywords:
        if name == ir.STAR:
            is_only = sum(key == ir.STAR for key, _ in site.keywords) == 1
            flow.each(value, partial(_spread, flow, body, len(args), is_only))
        elif name == ir.DOUBLE_STAR:
            flow.each(value, partial(_spread_keywords, flow, body, len(args)))
        elif value is not None:
            flow.into(value, functions.parameter(flow, body, name))
    functions.called(flow, body, len(args), tuple([name for name, _ in site.keywords]))
    return functions.result(flow, body)


@rule
def _spread(flow: Flow, body: Body, taken: int, in_order: bool, sequence: AbstractValue) -> None:
    frame = functions.frame_of(flow, body)
    site = frame.site_at(frame.code.line)
    for position in range(taken, functions.signature(frame.code)[1]):
        flow.into(
            collections.iterate(sequence, site, position - taken if in_order else None),
            frame.params[position],
        )
    if rest := frame.rest.get(ir.STAR):
        containers.put(flow, rest, ANY_KEY, collections.iterate(sequence, site))


@rule
def _spread_keywords(flow: Flow, body: Body, taken: int, mapping: AbstractValue) -> None:
    frame = functions.frame_of(flow, body)
    if not isinstance(mapping, Container):
        flow.escape(mapping)
    names, positional = functions.signature(frame.code)
    for name, position in names.items():
        if position >= min(taken, positional):
            flow.into(_entry(flow, mapping, name), frame.params[position])
    if (rest := frame.rest.get(ir.DOUBLE_STAR)) and rest != mapping:
        containers.put(flow, rest, ANY_KEY, _entry(flow, mapping, ANY_KEY))


def _entry(flow: Flow, mapping: AbstractValue, key: object) -> Values:
    return containers.at(flow, mapping, key) if isinstance(mapping, Container) else UNKNOWN


def construct(reference: ClassObject, site: Site) -> Values:
    flow, cls, doubt = site.flow, reference.cls, site.doubt or reference.doubt
    flow.add_edge(site.place, cls, site.line, doubt, reference.needs)
    if flow.program.project.config.guards:
        check_guard(cls.name, site)
    classes.build(flow, cls)
    instance = Instance(cls)
    if cls.is_enum:
        return instance
    if reference.needs or reference.doubt:
        site = replace(site, doubt=doubt, targets={})
    made: Values = None
    if definer := cls.definer("__new__"):
        with_class = site.derive(reference, *site.args, keywords=site.keywords)
        made = call(classes.member(flow, definer, "__new__"), with_class)
    _initialise(instance, site)
    return flow.union(instance, made, classes.descendants(flow, cls) if cls.is_metaclass else None)


def _initialise(instance: Instance, site: Site) -> None:
    cls = instance.cls
    definer = cls.definer("__init__")
    if definer or not instance.exact:
        call(classes.view(site.flow, instance, "__init__"), site)
    made_by = next((each for each in cls.mro if each is definer or each.decorators), None)
    if cls.is_record and (cls.is_model or definer is None or made_by is not definer):
        _fill_record(instance, site)
    elif definer is None and cls.inherits_state:
        site.flow.call_unknown(site)


def _fill_record(instance: Instance, site: Site) -> None:
    flow, cls = site.flow, instance.cls
    flow.callers[cls].append(Caller(site, 0, flow.stage))
    owners = cls.record_fields()

    def fill(name: str, value: Values) -> None:
        flow.into(value, classes.field_of(flow, owners[name], name))

    def spread(mapping: AbstractValue) -> None:
        for name in owners:
            fill(name, _entry(flow, mapping, name))

    for name, value in zip(owners, site.args, strict=False):
        fill(name, value)
    for key, value in site.keywords:
        if key == ir.DOUBLE_STAR:
            flow.each(value, spread)
        elif key == ir.STAR:
            for name in list(owners)[len(site.args) :]:
                fill(name, collections.iterate(value, site))
        elif key in owners:
            fill(key, value)
        else:
            flow.escape(value)
    if cls.is_model:  # Validation turns dicts into the declared models.
        escapes.build_fields(flow, cls)
    for hook in filter(cls.definer, ("__post_init__", "__attrs_post_init__")):
        call(classes.view(flow, instance, hook), site.derive(keywords=[(ir.STAR, UNKNOWN)]))


def replace_fields(target: Values, site: Site) -> None:
    """`dataclasses.replace(target, name=value)` and its relatives, as assignments."""
    flow, registers = site.flow, dict(site.call.keywords) if site.call else {}
    for name, value in site.keywords:
        if name in (ir.DOUBLE_STAR, "update"):
            flow.escape(value)
            flow.each(target, partial(open_fields, flow))
        else:
            flow.each(
                target, partial(flow.store, name=name, value=value, site=site, register=registers.get(name))
            )


def open_fields(flow: Flow, value: AbstractValue) -> None:
    """Any attribute of the object may be assigned anything."""
    value = value.instance if isinstance(value, TypeOf) else value
    if isinstance(value, Instance | ClassObject):
        mark(flow, value.cls, "open")
    elif isinstance(value, ModuleObject):
        mark(flow, value.module, "open")
    elif value is UNKNOWN or value is NAMESPACE:
        mark(flow, PROGRAM, "unknown objects are open" if value is UNKNOWN else "parsed arguments are open")


def enter(manager: AbstractValue, site: Site, text: str, is_async: bool) -> Values:
    """`with manager:`, which is a scope guard if the manager is the project's own."""
    flow = site.flow
    opens, closes = ("__aenter__", "__aexit__") if is_async else ("__enter__", "__exit__")
    if isinstance(manager, Container) and manager.is_manager and manager.origin.body:
        _scope_guard(site, text, manager.origin.body)
        return containers.elements(flow, manager)
    if not isinstance(manager, Instance):
        for name in (opens, closes) if manager is UNKNOWN else ():
            escapes.match_by_name(name, site)
        return manager if isinstance(manager, Container) else UNKNOWN

    def on_method(_: Function) -> None:
        if flow.first_time(site, manager):
            _scope_guard(site, text, manager.cls)

    for name in (opens, closes):
        flow.each_of(classes.view(flow, manager, name), Function, on_method)
    call_special(manager, closes, site, UNKNOWN, UNKNOWN, UNKNOWN)
    if manager.exact and not manager.cls.definer(opens):  # `closing(x)`, or an inherited `__enter__`
        return flow.union(manager, call_special(manager, "close", site), UNKNOWN)
    return call_special(manager, opens, site)


def _scope_guard(site: Site, text: str, manager: Body | Class) -> None:
    if manager.home.role is Role.TEST and site.frame.module.role is not Role.TEST:
        return  # A test's fake stands in for a library's manager.
    site.flow.guards.append(("scope", site.place, site.line, site.line, text, (manager,), site.flow.stage))


def _scope_decorator(manager: AbstractValue, site: Site) -> Values:
    """A context manager that decorates a function is entered whenever that function runs."""

    def wrap(function: Function) -> None:
        inside = Site(site.flow, site.frame, 0, site.line, origin=function.body)
        run = partial(enter, manager, inside, "a decorating context manager", False)
        when_marked(site.flow, function.body, "started", run)

    site.flow.each_of(site.arg(0), Function, wrap)
    return site.arg(0)


def decorate(decorator: Values, target: Values, site: Site) -> Values:
    flow = site.flow

    def apply(value: AbstractValue) -> Values:
        if isinstance(value, Container) and value.is_manager:
            site.targets[value] = flow.stage
            return _scope_decorator(value, site)
        return _call(value, site)

    result = flow.map(decorator, apply)
    if type(result) is PointsToSet or result is None:
        flow.into(result, result := PointsToSet())
        flow.decorations.append((site, result))
    # A class keeps its name whatever a decorator makes of it.
    return flow.union(result, target) if isinstance(target, ClassObject) else result


def give_up_decorations(flow: Flow) -> None:
    """A decorator that nothing was found for is taken to be a library's."""
    decorations, flow.decorations = flow.decorations, []
    for site, result in decorations:
        if not site.targets:
            flow.into(handoff.leave(site, trusted=False), result)


def give_up_calls(flow: Flow) -> None:
    """The callee came from somewhere that the analysis lost, or the call can never run."""
    unresolved, flow.unresolved = flow.unresolved, []
    for site in unresolved:
        if not site.targets:
            if site.call and site.call.method:
                escapes.match_by_name(site.call.method, site)
            handoff.leave(site, trusted=False)


def add_refusals(frame: Frame) -> None:
    """`if bad: die(...)` is a refusal only if all that it calls always refuses."""
    for refusal, lines in zip(frame.code.refusals, frame.code.positions.refusals, strict=True):
        targets = site.targets if refusal.call is not None and (site := frame.sites.get(refusal.call)) else {}
        refuses = all(isinstance(each, Function) and each.body.header.always_refuses for each in targets)
        if refusal.call is None or (targets and refuses):
            frame.flow.guards.append(
                ("refusal", frame.place(refusal.arm), *lines, refusal.text, (), Stage.PRODUCTION)
            )
