"""`test-cannot-fail`: a new test that passes whatever the code computes."""

import re

from livepath_audit.review.change import Change
from livepath_audit.review.checks import checks_of, names_checker
from livepath_audit.review.index import Index
from livepath_audit.review.mocks import tests_only_mocks
from livepath_audit.review.model import RuleResult, Span, hit_on, quoted
from livepath_audit.review.vacuity import why_failure_is_ignored, why_it_cannot_fail
from livepath_audit.review.values import DataFlow, words
from livepath_audit.syntax.comments import find_comments
from livepath_audit.syntax.tree import Function, Node

# A test that says it is about not crashing has no need of an assertion.
_NO_CRASH = re.compile(
    r"\b(?:not?|never|without|\w+n ?t)\b.{0,24}\b"
    r"(?:crash|rais|throw|panic|hang|leak|deadlock|warn|exception|overflow|abort|segfault|blow)"
    r"|\bcompil|\bsanitizer|\b[at]san\b"
)
_NAMED_FOR_RUNNING = re.compile(
    r"\b(?:accepts|allows|tolerates|survives|import|fuzz|bench|not? (?:fail|error))"
)
_EXPECTS_NO_PASS = re.compile(r"should_panic|skip(?![iI]f|Unless)|ignore|xfail|raises|expectedFailure")
_RAISES = re.compile(
    r"unwrap(?:_err)?|expect(?:_err)?|raise_for_status|check_(?:call|output|returncode)|\w*match_\w*lines?"
    r"|fnmatch\w*|snapshot\w*|benchmark|success|failure|skip(?:Test)?|GTEST_SKIP"
)
_HARMLESS_MACROS = re.compile(r"(?:e?print(?:ln)?|dbg|vec|format|matches)!|SUCCEED|INFO|CAPTURE|SECTION|WARN")
_MOST_DEPTH = 4
_REPAIR = "Assert on what the code under test returns or does"


def check(change: Change) -> RuleResult:
    tests = [pair for pair in change.reviewed if _is_test(pair.new) and not pair.new.is_misread]
    examined = RuleResult(sum(pair.old is None for pair in tests), [])
    for pair in tests:
        test = pair.new
        problem = _why_test_cannot_fail(test)
        if problem and _Helpers(change.index).check_for(test):
            problem = ""
        if not problem and tests_only_mocks(test):
            problem = "exercises only its own mock, so no fault in the code can fail it"
        if problem:
            hit = hit_on(test, f"{test.name} {problem}", _REPAIR)
            hit.spans, hit.is_new = [Span(hit.path, test.first, test.last)], pair.old is None
            examined.hits.append(hit)
    return examined


def _is_test(function: Function) -> bool:
    """Whether a function is a test. Without a framework, that is the `main` of a file named as a test."""
    file = function.file
    if function.name != "main" or not file.idioms.has_c_conventions or not function.is_test_code:
        return function.is_test
    is_named = "test" in words(file.path.rpartition("/")[2])
    return is_named and bool(function.find("call", "assert")) and not any(f.is_test for f in file.functions)


def _why_test_cannot_fail(test: Function) -> str:
    """Why none of a test's checks can fail. Empty if one can, or if the test needs none."""
    flow = DataFlow(test)
    idle = [(check, why_it_cannot_fail(check, flow)) for check in checks_of(test)]
    if not all(reason for _, reason in idle) or any(_EXPECTS_NO_PASS.search(mark.key) for mark in test.marks):
        return ""
    if idle:
        return f"cannot fail: {quoted(test, idle[0][0].statement)} {idle[0][1]}"
    return "" if _only_has_to_run(test) else "asserts nothing, so no wrong result can fail it"


def _only_has_to_run(test: Function) -> bool:
    """Whether a test is there only to show that something compiles or does not crash."""
    if not test.body.children:
        return False
    if test.file.idioms.is_compiled and not test.find("call", "compare"):
        return True  # It is there for the compiler to check.
    text = "\n".join(test.file.lines[max(0, test.first - 3) : test.last])
    described = [each.text for each in find_comments(text, test.file.path) if "audit:" not in each.text]
    described += [test.name, *re.findall(r'"""(.*?)"""', text, re.DOTALL)[:1]]
    is_named = _NAMED_FOR_RUNNING.search(" ".join(words(test.short_name)))
    return bool(is_named) or any(_NO_CRASH.search(" ".join(words(each))) for each in described)


class _Helpers:
    """Follows calls by name, to see whether anything checks on a test's behalf."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._visited: set[Function] = set()

    def check_for(self, test: Function) -> bool:
        results = [each for node in test.find("return") for each in node.children]
        if test.file.idioms.is_compiled and any(
            each.text not in ("Ok", "0", "EXIT_SUCCESS") for each in results
        ):
            return True
        fixtures = (each for name in test.parameters for each in self._index.named(name, test))
        return self._delegates(test, 0) or any(
            _checks_after_setup(each) and self._checks(each, 1) for each in fixtures
        )

    def _delegates(self, function: Function, depth: int) -> bool:
        if any(node.matches("other", "try_expression") for node in function.nodes):
            return True
        calls = (node for node in function.find("call") if not (node.parent and node.parent.kind == "assert"))
        return any(
            not why_failure_is_ignored(node, function) and self._may_check(node, function, depth)
            for node in calls
        )

    def _may_check(self, call: Node, caller: Function, depth: int) -> bool:
        name = call.text
        if name.endswith("!") or (caller.file.idioms.has_c_conventions and name.isupper()):
            return not _HARMLESS_MACROS.fullmatch(name)
        if _RAISES.fullmatch(name) or "check" in call.keywords:
            return True
        if callees := self._index.named(name, caller):
            return any(_is_called_to_check(each, call) and self._checks(each, depth + 1) for each in callees)
        # A function of unknown origin, such as a parameter, may be anything.
        return names_checker(name) or name in caller.parameters or "test" in words(name)

    def _checks(self, helper: Function, depth: int) -> bool:
        if helper in self._visited:
            return False
        self._visited.add(helper)
        flow = DataFlow(helper)
        raising = (
            each for each in checks_of(helper) if any(each.statement.find("assert", "raise", "assign"))
        )
        if helper.is_misread or any(not why_it_cannot_fail(each, flow) for each in raising):
            return True
        return depth >= _MOST_DEPTH or self._delegates(helper, depth)


def _checks_after_setup(fixture: Function) -> bool:
    """Whether a fixture can check something later: it runs after the test, or returns a function."""
    return fixture.is_test_code and any(
        node.text == "Yield" or node.kind == "lambda" for node in fixture.nodes
    )


def _is_called_to_check(callee: Function, call: Node) -> bool:
    """Whether a call is made for its checks: it is to a test helper, or to a validator."""
    is_validator = call.is_statement and not any(each.children for each in callee.find("return"))
    return callee.is_test_code or is_validator or names_checker(callee.short_name)
