"""The first pass: every namespace, class, function and variable outside function bodies."""

from collections.abc import Callable, Mapping
from functools import partial

from livepath_audit.analysis.cpp.conventions import EXPORT_MACRO
from livepath_audit.analysis.cpp.declarators import (
    last_name,
    segments,
    signature,
    specifiers,
    template_parameters,
    unwrap,
)
from livepath_audit.analysis.cpp.includes import is_header
from livepath_audit.analysis.cpp.model import Context, Data, Declarator, Declared, Function, Scope, Type
from livepath_audit.analysis.cpp.names import Names
from livepath_audit.analysis.cpp.repair import BLOCK, block_macro
from livepath_audit.analysis.cpp.source import condition_of
from livepath_audit.analysis.facts import UNKNOWN, Const, Node, Slot, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import Graph, Variable
from livepath_audit.analysis.native.syntax import WORD, Syntax, descendants, field, part, parts, text

RECORDS = frozenset({"struct_specifier", "class_specifier", "union_specifier", "enum_specifier"})
PREPROCESSED = frozenset({"preproc_if", "preproc_elif", "preproc_else"})
_CONTAINERS = frozenset(
    {"translation_unit", "declaration_list", "field_declaration_list", "linkage_specification"}
)
_EVALUATED = frozenset({"static_assert_declaration", "alias_declaration", "type_definition"})
_IGNORED = frozenset(
    {"string_literal", "static_assert_declaration", "template_instantiation", "concept_definition"}
)


class Collector:
    def __init__(self, names: Names, graph: Graph, options: Mapping[str, Term]) -> None:
        self.names, self.graph, self.options = names, graph, options
        self.functions: list[Function] = []
        self.data: list[Data] = []
        self.records: list[Scope] = []
        # Code outside any function that is no declaration, be it a macro's block or a syntax error.
        self.strays: list[Declared[Syntax]] = []
        # Calls that only the compiler makes: in assertions, enumerators, array sizes and template arguments.
        self.constant_calls: list[Declared[Syntax]] = []
        # What has to wait until every class is known.
        self.nested_classes: list[Callable[[], object]] = []
        self.deferred: list[Callable[[], object]] = []
        self._public = True

    def build_condition(self, group: Syntax) -> Term:
        """The test of an `#if`, where it names an option of the build."""
        name = condition_of(text(field(group, "condition")))
        option = self.options.get(name.lstrip("!"), UNKNOWN)
        return terms.negate(option) if name.startswith("!") else option

    def collect(self, syntax: Syntax, context: Context) -> None:
        kind = syntax.type
        if kind in _EVALUATED:
            self._note_constant_calls(syntax, context)
        if kind in _CONTAINERS or kind == "friend_declaration":
            for child in parts(syntax):
                self.collect(child, context)
        elif kind in PREPROCESSED:
            test, alternative = self.build_condition(syntax), field(syntax, "alternative")
            for child in parts(syntax)[kind != "preproc_else" :]:
                arm = terms.negate(test) if child == alternative else test
                known = context.built_if if arm is UNKNOWN else terms.all_of(context.built_if, arm)
                self.collect(child, context._replace(built_if=known))
        elif kind == "namespace_definition":
            self._namespace(syntax, context)
        elif kind == "template_declaration":
            names = context.template_parameters.union(template_parameters(field(syntax, "parameters"))) - {""}
            for child in parts(syntax)[1:]:
                if child.type != "requires_clause":
                    self.collect(child, context._replace(template_parameters=names | {"<>"}))
        elif kind == "access_specifier":
            self._public = text(syntax) != "private"
        elif kind in RECORDS:
            self.record(syntax, context)
        elif kind in ("function_definition", "declaration", "field_declaration"):
            self._declaration(syntax, context)
        elif (
            not self.alias(syntax, context) and kind not in _IGNORED and syntax.named_child_count
        ) or kind == "ERROR":
            self._stray(syntax, context)

    def _note_constant_calls(self, syntax: Syntax | None, context: Context) -> None:
        found = descendants(syntax, ("call_expression", "decltype", *RECORDS)) if syntax else ()
        self.constant_calls += (Declared(each, context) for each in found if each.type == "call_expression")

    def _stray(self, syntax: Syntax, context: Context) -> None:
        if not syntax.is_error:
            self.strays.append(Declared(syntax, context))
            return
        for child in parts(syntax):
            if (
                child.type.endswith(("_definition", "declaration", "_specifier"))
                or child.type in PREPROCESSED
            ):
                self.collect(child, context)
            else:
                self.strays.append(Declared(child, context))

    def _namespace(self, syntax: Syntax, context: Context) -> None:
        name, scope = field(syntax, "name"), context.scope
        for each in segments(name)[0] if name and not part(syntax, "inline") else ():
            scope = self._namespace_in(scope, each)
        if name and part(syntax, "inline"):
            scope.scopes[text(name)] = [scope]
        if body := field(syntax, "body"):
            self.collect(body, context._replace(scope=scope, internal=context.internal or not name))

    def _namespace_in(self, outer: Scope, name: str) -> Scope:
        found = next((each for each in outer.scopes[name] if each.kind == "namespace"), None)
        if found is None:
            outer.scopes[name].append(found := Scope(outer.qualify(name), outer))
        return found

    def alias(self, syntax: Syntax, context: Context) -> bool:
        """Record a `typedef` or `using`, and say whether it was one."""
        kind, aliases = syntax.type, context.scope.aliases
        if kind == "type_definition":
            aliased = field(syntax, "type")
            declarators = [unwrap(each) for each in syntax.children_by_field_name("declarator")]
            if aliased and aliased.type in RECORDS:
                self.record(aliased, context, text(declarators[0].name) if declarators else "")
            for each in declarators:
                target = None if each.is_function_pointer or each.function else aliased
                aliases[text(each.name)].append(Declared((target, each.pointers), context))
        elif kind in ("alias_declaration", "namespace_alias_definition"):
            aliases[text(field(syntax, "name"))].append(Declared((parts(syntax)[-1], 0), context))
        elif kind == "using_declaration" and (named := parts(syntax)):
            path = segments(named[-1])[0]
            if part(syntax, "namespace") or part(syntax, "enum"):
                context.scope.using.append(Declared(path, context))
            else:
                aliases[path[-1]].append(Declared((named[-1], 0), context))
        return kind in (
            "type_definition",
            "alias_declaration",
            "namespace_alias_definition",
            "using_declaration",
        )

    def record(self, syntax: Syntax, context: Context, alias: str = "", waited: bool = False) -> None:
        body, name = field(syntax, "body"), field(syntax, "name")
        if body is None:
            return
        path, arguments = segments(name) if name else ([alias or "<unnamed>"], [])
        if len(path) > 1:
            if not waited:
                self.nested_classes.append(partial(self.record, syntax, context, waited=True))
                return
            context = context._replace(scope=self._qualifier(path, context))
        record = self._record_named(path[-1], syntax, context)
        if name is None:
            self.names.unnamed[context.file.path, syntax.id] = record
        if arguments:
            record.specialises += (Declared(each, context) for each in parts(arguments[-1]))
        inner = context._replace(scope=record)
        if record.kind == "enum":
            self._enumerators(syntax, body, inner)
            return
        bases = parts(part(syntax, "base_class_clause"))
        record.base_syntax += (Declared(each, context) for each in bases if each.type != "access_specifier")
        outer, self._public = self._public, syntax.type != "class_specifier"
        self.collect(body, inner)
        self._public = outer

    def _record_named(self, name: str, syntax: Syntax, context: Context) -> Scope:
        """Definitions in headers, or in one file, are one class: specialisations, or the arms of an `#if`."""
        outer, file = context.scope, context.file
        for each in outer.scopes[name] if name != "<unnamed>" else ():
            home = each.context.file if each.context else None
            if home and (home is file or (is_header(home.path) and is_header(file.path))):
                return each
        kind = syntax.type.removesuffix("_specifier").replace("struct", "class")
        record = Scope(outer.qualify(name), outer, kind, context, is_public=self._public and outer.is_public)
        record.syntax = syntax
        record.built, record.exists, record.used = (
            self.graph.node(record.name, file.path, file.line(syntax), "type") for _ in range(3)
        )
        outer.scopes[name].append(record)
        self.names.records[name].append(record)
        self.records.append(record)
        return record

    def _enumerators(self, syntax: Syntax, body: Syntax, context: Context) -> None:
        value: Term = Const(-1)
        record = context.scope
        scoped = part(syntax, "class") or part(syntax, "struct")
        for each in parts(body):
            if written := field(each, "value"):
                value = terms.number(text(written))
                self._note_constant_calls(written, context)
            elif isinstance(value, Const) and isinstance(value.value, int):
                value = Const(value.value + 1)
            name = text(field(each, "name"))
            variable = Variable(name, Type(record.short_name, record), value)
            data = Data(variable, context, each, Declarator(), is_static=not is_header(context.file.path))
            for scope in (record,) if scoped or not record.parent else (record, record.parent):
                scope.variables[name].append(data)
            self.names.data[name].append(data)

    def _qualifier(self, path: list[str], context: Context) -> Scope:
        found = self.names.scope(path[:-1], context._replace(template_parameters=frozenset()))
        if found is None and (records := self.names.records.get(path[-2])):
            found = records[0]
        if found is None:
            found = context.scope
            for name in path[:-1]:
                found = self._namespace_in(found, name)
        return found

    def _declaration(self, syntax: Syntax, context: Context) -> None:
        declarators, kind = syntax.children_by_field_name("declarator"), field(syntax, "type")
        if kind and kind.type in RECORDS:
            self.record(kind, context)
            if not declarators and (unnamed := self.names.unnamed.get((context.file.path, kind.id))):
                for name, members in unnamed.variables.items():
                    context.scope.variables[name] += members
        self._note_constant_calls(kind, context)
        for each in declarators:
            declarator = unwrap(each)
            if declarator.is_array:
                self._note_constant_calls(field(each, "declarator") if declarator.value else each, context)
            if declarator.name is None:
                self.strays.append(Declared(syntax, context))
                continue
            if syntax.type == "field_declaration":
                declarator.value = _default_after(each)
            declare = partial(self._declare, syntax, declarator, context, self._public)
            qualified = declarator.name.type == "qualified_identifier"
            if qualified or (syntax.type == "declaration" and not context.scope.is_class):
                self.deferred.append(declare)
            else:
                declare()
        if syntax.has_error:
            self.strays += (Declared(each, context) for each in parts(syntax) if each.is_error)

    def _declare(self, syntax: Syntax, declarator: Declarator, context: Context, is_public: bool) -> None:
        assert declarator.name is not None
        path = segments(declarator.name)[0]
        is_friend = bool(syntax.parent and syntax.parent.type == "friend_declaration")
        if is_friend and syntax.type != "function_definition":
            return
        if len(path) > 1:
            scope = self._qualifier(path, context)
            inherited = scope.context.template_parameters if scope.context else frozenset()
            context = context._replace(
                scope=scope, template_parameters=context.template_parameters | inherited
            )
        if declarator.function and self._passes_arguments(syntax, declarator.function, context):
            declarator.function, declarator.value = None, declarator.function
        if declarator.function:
            self._function(path[-1], syntax, declarator, context, is_public, is_friend)
        elif syntax.type == "function_definition":
            self.strays.append(Declared(syntax, context))
        else:
            self._variable(path[-1], syntax, declarator, context, is_public)

    def _passes_arguments(self, syntax: Syntax, parameters: Syntax, context: Context) -> bool:
        """`Registrar entry(make);` reads like a prototype, until `make` turns out to be no type."""
        if syntax.type != "declaration" or not field(syntax, "type"):
            return False
        for each in parts(parameters):
            kind = field(each, "type")
            name = segments(kind)[0][-1] if kind and kind.type not in RECORDS else ""
            is_value = name in self.names.functions or name in self.names.data
            if is_value and name not in self.names.records and not self.names.type_of(kind, context):
                return True
        return False

    def _variable(
        self, name: str, syntax: Syntax, declarator: Declarator, context: Context, public: bool
    ) -> None:
        scope, file, words = context.scope, context.file, specifiers(syntax)
        if "extern" in words and declarator.value is None:
            return
        line = file.line(declarator.name or syntax)
        is_member = scope.is_class and syntax.type == "field_declaration"
        twins = [
            each for each in scope.variables.get(name, ()) if scope.is_class or each.context.file is file
        ]
        variable: Variable[Type] = (
            twins[0].variable if twins else Variable(scope.qualify(name), path=file.path, line=line)
        )
        is_static = "static" in words or context.internal or (scope.is_class and not is_member)
        data = Data(variable, context, syntax, declarator, is_static, public, scope.is_class)
        if is_member and "static" not in words:
            data.is_static = False
            scope.fields.append(data)
        if not twins:
            self.graph.share(variable)
            scope.variables[name].append(data)
            self.names.data[name].append(data)
        self.data.append(data)

    def _function(
        self,
        name: str,
        syntax: Syntax,
        declarator: Declarator,
        context: Context,
        is_public: bool,
        is_friend: bool,
    ) -> None:
        file, scope, words = context.file, context.scope, specifiers(syntax)
        body = field(syntax, "body") or part(syntax, "try_statement")
        if part(syntax, "delete_method_clause"):
            return
        if (
            declarator.function
            and declarator.function.parent
            and part(declarator.function.parent, "virtual_specifier")
        ):
            words |= {"virtual", "override"}
        if part(syntax, "pure_virtual_clause") or (declarator.value and not body):
            words |= {"virtual", "pure"}
        if _has_c_linkage(syntax):
            words.add("extern")
        if part(syntax, "default_method_clause"):
            words.add("default")
        if is_friend:
            words.add("friend")
            while scope.is_class and scope.parent:
                scope = scope.parent
        line = file.line(last_name(declarator.name or syntax))
        if is_header(file.path) and EXPORT_MACRO.search(file.expanded.original[line - 1]):
            words.add("exported")
        shown = name
        if name.startswith(BLOCK):
            macro, arguments = block_macro(name)
            shown = f"{macro}({', '.join(each for each in arguments if WORD.fullmatch(each))})"
        node = Node(scope.qualify(shown), file.path, line, max(line, file.line(syntax, True)), "cpp")
        node.kind = "lambda" if name.startswith(BLOCK) else "function" if body else "junction"
        parameters, is_variadic = signature(declarator.function, context)
        function = Function(
            node,
            self.graph.gate(node, context.built_if),
            Slot(node.name, "result", file.path, line),
            name=name,
            context=context,
            syntax=syntax,
            declarator=declarator,
            body=body,
            signature=parameters,
            is_variadic=is_variadic,
            specifiers=words,
            offered_by=[file.path],
            is_public=is_public,
        )
        for each in dict.fromkeys([name, *(file.expanded.renamed.get(name, ()) if body else ())]):
            scope.functions[each].append(function)
            self.names.functions[each].append(function)
        self.functions.append(function)


def _has_c_linkage(declaration: Syntax) -> bool:
    parent = declaration.parent
    while parent and parent.type in ("declaration_list", *PREPROCESSED):
        parent = parent.parent
    return bool(parent and parent.type == "linkage_specification")


def _default_after(declarator: Syntax) -> Syntax | None:
    """The initialiser of one of the names in a member declaration."""
    following = declarator.next_sibling
    while following and following.type in ("=", "bitfield_clause"):
        following = following.next_sibling
    return following if following and following.is_named and not following.type.startswith("attr") else None
