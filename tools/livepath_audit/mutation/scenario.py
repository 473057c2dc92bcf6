"""Runs one scenario: the baseline, the mutant and the controls, and then decides the outcome."""

import ast
import re
import warnings
from dataclasses import replace

from livepath_audit.mutation.counts import failed_to_build
from livepath_audit.mutation.edits import diff_of
from livepath_audit.mutation.evidence import content_hash
from livepath_audit.mutation.load_check import check_loading
from livepath_audit.mutation.model import (
    CAUGHT,
    Control,
    Edit,
    FinishedScenario,
    Machine,
    Mutant,
    Outcome,
    Scenario,
)
from livepath_audit.mutation.runner import CommandRunner, Observation
from livepath_audit.mutation.scratch import ScratchCopy
from livepath_audit.syntax.registry import PYTHON, language_of

_SKIPPED_STATUS = 77
_PYTEST_FOUND_NOTHING = 5


def run_scenario(scenario: Scenario, runner: CommandRunner, machine: Machine) -> FinishedScenario:
    is_python = all(language_of(edit.path) is PYTHON for edit in scenario.mutants[0].edits)
    with runner.scratch(scenario.build or ("" if is_python else scenario.command)) as scratch:
        finished = _ScenarioRun(scenario, runner, scratch, machine).run()
    if scenario.whole_suite and finished.result.outcome not in CAUGHT:
        # The graph cannot see a test that starts the program as a process.
        return run_scenario(
            replace(scenario, command=scenario.whole_suite, whole_suite=None), runner, machine
        )
    return finished


class _ScenarioRun:
    def __init__(
        self, scenario: Scenario, runner: CommandRunner, scratch: ScratchCopy, machine: Machine
    ) -> None:
        self._scenario = scenario
        self._runner = runner
        self._scratch = scratch
        self._baseline = runner.baseline(scratch, scenario.build, scenario.command)
        self._result = scenario.unrun_result()
        self._result.baseline, self._result.machine = self._baseline.run, machine

    def run(self) -> FinishedScenario:
        scenario, result = self._scenario, self._result
        self._record_diff(scenario.mutants[0])
        if stopped := self._check_baseline(self._baseline, "The command"):
            return stopped
        controls = []
        for command in scenario.controls:
            controls.append(self._runner.baseline(self._scratch, scenario.build, command))
            result.controls.append(Control(command, controls[-1].run))
            if stopped := self._check_baseline(controls[-1], f"The control `{command}`"):
                return stopped
        first_failure = None
        for mutant in scenario.mutants:
            self._record_diff(mutant)
            if error := _syntax_error(mutant):
                return self._finish("broken", f"The mutant is not valid Python: {error}")
            with self._scratch.mutated(mutant.edits):
                observed = self._runner.run(self._scratch, scenario.build, scenario.command, self._baseline)
                result.mutant, result.failing_tests = observed.run, observed.run.failing_tests
                if self._is_broken(observed, mutant):
                    first_failure = first_failure or observed
                    continue
                failed_control = self._run_controls(controls) if not observed.passed else None
            return self._classify(mutant, observed, failed_control)
        return self._finish(
            "broken", "The mutant did not build, import or collect, so no test judged it.", first_failure
        )

    def _record_diff(self, mutant: Mutant) -> None:
        self._result.diff = diff_of(mutant)
        self._result.hashes = {
            edit.path: {"original": content_hash(edit.before), "mutant": content_hash(edit.after)}
            for edit in mutant.edits
        }

    def _check_baseline(self, observed: Observation, subject: str) -> FinishedScenario | None:
        """The final result if this baseline is unusable, and otherwise None."""
        if observed.build_failed:
            return self._finish("baseline-red", "The build failed before any mutation.", observed)
        if reason := _why_vacuous(observed):
            return self._finish("vacuous", f"{subject} checks nothing: {reason}.", observed)
        if not observed.passed:
            return self._finish("baseline-red", f"{subject} failed before any mutation.", observed)
        if observed.run.tests and observed.run.tests.failed:
            return self._finish(
                "baseline-red", f"{subject} exits 0, but tests failed before any mutation.", observed
            )
        return None

    def _is_broken(self, observed: Observation, mutant: Mutant) -> bool:
        """Whether the mutant failed to build, import or collect, so that no test got to run on it."""
        if observed.build_failed:
            return True
        if observed.passed or observed.run.timed_out:
            return False
        newly_failed = observed.events["failed"] & {
            str(self._scratch.root / edit.path) for edit in mutant.edits
        }
        optional = any(
            path.endswith(f"/{edit.path}")
            for path in self._baseline.events["failed"]
            for edit in mutant.edits
        )
        if newly_failed and not optional:
            return True
        # A failing test may quote a compiler, so the output counts only if no test got as far as failing.
        a_test_failed = any(
            not name.endswith(".py") and "_FailedTest" not in name for name in observed.run.failing_tests
        )
        if a_test_failed or failed_to_build(self._baseline.output):
            return False
        return failed_to_build(observed.output)

    def _run_controls(self, baselines: list[Observation]) -> tuple[Control, Observation] | None:
        """The first control that fails with the mutation, if any does."""
        for control, baseline in zip(self._result.controls, baselines, strict=True):
            observed = self._runner.run(self._scratch, None, control.command, baseline)
            control.mutant = observed.run
            if not observed.passed:
                return control, observed
        return None

    def _classify(
        self, mutant: Mutant, observed: Observation, failed_control: tuple[Control, Observation] | None
    ) -> FinishedScenario:
        if reason := _why_vacuous(observed):
            return self._finish(
                "vacuous", f"With the mutation the command checks nothing: {reason}.", observed
            )
        check = check_loading(self._scratch, mutant.edits, observed, self._baseline, self._rerun)
        self._result.loaded, self._result.line_ran = check.loaded, check.line_ran
        if check.doubt:
            return self._finish("not-loaded", check.doubt.replace(f"{self._scratch.root}/", ""))
        if observed.passed:
            return self._finish("green", _why_it_survived(check.loaded, check.line_ran, observed))
        if failed_control:
            return self._finish(
                "control-red", f"The control `{failed_control[0].command}` failed too.", failed_control[1]
            )
        if observed.run.timed_out:
            return self._finish("timeout", "The command hung with the mutation, and was stopped.")
        return self._finish("red", f"The command fails with the mutation. {mutant.caveat}".strip())

    def _rerun(self, edits: tuple[Edit, ...]) -> Observation:
        with self._scratch.mutated(edits):
            return self._runner.run(
                self._scratch, self._scenario.build, self._scenario.command, self._baseline
            )

    def _finish(
        self, outcome: Outcome, message: str, observed: Observation | None = None
    ) -> FinishedScenario:
        self._result.outcome, self._result.message = outcome, message
        return FinishedScenario(self._result, observed.output if observed else "", self._baseline.imported)


def _why_vacuous(observed: Observation) -> str:
    """Why the run checked nothing. Empty if it checked something."""
    run, tests = observed.run, observed.run.tests
    if run.exit_status == _SKIPPED_STATUS:
        return "it exits 77, which means skipped"
    if run.timed_out or (tests and tests.failed):
        return ""
    found_nothing = run.exit_status == _PYTEST_FOUND_NOTHING and "pytest" in " ".join(observed.events["ran"])
    says_so = observed.passed or re.search(
        r"No tests (were found|ran)|NO TESTS RAN|no tests to run", observed.output
    )
    if found_nothing or (
        tests and tests.passed == 0 and (says_so or run.exit_status == _PYTEST_FOUND_NOTHING)
    ):
        return "every test was skipped" if tests and tests.skipped else "it selects no test"
    return "its tests make no assertion" if observed.passed and tests and tests.assertions == 0 else ""


def _why_it_survived(loaded: bool, line_ran: bool | None, observed: Observation) -> str:
    if observed.run.tests and observed.run.tests.failed:
        return "The mutant survived: tests failed, but the command loses their exit status."
    if not loaded:
        return "The mutant survived, and its line never ran: the command never imports that file."
    if line_ran is None:
        return "The mutant survived."
    return (
        "The mutant survived: its line ran, and no test noticed."
        if line_ran
        else "The mutant survived, and its line never ran."
    )


def _syntax_error(mutant: Mutant) -> str:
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
