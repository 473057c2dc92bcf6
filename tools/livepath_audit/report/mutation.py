"""Mutation results for a terminal."""

from collections import Counter
from collections.abc import Sequence

import click

from livepath_audit.mutation.model import CAUGHT, FINDINGS, FinishedScenario, Run
from livepath_audit.report.text import count, printable

_SHOWN_OUTPUT = 15
_SHOWN_TESTS = 5


def render_scenario(finished: FinishedScenario) -> str:
    result = finished.result
    colour = "green" if result.outcome in CAUGHT else "red" if result.outcome in FINDINGS else "yellow"
    details = [result.message]
    if result.outcome not in CAUGHT:
        details += [row for row in result.diff.splitlines()[2:] if row.startswith(("+", "-"))][:_SHOWN_OUTPUT]
    details += [f"command:  {result.command}"]
    details += [
        f"{name}: {_describe_run(run)}"
        for name, run in (("baseline", result.baseline), ("mutant  ", result.mutant))
        if run
    ]
    details += [f"failing:  {name}" for name in result.failing_tests[:_SHOWN_TESTS]]
    if len(result.failing_tests) > _SHOWN_TESTS:
        details.append(f"          and {len(result.failing_tests) - _SHOWN_TESTS} more")
    details += [f"| {row[:200]}" for row in finished.output.rstrip().splitlines()[-_SHOWN_OUTPUT:]]
    heading = f"{click.style(result.outcome, fg=colour, bold=True)}  "
    heading += printable(f"{result.gate}: {result.mutation}")
    return "\n".join([heading, *(f"    {printable(row.expandtabs())}" for row in details)]) + "\n"


def render_totals(results: Sequence[FinishedScenario], trusted: int) -> str:
    outcomes = Counter(finished.result.outcome for finished in results)
    listed = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common())
    evidence = f" ({trusted} trusted from stored evidence)" if trusted else ""
    return f"{count(len(results), 'mutation')}: {listed}{evidence}\n"


def _describe_run(run: Run) -> str:
    if run.exit_status is None:
        return "stopped at its time limit" if run.timed_out else "the build failed"
    text = f"exit {run.exit_status}"
    if tests := run.tests:
        text += f"; {tests.passed} passed, {tests.failed} failed, {tests.skipped} skipped"
        text += "" if tests.assertions is None else f"; {tests.assertions} assertions"
    return text
