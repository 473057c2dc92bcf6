"""The table of rows, gates and debts, computed from the records each time."""

from dataclasses import dataclass, field

from livepath_audit.check.matrices import spec_paths
from livepath_audit.check.part import Context
from livepath_audit.mutation.evidence import evidence_state
from livepath_audit.records.library import row_of


@dataclass(slots=True)
class Debt:
    path: str
    line: int
    owner: str | None
    text: str


@dataclass(slots=True)
class RowStatus:
    """One row of the table. The field names are the JSON keys."""

    row: str
    state: str | None = None
    specs: list[str] = field(default_factory=list)
    gate: str | None = None
    mutations: int = 0
    needs: list[str] = field(default_factory=list)
    evidence: str | None = None
    owed: list[Debt] = field(default_factory=list)


def row_statuses(context: Context) -> list[RowStatus]:
    """The status of each row that a matrix lists, or that a spec or gate file is named after."""
    rows: dict[str, RowStatus] = {}

    def row(name: str) -> RowStatus:
        return rows.setdefault(name.upper(), RowStatus(name))

    by_spec: dict[str, RowStatus] = {}
    for listed in context.matrices.rows:
        status = row(listed.id)
        status.state, status.specs = listed.state or None, spec_paths(context, listed)
        by_spec.update({path: status for path in status.specs if path not in by_spec})
    for gate in context.gates:
        status = row(gate.row)
        status.gate, status.mutations, status.needs = gate.path, len(gate.mutations), list(gate.needs)
        status.evidence = evidence_state(context.project.root, gate)
    for path in context.library.specs:
        if path not in by_spec:
            by_spec[path] = row(row_of(path))
            by_spec[path].specs.append(path)
    for debt in context.open_rows:
        owner = rows.get((debt.owner or "").upper()) or by_spec[debt.path]
        owner.owed.append(Debt(debt.path, debt.line, debt.owner, debt.text))
    return [rows[name] for name in sorted(rows)]
