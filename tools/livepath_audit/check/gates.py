"""What mutation outcomes mean for a merge, and the declared gates as a part of `audit check`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from livepath_audit.analysis.model import Finding
from livepath_audit.check.part import Context, Outcome, finding
from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits import describe
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.evidence import evidence_state
from livepath_audit.mutation.gates import Gate
from livepath_audit.mutation.machine import describe_machine, missing_needs
from livepath_audit.mutation.model import CAUGHT, FINDINGS, FinishedScenario, Machine, Result, Scenario
from livepath_audit.mutation.run import MutationRun, gate_scenarios
from livepath_audit.records.owed import OwedRow


@dataclass(frozen=True)
class UnmetGate:
    """A gate that needs a GPU or a program that this machine lacks."""

    gate: Gate
    is_excused: bool
    message: str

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
            if (state := evidence_state(root, gate)) == "fresh":
                unmet.append(UnmetGate(gate, True, f"{lack}; the stored evidence still matches the code."))
            elif row := next((row for row in open_rows() if _owes(row, gate)), None):
                unmet.append(UnmetGate(gate, True, f"{lack}; the run is owed at {row.path}:{row.line}."))
            else:
                repair = f"Record it on a machine that has, or list the gate `{gate.row}` under Owed."
                unmet.append(UnmetGate(gate, False, f"{lack}, and the gate's evidence is {state}. {repair}"))
    return unmet


def _owes(row: OwedRow, gate: Gate) -> bool:
    """Whether the row is about running this gate. Being in the gate's own spec is not enough."""
    return row.mentions(gate.row) and any(word in row.text.lower() for word in ("gate", *gate.needs))


def outcome_findings(results: Sequence[FinishedScenario], unmet: Sequence[UnmetGate]) -> list[Finding]:
    found = [
        (f"gate-{each.outcome}", each.path, each.line, each.gate, f"{each.mutation}. {each.message}")
        for each in (finished.result for finished in results)
        if each.outcome not in CAUGHT
    ]
    found += [("gate-not-run", u.gate.path, 1, u.gate.row, u.message) for u in unmet if not u.is_excused]
    return [Finding(rule, path, line, f"`{row}`: {text}", row, True) for rule, path, line, row, text in found]


def check_gates(context: Context) -> Outcome:
    root, machine = context.project.root.resolve(), describe_machine()
    unmet = unmet_gates(root, context.gates, machine, lambda: context.open_rows)
    outcome = Outcome(0, "mutation", outcome_findings([], unmet))
    outcome.notes += [f"{each.gate.row} was not run. {each.message}" for each in unmet if each.is_excused]

    tree = WorkingTree(root)
    scenarios: list[Scenario] = []
    for gate in context.gates:
        if any(each.gate is gate for each in unmet):
            continue
        if context.stale_only and evidence_state(root, gate) == "fresh":
            outcome.checked += len(gate.mutations)
            outcome.notes.append(f"{gate.row} was not rerun: its stored evidence still matches the code")
            continue
        try:
            scenarios += gate_scenarios(tree, gate)
        except UsageError as error:  # The code that the gate names has moved or gone.
            outcome.findings.append(finding("gate-stale", gate.path, 1, str(error), gate.row))

    mutation_run = MutationRun(root, ".", context.project.config.scratch_links, machine, context.jobs)
    results = mutation_run.run(scenarios, context.on_mutation)
    outcome.checked += len(results)
    outcome.findings += outcome_findings([each for each in results if each.result.outcome in FINDINGS], [])
    outcome.could_not_check += [
        _why_not_checked(each) for each in results if each.result.outcome not in (*CAUGHT, *FINDINGS)
    ]
    return outcome


def _why_not_checked(finished: FinishedScenario) -> str:
    result = finished.result
    return f"{result.gate}: {result.mutation}: {result.outcome}. {result.message}"
