"""Code that is reached through strings: `getattr`, imports by name, and templates."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Node, Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import DATA, TEXT, UNKNOWN, WIDE, Cell, Held, Marker, Value
from livepath_audit.analysis.python.flow.patterns import (
    matcher,
    name_listing,
    patterns,
    required_prefixes,
    wants_classes,
)
from livepath_audit.analysis.python.flow.values import (
    NAMESPACE,
    ClassObject,
    Container,
    External,
    Frame,
    Function,
    Guess,
    Instance,
    Listed,
    ModuleObject,
    Site,
    Super,
    TypeOf,
)
from livepath_audit.analysis.python.modules import Module

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.classes import Class
    from livepath_audit.analysis.python.flow.externals import Handler
    from livepath_audit.analysis.python.flow.program import Program

_REFLECTED = "found by reflection"
_PROXIES = ("__getattr__", "__getattribute__")


class Reflection:
    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, program.flow
        # Literals in reached code that name a member of something, and who is waiting for more of them.
        self._mentioned: dict[str, None] = {}
        self._awaiting: dict[str, list[Callable[[str], object]]] = {}
        self._any_name: Node | None = None
        self._globs: dict[str, Node] = {}
        # Where the members of an unknown object are listed, which may be an escaped module.
        self._listings: dict[str, Site] = {}
        # Modules, parsed arguments and unknown objects that are assigned attributes by computed names.
        self.opened: dict[object, Stage] = {}
        # Where an object's fields are read all at once.
        self.bulk_reads: list[tuple[Value, Site]] = []

    def handler(self, dotted: str) -> Handler | None:
        table: dict[str, Handler] = {
            "builtins.getattr": self._getattr,
            "builtins.setattr": lambda site: self.set_attribute(site.arg(0), site, first=1),
            "builtins.object.__setattr__": lambda site: self.set_attribute(site.arg(0), site, first=1),
            "builtins.object.__getattribute__": self._getattr,
            "builtins.globals": lambda site: self.members_of(
                self.program.imports.load(site.frame.module), site
            ),
            "builtins.locals": self._locals,
            "builtins.vars": lambda site: self._vars(site) if site.args else self._locals(site),
            "builtins.eval": self._evaluate,
            "builtins.exec": self._evaluate,
            "inspect.getmembers": self._getmembers,
            "typing.get_type_hints": self._hints,
            "inspect.get_annotations": self._hints,
            "dataclasses.asdict": self._vars,
            "dataclasses.astuple": self._vars,
            "operator.attrgetter": self._by_name,
            "operator.methodcaller": self._by_name,
        }
        return table.get(dotted) or self.program.loading.handler(dotted)

    def on_run(self, frame: Frame) -> None:
        """A body is reached, and with it the strings that it holds."""
        for text in frame.code.strings:
            if "." in text or ":" in text:
                self.program.loading.mention(text, frame)
                for part in re.split(r"[.:]", text)[-2:]:
                    self._mention(part)
            else:
                self._mention(text)

    def _mention(self, name: str) -> None:
        if name not in self._mentioned and name in self.program.member_names:
            self._mentioned[name] = None
            for listener in self._awaiting.pop(name, ()):
                listener(name)
            if self._any_name is not None:
                self.program.add_edge(self._any_name, self.program.escapes.junction(name), 0)

    def _when_mentioned(self, name: str, listener: Callable[[str], object]) -> None:
        if name in self._mentioned:
            listener(name)
        else:
            self._awaiting.setdefault(name, []).append(listener)

    def _getattr(self, site: Site) -> Held:
        if site.call is None or len(site.call.arguments) < 2:
            return self.program.externals.leave(site, trusted=False)
        found = self.lookup(site.args[0], site.call.arguments[1], site)
        return self.flow.union(found, site.arg(2))

    def lookup(self, source: Held, name_register: int, site: Site) -> Held:
        """The attributes of `source` that a computed name can select."""
        frame, result = site.frame, Cell(WIDE)
        globs = patterns(frame, name_register)
        if globs == ["*"] and frame.code.name.endswith(_PROXIES) and frame.code.owner:
            self.flow.leak(source)  # A proxy: the attribute that was missed is matched by name.
            return UNKNOWN
        if globs == ["*"]:
            globs = required_prefixes(frame, site.arm, name_register) or globs
        for glob in globs:
            if "*" in glob:
                self.flow.each(source, partial(self._match, glob, frame.held[name_register], site, result))
            else:
                self.flow.into(self.program.attributes.load_all(source, glob, site), result)
        return result

    def _match(
        self, glob: str, name: Held, site: Site, result: Cell, value: Value, listing: str = ""
    ) -> None:
        holder = value.instance if isinstance(value, TypeOf) else value
        holder = holder.cls.cone if isinstance(holder, Super) else holder
        matches, listing = matcher(glob).fullmatch, listing or name_listing(site.frame.code)
        if isinstance(holder, Instance) and not holder.exact and holder.cls.is_prolific:
            self.flow.leak(holder)
            holder = value = UNKNOWN
        if not isinstance(holder, Instance | ClassObject | ModuleObject):
            self._match_unknown(value, glob, site)
            self.flow.into(UNKNOWN, result)
            if listing and value is UNKNOWN and not glob.strip("*_"):
                self.flow.into(Listed(site, listing), result)
            return
        if glob == "*":
            self.bulk_reads.append((holder, site))
        guess, taken = replace(site, doubt=site.doubt or _REFLECTED, targets={}), set()

        any_member = self.program.remember((Guess, site.frame, site.line), Guess)
        assert isinstance(any_member, Guess)
        unit = holder.module.unit if isinstance(holder, ModuleObject) else None
        exported = unit.exported if unit else None
        only_classes = unit and listing and wants_classes(site.frame.code)

        def take(member: str, weak: bool = False) -> None:
            if (member, weak) not in taken:
                taken.add((member, weak))
                found = self.program.attributes.load(value, member, guess)
                self.flow.each(found, lambda each: keep(self.guessed(each, site, _REFLECTED), weak))

        def keep(found: Value, weak: bool) -> None:
            if only_classes and isinstance(found, Function):
                return
            if weak and isinstance(found, Function | ClassObject):
                self.flow.into(found, any_member.members)
                found = any_member
            self.flow.into(found, result)

        def offer(member: str) -> None:
            if not matches(member):
                return
            if listing == "__all__" and exported is not None and member not in exported:
                return
            if glob.strip("*_") or listing:
                take(member)
            elif member[:2] != "__":
                # A name that comes from a table is a literal somewhere. One from outside could be any.
                self._when_mentioned(member, take)
                self.flow.each(name, lambda each: None if each is TEXT else take(member, weak=True))

        self.each_name(holder, offer)
        if isinstance(holder, Instance) and (holder.cls.inherits_state or "open" in holder.cls.marks):
            self.flow.into(UNKNOWN, result)

    def guessed(self, value: Value, site: Site, doubt: str) -> Value:
        if not isinstance(value, Function | ClassObject):
            return value
        needs = (*value.needs[:2], site.place)
        make = partial(replace, value, doubt=doubt, needs=needs, escaped=False)
        guessed = self.program.remember((_definition(value), site.frame, site.line), make)
        assert isinstance(guessed, Value)
        self.program.taken_at[guessed] = site.line
        return guessed

    def each_name(
        self, holder: Instance | ClassObject | ModuleObject, listener: Callable[[str], object]
    ) -> None:
        if isinstance(holder, ModuleObject):
            for name in self.program.imports.names(holder.module):
                listener(name)
            return
        seen: set[object] = set()

        def add(cls: Class) -> None:
            for ancestor in cls.mro:
                if ancestor not in seen:
                    seen.add(ancestor)
                    for name in ancestor.names:
                        if name not in seen:
                            seen.add(name)
                            listener(name)

        add(holder.cls)
        if isinstance(holder, Instance) and not holder.exact:
            self.program.classes.each_built(holder.cls, add)

    def _match_unknown(self, value: Value, glob: str, site: Site) -> None:
        escapes = self.program.escapes
        if value is NAMESPACE:
            self.fields_of(value)
        elif isinstance(value, External | Function | Container) or not self.program.first_time((site, glob)):
            return
        elif glob.strip("*_"):
            if glob not in self._globs:
                self._globs[glob] = Node(f"*.{glob}", "", 0, 0, "python", "junction")
                for name in filter(matcher(glob).fullmatch, self.program.sorted_member_names):
                    self.program.add_edge(self._globs[glob], escapes.junction(name), 0)
            self.program.add_edge(site.place, self._globs[glob], site.line)
        else:
            self.bulk_reads.append((UNKNOWN, site))
            if self._any_name is None:
                self._any_name = Node("*.*", "", 0, 0, "python", "junction")
                for name in list(self._mentioned):
                    self.program.add_edge(self._any_name, escapes.junction(name), 0)
            self.program.add_edge(site.place, self._any_name, site.line)

    def use(self, member: Listed) -> None:
        """A listed member is called or handed on, rather than only looked at."""
        site, listing = member.site, member.listing
        if listing not in self._listings and self.program.loading.loads_by_name(site.frame.module):
            self._listings[listing] = site
            for module in list(self.program.escapes.modules):
                self.on_module_escape(module)

    def on_module_escape(self, module: ModuleObject) -> None:
        for listing, site in list(self._listings.items()) if module in self.program.loading.by_name else ():
            # A module that is also imported in the usual way is seldom a plug-in to be listed.
            is_ordinary = listing == "dir" and module.module in self.program.modules.imported
            if not is_ordinary and self.program.first_time((module, listing)):
                found = Cell(WIDE)
                self._match("*", UNKNOWN, site, found, module, listing)
                self.flow.leak(found)

    def members_of(self, holder: Value, site: Site) -> Held:
        """`vars(module)`, `globals()` or `Class.__dict__`, as a dict."""
        subject, holder = holder, holder.instance if isinstance(holder, TypeOf) else holder
        if not isinstance(holder, Instance | ClassObject | ModuleObject):
            # `vars` of an unknown object is nearly always that of an instance or class.
            is_vars = self.program.callee_name(site) != "getmembers"
            if holder is UNKNOWN and (not is_vars or self.program.loading.calls_loader(site.frame.code)):
                members = Container("dict", foreign=True)
                self.program.containers.put(
                    members, self.program.containers.ANY_KEY, self.flow.union(UNKNOWN, Listed(site, "dir"))
                )
                self.flow.into(DATA, self.program.containers.keys(members))
                return members
            return self.fields_of(holder)
        containers, members = self.program.containers, Container("dict", foreign=True)
        self.flow.into(DATA, containers.keys(members))
        guess = replace(site, doubt=site.doubt or _REFLECTED, targets={})

        only_classes = isinstance(holder, ModuleObject) and wants_classes(site.frame.code)

        def keep(member: Value) -> Held:
            is_dropped = only_classes and isinstance(member, Function)
            return None if is_dropped else self.guessed(member, site, _REFLECTED)

        def add(name: str) -> None:
            if name[:2] != "__":
                found = self.program.attributes.load(subject, name, guess)
                containers.put(members, name, self.flow.map(found, keep))

        self.each_name(holder, add)
        return members

    def _vars(self, site: Site) -> Held:
        def listed(value: Value) -> Held:
            self.bulk_reads.append((value, site))
            return self.fields_of(value) if isinstance(value, Instance) else self.members_of(value, site)

        return self.flow.map(site.arg(0), listed)

    def _getmembers(self, site: Site) -> Held:
        containers = self.program.containers

        def listed(value: Value) -> Held:
            members = self.members_of(value, site)
            return members.elements if isinstance(members, Container) else members

        members = self.flow.map(site.arg(0), listed, WIDE)
        self.program.calls.call(site.arg(1) or site.keyword("predicate"), site.derive(members))
        return containers.holding(containers.tuple_of(DATA, members))

    def fields_of(self, value: Value) -> Held:
        """An object's `__dict__`: its fields escape, and come back as unknown values."""
        if self.program.first_time((value, "fields")):
            classes = self.program.classes
            if value is NAMESPACE:
                for name, site, _ in self.program.frameworks.parser_calls:
                    if name == "set_defaults":
                        self.program.externals.leave(site, trusted=False)
                self.program.frameworks.defaults_escape = True
            elif isinstance(value, Instance):

                def leak(cls: Class) -> None:
                    for ancestor in cls.mro:
                        if self.program.mark(ancestor, "fields escaped"):
                            for name in ancestor.names:
                                self.flow.leak(classes.field(ancestor, name))

                leak(value.cls)
                if not value.exact:
                    self.program.classes.each_built(value.cls, leak)
        return UNKNOWN

    def open_fields(self, value: Value) -> None:
        """Any field of the object may be assigned anything."""
        if isinstance(value, Instance | ClassObject | TypeOf):
            self.program.mark((value.instance if isinstance(value, TypeOf) else value).cls, "open")
        else:
            self.opened.setdefault(
                value.module if isinstance(value, ModuleObject) else value, self.flow.stage
            )

    def set_attribute(self, target: Held, site: Site, first: int) -> Held:
        """`setattr`, whose name is argument `first`."""
        if site.call is None or len(site.call.arguments) < first + 2:
            self.flow.each(target, self.open_fields)
            return self.program.externals.leave(site, trusted=False)
        value, register = site.args[first + 1], site.call.arguments[first + 1]
        for glob in patterns(site.frame, site.call.arguments[first]):
            if "*" in glob:
                # A member that is copied under its own name can still be found by that name.
                self.flow.each(value, lambda each: None if type(each) is Listed else self.flow.leak(each))
                self.flow.each(target, self.open_fields)
            else:
                self.flow.each(target, partial(self._store, glob, value, site, register))
        return None

    def _store(self, name: str, value: Held, site: Site, register: int | None, target: Value) -> None:
        self.program.attributes.store(target, name, value, site, register)

    def replace_fields(self, target: Held, site: Site) -> None:
        """`dataclasses.replace(target, name=value)` and its relatives, as assignments."""
        registers = dict(site.call.keywords) if site.call else {}
        for name, value in site.keywords:
            if name in (ir.DOUBLE_STAR, "update"):
                self.flow.leak(value)
                self.flow.each(target, self.open_fields)
            else:
                self.flow.each(target, partial(self._store, name, value, site, registers.get(name)))

    def _hints(self, site: Site) -> Held:
        self.flow.each(site.arg(0), lambda value: self.annotations_of(value, site))
        return UNKNOWN

    def annotations_of(self, value: Value, site: Site) -> Held:
        """Code that reads annotations may build the classes that they name."""
        value = value.instance if isinstance(value, TypeOf) else value

        def build(annotations: Iterable[ir.Annotation | None], module: Module) -> None:
            for annotation in annotations:
                for cls in self.program.types.classes_in(annotation, module):
                    self.program.escapes.enter(cls.object, site.place, site.line, "named in an annotation")

        def of_class(cls: Class) -> None:
            for each in cls.mro:
                build(each.definition.annotations.values(), each.module)

        if isinstance(value, Function):
            build((param.annotation for param in value.closure.code.params), value.closure.outer.module)
        elif isinstance(value, Instance) and not value.exact:
            self.program.classes.each_built(value.cls, of_class)
        elif isinstance(value, Instance | ClassObject):
            of_class(value.cls)
        return UNKNOWN

    def _locals(self, site: Site) -> Held:
        if site.frame.code.kind == "module":
            return self.members_of(self.program.imports.load(site.frame.module), site)
        for held in site.frame.held:
            if not isinstance(held, Marker | ModuleObject):
                self.flow.leak(held)
        return UNKNOWN

    def _evaluate(self, site: Site) -> Held:
        """The names that start a string given to `eval` or `exec`."""
        if site.call and site.call.arguments and len(site.args) == 1:
            module, result = self.program.imports.load(site.frame.module), Cell(WIDE)
            for glob in patterns(site.frame, site.call.arguments[0]):
                for word in re.findall(r"[\w*]+", glob):
                    self._match(word, TEXT, site, result, module)
                    self._match_unknown(UNKNOWN, word, site)
            self.flow.leak(result)
            if site.frame.code.kind != "module":
                self._locals(site)
        return self.program.externals.leave(site, trusted=False)

    def _by_name(self, site: Site) -> Held:
        """`attrgetter` and `methodcaller` are applied to objects that have left the graph's sight."""
        for register in site.call.arguments if site.call else ():
            for glob in patterns(site.frame, register):
                for part in glob.split("."):
                    self._match_unknown(UNKNOWN, part, site)
        return self.program.externals.leave(site, trusted=False)


def _definition(value: Function | ClassObject) -> object:
    return (value.closure, value.receiver) if isinstance(value, Function) else value.cls
