"""Reading, assigning and calling attributes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import DATA, FOREIGN, TEXT, UNKNOWN, WIDE, Held, Value
from livepath_audit.analysis.python.flow.values import (
    CONTEXT,
    NAMESPACE,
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
    Site,
    Super,
    TypeOf,
    Write,
)

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.classes import Class
    from livepath_audit.analysis.python.flow.program import Program

_NAMES = frozenset({"__name__", "__qualname__", "__module__", "__doc__", "__file__"})
_REGISTERS = frozenset({"command", "group", "add_command", "result_callback", "register"})
_UNWRAPS = frozenset({"__wrapped__", "__func__", "__call__", "callback", "main", "__get__"})


class Attributes:
    def __init__(self, program: Program) -> None:
        self.program, self.flow, self.classes = program, program.flow, program.classes
        # Each assignment to an attribute, by its name and where it went: a class, a module, a captured
        # variable, or None for any object at all.
        self.writes: dict[tuple[object, str], list[Write]] = {}

    def load(self, value: Value, name: str, site: Site) -> Held:
        if name == "__annotations__":
            return self.program.reflection.annotations_of(value, site)
        if type(value) is Instance:
            return self._of_instance(value, name, site)
        if value is UNKNOWN or value is DATA or value is TEXT:
            if value is not UNKNOWN and name in libraries.DATA_ATTRIBUTES:
                return DATA
            if name == "__path__":
                self.program.loading.on_unknown_path(site)
            self.program.escapes.match_by_name(name, site)
            stays_data = value is DATA and name not in self.program.member_names
            return DATA if stays_data or name in _NAMES else UNKNOWN
        if isinstance(value, External):
            member = self.program.externals.member(value, name)
            if isinstance(member, External):
                self.program.native.read(member, site)
            return member
        if isinstance(value, ModuleObject):
            return self.program.imports.attribute(value, name, site)
        if name in _NAMES:
            return DATA
        if isinstance(value, Guess):
            return self.load_all(value.members, name, site)
        if isinstance(value, ClassObject):
            return self._of_class(value, name, site)
        if isinstance(value, Super):
            return self._applied(self.classes.super_view(value.cls, name), value.receiver, name, site)
        if isinstance(value, TypeOf):
            return self._of_type(value, name, site)
        return self._of_other(value, name, site)

    def load_all(self, source: Held, name: str, site: Site) -> Held:
        return self.flow.map(source, lambda value: self.load(value, name, site))

    def _of_instance(self, instance: Instance, name: str, site: Site) -> Held:
        if name == "__class__":
            return self.class_of(instance)
        if name == "__dict__":
            return self.program.reflection.fields_of(instance)
        view = self.classes.view(instance, name)
        if name in libraries.LISTS_MODULES and instance.cls.is_torch_module:
            self.program.reflection.fields_of(instance)
        if name not in self.program.descriptor_names and not instance.cls.definer("__getattr__"):
            return view
        return self._applied(view, instance, name, site)

    def class_of(self, value: Value) -> Held:
        if isinstance(value, Instance):
            return (
                value.cls.object
                if value.exact
                else self.program.remember((TypeOf, value), lambda: TypeOf(value))
            )
        return value if isinstance(value, ClassObject | TypeOf) else UNKNOWN

    def _applied(self, view: Held, receiver: Held, name: str, site: Site) -> Held:
        """Run the descriptors among the members that a lookup found."""

        def apply(member: Value) -> Held:
            if type(member) is not Descriptor:
                return member
            if member.kind == "class":
                return self.flow.map(receiver, lambda each: self._bound_to(member, self.class_of(each)))
            if member.kind == "object":
                getter = self.program.calls.special
                return self.flow.map(
                    member.inner, lambda each: getter(each, "__get__", site, receiver, UNKNOWN)
                )
            if member.kind == "missing":
                self.program.escapes.match_by_name(name, site)
                return self.flow.union(self.program.calls.call(member.inner, site.derive(TEXT)), UNKNOWN)
            if member.kind != "getter":
                return None
            return self.program.calls.call(member.inner, site.derive())

        return self.flow.map(view, apply, WIDE)

    def _bound_to(self, method: Descriptor, cls: Held) -> Held:
        assert isinstance(cls, Value)

        def bind(function: Value) -> Held:
            return (
                replace(function, receiver=cls, escaped=False) if isinstance(function, Function) else function
            )

        return self.program.remember((method, cls), lambda: self.flow.map(method.inner, bind))

    def _of_class(self, reference: ClassObject, name: str, site: Site) -> Held:
        cls = reference.cls
        definer = cls.definer(name)
        loose = self.classes.loose(name) if name in self.program.assigned else None
        if definer is None:
            return self.flow.union(loose, self._missing_on_class(reference, name, site))
        if cls.is_enum and self.classes.is_enum_member(definer, name):
            return cls.instance

        def unbound(member: Value) -> Held:
            if isinstance(member, Descriptor) and member.kind in ("static", "class"):
                inner = member.inner if member.kind == "static" else self._bound_to(member, reference)
                return (
                    self.flow.map(inner, through_reference) if reference.needs or reference.doubt else inner
                )
            if isinstance(member, Instance) and member.cls.definer("__get__"):
                return self.program.calls.special(member, "__get__", site, None, reference)
            return member

        def through_reference(function: Value) -> Value:
            if not isinstance(function, Function):
                return function
            return replace(function, needs=reference.needs, doubt=reference.doubt, escaped=False)

        return self.flow.union(loose, self.flow.map(self.classes.member(definer, name), unbound))

    def _missing_on_class(self, reference: ClassObject, name: str, site: Site) -> Held:
        cls = reference.cls
        if name == "__subclasses__":
            return Model("returns", self.program.containers.holding(cls.descendants))
        if name in ("__mro__", "__bases__", "mro"):
            ancestors = self.program.containers.holding(self.flow.union(*(each.object for each in cls.mro)))
            return Model("returns", ancestors) if name == "mro" else ancestors
        if name == "__dict__":
            return self.program.reflection.members_of(reference, site)
        if name == "__new__":
            return self.program.externals.named("builtins.object.__new__")
        if cls.metaclass and (cls.metaclass.declarer(name) or cls.metaclass.definer("__getattr__")):
            return self._of_instance(cls.metaclass.instance, name, site)
        if declarer := cls.declarer(name):
            return self.classes.member(declarer, name)
        if cls.is_model and name in libraries.PARSES_MODEL:
            self.program.escapes.build_from_outside(cls, site.place, site.line, site.doubt, "parsed")
            return Model("returns", cls.instance)
        if cls.inherits_state and name[:2] != "__" and not cls.is_enum:
            # An inherited class method, such as `Function.apply`, may well build it.
            self.program.escapes.hand_over(reference, site, trusted=name == "apply")
        return UNKNOWN

    def _of_type(self, value: TypeOf, name: str, site: Site) -> Held:
        cls = value.instance.cls
        if name == "__new__":
            return Model("returns", value.instance)
        if name == "__dict__":
            return self.program.reflection.members_of(value, site)
        if name in ("__subclasses__", "__mro__", "__bases__", "mro"):
            return self._of_class(cls.object, name, site)

        def unbind(member: Value) -> Value:
            is_bound = isinstance(member, Function) and isinstance(member.receiver, Instance)
            return replace(member, receiver=None, escaped=False) if is_bound else member  # type: ignore[type-var]

        found = self.flow.map(
            self._applied(self.classes.view(value.instance, name), value, name, site), unbind
        )
        from_meta = cls.metaclass and cls.metaclass.declarer(name)
        return self.flow.union(found, self._of_class(cls.object, name, site)) if from_meta else found

    def _of_other(self, value: Value, name: str, site: Site) -> Held:
        loose = self.classes.loose(name) if name in self.program.assigned else None
        if value is CONTEXT and name in ("obj", "parent"):
            return self.classes.loose(name) if name == "obj" else value
        if value is NAMESPACE:
            if name == "__dict__":
                return self.program.reflection.fields_of(value)
            return self.flow.union(loose, UNKNOWN)
        if isinstance(value, Function):
            if name in _UNWRAPS:
                return self.flow.union(loose, Model("returns", value) if name == "__get__" else value)
            if name in _REGISTERS:
                return self.flow.union(loose, Model("register", value))
            if name == "__self__":
                return value.receiver
            if value.closure.is_command:  # A command object, whose methods and fields lead to its function.
                self.program.escapes.hand_over(value, site, trusted=False)
        elif isinstance(value, Descriptor):
            if name in ("getter", "setter", "deleter"):
                return Model("accessor", name)
            return value.inner if name in ("fget", "fset", "fdel", "func", "__func__") else UNKNOWN
        elif isinstance(value, Container | Partial):
            self.flow.leak(value)
            self.program.escapes.match_by_name(name, site)
        return self.flow.union(loose, UNKNOWN)

    def call(self, receiver: Value, name: str, site: Site) -> Held:
        """`receiver.name(...)`."""
        if receiver is UNKNOWN or receiver is DATA or receiver is TEXT:
            return self.call_unknown(receiver, name, site)
        if isinstance(receiver, Listed):
            self.flow.leak(receiver)
        if receiver is FOREIGN:
            site.targets[receiver] = self.flow.stage
            return self.program.externals.call_unknown(site)
        if isinstance(receiver, Container):
            site.targets[receiver] = self.flow.stage
            return self.program.containers.method(receiver, name, site)
        if isinstance(receiver, Super) and name in ("__new__", "__init__", "__setattr__", "__call__"):
            return self._call_super(receiver, name, site)
        return self.program.calls.call(self.load(receiver, name, site), site)

    def _call_super(self, receiver: Super, name: str, site: Site) -> Held:
        cls: Class = receiver.cls
        if any(name in each.definition.members for each in cls.mro[1:]):
            if name != "__new__":
                return self.program.calls.call(self.load(receiver, name, site), site)
            return self.program.calls.call(self._of_class(cls.mro[1].object, name, site), site)
        site.targets[receiver] = self.flow.stage
        if cls.is_metaclass and name == "__call__" and not site.frame.code.name.endswith(".__call__"):
            guess = site.derive(*site.args, keywords=site.keywords)
            guess.doubt = "built by its metaclass"
            return self.program.calls.call(cls.descendants, guess)
        if cls.is_metaclass and name != "__setattr__":
            return UNKNOWN if name == "__call__" else cls.descendants
        if name == "__new__":
            return self.program.externals.call(self.program.externals.named("builtins.object.__new__"), site)
        if name == "__setattr__":
            self.program.reflection.set_attribute(receiver.receiver, site, first=0)
            return None
        return self.program.calls.call(self.load(receiver, name, site), site)

    def call_unknown(self, receiver: Value, name: str, site: Site) -> Held:
        site.targets[receiver] = self.flow.stage
        if receiver is TEXT and name.endswith(("split", "partition")) and self._splits_dotted_name(site):
            return TEXT
        if receiver is not UNKNOWN and name in libraries.DATA_ATTRIBUTES:
            return DATA if name != "format" else self.program.externals.format(site)
        self.program.escapes.match_by_name(name, site)
        result = self.program.externals.call_unknown(site)
        return (
            DATA
            if receiver is DATA and result is UNKNOWN and name not in self.program.member_names
            else result
        )

    def _splits_dotted_name(self, site: Site) -> bool:
        """The last parts of a literal such as `"pkg.mod:name"` count as literals themselves."""
        separators = site.call.arguments[:1] if site.call else ()
        return any(self.program.containers.key_of(site.frame, each) in (".", ":") for each in separators)

    def store(self, target: Value, name: str, value: Held, site: Site, register: int | None) -> None:
        """`target.name = value`. `register` holds the value in the site's frame, where that is known."""
        where: object = None
        if isinstance(target, TypeOf):
            target = target.instance.cls.object
        if isinstance(target, ModuleObject):
            where = target.module
            self.program.imports.assign(target, name, value)
        elif isinstance(target, Instance) and (declarer := target.cls.declarer(name)):
            where = declarer
            self.flow.into(value, self.classes.field(declarer, name))
        elif isinstance(target, ClassObject) and (declarer := target.cls.declarer(name)):
            where = declarer
            self.flow.into(value, self.classes.member(declarer, name))
            self.flow.into(value, self.classes.field(declarer, name))
        else:
            self.flow.into(value, self.classes.loose(name))
            is_followed = target is CONTEXT or isinstance(target, Instance | ClassObject | Function)
            if name not in self.program.assigned or not is_followed:
                self.flow.each(
                    value, lambda each: self.program.escapes.hand_over(each, site, _is_trusted(target))
                )
        self.note_write(where, name, site, register)
        if isinstance(target, Instance):
            self._assigned_on_instance(target, name, value, site)
        elif target is UNKNOWN and name in self.program.descriptor_names:
            self.program.escapes.match_by_name(name, site)

    def note_write(self, where: object, name: str, site: Site, register: int | None) -> None:
        self.writes.setdefault((where, name), []).append((site.frame, site.arm, register, self.flow.stage))

    def _assigned_on_instance(self, target: Instance, name: str, value: Held, site: Site) -> None:
        cls = target.cls
        if name == "__dict__":
            self.program.reflection.open_fields(target)
        if name == "__class__" or cls.definer("__setattr__") or self.program.escapes.base_reads(cls):
            self.flow.leak(value)
        if name in self.program.descriptor_names:
            self.run_accessor(target, name, "setter", site, value)

    def run_accessor(self, target: Value, name: str, kind: str, site: Site, *value: Held) -> None:
        def run(member: Value) -> None:
            if isinstance(member, Descriptor) and member.kind == kind:
                self.program.calls.call(member.inner, site.derive(*value))
            elif (
                isinstance(member, Descriptor) and member.kind == "object" and isinstance(member.inner, Value)
            ):
                self.program.calls.special(
                    member.inner, "__set__" if value else "__delete__", site, target, *value
                )

        if isinstance(target, Instance):
            self.flow.each(self.classes.view(target, name), run)
        elif target is UNKNOWN:
            self.program.escapes.match_by_name(name, site)


def _is_trusted(target: Value) -> bool:
    return isinstance(target, External) and libraries.is_trusted(target.name)
