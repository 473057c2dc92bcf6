"""Resolving paths, and the types that they spell."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from livepath_audit.analysis.rust.globs import GlobGraph, Holder
from livepath_audit.analysis.rust.model import (
    Alias,
    Context,
    Field,
    Function,
    Impl,
    Item,
    Module,
    Record,
    Type,
    only,
)
from livepath_audit.syntax.native.closure import reachable
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, parts, text
from livepath_audit.syntax.rust.items import segments

# These lend their methods and fields from what they hold.
LAZY = frozenset({"Lazy", "LazyLock", "LazyCell"})
TRANSPARENT = LAZY | {"Box", "Rc", "Arc", "Pin", "Cow", "Ref", "RefMut", "MutexGuard", "ManuallyDrop"}
SEQUENCES = frozenset({"Vec", "VecDeque", "HashSet", "BTreeSet", "BinaryHeap", "LinkedList", "iter"})
MAPS = frozenset({"HashMap", "BTreeMap"})
CELLS = frozenset({"Mutex", "RwLock", "RefCell"})
_UNDERSTOOD = SEQUENCES | MAPS | CELLS | {"Option", "Result"}
_MOST_ALIASES = 8
# How many globs may each depend on a name that the one before brings in.
_MOST_GLOB_ROUNDS = 32
_MOST_CYCLES = 20_000


class Names:
    """Name resolution. Visibility is ignored, and `cfg` alternatives make a name mean several items."""

    def __init__(self) -> None:
        self.libraries: dict[str, Module] = {}
        self._globs = GlobGraph()
        self._found: dict[Module, dict[str, list[Item]]] = defaultdict(dict)
        # The lookups under way, those that met one of them again, and how often that has happened.
        self._open: set[tuple[Module, str]] = set()
        self._cut_short: list[tuple[Module, str]] = []
        self._cycles = 0

    def add_modules(self, modules: Sequence[Module]) -> None:
        """Resolve the glob imports of new modules. One may name what another brings in, so this repeats."""
        for _ in range(_MOST_GLOB_ROUNDS):
            if not self._globs.add({each: self._glob_holders(each) for each in modules if each.globs}):
                return
            for module in modules:
                self._found.pop(module, None)

    def _glob_holders(self, module: Module) -> list[Holder]:
        found = (each for path, _ in module.globs for each in self.resolve(path, module))
        return [each for each in found if isinstance(each, Module | Record)]

    def in_module(self, module: Module, name: str) -> list[Item]:
        """What a name means in a module: its own items and imports, or else what its globs bring in."""
        if name in self._found[module]:
            return self._found[module][name]
        if self._open:
            return self._search(module, name)
        # An answer that was found while a cycle was cut short may be incomplete, so each is sought again.
        pending = [(module, name)]
        for each, wanted in pending:
            if wanted not in self._found[each]:
                self._cycles, self._cut_short = 0, []
                self._found[each][wanted] = self._search(each, wanted)
                pending += reversed(self._cut_short) if len(pending) == 1 else ()
        return self._found[module][name]

    def _search(self, module: Module, name: str) -> list[Item]:
        key, cycles, found = (module, name), self._cycles, list(module.items.get(name, ()))
        if key in self._open or cycles > _MOST_CYCLES:
            self._cycles += 1
            return found  # `mod job; pub use self::job::job;`
        self._open.add(key)
        for path in module.imports.get(name, ()):
            # The 2015 edition starts `use` at the crate's root.
            found += self.resolve(path, module) or (
                module.root.items.get(path[0], []) if len(path) == 1 else []
            )
        if not found and name not in module.imports:
            for holder in self._globs.providers(module, name):
                found += self.in_module(holder, name) if isinstance(holder, Module) else holder.members[name]
        self._open.remove(key)
        found = list(dict.fromkeys(found))
        if self._cycles == cycles:
            self._found[module][name] = found
        else:
            self._cut_short.append(key)
        return found

    def _first(self, name: str, module: Module) -> list[Item]:
        """What the first name of a path means: a keyword, something in scope, or a crate."""
        named = module
        while named.is_block and named.parent:
            named = named.parent
        if name in ("crate", "self", "super"):
            return [module.root if name == "crate" else named if name == "self" else named.parent or named]
        while True:
            if found := self.in_module(module, name):
                return found
            if not (module.is_block and module.parent):
                break
            module = module.parent
        library = self.libraries.get(module.target.package.renamed.get(name, name))
        return [library] if library else []

    def resolve(self, path: Sequence[str], module: Module) -> list[Item]:
        """The items that a path means in a module."""
        found = self._first(path[0], module) if path else []
        if len(path) > 1 and not any(isinstance(each, Module | Record | Alias) for each in found):
            # A function may share a crate's name, and the 2015 edition starts `use` at the crate's root.
            library = self.libraries.get(path[0])
            found = [library] if library else list(module.root.items.get(path[0], ()))
        for name in path[1:]:
            found = list(dict.fromkeys(item for holder in found for item in self._inside(holder, name)))
        return found

    def _inside(self, holder: Item, name: str) -> list[Item]:
        if isinstance(holder, Module):
            return [holder.parent or holder] if name == "super" else self.in_module(holder, name)
        if isinstance(holder, Alias):
            return self.members(self._aliased(holder, (), 0), name)
        return self.members(holder.type, name) if isinstance(holder, Record) else []

    def lookup(self, path: Sequence[str], context: Context) -> list[Item]:
        """Like `resolve`, but the path may also start with `Self` or a type parameter."""
        if path and path[0] in context.generics:
            kind = self._generic(path[0], context, 0)
            if len(path) == 1:
                return [kind.record] if kind and kind.record else []
            return self.members(kind, path[1]) if len(path) == 2 else []
        return self.resolve(path, context.module)

    def records(self, path: Syntax | None, context: Context) -> list[Record]:
        """The structs, enums, variants and traits that a path may mean."""
        return only(Record, self.lookup(segments(path), context))

    def supertraits(self, traits: Sequence[Record]) -> list[Record]:
        return reachable(traits, lambda trait: self._traits(trait.bounds, trait.context))

    def members(self, kind: Type | None, name: str) -> list[Item]:
        """Inherent members first, then those of trait implementations, then the traits' own."""
        if kind is None:
            return []
        traits = list(kind.traits)
        if record := kind.record:
            found = list(record.members.get(name, ()))
            found = found or [each for impl in record.impls for each in impl.members.get(name, ())]
            if found:
                return found
            traits += (impl.trait for impl in record.impls if impl.trait)
        return [each for trait in self.supertraits(traits) for each in trait.members.get(name, ())]

    def methods(self, kind: Type | None, name: str) -> list[Function]:
        return [each for each in self.members(kind, name) if isinstance(each, Function) and each.receiver]

    def _traits(self, bounds: Sequence[Syntax], context: Context) -> tuple[Record, ...]:
        found = (item for each in bounds for item in self.resolve(segments(each), context.module))
        return tuple(each for each in found if isinstance(each, Record) and each.kind == "trait")

    def _generic(self, name: str, context: Context, depth: int) -> Type | None:
        known = context.generics[name]
        if not isinstance(known, list):
            return known
        return Type("?", None, self._call_signature(known, context, depth), self._traits(known, context))

    def _call_signature(
        self, bounds: Sequence[Syntax], context: Context, depth: int
    ) -> tuple[Type | None, ...]:
        """For `Fn(A, B)`, the types that a closure's parameters take."""
        listed = next((field(each, "parameters") for each in bounds if each.type == "function_type"), None)
        return tuple(self.type_of(each, context, depth + 3) for each in parts(listed))

    def _aliased(self, alias: Alias, arguments: tuple[Type | None, ...], depth: int) -> Type | None:
        names = [text(field(each, "name") or each) for each in parts(field(alias.syntax, "type_parameters"))]
        given = dict(
            zip((name for name in names if name[0] != "'"), (*arguments, *[None] * len(names)), strict=False)
        )
        context = alias.context.with_types(given)
        return self.type_of(field(alias.syntax, "type"), context, depth + 1)

    def type_of(self, syntax: Syntax | None, context: Context, depth: int = 0) -> Type | None:
        """The type that some syntax spells, or None if nothing is known of it."""
        if syntax is None or depth > _MOST_ALIASES:
            return None
        kind = syntax.type
        if kind in ("reference_type", "pointer_type"):
            return self.type_of(field(syntax, "type"), context, depth)
        if kind in ("primitive_type", "never_type"):
            return Type(text(syntax))
        if kind == "array_type":
            return Type("Vec", None, (self.type_of(field(syntax, "element"), context, depth),))
        if kind == "tuple_type":
            inner = tuple(self.type_of(each, context, depth) for each in parts(syntax))
            return inner[0] if len(inner) == 1 and "," not in text(syntax) else Type("tuple", None, inner)
        if kind in ("dynamic_type", "abstract_type", "bounded_type"):
            bounds = _bounds(syntax)
            arguments = parts(field(bounds[0], "type_arguments")) if bounds else []
            item = next((each for each in arguments if text(field(each, "name")) == "Item"), None)
            traits = self._traits(bounds, context)
            if item and not traits:
                return Type("iter", None, (self.type_of(field(item, "type"), context, depth),))
            return Type("?", None, self._call_signature(bounds, context, depth), traits)
        if kind in ("bracketed_type", "qualified_type"):
            return self.type_of(field(syntax, "type") or parts(syntax)[0], context, depth)
        is_named = kind.startswith("generic_type") or kind.endswith("identifier")
        return self._named_type(syntax, context, depth) if is_named else None

    def records_named_in(self, syntax: Syntax | None, context: Context) -> list[Record]:
        """Each type that is written anywhere in a type or signature, as `Name` is in `impl Into<Name>`."""
        written = descendants(syntax, ("type_identifier", "scoped_type_identifier")) if syntax else ()
        return [record for each in written for record in records_in(self.type_of(each, context))]

    def field_type(self, member: Field, holder: Type) -> Type | None:
        if not (holder.record and holder.record.parameters and holder.arguments):
            return member.variable.type
        given = zip(holder.record.parameters, holder.arguments, strict=False)
        return self.type_of(member.syntax, _given(holder.record.context, given))

    def result_type(self, function: Function, holder: Type | None, passed: list[Type | None]) -> Type | None:
        """What a call returns, with the type parameters that its receiver and arguments settle."""
        context = function.context
        if not any(isinstance(each, list) for each in context.generics.values()):
            return function.returns
        given: list[tuple[str, Type | None]] = []
        if isinstance(function.owner, Impl) and holder and holder.record is function.owner.record:
            written = parts(field(field(function.owner.syntax, "type"), "type_arguments"))
            names = [text(each) for each in written if each.type != "lifetime"]
            given += zip(names, holder.arguments, strict=False)
        listed = [each for each in parts(field(function.syntax, "parameters")) if "parameter" in each.type]
        given += zip((text(field(each, "type")).lstrip("&") for each in listed), passed, strict=False)
        return self.type_of(field(function.syntax, "return_type"), _given(context, given))

    def _named_type(self, syntax: Syntax, context: Context, depth: int) -> Type | None:
        path = segments(syntax)
        listed = [each for each in parts(field(syntax, "type_arguments")) if each.type != "lifetime"]
        arguments = tuple(self.type_of(each, context, depth) for each in listed)
        if len(path) == 1 and path[0] in context.generics:
            return self._generic(path[0], context, depth)
        found = [each for each in self.lookup(path, context) if isinstance(each, Record | Alias)]
        if not found and (path[0] in context.generics or path[0][:1] in "<_"):
            return None
        if found:
            deeper = depth + len(found) - 1
            kinds = tuple(
                self._aliased(each, arguments, deeper)
                if isinstance(each, Alias)
                else each.type._replace(arguments=arguments)
                for each in found
            )
            # `cfg` may give a name several types.
            return kinds[0] if len(set(kinds)) == 1 else Type("?either", None, kinds)
        if path[-1] in TRANSPARENT:
            return arguments[0] if arguments else None
        # Any other wrapper from outside may lend the methods of what it holds.
        return Type(path[-1] if path[-1] in _UNDERSTOOD or not arguments else "?wrapper", None, arguments)


def _given(context: Context, arguments: Iterable[tuple[str, Type | None]]) -> Context:
    known = {
        name: kind
        for name, kind in arguments
        if isinstance(context.generics.get(name), list) and kind and (kind.record or kind.traits)
    }
    return context.with_types(known)


def _bounds(syntax: Syntax) -> list[Syntax]:
    if syntax.type in ("dynamic_type", "abstract_type", "bounded_type"):
        return [bound for each in parts(syntax) for bound in _bounds(each)]
    return [syntax]


def records_in(kind: Type | None) -> list[Record]:
    if kind is None:
        return []
    return [*filter(None, [kind.record]), *(record for each in kind.arguments for record in records_in(each))]


def element_of(kind: Type | None) -> Type | None:
    if kind is None or kind.record:
        return None
    if kind.name in MAPS:
        return Type("tuple", None, kind.arguments[:2])
    return kind.argument() if kind.name in SEQUENCES or kind.name in ("Option", "Result") else None
