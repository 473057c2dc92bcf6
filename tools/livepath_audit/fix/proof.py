"""Builds a draft and runs its tests, in a scratch copy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from livepath_audit.errors import CannotCheck
from livepath_audit.fix.draft import Draft
from livepath_audit.mutation.load_check import is_other_copy
from livepath_audit.mutation.machine import describe_machine
from livepath_audit.mutation.reasons import why_vacuous
from livepath_audit.mutation.run import MutationRun
from livepath_audit.mutation.runner import CommandRunner
from livepath_audit.mutation.scratch import ScratchCopy
from livepath_audit.mutation.toolchains import toolchain_of
from livepath_audit.mutation.toolchains.base import Suite
from livepath_audit.mutation.trial import Observation, Trial
from livepath_audit.project.tree import Project

_SHOWN_LINES = 15


def suites_for(project: Project, paths: list[str], given: Suite | None) -> list[Suite]:
    config = project.config
    given = given or (Suite(config.test_command, config.test_build or None) if config.test_command else None)
    suites = []
    for path in paths:
        suite = given or toolchain_of(path).find_suite(project.root.resolve(), path)
        if suite is None:
            raise CannotCheck(
                f"nothing was written, because no test command was found for {path}. "
                "Name one with --test-command, or read the patch of `audit fix` and apply it yourself"
            )
        suites.append(suite)
    return list(dict.fromkeys(suites))


class Proof:
    def __init__(self, runner: CommandRunner, suites: list[Suite], say: Callable[[str], None]) -> None:
        self._runner, self._suites, self._say = runner, suites, say
        self._baselines: dict[Suite, Observation] = {}

    def failure(self, draft: Draft) -> str:
        """What goes wrong with the draft's edits. Empty if every suite still builds and passes."""
        for suite in self._suites:
            with self._runner.scratch(suite.build or "", [suite.command]) as scratch:
                if suite not in self._baselines:
                    self._say(f"running `{suite.command}` in a scratch copy, before any removal")
                    self._baselines[suite] = self._runner.run(scratch, suite.build, suite.command, Trial())
                _require_pass(suite, baseline := self._baselines[suite])
                self._say(f"running it with {len(draft.edits())} of the files edited")
                seen = self._runner.run(scratch, suite.build, suite.command, Trial(draft.edits()), baseline)
            _require_own_copy(draft, scratch, seen)
            if seen.build_failed:
                return "the build fails without it"
            if why_vacuous(seen) and not why_vacuous(baseline):
                return "no test would be left to show that the rest still works"
            if not seen.passed:
                failing = "".join(f", as {each} does" for each in seen.run.failing_tests[:1])
                return (
                    "the tests hang without it"
                    if seen.run.timed_out
                    else f"the tests fail without it{failing}"
                )
            if seen.run.tests and baseline.run.tests and seen.run.tests.skipped > baseline.run.tests.skipped:
                return "more tests are skipped without it"
        return ""


def _require_own_copy(draft: Draft, scratch: ScratchCopy, seen: Observation) -> None:
    """Tests that import an installed copy of the code show nothing about the edits."""
    for edit in draft.edits():
        for path in (each for each in seen.events["ran"] if is_other_copy(edit, each, scratch)):
            raise CannotCheck(f"nothing was written, because the tests load {path} in place of {edit.path}")


def _require_pass(suite: Suite, baseline: Observation) -> None:
    if not baseline.passed:
        tail = " | ".join(filter(None, map(str.strip, baseline.output.splitlines()[-_SHOWN_LINES:])))
        tail = ", ".join(baseline.run.failing_tests[:3]) or tail
        command = suite.build if baseline.build_failed else suite.command
        raise CannotCheck(f"nothing was written, because `{command}` fails before any removal: {tail}")
    if baseline.run.tests and not baseline.run.tests.passed and not suite.build:
        raise CannotCheck(f"nothing was written, because `{suite.command}` runs no test")


@contextmanager
def proving(project: Project, suites: list[Suite], say: Callable[[str], None]) -> Iterator[Proof]:
    commands = [text for each in suites for text in (each.command, each.build or "")]
    run = MutationRun(project.root.resolve(), ".", project.config.scratch_links, describe_machine(), 1)
    with run.runner(commands) as runner:
        yield Proof(runner, suites, say)
