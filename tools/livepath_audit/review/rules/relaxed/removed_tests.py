"""Tests that are gone, or that their runner no longer finds."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from livepath_audit.review.change import Change, File
from livepath_audit.review.checks import checks_of
from livepath_audit.review.model import Hit, Span
from livepath_audit.review.rules.relaxed.losses import CheckChanges, hit_within
from livepath_audit.review.values import words
from livepath_audit.syntax.native.nodes import WORD
from livepath_audit.syntax.tree import LITERALS, Function, Node

_MOST_NAMED, _MOST_COMPARED = 3, 20
# The share of a test's calls and literals that another must have to count as its successor.
_TAKEN_OVER = 0.8
# A new test whose name has all the words of the old name, and at least this many, is its successor.
_TELLING_NAME = 3


def removed(change: Change, check_changes: CheckChanges) -> Iterator[Hit]:
    files, successors = {file.path: file for file in change.files}, _Successors(change)
    gone = defaultdict(list)
    for test in (each for each in change.removed if each.is_test and change.is_own(each.file.path)):
        file = files[test.file.path]
        lives_on = _may_be_hidden(test, file) or successors.take_over(test)
        if not (lives_on or _is_safe_to_remove(test, change, check_changes)):
            gone[file].append(test)
    yield from (_hit(file, tests) for file, tests in gone.items())
    yield from _uncollected(change)


def _uncollected(change: Change) -> Iterator[Hit]:
    called = {name for pair in change.edited if pair.new.is_test for name in pair.new.names}
    for pair in change.pairs:
        if pair.old and pair.old.is_test and not pair.new.is_test and pair.new.short_name not in called:
            problem = f"the test {pair.old.name} is no longer collected"
            yield hit_within(pair.new, pair.new.line, problem, "Restore its name, place or attribute")


def _hit(file: File, tests: list[Function]) -> Hit:
    listed = ", ".join(test.name for test in tests[:_MOST_NAMED])
    listed += f" and {len(tests) - _MOST_NAMED} more" if tests[_MOST_NAMED:] else ""
    problem = f"the tests {listed} were removed" if tests[1:] else f"the test {listed} was removed"
    line = min(tests[0].first, file.new_text.rstrip().count("\n") + 1)
    hit = Hit(
        file.path, line, problem, "Restore what still applies", tests[0].name, [Span(file.path, line, line)]
    )
    hit.subjects = (*(test.short_name for test in tests), file.path.rpartition("/")[2])
    hit.waivable_anywhere = True
    return hit


def _may_be_hidden(test: Function, file: File) -> bool:
    """Whether a test only seems to be gone, because a syntax error hides it from the parser."""
    is_misread = file.new is not None and file.new.module.is_misread
    return is_misread and set(WORD.findall(test.name)) <= set(WORD.findall(file.new_text))


def _is_safe_to_remove(test: Function, change: Change, check_changes: CheckChanges) -> bool:
    """Whether a test's checks moved or could not fail, its subject is gone too, or it was a copy."""
    lost = check_changes.lost[test]
    if (lost or any(checks_of(test))) and all(map(check_changes.has_moved, lost)):
        return True
    if check_changes.tests_removed_code(test.body, test):
        return True
    return any(
        each.is_test and each.key == test.key
        for each in islice(change.index.shaped_like(test), _MOST_COMPARED)
    )


class _Successors:
    """The tests that were added or grew, and so may have replaced a removed one."""

    def __init__(self, change: Change) -> None:
        self._words: list[tuple[set[str], set[str]]] = []
        self._names = [
            set(words(pair.new.short_name)) for pair in change.edited if pair.new.is_test and not pair.old
        ]
        tables = {file.new: _words(file.new.module.body) for file in change.files if file.new}
        for pair in change.edited:
            test = pair.new
            if test.is_test and (pair.old is None or len(test.key) > len(pair.old.key)):
                in_attributes = (word for mark in test.marks for word in re.findall(r"[\w.]+", mark.text))
                self._words.append(({*in_attributes, *_words(test.body, *test.marks)}, tables[test.file]))
        self._known = {word for each in (*(own for own, _ in self._words), *tables.values()) for word in each}

    def take_over(self, test: Function) -> bool:
        name = set(words(test.short_name)) - {"test"}
        if len(name) >= _TELLING_NAME and any(name <= each for each in self._names):
            return True
        wanted = _words(test.body)
        spare = (1 - _TAKEN_OVER) * len(wanted)
        return len(wanted - self._known) <= spare and any(
            len(wanted - own - table) <= spare for own, table in self._words
        )


def _words(*roots: Node) -> set[str]:
    return {each.text for root in roots for each in root.find("call", *LITERALS)}
