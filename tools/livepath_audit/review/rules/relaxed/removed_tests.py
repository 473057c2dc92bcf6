"""Tests that are gone, or that their runner no longer finds."""

import re
from collections import defaultdict
from collections.abc import Iterator

from livepath_audit.languages.native.syntax import WORD
from livepath_audit.review.change import Change, File
from livepath_audit.review.checks import checks_of
from livepath_audit.review.model import Hit, Span
from livepath_audit.review.rules.relaxed.losses import Losses, hit_within
from livepath_audit.review.syntax.tree import LITERALS, Function

_MOST_NAMED = 3
# The share of a test's calls and literals that another must have to count as its successor.
_TAKEN_OVER = 0.8


def removed(change: Change, losses: Losses) -> Iterator[Hit]:
    files, successors = {file.path: file for file in change.files}, _successors(change)
    gone = defaultdict(list)
    for test in (each for each in change.removed if each.is_test and change.is_own(each.file.path)):
        file = files[test.file.path]
        lives_on = _may_be_hidden(test, file) or _is_taken_over(test, successors)
        if not (lives_on or _is_needless(test, change, losses)):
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
    """A syntax error can swallow a function that is still there."""
    is_misread = file.new is not None and file.new.module.is_misread
    return is_misread and set(WORD.findall(test.name)) <= set(WORD.findall(file.new_text))


def _is_needless(test: Function, change: Change, losses: Losses) -> bool:
    """Its checks moved or could not fail, its subject is gone too, or it was a copy."""
    lost = losses.lost[test]
    if (lost or any(checks_of(test))) and all(map(losses.has_moved, lost)):
        return True
    if losses.went_with_its_subject(test.body, test):
        return True
    return any(each.is_test and each.key == test.key for each in change.index.shaped_like(test))


def _is_taken_over(test: Function, successors: list[set[str]]) -> bool:
    own = {each.text for each in test.find("call", *LITERALS)}
    return any(len(own & words) >= _TAKEN_OVER * len(own) for words in successors)


def _successors(change: Change) -> list[set[str]]:
    """The calls and literals of each test that was added or grew, with those of its file's tables."""
    found = []
    for pair in change.edited:
        test = pair.new
        if test.is_test and (pair.old is None or len(test.key) > len(pair.old.key)):
            roots = (test.body, *test.marks, test.file.module.body)
            texts = {each.text for root in roots for each in root.find("call", *LITERALS)}
            found.append(texts | {word for mark in test.marks for word in re.findall(r"[\w.]+", mark.text)})
    return found
