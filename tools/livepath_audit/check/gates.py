"""The declared gates, as a part of `audit check`."""

from livepath_audit.check.outcomes import outcome_findings, unmet_gates
from livepath_audit.check.part import Context, Outcome, finding
from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.evidence import evidence_state
from livepath_audit.mutation.machine import describe_machine
from livepath_audit.mutation.model import CAUGHT, FINDINGS, FinishedScenario, Scenario
from livepath_audit.mutation.run import MutationRun, gate_scenarios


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
