"""One trial, from its baseline to its outcome."""

import ast
import re
import warnings
from dataclasses import replace

from livepath_audit.mutation.bench import Bench, Observed
from livepath_audit.mutation.counts import failed_to_build
from livepath_audit.mutation.edits import diff_of
from livepath_audit.mutation.edits.source import language_of
from livepath_audit.mutation.evidence import content_hash
from livepath_audit.mutation.model import (
    CAUGHT,
    Control,
    Edit,
    Judged,
    Machine,
    Mutant,
    Outcome,
    Result,
    Trial,
)
from livepath_audit.mutation.proof import prove
from livepath_audit.mutation.scratch import Scratch

_SKIPPED_STATUS = 77
_PYTEST_FOUND_NOTHING = 5


def judge(trial: Trial, bench: Bench, machine: Machine) -> Judged:
    is_python = all(language_of(edit.path) == "python" for edit in trial.mutants[0].edits)
    with bench.scratch(trial.build or ("" if is_python else trial.command)) as scratch:
        judged = _Hearing(trial, bench, scratch, machine).hold()
    if trial.whole_suite and judged.result.outcome not in CAUGHT:
        # The graph cannot see a test that starts the program as a process.
        return judge(replace(trial, command=trial.whole_suite, whole_suite=None), bench, machine)
    return judged


class _Hearing:
    def __init__(self, trial: Trial, bench: Bench, scratch: Scratch, machine: Machine) -> None:
        self._trial = trial
        self._bench = bench
        self._scratch = scratch
        self._baseline = bench.baseline(scratch, trial.build, trial.command)
        self._result = Result(
            trial.gate, "not-run", trial.description, trial.path, trial.line, "", trial.command, trial.build
        )
        self._result.baseline, self._result.machine = self._baseline.run, machine

    def hold(self) -> Judged:
        trial, result = self._trial, self._result
        self._describe(trial.mutants[0])
        if refused := self._refuse_baseline(self._baseline, "The command"):
            return refused
        controls = []
        for command in trial.controls:
            controls.append(self._bench.baseline(self._scratch, trial.build, command))
            result.controls.append(Control(command, controls[-1].run))
            if refused := self._refuse_baseline(controls[-1], f"The control `{command}`"):
                return refused
        first_failure = None
        for mutant in trial.mutants:
            self._describe(mutant)
            if error := _syntax_error(mutant):
                return self._end("broken", f"The mutant is not valid Python: {error}")
            with self._scratch.mutated(mutant.edits):
                seen = self._bench.run(self._scratch, trial.build, trial.command, self._baseline)
                result.mutant, result.failing_tests = seen.run, seen.run.failing_tests
                if self._is_broken(seen, mutant):
                    first_failure = first_failure or seen
                    continue
                failed_control = self._run_controls(controls) if not seen.passed else None
            return self._verdict(mutant, seen, failed_control)
        return self._end(
            "broken", "The mutant did not build, import or collect, so no test judged it.", first_failure
        )

    def _describe(self, mutant: Mutant) -> None:
        self._result.diff = diff_of(mutant)
        self._result.hashes = {
            edit.path: {"original": content_hash(edit.before), "mutant": content_hash(edit.after)}
            for edit in mutant.edits
        }

    def _refuse_baseline(self, seen: Observed, subject: str) -> Judged | None:
        if seen.build_failed:
            return self._end("baseline-red", "The build failed before any mutation.", seen)
        if emptiness := _emptiness(seen):
            return self._end("vacuous", f"{subject} checks nothing: {emptiness}.", seen)
        if not seen.passed:
            return self._end("baseline-red", f"{subject} failed before any mutation.", seen)
        if seen.run.tests and seen.run.tests.failed:
            return self._end(
                "baseline-red", f"{subject} exits 0, but tests failed before any mutation.", seen
            )
        return None

    def _is_broken(self, seen: Observed, mutant: Mutant) -> bool:
        if seen.build_failed:
            return True
        if seen.passed or seen.run.timed_out:
            return False
        newly_failed = seen.events["failed"] & {str(self._scratch.root / edit.path) for edit in mutant.edits}
        optional = any(
            path.endswith(f"/{edit.path}")
            for path in self._baseline.events["failed"]
            for edit in mutant.edits
        )
        if newly_failed and not optional:
            return True
        # A failing test may quote a compiler, so the output counts only if no test got as far as failing.
        a_test_failed = any(
            not name.endswith(".py") and "_FailedTest" not in name for name in seen.run.failing_tests
        )
        if a_test_failed or failed_to_build(self._baseline.output):
            return False
        return failed_to_build(seen.output)

    def _run_controls(self, baselines: list[Observed]) -> tuple[Control, Observed] | None:
        for control, baseline in zip(self._result.controls, baselines, strict=True):
            seen = self._bench.run(self._scratch, None, control.command, baseline)
            control.mutant = seen.run
            if not seen.passed:
                return control, seen
        return None

    def _verdict(
        self, mutant: Mutant, seen: Observed, failed_control: tuple[Control, Observed] | None
    ) -> Judged:
        if emptiness := _emptiness(seen):
            return self._end("vacuous", f"With the mutation the command checks nothing: {emptiness}.", seen)
        proof = prove(self._scratch, mutant.edits, seen, self._baseline, self._rerun)
        self._result.loaded, self._result.line_ran = proof.loaded, proof.line_ran
        if proof.doubt:
            return self._end("not-loaded", proof.doubt.replace(f"{self._scratch.root}/", ""))
        if seen.passed:
            return self._end("green", _why_it_survived(proof.loaded, proof.line_ran, seen))
        if failed_control:
            return self._end(
                "control-red", f"The control `{failed_control[0].command}` failed too.", failed_control[1]
            )
        if seen.run.timed_out:
            return self._end("timeout", "The command hung with the mutation, and was stopped.")
        return self._end("red", f"The command fails with the mutation. {mutant.caveat}".strip())

    def _rerun(self, edits: tuple[Edit, ...]) -> Observed:
        with self._scratch.mutated(edits):
            return self._bench.run(self._scratch, self._trial.build, self._trial.command, self._baseline)

    def _end(self, outcome: Outcome, message: str, seen: Observed | None = None) -> Judged:
        self._result.outcome, self._result.message = outcome, message
        return Judged(self._result, seen.output if seen else "", self._baseline.imported)


def _emptiness(seen: Observed) -> str:
    run, tests = seen.run, seen.run.tests
    if run.exit_status == _SKIPPED_STATUS:
        return "it exits 77, which means skipped"
    if run.timed_out or (tests and tests.failed):
        return ""
    found_nothing = run.exit_status == _PYTEST_FOUND_NOTHING and "pytest" in " ".join(seen.events["ran"])
    says_so = seen.passed or re.search(r"No tests (were found|ran)|NO TESTS RAN|no tests to run", seen.output)
    if found_nothing or (
        tests and tests.passed == 0 and (says_so or run.exit_status == _PYTEST_FOUND_NOTHING)
    ):
        return "every test was skipped" if tests and tests.skipped else "it selects no test"
    return "its tests make no assertion" if seen.passed and tests and tests.assertions == 0 else ""


def _why_it_survived(loaded: bool, line_ran: bool | None, seen: Observed) -> str:
    if seen.run.tests and seen.run.tests.failed:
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
            language_of(edit.path) == "python"
            and not _complaint(edit.before)
            and (error := _complaint(edit.after))
        ):
            return f"{edit.path}:{error}"
    return ""


def _complaint(source: bytes | None) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source or b"", "<mutant>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        return f"{error.lineno}: {error.msg}"
    except (ValueError, RecursionError) as error:
        return f"1: {error}"
    return ""
