"""What libraries do with what the tree hands them: arguments, decorated functions and subclasses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from livepath_audit.analysis.python import ir, stdlib
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue, Marker, constant
from livepath_audit.analysis.python.engine.partition import PointsToSet, Values, rule
from livepath_audit.analysis.python.flow import classes, containers, escapes, native, types
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.escapes import HANDED_ON, ON_CREATION
from livepath_audit.analysis.python.flow.state import Flow, Site, mark
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Container,
    Descriptor,
    Function,
    Instance,
    Model,
    Partial,
    Router,
)
from livepath_audit.analysis.python.hierarchy import DYNAMIC_BASE, Class, is_dunder
from livepath_audit.analysis.python.library import Base
from livepath_audit.analysis.python.places import OWN_LINE, Body, Place

# Dunder methods whose every use is followed, unless the object escapes.
_FOLLOWED = frozenset({"__call__", "__enter__", "__exit__", "__aenter__", "__aexit__"})
# How libraries name the methods that they look for on an object: with one word, or with such a part.
_HOOK_NAME = re.compile(
    r"^[^_]*$|^[A-Z_]+$|^(on|before|after|pre|post|process|handle|visit|leave|depart|get|set|is|has|to|as|from|do|validate"
    r"|resolve|pytest)_|(^|_)(hook|callback|handler|listener|start(ed)?|begin|end|done|received|made|lost)(_|$)"
)


def effect(function: Callable[[Any, Site], Values]) -> Callable[[Any, Site], Values]:
    """Lets a function be the effect of a `Model`."""
    return constant(f"{function.__module__}.{function.__name__}", function)


def leave(site: Site, trusted: bool, foreign: bool = False) -> Values:
    """Hand every argument to a callee outside the tree. A `trusted` one surely calls what it is given.

    What decorates a function still stands for that function.
    """
    flow = site.flow
    foreign = foreign or (site.decorating and not trusted)
    if foreign:
        _read_named_attributes(site)
    for argument in site.arguments():
        if type(argument) is PointsToSet and not (trusted or foreign or site.decorating):
            flow.escape(argument)
        elif not isinstance(argument, Marker):
            flow.each(argument, lambda value: hand_over(value, site, trusted, foreign))
    if site.decorating:
        flow.each_of(site.arg(0), Function, lambda each: mark(flow, each.body, "unknown decorator"))
        return site.arg(0)
    return Model(register_callback, False) if trusted and makes_decorator(site) else UNKNOWN


def _read_named_attributes(site: Site) -> None:
    """As in a serializer's `CharField(source="owner.name")`."""
    keywords, naming = site.call.keywords if site.call else (), site.flow.index.known.attribute_keywords
    for text in site.frame.code.literals(tuple(at for key, at in keywords if key in naming)):
        for name in str(text).split("."):
            escapes.match_by_name(name, site)


def makes_decorator(site: Site) -> bool:
    """Whether a call's result is called in its turn."""
    ops = site.frame.code.ops

    def called() -> set[int]:
        decorators = [op.decorator for op in ops if type(op) is ir.Decorate]
        callees = [op.callee for op in ops if type(op) is ir.Call and op.method is None]
        return {id(ops[register]) for register in (*decorators, *callees)}

    return site.call is not None and id(site.call) in site.flow.remember((leave, site.frame.code), called)


def hand_over(value: AbstractValue, site: Site, trusted: bool, foreign: bool = False) -> None:
    """An argument of a call that leaves the tree. A `foreign` library may call an object's methods."""
    flow = site.flow
    if isinstance(value, Function | ClassObject | Descriptor):
        escapes.enter(flow, value, site.place, site.line, site.doubt or ("" if trusted else HANDED_ON))
    elif isinstance(value, Router):
        flow.add_edge(site.place, value.included, site.line)
    else:
        is_wrapper = isinstance(value, Container | Partial) and (trusted or foreign) and site.depth < 3
        if is_wrapper and flow.first_time(value, site.frame, site.line):
            deeper = site.derive()
            flow.each(_wrapped(flow, value), lambda each: hand_over(each, deeper, trusted, foreign))
        flow.escape(value)
    if isinstance(value, Instance | ClassObject):
        if foreign:
            expose(flow, value.cls)
        if trusted and (definer := value.cls.definer("__call__")):
            escapes.hook(flow, definer, "__call__", site.place, "")


def _wrapped(flow: Flow, value: Any) -> Values:
    return flow.inside(value.arguments[0]) if isinstance(value, Partial) else containers.elements(flow, value)


@rule
def expose(flow: Flow, cls: Class) -> None:
    """A library gets an object. Public methods that only their namesakes name can only be there for it."""
    if cls.is_frameworks:  # What its framework calls is known.
        return
    if cls.home.is_outlined:  # Each ancestor offers its own methods, once for all its subclasses.
        for base in cls.bases:
            expose(flow, base)
    doubt = "its object is passed to a library"
    members = dict.fromkeys(cls.members(), cls) if cls.home.is_outlined else cls.all_members()
    public = {name: definer for name, definer in members.items() if name[0] != "_"}
    named = {
        name for name in public if name in flow.index.used_attributes and name not in flow.index.super_calls
    }
    methods = [name for name, definer in public.items() if flow.index.methods(definer, name)]
    # A class whose methods the tree mostly calls itself was not written for the library.
    is_own = not cls.home.is_outlined and (cls.is_enum or 2 * len(named.intersection(methods)) > len(methods))
    for name, definer in public.items():
        is_offered = name not in named and not (is_own and name in methods and not _HOOK_NAME.search(name))
        if is_offered or name in cls.known.plugin_methods:
            if cls.home.is_outlined:
                flow.reach(flow.index.methods(definer, name), cls, OWN_LINE, doubt)
            else:
                escapes.hook(flow, definer, name, cls, doubt)


def decorate_with(site: Site, apply: Callable[[Function], Function]) -> Values:
    """A library's decorator does something to each function that it is given, and gives one back."""
    flow = site.flow

    def step(target: AbstractValue) -> Values:
        if isinstance(target, Function):
            return apply(target)
        if isinstance(target, Descriptor):
            flow.each(flow.inside(target.inner), step)
        else:
            hand_over(target, site, trusted=True)
        return target

    return flow.map(site.arg(0), step)


def as_command(flow: Flow, function: Function) -> Function:
    mark(flow, function.body, "command")
    return replace(function, is_command=True)


@effect
def register_callback(is_validator: bool, site: Site) -> Values:
    """A route, hook or validator. The framework calls it, and parses its parameters' models."""
    flow = site.flow

    def register(function: Function) -> Function:
        owner = flow.index.owner(function.body) if is_validator else None
        place: Place = owner or site.place
        escapes.enter(flow, function, place, site.line, site.doubt)
        _parse_parameters(flow, function.body, is_validator)
        return as_command(flow, function) if flow.registers_commands() else function

    return decorate_with(site, register)


@rule
def _parse_parameters(flow: Flow, body: Body, is_validator: bool) -> None:
    code = flow.codes[body.header.key][0]
    for param, line in zip(code.params, code.positions.params, strict=True):
        for cls in types.classes_in(flow, param.annotation, body.home):
            if cls.is_model or (cls.is_record and not is_validator):
                escapes.build_from_outside(flow, cls, body, line, "")


def on_build(flow: Flow, cls: Class) -> None:
    """The interpreter calls dunder methods, and a base class outside the tree calls its hooks."""
    for ancestor in cls.mro:
        _call_dunders(flow, ancestor)
    if cls.inherits_state:
        escapes.make_visible(flow, cls)
    for ancestor in cls.mro if cls.reads_fields else ():
        read_namesakes(flow, ancestor)
    for base in cls.outside:
        native.publish(flow, base, cls, "a Python subclass inherits it")
        if not stdlib.is_inert(base):
            if not (cls.is_layer or cls.is_model or cls.is_enum):
                flow.escape(Instance(cls))
            for ancestor in cls.mro:
                _call_hooks(flow, ancestor, base)


@rule
def read_namesakes(flow: Flow, schema: Class) -> None:
    """A schema's field may be filled from a property of any object that has left the tree."""
    for name in schema.names():
        if name in flow.index.property_names and not flow.index.methods(schema, name):
            flow.add_edge(schema, escapes.junction(flow, name), OWN_LINE)


@rule
def _call_dunders(flow: Flow, cls: Class) -> None:
    for name in filter(is_dunder, cls.special_members()):
        if name not in _FOLLOWED and name not in ON_CREATION:
            keeps = cls.inherits_state or name in ("__await__", "__reversed__")
            escapes.call_implicitly(flow, cls, name, keeps, classes.bound_member(flow, cls, name))


@rule
def _call_hooks(flow: Flow, cls: Class, base: str) -> None:
    for name, doubt in hooks_of(flow, cls, base):
        escapes.hook(flow, cls, name, cls, doubt)
        if not (cls.home.is_outlined or flow.index.methods(cls, name) or stdlib.is_standard(base)):
            _read_option(flow, cls, name, doubt)


def _read_option(flow: Flow, cls: Class, name: str, doubt: str) -> None:
    """A library's base class uses what a class attribute holds, and all of an inner class such as `Meta`."""
    line = flow.definitions[cls.key][0].line
    site = Site(flow, globals_.module_frame(flow), 0, line, doubt=doubt, origin=cls)
    flow.each(classes.member(flow, cls, name), lambda each: hand_over(each, site, not doubt, foreign=True))
    for inner in flow.index.class_member(cls, name):
        if isinstance(inner, Class) and inner.key.startswith(f"{cls.key}."):
            for ancestor in inner.mro:
                _read_options(flow, ancestor, doubt)


@rule
def _read_options(flow: Flow, cls: Class, doubt: str) -> None:
    for name in cls.members() if not cls.home.is_outlined else ():
        _read_option(flow, cls, name, doubt)


def hooks_of(flow: Flow, cls: Class, base: str) -> Iterator[tuple[str, str]]:
    """The methods of a class that a base outside the tree calls, each with the doubt about that."""
    modelled = cls.known.base(base)
    if modelled and modelled.calls is not None:
        yield from _framework_hooks(flow, cls, base, modelled)
        return
    known = (modelled.hooks, ()) if modelled else stdlib.hooks_of(base)
    guess = "a computed base class may call it" if base == DYNAMIC_BASE else f"{base} may call it"
    for name in cls.members():
        is_certain, is_private = name in cls.known.certain_hooks, name[:2] == "__"
        if known is None:
            if is_certain or name[0] != "_" or _looks_like_hook(flow, name, base):
                yield name, "" if is_certain else guess
        elif (name in known[0] or name.startswith(known[1])) and (is_certain or not is_private):
            yield name, ""
        elif not is_private and name in stdlib.names_used_by(base):
            yield name, guess


def _framework_hooks(flow: Flow, cls: Class, base: str, model: Base) -> Iterator[tuple[str, str]]:
    overrides = flow.unit.super_calls if cls.home is flow.home else flow.index.super_calls
    for name in cls.members():
        is_method = flow.index.methods(cls, name)
        if re.fullmatch(model.calls or "", name) or not (is_method or name[0] == "_"):
            yield name, ""
        elif is_dunder(name):
            continue
        elif (
            cls.home.is_outlined
            or re.fullmatch(model.may_call, name)
            or (re.fullmatch(model.may_call, name.lstrip("_")) and _looks_like_hook(flow, name, base))
            or name in overrides
            # A schema's field reads its namesake on a row. Elsewhere, a property may stand for an option.
            or name in (flow.index.field_names if model.is_stored else flow.index.descriptor_names)
        ):
            yield name, f"{base} may call it"


def _looks_like_hook(flow: Flow, name: str, base: str) -> bool:
    """Whether a private method may be there for a base class of which nothing is known."""
    is_unused = name not in flow.index.used_attributes or name in flow.index.super_calls
    return name not in ON_CREATION and (base == DYNAMIC_BASE or is_unused)


def base_reads_fields(cls: Class) -> bool:
    """Whether a base class outside the tree may use what is assigned to an attribute."""
    return not (cls.is_layer or cls.is_model or all(map(stdlib.is_inert, cls.outside)))
