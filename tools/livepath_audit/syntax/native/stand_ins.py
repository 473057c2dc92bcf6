"""What takes the place of a deleted call whose value is used.

The program should go on as if the feature were absent. So a refusal's condition lets everything through, a
value passes through from an input of the same type, and otherwise it is the default of its type. Types are
unknown here, so each possibility is a variant, and the first that builds is the one that fits.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from livepath_audit.syntax.native.mutants import (
    NO_DEFAULT,
    CallSite,
    Edit,
    Templates,
    Tree,
    Variant,
    with_value,
    wrap,
)
from livepath_audit.syntax.native.nodes import BLOCKS, Syntax, field, parts, text, walk
from livepath_audit.syntax.rewrites import StandIn, grants

IFS = ("if_statement", "if_expression")
_BRACKETS = ("parenthesized_expression", "condition_clause")
_LITERAL = re.compile(
    r".*literal|true|false|null|nullptr|nil|undefined|number|string|self|this|arrow_function"
    r"|(?:closure|lambda|function)_expression"
)
_METHODS = ("field_expression", "member_expression", "selector_expression")
_BINDINGS = (
    *("let_declaration", "init_declarator", "assignment_expression", "variable_declarator"),
    *("short_var_declaration", "assignment_statement"),
)
_MOST_INPUTS = 3


class Passing(NamedTuple):
    """The truth of a guard's condition that lets everything through."""

    truth: bool
    # The guard returns early with an ordinary result, so it may as well be the feature itself as a refusal.
    is_shortcut: bool = False


class Operand(NamedTuple):
    """An operand of a guard's condition, with the truth of it that lets everything through."""

    node: Syntax
    passing: Passing
    condition: Syntax


def operator(node: Syntax) -> str:
    if node.type == "unary_expression":
        return text(node.child(0))
    return text(field(node, "operator"))


class StandIns:
    def __init__(self, templates: Templates, passing: Callable[[Tree, Syntax], Passing | None]) -> None:
        """`passing` is asked about whole expressions, and answers for those that are a guard's condition."""
        self._templates, self._passing = templates, passing

    def of(self, call: CallSite, callee: str) -> list[Variant]:
        """The ways to delete a call, best first."""
        tree, templates = call.tree, self._templates
        if call.statement:
            return [Variant([wrap(tree, *call.statement.byte_range, templates.statement, templates)])]
        inputs = _inputs(call)
        operand = self._operand(tree, call.node)
        if operand and _decides(call.node, operand.node):
            return self._let_through(tree, operand, operand.node == call.node, grants(callee))

        uses = _uses(call.node)
        tests = [found for use in uses if (found := self._operand(tree, use))]
        overruled = [self._overruled(tree, each.node, each.passing.truth) for each in tests]
        guards = [each.condition.parent for each in tests]
        is_verdict = bool(tests) and all(any(_holds(guard, use) for guard in guards) for use in uses)

        def value(code: str, kind: StandIn, is_rival: bool = False) -> Variant:
            template = with_value(templates.choice(call.node), code)
            more = overruled if kind == "neutral" else []
            return Variant([wrap(tree, call.start, call.end, template, templates), *more], "", kind, is_rival)

        code = tree.code(call.node)
        target = text(field(call.node.parent, "left") or field(call.node.parent, "pattern"))
        variants = [value(target, "exact")] if target in inputs else []
        if not is_verdict or uses == [call.node]:
            for each in inputs[:_MOST_INPUTS]:
                variants += [
                    value(passed, "argument") if templates.checks_types else value(passed, "neutral", True)
                    for passed in templates.passed(call.node, code, each)
                ]
        if grants(callee):
            variants += [value(each, "neutral") for each in templates.passed(call.node, code, "true")[:1]]
        # A discount has the type of the price that it is computed from, and its absence is zero.
        operators = {_arithmetic(use) for use in uses}
        if "*" in operators:
            variants += [value(each, "neutral", True) for each in templates.ones(code)]
        variants += [value(each, "neutral", "+" in operators) for each in templates.defaults(call.node, code)]
        variants += [value(each, "unknown") for each in inputs[:1] if templates.converts]
        trap = wrap(tree, call.start, call.end, templates.trap, templates)
        return [*variants, Variant([trap], NO_DEFAULT, "trap")]

    def _let_through(self, tree: Tree, operand: Operand, is_bare: bool, is_granting: bool) -> list[Variant]:
        truth, is_shortcut = operand.passing.truth, operand.passing.is_shortcut and is_bare
        variants = [Variant([self._overruled(tree, operand.node, truth or (is_shortcut and is_granting))])]
        if is_shortcut and truth and not is_granting:
            variants.append(Variant([self._overruled(tree, operand.node, False)], "", "neutral", True))
        return variants

    def _overruled(self, tree: Tree, operand: Syntax, truth: bool) -> Edit:
        template = self._templates.forced(operand, truth, evaluated=False)
        return wrap(tree, *operand.byte_range, template, self._templates)

    def _operand(self, tree: Tree, node: Syntax) -> Operand | None:
        """The operand of a guard's condition that holds the node, if there is one."""
        operand, top, is_negated = node, node, False
        while True:
            if passing := self._passing(tree, top):
                has_binding = any(walk(operand, ("assignment_expression", "let_condition", "declaration")))
                truth = passing._replace(truth=passing.truth != is_negated)
                return None if has_binding else Operand(operand, truth, top)
            if (parent := top.parent) is None or parent.type in BLOCKS or parent.type in IFS:
                return None
            if operator(parent) in ("!", "not"):
                is_negated = not is_negated
            elif parent.type not in _BRACKETS and operator(parent) not in ("&&", "||", "and", "or"):
                operand, is_negated = parent, False
            top = parent


def _decides(call: Syntax, operand: Syntax) -> bool:
    """Whether the operand is the call, a comparison of it, or a question to it such as `is_err()`."""
    return not any(each.type in ("arguments", "argument_list") for each in _between(call, operand))


def _between(inner: Syntax, outer: Syntax) -> Iterator[Syntax]:
    while inner != outer and inner.parent:
        yield (inner := inner.parent)


def _holds(outer: Syntax | None, inner: Syntax) -> bool:
    return outer is not None and outer.start_byte <= inner.start_byte and inner.end_byte <= outer.end_byte


def _inputs(call: CallSite) -> list[str]:
    """The receiver and the arguments that could be passed through. A literal is an option, and no input."""
    callee = field(call.node, "function")
    receiver = parts(callee)[0] if callee is not None and callee.type in _METHODS else None
    given = (receiver, *parts(field(call.node, "arguments")))
    return [call.tree.code(each) for each in given if each and not _LITERAL.fullmatch(each.type)]


def _uses(call: Syntax) -> list[Syntax]:
    """The later mentions of the variable that gets the value, or else the call itself."""
    holder = call.parent
    while holder and holder.type in ("try_expression", "await_expression", "expression_list"):
        holder = holder.parent
    if holder is None or holder.type not in _BINDINGS:
        return [call]
    name = next(
        filter(None, (field(holder, each) for each in ("pattern", "declarator", "left", "name"))), None
    )
    while holder.parent and holder.parent.type not in BLOCKS:
        holder = holder.parent
    wanted = re.findall(r"\w+", text(name))[-1:]
    if name and name.type == "expression_list":  # Go's `err` and `ok` are soon given other values.
        wanted = [each for each in map(text, parts(name)[:1]) if not re.fullmatch(r"(?i)_|ok|\w*err", each)]
    later = (each for each in parts(holder.parent) if each.start_byte >= holder.end_byte)
    return [found for each in later for found in walk(each, ("identifier",)) if [text(found)] == wanted]


def _arithmetic(use: Syntax) -> str:
    """`*` for a factor, `+` for a term of a sum of numbers, and otherwise empty."""
    parent = use.parent
    sign = operator(parent).removesuffix("=") if parent and parent.type != "unary_expression" else ""
    if sign == "*" and parent and parent.type != "pointer_expression":
        return "*"
    return "+" if sign == "-" or (sign == "+" and '"' not in text(parent)) else ""
