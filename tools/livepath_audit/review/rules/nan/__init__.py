"""`nan-accepted`: a numeric check that a NaN gets through."""

from collections.abc import Iterator

from livepath_audit.review.change import Change
from livepath_audit.review.model import Fault, RuleResult, quoted
from livepath_audit.review.novelty import introduced
from livepath_audit.review.quantities import Quantities
from livepath_audit.review.rules.nan.comparisons import equates_nans, lets_nan_pass
from livepath_audit.review.rules.nan.folds import hides_nan
from livepath_audit.syntax.tree import Function


def check(change: Change) -> RuleResult:
    callers = [pair.new for pair in change.pairs]
    return RuleResult(len(change.reviewed), introduced(change, lambda function: _faults(function, callers)))


def _faults(function: Function, callers: list[Function]) -> Iterator[Fault]:
    values, test, lines = Quantities(function), function.file.idioms.is_finite, set()
    folds = {node for node in function.find("call", "if") if hides_nan(node, values, callers)}
    # One fix covers both a fold and the comparison of its result, so only the fold is reported.
    folded = {each for fold in folds for each in fold.walk()}
    for node in function.find("call", "if", "compare", "keyword"):
        if node.line in lines:
            continue
        if node in folds:
            problem = f"{quoted(function, node)} drops a NaN, so a check on its result passes"
            repair = f"Require {test} of each value before it is folded in; the result no longer shows it"
        elif lets_nan_pass(node, values) and folded.isdisjoint(values.backward_slice(node)):
            problem = f"the comparison in {quoted(function, node)} is false for NaN, so a NaN passes"
            repair = f"Fail unless the good case holds, as in `error <= limit`, or require {test} first"
        elif equates_nans(node, function):
            problem = f"{quoted(function, node)} takes two NaNs for a match"
            repair = f"Drop `{node.text}`, or assert where the NaNs are expected"
        else:
            continue
        lines.add(node.line)
        yield node, problem, repair
