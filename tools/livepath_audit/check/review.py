"""The review of the change, as a part of `audit check`."""

from livepath_audit.check.part import Context, Outcome
from livepath_audit.review.run import review


def check_review(context: Context) -> Outcome:
    if context.since is None:
        return Outcome(0, "changed file", notes=["there is no change to review without --since"])
    result = review(context.change())
    outcome = Outcome(result.files, "changed file", result.findings)
    outcome.notes += [f"findings waived with a reason: {len(result.waived)}"] if result.waived else []
    unread = [f"{each.path}: {each.cause}" for each in result.skipped]
    (outcome.notes if result.verdict else outcome.could_not_check).extend(unread)
    return outcome
