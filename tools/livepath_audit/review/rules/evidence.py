"""`stale-evidence`: a change to code that only a hardware gate checks, with no record of a run on it."""

from livepath_audit.mutation.evidence import covered, evidence_state
from livepath_audit.mutation.gates import load_gates
from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, RuleResult, Span


def check(change: Change) -> RuleResult:
    root = change.project.root
    gates = [gate for gate in load_gates(root) if gate.needs]
    paths = [file.path for file in change.files if not file.is_cosmetic] if gates else []
    examined = RuleResult(len(gates), [])
    for gate in gates:
        touched = sorted(covered(root, gate, paths), key=lambda path: (path == gate.path, path))
        if touched and (state := evidence_state(root, gate)) != "fresh":
            needs, path = " and ".join(gate.needs), touched[0]
            files = path + (f" and {len(touched) - 1} more" if touched[1:] else "")
            problem = (
                f"the gate {gate.row} covers {files} and needs {needs}, and its stored evidence is {state}"
            )
            repair = f"Run `audit mutate {gate.row} --record` on a machine that has {needs}"
            line = next((pair.new.line for pair in change.edited if pair.new.file.path == path), 1)
            spans = [Span(each, 1, 2**31) for each in (*touched, gate.path)]
            examined.hits.append(Hit(path, line, problem, repair, gate.row, spans))
    return examined
