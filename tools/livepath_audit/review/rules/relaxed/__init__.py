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
from livepath_audit.syntax.registry import JAVASCRIPT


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
    if change.touches(JAVASCRIPT) or any(file.path.endswith(".json") for file in change.files):
        from livepath_audit.review.rules.relaxed import script_selection  # Few changes need its parser.

        hits += script_selection.narrowed_runner(change)
    for hit in hits:
        takes_comment = (change.project.root / hit.path).exists() and not hit.path.endswith(".json")
        place = "a comment there" if takes_comment else "the commit message"
        hit.repair += f", or give the reason and its evidence in {place}: `audit: allow relaxed-gate: WHY`"
    tests = [
        each for each in (*(pair.old for pair in change.pairs), *change.removed) if each and each.is_test
    ]
    return RuleResult(len(tests), hits)
