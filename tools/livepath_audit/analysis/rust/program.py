"""The items of all crates, joined up: `impl` blocks with their types and traits."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import product

from livepath_audit.analysis.facts import UNKNOWN, Node, Slot, Stage, Store
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import BY_NAME, Graph
from livepath_audit.analysis.rust import derives
from livepath_audit.analysis.rust.builders import declared_options
from livepath_audit.analysis.rust.items import Collector
from livepath_audit.analysis.rust.model import (
    Alias,
    Context,
    Function,
    Global,
    Impl,
    Record,
    Type,
    Variable,
    items_in,
    only,
    trait_of,
)
from livepath_audit.analysis.rust.names import Names, records_in
from livepath_audit.project.manifests.cargo import Package
from livepath_audit.syntax.native.nodes import field, part, parts, text
from livepath_audit.syntax.rust.items import segments

_IMPLEMENTED = re.compile(r"\b(\w++)(?:<[^{};]{0,200}>)?\s+for\s")


def is_tracked(kind: Type | None) -> bool:
    """Whether values of this type are worth a slot."""
    return kind is not None and kind.name[0] != "?" and (not kind.record or kind.record.kind == "enum")


class Program:
    """All items, and the junctions that stand for calls whose callee is not one known function."""

    def __init__(self, facts: Graph, sources: Mapping[str, str]) -> None:
        self.graph, self.names, self.collector = facts, Names(), Collector(facts, sources)
        self.functions: list[Function] = []
        self.globals: list[Global] = []
        self.records: list[Record] = []
        self.impls: list[Impl] = []
        self.functions_named: dict[str, list[Function]] = defaultdict(list)
        self._fields: dict[str, list[Variable]] = defaultdict(list)
        self.records_named: dict[str, list[Record]] = defaultdict(list)
        self.options = declared_options(sources.values())
        self._by_name: dict[str, dict[tuple[Package, bool, bool], Node]] = defaultdict(dict)
        facts.facts.stores += [
            Store(self.collector.testing, terms.FALSE, facts.start),
            Store(self.collector.testing, terms.TRUE, facts.start, Stage.TEST_ONLY),
        ]

    def resolve_pending(self) -> None:
        """Take in what the collector has found since the last call."""
        found = self.collector
        self.names.add_modules(found.new_modules)
        for impl in found.impls:
            self._join(impl)
        for record in found.records:
            self.records_named[record.short_name].append(record)
            for name, member in record.fields.items():
                self._follow(member.variable, self.names.type_of(member.syntax, record.context))
                self._fields[name].append(member.variable)
        for item in found.globals:
            self._follow(item.variable, self.names.type_of(field(item.syntax, "type"), item.context))
            spelt = re.fullmatch(r'"([^"\\]*)"', text(field(item.syntax, "value")))
            if spelt and not part(item.syntax, "mutable_specifier"):
                item.variable.term = terms.string(spelt[1])
        for function in found.functions:
            self._type_function(function)
        self.functions += found.functions
        self.globals += found.globals
        self.records += found.records
        self.impls += found.impls
        found.new_modules, found.functions, found.globals, found.records, found.impls = [], [], [], [], []

    def _follow(self, variable: Variable, kind: Type | None) -> None:
        variable.type = kind
        # Cells and atomics change behind a shared reference.
        if is_tracked(kind) and kind and not re.search(r"Atomic|Cell|Mutex|Lock", kind.name):
            variable.term = Slot(variable.name, "field", variable.path, variable.line)

    def _join(self, impl: Impl) -> None:
        kind = self.names.type_of(field(impl.syntax, "type"), impl.context)
        if kind and kind.name == "?either":
            # Among `cfg` alternatives, a block implements the type that is defined beside it.
            beside = (each for each in records_in(kind) if each.context.module is impl.context.module)
            kind = next((each.type for each in beside), None)
        if trait := field(impl.syntax, "trait"):
            impl.trait_name = segments(trait)[-1]
            found = self.names.records(trait, impl.context)
            impl.trait = next((each for each in found if each.kind == "trait"), None)
        impl.record = kind.record if kind else None
        if kind and not trait and (owner := kind.record or next(iter(kind.traits), None)):
            for name, members in impl.members.items():
                owner.members[name] += members
        for holder in filter(None, (impl.record, impl.trait)):
            holder.impls.append(impl)
        if impl.trait and kind and not kind.record:
            kind = kind._replace(traits=(*kind.traits, impl.trait))
        for member in items_in(impl.members):
            if isinstance(member, Function | Global | Alias):
                member.context = member.context.with_types({"Self": kind})

    def _type_function(self, function: Function) -> None:
        context, node = function.context, function.node
        function.returns = self.names.type_of(field(function.syntax, "return_type"), context)
        for each in parts(field(function.syntax, "parameters")):
            if each.type in ("parameter", "self_parameter"):
                own = context.generics.get("Self")
                is_self = bool(function.receiver and not function.parameters)
                kind = (
                    own
                    if is_self and not isinstance(own, list)
                    else self.names.type_of(field(each, "type"), context)
                )
                variable: Variable = graph.Variable("self" if is_self else text(field(each, "pattern")), kind)
                if is_tracked(kind):
                    variable.term = Slot(
                        f"{node.name}.{variable.name}", "parameter", node.path, context.line(each)
                    )
                    # Rust has no default arguments. `None` is how a caller leaves one out.
                    is_of_trait = isinstance(function.owner, Record) or trait_of(function)
                    if kind and kind.name == "Option" and function.body and not is_of_trait:
                        variable.term.default, variable.term.function = terms.NULL, node
                function.parameters.append(variable)
        if isinstance(function.owner, Record):
            function.dispatch = self.graph.junction(node)
        self.functions_named[function.name].append(function)

    def fields_named(self, name: str) -> tuple[Variable, ...]:
        return self.graph.one_of(self._fields.get(name, []))

    def address(self, function: Function) -> Node:
        """What is reached by a call whose arguments are not matched up."""
        if function.dispatch:
            return self.graph.with_any_arguments(function, function.dispatch)
        return self.graph.unknown_call(function)

    def methods_named(
        self, name: str, caller: Context, foreign: bool = False, dotted: bool = False
    ) -> Node | None:
        """Leads to each associated function of this name.

        With `foreign`, only to those on types from outside the tree. With `dotted`, only to methods.
        """
        key, junctions = (caller.module.target.package, foreign, dotted), self._by_name[name]
        if key not in junctions and any(each.owner for each in self.functions_named.get(name, ())):
            junctions[key] = self.graph.node(name, "", 0)
        return junctions.get(key)

    def overwritten(self, record: Record) -> Node:
        """Reached when a value is made out of sight."""
        if record.overwritten is None:
            node = record.overwritten = self.graph.junction(record.used)
            self.graph.edge(node, record.built, node.line)
            for each in (record, *record.variants):
                for member in each.fields.values():
                    self.graph.store(member.variable, UNKNOWN, node)
        return record.overwritten

    def finish(self) -> None:
        """Add the edges that need the whole program: trait dispatch, derives, and calls matched by name."""
        for record in self.records:
            self._implicit_calls(record)
        for impl in self.impls:
            self._associated_types(impl)
            if impl.trait:
                self._dispatch(impl, impl.trait)
            elif impl.trait_name:
                self._foreign_trait(impl)
        for trait in self._implemented_by_macros():
            for function in only(Function, items_in(trait.members)):
                if function.body and function.dispatch:
                    doubt = "an implementation that a macro writes may leave it in force"
                    self.graph.edge(function.dispatch, function.entry, function.node.line, doubt)
                    for junction in self._by_name[function.name].values():
                        self.graph.hidden_call(junction, function, doubt)
        for name, junctions in self._by_name.items():
            for ((caller, foreign, dotted), junction), function in product(
                junctions.items(), self.functions_named[name]
            ):
                # Only a trait can lead into a package that the caller does not depend on.
                is_visible = (
                    trait_of(function) or function.context.module.target.package not in caller.unrelated
                )
                if is_visible and (function.receiver or not dotted):
                    for needs in _needs_by_name(function, foreign):
                        self.graph.hidden_call(junction, function, BY_NAME, needs)

    def _implemented_by_macros(self) -> list[Record]:
        bodies = [text(each) for definitions in self.collector.macros.values() for each in definitions]
        bodies += (text(syntax) for syntax, _ in self.collector.unparsed)
        names = {name for body in bodies for name in _IMPLEMENTED.findall(body)}
        names.update(*map(derives.derives, self.records))
        return [each for each in self.records if each.kind == "trait" and each.short_name in names]

    def _implicit_calls(self, record: Record) -> None:
        """What making or naming a type reaches without a written call, mostly through its derives."""
        edge, line, derived = self.graph.edge, record.used.line, derives.derives(record)
        edge(record.built, record.used, line)
        is_laid_out = (
            any(each.name == "repr" for each in (record.enum or record).attributes) or record.kind == "union"
        )
        if derived - derives.HARMLESS or "Default" in derived or is_laid_out:
            edge(record.used, record.built, line)
        for name, member in record.fields.items():
            variable = member.variable
            written = self.names.records_named_in(member.syntax, record.context)
            for inner in (*records_in(variable.type), *written):
                edge(record.used, inner.used, variable.line)
            if "Default" in derived:
                self.graph.store(
                    variable, default := derives.default_of(variable.type), record.used, is_default=True
                )
                if isinstance(variable.term, Slot) and default is not UNKNOWN and not record.enum:
                    variable.term.default = default
            if derived & derives.OPTION_PARSERS:
                self.graph.store(variable, derives.option_value(name, member), record.used)
            if derived - derives.HARMLESS - derives.OPTION_PARSERS or is_laid_out:
                self.graph.store(variable, UNKNOWN, record.used)

    def _associated_types(self, impl: Impl) -> None:
        anchor = impl.record.used if impl.record else self.graph.start
        for alias in only(Alias, items_in(impl.members)):
            for record in self.names.records_named_in(field(alias.syntax, "type"), alias.context):
                self.graph.edge(anchor, record.used, anchor.line)

    def _dispatch(self, impl: Impl, trait: Record) -> None:
        """Join each of a trait's methods to this implementation of it, or to the default."""
        for declared in only(Function, items_in(trait.members)):
            if declared.dispatch is None:
                continue
            chosen = only(Function, impl.members.get(declared.name, ()))
            for function in chosen or [declared]:
                self.graph.edge(
                    declared.dispatch, function.entry, function.node.line, needs=_needs(impl, function)
                )
                self.graph.forward_arguments(declared, function, declared.dispatch)

    def _foreign_trait(self, impl: Impl) -> None:
        """Code outside the tree calls these, once it has the type to call them on."""
        name = impl.trait_name
        doubt = "" if name == "Drop" else f"code outside the tree may call it through {name}"
        written = [field(impl.syntax, "type"), *parts(field(field(impl.syntax, "trait"), "type_arguments"))]
        records = [
            record for each in written for record in records_in(self.names.type_of(each, impl.context))
        ]
        for function in only(Function, items_in(impl.members)):
            anchor = (_needs(impl, function) or [each.used for each in records] or [self.graph.start])[0]
            # A conversion needs a value to convert.
            needs = tuple(each.used for each in records) if name in ("From", "TryFrom") else ()
            self.graph.hidden_call(anchor, function, doubt, needs)


def _needs(impl: Impl, function: Function) -> tuple[Node, ...]:
    """A method of an `impl` needs a value of its type. An associated function only needs the type named."""
    return () if impl.record is None else (impl.record.built if function.receiver else impl.record.used,)


def _needs_by_name(function: Function, foreign: bool) -> list[tuple[Node, ...]]:
    """What a call that is matched by name needs, for each `impl` through which it may get to the function."""
    owner, impls = function.owner, []
    if isinstance(owner, Impl):
        impls = [owner]
    elif owner and function.body:
        if not owner.impls:
            return [
                ()
            ]  # An implementation that a macro writes is not seen, and may leave the default in force.
        impls = [each for each in owner.impls if function.name not in each.members]
    return [_needs(each, function) for each in impls if not (foreign and each.record)]
