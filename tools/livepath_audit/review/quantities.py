"""Recognising an error, a score and a tolerance, by how each is computed or by its name."""

import re
from enum import IntEnum

from livepath_audit.review.values import DataFlow, has_word, is_float, number
from livepath_audit.syntax.tree import Node, last_name

_ERRORS = re.compile(
    r"(?:max|abs|rel)?(?:err(?:or)?|diff(?:erence)?|dev(?:iation)?)s?|deltas?|residuals?|drift|discrepancy|loss"
    r"|n?r?mse|mae|kld?|divergence|ppl|perplexity|ulps?|worst"
)
_SCORES = re.compile(r"cos(?:ine)?|sim(?:ilarity)?|accuracy|p?snr|ssim|corr(?:elation)?|recall|agreement")
_TOLERANCES = re.compile(r"[ar]?tols?|(?:abs|rel)tol|tolerances?|eps(?:ilon)?")
_LIMITS = re.compile(r"limit|threshold|thresh|bound|ceiling|floor|budget|allowed|max|min")
_COUNTS = re.compile(r"len|length|size|count|num|abs_diff|(?:time)?stamp|time|now|seconds|secs|ms|line|width")
_INTEGER_TYPE = re.compile(r"\b(?:u?int\w*|long|short|unsigned|s?size_t|char|[iu](?:\d+|size)|Duration)\b")
_FLOAT_TYPE = re.compile(r"\b(?:float\w*|double|half|f16|f32|f64|Tensor)\b")
_FLOAT_CALL = re.compile(r"fabs[fl]?|fmax[fl]?|sqrtf?|float|double|norm|hypot|pow[if]|nan\w+")
_MAGNITUDE = re.compile(r"f?abs[fl]?|absolute|norm|vector_norm|hypot|square|pow[if]?")
# Calls that pass a numerical error on from their argument to their result.
_CARRIES = re.compile(
    r"(?:nan|a|f)?(?:max|mean|sum|median)[fl]?|maximum|MAX|max_element|max_by|nan_to_num|sqrtf?|float|double|f?abs[fl]?"
    r"|item|tolist|list|tuple|sorted|(?:as)?array|tensor|stack|cpu|numpy|detach|flatten|ravel|values|to|astype"
    r"|iter|into_iter|c?begin|cloned|copied|collect|unwrap(?:_or)?|expect|fold|reduce|accumulate|map|enumerate|from"
)
_MOST_FOLLOWED = 12
# A number this small is taken to be a tolerance.
_SMALL = 0.01


class Confidence(IntEnum):
    """Why an expression is taken to be a numerical error: for its name, or for how it is computed."""

    NONE = 0
    NAMED = 1
    # The magnitude of a difference.
    COMPUTED = 2


def names_error(name: str) -> bool:
    return has_word(_ERRORS, name) and not has_word(_COUNTS, name)


def names_tolerance(name: str) -> bool:
    return has_word(_TOLERANCES, name)


def names_limit(name: str) -> bool:
    return names_tolerance(name) or has_word(_LIMITS, name)


class Quantities(DataFlow):
    """Data flow, with tests for what sort of number an expression is."""

    def error(self, node: Node, seen: set[str] | None = None) -> Confidence:
        """How sure it is that an expression is a numerical error, that is, a distance between two values."""
        seen = set() if seen is None else seen
        if self._is_magnitude(node):
            return Confidence.COMPUTED
        if (helper := self.helper(node)) and helper.name not in seen and len(seen) < _MOST_FOLLOWED:
            seen.add(helper.name)
            if any(
                Quantities(helper).error(each, seen) is Confidence.COMPUTED for each in helper.find("return")
            ):
                return Confidence.COMPUTED
        named = node.kind in ("name", "member", "call") and names_error(node.text)
        inner = [self.error(each, seen) for each in self._carried(node, seen)]
        return max([Confidence.NAMED if named else Confidence.NONE, *inner])

    def _carried(self, node: Node, seen: set[str]) -> list[Node]:
        if name := node.dotted:
            given = [] if name in seen else self.assigned.get(name, [])
            seen.add(name)
            return given
        if node.kind == "call" and _CARRIES.fullmatch(node.text):
            return node.operands
        if node.kind in ("each", "index") or node.matches("binary", "/", "**"):
            return [node.children[0]]
        if node.kind in ("lambda", "block", "return", "assign"):
            return list(node.children[-1:])
        if node.kind == "if":
            return list(node.children[1:])
        return list(node.children) if node.kind == "list" or node.matches("binary", "*", "+") else []

    def _is_magnitude(self, node: Node) -> bool:
        if node.kind == "call" and _MAGNITUDE.fullmatch(node.text):
            return any(map(self._is_difference, node.operands[:2]))
        is_square = node.matches("binary", "*") and node.children[0].key == node.children[1].key
        return (is_square or node.matches("binary", "**")) and self._is_difference(node.children[0])

    def _is_difference(self, node: Node, depth: int = 0) -> bool:
        if node.matches("binary", "-") or node.matches("call", "sub", "subtract"):
            return True
        inner = node.children[:1] if node.kind == "index" or node.matches("binary", "/") else []
        is_carried = node.kind == "call" and _CARRIES.fullmatch(node.text)
        others = node.operands if is_carried else self.assigned.get(node.dotted, [])
        return depth < 4 and any(self._is_difference(each, depth + 1) for each in (*inner, *others))

    def is_score(self, node: Node) -> bool:
        """Whether an expression measures similarity, so that a smaller value is worse."""
        named = (each for each in self.backward_slice(node) if each.kind in ("name", "member"))
        return any(has_word(_SCORES, each.text) and last_name(each.text) != "cos" for each in named) or (
            node.matches("name", "cos")
        )

    def is_tolerance(self, node: Node) -> bool:
        is_small = 0 < (number(node) or 0) <= _SMALL
        return is_small or any(names_tolerance(each.text) for each in node.find("name", "member"))

    def is_floating(self, *nodes: Node) -> bool:
        """Whether anything shows that these are floating-point numbers."""
        for each in (each for node in nodes for each in self.backward_slice(node)):
            if is_float(each) or (each.kind == "call" and _FLOAT_CALL.fullmatch(each.text)):
                return True
            if each.kind == "name" and _FLOAT_TYPE.search(f"{each.text} {self._type(each)}"):
                return True
        return any(self.is_tolerance(node) for node in nodes) and not self.is_integral(*nodes)

    def is_integral(self, *nodes: Node) -> bool:
        """Whether they are declared as integers, or look like counts and times. An index does not count."""
        operands = [each for node in nodes for each in node.find("name", "member") if not _is_index(each)]
        return any(
            _INTEGER_TYPE.search(self._type(each)) or has_word(_COUNTS, each.text) for each in operands
        )

    def _type(self, node: Node) -> str:
        return self.function.types.get(node.text, "")


def _is_index(node: Node) -> bool:
    """Whether a node is a subscript or a loop variable, and so not one of the compared values."""
    for parent in node.ancestors():
        if (parent.kind == "index" and parent.children[0] is not node) or parent.kind == "generator":
            return True
        node = parent
    return False
