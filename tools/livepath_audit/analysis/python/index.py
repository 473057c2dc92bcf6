"""What names mean without running anything. It is built from the summaries of all files, in every run."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from msgspec.structs import replace

from livepath_audit.analysis.python.engine.entities import Entity
from livepath_audit.analysis.python.hierarchy import DYNAMIC_BASE, Class, linearised
from livepath_audit.analysis.python.library import Library
from livepath_audit.analysis.python.modules import Module, Modules, Reads
from livepath_audit.analysis.python.places import Body
from livepath_audit.analysis.python.summary import CALLED, Binding, ClassSummary, Reference, Summary
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project

# What a name refers to. A string is the dotted name of something outside the tree; None is anything else.
Meaning: TypeAlias = Module | Class | Body | str | None

# The cost of a hierarchy grows faster than its depth.
_MOST_ANCESTORS = 100


class Variable(Entity, frozen=True):
    """A global that is bound to something other than a definition or an import."""

    home: Module
    name: str


class NameSet:
    """A set of names for the whole program, which notes each lookup."""

    def __init__(self, reads: Reads, names: Iterable[str] = ()) -> None:
        self._reads, self.names = reads, set(names)

    def __contains__(self, name: str) -> bool:
        self._reads.keys.add(name)
        return name in self.names


class Index:
    def __init__(self, summaries: Mapping[str, Summary], project: Project, known: Library) -> None:
        self.known = known
        self.reads = reads = Reads()
        self.modules = Modules(summaries, project, reads)
        self.skipped: list[tuple[str, str]] = []
        files = [(module, module.summary) for module in self.modules.by_path.values() if module.summary]
        shipped = [(module, summary) for module, summary in files if module.role is Role.PRODUCTION]
        self.shipped = [module for module, _ in shipped]

        def names(kind: str, among: list[tuple[Module, Summary]]) -> NameSet:
            return NameSet(reads, (name for _, summary in among for name in summary.names[kind]))

        # Names that some class or module has; those that may run code when read; those of definitions.
        self.member_names, self.descriptor_names = names("members", files), names("descriptors", files)
        self.callable_names = names("callables", files)
        self.property_names = names("properties", shipped)
        self.member_names.names.update(name for module, _ in files for name in module.children)
        # What a class body of production annotates, or assigns the result of a call.
        self.field_names = names("fields", shipped)
        # Names that are assigned as attributes of something other than `self`.
        self.assigned = names("assigned", files)
        # What production code reads as attributes, calls on `super()`, and increments.
        self.used_attributes, self.super_calls = names("used", shipped), names("super_calls", shipped)
        self.counter_names = names("counters", shipped)
        applications = sum(len(summary.names["applications"]) for _, summary in shipped)
        self._traits = NameSet(reads, ["several applications"] if applications > 1 else [])
        found = (
            self.modules.find(module, *each)[0] for module, summary in shipped for each in summary.imports
        )
        self._imported = NameSet(reads, (f"imported {module.key}" for module in set(found) if module))
        # The attributes that outlined modules use, and those that they assign other than on `self`.
        self.outlined_uses, self.outlined_writes = NameSet(reads), NameSet(reads)
        self.star_names: dict[Module, dict[str, Module]] = {}
        self.fixtures: dict[str, list[tuple[Module, str]]] = defaultdict(list)
        for module, summary in files:
            self._gather_stars(module)
            for name, keys in summary.fixtures.items():
                self.fixtures[name] += ((module, key) for key in keys)
        self._meanings: dict[tuple[Module, str], tuple[list[Meaning], tuple[str, ...]]] = {}
        self._visiting: dict[tuple[Module, str], list[Meaning]] | None = None
        self.classes = {
            (m, each.key): Class(m, each, reads, known) for m, summary in files for each in summary.classes
        }
        self._unresolved = {
            self.classes[m, each.key]: each for m, summary in files for each in summary.classes
        }
        for cls in self.classes.values():
            self._resolve(cls)
        declared = Counter(name for cls in self.classes.values() for name in cls.names())
        # The names that more than one class declares.
        self.common_members = NameSet(
            reads, (f"common {name}" for name, count in declared.items() if count > 1)
        )
        self.protocols = [cls for cls in self.classes.values() if cls.is_protocol]
        self.stored = [cls for cls in self.classes.values() if cls.is_stored]
        bases = {
            base for cls in self.classes.values() for base in cls.outside if not base.startswith("builtins.")
        }
        # The packages in which some class of the tree has a base.
        self.extended_packages = NameSet(reads, (base.partition(".")[0] for base in bases))

    def outline_beyond(self, starts: list[Module], budget: int) -> None:
        """Follow in full only about this many lines, in the order in which the starts import them."""
        followed: dict[Module, None] = {}
        classes_of = defaultdict(list)
        for cls in self.classes.values():
            classes_of[cls.home].append(cls)

        def follow(module: Module) -> int:
            """A class that is followed needs its ancestors and its metaclass to be."""
            if module in followed or module.summary is None:
                return 0
            followed[module] = None
            related = (each for cls in classes_of[module] for each in (*cls.bases, cls.metaclass) if each)
            # Rounded, so that a small edit seldom moves the boundary.
            return (module.summary.lines // 64 + 1) * 64 + sum(follow(each.home) for each in related)

        # A few huge files must not crowd out all the rest, so they wait until nothing else is left.
        queue, huge, seen, most_lines = deque(starts), deque[Module](), set(starts), budget // 20
        while budget > 0 and (queue or huge):
            budget -= follow(module := (queue or huge).popleft())
            imports = module.summary.imports if module.summary else ()
            for found in (module.parent, *(self.modules.find(module, *each)[0] for each in imports)):
                if found and found not in seen:
                    seen.add(found)
                    (huge if found.summary and found.summary.lines > most_lines else queue).append(found)
        for module in self.modules.by_path.values():
            if module.summary and module not in followed:
                module.is_outlined = True
                self.outlined_uses.names.update(module.summary.names["used"])
                self.outlined_writes.names.update(module.summary.names["assigned"])
        for cls in self.classes.values():
            for ancestor in cls.mro[1:] if cls.home.is_outlined else [cls] if cls.is_protocol else ():
                ancestor.has_outlined_subclasses = True

    def origins(self, module: Module, name: str) -> list[Any]:
        """Like `member`, but with the variables that a name leads to in place of None."""
        found = self.member(module, name)
        if None not in found and (found or not self.defines(module, name)):
            return found
        variables = [Variable(module, name)]
        for variable in variables:
            module, name = variable.home, variable.name
            binding, source = self.binding(module, name), self.star_source(module, name)
            further = [Variable(source, name)] if source else []
            for each in binding.references if binding else ():
                is_import = each.kind == "module" and each.attributes
                if is_import and (imported := self.modules.find_file(module, each.level, each.name)):
                    further.append(Variable(imported, each.attributes[0]))
            variables += [each for each in further if each not in variables]
        return [*filter(None, found), *variables]

    def name_sets(self) -> dict[str, set[str]]:
        return {kind: each.names for kind, each in vars(self).items() if isinstance(each, NameSet)}

    def is_imported(self, module: Module) -> bool:
        """Whether production code names the module in an import statement."""
        return f"imported {module.key}" in self._imported

    def has_several_applications(self) -> bool:
        return "several applications" in self._traits

    def users_of(self, package: str) -> list[Module]:
        """The production modules that import a package from outside the tree. Only discovery may ask."""
        return [
            module
            for module in self._importers.get(package, ())
            if self.modules.find_file(module, 0, package) is None
        ]

    @cached_property
    def _importers(self) -> dict[str, dict[Module, None]]:
        found: dict[str, dict[Module, None]] = defaultdict(dict)
        for module in self.shipped:
            for level, name in module.summary.imports if module.summary else ():
                found["" if level else name.partition(".")[0]][module] = None
        return found

    def all_member_names(self) -> list[str]:
        self.reads.keys.add("all member names")
        return self._sorted_member_names

    @cached_property
    def _sorted_member_names(self) -> list[str]:
        return sorted(self.member_names.names)

    def fixtures_named(self, name: str) -> list[tuple[Module, str]]:
        self.reads.keys.add(f"fixture {name}")
        return self.fixtures.get(name, [])

    def all_protocols(self) -> list[Class]:
        self.reads.keys.add("all protocols")
        return self.protocols

    def stored_classes(self, name: str) -> list[Class]:
        """The database models with this name, in any case."""
        self.reads.keys.add(f"stored {name.lower()}")
        return [cls for cls in self.stored if cls.short_name.lower() == name.lower()]

    def class_at(self, module: Module, key: str) -> Class:
        self.reads.keys.add(f"{module.key}:{key}")
        return self.classes[module, key]

    def owner(self, function: Body) -> Class | None:
        """The class in whose body a function is defined."""
        return self.class_at(function.home, function.header.owner) if function.header.owner else None

    def star_sources(self, module: Module) -> list[Module | None]:
        """The modules behind `from x import *`. None stands for one outside the tree."""
        self.reads.keys.add(f"{module.key} stars")
        stars = module.summary.stars if module.summary else []
        return [self.modules.find_file(module, *star) for star in stars]

    def _gather_stars(self, module: Module) -> dict[str, Module]:
        if module not in self.star_names:
            names = self.star_names[module] = {}
            for source in filter(None, self.star_sources(module)):
                assert source.summary is not None
                offered, bindings = source.summary.exported, source.summary.bindings
                if offered is None:
                    everything = [*bindings, *self._gather_stars(source)]
                    offered = [name for name in everything if name[0] != "_" or "__all__" in bindings]
                names.update(dict.fromkeys(offered, source))
        return self.star_names[module]

    def binding(self, module: Module, name: str) -> Binding | None:
        self.reads.keys.add(f"{module.key}:{name}")
        return module.summary.bindings.get(name) if module.summary else None

    def star_source(self, module: Module, name: str) -> Module | None:
        """The module from which a star import brings in this name."""
        self.reads.keys.add(f"{module.key}:{name}")
        return self.star_names[module].get(name) if module.summary else None

    def defines(self, module: Module, name: str) -> bool:
        return bool(self.binding(module, name) or self.star_source(module, name))

    def global_names(self, module: Module) -> list[str]:
        self.reads.keys.add(f"{module.key}:*")
        return (
            list(dict.fromkeys([*module.summary.bindings, *self.star_names[module]]))
            if module.summary
            else []
        )

    def exported(self, module: Module) -> list[str] | None:
        """`__all__`, if it is there and made of literals."""
        self.reads.keys.add(f"{module.key}:__all__")
        return module.summary.exported if module.summary else None

    def member(self, module: Module, name: str) -> list[Meaning]:
        """What `module.name` can be. Empty if the module has no such name."""
        key = (module, name)
        if self._visiting is not None:
            return self._member(module, name, self._visiting)
        if key not in self._meanings:
            # Only whole answers are kept. Part of a cycle would depend on who asked first.
            outer, self.reads.keys = self.reads.keys, set()
            self._visiting = {}
            self._meanings[key] = self._member(module, name, self._visiting), tuple(self.reads.keys)
            self.reads.keys, self._visiting = outer, None
        found, keys = self._meanings[key]
        self.reads.keys.update(keys)
        return found

    def _member(
        self, module: Module, name: str, known: dict[tuple[Module, str], list[Meaning]]
    ) -> list[Meaning]:
        key = (module, name)
        if key not in known:
            child = self.modules.child(module, name)
            known[key] = [child] if child else []  # Also ends a cycle.
            binding, source = self.binding(module, name), self.star_source(module, name)
            found = self.resolve(module, binding.references) if binding else []
            found += self.member(source, name) if source else ()
            known[key] = list(dict.fromkeys(found)) or known[key]
        return known[key]

    def dotted(self, module: Module, name: str) -> list[Meaning]:
        """What a dotted name means at the top level of a module."""
        first, *rest = name.split(".")
        return self.resolve(module, [Reference("global", first, tuple(rest))])

    def types_named(self, module: Module, name: str, with_arguments: bool = False) -> list[Meaning]:
        """Like `dotted`, but a type alias, which may be imported, stands for its alternatives."""
        first, *rest = name.split(".")
        pending = [(module, Reference("global", first, tuple(rest)))]
        found: list[Meaning] = []
        for home, reference in pending:
            owner, binding = self._named_binding(home, reference)
            parts = binding.union or binding.references if binding else ()
            parts += binding.type_arguments if binding and with_arguments else ()
            pending += [(owner, each) for each in parts if (owner, each) not in pending]
            found += () if parts else self.resolve(home, [reference])
        return list(dict.fromkeys(found))

    def _named_binding(self, module: Module, reference: Reference) -> tuple[Module, Binding | None]:
        """The global variable that a reference names as a whole, and its module."""
        if reference.kind == "global" and not reference.attributes:
            name, holders = reference.name, list[Meaning]([module])
        elif reference.kind in ("global", "module") and reference.attributes:
            name = reference.attributes[-1]
            holders = self.resolve(module, [replace(reference, attributes=reference.attributes[:-1])])
        else:
            return module, None
        if (
            len(holders) != 1
            or not isinstance(owner := holders[0], Module)
            or self.modules.child(owner, name)
        ):
            return module, None
        owner = owner if self.binding(owner, name) else self.star_source(owner, name) or owner
        return owner, self.binding(owner, name)

    def resolve(self, module: Module, references: Iterable[Reference]) -> list[Meaning]:
        meanings: list[Meaning] = []
        for reference in references:
            found = self._start(module, reference)
            for name in reference.attributes:
                if name == CALLED:
                    is_known = len(found) == 1 and found[0] in self.known.made_by_calls
                    found = [f"{found[0]}()" if is_known else None]
                else:
                    found = [each for base in found for each in self._attribute(base, name)]
            meanings += found
        return meanings

    def _start(self, module: Module, reference: Reference) -> list[Meaning]:
        if reference.function:
            return [Body(module, reference.function)]
        if reference.kind == "class":
            return [self.class_at(module, reference.name)]
        if reference.kind == "global":
            return self.member(module, reference.name) or [f"builtins.{reference.name}"]
        if reference.kind == "module":
            source, rest = self.modules.find(module, reference.level, reference.name)
            return [source if source and not rest else ".".join([source.name, *rest] if source else rest)]
        return [None] if reference.kind == "other" else []

    def _attribute(self, base: Meaning, name: str) -> list[Meaning]:
        if isinstance(base, Module):
            computed: list[Meaning] = [None] if self.defines(base, "__getattr__") else []
            return self.member(base, name) or [f"{base.name}.{name}", *computed]
        if isinstance(base, Class):
            nested = [each for each in base.references(name) if each.kind == "class" and not each.attributes]
            return [self.class_at(base.home, nested[-1].name) if nested else None]
        return [f"{base}.{name}" if isinstance(base, str) else None]

    def class_member(self, cls: Class, name: str) -> list[Meaning]:
        return self.resolve(cls.home, cls.references(name))

    def methods(self, cls: Class, name: str) -> list[Body]:
        return [each for each in self.class_member(cls, name) if isinstance(each, Body)]

    def has_rows(self, cls: Class) -> bool:
        """Whether a relation can lead to a model's rows. One with only methods has none of its own."""
        names = [*cls.members(), *cls.annotations()] if cls.is_stored else []
        return not all(self.methods(cls, name) for name in names)

    def is_enum_member(self, cls: Class, name: str) -> bool:
        return name[0] != "_" and cls.defines(name) and not self.methods(cls, name)

    def is_transparent(self, module: Module, decorator: Reference) -> bool:
        """Whether it is a library's decorator that leaves its target as it is."""
        named = decorator.attributes[:-1] if decorator.attributes[-1:] == (CALLED,) else decorator.attributes
        found = self.resolve(module, [Reference(decorator.kind, decorator.name, named, decorator.level)])
        return (
            len(found) == 1
            and isinstance(found[0], str)
            and found[0].rpartition(".")[2] in self.known.transparent
        )

    def _resolve(self, cls: Class) -> None:
        summary: ClassSummary | None = self._unresolved.pop(cls, None)
        if summary is None:
            return
        for base in self.resolve(cls.home, summary.bases):
            if not isinstance(base, Class):
                cls.outside.append(base if isinstance(base, str) else DYNAMIC_BASE)
                continue
            self._resolve(base)
            if len(base.mro) >= _MOST_ANCESTORS:
                cause = f"a class has over {_MOST_ANCESTORS} ancestors, and is read without them"
                self.skipped.append((cls.home.path, cause))
                cls.outside.append(DYNAMIC_BASE)
            elif cls not in base.mro and base not in cls.bases:
                cls.bases.append(base)
        cls.is_protocol = any(base.endswith(".Protocol") for base in cls.outside)
        cls.outside = list(
            dict.fromkeys([*cls.outside, *(name for base in cls.bases for name in base.outside)])
        )
        cls.mro = [cls, *linearised(cls.bases)]
        cls.add_to_ancestors()
        cls.metaclass = next((base.metaclass for base in cls.bases if base.metaclass), None)
        for meta in self.resolve(cls.home, summary.metaclass):
            if isinstance(meta, Class):
                cls.metaclass = meta
            elif meta not in ("abc.ABCMeta", "builtins.type"):
                cls.outside.append(DYNAMIC_BASE if meta is None else f"metaclass {meta}")
