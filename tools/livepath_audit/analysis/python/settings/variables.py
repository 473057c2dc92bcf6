"""What globals, class attributes and fields can hold."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import (
    OBJECT,
    PRESENT,
    UNKNOWN,
    Const,
    Place,
    Setting,
    Slot,
    Stage,
    Store,
    Term,
)
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow import cells, libraries
from livepath_audit.analysis.python.flow.cells import Value, values_of
from livepath_audit.analysis.python.flow.classes import Class
from livepath_audit.analysis.python.flow.values import (
    NAMESPACE,
    ClassObject,
    Descriptor,
    Frame,
    Function,
    Instance,
    ModuleObject,
    Site,
    TypeOf,
)
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.settings.algebra import NO_VALUE, apply, either

if TYPE_CHECKING:
    from livepath_audit.analysis.python.settings.terms import Terms

# A record with such a name that is filled from data holds settings. Any other holds input.
_CONFIGURATION = re.compile(r"(Config|Configuration|Conf|Cfg|Settings|Options|Opts|Prefs|Preferences|Flags)$")
_MOST_CLASSES = 24
_PLAIN_DECORATORS = libraries.RECORD_DECORATORS | libraries.TRANSPARENT


class Variables:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.program, self.stores = terms, terms.program, terms.stores
        self.writes, self.opened = self.program.attributes.writes, self.program.reflection.opened
        self._attributes: dict[tuple[Value, str], Term] = {}

    def attribute(self, value: Value, name: str) -> Term:
        if value is cells.UNKNOWN or value is cells.DATA:
            return UNKNOWN
        if (value, name) not in self._attributes:
            self._attributes[value, name] = UNKNOWN
            self._attributes[value, name] = self._attribute(value, name)
        return self._attributes[value, name]

    def _attribute(self, value: Value, name: str) -> Term:
        if value is NAMESPACE:
            return self.terms.options.parsed(name, missing=UNKNOWN) or UNKNOWN
        if isinstance(value, ModuleObject):
            return self.global_name(value.module, name)
        if isinstance(value, ClassObject):
            return self._of_class(value.cls, name)
        instance = value.instance if isinstance(value, TypeOf) else value
        if not isinstance(instance, Instance) or not instance.cls.frames:
            return UNKNOWN
        cls, read = instance.cls, self._of_class if isinstance(value, TypeOf) else self._of_instance
        built = {each: stage for each, stage in cls.built.items() if stage is not Stage.UNREACHED}
        if instance.exact or list(built) == [cls]:
            return read(cls, name)
        if not built or len(built) > _MOST_CLASSES:
            return UNKNOWN

        def fill(slot: Slot) -> None:
            self.stores += [Store(slot, read(each, name), each.node, stage) for each, stage in built.items()]

        return self.terms.slot(
            (value, name), f"{cls.definition.name}.{name}", "field", cls.frames[0], 0, fill
        )

    def global_name(self, module: Module, name: str) -> Term:
        frame, unit = self.program.imports.load(module).frame, module.unit
        if frame is None or unit is None:
            return UNKNOWN
        if source := self.program.modules.starred(module).get(name):
            return (
                UNKNOWN if name in unit.bindings else self.attribute(self.program.imports.load(source), name)
            )
        sources = unit.bindings.get(name)
        if not sources or (unit.stars and None in self.program.modules.star_sources(module)):
            return UNKNOWN
        first = frame.code.ops[sources[0].register]
        if isinstance(first, ir.Import | ir.ImportFrom) and first.typing_only:
            return UNKNOWN

        def fill(slot: Slot) -> None:
            for each in sources:
                self.terms.store(slot, frame, each.arm, each.register)
            self._store_writes(slot, [module], name, visible=self.program.imports.load(module).escaped)
            if module in self.opened:
                self.stores.append(Store(slot, UNKNOWN, frame.node, self.opened[module]))
            if module in self.program.api_modules and name[0] != "_" and slot.default:
                self.stores.append(Store(slot, Setting(slot.name, NO_VALUE), frame.node))

        line = frame.code.positions.ops[sources[0].register]
        slot = self.terms.slot((module, name), f"{module.name}.{name}", "variable", frame, line, fill)
        if len(sources) == 1 and isinstance(constant := self._constant(frame, sources[0].register), Const):
            slot.default = constant
        return slot

    def _constant(self, frame: Frame, register: int) -> Term | None:
        op = frame.code.ops[register]
        if type(op) is ir.Typed:
            return self._constant(frame, op.value)
        return self.terms.of(frame, register) if type(op) is ir.Const else None

    def _store_writes(
        self, slot: Slot, holders: list[Module] | list[Class], name: str, visible: bool
    ) -> None:
        for where in (*holders, None):
            for write in self.writes.get((where, name), ()):
                self.terms.store(slot, *write)
        if visible and cells.UNKNOWN in self.opened:
            place = holders[0].node if isinstance(holders[0], Class) else self.program.node_of(holders[0])
            self.stores.append(Store(slot, UNKNOWN, place, self.opened[cells.UNKNOWN]))

    def _of_class(self, cls: Class, name: str) -> Term:
        definer = cls.definer(name)
        if definer is None or not definer.frames:
            return UNKNOWN
        frame, sources = definer.frames[0], definer.definition.members[name]
        if cls.is_enum:
            return self._enum_member(definer, name)
        if cls.metaclass or not self._is_plain(cls):
            return UNKNOWN

        def fill(slot: Slot) -> None:
            for each in definer.frames:
                for source in sources:
                    self.terms.store(slot, each, source.arm, source.register)
            self._store_writes(slot, cls.mro, name, visible=False)
            self._store_opened(slot, cls, frame.node, UNKNOWN)

        line = definer.definition.positions.annotations.get(name, definer.node.line)
        slot = self.terms.slot(
            (cls, name, "class"), f"{cls.definition.name}.{name}", "field", frame, line, fill
        )
        slot.default = self._constant(frame, sources[0].register) if len(sources) == 1 else None
        return slot

    def _enum_member(self, cls: Class, name: str) -> Term:
        value = self._constant(cls.frames[0], cls.definition.members[name][0].register)
        if all(base == "enum.Enum" for base in cls.outside) and not cls.definer("__eq__"):
            op = cls.code.ops[cls.definition.members[name][0].register]
            return Const(("member of", cls.name, name)) if value or type(op) is ir.Call else UNKNOWN
        return value or PRESENT

    def by_value(self, cls: Class, value: Term) -> Term:
        """`Enum(value)`."""
        names = [name for name in cls.definition.members if self.program.classes.is_enum_member(cls, name)]
        if value is UNKNOWN or not cls.frames or cls.definer("_missing_") or cls.definer("__new__"):
            return UNKNOWN
        member = value  # Where it is no member's value, it is a member.
        for name in names:
            known = self._constant(cls.frames[0], cls.definition.members[name][0].register)
            if known is None:
                return UNKNOWN
            member = apply("if", apply("==", value, known), self._enum_member(cls, name), member)
        return member

    def _is_plain(self, cls: Class) -> bool:
        """Whether only code in the tree assigns its attributes."""
        known = cls.is_model or cls.is_torch_module or all(map(libraries.is_inert, cls.outside))
        hooked = any(cls.definer(hook) for hook in ("__getattribute__", "__setattr__", "__setstate__"))
        return (
            known
            and not hooked
            and all(_PLAIN_DECORATORS.issuperset(k.definition.decorators) for k in cls.mro)
        )

    def _store_opened(self, slot: Slot, cls: Class, place: Place, value: Term) -> None:
        stages = [each.marks["open"] for each in cls.mro if "open" in each.marks]
        if stages:
            self.stores.append(Store(slot, value, place, min(stages)))

    def _only_users_set(self, cls: Class, name: str) -> bool:
        """Whether a computed name for this config field can only come from outside the program."""
        if not _CONFIGURATION.search(cls.definition.name) or not any(
            "open" in each.marks for each in cls.mro
        ):
            return False
        return name not in self._spelt_out and self.terms.options.parsed(name, missing=None) is None

    @cached_property
    def _spelt_out(self) -> set[object]:
        """The strings, keywords and other classes' fields in production, any of which may become a key."""
        found: set[object] = set()
        for frame in self.program.frames:
            if frame.stage is Stage.PRODUCTION:
                found.update(text.lstrip("-").replace("-", "_") for text in frame.code.strings)
                found.update(key for site in frame.sites.values() for key, _ in site.keywords)
                found.update(param.name for param in frame.code.params)
        fields = Counter(name for cls in self.program.classes.all.values() for name in cls.names)
        return found.union(name for name, classes in fields.items() if classes > 1)

    def _of_instance(self, cls: Class, name: str) -> Term:
        declarer, definer = cls.declarer(name), cls.definer(name)
        if declarer is None or not declarer.frames or cls.metaclass or cls.is_enum or not self._is_plain(cls):
            return UNKNOWN
        is_field = cls.is_record and name in cls.record_fields
        if definer and not is_field:
            members = values_of(self.program.classes.member(definer, name))
            if any(isinstance(each, Descriptor | Function | Instance) for each in members):
                assigned = any((each, name) in self.writes for each in (*cls.mro, None))
                return UNKNOWN if assigned else either(map(self._of_member, members))

        def fill(slot: Slot) -> None:
            if is_field:
                self._fill_record_field(slot, cls, name)
            elif definer:
                self.stores.append(Store(slot, self._of_class(cls, name), cls.node))
            self._store_writes(slot, cls.mro, name, visible="visible" in cls.marks)
            is_setting = is_field and slot.default and self._only_users_set(cls, name)
            self._store_opened(slot, cls, cls.node, Setting(slot.name, NO_VALUE) if is_setting else UNKNOWN)
            if "api" in cls.marks and name[0] != "_" and not is_field:
                self.stores.append(Store(slot, Setting(slot.name, NO_VALUE), cls.node))

        positions = declarer.definition.positions
        line = positions.annotations.get(name) or positions.fields.get(name, 0)
        return self.terms.slot(
            (cls, name), f"{cls.definition.name}.{name}", "field", declarer.frames[0], line, fill
        )

    def _of_member(self, member: Value) -> Term:
        if isinstance(member, Descriptor) and member.kind == "getter":
            getters = values_of(member.inner)
            return either(
                self.terms.results.returned_by(g) if isinstance(g, Function) else UNKNOWN for g in getters
            )
        return OBJECT if isinstance(member, Function) else UNKNOWN

    def _fill_record_field(self, slot: Slot, cls: Class, name: str) -> None:
        default = slot.default = self._field_default(cls, name)
        is_environment = any(base.endswith("BaseSettings") for base in cls.outside)
        setting = Setting(slot.name, default) if default else UNKNOWN
        loaded = setting if is_environment or _CONFIGURATION.search(cls.definition.name) else UNKNOWN
        from_data = either([loaded, *self.terms.options.flags_by_destination[name]])
        position = None if cls.is_model else list(cls.record_fields).index(name)
        for site, stage in cls.constructions:
            if stage is not Stage.UNREACHED:
                # Fields that are keyword-only or left out of the constructor shift the positions.
                shifted = bool(site.args) and self._has_irregular_fields(cls)
                value = (
                    UNKNOWN
                    if shifted
                    else self.terms.arguments.passed(site, name, position, default, None, from_data)
                )
                if value is UNKNOWN and from_data is not UNKNOWN:
                    value = self._looked_up(site, name, slot.name)
                value = value or (setting if is_environment else default) or UNKNOWN
                self.stores.append(Store(slot, value, self.terms.place(site.frame, site.arm), stage))
        for mark, value in (("outside", UNKNOWN), ("parsed", from_data), ("api", setting)):
            if mark in cls.marks:
                self.stores.append(Store(slot, value, cls.node, cls.marks[mark]))
        if cls.definer("__init__") or cls.definer("__new__") or self._may_be_converted(cls, name):
            self.stores.append(Store(slot, UNKNOWN, cls.node))

    def _looked_up(self, site: Site, field: str, label: str) -> Term:
        """`Config(field=data.get("field", default))` is a setting, unless the program makes the data."""
        lookup = site.frame.sites.get(dict(site.call.keywords).get(field, -1)) if site.call else None
        if lookup is None or lookup.call is None or lookup.call.method != "get" or not lookup.args:
            return UNKNOWN
        key, *default = (self.terms.of(site.frame, each) for each in lookup.call.arguments)
        if key != Const(field) or field in self.program.literal_keys or cells.UNKNOWN not in lookup.targets:
            return UNKNOWN
        return Setting(label, default[0] if default else Const(None))

    def _has_irregular_fields(self, cls: Class) -> bool:
        for each in cls.mro:
            declared = each.definition.annotations.values()
            if any(annotation and annotation.name.endswith("KW_ONLY") for annotation in declared):
                return True
            ops = (each.code.ops[s.register] for sources in each.definition.members.values() for s in sources)
            if any(type(op) is ir.Call and {"init", "kw_only"} & dict(op.keywords).keys() for op in ops):
                return True
        return len([each for each in cls.mro if each.definition.annotations]) > 1

    def _may_be_converted(self, cls: Class, name: str) -> bool:
        """Whether the field has an alias or a converter, or a validator that may replace its value."""
        for each in cls.mro:
            for member, sources in each.definition.members.items():
                op = each.code.ops[sources[0].register]
                if (
                    member == name
                    and type(op) is ir.Call
                    and {"alias", "converter"} & dict(op.keywords).keys()
                ):
                    return not any(base.endswith("BaseSettings") for base in cls.outside)
                if (
                    cls.is_model
                    and type(op) is ir.Decorate
                    and type(call := each.code.ops[op.decorator]) is ir.Call
                ):
                    texts = each.code.literals((*call.arguments, *dict(call.keywords).values()))
                    if "before" in texts and (name in texts or not call.arguments):
                        return True
        return False

    def _field_default(self, cls: Class, name: str) -> Term | None:
        definer = cls.definer(name)
        if definer is None or not definer.frames:
            return None
        frame, register = definer.frames[0], definer.definition.members[name][-1].register
        site = frame.sites.get(register)
        if site and site.call and self.program.callee_name(site) in ("field", "Field", "ib"):
            if isinstance(factory := site.keyword("default_factory"), Function):
                return self.terms.results.returned_by(factory)
            given = dict(site.call.keywords).get("default", site.call.arguments[0] if site.args else None)
            if given is None or frame.code.literals((given,)) == [ir.ELLIPSIS]:
                return None
            register = given
        return self.terms.of(frame, register)
