"""Walking function bodies, and the values of constants and statics."""

import re

from livepath_audit.analysis.facts import Node, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.rust.model import Context, Function, Global, Value
from livepath_audit.analysis.rust.program import Program
from livepath_audit.analysis.rust.walk import expressions, patterns
from livepath_audit.analysis.rust.walk.state import Visitors, Walk
from livepath_audit.analysis.rust.walk.values import NEVER, of
from livepath_audit.syntax.native.nodes import descendants, field, parts, text
from livepath_audit.syntax.rust.items import ITEMS

# Unsafe ways to get a value without a constructor.
_CONJURES = re.compile(r"\b(?:transmute\w*|zeroed|assume_init\w*|from_raw\w*|as\s+\*|cast::)")


def new_walk(program: Program, context: Context, node: Node) -> Walk:
    return Walk(program, context, node, Visitors(expressions.visit, _inline))


def _function(walk: Walk, function: Function) -> None:
    walk.begin(function)
    _bind_parameters(walk, function, [each.term for each in function.parameters])
    walk.use(function.returns, function.syntax)
    for each in parts(function.syntax):
        if each != function.body:
            walk.use_written(each)
    if _CONJURES.search(walk.code):
        for record in dict.fromkeys(walk.names.records_named_in(function.syntax, walk.context)):
            walk.assume_used([record] if record.kind != "trait" else [], function.syntax, "")
    _run(walk, function)


def _bind_parameters(walk: Walk, function: Function, given: list[Term]) -> None:
    written = [
        each for each in parts(field(function.syntax, "parameters")) if each.type.endswith("parameter")
    ]
    for syntax, parameter, term in zip(written, function.parameters, given, strict=False):
        walk.use(parameter.type, syntax)
        if parameter.name.isidentifier():
            is_name = walk.inlined and bool(terms.content_of(term))
            walk.declare(parameter.name, parameter.type, term, fixed=is_name)
        else:
            patterns.matches(walk, field(syntax, "pattern"), of(term, parameter.type))


def _run(walk: Walk, function: Function) -> None:
    result = walk.value(function.body, function.returns)
    if result.type != NEVER:
        walk.add_return(result.term)


def _constant(walk: Walk, item: Global) -> None:
    walk.use(item.variable.type, item.syntax)
    value = walk.value(field(item.syntax, "value"), item.variable.type)
    walk.graph.store(item.variable, value.term, walk.graph.start)


def _inline(walk: Walk, function: Function, arguments: list[Value]) -> Term | None:
    """The result of a short function for these arguments in particular."""
    body = function.body
    if not walk.inlinable(body):
        return None
    if any(descendants(body, ITEMS)) or re.search(r"\bmut\b", text(body)):
        return None
    inner = new_walk(walk.program, function.context, walk.node)
    inner.inline_into(walk, function)

    _bind_parameters(inner, function, [each.term for each in arguments])
    _run(inner, function)
    return inner.result


def walk_bodies(program: Program) -> None:
    """Items inside bodies add to the lists while they are walked."""
    functions = constants = 0
    while functions < len(program.functions) or constants < len(program.globals):
        if constants < len(program.globals):
            item, constants = program.globals[constants], constants + 1
            _constant(new_walk(program, item.context, program.graph.contents(item.variable)), item)
        else:
            function, functions = program.functions[functions], functions + 1
            if function.body:
                _function(new_walk(program, function.context, function.node), function)
