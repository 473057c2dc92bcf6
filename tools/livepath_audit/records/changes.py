"""Works out which of the commits that changed one piece of code still matter at the end.

Each commit adds and removes lines. A later commit that removes an added line, or restores a removed one,
takes that effect back. What is left over makes up the net change.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Literal, TypeAlias

Lines: TypeAlias = tuple[str, ...]
CommitStatus: TypeAlias = Literal["stands", "narrowed", "undone", "revert", "cosmetic"]

_SIMILAR = 0.6
_MOST_COMPARED = 50


@dataclass(slots=True)
class CommitEffect:
    """The lines that one commit added and removed, and what became of them."""

    commit: str
    added: Counter[str]
    removed: Counter[str]
    reorders: bool
    # Its effects that are part of the net change, and those that are not.
    kept: int = 0
    lost: list[str] = field(default_factory=list)
    undone_by: list[str] = field(default_factory=list)
    narrowed_by: list[str] = field(default_factory=list)
    undoes: list[str] = field(default_factory=list)
    is_rewritten: bool = False

    @property
    def status(self) -> CommitStatus:
        if self.lost:
            return "narrowed" if self.kept or self.is_rewritten else "undone"
        return "stands" if self.kept else "revert" if self.undoes else "cosmetic"


def effect_of(commit: str, parents: list[Lines], after: Lines) -> CommitEffect:
    """Compares a commit with its parents. A merge counts only what differs from every parent."""
    now = Counter(after)
    added, removed = now - Counter(parents[0]), Counter(parents[0]) - now
    for other in map(Counter, parents[1:]):
        added, removed = added & (now - other), removed & (other - now)
    return CommitEffect(
        commit, added, removed, len(parents) == 1 and after != parents[0] and not added and not removed
    )


def classify_effects(effects: list[CommitEffect], start: Lines, end: Lines) -> None:
    """Fills in what became of each commit's effects. The commits are given oldest first."""
    # By sign and line, the commits whose effect has not been taken back.
    standing: dict[tuple[int, str], list[CommitEffect]] = defaultdict(list)
    for current in effects:
        for sign, lines in ((-1, current.removed), (1, current.added)):
            for line in lines.elements():
                if standing[-sign, line]:
                    _take_back(standing[-sign, line].pop(), current, line)
                else:
                    standing[sign, line].append(current)
    net = {1: Counter(end) - Counter(start), -1: Counter(start) - Counter(end)}
    for (sign, line), makers in standing.items():
        for maker in makers:
            # Two branches may make the same change, and a merge may drop one side.
            if net[sign][line]:
                maker.kept += 1
            else:
                maker.lost.append(line)
    for index, current in enumerate(effects):
        if current.reorders:
            current.kept, current.lost = (0, [""]) if start == end else (1, [])
        for later in effects[index + 1 :] if current.lost else ():
            if (
                _resembles([line for line in later.added if net[1][line]], current)
                and later.added != current.added
            ):
                current.narrowed_by.append(later.commit)
                current.is_rewritten |= later.commit in current.undone_by
    for current in effects:
        if current.status == "narrowed":
            current.narrowed_by = list(dict.fromkeys(current.undone_by + current.narrowed_by))
            current.undone_by = []


def _take_back(earlier: CommitEffect, later: CommitEffect, line: str) -> None:
    earlier.lost.append(line)
    if later.commit not in earlier.undone_by:
        earlier.undone_by.append(later.commit)
        later.undoes.append(earlier.commit)


def _resembles(survivors: list[str], earlier: CommitEffect) -> bool:
    """Whether a surviving line looks like a rewrite of one that the earlier commit added."""
    gone = [line.strip()[:200] for line in earlier.lost[:_MOST_COMPARED] if line in earlier.added]
    pairs = ((old, new.strip()[:200]) for old in gone if len(old) > 3 for new in survivors[:_MOST_COMPARED])
    return any(SequenceMatcher(None, old, new).ratio() >= _SIMILAR for old, new in pairs)
