"""What is mutated, and what came of it. The fields of `Result` and its parts are the JSON keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from livepath_audit.syntax.rewrites import Answers, Excerpt, Query, StandIn

Outcome: TypeAlias = Literal[
    "red",
    "green",
    "control-red",
    "timeout",
    "broken",
    "baseline-red",
    "vacuous",
    "not-loaded",
    "not-run",
    "inconclusive",
    "flaky",
]
CAUGHT: tuple[Outcome, ...] = ("red", "timeout")
FINDINGS: tuple[Outcome, ...] = ("green", "control-red")


@dataclass(frozen=True)
class Site:
    """A line of a file, or a whole definition in it, or the whole file."""

    path: str
    line: int | None = None
    symbol: str | None = None

    def __str__(self) -> str:
        return self.path + (f":{self.line}" if self.line else f"::{self.symbol}" if self.symbol else "")


@dataclass(frozen=True)
class DeleteCall:
    site: Site
    callee: str | None


@dataclass(frozen=True)
class DisableGuard:
    site: Site
    text: str = ""  # picks the guards whose first lines hold it


@dataclass(frozen=True)
class Replace:
    site: Site
    old: str
    new: str


@dataclass(frozen=True)
class Revert:
    path: str
    revision: str


@dataclass(frozen=True)
class Patch:
    path: str


Change: TypeAlias = DeleteCall | DisableGuard | Replace | Revert | Patch


@dataclass(frozen=True)
class Edit:
    """One file's bytes. None means that it does not exist."""

    path: str
    before: bytes | None
    after: bytes | None


@dataclass(frozen=True)
class Mutant:
    """One way to make a change. The caveat tells the user if it shows less than was asked for."""

    edits: tuple[Edit, ...]
    caveat: str = ""
    # These three are those of its Rewrite.
    stand_in: StandIn = field(default="exact", compare=False)
    is_rival: bool = field(default=False, compare=False)
    queries: tuple[Query, ...] = field(default=(), compare=False)
    excerpt: Excerpt | None = field(default=None, compare=False)
    # The number that turns it on, if the scenario has a build with switches.
    switch: int | None = None


@dataclass(frozen=True)
class Derived:
    """What the trace of a change has shown about one of its mutations."""

    function: str
    # Which test to write, if it survives.
    advice: str
    # The command as the report shows it.
    command: str
    # The selections of tests to try in turn, where None is the whole command.
    rounds: tuple[tuple[str, ...] | None, ...] = (None,)
    # Whether the trace has shown that the command runs this copy of the code.
    is_traced: bool = False
    # Whether its line may run before the tests start.
    runs_early: bool = True
    # The files with every switch in them, which one build serves.
    switched: tuple[Edit, ...] = ()


@dataclass(frozen=True)
class Scenario:
    """One mutation with the commands that test it. The first of `mutants` that builds decides the outcome."""

    gate: str
    description: str
    path: str
    line: int
    mutants: tuple[Mutant, ...]
    command: str
    build: str | None = None
    controls: tuple[str, ...] = ()
    # Gives better mutants, once the baseline has answered the queries of these.
    refit: Callable[[Answers], tuple[Mutant, ...]] | None = None
    # Set if it was derived from a change, and not named by the user.
    derived: Derived | None = None

    def unrun_result(self) -> "Result":
        command = self.derived.command if self.derived else self.command
        return Result(self.gate, "not-run", self.description, self.path, self.line, "", command, self.build)


@dataclass(slots=True)
class Counts:
    """How many tests a runner reported. Only some runners count assertions."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    assertions: int | None = None


@dataclass(slots=True)
class Run:
    """A build and a command. A status is None if the step did not run, or did not end in time."""

    build_status: int | None = None
    exit_status: int | None = None
    timed_out: bool = False
    tests: Counts | None = None
    failing_tests: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Control:
    """A command that must stay green with the mutation."""

    command: str
    baseline: Run
    mutant: Run | None = None


@dataclass(slots=True)
class Machine:
    system: str
    architecture: str
    processor: str
    gpus: list[dict[str, str]]


@dataclass(slots=True)
class Result:
    gate: str
    outcome: Outcome
    mutation: str
    path: str
    line: int
    message: str
    command: str
    build: str | None = None
    diff: str = ""
    baseline: Run | None = None
    mutant: Run | None = None
    failing_tests: list[str] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)
    # None where it could not be observed.
    loaded: bool | None = None
    line_ran: bool | None = None
    hashes: dict[str, dict[str, str | None]] = field(default_factory=dict)
    machine: Machine | None = None


@dataclass(frozen=True)
class FinishedScenario:
    """A result, with the details that are left out of its JSON because they differ from run to run."""

    result: Result
    output: str = ""
    imported: frozenset[str] = frozenset()
    # The other files that the baseline read, such as its fixtures' data.
    read: frozenset[str] = frozenset()
    # No mutant could be made that builds and runs, so the tests are not to blame.
    is_unviable: bool = False
    # For a mutation of a change, the function that it is in.
    subject: str = ""
