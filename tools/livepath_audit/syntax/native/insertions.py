"""Puts probes and switches into a file's text."""

from collections.abc import Iterable
from typing import NamedTuple

from livepath_audit.syntax.model import Instrumented
from livepath_audit.syntax.rewrites import Switch


class Insertion(NamedTuple):
    number: int
    switch: Switch


def in_order(insertions: list[Insertion]) -> list[tuple[int, str, int]]:
    """Each prefix and suffix with its offset and its number, in the order in which they are to stand.

    Of two insertions around the same code, the earlier in the list is the outer one.
    """
    events = []
    for at, (number, switch) in enumerate(insertions):
        events.append(((switch.start, 1, -switch.end, at), switch.prefix, number))
        events.append(((switch.end, 0, -switch.start, -at), switch.suffix, number))
    return [(key[0], added, number) for key, added, number in sorted(events) if added]


def inserted(source: bytes, additions: Iterable[tuple[int, str]]) -> str:
    """The text with more at some offsets, which must be in order."""
    pieces, done = [], 0
    for offset, added in additions:
        pieces += [source[done:offset].decode(), added]
        done = offset
    return "".join([*pieces, source[done:].decode()])


def instrument(source: bytes, header: str, insertions: list[Insertion]) -> Instrumented:
    """Puts each prefix and suffix on a line of its own, so that an error there shows its number."""
    events, done, line = in_order(insertions), 0, header.count("\n") + 1
    lines: dict[int, int] = {}
    for offset, added, number in events:
        first = line + source.count(b"\n", done, offset) + 1
        line, done = first + added.count("\n") + 1, offset
        lines |= dict.fromkeys(range(first, line), number)
    code = header + inserted(source, ((offset, f"\n{added}\n") for offset, added, _ in events))
    return Instrumented(code, frozenset(number for number, _ in insertions), lines)
