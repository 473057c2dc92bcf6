"""The first pass: entering each file's declarations in the scopes of the whole program."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from livepath_audit.analysis.cpp.conventions import EXPORT_MACRO, WEAK
from livepath_audit.analysis.cpp.model import Context, Data, Declared, Function, Scope, Type, signature
from livepath_audit.analysis.cpp.names import Names
from livepath_audit.analysis.facts import UNKNOWN, Const, Node, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import Graph, Variable
from livepath_audit.syntax.cpp.declarations import RECORDS, UNNAMED, Declaration
from livepath_audit.syntax.cpp.declarators import Declarator, last_name, segments, specifiers
from livepath_audit.syntax.cpp.includes import is_header
from livepath_audit.syntax.cpp.repair import BLOCK, block_macro
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, part, parts, text


class Collector:
    """Fills the scopes of `names`, and lists what is new for `Program.resolve_pending`."""

    def __init__(self, names: Names, graph: Graph, options: Mapping[str, Term]) -> None:
        self.names, self.graph, self.options = names, graph, options
        self.functions: list[Function] = []
        self.data: list[Data] = []
        self.records: list[Scope] = []
        # Calls that only the compiler makes, and code that could not be parsed.
        self.outside_functions: list[Declared[Declaration]] = []
        # What has to wait until every class is known.
        self.nested_classes: list[Callable[[], object]] = []
        self.deferred: list[Callable[[], object]] = []

    def build_condition(self, test: str) -> Term:
        """The value of an `#if`'s test, `NAME` or `!NAME`, where it names an option of the build."""
        option = self.options.get(test.lstrip("!"), UNKNOWN)
        return terms.negate(option) if test.startswith("!") else option

    def collect(self, declarations: Iterable[Declaration], outer: Context) -> None:
        for each in declarations:
            context, kind = self._context_of(each, outer), each.kind
            if kind == "namespace":
                self._namespace(each, context)
            elif kind == "record" and len(each.path) > 1:
                self.nested_classes.append(partial(self._record, each, context))
            elif kind == "record":
                self._record(each, context)
            elif kind in ("function", "variable"):
                is_global = each.syntax.type == "declaration" and not context.scope.is_class
                if len(each.path) > 1 or is_global:
                    self.deferred.append(partial(self._declare, each, context))
                else:
                    self._declare(each, context)
            elif kind in ("alias", "using"):
                context.scope.aliases[each.path[-1]].append(Declared(_aliased(each), context))
                self.names.declare(context.scope, each.path[-1])
            elif kind == "using namespace":
                context.scope.using.append(Declared(each.path, context))
            elif kind in ("constant call", "unparsed"):
                self.outside_functions.append(Declared(each, context))

    def _context_of(self, declaration: Declaration, context: Context) -> Context:
        if own := declaration.around.template_parameters:
            context = context._replace(template_parameters=context.template_parameters | own)
        for test, holds in declaration.around.conditions:
            if (option := self.build_condition(test)) is not UNKNOWN:
                arm = option if holds else terms.negate(option)
                context = context._replace(built_if=terms.all_of(context.built_if, arm))
        return context

    def _namespace(self, declaration: Declaration, context: Context) -> None:
        scope, path = context.scope, declaration.path
        if path and part(declaration.syntax, "inline"):
            scope.scopes[path[-1]] = [scope]
            self.names.declare(scope, path[-1])
        else:
            scope = self._namespace_at(scope, path)
        self.collect(
            declaration.members, context._replace(scope=scope, internal=context.internal or not path)
        )

    def _namespace_at(self, scope: Scope, path: list[str]) -> Scope:
        """The namespace that a path leads to from a scope. It is created if it is new."""
        for name in path:
            found = next((each for each in scope.scopes[name] if each.kind == "namespace"), None)
            if found is None:
                scope.scopes[name].append(found := Scope(scope.qualify(name), scope))
                self.names.declare(scope, name)
            scope = found
        return scope

    def _record(self, declaration: Declaration, context: Context) -> None:
        syntax, name = declaration.syntax, field(declaration.syntax, "name")
        if len(declaration.path) > 1:
            context = context._replace(scope=self._qualifier(declaration.path, context))
        record = self._record_named(declaration, context)
        if name is None:
            self.names.unnamed[context.file.path, syntax.id] = record
        elif arguments := segments(name)[1]:
            record.specialises += (Declared(each, context) for each in parts(arguments[-1]))
        inner = context._replace(scope=record)
        if record.kind == "enum":
            self._enumerators(declaration, inner)
            return
        bases = parts(part(syntax, "base_class_clause"))
        record.base_syntax += (Declared(each, context) for each in bases if each.type != "access_specifier")
        self.collect(declaration.members, inner)
        holder = syntax.parent
        declares_nothing = holder and holder.type.endswith("declaration") and not field(holder, "declarator")
        if name is None and declares_nothing:
            # The members of an anonymous union or struct belong to the scope around it.
            for member, variables in record.variables.items():
                context.scope.variables[member] += variables
                self.names.declare(context.scope, member)

    def _record_named(self, declaration: Declaration, context: Context) -> Scope:
        """Definitions in headers, or in one file, are one class: specialisations, or the arms of an `#if`."""
        outer, file, name, syntax = context.scope, context.file, declaration.path[-1], declaration.syntax
        for each in outer.scopes[name] if name != UNNAMED else ():
            home = each.context.file if each.context else None
            if home and (home is file or (is_header(home.path) and is_header(file.path))):
                return each
        kind = syntax.type.removesuffix("_specifier").replace("struct", "class")
        record = Scope(outer.qualify(name), outer, kind, context)
        record.syntax, record.is_public = syntax, declaration.is_public and outer.is_public
        record.built, record.exists, record.used = (
            self.graph.node(record.name, file.path, file.parsed.line(syntax), "type") for _ in range(3)
        )
        outer.scopes[name].append(record)
        self.names.declare(outer, name)
        self.names.records[name].append(record)
        self.records.append(record)
        return record

    def _enumerators(self, enumeration: Declaration, context: Context) -> None:
        value: Term = Const(-1)
        record = context.scope
        scoped = part(enumeration.syntax, "class") or part(enumeration.syntax, "struct")
        for each in enumeration.members:
            if written := field(each.syntax, "value"):
                value = terms.number(text(written))
            elif isinstance(value, Const) and isinstance(value.value, int):
                value = Const(value.value + 1)
            name = each.path[-1]
            variable = Variable(name, Type(record.short_name, record), value)
            data = Data(
                variable, context, each.syntax, Declarator(), is_static=not is_header(context.file.path)
            )
            for scope in (record,) if scoped or not record.parent else (record, record.parent):
                scope.variables[name].append(data)
                self.names.declare(scope, name)
            self.names.data[name].append(data)

    def _qualifier(self, path: list[str], context: Context) -> Scope:
        """The scope that holds a qualified name such as `Pool::run`."""
        found = self.names.scope(path[:-1], context._replace(template_parameters=frozenset()))
        if found is None and (records := self.names.records.get(path[-2])):
            found = records[0]
        return found or self._namespace_at(context.scope, path[:-1])

    def _declare(self, declaration: Declaration, context: Context) -> None:
        declarator = declaration.declarator
        if len(declaration.path) > 1:
            scope = self._qualifier(declaration.path, context)
            inherited = scope.context.template_parameters if scope.context else frozenset()
            context = context._replace(
                scope=scope, template_parameters=context.template_parameters | inherited
            )
        if declarator.function and self._passes_arguments(declaration.syntax, declarator.function, context):
            declarator.function, declarator.value = None, declarator.function
        if not declarator.function:
            self._variable(declaration, context)
        elif not part(declaration.syntax, "delete_method_clause"):
            self._function(declaration, context)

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

    def _variable(self, declaration: Declaration, context: Context) -> None:
        name, syntax, declarator = declaration.path[-1], declaration.syntax, declaration.declarator
        scope, file, words = context.scope, context.file, specifiers(syntax)
        if "extern" in words and declarator.value is None:
            return
        line = file.parsed.line(declarator.name or syntax)
        is_member = scope.is_class and syntax.type == "field_declaration"
        twins = [
            each for each in scope.variables.get(name, [])[-1:] if scope.is_class or each.context.file is file
        ]
        variable: Variable[Type] = (
            twins[0].variable if twins else Variable(scope.qualify(name), path=file.path, line=line)
        )
        is_static = "static" in words or context.internal or (scope.is_class and not is_member)
        data = Data(variable, context, syntax, declarator, is_static, declaration.is_public, scope.is_class)
        if is_member and "static" not in words:
            data.is_static = False
            scope.fields.append(data)
        if not twins:
            self.graph.share(variable)
            scope.variables[name].append(data)
            self.names.data[name].append(data)
            self.names.declare(scope, name)
        if scope.kind == "union":
            self.names.union_members.add(name)
        self.data.append(data)

    def _function(self, declaration: Declaration, context: Context) -> None:
        name, syntax, declarator = declaration.path[-1], declaration.syntax, declaration.declarator
        file, scope, words, body = context.file, context.scope, declaration.specifiers, declaration.body
        while "friend" in words and scope.is_class and scope.parent:
            scope = scope.parent
        line = file.parsed.line(last_name(declarator.name or syntax))
        if is_header(file.path) and EXPORT_MACRO.search(file.parsed.expanded.original[line - 1]):
            words.add("exported")
        first = min(line, file.parsed.line(syntax))
        if WEAK.search(" ".join(file.parsed.expanded.original[max(first - 2, 0) : line])):
            words.add("weak")
        shown = name
        if name.startswith(BLOCK):
            macro, arguments = block_macro(name)
            shown = f"{macro}({', '.join(each for each in arguments if WORD.fullmatch(each))})"
        node = Node(scope.qualify(shown), file.path, line, max(line, file.parsed.line(syntax, True)), "cpp")
        node.kind = "lambda" if name.startswith(BLOCK) else "function" if body else "junction"
        parameters, is_variadic = signature(declarator.function, context)
        function = Function(
            node=node,
            entry=self.graph.gate(node, context.built_if),
            name=name,
            context=context,
            syntax=syntax,
            declarator=declarator,
            body=body,
            signature=parameters,
            is_variadic=is_variadic,
            specifiers=words,
            declared_in=[file.path],
            is_public=declaration.is_public,
        )
        for each in dict.fromkeys([name, *(file.parsed.expanded.renamed.get(name, ()) if body else ())]):
            scope.functions[each].append(function)
            self.names.declare(scope, each)
            self.names.functions[each].append(function)
        self.functions.append(function)


def _aliased(alias: Declaration) -> tuple[Syntax | None, int]:
    """What an alias stands for, which is None for a function type, and the pointers that it adds."""
    if alias.syntax.type != "type_definition":
        return parts(alias.syntax)[-1], 0
    is_function = alias.declarator.is_function_pointer or alias.declarator.function
    return None if is_function else field(alias.syntax, "type"), alias.declarator.pointers
