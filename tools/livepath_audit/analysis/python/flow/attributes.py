"""Reading, assigning and calling attributes."""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from livepath_audit.analysis.python import stdlib
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import WIDE, PointsToSet, Values, rule
from livepath_audit.analysis.python.flow import (
    calls,
    classes,
    collections,
    containers,
    escapes,
    handoff,
    loading,
    native,
    reflection,
    routers,
)
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.classes import call_special, class_of
from livepath_audit.analysis.python.flow.state import PROGRAM, Flow, Site, home_of, when_marked
from livepath_audit.analysis.python.flow.values import (
    CONTEXT,
    DATA,
    FOREIGN,
    NAMESPACE,
    TEXT,
    ClassObject,
    Container,
    Descriptor,
    External,
    Function,
    Guess,
    Instance,
    Listed,
    Model,
    ModuleObject,
    Partial,
    Returns,
    Router,
    Super,
    TypeOf,
)
from livepath_audit.analysis.python.hierarchy import DYNAMIC_BASE, Class
from livepath_audit.analysis.python.modules import Module

_NAMES = frozenset({"__name__", "__qualname__", "__module__", "__doc__", "__file__"})
_UNWRAPS = frozenset({"__wrapped__", "__func__", "__call__", "callback", "main"})


def load(value: AbstractValue, name: str, site: Site) -> Values:
    flow = site.flow
    if name == "__annotations__":
        return reflection.annotations_of(value, site)
    if flow.program.is_large and _may_be_outlined(value):
        escapes.match_by_name(name, site)
    if type(value) is Instance:
        found = _of_instance(value, name, site)
        return (
            flow.union(found, flow.framework_attribute(value, name, site))
            if value.cls.is_frameworks
            else found
        )
    if value is UNKNOWN or value is DATA or value is TEXT:
        if value is not UNKNOWN and name in stdlib.DATA_ATTRIBUTES:
            return DATA
        if name == "__path__":
            loading.on_unknown_path(site)
        escapes.match_by_name(name, site)
        stays_data = value is DATA and name not in flow.index.member_names
        return DATA if stays_data or name in _NAMES else UNKNOWN
    if isinstance(value, External):
        if value.name.rpartition(".")[2] in flow.index.known.proxies:
            return flow.union(load(UNKNOWN, name, site), flow.framework_attribute(value, name, site))
        if value.name.count(".") > 7:  # A loop such as `node = node.parent`.
            return UNKNOWN
        native.on_read(member := External(f"{value.name}.{name}"), site)
        return flow.union(member, _loose(flow, name)) if _may_hold_state(value, flow) else member
    if isinstance(value, ModuleObject):
        return _of_module(value, name, site)
    if name in _NAMES:
        if name == "__module__" and isinstance(value, ClassObject) and site.frame.code.kind == "module":
            handoff.hand_over(
                value, site, trusted=False, foreign=True
            )  # Its dotted path goes into a setting.
        return DATA
    if isinstance(value, Guess):
        return load_all(flow.inside(value.members), name, site)
    if isinstance(value, ClassObject):
        return flow.union(_of_class(value, name, site), _of_stored(value, value.cls, name, site))
    if isinstance(value, Super):
        if value.cls.inherits_state and name[:2] != "__" and not value.cls.definer(name, after=1):
            flow.each_of(flow.inside(value.receiver), ClassObject, lambda each: _inherited(each, name, site))
        return _applied(classes.super_view(flow, value.cls, name), flow.inside(value.receiver), name, site)
    if isinstance(value, TypeOf):
        return flow.union(_of_type(value, name, site), _of_stored(value, value.instance.cls, name, site))
    return flow.union(_loose(flow, name), _of_other(value, name, site))


def _may_hold_state(value: External, flow: Flow) -> bool:
    """Whether the tree may keep things in it, as in a library's `request.app.state`."""
    top, _, rest = value.name.partition(".")
    return bool(rest) and not (stdlib.is_standard(top) or top in flow.index.known.tensor_packages)


def _of_stored(value: AbstractValue, cls: Class, name: str, site: Site) -> Values:
    return site.flow.framework_attribute(value, name, site) if cls.is_stored else None


def _may_be_outlined(value: AbstractValue) -> bool:
    value = value.instance if isinstance(value, TypeOf) else value
    is_inexact = isinstance(value, Super) or (isinstance(value, Instance) and not value.exact)
    return is_inexact and value.cls.has_outlined_subclasses  # type: ignore[attr-defined]


def load_all(source: Values, name: str, site: Site) -> Values:
    return site.flow.map(source, lambda value: load(value, name, site))


def _loose(flow: Flow, name: str) -> Values:
    return classes.loose_field(flow, name) if name in flow.index.assigned else None


def _of_module(value: ModuleObject, name: str, site: Site) -> Values:
    flow, index, module = site.flow, site.flow.index, value.module
    if value.doubt and name in ("__path__", "__file__"):
        return DATA  # One guess does not lead to a whole package of others.
    if value.doubt:
        found = _of_module(ModuleObject(module), name, site)
        return flow.map(found, lambda each: reflection.guessed(each, site, value.doubt))
    child = globals_.load(flow, below, site) if (below := index.modules.child(module, name)) else None
    if module.is_outlined and index.defines(module, name):
        return flow.union(child, _of_outlined(module, name, site))
    if index.defines(module, name):
        return flow.union(child, globals_.value_of(flow, module, name))
    if child:
        return child
    if name == "__dict__":
        return reflection.members_of(value, site)
    if name[:2] == "__":
        loading.on_location(module, name, site.frame)
        return DATA
    others = [globals_.value_of(flow, module, name) if name in index.assigned else None]
    if index.defines(module, "__getattr__"):
        reflection.mention(flow, home_of(name), name)  # The hook is given the name as a string.
        others.append(calls.call(globals_.value_of(flow, module, "__getattr__"), site.derive(TEXT)))
    escapes.match_by_name(name, site)
    return flow.union(*others, External(f"{module.name}.{name}"))


def _of_outlined(module: Module, name: str, site: Site) -> Values:
    found = site.flow.index.origins(module, name)
    if len(found) == 1 and isinstance(found[0], Module | str):
        return External(found[0]) if isinstance(found[0], str) else globals_.load(site.flow, found[0], site)
    site.flow.reach(found, site.place, site.line, site.doubt or "taken from a module that is only outlined")
    for cls in found:
        if isinstance(cls, Class):  # Where it goes is not followed.
            handoff.expose(site.flow, cls)
    return UNKNOWN


def _of_instance(instance: Instance, name: str, site: Site) -> Values:
    flow = site.flow
    if name == "__class__":
        return class_of(instance)
    if name == "__dict__":
        return reflection.fields_of(flow, instance)
    view = classes.view(flow, instance, name)
    # Its computed base, or the class that it changes into, has escaped and may define the name.
    if DYNAMIC_BASE in instance.cls.outside or instance.cls.declarer("__class__"):
        escapes.match_by_name(name, site)
    if name in instance.cls.known.lists_fields and instance.cls.is_layer:
        reflection.fields_of(flow, instance)
    if name not in flow.index.descriptor_names and not instance.cls.definer("__getattr__"):
        return view
    return _applied(view, instance, name, site)


def _applied(view: Values, receiver: Values, name: str, site: Site) -> Values:
    """Run the descriptors among the members that a lookup found."""
    flow = site.flow

    def apply(member: AbstractValue) -> Values:
        if type(member) is not Descriptor:
            return member
        if member.kind == "class":
            return flow.map(receiver, lambda each: _bound_to(flow, member, class_of(each)))
        inner = flow.inside(member.inner)
        if member.kind == "object":
            return flow.map(inner, lambda each: call_special(each, "__get__", site, receiver, UNKNOWN))
        if member.kind == "missing":
            escapes.match_by_name(name, site)
            return flow.union(calls.call(inner, site.derive(TEXT)), UNKNOWN)
        return calls.call(inner, site.derive()) if member.kind == "getter" else None

    return flow.map(view, apply, WIDE)


def _bound_to(flow: Flow, method: Descriptor, cls: AbstractValue) -> Values:
    def bind(function: AbstractValue) -> Values:
        return replace(function, receiver=cls, is_taken=False) if isinstance(function, Function) else function

    return flow.map(flow.inside(method.inner), bind)


def _of_class(reference: ClassObject, name: str, site: Site) -> Values:
    flow, cls = site.flow, reference.cls
    if (definer := cls.definer(name)) is None:
        return flow.union(_loose(flow, name), _missing_on_class(reference, name, site))
    if cls.is_enum and flow.index.is_enum_member(definer, name):
        return Instance(cls)

    def unbound(member: AbstractValue) -> Values:
        if isinstance(member, Descriptor) and member.kind in ("static", "class"):
            inner = (
                flow.inside(member.inner) if member.kind == "static" else _bound_to(flow, member, reference)
            )
            return flow.map(inner, through_reference) if reference.needs or reference.doubt else inner
        if isinstance(member, Instance) and member.cls.definer("__get__"):
            return call_special(member, "__get__", site, None, reference)
        return member

    def through_reference(function: AbstractValue) -> AbstractValue:
        if not isinstance(function, Function):
            return function
        return replace(function, needs=reference.needs, doubt=reference.doubt, is_taken=False)

    return flow.union(_loose(flow, name), flow.map(classes.member(flow, definer, name), unbound))


def _missing_on_class(reference: ClassObject, name: str, site: Site) -> Values:
    flow, cls = site.flow, reference.cls
    if name == "__subclasses__":
        return Returns(containers.holding(site.frame, classes.descendants(flow, cls)))
    if name in ("__mro__", "__bases__", "mro"):
        ancestors = containers.holding(site.frame, flow.union(*map(ClassObject, cls.mro)))
        return Returns(ancestors) if name == "mro" else ancestors
    if name == "__dict__":
        return reflection.members_of(reference, site)
    if name == "__new__":
        return External("builtins.object.__new__")
    if cls.metaclass and (cls.metaclass.declarer(name) or cls.metaclass.definer("__getattr__")):
        return _of_instance(Instance(cls.metaclass), name, site)
    if declarer := cls.declarer(name):
        return classes.member(flow, declarer, name)
    if cls.is_model and name in cls.known.parsers:
        escapes.build_from_outside(flow, cls, site.place, site.line, site.doubt, "parsed")
        return Returns(Instance(cls))
    if cls.inherits_state and name[:2] != "__":
        _inherited(reference, name, site)
    return UNKNOWN


def _inherited(reference: ClassObject, name: str, site: Site) -> None:
    """A library's class method, such as `Function.apply`, may well build the class that inherits it."""
    if not (cls := reference.cls).is_enum:
        handoff.hand_over(reference, site, trusted=name in ("apply", "as_view") or cls.is_frameworks)


def _of_type(value: TypeOf, name: str, site: Site) -> Values:
    flow, cls = site.flow, value.instance.cls
    if name == "__new__":
        return Returns(value.instance)
    if name == "__dict__":
        return reflection.members_of(value, site)
    if name in ("__subclasses__", "__mro__", "__bases__", "mro"):
        return _of_class(ClassObject(cls), name, site)

    def unbind(member: AbstractValue) -> AbstractValue:
        if isinstance(member, Function) and isinstance(member.receiver, Instance):
            return replace(member, receiver=None, is_taken=False)
        return member

    found = flow.map(_applied(classes.view(flow, value.instance, name), value, name, site), unbind)
    from_meta = cls.metaclass and cls.metaclass.declarer(name)
    return flow.union(found, _of_class(ClassObject(cls), name, site)) if from_meta else found


def _of_other(value: AbstractValue, name: str, site: Site) -> Values:
    flow = site.flow
    if (known := flow.framework_attribute(value, name, site)) is not None:
        return known
    if isinstance(value, Router):
        return routers.attribute(value, name, site) or UNKNOWN
    if value is NAMESPACE:
        return reflection.fields_of(flow, value) if name == "__dict__" else UNKNOWN
    if isinstance(value, Function):
        if name in _UNWRAPS:
            return value
        if name in ("__get__", "__self__"):
            return Returns(value) if name == "__get__" else value.receiver
        if name == "__code__" and "FunctionType" in site.frame.code.callee_names():  # A copy is made.
            handoff.hand_over(value, site, trusted=False)
        if value.is_command:  # A command object, whose methods and fields lead to its function.
            handoff.hand_over(value, site, trusted=False)
    elif isinstance(value, Descriptor):
        if name in ("getter", "setter", "deleter"):
            return Model(_add_accessor, name)
        if name in ("fget", "fset", "fdel", "func", "__func__"):
            return flow.inside(value.inner)
    elif isinstance(value, Container | Partial):
        flow.escape(value)
        escapes.match_by_name(name, site)
    return UNKNOWN


@handoff.effect
def _add_accessor(kind: str, site: Site) -> Values:
    return Descriptor(kind, site.export(site.arg(0)))  # type: ignore[arg-type]


def call_method(receiver: AbstractValue, name: str, site: Site) -> Values:
    """`receiver.name(...)`."""
    flow = site.flow
    if receiver is UNKNOWN or receiver is DATA or receiver is TEXT:
        return _call_unknown(receiver, name, site)
    if isinstance(receiver, Listed):
        flow.escape(receiver)
    if receiver is FOREIGN:
        site.targets[receiver] = flow.stage
        return flow.call_unknown(site)
    if isinstance(receiver, Container):
        site.targets[receiver] = flow.stage
        return collections.call_method(receiver, name, site)
    if isinstance(receiver, Super) and name in ("__new__", "__init__", "__setattr__", "__call__"):
        return _call_super(receiver, name, site)
    return calls.call(load(receiver, name, site), site)


def _call_super(receiver: Super, name: str, site: Site) -> Values:
    flow, cls = site.flow, receiver.cls
    if cls.definer(name, after=1):
        found = (
            _of_class(ClassObject(cls.mro[1]), name, site)
            if name == "__new__"
            else load(receiver, name, site)
        )
        return calls.call(found, site)
    site.targets[receiver] = flow.stage
    if cls.is_metaclass and name == "__call__" and not site.frame.code.name.endswith(".__call__"):
        guess = site.derive(*site.args, keywords=site.keywords, doubt="built by its metaclass")
        return calls.call(classes.descendants(flow, cls), guess)
    if cls.is_metaclass and name != "__setattr__":
        return UNKNOWN if name == "__call__" else classes.descendants(flow, cls)
    if name == "__new__":
        return flow.call_external(External("builtins.object.__new__"), site)
    if name == "__setattr__":
        reflection.set_attribute(flow.inside(receiver.receiver), site, first=0)
        return None
    return calls.call(load(receiver, name, site), site)


def _call_unknown(receiver: AbstractValue, name: str, site: Site) -> Values:
    flow = site.flow
    site.targets[receiver] = flow.stage
    is_split = receiver is TEXT and name.endswith(("split", "partition"))
    if is_split and site.call and site.frame.code.literals(site.call.arguments[:1]) in (["."], [":"]):
        return TEXT  # The last parts of a literal such as `"pkg.mod:name"` count as literals themselves.
    if receiver is not UNKNOWN and name in stdlib.DATA_ATTRIBUTES:
        return format_text(site) if name == "format" else DATA
    escapes.match_by_name(name, site)
    result = flow.call_unknown(site)
    return DATA if receiver is DATA and result is UNKNOWN and name not in flow.index.member_names else result


def format_text(site: Site) -> Values:
    """A format string may name attributes of its arguments."""
    when_marked(site.flow, PROGRAM, "has literal templates", partial(show, site))
    return DATA


def show(site: Site) -> Values:
    """The arguments are logged or formatted. That may read an object's attributes, but calls no function."""
    flow = site.flow
    for argument in site.arguments():
        flow.each(
            argument, lambda each: None if isinstance(each, Function | ClassObject) else flow.escape(each)
        )
    return DATA


def use_as_data(site: Site) -> Values:
    """A library's function that gives back plain data."""
    for argument in site.arguments():
        if isinstance(argument, Function):  # `re.sub(pattern, function, text)`
            handoff.hand_over(argument, site, trusted=True)
        else:
            site.flow.escape(argument)
    return site.arg(0) if site.decorating else DATA


def store(target: AbstractValue, name: str, value: Values, site: Site, register: int | None) -> None:
    """`target.name = value`. `register` holds the value in the site's frame, where that is known."""
    flow, holder = site.flow, None
    if name == "__class__":
        flow.each_of(value, ClassObject, partial(_become, site))
    if isinstance(target, TypeOf):
        target = ClassObject(target.instance.cls)
    if isinstance(target, ModuleObject):
        globals_.assign(flow, target.module, name, value)
        flow.note_write(target.module, name, site, register)
        return
    if isinstance(target, Instance | ClassObject) and (holder := target.cls.declarer(name)):
        if classes.has_field(flow, holder, name):
            flow.into(value, classes.field_of(flow, holder, name))
        else:
            flow.escape(value)
        if isinstance(target, ClassObject):
            flow.each(value, partial(_assign_member, flow, holder, name))
    else:
        flow.into(value, classes.loose_field(flow, name))
        is_followed = target is CONTEXT or isinstance(target, Instance | ClassObject | Function)
        # A decorated function may stand for a library's object, which reads what the tree never does.
        is_for_library = isinstance(target, Function) and name not in flow.index.used_attributes
        if name not in flow.index.assigned or not is_followed or is_for_library:
            trusted = isinstance(target, External) and site.flow.index.known.trusts(target.name)
            flow.each(value, lambda each: handoff.hand_over(each, site, trusted))
    flow.note_write(holder, name, site, register)
    if isinstance(target, Instance):
        _assigned_on_instance(target, name, value, site)
    elif target is UNKNOWN and name in flow.index.descriptor_names:
        escapes.match_by_name(name, site)


def _become(site: Site, new: ClassObject) -> None:
    """An object changes its class, so a call on the old class may run a method of the new one."""
    flow, doubt = site.flow, "an object is changed into its class"
    handoff.hand_over(new, site, trusted=False)
    for name, definer in new.cls.all_members().items():
        if name in flow.index.used_attributes:
            escapes.hook(flow, definer, name, new.cls, doubt)


@rule
def _assign_member(flow: Flow, cls: Class, name: str, value: AbstractValue) -> None:
    if type(member := classes.member(flow, cls, name)) is PointsToSet and name in flow.index.assigned:
        flow.into(value, member)
    else:
        flow.escape(value)


def _assigned_on_instance(target: Instance, name: str, value: Values, site: Site) -> None:
    flow, cls = site.flow, target.cls
    if name == "__dict__":
        calls.open_fields(flow, target)
    if name == "__class__" or cls.definer("__setattr__") or handoff.base_reads_fields(cls):
        flow.escape(value)
    if name in flow.index.descriptor_names:
        run_accessor(target, name, "setter", site, value)


def run_accessor(target: AbstractValue, name: str, kind: str, site: Site, *value: Values) -> None:
    """Call the setter or the deleter of a descriptor."""

    def run(member: Descriptor) -> None:
        if member.kind == kind:
            calls.call(site.flow.inside(member.inner), site.derive(*value))
        elif member.kind == "object" and isinstance(member.inner, AbstractValue):
            call_special(member.inner, "__set__" if value else "__delete__", site, target, *value)

    if isinstance(target, Instance):
        site.flow.each_of(classes.view(site.flow, target, name), Descriptor, run)
    elif target is UNKNOWN:
        escapes.match_by_name(name, site)
