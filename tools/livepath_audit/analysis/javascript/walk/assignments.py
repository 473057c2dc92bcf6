"""Assignments, and the patterns that take values apart."""

from collections.abc import Callable, Iterator
from functools import partial

from livepath_audit.analysis.facts import UNKNOWN, Const
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    NOTHING,
    SOME_PRIMITIVE,
    UNDEFINED,
    Level,
    Value,
    fixed,
    primitive,
)
from livepath_audit.analysis.javascript.walk.expressions import Expressions
from livepath_audit.analysis.javascript.walk.state import Binding
from livepath_audit.analysis.native import terms
from livepath_audit.syntax.javascript.grammar import unwrapped
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, text

_NAMES = ("identifier", "shorthand_property_identifier_pattern")


def names_in(pattern: Syntax | None) -> Iterator[str]:
    """The variables that a pattern declares."""
    if pattern is not None and pattern.type in _NAMES:
        yield text(pattern)
    elif pattern is not None and pattern.type.endswith("pattern"):
        inner = field(pattern, "value") or field(pattern, "left")
        for each in [inner] if inner else parts(pattern):
            yield from names_in(each)


class Assignments(Expressions):
    def on_unary_expression(self, syntax: Syntax) -> Value:
        operator, argument = text(field(syntax, "operator")), field(syntax, "argument")
        if operator == "delete":
            self.assign_to(argument, NOTHING)
            return SOME_PRIMITIVE
        term = self.operand(argument).term
        if operator == "-" and isinstance(term, Const) and isinstance(term.value, int | float):
            return primitive(Const(-term.value))
        return (
            NOTHING if operator == "void" else primitive(terms.negate(term) if operator == "!" else UNKNOWN)
        )

    def on_update_expression(self, syntax: Syntax) -> Value:
        self.operand(field(syntax, "argument"))
        self.assign_to(field(syntax, "argument"), SOME_PRIMITIVE)
        return SOME_PRIMITIVE

    def on_assignment_expression(self, syntax: Syntax) -> Value:
        value = self.value(field(syntax, "right"))
        self.assign_to(field(syntax, "left"), value)
        return value

    def on_augmented_assignment_expression(self, syntax: Syntax) -> Value:
        target, operator = field(syntax, "left"), text(field(syntax, "operator"))
        old, new = self.operand(target), self.value(field(syntax, "right"))
        is_logical = operator in ("||=", "&&=", "??=")
        self.assign_to(target, new if is_logical else SOME_PRIMITIVE)
        return self.program.union([old, new], UNKNOWN) if is_logical else SOME_PRIMITIVE

    def assign_to(
        self, target: Syntax | None, value: Value, declare: Callable[[str], Binding] | None = None
    ) -> None:
        """`declare` is given where the names are constants, which get this value and no other."""
        if (node := unwrapped(target)) is None:
            return
        program, at, kind = self.program, self.at(node), node.type
        if kind in _NAMES and declare:
            self.initialise(declare(text(node)), value, node)
        elif kind in _NAMES:
            variable = self.named(text(node))
            program.assign(variable, value, at) if not variable.cell.is_fixed else program.escape(
                value, at, Level.KEPT
            )
        elif kind in ("member_expression", "subscript_expression"):
            source = field(node, "object")
            name = text(field(node, "property")) or self.key(field(node, "index"))[0]
            is_first = (
                self.place is self.node and text(source) == "this" and self.node.name.endswith(".constructor")
            )
            program.put(self.operand(source), name, value, at, is_first and self.depth < 5)
        elif kind in ("assignment_pattern", "object_assignment_pattern"):
            self.assign_to(field(node, "left"), self.with_default(value, field(node, "right")), declare)
        elif kind == "array_pattern":
            items = program.elements(value, at)
            for each in parts(node):
                is_rest = each.type == "rest_pattern"
                self.assign_to(first_part(each) if is_rest else each, value if is_rest else items, declare)
        elif kind == "object_pattern":
            for each in parts(node):
                self._take_property(each, value, declare)
        else:
            self.give_up(node)

    def _take_property(
        self, pattern: Syntax, source: Value, declare: Callable[[str], Binding] | None
    ) -> None:
        at = self.at(pattern)
        if pattern.type == "rest_pattern":
            rest = self.program.new_object("plain", at)
            self.program.watch(source, partial(self.program.inherit, rest, at=at))
            self.assign_to(first_part(pattern), fixed(rest), declare)
            return
        name = self.property_name(field(pattern, "key") or field(pattern, "left") or pattern)
        value = self.program.load_any(source, at) if name == ANY_KEY else self.program.load(source, name, at)
        self.assign_to(field(pattern, "value") or pattern, value, declare)

    def with_default(self, value: Value, default: Syntax | None) -> Value:
        if default is None:
            return value
        is_missing = terms.apply("==", value.term, UNDEFINED)
        with self.only_if(is_missing, default):
            other = self.value(default)
        return self.program.union([value, other], terms.choose(is_missing, other.term, value.term))
