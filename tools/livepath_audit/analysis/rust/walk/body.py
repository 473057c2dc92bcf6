"""Walking function bodies, and the values of constants and statics."""

import re
import weakref

from livepath_audit.analysis.facts import UNKNOWN, Node, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.flow import MOST_DEPTH
from livepath_audit.analysis.rust.model import Context, Function, Global, Type, Value
from livepath_audit.analysis.rust.program import Program
from livepath_audit.analysis.rust.walk.calls import Calls
from livepath_audit.analysis.rust.walk.control import Control
from livepath_audit.analysis.rust.walk.expressions import Expressions
from livepath_audit.analysis.rust.walk.library import Library
from livepath_audit.analysis.rust.walk.macros import Macros
from livepath_audit.analysis.rust.walk.paths import Paths
from livepath_audit.analysis.rust.walk.patterns import Patterns
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import NEVER, literal, of
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, parts, text
from livepath_audit.syntax.rust.items import ITEMS

# Unsafe ways to get a value without a constructor.
_CONJURES = re.compile(r"\b(?:transmute\w*|zeroed|assume_init\w*|from_raw\w*|as\s+\*|cast::)")


class Body:
    """Puts the parts of a walk together, and starts it on one function or constant."""

    def __init__(self, program: Program, context: Context, node: Node) -> None:
        # The audit runs with the garbage collector off, so the way back must not close a reference cycle.
        self.walk = walk = Walk(program, context, node, weakref.proxy(self))
        self.patterns, paths = Patterns(walk), Paths(walk)
        calls, control = Calls(walk, paths, Library(walk)), Control(walk, self.patterns)
        self.expressions = Expressions(walk, self.patterns, paths, calls, Macros(walk), control)

    def function(self, function: Function) -> None:
        walk = self.walk
        walk.body, walk.result, walk.returns = (function.syntax, function.result, function.returns)
        self._bind_parameters(function, [each.term for each in function.parameters])
        walk.use(function.returns, function.syntax)
        for each in parts(function.syntax):
            if each != function.body:
                walk.use_written(each)
        if _CONJURES.search(walk.code):
            for record in dict.fromkeys(walk.names.records_named_in(function.syntax, walk.context)):
                walk.assume_used([record] if record.kind != "trait" else [], function.syntax, "")
        self._run(function)

    def _bind_parameters(self, function: Function, given: list[Term]) -> None:
        written = [
            each for each in parts(field(function.syntax, "parameters")) if each.type.endswith("parameter")
        ]
        for syntax, parameter, term in zip(written, function.parameters, given, strict=False):
            self.walk.use(parameter.type, syntax)
            if parameter.name.isidentifier():
                self.walk.declare(
                    parameter.name,
                    parameter.type,
                    term,
                    fixed=self.walk.inlined and bool(terms.content_of(term)),
                )
            else:
                self.patterns.matches(field(syntax, "pattern"), of(term, parameter.type))

    def _run(self, function: Function) -> None:
        result = self.walk.value(function.body, function.returns)
        if result.type != NEVER:
            self.walk.add_return(result.term)

    def constant(self, item: Global) -> None:
        self.walk.use(item.variable.type, item.syntax)
        value = self.walk.value(field(item.syntax, "value"), item.variable.type)
        self.walk.graph.store(item.variable, value.term, self.walk.graph.start)

    def inline(self, function: Function, arguments: list[Value]) -> Term | None:
        body = function.body
        if not self.walk.inlinable(body):
            return None
        if any(descendants(body, ITEMS)) or re.search(r"\bmut\b", text(body)):
            return None
        inner = Body(self.walk.program, function.context, self.walk.node)
        inner.walk.inline_into(self.walk, function)
        inner.walk.body = function.syntax
        inner._bind_parameters(function, [each.term for each in arguments])
        inner._run(function)
        return inner.walk.result

    def expression(self, syntax: Syntax | None, expected: Type | None = None) -> Value:
        walk = self.walk
        if syntax is None:
            return of()
        if constant := literal(syntax):
            return constant
        if walk.depth > MOST_DEPTH or syntax.is_error:
            walk.mention(text(syntax), syntax)
            walk.add_return(UNKNOWN)
            return of()
        for child in syntax.children if syntax.has_error else ():
            if child.is_error:
                walk.mention(text(child), child)
        walk.depth += 1
        value = self.expressions.visit(syntax, expected)
        walk.depth -= 1
        return value


def walk_bodies(program: Program) -> None:
    """Items inside bodies add to the lists while they are walked."""
    functions = constants = 0
    while functions < len(program.functions) or constants < len(program.globals):
        if constants < len(program.globals):
            item, constants = program.globals[constants], constants + 1
            Body(program, item.context, program.graph.contents(item.variable)).constant(item)
        else:
            function, functions = program.functions[functions], functions + 1
            if function.body:
                Body(program, function.context, function.node).function(function)
