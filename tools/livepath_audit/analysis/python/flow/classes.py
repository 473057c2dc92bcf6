"""Which classes get built, and what an attribute of an instance can be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue, Home
from livepath_audit.analysis.python.engine.partition import (
    NARROW,
    UNLIMITED,
    WIDE,
    PointsToSet,
    Values,
    rule,
    shared,
)
from livepath_audit.analysis.python.flow import types
from livepath_audit.analysis.python.flow.state import Flow, Frame, Site, home_of
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Descriptor,
    Function,
    Instance,
    Note,
    Returns,
    TypeOf,
    subtypes,
)
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.places import OWN_LINE, Token

# Every pair of them is joined.
_MOST_COMBINED = 40


@dataclass(slots=True)
class _Hierarchy:
    """What the home of a class knows of the classes below it."""

    # The built ones, which are what `subtypes(cls)` stands for, and its attributes that were asked for.
    built: list[Class] = field(default_factory=list)
    views: dict[str, PointsToSet] = field(default_factory=dict)
    # Names that were asked for, and that no built class has inherited from here yet.
    awaited: dict[str, None] = field(default_factory=dict)
    # For `super()`: what follows the class in each built class's order, and the names asked for.
    tails: dict[tuple[Class, ...], None] = field(default_factory=dict)
    super_views: dict[str, PointsToSet] = field(default_factory=dict)


def _hierarchy(flow: Flow, cls: Class) -> _Hierarchy:
    known: _Hierarchy = flow.remember(cls, _Hierarchy)
    return known


def define(cls: Class, frame: Frame) -> None:
    """The class statement has run in this frame."""
    flow = frame.flow
    flow.class_frames.setdefault(cls, []).append(frame)
    for name, sources in flow.definitions[cls.key][0].members.items():
        if (target := flow.memo.get((member, cls, name))) is not None:
            for source in sources:
                flow.into(frame.held[source.register], target)


@shared
def member(flow: Flow, cls: Class, name: str) -> Values:
    """What the class body, or an assignment to the class, binds to a name."""
    definition, code = flow.definitions[cls.key]
    sources, frames = definition.members.get(name, ()), flow.class_frames.get(cls, ())
    found = [frame.held[source.register] for frame in frames for source in sources]
    if len(found) == 1 and code.kind == "module" and name not in flow.index.assigned:
        return found[0]
    target = PointsToSet()
    for each in found:
        flow.into(each, target)
    return target


@shared
def match_arguments(flow: Flow, cls: Class) -> Values:
    """A note of the attributes that a class pattern reads by position, or UNKNOWN."""
    definition, code = flow.definitions[cls.key]
    if not (sources := definition.members.get("__match_args__")):
        return Note(tuple(cls.record_fields())) if cls.is_record else UNKNOWN
    listed = code.ops[sources[-1].register]
    return Note(tuple(map(str, code.literals(listed.elements)))) if type(listed) is ir.Build else UNKNOWN


def literal_attribute(flow: Flow, cls: Class, name: str) -> Values:
    """A note of the string that an attribute of a class always is, or UNKNOWN."""
    if name in flow.index.assigned or cls.metaclass or cls.home.is_outlined:
        return UNKNOWN
    if name == "__name__":
        return Note(cls.short_name.rpartition(".")[2])
    definer = cls.definer(name)
    return _literal_member(flow, definer, name) if definer and not definer.home.is_outlined else UNKNOWN


@shared
def _literal_member(flow: Flow, cls: Class, name: str) -> Values:
    definition, code = flow.definitions[cls.key]
    sources = definition.members[name]
    literals = code.literals((sources[0].register,)) if len(sources) == 1 else []
    return Note(literals[0]) if literals and isinstance(literals[0], str) else UNKNOWN


def has_field(flow: Flow, cls: Class, name: str) -> bool:
    """Whether anything assigns a name that the class declares. Most names are only methods."""
    return cls.has_field(name) or name in flow.index.assigned


@shared
def field_of(flow: Flow, cls: Class, name: str) -> PointsToSet:
    return types.declared(flow, flow.definitions[cls.key][0].annotations.get(name), NARROW)


def loose_field(flow: Flow, name: str) -> PointsToSet:
    """What is assigned to this attribute of objects whose class does not declare it."""
    return _loose_field(flow, home_of(name), name)


@shared
def _loose_field(flow: Flow, home: Home, name: str) -> PointsToSet:
    field = PointsToSet()
    if name in flow.index.outlined_writes:
        flow.into(UNKNOWN, field)
    if name in flow.index.outlined_uses:
        flow.escape(field)
    return field


@shared
def descendants(flow: Flow, cls: Class) -> PointsToSet:
    """The classes that are defined below a class or, for a metaclass, with it."""
    flow.into(UNKNOWN if flow.program.is_large else None, found := PointsToSet(WIDE))
    return found


@shared
def bound_member(flow: Flow, cls: Class, name: str) -> Values:
    """A member as an instance sees it."""
    if cls.is_enum and flow.index.is_enum_member(cls, name):
        return Instance(cls)
    return flow.map(member(flow, cls, name), partial(_bind, flow, cls))


def _bind(flow: Flow, cls: Class, value: AbstractValue) -> Values:
    if isinstance(value, Function) and value.receiver is None:
        borrow(flow, value, cls)
        return replace(value, receiver=subtypes(cls), needs=(*value.needs, cls), is_taken=False)
    if isinstance(value, Descriptor) and value.kind != "class":
        if value.kind == "static":
            return flow.inside(value.inner)
        token = Token(flow.home, None, (cls, value))
        bind = partial(flow.map, flow.inside(value.inner), partial(_bind, flow, cls))
        return Descriptor(value.kind, flow.export(flow.remember(token, bind), token))
    if isinstance(value, Instance) and value.cls.definer("__get__"):
        return Descriptor("object", value)
    return value


def borrow(flow: Flow, function: Function, cls: Class) -> None:
    """A method that is used on another class makes that class one of those that its `self` can be."""
    if (
        function.body.header.takes_self
        and (owner := flow.index.owner(function.body))
        and owner not in cls.mro
    ):
        flow.add_edge(cls, owner, OWN_LINE)
        _admit(flow, owner, cls)


def combine(flow: Flow, bases: Values) -> None:
    """A class is made at run time from some of these, so the `self` of each may have the others' members."""
    seen: list[Class] = []

    def add(base: ClassObject) -> None:
        for other in seen[:_MOST_COMBINED]:
            for first, second in ((base.cls, other), (other, base.cls)):
                for ancestor in (each for each in first.mro if each not in second.lineage):
                    _admit(flow, ancestor, second)
                    _add_tail(flow, ancestor, tuple(each for each in second.mro if each not in first.lineage))
        seen.append(base.cls)

    flow.each_of(bases, ClassObject, add)


def view(flow: Flow, instance: Instance, name: str) -> Values:
    """Everything that an attribute of an instance can be, with descriptors not yet applied."""
    cls = instance.cls
    if not instance.exact or cls.declarer(name):
        return _view(flow, cls, instance.exact, name)
    # Where values are mixed, most receivers lack the attribute. The index can tell that without a message.
    loose = loose_field(flow, name) if name in flow.index.assigned else None
    missing = _missing(flow, cls, name)
    return loose if missing is None else flow.union(loose, missing)


@shared
def _view(flow: Flow, cls: Class, exact: bool, name: str) -> PointsToSet:
    target = PointsToSet(WIDE)
    if name in flow.index.assigned:
        flow.into(loose_field(flow, name), target)
    if exact:
        _link(flow, cls, name, target)
        return target
    if cls.has_outlined_subclasses:
        flow.into(UNKNOWN, target)
    hierarchy = _hierarchy(flow, cls)
    hierarchy.views[name], hierarchy.awaited[name] = target, None
    for built in hierarchy.built:
        differs = cls not in built.lineage or any(each.declares(name) for each in _beyond(built, cls))
        _offer(flow, cls, built, name, differs)
    return target


def _beyond(built: Class, ancestor: Class) -> list[Class]:
    """The classes through which it may differ from an ancestor."""
    return [each for each in built.mro if each not in ancestor.lineage]


def _offer(flow: Flow, cls: Class, built: Class, name: str, differs: bool) -> None:
    hierarchy = _hierarchy(flow, cls)
    if differs:
        _link(flow, built, name, hierarchy.views[name])
    elif name in hierarchy.awaited or len(built.outside) > len(cls.outside):
        hierarchy.awaited.pop(name, None)
        _link(flow, built, name, hierarchy.views[name])


def _link(flow: Flow, cls: Class, name: str, target: PointsToSet) -> None:
    declarers = [each for each in cls.mro if each.declares(name)]
    for each in declarers:
        if has_field(flow, each, name) and flow.first_time(target, each):
            flow.into(field_of(flow, each, name), target)
    if definer := cls.definer(name):
        if flow.first_time(definer, target):
            flow.into(bound_member(flow, definer, name), target)
    elif not declarers:
        flow.into(_missing(flow, cls, name), target)
    elif cls.inherits_state and not cls.is_record:
        # A bare annotation may describe what a library's base provides, such as a model's reverse relation.
        for each in declarers:
            if each.only_annotates(name):
                flow.into(UNKNOWN, field_of(flow, each, name))


def _missing(flow: Flow, cls: Class, name: str) -> Values:
    """An attribute that no class of the tree declares for an instance."""
    found: Values = None
    if cls.is_layer and name == "__call__":
        found = view(flow, Instance(cls), cls.forward)
    elif (cls.is_layer and name in cls.known.returns_self) or name in cls.known.copiers:
        found = Returns(Instance(cls))
    elif cls.inherits_state:
        found = UNKNOWN
    if name[:2] != "__" and (fallback := cls.definer("__getattr__")):
        return flow.union(_fallback(flow, fallback), found)
    return found


@shared
def _fallback(flow: Flow, cls: Class) -> Values:
    inner = flow.export(bound_member(flow, cls, "__getattr__"), Token(flow.home, None, cls))
    return Descriptor("missing", inner)


@shared
def super_view(flow: Flow, cls: Class, name: str) -> PointsToSet:
    hierarchy = _hierarchy(flow, cls)
    target = hierarchy.super_views[name] = PointsToSet(WIDE)
    hierarchy.tails.setdefault(tuple(cls.mro[1:]))
    for tail in hierarchy.tails:
        _link_super(flow, cls, tail, name, target)
    return target


def _link_super(flow: Flow, cls: Class, tail: tuple[Class, ...], name: str, target: PointsToSet) -> None:
    if definer := next((each for each in tail if each.defines(name)), None):
        flow.into(bound_member(flow, definer, name), target)
    elif cls.inherits_state or any(each.inherits_state for each in tail):
        flow.into(UNKNOWN, target)


@rule
def build(flow: Flow, cls: Class) -> None:
    """An instance of exactly this class can exist from now on."""
    for position, ancestor in enumerate(cls.mro):
        _admit(flow, ancestor, cls)
        if (tail := cls.mro[position + 1 :]) != ancestor.mro[1:]:
            _add_tail(flow, ancestor, tuple(tail))
    for protocol in flow.index.all_protocols():
        required = protocol.members()
        if required and protocol not in cls.lineage and all(map(cls.declarer, required)):
            flow.add_edge(cls, protocol, OWN_LINE)
            _admit(flow, protocol, cls)
    flow.on_build(cls)


@rule
def _add_tail(flow: Flow, cls: Class, tail: tuple[Class, ...]) -> None:
    hierarchy = _hierarchy(flow, cls)
    hierarchy.tails[tail] = None
    for name, target in list(hierarchy.super_views.items()):
        _link_super(flow, cls, tail, name, target)


@rule
def _admit(flow: Flow, cls: Class, built: Class) -> None:
    """Make `built` one of the classes that `subtypes(cls)` stands for."""
    hierarchy, is_below = _hierarchy(flow, cls), cls in built.lineage
    if is_below and flow.first_time(cls, "has its base edges"):
        for base in cls.bases:
            flow.add_edge(cls, base, OWN_LINE, stage=Stage.PRODUCTION)
    hierarchy.built.append(built)
    flow.into(Instance(built), built_instances(flow, cls))
    if views := hierarchy.views:
        own = {name: None for each in _beyond(built, cls) for name in each.names() if name in views}
        inherits_less = is_below and len(built.outside) <= len(cls.outside)
        for name in {**hierarchy.awaited, **own} if inherits_less else list(views):
            _offer(flow, cls, built, name, name in own or not is_below)


@shared
def built_instances(flow: Flow, cls: Class) -> PointsToSet:
    """The exact instances that `subtypes(cls)` stands for."""
    return PointsToSet(UNLIMITED)


def each_built(flow: Flow, cls: Class, listener: Callable[[Class], object]) -> None:
    flow.each_of(built_instances(flow, cls), Instance, lambda instance: listener(instance.cls))


def class_of(value: AbstractValue) -> AbstractValue:
    if isinstance(value, Instance):
        return ClassObject(value.cls) if value.exact else TypeOf(value)
    return value if isinstance(value, ClassObject | TypeOf) else UNKNOWN


def call_special(value: AbstractValue, name: str, site: Site, *args: Values) -> Values:
    """Call a dunder method on the program's behalf."""
    flow = site.flow
    if not isinstance(value, Instance):
        return UNKNOWN
    if name not in flow.index.member_names and not value.cls.inherits_state:
        return None
    return flow.call(view(flow, value, name), site.derive(*args))


def call_class_hook(cls: Class, name: str, site: Site, *args: Values, after: int = 0) -> Values:
    """Call a method that takes the class first, whether or not it is declared a class method."""
    if (definer := cls.definer(name, after)) is None:
        return None
    hook = site.derive(ClassObject(cls), *args, keywords=[("**", UNKNOWN)])
    return site.flow.call(member(site.flow, definer, name), hook)
