"""Assertions and cases that a test no longer has."""

from collections.abc import Iterator

from livepath_audit.analysis.since import cancel
from livepath_audit.review.change import Change
from livepath_audit.review.checks import Check
from livepath_audit.review.model import Hit, quoted
from livepath_audit.review.rules.relaxed.losses import CheckChanges, effective_checks, hit_within
from livepath_audit.review.shapes import skeleton
from livepath_audit.syntax.tree import LITERALS, Function, Node

_MOST_COMPARED = 20


def removed(change: Change, check_changes: CheckChanges) -> Iterator[Hit]:
    for pair in change.reviewed:
        old, new = pair.old, pair.new
        if old is None or not old.is_test_code or old.is_misread != new.is_misread:
            continue
        lost = [check for check in check_changes.lost[old] if not check_changes.has_moved(check)]
        yield from _broadened(lost, check_changes.gained[new], new)
        gained, lost = cancel(
            check_changes.gained[new], lost, lambda check: (check.holds, skeleton(check.claim))
        )
        lost = [check for check in lost if not check_changes.tests_removed_code(check.claim, old)]
        if weakened := _weakened(lost, gained, old, new):
            yield weakened
        elif lost and not _calls_new_checker(change, old, new):
            yield from _unreplaced(lost, gained, old, new)
        yield from _dropped_cases(old, new)


def _broadened(lost: list[Check], gained: list[Check], new: Function) -> Iterator[Hit]:
    """Reports a test that expected one exception and now accepts any."""
    expected = [
        [check for check in side if "raises" in check.statement.text.lower()] for side in (lost, gained)
    ]
    was, now = (
        [check for check in side if check.claim.names & {"Exception", "BaseException"}] for side in expected
    )
    if expected[0] and now and not was:
        statement = now[0].statement
        yield hit_within(
            new, statement.line, f"{new.name} now takes any exception, in {quoted(new, statement)}"
        )


def _weakened(lost: list[Check], gained: list[Check], old: Function, new: Function) -> Hit | None:
    """Reports an equality that became a check that the value merely exists, or is large enough."""
    loose = {
        subject.key: check for check in gained if check.holds and (subject := _loosely_checked(check.claim))
    }
    for was in lost:
        if was.holds and was.claim.matches("compare", "==") and was.claim.children[1].kind != "constant":
            now = loose.get(was.claim.children[0].key)
            if now:
                problem = f"{quoted(old, was.statement)} was weakened to {quoted(new, now.statement)}"
                return hit_within(new, now.statement.line, f"in {new.name}, {problem}")
    return None


def _loosely_checked(claim: Node) -> Node | None:
    if claim.kind != "compare":
        return claim.arguments[0] if claim.matches("call", "isinstance") and claim.arguments else claim
    subject, bound = claim.children
    is_loose = claim.text in ("!=", "is not") or (claim.text in (">", ">=") and bound.kind == "number")
    return subject if is_loose else None


def _calls_new_checker(change: Change, old: Function, new: Function) -> bool:
    """Whether the test uses a new helper or fixture, into which its assertions may have moved."""
    added = (new.names | set(new.parameters)) - old.names - set(old.parameters)
    helpers = (each for name in sorted(added) for each in change.index.named(name, new))
    return any(each.is_test_code and effective_checks(each) for each in helpers)


def _unreplaced(lost: list[Check], gained: list[Check], old: Function, new: Function) -> Iterator[Hit]:
    """Reports lost checks. Each new check may reword an old one, so only a net loss counts."""
    if any(_stands_for_many(check, old, new) for check in gained):
        return
    claims = [each.claim for each in gained[:_MOST_COMPARED]]
    left = [check for check in lost if not any(_covers(each, check.claim) for each in claims)]
    if (missing := len(left) - len(gained)) > 0:
        kept = {word for check in gained for word in _words(check.claim)}
        first = min(left, key=lambda check: len(_words(check.claim) & kept)).statement
        problem = f"{new.name} no longer asserts {quoted(old, first)}"
        problem += f", nor {missing - 1} more" if missing > 1 else ""
        yield hit_within(new, min(new.line + first.line - old.line, new.last), problem)


def _words(node: Node) -> set[str]:
    return {each.text for each in node.find("name", "member", *LITERALS)}


def _covers(now: Node, was: Node) -> bool:
    """Whether a new claim says all that the old one did, or compares the whole value that it looked into."""
    wholes = {each.key for each in now.children if each.dotted} if now.matches("compare", "==") else set()
    parts = (each.children[0] for each in was.find("member", "index"))
    sized = (argument for each in was.find("call") if each.text == "len" for argument in each.arguments)
    return _words(was) <= _words(now) or any(each.key in wholes for each in (*parts, *sized))


def _stands_for_many(check: Check, old: Function, new: Function) -> bool:
    """Whether one new check can replace several: in a new loop, with new parameters, or on a whole value."""
    is_repeated = check.statement.nearest("loop") and len(new.find("loop")) > len(old.find("loop"))
    is_whole = any(len(each.children) > 1 for each in check.claim.find("list", "each", "record"))
    is_compound = check.statement.kind == "call" or check.statement.text in ("raises", "warns")
    return bool(is_repeated or is_whole or is_compound or len(new.marks) > len(old.marks))


def _cases(test: Function) -> list[Node]:
    calls = (mark for mark in test.marks if mark.matches("call", "parametrize"))
    tables = [table for each in calls for table in each.arguments[1:2]]
    rows = [row for table in tables for row in (table.children if table.kind == "list" else [table])]
    return rows + [mark for mark in test.marks if mark.text.startswith(("case(", "case::", "test_case("))]


def _dropped_cases(old: Function, new: Function) -> Iterator[Hit]:
    now = _cases(new)
    added, dropped = cancel(now, _cases(old), lambda row: row.key)
    if now and dropped and not added and old.parameters == new.parameters:
        yield hit_within(new, new.first, f"{new.name} lost a case, at {quoted(old, dropped[0])}")
