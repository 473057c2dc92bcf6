"""`complexity`: a function whose cyclomatic complexity jumped, or grew while already high."""

from livepath_audit.review.change import Change
from livepath_audit.review.model import RuleResult, hit_on
from livepath_audit.syntax.tree import MODULE, Function, Node

_JUMP, _HIGH = 5, 15


def complexity(function: Function) -> int:
    """One, and one more for each branch, loop, handler, further arm of a match, and `and` or `or`."""
    total = 1 + len(function.find("if", "loop", "handler"))
    total += sum(len(each.children) - 1 for each in function.find("logic", "generator"))
    for match in function.find("match"):
        cases = [each for each in match.children if each.kind == "case"]
        has_default = function.file.idioms.has_result_types or any(map(_is_default, cases))
        total += max(0, len(cases) - has_default)
    return total


def _is_default(case: Node) -> bool:
    pattern = case.children[0]
    return pattern.text in ("_", "MatchAs") and not pattern.children


def check(change: Change) -> RuleResult:
    pairs = [pair for pair in change.reviewed if pair.new.name != MODULE]
    hits = []
    for pair in pairs:
        now, before = complexity(pair.new), complexity(pair.old) if pair.old else None
        has_jumped = before is not None and now - before >= _JUMP
        if has_jumped or now > _HIGH:
            growth = f"rose from {before} to {now}" if before else f"is {now}, which is past {_HIGH}"
            hit = hit_on(
                pair.new, f"the complexity of {pair.new.name} {growth}", "Split it by what each part decides"
            )
            hit.is_new = now > (before or 0)
            hits.append(hit)
    return RuleResult(len(pairs), hits)
