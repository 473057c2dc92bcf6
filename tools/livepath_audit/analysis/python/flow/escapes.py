"""What happens to values that reach code the analysis cannot see, and how they are found again.

An escaped function may be called. An escaped object is *visible*: an attribute of an unknown receiver may be
one of its members. Nothing else is ever matched by name.
"""

from __future__ import annotations

from functools import partial

from livepath_audit.analysis.python import stdlib
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue, Home
from livepath_audit.analysis.python.engine.partition import PointsToSet, Values, rule, shared
from livepath_audit.analysis.python.flow import classes, containers, functions, types
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.state import (
    Flow,
    Frame,
    Site,
    home_of,
    junction_of,
    mark,
    when_marked,
)
from livepath_audit.analysis.python.flow.values import (
    DATA,
    ClassObject,
    Container,
    Descriptor,
    Function,
    Guess,
    Instance,
    Listed,
    Model,
    ModuleObject,
    Partial,
    Returns,
    Router,
    TypeOf,
)
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import OWN_LINE, Body, Junction, Place, body_of

HANDED_ON = "passed to code that the graph cannot follow"
CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "__attrs_post_init__")
ON_CREATION = frozenset({*CONSTRUCTORS, "__init_subclass__", "__class_getitem__"})


def escape(flow: Flow, value: AbstractValue) -> None:
    if isinstance(value, Instance):
        (_escape_instance if value.exact else _escape_subtypes)(flow, value.cls)
    elif isinstance(value, Container):
        _escape_container(flow, value)
    elif isinstance(value, Function):
        _escape_callable(flow, value.needs[-1] if value.needs else value.body, value)
    elif isinstance(value, ClassObject):
        _escape_callable(flow, value.needs[-1] if value.needs else value.cls, value)
    elif isinstance(value, ModuleObject):
        _escape_module(flow, value.module)
    elif isinstance(value, TypeOf):
        escape(flow, value.instance)
    elif isinstance(value, Listed):
        flow.on_listed(value)
    elif isinstance(value, Router):
        flow.add_edge(value.made_at, value.included, OWN_LINE)
    elif isinstance(value, Partial | Descriptor | Returns) and flow.first_time(escape, value):
        if isinstance(value, Partial):
            parts = [*value.arguments, *(each for _, each in value.keywords)]
        else:
            parts = [value.inner if isinstance(value, Descriptor) else value.subject]
        for part in parts:
            flow.escape(flow.inside(part))


def overflow(flow: Flow, value: AbstractValue) -> None:
    """The tree's own code goes on using a value that the analysis has lost, and may fill a container."""
    if isinstance(value, Container) and not value.is_foreign:
        _lose_container(flow, value)
    elif isinstance(value, Guess):
        flow.escape(flow.inside(value.members))
    escape(flow, value)


@rule
def _lose_container(flow: Flow, container: Container) -> None:
    mark(flow, container, "mutated")
    containers.put(flow, container, containers.ANY_KEY, UNKNOWN)


@rule
def _escape_container(flow: Flow, container: Container) -> None:
    mark(flow, container, "escaped")
    flow.escape(containers.elements(flow, container))
    if container.kind == "dict":
        flow.escape(containers.keys(flow, container))


@rule
def _escape_callable(flow: Flow, holder: Place, value: Function | ClassObject) -> None:
    """It may be called from the last place that is known to have had it in hand."""
    if value.needs:
        line = flow.taken_at.get(value, OWN_LINE)
    elif isinstance(value, Function):
        if value.body not in flow.defined_in and (outer := globals_.module_frame(flow)).after_run is not None:
            outer.when_run(partial(_escape_callable.__wrapped__, flow, holder, value))  # type: ignore[attr-defined]
            return
        frame, arm = flow.defined_in[value.body]
        holder, line = frame.place(arm), flow.codes[value.body.header.key][0].line
    else:
        frames = flow.class_frames.get(value.cls)
        holder, line = (
            frames[0].body if frames else body_of(flow.module),
            flow.definitions[value.cls.key][0].line,
        )
    enter(flow, value, holder, line, value.doubt or HANDED_ON)


@rule
def _escape_subtypes(flow: Flow, cls: Class) -> None:
    classes.each_built(flow, cls, partial(_escape_instance, flow))


@rule
def _escape_instance(flow: Flow, cls: Class) -> None:
    make_visible(flow, cls)
    for ancestor in cls.mro:
        for name in ancestor.special_members():
            is_called = name == cls.forward if name in cls.known.forward_methods else name not in ON_CREATION
            if is_called and cls.definer(name) is ancestor:
                hook(flow, ancestor, name, ancestor, "its object is " + HANDED_ON)
    if cls.is_record and cls.inherits_state:  # A named tuple is unpacked without a name.
        escape_fields(flow, Instance(cls))


def escape_fields(flow: Flow, instance: Instance) -> None:
    """An object's `__dict__` is read: its fields escape, and come back as unknown values."""
    for ancestor in instance.cls.mro:
        _escape_own_fields(flow, ancestor)
    if not instance.exact:
        _escape_fields_below(flow, instance.cls)


@rule
def _escape_fields_below(flow: Flow, cls: Class) -> None:
    classes.each_built(flow, cls, lambda built: escape_fields(flow, Instance(built)))


@rule
def _escape_own_fields(flow: Flow, cls: Class) -> None:
    for name in cls.names():
        if classes.has_field(flow, cls, name):
            flow.escape(classes.field_of(flow, cls, name))


def enter(flow: Flow, callee: AbstractValue, place: Place, line: int, doubt: str) -> None:
    """Code outside the tree calls this, with arguments that are unknown, and keeps the result."""
    if not flow.first_time(callee, place, doubt):
        return
    if isinstance(callee, Function):
        body, needs = callee.body, callee.needs
        if not needs and body.header.takes_self and (owner := flow.index.owner(body)):
            needs = (owner,)
        flow.add_edge(place, body, line, doubt or callee.doubt, needs)
        if callee.receiver is not None and not body.header.takes_self:
            flow.into(callee.receiver, functions.parameter(flow, body, 0))
        call_from_outside(flow, body, True)
    elif isinstance(callee, ClassObject):
        build_from_outside(flow, callee.cls, place, line, doubt or callee.doubt)
        if callee.cls.is_metaclass:
            flow.escape(classes.descendants(flow, callee.cls))
    elif isinstance(callee, Descriptor | Guess):
        inside = flow.inside(callee.members if isinstance(callee, Guess) else callee.inner)
        flow.each(inside, lambda inner: enter(flow, inner, place, line, doubt))
    else:
        flow.escape(callee)


@rule
def call_from_outside(flow: Flow, body: Body, keeps_result: bool) -> None:
    frame = functions.frame_of(flow, body)
    if keeps_result:
        flow.escape(frame.result)
    if frame.opened is None:
        frame.opened = flow.stage
        frame.when_run(partial(_open, frame))


def _open(frame: Frame) -> None:
    flow = frame.flow
    if frame.code.decorators:
        flow.on_open(frame)
    functions.pass_unknown(frame)
    for position, param in enumerate(frame.code.params if frame.code.decorators else ()):
        # The framework behind a decorator may parse the model that a parameter declares.
        for cls in types.classes_in(flow, param.annotation, frame.module):
            if cls.is_model:
                line = frame.code.positions.params[position]
                build_from_outside(flow, cls, frame.body, line, HANDED_ON, "parsed")
            elif cls.validates_itself or may_be_schema(cls):
                build_from_outside(flow, cls, frame.body, frame.code.positions.params[position], HANDED_ON)


def may_be_schema(cls: Class) -> bool:
    """Whether it declares fields for a library of which nothing is known, which may build it from them."""
    is_unknown = (not (stdlib.is_standard(base) or cls.known.base(base)) for base in cls.outside)
    return any(each.annotations() for each in cls.mro) and any(is_unknown)


@rule
def _build_declared(flow: Flow, schema: Class) -> None:
    for annotation in schema.annotations().values():
        for nested in filter(may_be_schema, types.classes_in(flow, annotation, schema.home)):
            build_from_outside(flow, nested, schema, OWN_LINE, "named in a schema's annotation")


def build_from_outside(
    flow: Flow, cls: Class, place: Place, line: int, doubt: str, how: str = "outside"
) -> None:
    """`how` says who builds it, which decides what its fields hold. It becomes a mark of the class."""
    flow.add_edge(place, cls, line, doubt)
    if not cls.home.is_outlined:
        construct_outside(flow, cls, how)


@rule
def construct_outside(flow: Flow, cls: Class, how: str) -> None:
    mark(flow, cls, how)
    classes.build(flow, cls)
    if how == "outside":
        escape(flow, Instance(cls))
    for name in CONSTRUCTORS:
        if definer := cls.definer(name):
            hook(flow, definer, name, cls, "")
    if cls.is_record:
        build_fields(flow, cls)
    elif may_be_schema(cls):
        for ancestor in cls.mro:
            _build_declared(flow, ancestor)


@rule
def build_fields(flow: Flow, cls: Class) -> None:
    """A record that is parsed from data builds the records that its fields declare."""
    how = "outside" if (cls, "outside") in flow.marks else "parsed"
    for name, owner in cls.record_fields().items():
        _build_field(flow, owner, name, owner if owner.is_prolific else cls, how)


@rule
def _build_field(flow: Flow, owner: Class, name: str, builder: Class, how: str) -> None:
    flow.into(UNKNOWN, classes.field_of(flow, owner, name))
    for nested in types.classes_in(flow, owner.annotations()[name], owner.home):
        if nested.is_record:
            build_from_outside(flow, nested, builder, OWN_LINE, "", how)
        elif nested.validates_itself:
            build_from_outside(flow, nested, builder, OWN_LINE, "")


def hook(flow: Flow, definer: Class, name: str, place: Place, doubt: str) -> None:
    """Code outside the tree calls a method once `place` is reached."""

    def call(member: AbstractValue) -> None:
        if isinstance(member, Function | Descriptor):
            enter(flow, member, place, OWN_LINE, doubt)
        else:
            flow.escape(member)

    if flow.first_time(definer, name, place, doubt):
        flow.each(classes.bound_member(flow, definer, name), call)


def call_implicitly(flow: Flow, holder: Place, name: str, keeps_result: bool, methods: Values) -> None:
    """Python itself may call a dunder method. While the object stays in sight, so does what it returns."""

    def call(method: Function) -> None:
        flow.add_edge(holder, method.body, OWN_LINE, f"Python may call {name}")
        call_from_outside(flow, method.body, keeps_result)

    flow.each_of(methods, Function, call)


def make_visible(flow: Flow, cls: Class) -> None:
    """From now on, an attribute of an unknown receiver may be one of this class's."""
    for ancestor in cls.mro:
        _show_members(flow, ancestor)


@rule
def _show_members(flow: Flow, cls: Class) -> None:
    mark(flow, cls, "visible")
    for name in cls.names():
        if classes.has_field(flow, cls, name) or name not in ("__init__", "__new__"):
            flow.each(_wanted(flow, name), partial(_match_member, flow, cls, name))


@rule
def _escape_module(flow: Flow, module: Module) -> None:
    globals_.load(flow, module)
    mark(flow, module, "escaped")
    for name in dict.fromkeys((*flow.index.global_names(module), *flow.index.modules.children(module))):
        wanted = DATA if flow.program.is_large else _wanted(flow, name)
        flow.each(wanted, partial(_match_global, flow, module, name))


def _wanted(flow: Flow, name: str) -> Values:
    return DATA if name in flow.index.outlined_uses else _is_wanted(flow, home_of(name), name)


@shared
def _is_wanted(flow: Flow, home: Home, name: str) -> PointsToSet:
    """Holds something once this attribute of an unknown receiver is used."""
    return PointsToSet()


@rule
def _want(flow: Flow, home: Home, name: str) -> None:
    flow.into(DATA, _is_wanted(flow, home, name))
    if name in flow.index.assigned:
        flow.escape(classes.loose_field(flow, name))
    for symbol in flow.program.native_names.get(name, ()):
        flow.add_edge(junction_of(name), symbol, 0, f"matched by the name {name}")


def junction(flow: Flow, name: str) -> Junction:
    """Like `junction_of`, and has the visible members with this name joined to it."""
    _want(flow, home_of(name), name)
    return junction_of(name)


def match_by_name(name: str, site: Site) -> None:
    if name in site.flow.index.member_names:
        site.flow.add_edge(site.place, junction(site.flow, name), site.line)


def _match_member(flow: Flow, cls: Class, name: str, _: AbstractValue) -> None:
    if classes.has_field(flow, cls, name):
        flow.escape(classes.field_of(flow, cls, name))
    if cls.defines(name) and name not in ("__init__", "__new__"):
        flow.each(classes.bound_member(flow, cls, name), partial(_match, flow, name))


def _match_global(flow: Flow, module: Module, name: str, _: AbstractValue) -> None:
    if child := flow.index.modules.child(module, name):
        show = partial(_escape_module, flow, child)
        if child.has_file and not flow.program.is_large:
            when_marked(flow, body_of(child), "started", show)
        else:
            show()
    if flow.program.is_large:
        found = [each for each in flow.index.origins(module, name) if each is not child]
        flow.reach(found, junction_of(name), 0, f"matched by the name {name}")
    else:
        flow.each(globals_.value_of(flow, module, name), partial(_match, flow, name))


def _match(flow: Flow, name: str, member: AbstractValue) -> None:
    if isinstance(member, Function | Descriptor | ClassObject):
        enter(flow, member, junction_of(name), 0, f"matched by the name {name}")
    elif not isinstance(member, Model | Returns):
        flow.escape(member)
