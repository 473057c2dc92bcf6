"""Which of the calls at a site are meant, in any language."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits.source import name_parts, names_match
from livepath_audit.mutation.model import DeleteCall

Node = TypeVar("Node")


class Place(NamedTuple):
    """How a call is written: its callee, the line of the callee's last name, and all its lines."""

    callee: str
    line: int
    lines: range


def choose_calls(
    change: DeleteCall, calls: Sequence[tuple[Node, Place]], lines: Sequence[range]
) -> list[Node]:
    site, wanted = change.site, change.callee
    here = [(node, place) for node, place in calls if any(_overlap(place.lines, span) for span in lines)]
    chosen = [(node, place) for node, place in here if wanted is None or names_match(place.callee, wanted)]
    if wanted is not None:
        parts = name_parts(wanted)
        chosen = [each for each in chosen if name_parts(each[1].callee)[-len(parts) :] == parts] or chosen
    if site.line is not None:
        # A call that is named on the line wins over one that starts there, or only runs through it.
        named = [each for each in chosen if each[1].line == site.line]
        chosen = named or [each for each in chosen if each[1].lines[0] == site.line] or chosen[-1:]
    if not chosen:
        others = f"; the calls there are {_listed(here)}" if here else ""
        raise UsageError(f"{site}: no call{f' to {wanted}' if wanted else ''}{others}")
    if wanted is None and len(chosen) > 1:
        raise UsageError(f"{site}: several calls; pick one with --callee: {_listed(chosen)}")
    return [node for node, _ in chosen]


def _overlap(first: range, second: range) -> bool:
    return first[0] <= second[-1] and second[0] <= first[-1]


def _listed(calls: Sequence[tuple[Node, Place]]) -> str:
    names = ("".join(name_parts(place.callee)[-1:]) for _, place in calls)
    return ", ".join(dict.fromkeys(" ".join(name.split())[:60] for name in names))
