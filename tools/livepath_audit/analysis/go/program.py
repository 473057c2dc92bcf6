"""A Go program: its types and dispatch, its settings, and the values that its variables start with."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from livepath_audit.analysis.facts import UNKNOWN, Const, Node, Place, Setting, Slot, Store, Term
from livepath_audit.analysis.go.dispatch import Dispatch, named_in
from livepath_audit.analysis.go.model import ANY, Container, Field, File, Named, Signature, Type, Variable
from livepath_audit.analysis.go.types import BASIC_TYPES, Local
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.environment import Environment
from livepath_audit.analysis.native.graph import Graph
from livepath_audit.syntax.native.nodes import Syntax, field, text

EMPTY = Const("")
_SETTING_TAG = re.compile(r'\b(env|envconfig|long):"([\w-]+)[",]')
_DEFAULT_TAG = re.compile(r'\b(?:envDefault|env-default|default):"([^"]*)"')


class Kept(NamedTuple):
    """A setting that goes straight into a field or a package's variable, or else nowhere."""

    name: str
    variable: Variable | None
    place: Place
    line: int
    code: str


class Program(Dispatch):
    def __init__(self, graph: Graph, units: Mapping[str, str]) -> None:
        super().__init__(graph, units)
        self._environment = Environment(graph.project)
        # A flag overwrites the zero or the decoded value of its variable, so those wait until all are known.
        self.bound: set[Variable] = set()
        self._first_values: list[tuple[Variable, Term, Place]] = []
        self._flags: dict[str, list[Term]] = defaultdict(list)
        self._flags_read: dict[str, Slot] = {}
        self._settings: dict[str, list[Setting]] = defaultdict(list)
        # For each of viper's keys: the flags and variables that are bound to it, its default, and its reads.
        self.key_sources: dict[str, list[Term]] = defaultdict(list)
        self.key_defaults: dict[str, Term] = {}
        self._keys_read: list[tuple[Slot, Term]] = []
        self.binds_all_flags = False
        self.kept: list[Kept] = []
        # The types that a decoder fills in, and those that production gives whole to any other outside code.
        self.filled: list[Type] = []
        self.dumped: list[Type] = []
        self.required_flags: set[str] = set()
        # The declarations of packages' variables whose initialisers have been walked, by file and offset.
        self.walked: set[tuple[str, int]] = set()

    def variable(self, name: str, default: Term) -> Term:
        """An environment variable."""
        is_set = self._environment.is_set(name) or name in self._set_here
        return UNKNOWN if is_set else Setting(name, default)

    @cached_property
    def _set_here(self) -> set[str]:
        shipped = (each.code for each in self.files if not each.path.endswith("_test.go"))
        return {name for code in shipped for name in re.findall(r'\bos\.Setenv\("(\w+)"', code)}

    def declare_flag(self, name: str, default: Term) -> Term:
        if default is UNKNOWN:
            self._flags[name].append(UNKNOWN)
            return UNKNOWN
        setting = Setting("-" * min(2, len(name)) + name, default)
        self._flags[name].append(setting)
        self._settings[name].append(setting)
        return setting

    def flag(self, name: str) -> Term:
        """A flag that is read by its name, as cobra's are."""
        return self._flags_read.setdefault(name, Slot(name, "variable", "", 0))

    def key(self, name: str, otherwise: Term) -> Term:
        """One of viper's keys. It is `otherwise` if nothing is bound to it and it has no default."""
        self._keys_read.append((Slot(name, "variable", "", 0), otherwise))
        return self._keys_read[-1][0]

    def _fill_keys(self) -> None:
        for slot, otherwise in self._keys_read:
            sources = [
                *self.key_sources[slot.name],
                *(self._flags[slot.name] if self.binds_all_flags else ()),
            ]
            default = self.key_defaults.get(slot.name)
            sources += (
                [default.default if sources and isinstance(default, Setting) else default] if default else []
            )
            self.graph.facts.stores += (
                Store(slot, each, self.graph.start) for each in sources or [otherwise]
            )

    def start_with(self, variable: Variable, term: Term, place: Place) -> None:
        if isinstance(term, Const) and isinstance(variable.term, Slot) and variable.reads is not None:
            variable.term.default = term
        self._first_values.append((variable, term, place))

    def zero(self, syntax: Syntax | None, file: File, local: Local, place: Place) -> Term:
        """The zero value of a written type. That of a struct gives each field its own."""
        if syntax is None or syntax.type == "pointer_type":
            return terms.NULL
        if (name := text(syntax)) in BASIC_TYPES:
            return terms.FALSE if name == "bool" else EMPTY if name == "string" else terms.ZERO
        if syntax.type == "array_type":
            self.zero(field(syntax, "element"), file, local, place)
            return UNKNOWN
        kind = self.type_of(syntax, file, local)
        if isinstance(kind, Named) and self.resolve(kind).required is None:
            self.graph.edge(place, self._zeroed(kind), 0)
            home, declaration = kind.declarations[0]
            is_plain = text(field(declaration, "type")) in BASIC_TYPES and len(kind.declarations) == 1
            return self.zero(field(declaration, "type"), home, {}, place) if is_plain else UNKNOWN
        return terms.NULL if isinstance(kind, Named | Container | Signature) or kind == ANY else UNKNOWN

    def zero_of(self, kind: Type, place: Place) -> None:
        """Code that names no type makes the zero value of one, or of what it holds."""
        for named in named_in(kind):
            self.graph.edge(place, self._zeroed(self.resolve(named)), 0)

    def _zeroed(self, named: Named) -> Node:
        if "zeroed" not in named.states:
            file, declaration = named.declarations[0]
            node = named.states["zeroed"] = self.graph.node(named.name, file.path, 0)
            self.zero_fields(named, list(named.fields), node)
            if named.base is not None:
                self.zero(field(declaration, "type"), file, {}, node)
        return named.states["zeroed"]

    def zero_fields(self, named: Named, names: list[str], place: Place) -> None:
        for each in map(named.fields.__getitem__, names):
            self.start_with(
                each.variable, self.zero(each.type_syntax, named.declarations[0][0], {}, place), place
            )

    def decode(self, fields: list[Field], place: Place) -> None:
        """A field whose tag names a variable or a flag is that setting. Any other may hold anything."""
        for each in fields:
            self.graph.expose(each.variable, place)
            named, given = _SETTING_TAG.search(each.tag), _DEFAULT_TAG.search(each.tag)
            kind = text(each.type_syntax)
            if (
                named
                and kind in ("bool", "string")
                and "required" not in each.tag
                and not re.search(r"\b(?:json|yaml|toml):", each.tag)
            ):
                default = Const(
                    (given[1] if given else "") if kind == "string" else bool(given and given[1] == "true")
                )
                setting = (
                    self.declare_flag(named[2], default)
                    if named[1] == "long"
                    else self.variable(named[2], default)
                )
                self.graph.store(each.variable, setting, place)
            else:
                self.start_with(each.variable, UNKNOWN, place)

    @cached_property
    def c_functions(self) -> dict[str, list[Node]]:
        """The tree's C functions, which cgo can call."""
        found = defaultdict(list)
        for export in self.graph.facts.exports:
            found[export.name].append(export.node)
        return found

    @cached_property
    def fields_by_name(self) -> dict[str, list[Variable]]:
        found = defaultdict(list)
        for named in self.named:
            for name, each in self.resolve(named).fields.items():
                found[name].append(each.variable)
        return found

    def _add_unseen_values(self) -> None:
        start = self.graph.start
        for named in self.named:
            for each in self.resolve(named).fields.values():
                # A promoted method may write to an embedded number or slice.
                if each.is_embedded and not isinstance(self.under(each.variable.type), Named):
                    self.graph.store(each.variable, UNKNOWN, start)
        for kind in self.mixed:
            self.mark(kind, "boxed", start, 1)
            self.zero_of(kind, start)

    def finish(self) -> None:
        facts = self.graph.facts
        for file, syntax in dict.fromkeys(self.type_arguments):  # Generic code may make and use a zero value.
            self.mark(self.type_of(syntax, file, {}), "boxed", file.node, syntax.start_point[0] + 1)
            self.zero(syntax.named_children[0] if syntax.type == "type_elem" else syntax, file, {}, file.node)
        for file, syntax in dict.fromkeys(self.map_values):
            self.zero(syntax, file, {}, file.node)
        self._add_unseen_values()
        self._fill_keys()
        self.link_calls()
        for variable, term, place in self._first_values:
            if variable not in self.bound:
                self.graph.store(variable, term, place)
        for setting in (each for name in self.required_flags for each in self._settings.get(name, ())):
            setting.default = UNKNOWN
        for name, slot in self._flags_read.items():
            facts.stores += (
                Store(slot, each, self.graph.start) for each in self._flags.get(name) or [UNKNOWN]
            )
        for file in self.files:
            facts.nodes += [
                file.node,
                *(each.node for each in file.functions if each.body and each.name != "_"),
            ]


def element_of(kind: Type) -> Type:
    """What indexing a value of this underlying type gives."""
    return kind.element if isinstance(kind, Container) else None if isinstance(kind, Named) else kind
