"""The walk of each function and of each package's variables."""

import re
from collections.abc import Callable

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Slot, Store
from livepath_audit.analysis.go.model import Function, Global, Signature, Value
from livepath_audit.analysis.go.program import Program
from livepath_audit.analysis.go.walk.expressions import typed
from livepath_audit.analysis.go.walk.statements import Statements
from livepath_audit.analysis.native import graph
from livepath_audit.analysis.native.graph import Target
from livepath_audit.syntax.go.grammar import listed, names_of, own_name
from livepath_audit.syntax.native.nodes import (
    Syntax,
    field,
    parts,
    text,
)


def walk_bodies(program: Program) -> None:
    for file in program.files:
        top = Walk(program, file, file.node)
        for each in (each for each in (file.root, *parts(file.root)) if each.is_error):
            top.give_up(each)
        for function in list(file.functions):
            if function.syntax.type != "func_literal":
                Walk(program, file, function.node).walk_function(function)
    for package in program.packages.values():
        for member in (each for members in list(package.members.values()) for each in members):
            if isinstance(member, Global):
                Walk(program, member.file, member.file.node).walk_global(member)


class Walk(Statements):
    def held(self, syntax: Syntax | None) -> Value:
        return self.descend(syntax, self._visit) or typed(None)

    def _visit(self, syntax: Syntax) -> Value | None:
        if visit := _VISITORS.get(syntax.type):
            return visit(self, syntax)
        for each in parts(syntax) if not syntax.type.endswith("_type") else ():
            self.value(each)
        return None

    def walk_function(self, function: Function) -> None:
        syntax = function.syntax
        self.body, self.types, self.results = syntax, dict(function.type_parameters), function.results
        for name, kind in listed(field(syntax, "receiver")):
            self.declare(text(name), self.type_of(kind), UNKNOWN)
        self.locals[-1] |= {each.name: each for each in function.parameters}
        self._run(syntax, function.signature)

    def _run(self, function: Syntax, signature: Signature) -> None:
        outer, self.signature, named = self.signature, signature, listed(field(function, "result"))
        for (name, written), kind in zip(named, signature.results, strict=True):
            if name:
                self.declare(text(name), kind, self.program.zero(written, self.file, self.types, self.place))
        # A deferred function may change a named result, or recover and leave any result zero.
        if any(name for name, _ in named) or re.search(
            r"(?i)defer.*(?:recover|panic)|recover\(", text(function)
        ):
            self.graph.facts.stores += (Store(slot, UNKNOWN, self.place) for slot in self.results)
        self.value(field(function, "body"))
        self.signature = outer

    def on_func_literal(self, syntax: Syntax) -> Value:
        if own_name(syntax):
            function = self.program.new_function(self.file, syntax)
            self.program.prepare(function)
            Walk(self.program, self.file, function.node).walk_function(function)
            return self.function_value([function])
        signature, outer, self.results = (
            self.program.signature(syntax, self.file, self.types),
            self.results,
            [],
        )
        with self.closure(syntax, ".") as node:
            for (name, _), kind in zip(
                listed(field(syntax, "parameters")), signature.parameters, strict=True
            ):
                self.declare(text(name), kind, UNKNOWN)
            self._run(syntax, signature)
        self.results = outer
        return graph.Value(OBJECT, signature, targets=(Target(node),))

    def walk_global(self, declared: Global) -> None:
        program, file, spec = self.program, declared.file, declared.spec
        if (file.path, spec.start_byte) in program.walked:
            return
        program.walked.add((file.path, spec.start_byte))
        walk, names = Walk(program, file, file.node), list(map(text, names_of(spec)))
        walk.iota, walk.body, written = declared.iota, spec, field(declared.model, "type")
        members = [
            next(e for e in file.package.members[name] if isinstance(e, Global) and e.spec == spec)
            for name in names
        ]
        initial = parts(field(declared.model, "value"))
        for variable in (each.variable for each in members):
            variable.type = walk.type_of(written)
            if initial and initial[0].type == "func_literal" and not written:
                variable.type = program.signature(initial[0], file, {})
            if spec.type == "var_spec":
                variable.term = Slot(variable.name, "variable", variable.path, variable.line)
        values = walk.values(initial, len(names)) if initial else []
        for position, variable in enumerate(each.variable for each in members):
            value = (
                values[position]
                if values
                else typed(variable.type, program.zero(written, file, {}, file.node))
            )
            variable.type = variable.type if written else value.type
            if spec.type == "const_spec":
                variable.term = value.term
                # A finding can name a switch only if it has a slot.
                if isinstance(value.term, Const) and isinstance(value.term.value, bool):
                    variable.term = Slot(variable.name, "variable", variable.path, variable.line)
                    program.start_with(variable, value.term, program.graph.start)
            elif names[position] != "_":  # `var _ Reader = (*File)(nil)` only asks the compiler.
                # The linker's `-X` may overwrite a string, and the compiler fills in an embedded file.
                is_text = isinstance(value.term, Const) and isinstance(value.term.value, str)
                is_embedded = not values and "//go:embed" in file.code
                first = UNKNOWN if is_text or is_embedded else walk.term_as(value, variable.type)
                program.start_with(variable, first, file.node)
                walk.convert(value.type, variable.type, spec)
                walk.keep(value.term, [variable], spec)
                walk.store_functions(variable, value, spec)


_VISITORS: dict[str, Callable[[Walk, Syntax], Value | None]] = {
    "func_literal": Walk.on_func_literal,
    **dict.fromkeys(("block", "statement_list"), Walk.on_block),
    "labeled_statement": Walk.on_labeled_statement,
    "type_declaration": Walk.on_type_declaration,
    **dict.fromkeys(("var_declaration", "const_declaration"), Walk.on_var_declaration),
    **dict.fromkeys(
        ("short_var_declaration", "receive_statement", "assignment_statement"), Walk.on_short_var_declaration
    ),
    **dict.fromkeys(("inc_statement", "dec_statement"), Walk.on_inc_statement),
    "send_statement": Walk.on_send_statement,
    "return_statement": Walk.on_return_statement,
    "defer_statement": Walk.on_defer_statement,
    "if_statement": Walk.on_if_statement,
    **dict.fromkeys(("for_statement", "communication_case", "default_case"), Walk.on_for_statement),
    "range_clause": Walk.on_range_clause,
    "expression_switch_statement": Walk.on_expression_switch_statement,
    "type_switch_statement": Walk.on_type_switch_statement,
    "type_conversion_expression": Walk.on_type_conversion_expression,
    "call_expression": Walk.on_call_expression,
    **dict.fromkeys(
        ("int_literal", "float_literal", "rune_literal", "imaginary_literal", "true", "false", "nil"),
        Walk.on_int_literal,
    ),
    "iota": Walk.on_iota,
    **dict.fromkeys(("raw_string_literal", "interpreted_string_literal"), Walk.on_raw_string_literal),
    **dict.fromkeys(
        ("parenthesized_expression", "literal_element", "variadic_argument"), Walk.on_parenthesized_expression
    ),
    "identifier": Walk.on_identifier,
    "selector_expression": Walk.on_selector_expression,
    "index_expression": Walk.on_index_expression,
    **dict.fromkeys(("type_instantiation_expression", "generic_type"), Walk.on_type_instantiation_expression),
    "slice_expression": Walk.on_slice_expression,
    "type_assertion_expression": Walk.on_type_assertion_expression,
    "unary_expression": Walk.on_unary_expression,
    "binary_expression": Walk.on_binary_expression,
    "composite_literal": Walk.on_composite_literal,
}
