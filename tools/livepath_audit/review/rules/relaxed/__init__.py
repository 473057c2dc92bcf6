"""`relaxed-gate`: a check that asks for less than it did."""

from livepath_audit.review.change import Change
from livepath_audit.review.model import RuleResult
from livepath_audit.review.rules.relaxed import (
    assertions,
    gate_files,
    removed_tests,
    selection,
    skips,
    tolerances,
)
from livepath_audit.review.rules.relaxed.losses import CheckChanges


def check(change: Change) -> RuleResult:
    check_changes = CheckChanges(change)
    hits = [
        *tolerances.widened(change),
        *removed_tests.removed(change, check_changes),
        *assertions.removed(change, check_changes),
        *skips.added(change),
        *gate_files.relaxed(change),
        *selection.narrowed_runner(change),
        *selection.loosened_settings(change),
    ]
    for hit in hits:
        place = "a comment there" if (change.project.root / hit.path).exists() else "the commit message"
        hit.repair += f", or give the reason and its evidence in {place}: `audit: allow relaxed-gate: WHY`"
    tests = [
        each for each in (*(pair.old for pair in change.pairs), *change.removed) if each and each.is_test
    ]
    return RuleResult(len(tests), hits)
