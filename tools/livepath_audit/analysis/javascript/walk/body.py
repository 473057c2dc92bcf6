"""The walk of a whole file or function, with its imports and exports."""

from collections.abc import Callable
from functools import partial

from livepath_audit.analysis.facts import UNKNOWN
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    ANYTHING,
    NOTHING,
    Function,
    Level,
    Obj,
    Value,
    fixed,
    vague,
)
from livepath_audit.analysis.javascript.walk.assignments import names_in
from livepath_audit.analysis.javascript.walk.state import Scope
from livepath_audit.analysis.javascript.walk.statements import Statements, declared_by, leaves
from livepath_audit.analysis.native.graph import UNPARSED
from livepath_audit.syntax.javascript.grammar import (
    COMPONENTS,
    FUNCTIONS,
    PAGES,
    TRANSPARENT,
    parameter_name,
    parameters_of,
    string_of,
    unwrapped,
)
from livepath_audit.syntax.javascript.markup import names_in_markup, script_sources
from livepath_audit.syntax.javascript.names import key_of
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, first_part, part, parts, text

_NO_CODE = frozenset(
    {
        "import_statement",
        "interface_declaration",
        "type_alias_declaration",
        "ambient_declaration",
        "empty_statement",
    }
    | {"function_declaration", "generator_function_declaration", "function_signature", "hash_bang_line"}
    | {"break_statement", "continue_statement", "debugger_statement", "type_arguments", "type_annotation"}
)


class Walk(Statements):
    # The object that `export` adds to: that of the file, or of a TypeScript namespace in it.
    _exports: Obj | None = None

    def value(self, syntax: Syntax | None) -> Value:
        if syntax is None:
            return NOTHING
        return self.descend(syntax, self._visit_value) or self._unparsed(syntax)

    def _visit_value(self, syntax: Syntax) -> Value:
        if syntax.type in TRANSPARENT and (inner := unwrapped(syntax)) != syntax:
            return self.value(inner)
        if visit := _EXPRESSIONS.get(syntax.type):
            return visit(self, syntax)
        for each in parts(syntax) if syntax.type not in _NO_CODE else ():
            self.program.escape(self.value(each), self.at(each), Level.KEPT)
        return ANYTHING

    def _unparsed(self, syntax: Syntax) -> Value:
        """The functions that can be made out in broken code count as called."""
        for each in descendants(syntax, FUNCTIONS) if syntax.is_error else ():
            self.program.escape(self.on_arrow_function(each), self.at(each), Level.KEPT, UNPARSED)
        return ANYTHING

    def statement(self, syntax: Syntax) -> None:
        if visit := _STATEMENTS.get(syntax.type):
            self.descend(syntax, lambda each: visit(self, each))
        elif syntax.type not in _NO_CODE:
            self.value(syntax)

    def _declare_variables(self, body: Syntax) -> None:
        """A `var` belongs to the whole function, and is undefined until its declaration has run."""
        pending = [body] if b"var" in (body.text or b"") else []
        while pending:
            node = pending.pop()
            is_loop = node.type == "for_in_statement" and text(field(node, "kind")) == "var"
            if node.type == "variable_declaration" or is_loop:
                for name in names_in(field(node, "left")) if is_loop else declared_by(node):
                    variable = self.read_binding(self.bind(name))
                    self.program.store(variable, NOTHING.term, self.at(body))
            elif node.type != "expression_statement" and node.type not in FUNCTIONS:
                pending += parts(node)
            pending += [each for each in [field(node, "body")] if each and is_loop]

    def walk_function(
        self, function: Function, scope: Scope, this: Value, home: tuple[Function, bool] | None
    ) -> None:
        walk = Walk(self.program, self.file, function.node, scope.new_child())
        walk.function, walk.this, walk.home = function, this, home
        if function.bases:
            walk.home = (function, False)
            walk.initialise_fields(function)
        elif body := field(function.syntax, "body"):
            walk._run_function(function, body)

    def _run_function(self, function: Function, body: Syntax) -> None:
        program, syntax, at = self.program, function.syntax, self.at(function.syntax)
        if syntax.type in ("function_expression", "generator_function") and (name := field(syntax, "name")):
            self.bind(text(name)).value, self.scope = fixed(function), self.scope.new_child()
        self._take_arguments(function)
        if part(syntax, "*"):
            self.yields = program.variable()
            program.assign(function.result, program.array_of(self.yields, at), at)
        if part(syntax, "async"):  # A promise is true, whatever it will hold.
            program.store(function.result, UNKNOWN, at)
        if body.type != "statement_block":
            self.give_back(self.value(body), body)
            return
        if not leaves(body):
            program.store(function.result, NOTHING.term, at)
        self._declare_variables(body)
        self.descend(body, lambda block: self.run(parts(block)))

    def _take_arguments(self, function: Function) -> None:
        given, rests = iter(function.parameters), [fixed(each) for _, each in function.rests]
        for each in parameters_of(function.syntax):
            pattern = field(each, "pattern") or field(each, "left") or each
            for name in names_in(pattern):
                self.bind(name)
            if pattern.type == "rest_pattern":
                self.assign_to(first_part(pattern), rests.pop(0))
                continue
            value = self.with_default(next(given), field(each, "value") or field(each, "right"))
            self.assign_to(pattern, value)
            if any(
                inner.type in ("accessibility_modifier", "readonly", "override_modifier")
                for inner in each.children
            ):
                self.program.put(self.this, parameter_name(each), value, self.at(each), initialises=True)
        if rests:
            self.bind("arguments").value = rests[0]

    def walk_file(self) -> None:
        file, program, at = self.file, self.program, self.at(self.file.root)
        self._exports, steps = file.namespace, parts(file.root)
        if not file.value.cell.is_fixed:
            module = Obj("module", file.node.name, file.path, 1, {"exports": file.value})
            self.bind("module").value, self.bind("exports").value = fixed(module), file.value
        for each in (each for each in steps if each.type == "import_statement"):
            self._import(each)
        self._declare_variables(file.root)
        self.descend(file.root, lambda _: self.run(steps)) if not file.root.is_error else self.value(
            file.root
        )
        if file.path.lower().endswith((*COMPONENTS, *PAGES)):
            self._use_in_markup()
        for name in program.script_names.intersection(self.scope) if file.is_script else ():
            own, shared = self.named(name), program.field(program.window, name)
            program.assign(shared, own, at)
            if not own.cell.is_fixed and self.scope[name].syntax is None:
                program.assign(own, vague(shared), at)
        if any(each.is_error for each in (file.root, *steps)):  # An export may have been lost.
            self.mention(list(self.scope), at, UNPARSED)

    def _use_in_markup(self) -> None:
        at, names = self.at(self.file.root), names_in_markup(self.file.code)
        if self.file.path.endswith(".svelte"):  # What a component exports are its props.
            names += self.file.namespace.fields
        self.mention(names, at, "")
        for source in script_sources(self.file.code) if self.file.path.endswith(COMPONENTS) else ():
            self.program.escape(self.required(source, at), at, Level.GIVEN)
        # A plug-in of the build imports the components that a template uses without an import.
        for name in dict.fromkeys(names) if self.file.path.endswith(".vue") else ():
            for path in self.program.resolver.ending_with(f"{name}.vue") if name not in self.scope else ():
                self.program.edge(at, self.program.module(path).node, "")
        for name in names:
            self.program.name_is_used("=" + name, at)
        for value in self.file.namespace.fields.values() if self.file.path.endswith(".vue") else ():
            self.program.escape(value, at, Level.GIVEN, "the framework may call it")

    def _import(self, syntax: Syntax) -> None:
        clause, at = first_part(syntax), self.at(syntax)
        specifier = string_of(field(syntax, "source") or field(clause, "source")) or ""
        if part(syntax, "type") and self.program.resolver.imported(
            self.file.path.rpartition("/")[0], specifier
        ):
            return
        source = self.required(specifier, at)
        for each in parts(clause) if clause and clause.type != "string" else ():
            if each.type == "named_imports":
                for item in parts(each):
                    value = self._exported(source, key_of(field(item, "name")) or "", item)
                    self.bind(text(field(item, "alias") or field(item, "name"))).value = value
            elif each.type == "namespace_import" or (clause and clause.type == "import_require_clause"):
                self.bind(text(first_part(each) or each)).value = source
            elif each.type == "identifier":
                self.bind(text(each)).value = self._exported(source, "default", each)

    def _exported(self, source: Value, name: str, at: Syntax) -> Value:
        """The default export of CommonJS is the whole module, unless that was compiled from an ES one."""
        is_own = source.cell.is_fixed and isinstance(source.cell.refs[0].thing, Obj)
        if name != "default" or is_own:
            return self.program.load(source, name, self.at(at))
        return (
            source
            if source.cell.is_fixed
            else self.program.union([source, self.program.load(source, name, self.at(at))], UNKNOWN)
        )

    def do_export_statement(self, syntax: Syntax) -> None:
        declaration, at = field(syntax, "declaration"), self.at(syntax)
        specifier = string_of(field(syntax, "source"))
        if part(syntax, "type"):
            return
        source = None if specifier is None else self.required(specifier, at)
        if declaration:
            self.statement(declaration)
            for name in declared_by(syntax):
                self._export("default" if part(syntax, "default") else name, self.named(name), syntax)
        elif value := field(syntax, "value"):
            self._export("default", self.value(value), syntax)
        elif clause := part(syntax, "export_clause"):
            for each in parts(clause):
                name = key_of(field(each, "name")) or ""
                own = self._exported(source, name, each) if source else self.read_binding(self.bind(name))
                self._export(key_of(field(each, "alias")) or name, own, each)
        elif source and (named := part(syntax, "namespace_export")):
            self._export(key_of(first_part(named)) or "default", source, syntax)
        elif source and self._exports:
            self._exports.hiding.add("default")
            self.program.watch(source, partial(self.program.inherit, self._exports, at=at))
        elif part(syntax, "="):
            self.program.assign(self.file.value, self.value(first_part(syntax)), at)

    def _export(self, name: str, value: Value, at: Syntax) -> None:
        exports = self._exports
        if (
            exports
            and name not in exports.fields
            and not exports.field_watchers
            and ANY_KEY not in exports.fields
        ):
            exports.fields[name] = value  # An importer then sees constants and packages for what they are.
        elif exports:
            self.program.define(exports, name, value, self.at(at))

    def do_internal_module(self, syntax: Syntax) -> None:
        """A namespace may add to a class, a function or a namespace of the same name."""
        at, binding = self.at(syntax), self.bind(text(field(syntax, "name")))
        outer, namespace = self._exports, self.program.new_object("module", at)
        if (
            binding.value
            and binding.value.cell.is_fixed
            and isinstance(own := binding.value.cell.refs[0].thing, Obj)
        ):
            namespace = own
        else:
            self.initialise(binding, fixed(namespace), syntax)
        self._exports = namespace
        if body := field(syntax, "body"):
            self.do_statement_block(body)
        self._exports = outer


_EXPRESSIONS: dict[str, Callable[[Walk, Syntax], Value]] = {
    **dict.fromkeys(("call_expression", "new_expression"), Walk.on_call_expression),
    "super": Walk.on_super,
    **dict.fromkeys(("jsx_element", "jsx_self_closing_element"), Walk.on_jsx_element),
    "jsx_expression": Walk.on_jsx_expression,
    **dict.fromkeys(("arrow_function", "function_expression", "generator_function"), Walk.on_arrow_function),
    "object": Walk.on_object,
    "class": Walk.on_class,
    **dict.fromkeys(("identifier", "shorthand_property_identifier"), Walk.on_identifier),
    "this": Walk.on_this,
    "meta_property": Walk.on_meta_property,
    **dict.fromkeys(("number", "true", "false", "regex"), Walk.on_number),
    **dict.fromkeys(("null", "undefined"), Walk.on_null),
    **dict.fromkeys(("string", "template_string"), Walk.on_string),
    "member_expression": Walk.on_member_expression,
    "subscript_expression": Walk.on_subscript_expression,
    "binary_expression": Walk.on_binary_expression,
    "ternary_expression": Walk.on_ternary_expression,
    "unary_expression": Walk.on_unary_expression,
    "update_expression": Walk.on_update_expression,
    "await_expression": Walk.on_await_expression,
    "yield_expression": Walk.on_yield_expression,
    "sequence_expression": Walk.on_sequence_expression,
    "spread_element": Walk.on_spread_element,
    "array": Walk.on_array,
    "assignment_expression": Walk.on_assignment_expression,
    "augmented_assignment_expression": Walk.on_augmented_assignment_expression,
}
_STATEMENTS: dict[str, Callable[[Walk, Syntax], None]] = {
    "export_statement": Walk.do_export_statement,
    "internal_module": Walk.do_internal_module,
    "statement_block": Walk.do_statement_block,
    "expression_statement": Walk.do_expression_statement,
    **dict.fromkeys(
        ("lexical_declaration", "variable_declaration", "using_declaration"), Walk.do_lexical_declaration
    ),
    **dict.fromkeys(("class_declaration", "abstract_class_declaration"), Walk.do_class_declaration),
    "enum_declaration": Walk.do_enum_declaration,
    "if_statement": Walk.do_if_statement,
    "switch_statement": Walk.do_switch_statement,
    "for_in_statement": Walk.do_for_in_statement,
    **dict.fromkeys(("for_statement", "while_statement", "do_statement"), Walk.do_for_statement),
    "labeled_statement": Walk.do_labeled_statement,
    "catch_clause": Walk.do_catch_clause,
    **dict.fromkeys(("try_statement", "finally_clause"), Walk.do_try_statement),
    "return_statement": Walk.do_return_statement,
    "throw_statement": Walk.do_throw_statement,
    "with_statement": Walk.do_with_statement,
}
