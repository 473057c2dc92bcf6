"""Tests that are newly skipped, or free to fail."""

import re
from collections.abc import Iterator

from livepath_audit.analysis.since import cancel
from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, Span, quoted, span_of
from livepath_audit.review.reasons import gives_reason
from livepath_audit.syntax.tree import LITERALS, MODULE, Function, Node

_CONDITIONAL_MARKS = ("skipif", "skipIf", "skipUnless", "xfail")
_MARKS = ("skip", "expectedFailure", *_CONDITIONAL_MARKS)
_CALL = re.compile(
    r"(?:\w+\.)?(?:skipTest|SkipTest)|GTEST_SKIP|SKIP|pytest\.(?:skip|xfail|importorskip)"
    r"|(?:t|tb)\.Skip(?:f|Now)?|(?:t|this|ctx|context|test)\.(?:skip|todo|fixme)"
)
_ATTRIBUTE = re.compile(
    r"go:build |ignore\b|should_panic$|cfg_attr\(.*,\s*ignore\b|cfg\((?:any\(\)|false|FALSE)\)"
)
_HIDING_TAG = re.compile(r"\[(?:\.|!hide|!mayfail|!shouldfail)|doctest::(?:skip|may_fail|should_fail)")


def added(change: Change) -> Iterator[Hit]:
    hits: dict[tuple[str, int], Hit] = {}
    for pair in change.pairs:
        old, new = pair.old, pair.new
        if not (new.is_test_code and change.is_own(new.file.path)):
            continue
        skips, _ = cancel(_skips(new), _skips(old) if old else [], lambda n: n.key, _is_conditional)
        for node in skips:
            # A new test that needs some platform, or that joins a skipped group, takes nothing away.
            is_harmless = old is None and (
                node.line < new.first or _is_conditional(node) or node.text == "should_panic"
            )
            if not is_harmless:
                hits.setdefault((new.file.path, node.line), _hit(new, node))
    yield from hits.values()


def _hit(function: Function, node: Node) -> Hit:
    path = function.file.path
    what = "the file's tests are" if function.name == MODULE else f"{function.name} is"
    problem = f"{what} now skipped, or free to fail, by {quoted(function, node)}"
    spans = [span_of(function, each) for each in (node, node.nearest("if")) if each]
    spans.append(Span(path, function.first, function.line))
    hit = Hit(path, node.line, problem, "Let it run", function.name, spans, subjects=(function.short_name,))
    hit.own_reason = f"{what} skipped: {reason}" if (reason := _stated_reason(node)) else ""
    return hit


def _skips(function: Function) -> list[Node]:
    found = [node for mark in function.marks for node in _in_mark(mark)]
    if function.is_test and "DISABLED_" in function.name:
        found.append(Node("name", "DISABLED_", function.line))
    named = (node for node in function.find("name", "member") if _names_skip(node, function))
    calls = [node.use for node in named if node.use is not node or node.nearest("raise")]
    return found + (calls or list(_early_returns(function)))


def _names_skip(node: Node, function: Function) -> bool:
    if node.kind == "name" and _CALL.fullmatch(f"pytest.{node.text}") and node.use.is_statement:
        imports = (*function.file.module.find("import"), *function.find("import"))
        return any(each.text == "pytest" and node.text in each.names for each in imports)
    return bool(_CALL.fullmatch(node.dotted))


def _early_returns(test: Function) -> Iterator[Node]:
    """Conditional returns before a test's first assertion. They skip the test, and it counts as passed."""
    first_check = min((node.line for node in test.find("assert")), default=0) if test.is_test else 0
    for node in test.body.children:
        if (
            node.kind == "if"
            and len(node.children) == 2
            and node.line < first_check
            and not any(node.find("raise"))
        ):
            yield from (
                each for each in node.children[1].children if each.kind == "return" and not each.children
            )


def _in_mark(mark: Node) -> list[Node]:
    if mark.kind in ("attribute", "string"):
        return [mark] if _ATTRIBUTE.match(mark.text) or _HIDING_TAG.search(mark.text) else []
    named = (node for node in mark.find("name", "member") if node.text in _MARKS)
    return [node.use for node in named if node.use is mark or "mark." in node.dotted]


def _is_conditional(node: Node) -> bool:
    conditions = [*node.arguments[:1], *filter(None, [node.keywords.get("condition")])]
    has_condition = node.matches("call", *_CONDITIONAL_MARKS) and any(
        c.kind not in LITERALS for c in conditions
    )
    is_in_branch = any(each.kind in ("if", "handler", "case") for each in node.ancestors())
    return has_condition or is_in_branch or node.text.startswith(("cfg_attr", "importorskip"))


def _stated_reason(node: Node) -> str:
    """The reason that a skip gives, if any. For a conditional skip, one meaningful word is enough."""
    statement = node.parent if node.kind == "return" and node.parent else node
    while statement.parent and statement.parent.matches("binary", "<<"):
        statement = statement.parent
    # The "linux" that a condition compares with is not its reason.
    conditions = node.arguments[:1] if node.matches("call", *_CONDITIONAL_MARKS, "importorskip") else []
    unsaid = {node, *(each for condition in conditions for each in condition.walk())}
    texts = re.findall(r'ignore\s*=\s*"(.*)"', node.text)
    texts += [each.text for each in statement.find("string") if each not in unsaid]
    if "reason" in node.keywords and node.keywords["reason"].kind != "string":
        return node.keywords["reason"].dotted or "a computed reason"
    return next((text for text in texts if gives_reason(text, needs=1 if _is_conditional(node) else 2)), "")
