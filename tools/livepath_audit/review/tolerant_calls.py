"""The calls that compare two values within a tolerance, and the tolerances that they are given."""

import re
from dataclasses import dataclass

from livepath_audit.review.quantities import names_error, names_limit, names_tolerance
from livepath_audit.review.values import words
from livepath_audit.syntax.assertions import NEAR
from livepath_audit.syntax.tree import Function, Node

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
