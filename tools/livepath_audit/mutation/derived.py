"""Mutates the targets of a change, each against only the tests that reach it."""

import re
import shlex
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from livepath_audit.mutation.child.recorder import OUTSIDE_TESTS
from livepath_audit.mutation.edits import mutant_from
from livepath_audit.mutation.model import Derived, FinishedScenario, Outcome, Result, Scenario
from livepath_audit.mutation.reasons import why_unusable
from livepath_audit.mutation.run import MutationRun, Report
from livepath_audit.mutation.runner import CommandRunner, OutOfTime
from livepath_audit.mutation.scenario import builder_of
from livepath_audit.mutation.toolchains import narrowed
from livepath_audit.mutation.toolchains.base import Suite
from livepath_audit.mutation.tracing import Subject, Trace

DERIVED_GATE = "since"
# What is tried first, in case the budget runs out.
_URGENCY = ("guard", "call", "effect", "branch", "statement")
_MOST_SHOWN_TESTS = 5
_MOST_NEIGHBOURS = 20


@dataclass
class DerivedResults:
    finished: list[FinishedScenario] = field(default_factory=list)
    # The mutants that did not build, or that their stand-in made crash. They say nothing about the tests.
    set_aside: list[FinishedScenario] = field(default_factory=list)
    # How many changed statements the tests ran, apart from those that were mutated.
    statements: int = 0


@dataclass(frozen=True)
class DerivedRun:
    run: MutationRun
    budget: float
    # The test files that the change touches, whose tests are the likeliest to catch its mutants.
    changed_tests: Collection[str]

    def of(self, suites: Mapping[Suite, Sequence[Subject]], report: Report) -> DerivedResults:
        results, deadline = DerivedResults(), time.monotonic() + self.budget

        def take(finished: FinishedScenario) -> None:
            (results.set_aside if finished.is_unviable else results.finished).append(finished)
            if not finished.is_unviable:
                report(finished)

        for suite, subjects in suites.items():
            with self.run.runner([suite.command, suite.build or ""]) as runner:
                runner.deadline = deadline
                linked = {e.file.path: e for e in reversed(subjects) if runner.tree.is_shared(e.file.path)}
                for path, subject in linked.items():
                    message = f"{path} is under the scratch-links setting, so it cannot be mutated."
                    take(self._unrun(suite, subject, "not-run", message))
                if copied := [each for each in subjects if each.file.path not in linked]:
                    self._run_suite(runner, suite, copied, results, take)
        for finished in results.set_aside if not results.finished else ():
            results.finished.append(finished)
            report(finished)
        results.finished.sort(key=lambda each: (each.result.path, each.result.line))
        return results

    def _run_suite(
        self,
        runner: CommandRunner,
        suite: Suite,
        subjects: Sequence[Subject],
        results: DerivedResults,
        take: Report,
    ) -> None:
        builder = builder_of([each.file.path for each in subjects], suite.build, suite.command)
        try:
            with runner.scratch(builder, [suite.command]) as scratch:
                trace = Trace(runner, scratch, suite, subjects)
        except OutOfTime:
            for each in [each for each in subjects if each.target.kind != "statement"] or subjects:
                take(
                    self._unrun(suite, each, "not-run", "The time budget ran out before the baseline ended.")
                )
            return
        if unusable := why_unusable(trace.baseline, "The command"):
            finished = self._unrun(suite, subjects[0], *unusable)
            finished.result.baseline = trace.baseline.run
            take(replace(finished, output=trace.baseline.output))
            return
        scenarios = []
        for file, group in groupby(subjects, lambda each: each.file):
            own = list(group)
            if other := trace.other_copy(file):
                take(
                    self._unrun(
                        suite, own[0], "not-loaded", f"The command ran another copy of the code: {other}"
                    )
                )
                continue
            unrun = [each for each in own if trace.hits(each) == set()]
            for finished in self._never_run(suite, trace, own):
                take(finished)
            # Where a branch is never taken, the parts of its condition would only repeat that.
            conditions = [each.target.span for each in unrun]
            left = [e for e in own if not any(c.start <= e.target.span.start < c.end for c in conditions)]
            found = [(each, scenario) for each in left if (scenario := self._scenario(suite, trace, each))]
            results.statements += sum(
                each.target.kind == "statement" and bool(trace.hits(each)) for each in own
            )
            if not found and all(trace.hits(each) is None for each in own):
                take(
                    self._unrun(
                        suite,
                        own[0],
                        "not-loaded",
                        f"Nothing shows that the command runs this copy of {file.path}.",
                    )
                )
            scenarios += found
        # Each mutant without a switch undoes the build that the others share.
        scenarios.sort(
            key=lambda each: (each[1].mutants[0].switch is None, _URGENCY.index(each[0].target.kind))
        )
        self.run.run_with(runner, [scenario for _, scenario in scenarios], take)

    def _never_run(self, suite: Suite, trace: Trace, subjects: list[Subject]) -> Iterator[FinishedScenario]:
        """One result for each stretch of a function that no test runs."""
        ordered = sorted(subjects, key=lambda each: (each.target.trigger.start, each.target.span.start))
        for (_, is_unrun), group in groupby(ordered, lambda each: (each.function, trace.hits(each) == set())):
            stretch = list(group)
            if is_unrun:
                first, last = (
                    stretch[0].target.trigger.line,
                    max(each.target.trigger.end_line for each in stretch),
                )
                lines = f"line {first}" if first == last else f"lines {first} to {last}"
                finished = self._unrun(
                    suite, stretch[0], "green", f"No test runs {lines}. {_advice(stretch[0])}"
                )
                finished.result.baseline, finished.result.line_ran = trace.baseline.run, False
                yield finished

    def _unrun(self, suite: Suite, subject: Subject, outcome: Outcome, message: str) -> FinishedScenario:
        path, line = subject.file.path, subject.target.span.line
        result = Result(
            DERIVED_GATE, outcome, _describe(subject), path, line, message, suite.command, suite.build
        )
        result.machine = self.run.machine
        return FinishedScenario(result, subject=subject.function)

    def _scenario(self, suite: Suite, trace: Trace, subject: Subject) -> Scenario | None:
        mutants = [
            replace(mutant_from(subject.file, each), switch=number)
            for each, number in trace.rewrites(subject)
        ]
        mutants = [each for each in mutants if each.edits[0].before != each.edits[0].after]
        if not mutants:
            return None
        hits = trace.hits(subject)
        rounds = self._rounds(trace, subject, hits) if hits else (None,)
        derived = Derived(
            subject.function,
            _advice(subject),
            _shown_command(suite.command, rounds),
            rounds,
            is_traced=hits is not None,
            runs_early=hits is None or OUTSIDE_TESTS in hits,
            switched=trace.switched,
        )
        path, line = subject.file.path, subject.target.span.line
        return Scenario(
            DERIVED_GATE,
            _describe(subject),
            path,
            line,
            tuple(mutants),
            suite.command,
            suite.build,
            derived=derived,
        )

    def _rounds(self, trace: Trace, subject: Subject, hits: set[str]) -> tuple[tuple[str, ...] | None, ...]:
        """First the tests that were seen to run it, and then those that may depend on it unseen."""
        ended = trace.baseline.ended

        def distance(test: str) -> int | None:
            return subject.reaching.get(re.split(r"::|\.", test.partition("[")[0])[-1])

        def likelihood(test: str) -> tuple[bool, int, float]:
            is_changed = any(path.endswith(test.partition("::")[0]) for path in self.changed_tests)
            # Rounded, so that the order is the same on every run.
            return not is_changed, distance(test) or 99, round(ended[test].seconds) if test in ended else 0

        seen = tuple(sorted((test for test in trace.tests if test in hits), key=likelihood))
        unseen: list[str] = []
        if len(seen) < len(hits):  # It ran on import, in a shared fixture or in a program that names no test.
            if not ended:
                return (seen, None) if seen else (None,)
            unseen = [test for test in trace.tests if test not in hits]
        elif subject.may_be_cached or len(seen) == 1:
            unseen = [test for test in trace.tests if test not in hits and distance(test) is not None]
            if not subject.may_be_cached:  # No cache is in sight, so its neighbours are precaution enough.
                unseen = [test for test in unseen if test.startswith(seen[0].partition("::")[0])][
                    :_MOST_NEIGHBOURS
                ]
        rest = tuple(sorted(unseen, key=likelihood))
        # pytest stops at the first catch, so one round does for both.
        return (seen + rest,) if ended else tuple(filter(None, (seen, rest)))


def _describe(subject: Subject) -> str:
    return f"{subject.target.mutation} at {subject.file.path}:{subject.target.span.line}"


def _advice(subject: Subject) -> str:
    return f"Write a test that enters at `{subject.entry or subject.function}`: {subject.target.advice}."


def _shown_command(command: str, rounds: Sequence[tuple[str, ...] | None]) -> str:
    """A command that a reader can run: with the selected tests, if they are few."""
    tests = sorted(test for each in rounds for test in each or ())
    if None in rounds or len(tests) > _MOST_SHOWN_TESTS:
        return command
    return (
        f"{command} {shlex.join(tests)}"
        if command.endswith("pytest -q")
        else narrowed(command, tests) or command
    )
