"""The checks that each test lost and gained in a change."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from livepath_audit.analysis.since import cancel
from livepath_audit.review.change import Change
from livepath_audit.review.checks import Check, checks_of, names_checker
from livepath_audit.review.model import Hit, Span
from livepath_audit.review.vacuity import why_it_cannot_fail
from livepath_audit.review.values import DataFlow
from livepath_audit.syntax.native.nodes import WORD
from livepath_audit.syntax.tree import MODULE, Function, Node, Source


def effective_checks(function: Function) -> list[Check]:
    """The checks of a function that can fail, including its calls to helpers that assert."""
    flow = DataFlow(function)
    is_checker = function.is_test or function.name == "main" or names_checker(function.short_name)
    found = [check for check in checks_of(function) if is_checker or check.statement.kind == "assert"]
    for node in function.find("call"):
        helper = flow.helper(node)
        asserts = names_checker(node.text) or (helper and helper.is_test_code and helper.find("assert"))
        if asserts and node.is_statement and node.text != "expect":
            found.append(Check(node, node))
    return [check for check in found if not why_it_cannot_fail(check, flow)]


def hit_within(function: Function, line: int, problem: str, repair: str = "Restore it") -> Hit:
    """A hit on something that was removed from a function. Its waiver may stand anywhere in that function."""
    path = function.file.path
    span = Span(path, function.first, function.last + 1)
    return Hit(path, line, problem, repair, function.name, [span], subjects=(function.short_name,))


class CheckChanges:
    def __init__(self, change: Change) -> None:
        self._change = change
        self._flows: dict[Function, DataFlow] = {}
        # By the function as it was, and as it is.
        self.lost: dict[Function, list[Check]] = defaultdict(list)
        self.gained: dict[Function, list[Check]] = defaultdict(list)
        self.lost |= {each: effective_checks(each) for each in change.removed if each.is_test_code}
        for pair in change.edited:
            if pair.old and pair.old.is_test_code:
                sides = effective_checks(pair.new), effective_checks(pair.old)
                self.gained[pair.new], self.lost[pair.old] = cancel(*sides, lambda check: check.key)
            elif pair.new.is_test_code:
                self.gained[pair.new] = effective_checks(pair.new)
        self._gained_keys = {check.key for checks in self.gained.values() for check in checks}

    def has_moved(self, check: Check) -> bool:
        return check.key in self._gained_keys

    def tests_removed_code(self, node: Node, function: Function) -> bool:
        """Whether some test code is about a name or a message that the change took out of the product."""
        if not self._removed_words:
            return False
        if function not in self._flows:
            self._flows[function] = DataFlow(function)
        flow = self._flows[function]
        mentioned = {word for each in flow.backward_slice(node) for word in WORD.findall(each.text)}
        if node is function.body:  # The tree leaves out the decorators of nested functions.
            lines = function.file.lines[function.line : function.last]
            mentioned.update(
                WORD.findall(" ".join(e.partition("(")[0] for e in lines if e.lstrip()[:1] == "@"))
            )
        return not self._removed_words.isdisjoint(mentioned - flow.variables)

    @cached_property
    def _removed_words(self) -> set[str]:
        files = self._change.files
        before = {word for file in files if file.old for word in _vocabulary(file.old)}
        after = {word for file in files if file.new for word in _vocabulary(file.new)}
        return {word for word in before - after if len(word) > 2 and not self._change.index.defines(word)}


def _vocabulary(source: Source) -> Iterator[str]:
    """The names and the words of strings in a file's production code."""
    for function in (each for each in source.functions if not each.is_test_code):
        yield from (*function.name.split("."), *function.defaults)
        yield from function.names if function.name == MODULE else ()
        yield from (name for node in function.find("raise") for name in node.names if name[:1].isupper())
        for node in function.find("member", "string", "class", "keyword"):
            yield from WORD.findall(node.text)
