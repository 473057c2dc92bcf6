"""The `gates` part of `audit check`: the declared gates and the change's mutations, and what they mean."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from livepath_audit.analysis.indexing import with_deep_stack
from livepath_audit.analysis.model import Finding
from livepath_audit.analysis.program import Program
from livepath_audit.analysis.result import Analysis
from livepath_audit.check.diff import RULE, DiffPlan, plan_diff
from livepath_audit.check.part import Context, Outcome, finding
from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.mutation.derived import DERIVED_GATE, DerivedResults
from livepath_audit.mutation.edits import describe
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.evidence import judge_evidence
from livepath_audit.mutation.gates import Gate
from livepath_audit.mutation.machine import describe_machine, missing_needs
from livepath_audit.mutation.model import CAUGHT, FINDINGS, FinishedScenario, Machine, Result, Scenario
from livepath_audit.mutation.run import MutationRun, gate_scenarios
from livepath_audit.mutation.toolchains.base import Suite
from livepath_audit.records.owed import OwedRow
from livepath_audit.review.unread import unread_source


@dataclass(frozen=True)
class UnmetGate:
    """A gate that needs a GPU or a program that this machine lacks."""

    gate: Gate
    is_excused: bool
    message: str
    # Whether it is stored evidence that excuses it.
    is_trusted: bool = False

    def results(self) -> Iterator[FinishedScenario]:
        row, path = self.gate.row, self.gate.path
        for each in self.gate.mutations:
            result = Result(
                row, "not-run", describe(each.change), path, each.line, self.message, each.command
            )
            yield FinishedScenario(result)


def unmet_gates(
    root: Path, gates: Sequence[Gate], machine: Machine, open_rows: Callable[[], Sequence[OwedRow]]
) -> list[UnmetGate]:
    """The gates that cannot run here. Fresh evidence or an open Owed row excuses one."""
    unmet = []
    for gate in gates:
        if missing := missing_needs(gate.needs, machine):
            lack = f"This machine has no {' or '.join(missing)}"
            if (evidence := judge_evidence(root, gate)).state == "fresh":
                unmet.append(
                    UnmetGate(gate, True, f"{lack}; the stored evidence still matches the code.", True)
                )
            elif row := next((row for row in open_rows() if _owes(row, gate)), None):
                unmet.append(UnmetGate(gate, True, f"{lack}; the run is owed at {row.path}:{row.line}."))
            else:
                repair = f"Record it on a machine that has, or list the gate `{gate.row}` under Owed."
                unmet.append(
                    UnmetGate(gate, False, f"{lack}, and the gate's evidence is {evidence}. {repair}")
                )
    return unmet


def _owes(row: OwedRow, gate: Gate) -> bool:
    """Whether the row is about running this gate. Being in the gate's own spec is not enough."""
    return row.mentions(gate.row) and any(word in row.text.lower() for word in ("gate", *gate.needs))


def outcome_findings(results: Sequence[FinishedScenario], unmet: Sequence[UnmetGate]) -> list[Finding]:
    found = [_finding_of(each) for each in results if each.result.outcome not in CAUGHT]
    unexcused = (each for each in unmet if not each.is_excused)
    return found + [
        Finding("gate-not-run", each.gate.path, 1, f"`{each.gate.row}`: {each.message}", each.gate.row, True)
        for each in unexcused
    ]


def _finding_of(finished: FinishedScenario) -> Finding:
    result = finished.result
    if finished.subject and result.outcome == "green":
        mutation = result.mutation.removesuffix(f" at {result.path}:{result.line}")
        start = "" if result.mutant is None else f"No test fails if you {mutation}. "
        message = start + result.message.removeprefix(
            "The mutant survived: its line ran, and no test noticed. "
        )
        return Finding(RULE, result.path, result.line, message, finished.subject, True)
    message = f"`{result.gate}`: {result.mutation}. {result.message}"
    return Finding(f"gate-{result.outcome}", result.path, result.line, message, result.gate, True)


def check_gates(context: Context) -> Outcome:
    root, machine = context.project.root.resolve(), describe_machine()
    unmet = unmet_gates(root, context.gates, machine, lambda: context.open_rows)
    outcome = Outcome(0, "mutation", outcome_findings([], unmet))
    outcome.notes += [f"{each.gate.row} was not run. {each.message}" for each in unmet if each.is_excused]
    outcome.trusted += sum(len(each.gate.mutations) for each in unmet if each.is_trusted)

    tree = WorkingTree(root)
    scenarios: list[Scenario] = []
    for gate in context.gates:
        if any(each.gate is gate for each in unmet):
            continue
        if context.stale_only and judge_evidence(root, gate).state == "fresh":
            outcome.trusted += len(gate.mutations)
            outcome.notes.append(f"{gate.row} was not rerun: its stored evidence still matches the code")
            continue
        try:
            scenarios += gate_scenarios(tree, gate)
        except UsageError as error:  # The code that the gate names has moved or gone.
            outcome.findings.append(finding("gate-stale", gate.path, 1, str(error), gate.row))

    mutation_run = MutationRun(root, ".", context.project.config.scratch_links, machine, context.jobs)
    results = mutation_run.run(scenarios, context.on_mutation)
    if context.since:
        try:
            results += _mutate_change(context, mutation_run, outcome)
        except CannotCheck as error:  # What the gates found still stands.
            outcome.could_not_check.append(str(error))
    outcome.checked += sum(each.result.outcome != "not-run" for each in results)
    outcome.findings += outcome_findings([each for each in results if each.result.outcome in FINDINGS], [])
    outcome.could_not_check += [
        _why_not_checked(each) for each in results if each.result.outcome not in (*CAUGHT, *FINDINGS)
    ]
    return outcome


def _mutate_change(context: Context, mutation_run: MutationRun, outcome: Outcome) -> list[FinishedScenario]:
    plan = plan_change(context, Suite(""), skips_dead_code=True)
    budget = context.budget or context.project.config.mutation_seconds
    derived = plan.run(mutation_run, budget, context.on_mutation)
    outcome.notes += notes_on_derived(plan, derived)
    outcome.has_looked = not plan.dead
    outcome.could_not_check += plan.could_not_check
    outcome.waived += plan.waived
    return derived.finished


def plan_change(context: Context, suite: Suite, skips_dead_code: bool) -> DiffPlan:
    def is_surely_dead() -> bool:
        with suppress(CannotCheck):
            return skips_dead_code and not context.report.missing_roots
        return False

    def plan() -> DiffPlan:
        change = context.change
        found = plan_diff(change, _analysis(context) if change.may_rewire else None, suite, is_surely_dead)
        found.could_not_check += [f"{each.path}: {each.cause}" for each in unread_source(change)]
        return found

    return with_deep_stack(plan)


def _analysis(context: Context) -> Analysis | None:
    """A project with no roots can still be mutated, so it is read as a library, or else with no graph."""
    with suppress(CannotCheck):
        return context.analysis
    with suppress(CannotCheck):
        project = replace(context.project, skipped=list(context.project.skipped))
        return Program(project, context.cache, context.progress).analysis()
    return None


def notes_on_derived(plan: DiffPlan, derived: DerivedResults) -> list[str]:
    notes = []
    if aside := [each.result for each in derived.set_aside if each not in derived.finished]:
        places = ", ".join(dict.fromkeys(f"{each.path}:{each.line}" for each in aside))
        notes.append(
            f"mutants set aside, because no stand-in for the deleted value builds and runs: {places}"
        )
    if plan.dead:
        more = f" and {len(plan.dead) - 1} more" if len(plan.dead) > 1 else ""
        notes.append(f"not mutated, because production does not reach it: {min(plan.dead)}{more}")
    elif not (derived.finished or plan.could_not_check):
        ran = ", and the tests run each of its statements" if derived.statements else ""
        notes.append(f"the change has nothing to mutate{ran}")
    return notes


def _why_not_checked(finished: FinishedScenario) -> str:
    result = finished.result
    command = (
        f" It is `{result.command}`."
        if result.gate == DERIVED_GATE and result.mutant is None and result.baseline
        else ""
    )
    return f"{result.gate}: {result.mutation}: {result.outcome}. {result.message}{command}"
