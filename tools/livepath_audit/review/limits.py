"""Finds the tolerances, floors and ceilings in a function's checks."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from livepath_audit.review.checks import fails_when
from livepath_audit.review.quantities import Quantities, names_error, names_limit, names_tolerance
from livepath_audit.review.shapes import skeleton
from livepath_audit.review.values import is_float, number, words
from livepath_audit.syntax.assertions import NEAR
from livepath_audit.syntax.tree import ORDERINGS, Function, Node, last_name

ABSOLUTE, RELATIVE = "absolute", "relative"
_SLOTS = {
    **dict.fromkeys(("atol", "abs", "abs_tol", "delta", "epsilon", "margin", "places", "decimal"), ABSOLUTE),
    **dict.fromkeys(("rtol", "rel", "rel_tol", "max_relative", "significant"), RELATIVE),
    **dict.fromkeys(("max_ulps", "maxulp", "nulp", "ulps"), "ulps"),
}
# The parameters that follow the values, in order, with their defaults.
_SIGNATURES: dict[str, dict[str, float]] = {
    "allclose": {"rtol": 1e-5, "atol": 1e-8},
    "isclose": {"rtol": 1e-5, "atol": 1e-8},
    "math.isclose": {"rel_tol": 1e-9, "abs_tol": 0},
    "assert_allclose": {"rtol": 1e-7, "atol": 0},
    "testing.assert_close": {"rtol": 1.3e-6, "atol": 1e-5},
    "assertAlmostEqual": {"places": 7},
    "assert_almost_equal": {"decimal": 7},
    "assert_array_almost_equal": {"decimal": 6},
    "assert_approx_equal": {"significant": 7},
    "assert_abs_diff_eq!": {"epsilon": 1.2e-7},
    "assert_relative_eq!": {"epsilon": 1.2e-7, "max_relative": 1.2e-7},
    # Its default is relative, which for a value near 1 allows as much as this absolute one.
    "approx": {"rel": 1e-6, "abs": 1e-6},
    "Approx": {"epsilon": 1.2e-5, "margin": 0},
}
_APPROXIMATE = re.compile(rf"{NEAR}|(?:all|is)?close|approx|almost|within|similar")
_MATCHER = re.compile(r"Within\w+|\w+Near")
# A constant's value, and the code that holds it.
Constants = Mapping[str, tuple[Node, Function]]
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
}
_MOST_DEPTH = 8
_MACHINE_EPSILON = re.compile(
    r"(?:f32|f64)\.EPSILON|(?:FLT|DBL)_EPSILON|(?:numeric_limits|float_info)\.epsilon"
)
_EXACT = re.compile(r"(?:array_)?equal|\w+_(?:FLOAT|DOUBLE)_EQ")
_UPPER = re.compile(r"max|maximum|ceiling|budget|limit|upper|allowed|bound|slack")
_LOWER = re.compile(r"min|minimum|floor|lower|least|required")


@dataclass(slots=True)
class Tolerance:
    parameter: str
    # An argument, or the default that the call leaves in force.
    value: Node | float

    @property
    def slot(self) -> str:
        return _SLOTS.get(self.parameter, ABSOLUTE)

    @property
    def is_in_digits(self) -> bool:
        return self.parameter in ("places", "decimal", "significant")


def compared_by(call: Node) -> list[Node]:
    """The values that a call compares."""
    if call.text.lower() == "approx":
        outer = call.nearest("compare")
        return [
            *(each for each in (outer.children if outer else ()) if call not in each.walk()),
            *call.arguments[:1],
        ]
    return call.arguments[: 1 if _MATCHER.fullmatch(call.text) else 2]


def tolerances_of(call: Node, helper: Function | None) -> list[Tolerance]:
    """The tolerances of a call. `helper` is the called function, if the project defines it."""
    names = (".".join(call.children[0].dotted.split(".")[-2:]), call.text)
    defaults = {} if helper else next((_SIGNATURES[name] for name in names if name in _SIGNATURES), {})
    is_approximate = bool(defaults) or any(map(_APPROXIMATE.fullmatch, words(call.text)))
    if not (is_approximate or helper or call.nearest("assert")):
        return []
    given = _bound(call, helper) if helper else _given(call, defaults, is_approximate)
    if call.text == "approx" and given:
        defaults = dict.fromkeys(defaults, 0)  # Naming one of its tolerances turns the other off.
    chosen = [Tolerance(*each) for each in given.items() if _is_tolerance(each[0], is_approximate)]
    every = [*(Tolerance(*each) for each in defaults.items()), *chosen]
    return list({each.slot: each for each in every}.values())


def _is_tolerance(parameter: str, is_approximate: bool) -> bool:
    # Many neural network layers take an `eps`, which is not a tolerance.
    is_named = (names_tolerance(parameter) and parameter != "eps") or (
        names_error(parameter) and names_limit(parameter)
    )
    return is_named or (is_approximate and parameter in (*_SLOTS, "eps"))


def _bound(call: Node, helper: Function) -> dict[str, Node]:
    positional = [name for name in helper.parameters if name not in ("self", "cls")]
    return helper.defaults | dict(zip(positional, call.arguments, strict=False)) | call.keywords


def _given(call: Node, defaults: dict[str, float], is_approximate: bool) -> dict[str, Node]:
    extra = call.arguments[1 if call.text.lower() == "approx" or _MATCHER.fullmatch(call.text) else 2 :]
    given = dict(zip(defaults, extra, strict=False)) | call.keywords
    if is_approximate and not defaults and not given and extra:
        given["rtol" if "rel" in words(call.text) else "atol"] = extra[0]
    # Catch2 and doctest chain theirs, as in `Approx(1).margin(0.1)`.
    while call.parent and call.parent.matches("member", "epsilon", "margin") and call.parent.parent:
        call = call.parent.parent
        given |= dict(zip([call.text], call.arguments, strict=False))
    return given


@dataclass(slots=True)
class Amount:
    """The numeric value of a limit. Each unknown counts as 1, which is enough to tell whether it grew."""

    value: float = 1.0
    literals: list[tuple[Node, Function]] = field(default_factory=list)
    unknowns: list[str] = field(default_factory=list)

    def in_digits(self) -> "Amount":
        """The tolerance that this many decimal places allow."""
        return Amount(10.0 ** -max(-300, min(300, self.value)), self.literals, self.unknowns)


@dataclass(slots=True)
class Limit:
    """One bound that a check puts on a value."""

    node: Node
    # What is compared.
    subject: list[Node]
    slot: str
    is_upper: bool
    amount: Amount
    is_tolerance: bool = True

    @property
    def sort(self) -> tuple[str, bool, int]:
        return self.slot, self.is_upper, len(self.amount.unknowns)

    @property
    def key(self) -> tuple[object, ...]:
        return *self.sort, *sorted(each.key for each in self.subject), *self.amount.unknowns

    @property
    def shape(self) -> tuple[object, ...]:
        return *self.sort, *sorted(map(skeleton, self.subject))


def is_upper_by_name(name: str) -> bool | None:
    """Whether a constant of this name is a ceiling or a floor. None if the name does not say."""
    if any(map(_LOWER.fullmatch, words(name))):
        return False
    return True if names_tolerance(name) or any(map(_UPPER.fullmatch, words(name))) else None


def constants_of(module: Function) -> dict[str, tuple[Node, Function]]:
    assignments = (
        node for node in module.find("assign") if node.text == "=" and node.children[0].kind == "name"
    )
    return {last_name(node.children[0].text): (node.children[-1], module) for node in assignments}


def names_used_as_limits(function: Function) -> dict[str, bool]:
    """The named constants that a function uses as limits, and whether each is an upper limit."""
    return {
        name: limit.is_upper
        for limit in Limits(function, {}).all()
        for name in limit.amount.unknowns
        if len(limit.amount.unknowns) == 1 and (name.isupper() or re.match("k[A-Z]", name))
    }


class Limits:
    """Reads the limits of one function."""

    def __init__(self, function: Function, constants: Constants) -> None:
        self._function, self._constants = function, constants
        self._values = Quantities(function)

    def all(self) -> Iterator[Limit]:
        for node in self._function.find("compare", "call"):
            if node.kind == "call":
                yield from self._of_call(node)
            elif node.matches("compare", "==") and fails_when(node, self._values) is False:
                yield from self._of_equality(node)
            elif node.text in ORDERINGS:
                yield from self._of_comparison(node)

    def amount(self, node: Node, holder: Function | None = None, depth: int = 0) -> Amount:
        holder = holder or self._function
        if (value := number(node)) is not None:
            return Amount(value, [(node, holder)])
        if _MACHINE_EPSILON.search((node.children[0] if node.kind == "call" else node).dotted):
            return Amount(1.2e-7, [(node, holder)])
        if depth < _MOST_DEPTH and node.dotted and (found := self._definition(node, holder)):
            resolved = self.amount(*found, depth + 1)
            if resolved.literals:
                return resolved
        if depth < _MOST_DEPTH and node.kind == "binary" and node.text in _ARITHMETIC:
            left, right = (self.amount(each, holder, depth + 1) for each in node.children)
            try:
                value = float(_ARITHMETIC[node.text](left.value, right.value))
                return Amount(value, left.literals + right.literals, left.unknowns + right.unknowns)
            except (ArithmeticError, TypeError):
                return Amount(unknowns=[node.key])
        return Amount(unknowns=[last_name(node.text) if node.dotted else node.key])

    def _definition(self, node: Node, holder: Function) -> tuple[Node, Function] | None:
        if holder is self._function and (
            node.dotted in self._values.assigned or node.dotted in holder.parameters
        ):
            value = self._values.only_value(node) or holder.defaults.get(node.dotted)
            return (value, holder) if value else None
        return self._constants.get(last_name(node.text))

    def _of_equality(self, node: Node) -> Iterator[Limit]:
        rounded = [each for each in node.children if each.matches("call", "round") and each.arguments[1:]]
        for each in rounded[:1]:
            yield Limit(node, each.arguments[:1], ABSOLUTE, True, self.amount(each.arguments[1]).in_digits())
        if not rounded:
            yield from _exact(node, list(node.children))

    def _of_comparison(self, node: Node) -> Iterator[Limit]:
        values = self._values
        if (failing := fails_when(node, values)) is None:
            return
        amounts = [self.amount(each) for each in node.children]

        def fitness(side: int) -> tuple[bool, ...]:
            limit, amount = node.children[side], amounts[side]
            is_factor = limit.matches("binary", "*", "/") and bool(amount.literals)
            is_measure = bool(values.error(limit)) and is_upper_by_name(limit.text) is None
            return not amount.unknowns, values.is_tolerance(limit), not is_measure, is_factor, side == 1

        side = max((0, 1), key=fitness)
        limit, subject = node.children[side], node.children[1 - side]
        is_tolerance = bool(values.error(subject)) or values.is_tolerance(limit) or values.is_score(subject)
        is_tolerance &= values.is_floating(node) or any(is_float(each) for each, _ in amounts[side].literals)
        # A plain variable on that side is more often an input of the test than its limit.
        is_input = bool(limit.dotted) and limit.text.islower() and not names_limit(limit.text)
        if is_tolerance or not is_input:
            is_upper = (("<" in node.text) == (side == 1)) != failing
            yield Limit(node, _operands(subject), ABSOLUTE, is_upper, amounts[side], is_tolerance)

    def _of_call(self, node: Node) -> Iterator[Limit]:
        if _EXACT.fullmatch(node.text):
            yield from _exact(node, node.arguments[:2])
        for tolerance in tolerances_of(node, self._values.helper(node)):
            value = tolerance.value
            amount = self.amount(value) if isinstance(value, Node) else Amount(value)
            amount = amount.in_digits() if tolerance.is_in_digits else amount
            yield Limit(node, compared_by(node), tolerance.slot, True, amount)


def _exact(node: Node, operands: list[Node]) -> Iterator[Limit]:
    if not any(each.text.lower() == "approx" for operand in operands for each in operand.find("call")):
        yield from (Limit(node, operands, slot, True, Amount(0), False) for slot in (ABSOLUTE, RELATIVE))


def _operands(measure: Node) -> list[Node]:
    """`abs(a - b)` compares `a` with `b`."""
    inner = (
        next(iter(measure.arguments), measure.receiver) if measure.matches("call", "abs", "fabs") else None
    )
    return list(inner.children) if inner and inner.matches("binary", "-") else [measure]
