"""`relaxed-gate`: a check that asks for less than it did."""

import re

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

_REMOVES = re.compile(r"(?i)(?:\w+(?:\(.*?\))?!?: )?(?:remove|drop|delete|revert)\b")


def _removed_feature(change: Change, path: str) -> str:
    """The subject of a commit that takes a feature out of the product, and its checks out of this file."""
    if all(each.is_test_code for each in change.removed):
        return ""
    subjects = (each.message.partition("\n")[0] for each in change.repository.log(change.base, "HEAD", path))
    return next(filter(_REMOVES.match, subjects), "")


def check(change: Change) -> RuleResult:
    check_changes = CheckChanges(change)
    removed = [*removed_tests.removed(change, check_changes), *assertions.removed(change, check_changes)]
    for hit in removed:
        hit.own_reason = _removed_feature(change, hit.path)
    hits = [
        *tolerances.widened(change),
        *removed,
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
