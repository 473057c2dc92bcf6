"""Tells a test that noticed a mutation from one that the mutation's own stand-in made crash."""

import re

from livepath_audit.mutation.edits import changed_lines
from livepath_audit.mutation.model import Mutant
from livepath_audit.mutation.toolchains import toolchain_of
from livepath_audit.mutation.trial import Failure, Observation
from livepath_audit.project.roles import Role, conventional_role

# Raised on a replaced line itself, these say that the new text is wrong, and not that it behaves wrongly.
_SLIPS = ("NameError", "UnboundLocalError", "TypeError", "AttributeError", "ZeroDivisionError")
# SIGILL, SIGTRAP, SIGBUS, SIGFPE and SIGSEGV. A failed `assert` is SIGABRT, which may be a test's own check.
_CRASH_STATUSES = tuple(128 + signal for signal in (4, 5, 7, 8, 11))
# The one test of a command that does not name its tests.
UNNAMED = ""


def tests_that_noticed(mutant: Mutant, observed: Observation, baseline: Observation, root: str) -> list[str]:
    """Those of a failed run's tests whose failure counts. `root` is that of the copy that they ran in."""
    failing = [each.test for each in observed.failures] or observed.run.failing_tests or [UNNAMED]
    if mutant.stand_in in ("exact", "argument"):
        return list(dict.fromkeys(failing))
    if mutant.stand_in == "trap" or (observed.run.timed_out and mutant.stand_in != "text"):
        return []
    if mutant.stand_in == "text":
        return [test for test in dict.fromkeys(failing) if not _slipped(mutant, observed, test, root)]
    # An exception may be swallowed on its way, as by a web framework, and fail only an assertion.
    escaped = {row.partition(" ")[2] for row in observed.events["escaped"] - baseline.events["escaped"]}
    if observed.failures:
        noticed = (each.test for each in observed.failures if _is_a_check(each, mutant, root))
        return [test for test in dict.fromkeys(noticed) if not escaped & {test, ""}]
    toolchain = toolchain_of(mutant.edits[0].path)
    news = "".join(
        row for row in observed.output.splitlines(True) if row not in baseline.output or not row.strip()
    )
    noticed_by = [test for test in failing if not toolchain.crashed(news, test)]
    is_unexplained = escaped and noticed_by == failing
    return [] if is_unexplained or observed.run.exit_status in _CRASH_STATUSES else noticed_by


def _is_a_check(failure: Failure, mutant: Mutant, root: str) -> bool:
    """Whether a test's own code found fault with what it got."""
    path = failure.path.removeprefix(f"{root}/")
    is_own = path.endswith(failure.test.partition("::")[0]) and "::test" in failure.test.lower()
    if not failure.error or (path and not is_own and conventional_role(path) is not Role.TEST):
        return False
    if failure.is_assertion:
        return not (failure.mentions_none and _adds_none(mutant))
    return bool(path) and mutant.stand_in == "neutral"


def _adds_none(mutant: Mutant) -> bool:
    edit = mutant.edits[0]
    return (edit.after or b"").count(b"None") > (edit.before or b"").count(
        b"None"
    ) or mutant.stand_in == "unknown"


def _slipped(mutant: Mutant, observed: Observation, test: str, root: str) -> bool:
    """Whether the text that the user wrote raised an error by itself."""
    path, lines = mutant.edits[0].path, changed_lines(mutant.edits[0])
    for failure in (each for each in observed.failures if each.test == test):
        is_there = failure.path == f"{root}/{path}" and failure.line in lines
        return (is_there and failure.error in _SLIPS) or (failure.mentions_none and _adds_none(mutant))
    frame = rf'File "{re.escape(path)}", line ({"|".join(map(str, lines))}), in .*\n(?:    .*\n)*'
    return bool(re.search(rf"{frame}(?:{'|'.join(_SLIPS)})", observed.output)) or (
        _adds_none(mutant) and "'NoneType'" in observed.output
    )
