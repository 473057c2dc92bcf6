"""`relaxed-gate`, for an assertion, a case or a test that was removed."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from livepath_audit.languages.native.syntax import WORD
from livepath_audit.review.change import Change
from livepath_audit.review.checks import Check, checks_of, names_checker
from livepath_audit.review.model import Hit, Span, quoted
from livepath_audit.review.novelty import cancel
from livepath_audit.review.pairing import Pair
from livepath_audit.review.shapes import skeleton, variables
from livepath_audit.review.syntax.tree import LITERALS, MODULE, Function, Node
from livepath_audit.review.vacuity import why_idle
from livepath_audit.review.values import Flow

_MOST_NAMED = 3
_Held = tuple[Function, Check]


def removed(change: Change) -> Iterator[Hit]:
    removals = _Removals(change)
    yield from removals.tests()
    for pair in change.reviewed:
        if pair.old and pair.old.is_test_code and not pair.old.is_misread:
            yield from removals.assertions(pair.old, pair)
            yield from _cases(pair.old, pair.new)


def _live_checks(function: Function) -> list[Check]:
    """Those that can fail, with the calls of helpers that check."""
    flow = Flow(function)
    found = [
        check
        for check in checks_of(function)
        if function.is_test or check.statement.kind == "assert" or names_checker(function.short_name)
    ]
    for node in function.find("call"):
        helper = function.file.by_short_name.get(node.text)
        is_checker = names_checker(node.text) or (helper and helper.is_test_code and helper.find("assert"))
        if is_checker and node.parent and node.parent.kind == "block" and node.text != "expect":
            found.append(Check(node, node))
    return [check for check in found if not why_idle(check, flow)]


def _words(node: Node) -> set[str]:
    return {each.text for each in node.find("name", "member", *LITERALS)}


def _is_weaker(now: Check, was: Check) -> bool:
    """An equality gave way to a check that the same thing is merely there, or large enough."""
    if not (was.holds and now.holds and was.claim.matches("compare", "==")):
        return False
    claim = now.claim
    if claim.kind == "compare":
        is_loose = claim.text in ("!=", "is not") or (
            claim.text in (">", ">=", "<=") and claim.children[1].kind == "number"
        )
        subject = claim.children[0] if is_loose else None
    else:
        subject = claim.arguments[0] if claim.matches("call", "isinstance") and claim.arguments else claim
    expected = was.claim.children[1]
    is_truth = subject is claim and expected.kind == "constant"
    return subject is not None and subject.key == was.claim.children[0].key and not is_truth


class _Removals:
    def __init__(self, change: Change) -> None:
        self._change = change
        # The checks that each function lost and gained. One that only moved is in neither.
        lost = [(each, check) for each in change.removed if each.is_test_code for check in _live_checks(each)]
        gained: list[_Held] = []
        for pair in change.edited:
            if pair.new.is_test_code or (pair.old and pair.old.is_test_code):
                now = [(pair.new, check) for check in _live_checks(pair.new)]
                before = [(pair.old, check) for check in _live_checks(pair.old)] if pair.old else []
                now, before = cancel(now, before, lambda each: each[1].key)
                lost, gained = lost + before, gained + now
        self._new_keys = {check.key for _, check in gained}
        self._lost: dict[Function, list[Check]] = defaultdict(list)
        self._gained: dict[Function, list[Check]] = defaultdict(list)
        for side, held in ((self._lost, lost), (self._gained, gained)):
            for function, check in held:
                side[function].append(check)

    @cached_property
    def _vanished(self) -> set[str]:
        """The words that the change took out of the product. A check on one of them went with it."""
        sides: tuple[set[str], set[str]] = (set(), set())
        for file in self._change.files:
            for side, source in zip(sides, (file.old, file.new), strict=True):
                for function in source.functions if source else ():
                    if not function.is_test_code:
                        texts = (each.text for each in function.find("member", "string", "class", "keyword"))
                        side.update(function.name.split("."), texts, function.defaults)
                        side.update(function.names if function.name == MODULE else ())
        gone = sides[0] - sides[1]
        return {name for name in gone if len(name) > 2 and not self._change.index.defines(name)}

    def _went_with_its_subject(self, node: Node, function: Function) -> bool:
        mentioned = {
            word for each in Flow(function).behind(node) for word in (each.text, *each.text.split("::"))
        }
        return not self._vanished.isdisjoint(mentioned - variables(function))

    def assertions(self, old: Function, pair: Pair) -> Iterator[Hit]:
        new, gained = pair.new, self._gained[pair.new]
        lost = [check for check in self._lost[old] if check.key not in self._new_keys]
        gained, lost = cancel(gained, lost, lambda check: (check.holds, skeleton(check.claim)))
        for was in lost:
            if now := next((each for each in gained if _is_weaker(each, was)), None):
                problem = (
                    f"{quoted(old, was.statement)} in {new.name} was weakened to {quoted(new, now.statement)}"
                )
                yield _within(new, now.statement.line, problem, "Restore it")
                return
        if (
            not lost
            or any(_stands_for_many(check, old, new) for check in gained)
            or self._calls_new_checker(old, new)
        ):
            return
        merged = [_words(check.claim) for check in gained]
        lost = [check for check in lost if not any(_words(check.claim) <= words for words in merged)]
        lost = [check for check in lost if not self._went_with_its_subject(check.claim, old)]
        if len(lost) > len(gained):
            first = min(
                lost, key=lambda check: max((len(_words(check.claim) & w) for w in merged), default=0)
            )
            more = len(lost) - len(gained) - 1
            problem = f"the assertion {quoted(old, first.statement)}{f' and {more} more' if more else ''}"
            line = min(new.line + first.statement.line - old.line, new.last)
            yield _within(
                new, line, f"{problem} no longer check{'' if more else 's'} {new.name}", "Restore it"
            )

    def _calls_new_checker(self, old: Function, new: Function) -> bool:
        """The assertions may have moved into a helper or a fixture."""
        added = (new.names | set(new.parameters)) - old.names - set(old.parameters)
        helpers = (each for name in sorted(added) for each in self._change.index.named(name, new))
        return any(each.is_test_code and _live_checks(each) for each in helpers)

    def tests(self) -> Iterator[Hit]:
        change, gone = self._change, defaultdict(list)
        for test in change.removed:
            if test.is_test and change.is_own(test.file.path) and not self._is_accounted_for(test):
                gone[test.file.path].append(test)
        for pair in change.pairs:
            if pair.old and pair.old.is_test and not pair.new.is_test and not self._is_called(pair.new):
                problem = f"the test {pair.old.name} is no longer collected"
                yield _within(pair.new, pair.new.line, problem, "Restore its name, place or attribute")
        files = {file.path: file for file in change.files}
        for path, tests in gone.items():
            names, source = [test.short_name for test in tests], files[path].new
            more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
            listed = ", ".join(test.name for test in tests[:_MOST_NAMED]) + more
            problem = f"the tests {listed} were removed" if names[1:] else f"the test {listed} was removed"
            length = len(source.text.rstrip().split("\n")) if source else 1
            line = min(tests[0].first, length)
            hit = Hit(
                path, line, problem, "Restore what still applies", tests[0].name, [Span(path, line, line)]
            )
            hit.subjects = (*names, path.rpartition("/")[2])
            hit.waivable_anywhere = True
            yield hit

    def _is_called(self, helper: Function) -> bool:
        return any(pair.new.is_test and helper.short_name in pair.new.names for pair in self._change.edited)

    def _is_accounted_for(self, test: Function) -> bool:
        """Its subject went too, it could not fail, or other tests took over its checks."""
        now = next((file.new for file in self._change.files if file.path == test.file.path), None)
        if now and now.module.is_misread and set(WORD.findall(test.name)) <= set(WORD.findall(now.text)):
            return True
        if not self._lost[test] and any(checks_of(test)):
            return True
        if self._went_with_its_subject(test.body, test) or self._has_twin(test):
            return True
        if self._lost[test] and all(check.key in self._new_keys for check in self._lost[test]):
            return True
        own = {each.text for each in test.find("call", *LITERALS)}
        return any(len(own & words) >= 0.8 * len(own) for words in self._new_words)

    def _has_twin(self, test: Function) -> bool:
        return any(each.is_test and each.key == test.key for each in self._change.index.shaped_like(test))

    @cached_property
    def _new_words(self) -> list[set[str]]:
        """The calls and literals of each test that was added or grew, with those of its file's tables."""
        found = []
        for pair in self._change.edited:
            if pair.new.is_test and (pair.old is None or _size(pair.new) > _size(pair.old)):
                roots = (pair.new.body, *pair.new.marks, pair.new.file.module.body)
                texts = [each.text for root in roots for each in root.find("call", "attribute", *LITERALS)]
                found.append({*texts, *(word for mark in pair.new.marks for word in WORD.findall(mark.text))})
        return found


def _size(test: Function) -> int:
    return len(test.nodes) + sum(len(list(mark.walk())) for mark in test.marks)


def _stands_for_many(check: Check, old: Function, new: Function) -> bool:
    """One new check can replace several: in a loop, under new parameters, or over a whole value."""
    in_loop = any(each.kind == "loop" for each in check.statement.ancestors()) and len(
        new.find("loop")
    ) > len(old.find("loop"))
    is_whole = any(len(each.children) > 1 for each in check.claim.find("list", "each", "record"))
    return in_loop or is_whole or len(new.marks) > len(old.marks) or check.statement.kind == "call"


def _rows(test: Function) -> list[Node]:
    tables = (
        mark.arguments[1] for mark in test.marks if mark.matches("call", "parametrize") and mark.arguments[1:]
    )
    rows = [row for table in tables for row in (table.children if table.kind == "list" else [table])]
    return rows + [mark for mark in test.marks if mark.text.startswith(("case(", "case::", "test_case("))]


def _cases(old: Function, new: Function) -> Iterator[Hit]:
    now = _rows(new)
    added, dropped = cancel(now, _rows(old), lambda row: row.key)
    if now and dropped and not added and old.parameters == new.parameters:
        problem = f"the case {quoted(old, dropped[0])} of {new.name} was removed"
        yield _within(new, new.first, problem, "Restore it")


def _within(function: Function, line: int, problem: str, repair: str) -> Hit:
    """What is gone has no line, so its reason may stand anywhere in the function."""
    path = function.file.path
    span = Span(path, function.first, function.last + 1)
    return Hit(path, line, problem, repair, function.name, [span], subjects=(function.short_name,))
