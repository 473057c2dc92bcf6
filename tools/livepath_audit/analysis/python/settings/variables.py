"""What globals, class attributes and fields can hold."""

from __future__ import annotations

import re

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir, stdlib
from livepath_audit.analysis.python.engine import entities
from livepath_audit.analysis.python.engine.entities import AbstractValue, Home
from livepath_audit.analysis.python.engine.partition import Values, gather, query, rule, values_of
from livepath_audit.analysis.python.flow import classes
from livepath_audit.analysis.python.flow.state import PROGRAM, Caller, Frame, Site, home_of, marked
from livepath_audit.analysis.python.flow.values import (
    NAMESPACE,
    ClassObject,
    Descriptor,
    Function,
    Instance,
    ModuleObject,
    TypeOf,
)
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body, body_of
from livepath_audit.analysis.python.settings import arguments, options
from livepath_audit.analysis.python.settings.algebra import (
    NO_VALUE,
    NONE,
    OBJECT,
    PRESENT,
    UNKNOWN,
    Const,
    Setting,
    Slot,
    Term,
    apply,
    const,
    either,
)
from livepath_audit.analysis.python.settings.state import (
    CALLED,
    SettingsFlow,
    SlotDetails,
    is_spelt,
    returned_by,
    store_writes,
    users_of,
)

_FIELD_MAKERS = ("field", "Field", "ib")
# An escaped object may be the unknown one that is assigned attributes by computed names.
_ANY_IS_OPEN = "unknown objects are open"
# A record with such a name that is filled from data holds settings. Any other holds input.
_CONFIGURATION = re.compile(r"(Config|Configuration|Conf|Cfg|Settings|Options|Opts|Prefs|Preferences|Flags)$")
_MOST_CLASSES = 24


def attribute(flow: SettingsFlow, frame: Frame, receiver: Values, name: str) -> Term:
    values = values_of(receiver)
    if values.get(entities.UNKNOWN, Stage.UNREACHED) <= frame.stage:
        return UNKNOWN
    return flow.across(frame, values, lambda value: _attribute(flow, value, name))


def _attribute(flow: SettingsFlow, value: AbstractValue, name: str) -> Term:
    if value is NAMESPACE:
        return options.parsed(flow, name) or UNKNOWN
    if isinstance(value, ModuleObject):
        return global_name(flow, value.module, name)
    if isinstance(value, ClassObject):
        return _of_class(flow, value.cls, name)
    if isinstance(value, TypeOf):
        return _of_subtypes(flow, value.instance.cls, name, True)
    if not isinstance(value, Instance):
        return UNKNOWN
    return _of_instance(flow, value.cls, name) if value.exact else _of_subtypes(flow, value.cls, name, False)


@query(UNKNOWN)
def _of_subtypes(flow: SettingsFlow, cls: Class, name: str, of_type: bool) -> Term:
    read, instances = _of_class if of_type else _of_instance, classes.built_instances(flow, cls).values
    built = {
        each.cls: stage
        for each, stage in instances.items()
        if type(each) is Instance and stage < Stage.UNREACHED
    }
    if list(built) == [cls] and not cls.has_outlined_subclasses:
        return read(flow, cls, name)
    if not built or cls.has_outlined_subclasses or len(built) > _MOST_CLASSES:
        return UNKNOWN

    def fill(slot: Slot) -> None:
        gather(lambda each: flow.add_store(slot, read(flow, each, name), each, built[each]), built)

    details = SlotDetails(f"{cls.short_name}.{name}", "field", 0)
    return flow.slot(Slot(flow.home, (cls, name, "subtypes", of_type)), details, fill)


@query(UNKNOWN)
def global_name(flow: SettingsFlow, module: Module, name: str) -> Term:
    if not module.has_file or module.is_outlined or name in flow.index.outlined_writes:
        return UNKNOWN
    if flow.index.modules.child(module, name):  # Importing a submodule binds its name too.
        return UNKNOWN
    frame, sources = flow.frames[body_of(module)], flow.unit.bindings.get(name)
    if source := flow.index.star_source(module, name):
        return UNKNOWN if sources else global_name(flow, source, name)
    if not sources or None in flow.index.star_sources(module):
        return UNKNOWN
    first = frame.code.ops[sources[0].register]
    if isinstance(first, ir.Import | ir.ImportFrom) and first.typing_only:
        return UNKNOWN
    constant = _constant(frame, sources[0].register) if len(sources) == 1 else None
    label, line = f"{module.name}.{name}", frame.code.positions.ops[sources[0].register]

    def fill(slot: Slot) -> None:
        if (module, "escaped") in flow.marks and (stage := marked(flow, PROGRAM, _ANY_IS_OPEN)) is not None:
            flow.add_store(slot, UNKNOWN, frame.body, stage)
        for each in sources:
            flow.assign(slot, frame, each.arm, each.register)
        store_writes(flow, slot, [module, None], name)
        if (opened := flow.marks.get((module, "open"))) is not None:
            flow.add_store(slot, UNKNOWN, frame.body, opened)
        if (module, "api") in flow.marks and name[0] != "_" and constant:
            flow.add_store(slot, Setting(label, NO_VALUE), frame.body)

    return flow.slot(Slot(module, name, constant, True), SlotDetails(label, "variable", line, constant), fill)


def _constant(frame: Frame, register: int) -> Const | None:
    op = frame.code.ops[register]
    if type(op) is ir.Typed:
        return _constant(frame, op.value)
    return const(op.value) if type(op) is ir.Const and not isinstance(op.value, bytes) else None


def _opened(flow: SettingsFlow, cls: Class) -> Stage | None:
    """The first stage in which any attribute of the class may be assigned."""
    stages = gather(lambda each: marked(flow, each, "open"), cls.mro)
    return min((stage for stage in stages if stage is not None), default=None)


def _is_plain(cls: Class) -> bool:
    """Whether only code in the tree assigns its attributes."""
    is_known = cls.is_model or cls.is_layer or all(map(stdlib.is_inert, cls.outside))
    is_hooked = cls.metaclass or any(map(cls.definer, ("__getattribute__", "__setattr__", "__setstate__")))
    decorators = {name for each in cls.mro for name in each.decorators}
    return is_known and not is_hooked and not decorators - cls.known.record_decorators - cls.known.transparent


def _of_class(flow: SettingsFlow, cls: Class, name: str) -> Term:
    if (definer := cls.definer(name)) is None or name in flow.index.outlined_writes:
        return UNKNOWN
    if cls.is_enum:
        return _enum_member(flow, definer, name)
    return _class_attribute(flow, definer, cls, name) if _is_plain(cls) else UNKNOWN


@query(UNKNOWN)
def _class_attribute(flow: SettingsFlow, definer: Class, cls: Class, name: str) -> Term:
    definition, frames = flow.definitions[definer.key][0], flow.class_frames.get(definer)
    if not frames:
        return UNKNOWN
    sources = definition.members[name]

    def fill(slot: Slot) -> None:
        if (opened := _opened(flow, cls)) is not None:
            flow.add_store(slot, UNKNOWN, frames[0].body, opened)
        for frame in frames:
            for source in sources:
                flow.assign(slot, frame, source.arm, source.register)
        store_writes(flow, slot, [*cls.mro, None], name)

    constant = _constant(frames[0], sources[0].register) if len(sources) == 1 else None
    line = definition.positions.annotations.get(name, definition.line)
    details = SlotDetails(f"{cls.short_name}.{name}", "field", line, constant)
    return flow.slot(Slot(flow.home, (cls, name, "class"), constant), details, fill)


@query(UNKNOWN)
def _enum_member(flow: SettingsFlow, cls: Class, name: str) -> Term:
    if cls not in flow.class_frames:
        return UNKNOWN
    frame, register = flow.class_frames[cls][0], flow.definitions[cls.key][0].members[name][0].register
    value = _constant(frame, register)
    if all(base == "enum.Enum" for base in cls.outside) and not cls.definer("__eq__"):
        is_distinct = value or type(frame.code.ops[register]) in (ir.Call, ir.Const)
        return const(("member of", cls.name, name)) if is_distinct else UNKNOWN
    return value or PRESENT


@query(UNKNOWN)
def enum_by_value(flow: SettingsFlow, cls: Class, value: Term) -> Term:
    """`Enum(value)`."""
    if cls not in flow.class_frames or cls.definer("_missing_") or cls.definer("__new__"):
        return UNKNOWN
    member = value  # Where it is no member's value, it is a member.
    for name, sources in flow.definitions[cls.key][0].members.items():
        if flow.index.is_enum_member(cls, name):
            if (known := _constant(flow.class_frames[cls][0], sources[0].register)) is None:
                return UNKNOWN
            member = apply("if", apply("==", value, known), _enum_member(flow, cls, name), member)
    return member


def _of_instance(flow: SettingsFlow, cls: Class, name: str) -> Term:
    declarer = None if name in flow.index.outlined_writes else cls.declarer(name)
    return _field(flow, declarer, cls, name) if declarer and not cls.is_enum and _is_plain(cls) else UNKNOWN


@query(UNKNOWN)
def _field(flow: SettingsFlow, declarer: Class, cls: Class, name: str) -> Term:
    if declarer not in flow.class_frames:
        return UNKNOWN
    definer, is_field = cls.definer(name), cls.is_record and name in cls.record_fields()
    if definer and not is_field and (method := _method(flow, definer, name)):
        is_assigned = any(gather(lambda each: users_of(flow, each, name), (*cls.mro, home_of(name))))
        return UNKNOWN if is_assigned else method
    label = f"{cls.short_name}.{name}"

    def fill(slot: Slot) -> None:
        is_visible, is_api = (
            stage is not None for stage in gather(lambda w: marked(flow, cls, w), ("visible", "api"))
        )
        if is_field:
            _fill_record_field(flow, slot, cls, name)
        elif definer:
            flow.add_store(slot, _of_class(flow, cls, name), cls)
        store_writes(flow, slot, [*cls.mro, None], name)
        stages = (_opened(flow, cls), marked(flow, PROGRAM, _ANY_IS_OPEN) if is_visible else None)
        if (opened := min((stage for stage in stages if stage is not None), default=None)) is not None:
            is_setting = flow.slots[slot].default and _only_users_set(flow, cls, name)
            flow.add_store(slot, Setting(label, NO_VALUE) if is_setting else UNKNOWN, cls, opened)
        if is_api and name[0] != "_" and not is_field:
            flow.add_store(slot, Setting(label, NO_VALUE), cls)

    positions = flow.definitions[declarer.key][0].positions
    line = positions.annotations.get(name) or positions.fields.get(name, 0)
    return flow.slot(Slot(flow.home, (cls, name)), SlotDetails(label, "field", line), fill)


@query(UNKNOWN)
def _method(flow: SettingsFlow, cls: Class, name: str) -> Term | None:
    """What a member gives if it is a method, a property or another object. None if it is plain data."""

    def of_member(member: AbstractValue) -> Term:
        if isinstance(member, Descriptor) and member.kind == "getter":
            getters = values_of(flow.inside(member.inner))
            return either(
                returned_by(flow, each.body) if isinstance(each, Function) else UNKNOWN for each in getters
            )
        return OBJECT if isinstance(member, Function) else UNKNOWN

    members = values_of(classes.member(flow, cls, name))
    is_active = any(isinstance(each, Descriptor | Function | Instance) for each in members)
    return either(map(of_member, members)) if is_active else None


def _only_users_set(flow: SettingsFlow, cls: Class, name: str) -> bool:
    """Whether a computed name for this config field can only come from outside the program."""
    if (
        flow.program.is_large
        or not _CONFIGURATION.search(cls.short_name)
        or f"common {name}" in flow.index.common_members
    ):
        return False
    return not is_spelt(flow, "word", name) and options.parsed(flow, name) is None


def _fill_record_field(flow: SettingsFlow, slot: Slot, cls: Class, name: str) -> None:
    details, definer = flow.slots[slot], cls.definer(name)
    default = details.default = _field_default(flow, definer, name) if definer else None
    is_environment = any(base.endswith("BaseSettings") for base in cls.outside)
    setting = Setting(details.name, default) if default else UNKNOWN
    loaded = setting if is_environment or _CONFIGURATION.search(cls.short_name) else UNKNOWN
    from_data = UNKNOWN if loaded is UNKNOWN else either([loaded, *options.flags_for(flow, name)])
    left_out = (setting if is_environment else default) or UNKNOWN
    for module in users_of(flow, cls, CALLED):
        _store_constructions(flow, module, cls, name, slot, default, from_data, left_out)
    values = {"outside": UNKNOWN, "parsed": from_data, "api": setting}
    for stage, value in zip(gather(lambda how: marked(flow, cls, how), values), values.values(), strict=True):
        if stage is not None:
            flow.add_store(slot, value, cls, stage)
    converts = gather(lambda each: _converts(flow, each, name, cls.is_model, is_environment), cls.mro)
    if cls.definer("__init__") or cls.definer("__new__") or any(converts):
        flow.add_store(slot, UNKNOWN, cls)


@rule
def _store_constructions(
    flow: SettingsFlow,
    module: Home,
    cls: Class,
    name: str,
    slot: Slot,
    default: Term | None,
    from_data: Term,
    left_out: Term,
) -> None:
    position = None if cls.is_model else list(cls.record_fields()).index(name)

    def store(caller: Caller) -> None:
        site = caller.site
        value: Term | None = UNKNOWN
        if not (site.args and _has_irregular_fields(flow, cls)):
            value = arguments.passed(flow, site, name, position, default, None, from_data)
        if value is UNKNOWN and from_data is not UNKNOWN:
            value = _looked_up(flow, site, name, f"{cls.short_name}.{name}")
        flow.add_store(slot, value or left_out, flow.place_of(site), caller.stage)

    for caller in flow.callers[cls]:
        if caller.stage is not Stage.UNREACHED:
            flow.later(store, caller)


def _looked_up(flow: SettingsFlow, site: Site, field: str, label: str) -> Term:
    """`Config(field=data.get("field", default))` is a setting, unless the program makes the data."""
    lookup = site.frame.sites.get(dict(site.call.keywords).get(field, -1)) if site.call else None
    if lookup is None or lookup.call is None or lookup.call.method != "get" or not lookup.args:
        return UNKNOWN
    key, *default = (flow.term(site.frame, each) for each in lookup.call.arguments)
    if key != const(field) or entities.UNKNOWN not in lookup.targets or is_spelt(flow, "key", field):
        return UNKNOWN
    return Setting(label, default[0] if default else NONE)


def _has_irregular_fields(flow: SettingsFlow, cls: Class) -> bool:
    """Fields that are keyword-only, inherited or left out of the constructor shift the positions."""
    declarers = [each for each in cls.mro if each.annotations()]
    return len(declarers) > 1 or any(_skips_positions(flow, each) for each in declarers)


@query(True)
def _skips_positions(flow: SettingsFlow, cls: Class) -> bool:
    definition, code = flow.definitions[cls.key]
    if any(each and each.name.endswith("KW_ONLY") for each in definition.annotations.values()):
        return True
    ops = (code.ops[source.register] for sources in definition.members.values() for source in sources)
    return any(type(op) is ir.Call and {"init", "kw_only"} & dict(op.keywords).keys() for op in ops)


@query(True)
def _converts(flow: SettingsFlow, cls: Class, name: str, is_model: bool, is_environment: bool) -> bool:
    """Whether a class gives the field an alias or a converter, or a validator that may replace its value."""
    definition, code = flow.definitions[cls.key]
    for member, sources in definition.members.items():
        op = code.ops[sources[0].register]
        if member == name and type(op) is ir.Call and {"alias", "converter"} & dict(op.keywords).keys():
            return not is_environment
        if is_model and type(op) is ir.Decorate and type(call := code.ops[op.decorator]) is ir.Call:
            texts = code.literals((*call.arguments, *dict(call.keywords).values()))
            if "before" in texts and (name in texts or not call.arguments):
                return True
    return False


@query(UNKNOWN)
def _field_default(flow: SettingsFlow, definer: Class, name: str) -> Term | None:
    if definer not in flow.class_frames:
        return None
    frame, register = (
        flow.class_frames[definer][0],
        flow.definitions[definer.key][0].members[name][-1].register,
    )
    site = frame.sites.get(register)
    if site and site.call and site.callee_name in _FIELD_MAKERS:
        if isinstance(factory := site.keyword("default_factory"), Function):
            return returned_by(flow, factory.body)
        given = dict(site.call.keywords).get("default", site.call.arguments[0] if site.args else None)
        if given is None or frame.code.literals((given,)) == [ir.ELLIPSIS]:
            return None
        register = given
    elif site and len(site.targets) == 1 and isinstance(helper := next(iter(site.targets)), Function):
        position, parameter = _default_parameter(flow, helper.body)
        if parameter:
            return arguments.passed(flow, site, parameter, position, None) or UNKNOWN
    return flow.term(frame, register)


@query((None, ""))
def _default_parameter(flow: SettingsFlow, helper: Body) -> tuple[int | None, str]:
    """The position and name of `value` in a helper that ends with `return field(default=value)`."""
    code = flow.codes[helper.header.key][0]
    made = code.ops[code.returns[0].register] if len(code.returns) == 1 and not code.owner else None
    if type(made) is ir.Call and code.callee_name(made) in _FIELD_MAKERS:
        register = dict(made.keywords).get("default", next(iter(made.arguments), None))
        op = None if register is None else code.ops[register]
        if type(op := code.ops[op.value] if type(op) is ir.Take else op) is ir.Parameter:
            parameter = code.params[op.position]
            return op.position if parameter.kind == "positional" else None, parameter.name
    return None, ""
