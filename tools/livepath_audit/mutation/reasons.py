"""What one run shows by itself, in the words of the report."""

import ast
import re
import warnings

from livepath_audit.mutation.load_check import LoadCheck
from livepath_audit.mutation.model import Mutant, Outcome
from livepath_audit.mutation.trial import Observation
from livepath_audit.syntax.registry import PYTHON, language_of

_SKIPPED_STATUS = 77
_PYTEST_FOUND_NOTHING = 5


def why_unusable(baseline: Observation, subject: str) -> tuple[Outcome, str] | None:
    """The outcome that a baseline gives every mutation, if it cannot be built on."""
    if baseline.build_failed:
        return "baseline-red", "The build failed before any mutation."
    if reason := why_vacuous(baseline):
        return "vacuous", f"{subject} checks nothing: {reason}."
    if not baseline.passed:
        return "baseline-red", f"{subject} failed before any mutation."
    if baseline.run.tests and baseline.run.tests.failed:
        return "baseline-red", f"{subject} exits 0, but tests failed before any mutation."
    return None


def a_test_failed(observed: Observation, baseline: Observation) -> bool:
    """A command that reports no tests is one test, which its exit status judges."""
    run = observed.run
    if run.timed_out or run.failing_tests or (baseline.run.tests is None and not baseline.ended):
        return True
    return bool(run.tests.failed) if run.tests else (run.exit_status or 0) > 128


def why_it_crashed(mutant: Mutant) -> str:
    if mutant.stand_in == "trap":
        return f"{mutant.caveat} A failure then shows only that a test reaches it. Use a replacement."
    if mutant.stand_in == "text":
        return "The new text itself raised an error, so the failure says nothing about the tests."
    return (
        "The stand-in for the deleted value made the program crash or hang, so the failure says nothing "
        "about the tests. Use a replacement that gives a value which works."
    )


def why_vacuous(observed: Observation) -> str:
    """Why the run checked nothing. Empty if it checked something."""
    run, tests = observed.run, observed.run.tests
    if run.exit_status == _SKIPPED_STATUS:
        return "it exits 77, which means skipped"
    if run.timed_out or (tests and tests.failed):
        return ""
    found_nothing = run.exit_status == _PYTEST_FOUND_NOTHING and "pytest" in " ".join(observed.events["ran"])
    says_so = observed.passed or re.search(
        r"No tests (were found|found|ran)|No test files found|NO TESTS RAN|no tests to run", observed.output
    )
    if found_nothing or (
        tests and tests.passed == 0 and (says_so or run.exit_status == _PYTEST_FOUND_NOTHING)
    ):
        return "every test was skipped" if tests and tests.skipped else "it selects no test"
    return "its tests make no assertion" if observed.passed and tests and tests.assertions == 0 else ""


def why_it_survived(check: LoadCheck, observed: Observation) -> str:
    if observed.run.tests and observed.run.tests.failed:
        return "The mutant survived: tests failed, but the command loses their exit status."
    if not check.loaded:
        return "The mutant survived, and its line never ran: the command never imports that file."
    if check.line_ran is None:
        return "The mutant survived."
    return (
        "The mutant survived: its line ran, and no test noticed."
        if check.line_ran
        else "The mutant survived, and its line never ran."
    )


def syntax_error(mutant: Mutant) -> str:
    """Blamed on the mutation only if this interpreter can parse the original."""
    for edit in mutant.edits:
        if (
            language_of(edit.path) is PYTHON
            and not _error_text(edit.before)
            and (error := _error_text(edit.after))
        ):
            return f"{edit.path}:{error}"
    return ""


def _error_text(source: bytes | None) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source or b"", "<mutant>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        return f"{error.lineno}: {error.msg}"
    except (ValueError, RecursionError) as error:
        return f"1: {error}"
    return ""
