"""`stub-in-production`: production newly reaches a placeholder, or asks whether tests are running."""

import re
from collections.abc import Iterator

from livepath_audit.project.roles import TEST_SUPPORT
from livepath_audit.review.change import Change, introduced
from livepath_audit.review.model import Fault, Hit, RuleResult, Span, hit_on, quoted
from livepath_audit.review.placeholders import is_placeholder
from livepath_audit.syntax.tree import Function, Node

_MOCKS = ("Mock", "MagicMock", "AsyncMock")
_RUNNERS = ("pytest", "_pytest", "unittest", "nose")
_RUNNER_VARIABLE = re.compile(r"PYTEST_(?:CURRENT_TEST|VERSION|XDIST_\w+)|NEXTEST|GTEST_\w+|TEST_SRCDIR")
_TESTING_VARIABLE = re.compile(r"(?:\w+_)?(?:TESTING|(?:UNDER|IN|IS|RUNNING|UNIT)_?TESTS?|TEST_MODE)")


def check(change: Change) -> RuleResult:
    if not change.may_rewire:
        return RuleResult(0, [])

    def detections(function: Function) -> Iterator[Fault]:
        found = [] if function.is_test_code else list(_runner_detections(function))
        is_old = function not in current
        for node in found if found and (is_old or change.is_live(function)) else ():
            problem = (
                f"{quoted(function, node)} asks whether tests are running, so they test other code than ships"
            )
            yield node, problem, "Pass in what differs, as an argument or a setting"
        mocks = [] if function.is_test_code else [e for e in function.find("call") if e.text in _MOCKS]
        uses_mock = "unittest" in function.file.text and not TEST_SUPPORT.search(function.file.path)
        for node in mocks if mocks and uses_mock and (is_old or change.is_live(function)) else ():
            yield node, f"{quoted(function, node)} puts a mock in production", "Use the real thing"

    current = {pair.new for pair in change.reviewed}
    return RuleResult(len(change.reviewed), [*_placeholders(change), *introduced(change, detections)])


def _placeholders(change: Change) -> Iterator[Hit]:
    earlier = {pair.new: pair.old for pair in change.pairs}
    for function in change.index.placeholders():
        symbol = change.symbol(function)
        if symbol is None or not change.is_live(function) or not change.is_own(symbol.path):
            continue
        old = earlier.get(function, function)
        if old is None or not is_placeholder(old):
            is_new = True
        else:
            before = (each for each in change.baseline.report.symbols if each.path == old.file.path)
            is_new = not any(e.line == old.line and e.verdict in ("production", "opt-in") for e in before)
        hit = hit_on(function, f"production reaches {function.name}, which is a placeholder", "Implement it")
        hit.spans = [Span(hit.path, function.first, function.last)]
        hit.is_new = is_new and symbol.certainty != "possible"
        yield hit


def _runner_detections(function: Function) -> Iterator[Node]:
    members = function.find("member")
    yield from (
        each for each in members if re.fullmatch(r"process\.env\.(?:VITEST|JEST_WORKER_ID)", each.dotted)
    )
    for node in function.find("compare"):
        sides = {each.dotted or each.text for each in node.children}
        if "test" in sides and sides & {"process.env.NODE_ENV", "env.NODE_ENV"}:
            yield node
    for node in function.find("string", "call"):
        around = node.parent
        if node.kind == "call":
            is_detection = node.text == "cfg!" and "test" in node.names
        elif around is None or around.kind not in ("compare", "call", "index") or _is_assigned(around):
            is_detection = False
        elif around.names & {"environ", "getenv", "var", "var_os"}:
            is_read = not around.matches("call", "pop", "setdefault")
            is_detection = is_read and any(
                p.fullmatch(node.text) for p in (_RUNNER_VARIABLE, _TESTING_VARIABLE)
            )
        else:
            is_detection = (
                node.text in _RUNNERS and "sys" in around.names and bool(around.names & {"modules", "argv"})
            )
        is_go_test = node.kind == "call" and node.children[0].dotted == "testing.Testing"
        if is_detection or is_go_test or node.matches("string", "_called_from_test"):
            yield node


def _is_assigned(node: Node) -> bool:
    return node.parent is not None and node.parent.kind == "assign" and node.parent.children[0] is node
