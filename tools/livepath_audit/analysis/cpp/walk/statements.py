"""Statements, with the branches and guards in them."""

import re
from collections.abc import Callable

from livepath_audit.analysis.cpp.model import Value
from livepath_audit.analysis.cpp.names import CALLABLE, category, class_of, element_of
from livepath_audit.analysis.cpp.walk import library, local_variables, objects, values
from livepath_audit.analysis.cpp.walk.local_variables import is_auto
from livepath_audit.analysis.cpp.walk.state import Switch, Walk
from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import Target
from livepath_audit.syntax.cpp.conventions import CHECK_MACRO, MAIN
from livepath_audit.syntax.cpp.declarations import ALIASES, RECORDS
from livepath_audit.syntax.cpp.declarators import template_parameters, unwrap
from livepath_audit.syntax.cpp.source import condition_of
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, is_misread, part, parts, text

_JUMPS = frozenset({"break_statement", "continue_statement", "goto_statement"})
_SIMPLE = frozenset({"declaration", "expression_statement", "return_statement"})
_LOCAL_TYPES = RECORDS | ALIASES


def visit(walk: Walk, syntax: Syntax) -> bool:
    """Walk a statement, and say whether control never passes its end."""
    if walk.context.file.parsed.expanded.uses:
        _note_macros(walk, syntax)
    if syntax.type in _SIMPLE and is_misread(syntax, "compound_statement"):
        walk.give_up(syntax)
    return _HANDLERS.get(syntax.type, _plain)(walk, syntax)


def _note_macros(walk: Walk, syntax: Syntax) -> None:
    """A check macro is a guard of the first statement on its line, whatever it expands to."""
    line, expanded = walk.line(syntax), walk.context.file.parsed.expanded
    if line != walk.checked_line and syntax != field(walk.body, "body"):
        walk.checked_line = line
        for name in expanded.uses.get(line, ()):
            if CHECK_MACRO.fullmatch(name) and _is_invoked(name, expanded.original[line - 1]):
                walk.guard("refusal", syntax, walk.quoted(syntax, ""))
            if walk.graph.is_guard_call(name):
                walk.guard("call", syntax, walk.quoted(syntax, ""))


def _is_invoked(macro: str, line: str) -> bool:
    """Whether a macro is given arguments or is a statement, unlike the constant `SSL_VERIFY_NONE`."""
    return bool(re.search(rf"\b{macro}\s*\(|(?:^|[;{{}}]|\belse|\bif.*\))\s*{macro}\s*;", line))


def _plain(walk: Walk, syntax: Syntax) -> bool:
    kind = syntax.type
    if kind in _LOCAL_TYPES:
        local_variables.local_type(walk, syntax)
    elif kind == "expression_statement" or kind == "throw_statement":
        for child in parts(syntax):
            walk.value(child)
    elif kind.endswith(("_statement", "_clause")) and kind not in _JUMPS:
        for child in parts(syntax):
            with walk.inside():
                walk.statement(child)
    elif kind == "function_definition":
        # A macro with a block, or a function that a syntax error has swallowed.
        for child in parts(syntax):
            (walk.statement if child.type == "compound_statement" else walk.give_up)(child)
    elif kind not in _JUMPS:
        walk.value(syntax)
    return kind in _JUMPS or kind == "throw_statement"


def _block(walk: Walk, syntax: Syntax) -> bool:
    walk.locals.append({})
    leaves = _sequence(walk, parts(syntax))
    walk.locals.pop()
    return leaves


def _sequence(walk: Walk, statements: list[Syntax]) -> bool:
    leaves = False
    for each in statements:
        leaves = walk.statement(each) or (leaves and each.type not in ("labeled_statement", "case_statement"))
    return leaves


def _tested(walk: Walk, syntax: Syntax | None) -> Value:
    if syntax and syntax.type == "condition_clause":
        walk.statement(first_part(field(syntax, "initializer")))
        syntax = field(syntax, "value")
    if syntax and syntax.type == "declaration":
        local_variables.declaration(walk, syntax)
        declared = walk.local(text(unwrap(field(syntax, "declarator")).name))
        return values.of(declared.term, declared.type) if declared else values.unknown()
    return walk.value(syntax)


def _if(walk: Walk, syntax: Syntax) -> bool:
    clause = field(syntax, "condition")
    refusing = walk.program.refusals.refusing_arms(syntax, walk.node.name in MAIN)
    with walk.inside():
        test = values.condition(_tested(walk, clause))
        if any(refusing):
            walk.guard("refusal", clause or syntax, walk.quoted(syntax, f"if {text(clause)}"))
        onward = [walk.place for arm, _ in walk.arms(syntax, test, refusing) if not walk.statement(arm)]
    if len(onward) == 1 and not walk.has_goto:
        walk.place = onward[0]
    return not onward


def _preprocessed(walk: Walk, syntax: Syntax) -> bool:
    test = walk.program.collector.build_condition(condition_of(text(field(syntax, "condition"))))
    alternative = field(syntax, "alternative")
    statements = [each for each in parts(syntax)[syntax.type != "preproc_else" :] if each != alternative]
    start, declared = walk.place, []
    for arm, holds in ((statements, test), ([alternative] if alternative else [], terms.negate(test))):
        with walk.only_if(holds, syntax):
            _sequence(walk, arm)
            declared.append(walk.locals[-1])
    # Each arm may declare the same name in its own way.
    for name, variable in (declared[0] | declared[1]).items():
        twin = declared[0].get(name, variable)
        if twin is not variable:
            walk.read([twin, variable], syntax)
            variable = graph.Variable(name, variable.type if twin.type == variable.type else None)
        walk.locals[-1][name] = variable
    walk.place = walk.switch.place if walk.switch and "case " in text(syntax) else start
    return False


def _loop(walk: Walk, syntax: Syntax) -> bool:
    with walk.inside():
        walk.statement(field(syntax, "initializer"))
        if syntax.type == "do_statement":
            with walk.inside():
                walk.statement(field(syntax, "body"))
            _tested(walk, field(syntax, "condition"))
            return False
        test = values.condition(_tested(walk, field(syntax, "condition")))
        walk.assume(test, syntax)
        walk.value(field(syntax, "update"))
        walk.statement(field(syntax, "body"))
    return False


def _range_loop(walk: Walk, syntax: Syntax) -> bool:
    with walk.inside():
        walk.statement(first_part(field(syntax, "initializer")))
        sequence, declarator = (walk.value(field(syntax, "right")), unwrap(field(syntax, "declarator")))
        if record := class_of(sequence.type):
            for name in ("begin", "end"):
                for method in walk.members(record, name):
                    walk.reach(walk.program.address(method), syntax)
        if category(sequence.type) == "container":
            walk.assume(terms.apply("!=", sequence.term, terms.EMPTY), syntax)
        kind = walk.names.declared_type(syntax, declarator, walk.context)
        walk.use(kind, syntax)
        local_variables.bind_names(
            walk, declarator, element_of(sequence.type) if is_auto(syntax) else kind, syntax
        )
        walk.statement(field(syntax, "body"))
    return False


def _switch(walk: Walk, syntax: Syntax) -> bool:
    with walk.inside():
        clause = field(syntax, "condition")
        value, subject = _tested(walk, clause), re.escape(text(clause).strip("() ")[:80])
        reads_options = walk.calls_getopt and (
            "getopt" in subject or bool(re.search(rf"{subject}\s*=\s*\w*getopt", walk.code))
        )
        outer, walk.switch = walk.switch, Switch(walk.place, value, reads_options)
        walk.statement(field(syntax, "body"))
        walk.switch = outer
    return False


def _case(walk: Walk, syntax: Syntax) -> bool:
    label, switch = field(syntax, "value"), walk.switch
    statements = [each for each in parts(syntax) if each != label]
    if switch is None:
        return _sequence(walk, statements)
    walk.place = switch.place
    test: Term = UNKNOWN
    if label and switch.reads_options and (flag := library.getopt_flag(walk, label)):
        test = terms.given(flag)
    elif label and not syntax.has_error and isinstance((wanted := walk.value(label)).term, Const):
        test = values.compared("==", switch.value, wanted)
    if refuses := walk.program.refusals.refuses(syntax, walk.node.name in MAIN):
        quoted = walk.quoted(syntax, f"case {text(label)}:" if label else "default:")
        walk.guard("refusal", label or syntax.children[0], quoted)
    test = UNKNOWN if UNKNOWN in (test, switch.falling) else terms.any_of(switch.falling, test)
    walk.place = walk.when(test, syntax, written=bool(statements) and not refuses)
    leaves = _sequence(walk, statements)
    switch.falling = terms.FALSE if leaves else test if len(statements) == 0 or walk.depth < 50 else UNKNOWN
    return leaves


def _label(walk: Walk, syntax: Syntax) -> bool:
    walk.place = walk.place if walk.inlined else walk.node
    return _sequence(walk, parts(syntax)[1:])


def _return(walk: Walk, syntax: Syntax) -> bool:
    for result in parts(syntax)[:1]:
        if walk.returns_reference or walk.returns is None:
            value = walk.value(result)
            walk.escape(value if walk.returns_reference else values.unknown())
            walk.add_return(UNKNOWN)
        else:
            walk.add_return(
                walk.escape_functions(objects.initial(walk, walk.returns, result, syntax), syntax).term
            )
    return True


def _catch(walk: Walk, syntax: Syntax) -> bool:
    with walk.inside():
        local_variables.declare_parameters(walk, field(syntax, "parameters"))
        walk.statement(field(syntax, "body"))
    return False


def lambda_expression(walk: Walk, syntax: Syntax) -> Value:
    header, context = field(syntax, "declarator"), walk.context
    captured = {}
    for capture in parts(field(syntax, "captures")):
        if capture.type == "lambda_capture_initializer":
            captured[text(field(capture, "left"))] = value = walk.value(field(capture, "right"))
            walk.escape(value if text(capture).startswith("&") else values.unknown())
    outer = walk.switch, walk.returns_reference
    walk.switch, walk.returns_reference = None, "&" in text(part(header, "trailing_return_type"))
    with walk.closure(syntax) as node:
        generic = template_parameters(field(syntax, "template_parameters"))
        walk.context = context._replace(template_parameters=context.template_parameters.union(generic))
        walk.returns = walk.names.type_of(
            part(part(header, "trailing_return_type"), "type_descriptor"), context
        )
        for name, value in captured.items():
            walk.declare(name, value.type, value.term)
        local_variables.declare_parameters(walk, field(header, "parameters"))
        walk.statement(field(syntax, "body"))
    walk.context, (walk.switch, walk.returns_reference) = context, outer
    return graph.Value(OBJECT, CALLABLE, (), (Target(node),))


_HANDLERS: dict[str, Callable[[Walk, Syntax], bool]] = {
    "compound_statement": _block,
    "declaration": local_variables.declaration,
    "if_statement": _if,
    **dict.fromkeys(("preproc_if", "preproc_elif", "preproc_else"), _preprocessed),
    **dict.fromkeys(("while_statement", "for_statement", "do_statement"), _loop),
    "for_range_loop": _range_loop,
    "switch_statement": _switch,
    "case_statement": _case,
    "labeled_statement": _label,
    "return_statement": _return,
    "catch_clause": _catch,
}
