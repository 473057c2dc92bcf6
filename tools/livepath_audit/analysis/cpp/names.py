"""Name lookup and the types that declarations spell."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from livepath_audit.analysis.cpp import conventions
from livepath_audit.analysis.cpp.model import Context, Data, File, Function, Scope, Type
from livepath_audit.project.roles import Role
from livepath_audit.syntax.cpp.declarations import RECORDS
from livepath_audit.syntax.cpp.declarators import Declarator, segments, unwrap
from livepath_audit.syntax.cpp.includes import is_header, shared_folders
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

Item = TypeVar("Item")
Member = TypeVar("Member", Function, Data)

CALLABLE = Type("function", pointers=1)
_MOST_ALIASES = 12


def nearest(items: Sequence[Item], file: File, home: Callable[[Item], File]) -> list[Item]:
    """Of several things with one name, those that a file means: its own, or else those it includes."""
    if len(items) < 2:
        return list(items)
    own = [item for item in items if home(item) is file]
    return own or [item for item in items if file.sees(home(item).path)] or list(items)


def _is_private(item: Function | Data) -> bool:
    """Whether it has internal linkage."""
    return item.is_internal if isinstance(item, Function) else item.is_static and not item.is_field


def linkable(items: Sequence[Member], file: File) -> list[Member]:
    """Leave out what is private to another translation unit, and stand-ins that only tests link."""
    found = []
    for item in items:
        home = item.context.file
        if not _is_private(item) or file.sees(home.path) or (is_header(home.path) and is_header(file.path)):
            found.append(item)
    if len(found) > 1 and file.role is Role.PRODUCTION:
        return [item for item in found if item.context.file.role is Role.PRODUCTION] or found
    return found


class Namesakes(Generic[Member]):
    """Functions or variables of one name. Every file may have a `static` one that no other sees."""

    def __init__(self, items: Sequence[Member]) -> None:
        self._items: Sequence[Member] = items
        # Positions in `items`, under the only file that can see them, or else under None.
        self._positions: dict[File | None, list[int]] = defaultdict(list)
        for position, item in enumerate(items):
            home = item.context.file
            is_shared = not _is_private(item) or is_header(home.path) or home.includes.is_included(home.path)
            self._positions[None if is_shared else home].append(position)

    def near(self, file: File) -> list[Member]:
        """Those that the file may be able to see, in their first order."""
        return [self._items[at] for at in sorted([*self._positions[None], *self._positions.get(file, ())])]


class Names:
    """The symbol table. A lookup that cannot be decided without a build gives every candidate."""

    def __init__(self) -> None:
        self.top = Scope("", None)
        self.records: dict[str, list[Scope]] = defaultdict(list)
        self.functions: dict[str, list[Function]] = defaultdict(list)
        self.data: dict[str, list[Data]] = defaultdict(list)
        self.union_members: set[str] = set()
        # The classes without a name, by their body.
        self.unnamed: dict[tuple[str, int], Scope] = {}
        # The names that are looked up inside template parameters, as `Lock` is in `typename T::Lock`.
        self.dependent: set[str] = set()
        self._aliases_open = 0
        self._linked: dict[tuple[int, int, bool], tuple[object, Namesakes[Any], dict[File, list[Any]]]] = {}
        self._declaring: dict[str, dict[Scope, None]] = defaultdict(dict)
        self._used: dict[tuple[Scope, File, int], dict[Scope, int]] = {}
        self.types: dict[tuple[object, ...], Type | None] = {}

    def declare(self, scope: Scope, name: str) -> None:
        """Note that a scope has something of this name, for lookups through `using namespace`."""
        if scope is not self.top and not scope.is_class:
            self._declaring[name][scope] = None

    def searched(self, scope: Scope, name: str, file: File) -> list[Scope]:
        """A scope, with its bases or else those of the namespaces that it uses which have the name."""
        if not scope.using:
            return scope.with_bases() if scope.bases else [scope]
        declaring = self._declaring.get(name, {})
        if len(declaring) == (scope in declaring):
            return [scope]
        used = self._used_by(scope, file)
        if len(declaring) < len(used):
            return sorted({scope, *(each for each in declaring if each in used)}, key=used.__getitem__)
        return list(used)

    def _used_by(self, scope: Scope, file: File) -> dict[Scope, int]:
        """The scope and the namespaces that it uses, however indirectly, numbered from the nearest."""
        key = (scope, file, len(scope.using))
        if key not in self._used:
            found, pending = self._used.setdefault(key, {scope: 0}), [scope]
            for directive in (directive for each in pending for directive in each.using):
                if file.sees(directive.context.file.path) or is_header(file.path):
                    used = self.scope(directive.item, directive.context._replace(file=file))
                    if used and used not in found:
                        found[used] = len(found)
                        pending.append(used)
        return self._used[key]

    def holders(self, path: list[str], context: Context) -> Iterator[list[Scope]]:
        """The groups of scopes in which the last name of a path is looked for, from the innermost."""
        scope = context.scope if len(path) == 1 else self.scope(path[:-1], context)
        while scope is not None:
            yield self.searched(scope, path[-1], context.file)
            scope = scope.parent if len(path) == 1 else None

    def scope(self, path: list[str], context: Context) -> Scope | None:
        if path == [""]:
            return self.top
        found = self.named_type(path, context)
        return found.record if found and not found.pointers else None

    def named_type(self, path: list[str], context: Context) -> Type | None:
        """The class, enumeration, namespace or alias that a possibly qualified name means."""
        name = path[-1]
        if path[0] in context.template_parameters:
            self.dependent.update(path[1:])
            return dict(context.template_arguments).get(name) if len(path) == 1 else None
        for group in self.holders(path, context):
            for scope in group:
                if scope.is_class and name == scope.short_name and len(path) == 1:
                    return Type(name, scope)
                if name in scope.scopes and (found := self._pick(scope.scopes[name], context.file)):
                    return Type(name, found)
                if name in scope.aliases and (aliased := self._alias(scope, name, context.file)):
                    return aliased[0]
        if path[0] == "std" or (len(path) == 1 and name in conventions.STANDARD_TYPES):
            return Type(name) if len(path) <= 2 or name in conventions.STRINGS else None
        if conventions.INTEGERS.fullmatch(name):
            return Type(name)
        # A namespace opened by a macro from outside the tree hides the way to a class.
        candidates = self.records.get(name, []) if len(path) == 1 else []
        return Type(name, candidates[0]) if len(candidates) == 1 else None

    def _pick(self, scopes: list[Scope], file: File) -> Scope | None:
        found = nearest(scopes, file, lambda each: each.context.file if each.context else file)
        found = found[:1] if any(each.kind == "namespace" for each in found) else found
        return found[0] if len(found) == 1 else None

    def _alias(self, scope: Scope, name: str, file: File) -> list[Type | None]:
        """Empty if the alias is out of sight, or only repeats the name of a struct."""
        aliases = [
            each
            for each in scope.aliases[name]
            if file.sees(each.context.file.path) or scope.is_class or is_header(file.path)
        ]
        if self._aliases_open > _MOST_ALIASES:
            self._aliases_open += 1000  # A cycle: give up on the whole lookup.
            return [None]
        found: list[Type | None] = []
        opened, self._aliases_open = self._aliases_open, self._aliases_open + 1
        for alias in nearest(aliases, file, lambda each: each.context.file)[:4]:
            syntax, pointers = alias.item
            if syntax is None:
                found.append(CALLABLE)
            elif syntax.type == "qualified_identifier" and segments(syntax)[0][-2:] == [name, name]:
                continue  # Inherited constructors.
            elif not (syntax.type in RECORDS and text(field(syntax, "name")) == name):
                aliased = self.type_of(syntax, alias.context)
                found.append(aliased and aliased.pointer(pointers))
        self._aliases_open = opened if not opened or self._aliases_open < 1000 else self._aliases_open
        return found if len(set(found)) < 2 else [Type("?", None, tuple(found))]

    def dependent_classes(self, record: Scope) -> list[Type | None]:
        """The member types that a template may ask this class for."""
        wanted = (name for name in (*record.scopes, *record.aliases) if name in self.dependent)
        context = record.context and record.context._replace(scope=record)
        return [self.named_type([name], context) for name in list(wanted)] if context else []

    def type_of(self, syntax: Syntax | None, context: Context) -> Type | None:
        """The type that some syntax spells, or None if nothing is known of it."""
        if syntax is None:
            return None
        kind = syntax.type
        if kind in ("primitive_type", "sized_type_specifier"):
            return Type(" ".join(text(syntax).split()))
        if kind in RECORDS:
            unnamed = self.unnamed.get((context.file.path, syntax.id))
            return Type("", unnamed) if unnamed else self.type_of(field(syntax, "name"), context)
        if kind == "type_descriptor":
            return self.declared_type(syntax, unwrap(field(syntax, "declarator")), context)
        if kind in ("placeholder_type_specifier", "decltype"):
            return None
        key = (text(syntax), *context[:4])
        if key not in self.types:
            self.types[key] = None
            self.types[key] = self._spelt_type(syntax, context)
        return self.types[key]

    def _spelt_type(self, syntax: Syntax, context: Context) -> Type | None:
        path, lists = segments(syntax)
        arguments = tuple(self.type_of(each, context) for each in parts(lists[-1])) if lists else ()
        if path[-1].endswith("iterator") and len(path) > 1:
            container = self.named_type(path[:-1], context)
            if container and not container.record:
                element = element_of(container._replace(arguments=arguments or container.arguments))
                return Type("iterator", None, (element,))
        found = self.named_type(path, context)
        if found is None and path[-1] in conventions.PYTHON_CLASSES:
            return None  # Binding a class makes no object of it.
        if found is None or (arguments and path[0] == "std" and path[-1].endswith("_t")):
            return Type("?", None, arguments) if any(arguments) else None
        return found._replace(arguments=arguments) if arguments and found.name == path[-1] else found

    def declared_type(self, declaration: Syntax, declarator: Declarator, context: Context) -> Type | None:
        if declarator.is_function_pointer:
            return CALLABLE
        base = self.type_of(field(declaration, "type"), context)
        if base is None:
            return Type("?", pointers=declarator.pointers) if declarator.pointers else None
        return base.pointer(declarator.pointers)

    def member(self, scopes: list[Scope], name: str, file: File) -> tuple[list[Function], list[Data]]:
        """What a name means in one group of scopes. A class hides its bases' members."""
        functions: list[Function] = []
        data: list[Data] = []
        for scope in scopes:
            if name in scope.functions:
                functions += self._linkable(scope.functions[name], file)
            if name in scope.variables:
                data += self._linkable(scope.variables[name], file)
            for alias in scope.aliases.get(name, ()):
                if alias.item[0] is not None and alias.item[0].type == "qualified_identifier":
                    path = segments(alias.item[0])[0]
                    source = self.scope(path[:-1], alias.context)
                    for each in source.with_bases() if source and source is not scope else ():
                        functions += linkable(each.functions.get(path[-1], ()), file)
                        data += linkable(each.variables.get(path[-1], ()), file)
            if scope.is_class and (functions or data):
                break
        return functions, data

    def lookup(self, path: list[str], context: Context) -> tuple[list[Function], list[Data]]:
        """The functions and variables that a name means: those of the innermost scope that has any."""
        for group in self.holders(path, context):
            functions, data = self.member(group, path[-1], context.file)
            if functions or data:
                return functions, data
        return [], []

    def free_functions(self, name: str, file: File) -> list[Function]:
        return self._linkable(self.functions.get(name, []), file, only_free=True)

    def _linkable(self, items: list[Member], file: File, only_free: bool = False) -> list[Member]:
        if not items:
            return []
        # The lists only grow, or are replaced. The entry keeps its list alive, so that the id stays unique.
        key = (id(items), len(items), only_free)
        if key not in self._linked:
            kept = [each for each in items if not (only_free and isinstance(each, Function) and each.record)]
            self._linked[key] = (items, Namesakes(kept), {})
        _, namesakes, by_file = self._linked[key]
        if file not in by_file:
            by_file[file] = linkable(namesakes.near(file), file)
        return by_file[file]


def closest_definitions(functions: list[Function], file: File) -> list[Function]:
    """Separate programs in one tree may each define a function. A caller gets the one in its own file."""
    if len(functions) < 2:
        return functions
    by_signature: dict[tuple[str, ...], list[Function]] = defaultdict(list)
    for each in functions:
        by_signature[each.node.name, *each.spelling].append(each)
    found = []
    for twins in by_signature.values():
        if not any("weak" in each.specifiers for each in twins):  # Else the linker chooses among them.
            twins = nearest(twins, file, lambda each: each.context.file)
        if file.role is not Role.PRODUCTION:
            best = max(shared_folders(each.node.path, file.path) for each in twins)
            beside = {each for each in twins if shared_folders(each.node.path, file.path) == best}
            twins = [each for each in twins if each.context.file.role is Role.PRODUCTION or each in beside]
        found += twins
    return found


def is_known(kind: Type | None) -> bool:
    return kind is not None and kind.name[:1] != "?"


def element_of(kind: Type | None) -> Type | None:
    """What iterating over a container gives."""
    if kind is None or kind.pointers:
        return kind and kind.pointer(-1)
    if kind.record:
        return None
    if kind.name in conventions.MAPS:
        return Type("pair", None, kind.arguments[:2])
    return kind.arguments[0] if kind.name in conventions.SEQUENCES and kind.arguments else None


def pointee(kind: Type | None) -> Type | None:
    """What `*` or `->` gives, for a pointer, a smart pointer, an optional or an iterator."""
    if kind is None or kind.pointers:
        return kind and kind.pointer(-1)
    wraps = kind.name in conventions.POINTERS or kind.name in ("optional", "iterator")
    return kind.arguments[0] if wraps and kind.arguments and not kind.record else None


def category(kind: Type | None) -> str:
    """The broad sort of a type, which decides conversions and what its default value is."""
    if kind is None:
        return ""
    if kind.pointers:
        return "pointer"
    if kind.record:
        return "enum" if kind.record.kind == "enum" else "class"
    if kind.name in ("bool", "char", "optional", "nullptr"):
        return kind.name
    if kind.name == "atomic":
        return category(kind.arguments[0]) if kind.arguments else ""
    if kind.name in ("float", "double", "long double"):
        return "float"
    if kind.name in conventions.POINTERS or kind.name == "function":
        return "handle"
    if kind.name in conventions.STRINGS:
        return "string"
    if kind.name in conventions.MAPS or (kind.name in conventions.SEQUENCES and kind.name != "array"):
        return "container"
    return "integer" if conventions.INTEGERS.fullmatch(kind.name) else ""


def class_behind(kind: Type | None) -> Scope | None:
    """The project class of which this is an object, or to which it points."""
    return kind.record if kind and kind.record and kind.record.is_class else None


def class_of(kind: Type | None) -> Scope | None:
    """The project class of which this is an object, not a pointer."""
    return class_behind(kind) if kind and not kind.pointers else None
