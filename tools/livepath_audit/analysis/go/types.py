"""What a written type means, and which member a selector finds in it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from livepath_audit.analysis.facts import Slot
from livepath_audit.analysis.go.model import (
    ANY,
    BASIC,
    Container,
    Field,
    File,
    Foreign,
    Function,
    Member,
    Named,
    Package,
    Signature,
    Type,
    TypeParameter,
)
from livepath_audit.analysis.go.packages import Packages
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import Graph, Variable
from livepath_audit.syntax.go.grammar import listed, names_of
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, first_part, parts, text, words

BASIC_TYPES = words(
    "bool string int int8 int16 int32 int64 uint uint8 uint16 uint32 uint64 uintptr byte rune "
    "float32 float64 complex64 complex128"
)
_TRANSPARENT = (
    "pointer_type",
    "parenthesized_type",
    "parenthesized_expression",
    "type_elem",
    "type_constraint",
)
Local: TypeAlias = Mapping[str, Type]


class Required(NamedTuple):
    """A method of an interface."""

    interface: Named
    signature: Signature


# A selector finds a field, the definitions of a method, or perhaps something that an outside type promotes.
Found: TypeAlias = Field | list[Function] | Required | Foreign | None


class Types(Packages):
    def __init__(self, graph: Graph, units: Mapping[str, str]) -> None:
        self._written: dict[tuple[str, int], Named] = {}
        self._members: dict[Named, dict[str, Found]] = {}
        # Where a type is given to a generic one, and where a map may make zero values of it.
        self.type_arguments: list[tuple[File, Syntax]] = []
        self.map_values: list[tuple[File, Syntax]] = []
        # The types that stand in one place on different platforms.
        self.mixed: list[Type] = []
        super().__init__(graph, units)
        for function in (each for file in self.files for each in file.functions):
            self.prepare(function)
        scopes: list[Mapping[str, Sequence[Member]]] = [
            *(each.members for each in self.packages.values()),
            *(each.methods for each in self.named),
        ]
        for namesakes in (each for scope in scopes for each in scope.values() if each[1:]):
            self._merge_signatures([each for each in namesakes if isinstance(each, Function)])

    def common(self, kinds: Sequence[Type]) -> Type:
        """The type of what each platform declares for itself. If they differ, it is like an interface."""
        if len(set(kinds)) <= 1 or all(isinstance(each, Foreign) for each in kinds):
            return next((each for each in kinds if each != BASIC), BASIC if kinds else None)
        self.mixed += kinds
        return ANY

    def _merge_signatures(self, functions: list[Function]) -> None:
        results = [each.signature.results for each in functions]
        if len(set(map(len, results))) == 1:
            merged = tuple(map(self.common, zip(*results, strict=True)))
            for each in functions:
                each.signature = each.signature._replace(results=merged)

    def prepare(self, function: Function) -> None:
        """Give a function its signature, and slots for its parameters and results."""
        syntax, file, node = function.syntax, function.file, function.node
        receiver = text(field(first_part(field(syntax, "receiver")), "type"))
        local: dict[str, Type] = {
            each: TypeParameter(each, None) for each in WORD.findall(receiver.partition("[")[2])
        }
        function.type_parameters = local = self.type_parameters(syntax, file, local)
        function.signature = self.signature(syntax, file, local)
        for (name, written), kind in zip(
            listed(field(syntax, "parameters")), function.signature.parameters, strict=True
        ):
            slot = Slot(f"{node.name}.{text(name)}", "parameter", node.path, node.line)
            # A parameter that may be nil is how Go writes an optional one.
            is_optional = written and (
                written.type in ("pointer_type", "function_type") or self.is_interface(kind)
            )
            if is_optional and text(name) not in ("", "_") and not isinstance(kind, Container):
                slot.default, slot.function = terms.NULL, node
            function.parameters.append(Variable(text(name), kind, slot, path=node.path, line=node.line))
        function.results = [
            Slot(node.name, "result", node.path, node.line) for _ in function.signature.results
        ]

    def type_parameters(self, declaration: Syntax, file: File, outer: Local) -> dict[str, Type]:
        declared = [
            (text(name), each)
            for each in parts(field(declaration, "type_parameters"))
            for name in names_of(each)
        ]
        local = {**outer, **{name: TypeParameter(name, None) for name, _ in declared}}
        return local | {
            name: TypeParameter(name, self.type_of(field(each, "type"), file, local))
            for name, each in declared
        }

    def members_named(self, name: str, file: File) -> list[Member]:
        packages = (file.package, *(each for each in file.merged if isinstance(each, Package)))
        return next((found for each in packages if (found := each.members.get(name))), [])

    def type_of(self, syntax: Syntax | None, file: File, local: Local) -> Type:
        """None if it is no type. The grammar reads some types as expressions, so those are understood too."""
        if syntax is None:
            return None
        kind = syntax.type
        if kind in _TRANSPARENT or (kind == "unary_expression" and text(syntax.child(0)) == "*"):
            return self.type_of(first_part(syntax), file, local) if len(parts(syntax)) == 1 else ANY
        if kind in ("type_identifier", "identifier"):
            return self._named(text(syntax), file, local)
        if kind in ("qualified_type", "selector_expression"):
            package, name = file.imports.get(text(parts(syntax)[0])), text(parts(syntax)[-1])
            if package is None and kind == "qualified_type":  # A package may be named unlike its path.
                outside = (each for each in file.imports.values() if isinstance(each, Foreign))
                package = next((each for each in outside if text(parts(syntax)[0]) in each.package), None)
            return self._declared(package.members.get(name, [])) if isinstance(package, Package) else package
        if kind in ("generic_type", "index_expression", "type_instantiation_expression"):
            generic = self.type_of(first_part(syntax), file, local)
            given = parts(field(syntax, "type_arguments")) or parts(syntax)[1:]
            self.type_arguments += [(file, each) for each in given if generic is not None]
            return generic
        if kind in ("slice_type", "array_type", "implicit_length_array_type", "channel_type", "map_type"):
            element = field(syntax, "element") or field(syntax, "value")
            self.map_values += [(file, element)] if element and kind in ("map_type", "channel_type") else []
            key = self.type_of(field(syntax, "key"), file, local) if kind == "map_type" else BASIC
            return Container(
                self.type_of(element, file, local), key, kind == "map_type", kind == "channel_type"
            )
        if kind == "function_type":
            return self.signature(syntax, file, local)
        if kind == "struct_type" or (kind == "interface_type" and parts(syntax)):
            return self.written(syntax, file, local)
        return ANY if kind in ("interface_type", "negated_type") else None

    def written(self, syntax: Syntax, file: File, local: Local) -> Named:
        """A type that is declared in a function, or has no name."""
        if (file.path, syntax.start_byte) not in self._written:
            self._written[file.path, syntax.start_byte] = named = self.new_type(file.node.name, file, syntax)
            self.resolve(named, {**local, text(field(syntax, "name")): named})
        return self._written[file.path, syntax.start_byte]

    def _named(self, name: str, file: File, local: Local) -> Type:
        if name in local:
            return local[name]
        if members := self.members_named(name, file):
            return self._declared(members)
        return BASIC if name in BASIC_TYPES else ANY if name in ("any", "error", "comparable") else None

    def _declared(self, members: list[Member]) -> Type:
        named = members[0] if members and isinstance(members[0], Named) else None
        is_alias = named and named.declarations[0][1].type == "type_alias" and not named.methods
        return self.resolve(named).base or named if named and is_alias else named

    def signature(self, syntax: Syntax, file: File, local: Local) -> Signature:
        given = [self.type_of(kind, file, local) for _, kind in listed(field(syntax, "parameters"))]
        is_variadic = any(each.type.startswith("variadic") for each in parts(field(syntax, "parameters")))
        given[-1:] = [Container(given[-1], BASIC)] if is_variadic else given[-1:]
        results = (self.type_of(kind, file, local) for _, kind in listed(field(syntax, "result")))
        return Signature(tuple(given), tuple(results), is_variadic)

    def resolve(self, named: Named, outer: Local | None = None) -> Named:
        """Read the fields, the methods or the base that a type is declared with."""
        if not named.is_resolved:
            named.is_resolved = True
            for file, syntax in named.declarations:
                local, body = self.type_parameters(syntax, file, outer or {}), field(syntax, "type") or syntax
                if body.type == "struct_type":
                    for each in parts(first_part(body)):
                        self._add_fields(named, each, file, local)
                elif body.type == "interface_type":
                    self._add_required(named, body, file, local)
                else:
                    base = self.type_of(body, file, local) or ANY
                    named.base = self.common([named.base or base, base])
        return named

    def _add_fields(self, named: Named, declaration: Syntax, file: File, local: Local) -> None:
        written, line = field(declaration, "type"), declaration.start_point[0] + 1
        kind, names = self.type_of(written, file, local), list(map(text, names_of(declaration)))
        named.embedded += [] if names else [kind]
        for name in names or [text(written).partition("[")[0].rpartition(".")[2]]:
            slot = Slot(f"{named.name}.{name}", "field", file.path, line)
            variable = self.graph.share(Variable[Type](slot.name, kind, slot, path=file.path, line=line))
            by_value = None if text(declaration).startswith("*") else written
            own = Field(variable, by_value, text(field(declaration, "tag")), not names)
            if (first := named.fields.setdefault(name, own)) is not own and name != "_":
                first.variable.type = self.common([first.variable.type, kind])

    def _add_required(self, named: Named, body: Syntax, file: File, local: Local) -> None:
        named.required = named.required or {}
        for each in parts(body):
            if each.type == "method_elem":
                named.required[text(field(each, "name"))] = self.signature(each, file, local)
            else:
                named.embedded.append(self.type_of(each, file, local))

    def under(self, kind: Type) -> Type:
        """The underlying type."""
        for _ in range(20):
            if not isinstance(kind, Named) or self.resolve(kind).base is None:
                break
            kind = kind.base
        return kind

    def is_interface(self, kind: Type) -> bool:
        return isinstance(under := self.under(kind), Named) and under.required is not None

    def members(self, named: Named) -> dict[str, Found]:
        """Its fields and methods, with the promoted ones. The empty name holds an embedded outside type."""
        if named not in self._members:
            found = self._members[named] = {}
            for each in self._by_depth(named):
                under = self.under(each)
                own: dict[str, Found] = dict(each.methods) if isinstance(each, Named) else {}
                if isinstance(under, Named):
                    own |= {
                        **under.fields,
                        **{name: Required(under, s) for name, s in (under.required or {}).items()},
                    }
                elif isinstance(under, Foreign) and under != BASIC:
                    own.setdefault("", under)
                for name, member in own.items():
                    found.setdefault(name, member)
        return self._members[named]

    def _by_depth(self, named: Named) -> Iterator[Type]:
        found: list[Type] = [named]
        for each in found:
            yield each
            under = self.under(each)
            found += [
                inner for inner in (under.embedded if isinstance(under, Named) else ()) if inner not in found
            ]

    def find(self, named: Named, name: str) -> Found:
        members = self.members(named)
        return members.get(name) or members.get("")
