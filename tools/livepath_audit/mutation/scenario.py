"""Runs one scenario: the baseline, the mutant and the controls, and then decides the outcome.

A failure is a catch only if a test failed, the stand-in did not crash it, and that test passes without the
mutation and fails again with it. Under plain pytest all of this is first tried in forks of one waiting
process. Whatever those leave in doubt is settled by running the command itself.
"""

import re
from dataclasses import dataclass, replace

from livepath_audit.mutation.child.recorder import OUTSIDE_TESTS
from livepath_audit.mutation.counts import failed_to_build
from livepath_audit.mutation.crashes import UNNAMED, tests_that_noticed
from livepath_audit.mutation.edits import changed_lines, diff_of
from livepath_audit.mutation.evidence import content_hash
from livepath_audit.mutation.load_check import LoadCheck, answers_from_script, check_loading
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
from livepath_audit.mutation.reasons import (
    a_test_failed,
    syntax_error,
    why_it_crashed,
    why_it_survived,
    why_unusable,
    why_vacuous,
)
from livepath_audit.mutation.runner import CommandRunner
from livepath_audit.mutation.scratch import ScratchCopy
from livepath_audit.mutation.toolchains import narrowed
from livepath_audit.mutation.toolchains.python import is_plain_pytest
from livepath_audit.mutation.trial import Observation, Trial
from livepath_audit.syntax.registry import PYTHON, language_of

# How many failing tests are rerun alone, before the whole command is.
_MOST_RERUN = 2
_READS_TEXT = "The command objects to the mutant's text, as a linter would."
_PASSES_AGAIN = "passes with the mutation on a second run"
# A kernel that is compiled from its source text runs the mutant, whatever the module was loaded from.
_READS_OWN_SOURCE = re.compile(rb"\b\w?jit\b|getsource")


def builder_of(paths: list[str], build: str | None, command: str) -> str:
    """What may leave a binary in the copy. Scenarios with the same answer can share one."""
    return build or ("" if all(language_of(path) is PYTHON for path in paths) else command)


def ask_baselines(scenario: Scenario, runner: CommandRunner) -> None:
    """Tells the baselines what to trace for this scenario."""
    mutant = scenario.mutants[0]
    for query in mutant.queries:
        runner.watches[scenario.command].ask(scenario.path, query)
    for command in filter(is_plain_pytest, (scenario.command, *scenario.controls)):
        for line in _original_lines(mutant) if mutant.excerpt else ():
            runner.watches[command].probe(scenario.path, line)


def _original_lines(mutant: Mutant) -> list[int]:
    edit = mutant.edits[0]
    return changed_lines(Edit(edit.path, edit.after, edit.before))


def run_scenario(scenario: Scenario, runner: CommandRunner, machine: Machine) -> FinishedScenario:
    builder = builder_of([edit.path for edit in scenario.mutants[0].edits], scenario.build, scenario.command)
    with runner.scratch(builder, (scenario.command, *scenario.controls)) as scratch:
        return _ScenarioRun(scenario, runner, scratch, machine).run()


@dataclass(frozen=True)
class _Verdict:
    """What one mutant came to."""

    outcome: Outcome
    message: str
    mutant: Mutant
    observed: Observation | None = None
    check: LoadCheck | None = None
    # The run whose output explains the outcome.
    shown: Observation | None = None
    is_unviable: bool = False


class _InDoubt(Exception):
    """Forks cannot settle it."""


class _ScenarioRun:
    def __init__(
        self, scenario: Scenario, runner: CommandRunner, scratch: ScratchCopy, machine: Machine
    ) -> None:
        self._scenario, self._derived = scenario, scenario.derived
        self._runner, self._scratch = runner, scratch
        self._baseline = runner.baseline(scratch, scenario.build, scenario.command)
        self._controls: list[Observation] = []
        self._is_forked = False
        self._result = scenario.unrun_result()
        self._result.baseline, self._result.machine = self._baseline.run, machine

    def run(self) -> FinishedScenario:
        scenario, first = self._scenario, self._scenario.mutants[0]
        if unusable := why_unusable(self._baseline, "The command"):
            return self._finish(_Verdict(*unusable, first, shown=self._baseline))
        for command in scenario.controls:
            self._controls.append(self._runner.baseline(self._scratch, scenario.build, command))
            self._result.controls.append(Control(command, self._controls[-1].run))
            if unusable := why_unusable(self._controls[-1], f"The control `{command}`"):
                return self._finish(_Verdict(*unusable, first, shown=self._controls[-1]))
        return self._finish(self._best_verdict(self._mutants()))

    def _mutants(self) -> tuple[Mutant, ...]:
        scenario, watch = self._scenario, self._runner.watches[self._scenario.command]
        if not (scenario.refit and scenario.mutants[0].queries):
            return scenario.mutants
        answers = watch.answers(scenario.path, self._baseline)
        if not any(map(answers.get, scenario.mutants[0].queries)) and self._baseline.events["unwatched"]:
            answers = answers_from_script(self._scratch, scenario.mutants[0], self._rerun)
        return scenario.refit(answers)

    def _best_verdict(self, mutants: tuple[Mutant, ...]) -> _Verdict:
        """The first mutant that builds and runs decides, except that a catch must hold for its rivals too."""
        kept: _Verdict | None = None
        for mutant in mutants:
            is_caught = kept is not None and kept.outcome in CAUGHT
            has_crashed = kept is not None and kept.outcome == "inconclusive"
            if (is_caught and not mutant.is_rival) or (
                has_crashed and mutant.stand_in in ("unknown", "trap")
            ):
                continue
            verdict = self._judge(mutant)
            if not verdict.is_unviable and verdict.outcome not in CAUGHT:
                return verdict
            if not is_caught and (kept is None or verdict.outcome != "broken"):
                kept = verdict
        assert kept is not None
        return kept

    def _judge(self, mutant: Mutant) -> _Verdict:
        if self._can_fork(mutant, self._scenario.command, self._baseline):
            try:
                self._is_forked = True
                verdict = self._verdict_on(mutant)
                if verdict.outcome == "flaky" or (verdict.check and verdict.check.line_ran):
                    return verdict
            except _InDoubt:
                pass
            finally:
                self._is_forked = False
                self._runner.end_pause(self._scratch)
        if error := syntax_error(mutant):
            return _Verdict("broken", f"The mutant is not valid Python: {error}", mutant, is_unviable=True)
        return self._verdict_on(mutant)

    def _can_fork(self, mutant: Mutant, command: str, baseline: Observation) -> bool:
        """A swap comes too late for a line that has run before the tests."""
        if not (mutant.excerpt and baseline.can_fork):
            return False
        return not (
            self._derived.runs_early if self._derived else OUTSIDE_TESTS in self._reaching(command, baseline)
        )

    def _reaching(self, command: str, baseline: Observation) -> set[str]:
        """The tests that ran the mutated lines in a command's baseline."""
        probes, path = self._runner.watches[command].probes, self._scenario.path
        numbers = (probes.get((path, line, -1)) for line in _original_lines(self._scenario.mutants[0]))
        return {
            test
            for number in numbers
            for test in ([OUTSIDE_TESTS] if number is None else baseline.hits[number])
        }

    def _verdict_on(self, mutant: Mutant) -> _Verdict:
        line_ran = False
        for tests in self._rounds():
            trial = replace(self._with(mutant), tests=tests)
            if self._derived:
                trial = replace(
                    trial, stop_at="assertion" if mutant.stand_in in ("neutral", "unknown") else "failure"
                )
            observed = self._run(trial)
            line_ran |= bool(observed.events["line"])
            if not observed.passed:
                break
        if self._is_broken(observed, mutant):
            message = "The mutant did not build, import or collect, so no test judged it."
            return _Verdict("broken", message, mutant, observed, shown=observed, is_unviable=True)
        has_failed = not observed.passed and a_test_failed(observed, self._baseline)
        if reason := why_vacuous(observed):
            message = f"With the mutation the command checks nothing: {reason}."
            return _Verdict("vacuous", message, mutant, observed, shown=observed)
        if not (observed.passed or has_failed or (self._derived and observed.run.tests)):
            message = "The command fails with the mutation, but no test does. Take other checks out of it."
            return _Verdict("inconclusive", message, mutant, observed, shown=observed)
        check = self._check_loading(mutant, observed, line_ran)
        if check.doubt:
            return _Verdict(
                "not-loaded", check.doubt.replace(f"{self._scratch.root}/", ""), mutant, observed, check
            )
        if not has_failed:
            return _Verdict("green", why_it_survived(check, observed), mutant, observed, check)
        noticed = tests_that_noticed(mutant, observed, self._baseline, str(self._scratch.root))
        confirmed = self._confirm(trial, observed, noticed) if noticed else None
        self._runner.end_pause(self._scratch)
        if failed_control := self._run_controls(mutant):
            message = f"The control `{failed_control[0].command}` failed too."
            return _Verdict("control-red", message, mutant, observed, check, failed_control[1])
        if confirmed is None:
            return _Verdict("inconclusive", why_it_crashed(mutant), mutant, observed, check, observed, True)
        return _Verdict(*confirmed, mutant, observed, check)

    def _rounds(self) -> tuple[tuple[str, ...] | None, ...]:
        if self._derived:
            return self._derived.rounds
        if not self._is_forked:
            return (None,)
        reaching = self._reaching(self._scenario.command, self._baseline)
        return (tuple(sorted(self._baseline.ended, key=lambda test: test not in reaching)),)

    def _with(self, mutant: Mutant) -> Trial:
        if self._derived and mutant.switch is not None:
            return Trial(self._derived.switched, mutant, is_switched=True)
        return Trial(mutant.edits, mutant)

    def _run(self, trial: Trial) -> Observation:
        scenario = self._scenario
        if not self._is_forked:
            return self._runner.run(self._scratch, scenario.build, scenario.command, trial, self._baseline)
        observed = self._runner.run_forked(self._scratch, scenario.command, trial, self._baseline)
        if observed is None:
            raise _InDoubt
        return observed

    def _rerun(self, edits: tuple[Edit, ...]) -> Observation:
        return self._run(Trial(edits))

    def _check_loading(self, mutant: Mutant, observed: Observation, line_ran: bool) -> LoadCheck:
        if self._is_forked:
            # Only the command itself can show that it passes, with whatever it does after its tests.
            if observed.passed and not (self._derived and line_ran):
                raise _InDoubt
            return LoadCheck(True, line_ran or None)
        if self._derived and self._derived.is_traced:
            return LoadCheck(True, True)
        return check_loading(self._scratch, mutant.edits, observed, self._baseline, self._rerun)

    def _confirm(self, trial: Trial, observed: Observation, noticed: list[str]) -> tuple[Outcome, str]:
        """Reruns one failing test without the mutation and then with it. Failing that, reruns them all."""
        assert trial.mutant
        can_select = self._baseline.ended or narrowed(self._scenario.command, noticed[:1])
        alone = [(test,) for test in noticed[:_MOST_RERUN] if test != UNNAMED and can_select]
        flaw = ""
        for tests in [*alone, trial.tests]:
            rerun = replace(trial, tests=tests)
            had_flaw, flaw = bool(flaw), self._rerun_twice(rerun, observed, noticed)
            if had_flaw and not flaw:  # Once a rerun has gone wrong, one that goes right may be luck too.
                self._runner.end_pause(self._scratch)
                flaw = self._rerun_twice(rerun, observed, noticed)
            if flaw == _READS_TEXT:
                return "inconclusive", flaw
            if not flaw and observed.run.timed_out:
                return "timeout", "The command hung with the mutation, and was stopped."
            if not flaw:
                return "red", f"The command fails with the mutation. {trial.mutant.caveat}".strip()
            # What a passing run left in a cache may hide the mutant, so the next try is in a new process.
            self._runner.end_pause(self._scratch)
        if self._is_forked and flaw != _PASSES_AGAIN:
            raise _InDoubt
        return "flaky", f"{noticed[0] or 'The command'} {flaw}."

    def _rerun_twice(self, trial: Trial, first: Observation, noticed: list[str]) -> str:
        """Runs tests without the mutation and with it. Says what went wrong, if anything did."""
        assert trial.mutant
        original = (
            replace(trial, mutant=None) if trial.is_switched else replace(trial, edits=(), is_decoy=True)
        )
        decoy = replace(trial, is_decoy=True) if self._has_decoy(trial, first) else original
        without = self._run(decoy)
        if not without.passed and self._runner.end_pause(self._scratch):  # The mutant may have left damage.
            without = self._run(decoy)
        if not without.passed and self._is_forked:
            raise _InDoubt
        if not without.passed and decoy is not original:
            is_blind = bool(without.events["unwatched"])
            if (without := self._run(original)).passed and not is_blind:
                return _READS_TEXT
        if not without.passed:
            return "fails without the mutation too, when it is run again"
        if (again := self._run(trial)).passed:
            return _PASSES_AGAIN
        failing = tests_that_noticed(trial.mutant, again, self._baseline, str(self._scratch.root))
        is_same = set(failing) & {*noticed, UNNAMED} and a_test_failed(again, self._baseline)
        is_unrelated = first.events["line"] and not (again.events["line"] or again.events["unwatched"])
        return "" if is_same and not is_unrelated else "fails in another way on a second run"

    def _has_decoy(self, trial: Trial, observed: Observation) -> bool:
        """Whether the hook loaded every mutated file, and so can load the original in its place."""
        return not observed.events["unwatched"] and all(
            str(self._scratch.root / edit.path) in observed.events["probed"]
            and edit.before is not None
            and not _READS_OWN_SOURCE.search(edit.before)
            for edit in trial.edits
        )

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
        has_failed = any(
            not language_of(name) and "_FailedTest" not in name for name in observed.run.failing_tests
        )
        if has_failed or failed_to_build(self._baseline.output):
            return False
        return failed_to_build(observed.output)

    def _run_controls(self, mutant: Mutant) -> tuple[Control, Observation] | None:
        """The first control that fails with the mutation, if any does."""
        for control, baseline in zip(self._result.controls, self._controls, strict=True):
            trial, observed = self._with(mutant), None
            if self._can_fork(mutant, control.command, baseline):
                observed = self._runner.run_forked(self._scratch, control.command, trial, baseline)
                self._runner.end_pause(self._scratch)
            if observed is None or not observed.passed:
                observed = self._runner.run(self._scratch, None, control.command, trial, baseline)
            control.mutant = observed.run
            if not observed.passed:
                return control, observed
        return None

    def _finish(self, verdict: _Verdict) -> FinishedScenario:
        result, baseline = self._result, self._baseline
        result.outcome, result.message, result.diff = (
            verdict.outcome,
            verdict.message,
            diff_of(verdict.mutant),
        )
        result.hashes = {
            edit.path: {"original": content_hash(edit.before), "mutant": content_hash(edit.after)}
            for edit in verdict.mutant.edits
        }
        if verdict.observed:
            result.mutant, result.failing_tests = verdict.observed.run, verdict.observed.run.failing_tests
        if verdict.check:
            result.loaded, result.line_ran = verdict.check.loaded, verdict.check.line_ran
        if self._derived and verdict.outcome == "green":
            result.message += f" {self._derived.advice}"
        output = verdict.shown.output if verdict.shown else ""
        subject = self._derived.function if self._derived else ""
        return FinishedScenario(
            result, output, baseline.imported, baseline.read, verdict.is_unviable, subject
        )
