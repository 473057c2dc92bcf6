"""One run of a command: what is asked for, and what was seen."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from livepath_audit.mutation.model import Edit, Mutant, Run
from livepath_audit.syntax.rewrites import Answers, Query, Returned


class Watch:
    """The statements and values that a baseline is to trace in Python files. Each has a number."""

    def __init__(self) -> None:
        self.probes: dict[tuple[str, int, int], int] = {}
        self.queries: dict[tuple[str, Query], int] = {}
        # Whether pytest runs in one process, whatever its settings say.
        self.is_serial = False

    def probe(self, path: str, line: int, column: int = -1) -> int:
        return self.probes.setdefault((path, line, column), len(self.probes))

    def ask(self, path: str, query: Query) -> int:
        return self.queries.setdefault((path, query), len(self.queries))

    def answers(self, path: str, observed: "Observation") -> Answers:
        return {query: observed.values[n] for (file, query), n in self.queries.items() if file == path}


@dataclass(frozen=True)
class Trial:
    """How a run differs from a plain run of the command on the original files."""

    # What the files hold.
    edits: tuple[Edit, ...] = ()
    mutant: Mutant | None = None
    # The files hold the mutant, but Python loads the original, which only a check of the text can notice.
    is_decoy: bool = False
    # The tests to run, in order. None for those that the command selects.
    tests: tuple[str, ...] | None = None
    # The first what ends the run. Otherwise the command decides.
    stop_at: Literal["", "failure", "assertion"] = ""
    # Set for a baseline.
    watch: Watch | None = None
    # The files hold a build with switches, so a new build is needed only if they have changed.
    is_switched: bool = False


class Failure(NamedTuple):
    """How a test of pytest's failed. The place is the innermost frame in the project."""

    test: str
    error: str
    is_assertion: bool
    path: str
    line: int
    mentions_none: bool
    order: int


class Ended(NamedTuple):
    outcome: str
    seconds: float
    started: float


@dataclass(frozen=True)
class Observation:
    """One run of a build and a command, with its output, the hook's events and the files it used."""

    run: Run
    output: str
    seconds: float
    events: Mapping[str, set[str]]
    rebuilt: bool = False
    imported: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()
    is_selection: bool = False
    # For a baseline: whether later runs can be forks of a waiting pytest.
    can_fork: bool = False

    @property
    def passed(self) -> bool:
        # A floor on coverage fails any selection of the tests.
        tests = self.run.tests
        is_clean = (
            self.is_selection and tests and tests.passed and not tests.failed and not self.run.timed_out
        )
        return self.run.exit_status == 0 or bool(is_clean)

    @property
    def build_failed(self) -> bool:
        return self.run.exit_status is None and not self.run.timed_out

    @cached_property
    def ended(self) -> dict[str, Ended]:
        """pytest's tests, in the order in which they ran."""
        rows = sorted(map(json.loads, self.events["ended"]), key=lambda row: row[-1])
        return {test: Ended(*rest) for test, *rest in rows}

    @cached_property
    def failures(self) -> list[Failure]:
        """With the test that was running when the process died or was stopped."""
        failed = sorted((Failure(*json.loads(row)) for row in self.events["failure"]), key=lambda f: f.order)
        unfinished = self.events["begun"] - self.ended.keys() - {each.test for each in failed}
        return [*failed, *(Failure(test, "", False, "", 0, False, 0) for test in sorted(unfinished))]

    @cached_property
    def hits(self) -> Mapping[int, set[str]]:
        """The tests during which each probe ran."""
        hits = defaultdict(set)
        for number, _, test in (row.partition(" ") for row in self.events["hit"]):
            hits[int(number)].add(test)
        return hits

    @cached_property
    def values(self) -> Mapping[int, list[Returned]]:
        values = defaultdict(list)
        for number, name, neutral, *indices in map(json.loads, sorted(self.events["value"])):
            values[number].append(Returned(name, neutral, *map(tuple, indices)))
        return values
