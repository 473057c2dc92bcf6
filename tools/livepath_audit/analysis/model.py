"""A finished report. Field names are the JSON keys."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["production", "opt-in", "test-only", "unreached"]
Certainty: TypeAlias = Literal["exact", "possible", "observed"]

# Indexed by Stage.
VERDICTS: tuple[Verdict, ...] = ("production", "opt-in", "test-only", "unreached")


@dataclass(slots=True)
class Hop:
    """`symbol` goes on to the next hop at `path:line`. The last hop is the thing asked about."""

    symbol: str
    path: str
    line: int
    certainty: Certainty = "exact"
    # Why the step to the next hop is only possible.
    doubt: str = ""


@dataclass(slots=True)
class RootEntry:
    name: str
    path: str
    line: int
    kind: str


@dataclass(slots=True)
class SymbolEntry:
    name: str
    path: str
    line: int
    language: str
    verdict: Verdict
    certainty: Certainty
    requires: list[str]
    public: bool
    end_line: int


@dataclass(slots=True)
class GuardEntry:
    kind: str
    symbol: str
    path: str
    line: int
    verdict: Verdict
    certainty: Certainty
    requires: list[str]
    chain: list[Hop]
    text: str


@dataclass(slots=True)
class Finding:
    rule: str
    path: str
    line: int
    message: str
    symbol: str
    # Whether it sets exit 1.
    fails: bool = False
    # For a cluster of dead code: its functions, heads first, and their length together.
    members: list[str] = field(default_factory=list)
    lines: int = 0


@dataclass(slots=True)
class Waived:
    """A waiver that excused something."""

    rule: str
    path: str
    line: int
    reason: str
    # Whether the change under `--since` brought it.
    new: bool = False


@dataclass(slots=True)
class MissingRoot:
    """Why some code that looks dead is not reported. `add` is a line for the settings, or empty."""

    path: str
    message: str
    add: str

    def __str__(self) -> str:
        return self.message + (f". If so, add this to the audit's settings: {self.add}" if self.add else "")


@dataclass(slots=True)
class Skipped:
    path: str
    cause: str


@dataclass(slots=True)
class BlindSpot:
    """A function that was seen running from a root although the graph has no way to it."""

    name: str
    path: str
    line: int


@dataclass(slots=True)
class Report:
    roots: list[RootEntry]
    symbols: list[SymbolEntry]
    guards: list[GuardEntry]
    findings: list[Finding]
    skipped: list[Skipped]
    blind_spots: list[BlindSpot] = field(default_factory=list)
    # Sentences for the reader, such as that `--library` was assumed.
    notes: list[str] = field(default_factory=list)
    waived: list[Waived] = field(default_factory=list)
    missing_roots: list[MissingRoot] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 1 if any(each.fails for each in self.findings) else 3 if self.missing_roots else 0
