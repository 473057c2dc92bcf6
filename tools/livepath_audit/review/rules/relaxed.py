"""`relaxed-gate`: a check that asks for less than it did."""

from livepath_audit.review.change import Change
from livepath_audit.review.model import Examined
from livepath_audit.review.rules import gate_files, removals, skips, tolerances


def check(change: Change) -> Examined:
    hits = [
        *tolerances.widened(change),
        *removals.removed(change),
        *skips.added(change),
        *gate_files.relaxed(change),
    ]
    for hit in hits:
        place = "a comment there" if (change.project.root / hit.path).exists() else "the commit message"
        hit.repair += f", or give the reason and its evidence in {place}: `PIN(YYYY-MM-DD): why`"
    tests = [
        each for each in (*(pair.old for pair in change.pairs), *change.removed) if each and each.is_test
    ]
    return Examined(len(tests), hits)
