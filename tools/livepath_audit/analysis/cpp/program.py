"""The declarations of all files, joined up: prototypes with definitions, classes with their bases."""

import re
from collections import defaultdict
from collections.abc import Mapping

from livepath_audit.analysis.cpp import conventions
from livepath_audit.analysis.cpp.declarations import Collector
from livepath_audit.analysis.cpp.model import Data, File, Function, Scope, Type, Variable
from livepath_audit.analysis.cpp.names import Names, Namesakes, category, class_behind, class_of, linkable
from livepath_audit.analysis.cpp.templates import default_arguments
from livepath_audit.analysis.facts import UNKNOWN, Node, Slot, SlotKind, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import BY_NAME, Graph
from livepath_audit.syntax.cpp.declarators import segments, specifiers
from livepath_audit.syntax.cpp.includes import is_c
from livepath_audit.syntax.cpp.refusals import Refusals
from livepath_audit.syntax.cpp.source import unquote
from livepath_audit.syntax.native.closure import reachable
from livepath_audit.syntax.native.nodes import field, part, text

_BY_TEMPLATE = "a template may call it on an object of its class"
_BY_ARGUMENT = "a template may find it through its argument's type"
_BY_BASE = "a base class outside the tree may call it"


def is_tracked(kind: Type | None) -> bool:
    """Whether values of this type are worth a slot."""
    return category(kind) not in ("", "class")


class Program:
    """All declarations, and the junctions that stand for calls whose callee is not one known function."""

    def __init__(self, facts: Graph, options: Mapping[str, Term]) -> None:
        self.graph, self.names = facts, Names()
        self.collector = Collector(self.names, facts, options)
        self.refusals = Refusals(self.names.functions.get)
        self.functions: list[Function] = []
        self.data: list[Data] = []
        self.records: list[Scope] = []
        # The functions that Python can call, as (file, name, node), and the modules as (file, name, node).
        self.bindings: list[tuple[File, str, Node]] = []
        self.python_classes: dict[Scope, str] = {}
        self.modules: list[tuple[File, str, Node]] = []
        self._methods_named: dict[str, Node] = {}
        self._fields_named: dict[tuple[str, int], tuple[Variable, ...]] = {}
        self._method_parameters: dict[tuple[str, int, int], list[tuple[Type | None, bool]]] = {}
        self._initialisers: dict[Data, Node] = {}
        self._overwritten: dict[Scope, Node] = {}
        self._callbacks: dict[Scope, Node] = {}
        self._any_constructor: dict[Scope, Node] = {}

    def resolve_pending(self) -> None:
        """Take in what the collector has found since the last call."""
        collector = self.collector
        while collector.nested_classes:
            collector.nested_classes.pop(0)()
        for record in collector.records:
            self._find_bases(record)
        if not self.functions:
            self.names.types.clear()
        for declare in collector.deferred:
            declare()
        functions = self._without_prototypes(collector.functions)
        for function in functions:
            self._type_function(function)
        for data in collector.data:
            self._type_data(data)
        self.functions += functions
        self.data += collector.data
        self.records += collector.records
        collector.deferred, collector.functions, collector.data, collector.records = [], [], [], []

    def _find_bases(self, record: Scope) -> None:
        for each in record.base_syntax:
            base = class_behind(self.names.type_of(each.item, each.context))
            if base is None:
                record.foreign_bases.append("::".join(segments(each.item)[0]))
            elif record not in base.with_bases() and base not in record.bases:
                record.bases.append(base)
                base.derived.append(record)

    def _without_prototypes(self, functions: list[Function]) -> list[Function]:
        """Merge each prototype into its definitions, which take over its specifiers and defaults."""
        groups: dict[tuple[str, int], list[Function]] = defaultdict(list)
        for function in functions:
            groups[function.node.name, len(function.signature)].append(function)
        merged = set()
        for group in groups.values():
            definitions = [each for each in group if each.is_defined]
            defined, index = set(definitions), Namesakes(definitions)
            for prototype in (each for each in group if definitions and each not in defined):
                file = prototype.context.file
                visible = definitions if file.includes.is_included(file.path) else index.near(file)
                near = [each for each in visible if each.record is prototype.record]
                same = [each for each in near if each.spelling == prototype.spelling]
                for definition in same or ([] if "pure" in prototype.specifiers else near):
                    _merge(prototype, definition)
                    merged.add(prototype)
        for name, scope in {(each.name, each.context.scope): None for each in merged}:
            scope.functions[name] = [each for each in scope.functions[name] if each not in merged]
        for name in {each.name for each in merged}:
            self.names.functions[name] = [each for each in self.names.functions[name] if each not in merged]
        return [each for each in functions if each not in merged]

    def _type_function(self, function: Function) -> None:
        context, node = function.context, function.node
        function.returns = self.names.declared_type(function.syntax, function.declarator, context)
        holder = function.declarator.function and function.declarator.function.parent
        if trailing := part(holder, "trailing_return_type"):
            function.returns = self.names.type_of(part(trailing, "type_descriptor"), context)
        for parameter in function.signature:
            name = text(parameter.declarator.name)
            kind = self.names.declared_type(parameter.syntax, parameter.declarator, context)
            variable: Variable = graph.Variable(name, kind, path=node.path, line=node.line)
            if is_tracked(kind):
                line = context.file.parsed.line(parameter.syntax)
                variable.term = Slot(f"{node.name}.{name}", "parameter", node.path, line)
                variable.term.function = node if function.body and name else None
            if parameter.default:
                parameter.omitted = self.graph.junction(node)
            function.parameters.append(variable)
        if function.body:
            context.file.functions.append(function)

    def _type_data(self, data: Data) -> None:
        variable, declarator = data.variable, data.declarator
        declared = self.names.declared_type(data.syntax, declarator, data.context)
        if variable.type and declared and records_in(declared) != records_in(variable.type):
            # The arms of an `#if` give it different types.
            variable.type, variable.term = Type("?", None, (variable.type, declared)), UNKNOWN
        variable.type = variable.type or declared
        aliased = declarator.is_array or declarator.is_reference or data.context.scope.kind == "union"
        inferred = text(field(data.syntax, "type")) == "auto" and declarator.value is not None
        if _is_named_text(data) and (content := unquote(text(declarator.value))) and "\\" not in content:
            variable.term = terms.string(content)
        if (is_tracked(variable.type) or inferred) and not aliased and variable.term is UNKNOWN:
            kind: SlotKind = "field" if data.is_field else "variable"
            if "volatile" not in specifiers(data.syntax):
                variable.term = Slot(variable.name, kind, variable.path, variable.line)

    def is_virtual(self, function: Function) -> bool:
        record = function.record
        if record is None or "static" in function.specifiers:
            return False
        namesakes = (each for base in record.with_bases() for each in base.functions.get(function.name, ()))
        count = len(function.signature)
        return any("virtual" in each.specifiers and len(each.signature) == count for each in namesakes)

    def dispatch(self, function: Function) -> Node:
        """The junction that a virtual call reaches. `finish` joins it to the overrides."""
        if function.dispatch is None:
            function.dispatch = self.graph.junction(function.node)
        return function.dispatch

    def address(self, function: Function) -> Node:
        """What is reached by a call through a pointer, or by one whose arguments are not matched up."""
        if self.is_virtual(function):
            return self.graph.with_any_arguments(function, self.dispatch(function))
        return self.graph.unknown_call(function)

    def methods_named(self, name: str) -> Node | None:
        """Leads to each method of this name whose class reached code has a use for."""
        if name not in self._methods_named and any(
            each.record for each in self.names.functions.get(name, ())
        ):
            self._methods_named[name] = self.graph.node(name, "", 0)
        return self._methods_named.get(name)

    def initialiser(self, data: Data) -> Node:
        """Reached when a constructor leaves a field to its default member initialiser."""
        if data not in self._initialisers:
            self._initialisers[data] = self.graph.junction(data.variable)
        return self._initialisers[data]

    def fields_named(self, name: str) -> tuple[Variable, ...]:
        namesakes = self.names.data.get(name, [])
        if (key := (name, len(namesakes))) not in self._fields_named:
            self._fields_named[key] = self.graph.one_of(
                [each.variable for each in namesakes if each.is_field]
            )
        return self._fields_named[key]

    def method_parameters(self, name: str, index: int) -> list[tuple[Type | None, bool]]:
        """The types that the methods of this name take at a position, and whether they write to it."""
        namesakes = self.names.functions[name]
        if (key := (name, index, len(namesakes))) not in self._method_parameters:
            methods = (each for each in namesakes if each.record and index < len(each.parameters))
            taken = ((each.parameters[index].type, each.signature[index].is_output) for each in methods)
            self._method_parameters[key] = list(dict.fromkeys(taken))
        return self._method_parameters[key]

    def overwritten(self, record: Scope) -> Node:
        """Reached when an object's bytes are set or read without naming its fields."""
        if record not in self._overwritten:
            node = self._overwritten[record] = self.graph.junction(record.used)
            for data in record.all_fields:
                self.graph.store(data.variable, UNKNOWN, node)
                kind = data.variable.type
                if kind and kind.pointers == data.declarator.is_array and (inner := class_behind(kind)):
                    self.graph.edge(node, self.overwritten(inner), node.line)
        return self._overwritten[record]

    def callbacks(self, record: Scope) -> Node:
        """Leads to the functions that an object's fields hold."""
        if record not in self._callbacks:
            node = self._callbacks[record] = self.graph.junction(record.used)
            for variable in (data.variable for data in record.all_fields):
                self.graph.edge(node, self.graph.contents(variable), node.line)
                if inner := class_behind(variable.type):
                    self.graph.edge(node, self.callbacks(inner), node.line)
        return self._callbacks[record]

    def any_constructor(self, record: Scope) -> Node:
        """Reached when a template makes an object out of sight."""
        if record not in self._any_constructor:
            node = self._any_constructor[record] = self.graph.junction(record.used)
            self.graph.edge(node, record.built, node.line)
            inherited = [each for base in record.with_bases() for each in base.constructors]
            for constructor in record.constructors or inherited:
                self.graph.edge(node, self.graph.unknown_call(constructor), node.line)
            if not record.constructors:
                self.graph.edge(node, self.overwritten(record), node.line)
        return self._any_constructor[record]

    def mentioned(self, name: str, file: File) -> list[Node]:
        """All that a name may stand for, in code whose structure is unknown."""
        found = [self.graph.unknown_call(each) for each in self.names.free_functions(name, file)]
        found += filter(None, [self.methods_named(name)])
        for record in self.names.records.get(name, ()):
            found += [self.any_constructor(record)] if record.is_class else []
        for data in linkable(self.names.data.get(name, ()), file):
            found += [self.graph.contents(data.variable)] if data.variable.reads is not None else []
        return found

    def finish(self) -> None:
        """Add the edges that need the whole program: overrides, implicit calls, and calls matched by name."""
        for record in self.records:
            self._implicit_calls(record)
        for function in self.functions:
            if function.dispatch and function.record:
                self._overrides(function, function.record, function.dispatch)
            elif not function.record:
                self._free_hook(function)
        for name, junction in self._methods_named.items():
            for method in self.names.functions[name]:
                if method.record and method.body:
                    need = method.record.exists if self.is_virtual(method) else method.record.used
                    self.graph.hidden_call(junction, method, BY_NAME, (need,))

    def _implicit_calls(self, record: Scope) -> None:
        """What making or naming a class reaches without a written call: bases, destructors and hooks."""
        edge, line = self.graph.edge, record.used.line
        edge(record.built, record.exists, line)
        edge(record.exists, record.used, line)
        for base in record.bases:
            edge(record.exists, base.exists, line)
            edge(record.used, base.used, line)
        if record.parent and record.parent.is_class:
            edge(record.used, record.parent.used, line)
        for destructor in record.destructors:
            edge(record.exists, destructor.entry, line)
        for kind in (*default_arguments(self.names, record), *self.names.dependent_classes(record)):
            for made in (each for each in records_in(kind) if each.is_class and each is not record):
                edge(record.used, self.any_constructor(made), line, "a template may make one")
        for each in record.specialises:
            for argument in records_in(self.names.type_of(each.item, each.context)):
                edge(argument.used, self.any_constructor(record), line, _BY_TEMPLATE)
        if record.specialises and self._is_foreign_template(record):
            edge(self.graph.start, record.used, line)
        for name, methods in record.functions.items():
            for method in methods:
                if doubt := self._hook_doubt(record, name, method):
                    anchor = record.used if "static" in method.specifiers else record.exists
                    self.graph.hidden_call(anchor, method, doubt)

    def _is_foreign_template(self, record: Scope) -> bool:
        """Whether every definition of the class is a specialisation, so that the template lies elsewhere."""
        return bool(record.specialises and record.context and record.specialises[0].context is record.context)

    def _hook_doubt(self, record: Scope, name: str, method: Function) -> str:
        """Why code outside the tree may call a method, or an empty string if it will not."""
        if method in record.constructors:
            return "objects of its class may be copied or moved" if is_copy_or_move(method) else ""
        if _is_operator(name) or self._is_foreign_template(record):
            return _BY_TEMPLATE
        with_bases = record.with_bases()
        foreign = [base for each in with_bases for base in each.foreign_bases]
        if name in conventions.MEMBER_HOOKS and _follows_protocol(record, name, bool(foreign)):
            return _BY_TEMPLATE
        if name in conventions.CONTAINER_HOOKS and any("value_type" in each.aliases for each in with_bases):
            return _BY_TEMPLATE
        if not foreign or any(name in base.functions for base in with_bases[1:]):
            return ""
        parameters = {
            name for each in with_bases if each.context for name in each.context.template_parameters
        }
        marks = any("override" in each.specifiers for group in record.functions.values() for each in group)
        unmarked = not marks and any(
            not base.startswith("std::") and base not in parameters for base in foreign
        )
        return _BY_BASE if "virtual" in method.specifiers or unmarked else ""

    def _free_hook(self, function: Function) -> None:
        name, is_operator = function.name, _is_operator(function.name)
        if not is_c(function.context.file.path) and (is_operator or conventions.FREE_HOOKS.fullmatch(name)):
            records = [record for each in function.parameters for record in records_in(each.type)]
            anchors = [each.used for each in records] or ([self.graph.start] if is_operator else [])
            for anchor in anchors:
                self.graph.hidden_call(anchor, function, _BY_ARGUMENT)

    def _overrides(self, function: Function, record: Scope, dispatch: Node) -> None:
        for subclass in reachable([record], lambda each: each.derived):
            for override in _final_overriders(subclass, function):
                self.graph.edge(dispatch, override.entry, override.node.line, needs=(subclass.built,))
                self.graph.forward_arguments(function, override, dispatch)


def _is_named_text(data: Data) -> bool:
    """Whether it is a constant that stands for a string, such as the name of an environment variable."""
    value, words = data.declarator.value, specifiers(data.syntax)
    if value is None or value.type != "string_literal" or (data.is_field and not data.is_static):
        return False
    is_pointer = data.declarator.pointers and not data.declarator.is_array
    named_so = re.fullmatch(r"k[A-Z]\w*|[A-Z_0-9]+", text(data.declarator.name))
    return "constexpr" in words or ("const" in words and bool(named_so or not is_pointer))


def is_copy_or_move(constructor: Function) -> bool:
    return [class_of(each.type) for each in constructor.parameters] == [constructor.record]


def _is_operator(name: str) -> bool:
    return name.startswith("operator") and not name.isidentifier()


def _follows_protocol(record: Scope, name: str, has_foreign_base: bool) -> bool:
    """A lone `size` or `insert` is an ordinary method. Beside `begin`, the library may call it."""
    if name in ("size", "data", "swap", "insert", "push_back", "push_front", "get", "min", "max", "max_size"):
        return any(each in record.functions for each in ("begin", "allocate", "operator()"))
    return has_foreign_base or name not in ("what", "sync", "overflow", "underflow", "construct", "destroy")


def _final_overriders(subclass: Scope, function: Function) -> list[Function]:
    """The functions that a virtual call runs on an object of exactly this class."""
    found: list[Function] = []
    for scope in subclass.with_bases():
        named = scope.functions.get(function.name, ())
        namesakes = [each for each in named if len(each.signature) == len(function.signature)]
        same = [each for each in namesakes if each.spelling == function.spelling]
        found += same or namesakes
        if any(each.body for each in same):
            break
    return found


def records_in(kind: Type | None) -> list[Scope]:
    if kind is None:
        return []
    own = [kind.record] if kind.record and kind.record.kind != "namespace" else []
    return own + [record for argument in kind.arguments for record in records_in(argument)]


def _merge(prototype: Function, definition: Function) -> None:
    is_internal = definition.is_internal or prototype.is_internal
    if is_internal and not definition.context.file.sees(prototype.node.path):
        return
    definition.specifiers |= prototype.specifiers - {"pure"}
    definition.is_public &= prototype.is_public
    definition.declared_in += prototype.declared_in
    for declared, defined in zip(prototype.signature, definition.signature, strict=True):
        defined.default = defined.default or declared.default
