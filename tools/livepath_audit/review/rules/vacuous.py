"""`test-cannot-fail`: a new test that passes whatever the code computes."""

import re

from livepath_audit.review.change import Change
from livepath_audit.review.checks import checks_of, names_checker
from livepath_audit.review.model import Examined, Span, hit_on, quoted
from livepath_audit.review.syntax.comments import find_comments
from livepath_audit.review.syntax.tree import Function, Node
from livepath_audit.review.vacuity import why_idle, why_unheard
from livepath_audit.review.values import Flow, words

# A test that says it is about not failing has no need of an assertion.
_ONLY_RUNS = re.compile(
    r"\b(?:(?:not?|never|without|doesn ?t|don ?t|shouldn ?t|won ?t)\b.{0,24}\b"
    r"(?:crash|rais|throw|panic|error|fail|hang|leak|deadlock|warn|exception|overflow|abort|segfault|blow)"
    r"|compil|accept|allow|tolerat|surviv|importable|imports?\b|noop|no op|is valid|sanitizer|[at]san\b|fuzz|bench)"
)
_RAISES = re.compile(
    r"unwrap(?:_err)?|expect_err|raise_for_status|check_(?:call|output|returncode)|\w*match_\w*lines?|fnmatch\w*"
    r"|(?:not_)?called\w*|snapshot\w*|benchmark|success|failure"
)
_HARMLESS_MACROS = re.compile(
    r"(?:e?print(?:ln)?|dbg|vec|format|matches)!|SUCCEED|INFO|CAPTURE|SECTION|SUBCASE|WARN"
)
_MOST_DEPTH = 4


def check(change: Change) -> Examined:
    tests = [pair for pair in change.reviewed if pair.new.is_test]
    examined = Examined(sum(pair.old is None for pair in tests), [])
    for pair in tests:
        if problem := _Judge(change).why_it_cannot_fail(pair.new):
            hit = hit_on(
                pair.new, f"{pair.new.name} {problem}", "Assert on what the code under test returns or does"
            )
            hit.spans[0] = Span(hit.path, pair.new.first, pair.new.last)
            hit.is_new = pair.old is None
            examined.hits.append(hit)
    return examined


class _Judge:
    def __init__(self, change: Change) -> None:
        self._change = change
        self._visited: set[Function] = set()

    def why_it_cannot_fail(self, test: Function) -> str:
        """Empty if it can."""
        flow = Flow(test)
        idle = [(check, why_idle(check, flow)) for check in checks_of(test)]
        is_marked = any(
            re.search(r"should_panic|skip|ignore|xfail|raises|expectedFailure", m.key) for m in test.marks
        )
        if is_marked or not all(reason for _, reason in idle) or self._delegates(test, 0):
            return ""
        if any(
            self._checks(fixture, 1) for name in test.parameters for fixture in self._teardowns(name, test)
        ):
            return ""
        runs_code = bool(test.find("call", "import", "declare", "member")) or (
            test.file.language != "python" and len(test.nodes) > 1
        )
        if runs_code and _says_it_only_runs(test):
            return ""
        if idle:
            check, reason = idle[0]
            return f"cannot fail: {quoted(test, check.statement)} {reason}"
        # Without a call, a test in a compiled language is there for the compiler to check.
        if runs_code and test.file.language != "python" and not test.find("call", "compare"):
            return ""
        return "asserts nothing, so no wrong result can fail it"

    def _teardowns(self, name: str, test: Function) -> list[Function]:
        """Fixtures that check after the test, or that hand it a function that checks."""
        fixtures = self._change.index.named(name, test)
        return [
            f
            for f in fixtures
            if f.is_test_code and any(n.text == "Yield" or n.kind == "lambda" for n in f.nodes)
        ]

    def _delegates(self, function: Function, depth: int) -> bool:
        """Whether something that it calls does the checking."""
        if any(node.matches("other", "try_expression") for node in function.nodes):
            return True
        if (
            function.file.language != "python"
            and function.is_test
            and any(n.children for n in function.find("return"))
        ):
            return any(
                node.text != "Ok" and node.text != "0" for n in function.find("return") for node in n.children
            )
        calls = [
            node
            for node in function.find("call")
            if not _is_asserted(node) and not why_unheard(node, function)
        ]
        return any(self._may_check(node, function, depth) for node in calls)

    def _may_check(self, node: Node, caller: Function, depth: int) -> bool:
        name = node.text
        is_macro = name.endswith("!") or (caller.file.language == "cpp" and name.isupper())
        if is_macro:
            return not _HARMLESS_MACROS.fullmatch(name)
        if _RAISES.fullmatch(name) or name in ("expect", "skip", "skipTest") or "check" in node.keywords:
            return True
        callees = self._change.index.named(name, caller)
        is_statement = node.parent is not None and node.parent.kind in ("block", "with")
        if not callees:
            # A function of unknown origin, such as a parameter, may be anything.
            return names_checker(name) or name in caller.parameters or "test" in words(name)
        for callee in callees:
            # Production code that returns nothing, and refuses, is its own check.
            is_validator = is_statement and not any(each.children for each in callee.find("return"))
            if (callee.is_test_code or is_validator or names_checker(name)) and self._checks(
                callee, depth + 1
            ):
                return True
        return False

    def _checks(self, helper: Function, depth: int) -> bool:
        if helper in self._visited:
            return False
        self._visited.add(helper)
        flow = Flow(helper)
        raising = (
            each for each in checks_of(helper) if any(each.statement.find("assert", "raise", "assign"))
        )
        if helper.is_misread or any(not why_idle(each, flow) for each in raising):
            return True
        return depth >= _MOST_DEPTH or self._delegates(helper, depth)


def _is_asserted(node: Node) -> bool:
    return node.parent is not None and node.parent.kind == "assert"


def _says_it_only_runs(test: Function) -> bool:
    text = "\n".join(test.file.lines[max(0, test.first - 3) : test.last])
    comments = [each.text for each in find_comments(text, test.file.language)]
    described = [test.name, *comments, *re.findall(r'"""(.*?)"""', text, re.DOTALL)[:1]]
    return any(_ONLY_RUNS.search(" ".join(words(each))) for each in described)
