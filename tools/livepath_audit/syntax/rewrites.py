"""The edits that a language offers to mutation testing, and what they need to know about the tests' run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, get_args

# What takes the place of deleted code, from the most faithful to the least. It decides which failures count.
#   exact     Nothing had to be invented, so any failing test has noticed.
#   argument  One of the call's inputs is passed through.
#   text      The user wrote the new code.
#   neutral   Zero, an empty value or a default. A crash may be the fault of that value.
#   unknown   No value of the right type is known. Only an assertion counts.
#   trap      The program stops there, so no failure counts.
StandIn: TypeAlias = Literal["exact", "argument", "text", "neutral", "unknown", "trap"]
# The first line and column of an expression, and its last, as the language's own parser counts them.
Position: TypeAlias = tuple[int, int, int, int]
# In a Switch, this stands for a condition that is true while the original code is to run.
KEEP = "\x01"


@dataclass(slots=True, frozen=True)
class Splice:
    """New text for the bytes from `start` to `end` of `ParsedFile.source`."""

    start: int
    end: int
    text: str


class Switch(NamedTuple):
    """Text around the bytes from `start` to `end`, by which a built program can turn a mutation on."""

    start: int
    end: int
    prefix: str
    suffix: str


class Query(NamedTuple):
    """Asks the traced baseline what an expression gave, and how that compared with its inputs."""

    result: Position
    inputs: tuple[Position, ...]


class Returned(NamedTuple):
    """One answer to a query. Inputs are named by their index."""

    type: str
    # The code of that type's neutral value. Empty if it has none.
    neutral: str
    same_type: tuple[int, ...]
    equal: tuple[int, ...]
    # For a tuple, the place of an item that has an input's type, and that input. Otherwise empty.
    carried: tuple[int, ...] = ()


Answers: TypeAlias = Mapping[Query, Sequence[Returned]]


@dataclass(slots=True, frozen=True)
class Rewrite:
    """One way to mutate a file. A splice that lies inside another is dropped."""

    splices: tuple[Splice, ...]
    # A sentence for the user, if this mutant shows less than the one that was asked for.
    caveat: str = ""
    stand_in: StandIn = "exact"
    # It is as good a reading of the mutation as the rewrite before it, so the tests must catch both.
    is_rival: bool = False
    # With answers to these, the language can offer a better rewrite.
    queries: tuple[Query, ...] = ()
    # The same edit in a form that can share one build with others. Empty if it has none.
    switches: tuple[Switch, ...] = ()


class Excerpt(NamedTuple):
    """A mutated function on its own, for swapping into a running process."""

    # The function and the headers around it, on the lines that they have in the file.
    code: str
    # The same before the mutation.
    original: str
    first_line: int
    last_line: int
    # How many lines shorter the mutation made the function.
    shrunk_by: int


def together(choices: Sequence[Sequence[Rewrite]]) -> list[Rewrite]:
    """Makes several mutations at once: the best rewrite of each, then the second best of each, and so on."""
    joined = []
    for rank in range(max(map(len, choices), default=0)):
        parts = [each[min(rank, len(each) - 1)] for each in choices]
        joined.append(
            Rewrite(
                tuple(dict.fromkeys(splice for part in parts for splice in part.splices)),
                " ".join(dict.fromkeys(part.caveat for part in parts if part.caveat)),
                least_faithful([part.stand_in for part in parts]),
                any(part.is_rival for part in parts),
                tuple(query for part in parts for query in part.queries),
            )
        )
    return joined


def least_faithful(stand_ins: Sequence[StandIn]) -> StandIn:
    return max(stand_ins, key=get_args(StandIn).index)


_GRANTS = re.compile(
    r"^(?:can|may|check|verify|validate)\b|\b(?:allow(?:s|ed)?|permit(?:s|ted)?|permissions?|perms?|valid|ok|safe"
    r"|authori[sz]ed?|authenticated?|verified|access)\b"
)
# These match a callee as `_words` spells it.
_REPORTER = r"(?:\w+ )?(?:log|logger|logging|spdlog|tracing|warnings|metrics|statsd|telemetry|tqdm|gc|stderr)"
_REPORTING = (
    r"[dvpq]?log(?: (?:debug|info|warn|warning|error|trace|if|message))?|spdlog \w+|syslog|trace|debug"
    r"|info|warn|warning|dbg|debug (?:assert|print|log).*"
    r"|e?print(?:ln|f| exc)?|fprintf|pprint|puts|perror|cout|cerr|clog|breakpoint"
)
_TUNING = r"sleep|reserve|shrink to fit|f?flush"
_INCIDENTAL = re.compile(rf"(?:^|\.)(?:{_REPORTER}\.|(?:{_REPORTING}|{_TUNING})$)|^error$")


def _words(callee: str) -> str:
    """`Pool::isValid` as `pool.is valid`."""
    dotted = re.sub(r"::|->", ".", re.sub(r"\([^()]*\)|!$|\s", "", callee))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_+", " ", dotted).lower()
    return ".".join(part.strip() for part in spaced.split("."))


def grants(callee: str) -> bool:
    """Whether a function's name says that true means "go ahead", as `is_allowed` and `can_read` do."""
    name = _words(callee).rpartition(".")[2]
    return bool(_GRANTS.search(name)) and not re.search(r"\b(?:not|no|denied|lacks|missing)\b", name)


def is_incidental(callee: str) -> bool:
    """Whether a call only logs, prints, measures or tunes, so that no test need notice its loss."""
    return bool(_INCIDENTAL.search(_words(callee)))
