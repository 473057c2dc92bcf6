"""`relaxed-gate`, for a test that is newly skipped, or expected to fail."""

import re
from collections.abc import Iterator

from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, Span, quoted, span_of
from livepath_audit.review.novelty import cancel
from livepath_audit.review.reasons import gives_reason
from livepath_audit.review.syntax.tree import MODULE, Function, Node, last_name

_MARKS = ("skip", "xfail", "expectedFailure")
_CONDITIONAL_MARKS = ("skipif", "skipIf", "skipUnless")
_CALLS = ("skipTest", "SkipTest", "GTEST_SKIP", "SKIP")
_ATTRIBUTE = re.compile(r"ignore\b|cfg_attr\(.*,\s*ignore\b|cfg\((?:any\(\)|false|FALSE)\)")
_HIDING_TAG = re.compile(r"\[(?:\.|!hide|!mayfail|!shouldfail)|doctest::(?:skip|may_fail|should_fail)")


def added(change: Change) -> Iterator[Hit]:
    seen: set[tuple[str, int]] = set()
    for pair in change.pairs:
        new = pair.new
        if not (new.is_test_code and change.is_own(new.file.path)):
            continue
        skips, _ = cancel(_skips(new), _skips(pair.old) if pair.old else [], lambda n: n.key, lambda _: None)
        for node in skips:
            # A new test that needs some platform, or that joins a skipped group, takes nothing away.
            is_inherited = node.line < new.first
            if pair.old is None and (is_inherited or _is_conditional(node)):
                continue
            if (new.file.path, node.line) not in seen and not _states_reason(node):
                seen.add((new.file.path, node.line))
                what = "the file's tests are" if new.name == MODULE else f"{new.name} is"
                problem = f"{what} now skipped, or free to fail, by {quoted(new, node)}"
                spans = [span_of(new, node), Span(new.file.path, new.first, new.line)]
                outer = node.parent and node.parent.parent
                spans += [span_of(new, outer)] if outer and outer.kind == "if" else []
                hit = Hit(new.file.path, node.line, problem, "Let it run", new.name, spans)
                hit.subjects = (new.short_name,)
                yield hit


def _skips(function: Function) -> list[Node]:
    found = [node for mark in function.marks for node in _in_mark(mark)]
    if function.is_test and "DISABLED_" in function.name:
        found.append(Node("name", "DISABLED_", function.line))
    for node in function.find("call", "name"):
        is_pytest = (
            node.text in ("skip", "xfail")
            and node.children
            and node.children[0].dotted in (node.text, f"pytest.{node.text}")
        )
        is_raised = node.matches("name", "SkipTest") and node.parent and node.parent.kind == "raise"
        if is_raised or (
            node.kind == "call"
            and (node.text in _CALLS or (is_pytest and function.file.language == "python"))
        ):
            found.append(node)
    # A bare return under a condition ends the test early, and it counts as passed.
    checks = [node.line for node in function.find("assert")] if function.is_test else []
    for node in function.body.children:
        is_bail = node.kind == "if" and len(node.children) == 2 and checks and node.line < min(checks)
        last = node.children[1].children[-1:] if is_bail else ()
        if last and last[0].kind == "return" and not last[0].children and not any(node.find("raise")):
            found += [] if any(each in found for each in node.walk()) else [last[0]]
    return found


def _in_mark(mark: Node) -> Iterator[Node]:
    if mark.kind in ("attribute", "string"):
        yield from [mark] if _ATTRIBUTE.match(mark.text) or _HIDING_TAG.search(mark.text) else []
        return
    for node in mark.find("name", "member"):
        is_mark = node is mark or node.parent is mark or "mark." in node.dotted
        if is_mark and last_name(node.text) in (*_MARKS, *_CONDITIONAL_MARKS):
            is_called = node.parent and node.parent.kind == "call" and node.parent.children[0] is node
            if node is mark or is_called or "mark." in node.dotted:
                yield node.parent if is_called and node.parent else node


def _is_conditional(node: Node) -> bool:
    if node.kind == "call" and node.arguments and node.text in (*_CONDITIONAL_MARKS, "xfail"):
        return node.arguments[0].kind not in ("constant", "number", "string") or _is_in_branch(node)
    return node.text.startswith("cfg_attr") or _is_in_branch(node)


def _is_in_branch(node: Node) -> bool:
    return any(each.kind in ("if", "handler", "case") for each in node.ancestors())


def _states_reason(node: Node) -> bool:
    """A condition says most of why, so with one a few words are enough."""
    statement = node
    while statement.parent and statement.parent.matches("binary", "<<"):
        statement = statement.parent
    if node.kind == "return" and node.parent:
        statement = node.parent
    texts = re.findall(r'"(.*)"', node.text) + [
        each.text for each in statement.find("string") if each is not node
    ]
    is_named = "reason" in node.keywords and node.keywords["reason"].kind != "string"
    return is_named or any(gives_reason(text, needs=1 if _is_conditional(node) else 2) for text in texts)
