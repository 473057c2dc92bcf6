"""What a rule returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from livepath_audit.syntax.native.nodes import one_line
from livepath_audit.syntax.tree import Function, Node

# The node at fault, the problem and the repair.
Fault: TypeAlias = tuple[Node, str, str]
Detector: TypeAlias = Callable[[Function], Iterable[Fault]]


@dataclass(frozen=True, slots=True)
class Span:
    path: str
    first: int
    last: int


@dataclass(slots=True)
class Hit:
    """A finding, before waivers are applied."""

    path: str
    line: int
    problem: str
    repair: str
    symbol: str = ""
    # A waiver stands on one of these lines, or just above the first.
    spans: list[Span] = field(default_factory=list)
    # A hit that the base has too is not reported, but its waiver still counts as used.
    is_new: bool = True
    # The names by which a comment or a commit message can refer to what was relaxed.
    subjects: tuple[str, ...] = ()
    # Removed code has no line, so a waiver anywhere in its file counts.
    waivable_anywhere: bool = False
    # A plain comment or a commit message is not enough.
    needs_waiver: bool = False
    # What the code itself gives as its reason, as a skip does. It is listed as a waiver is.
    own_reason: str = ""


@dataclass(slots=True)
class RuleResult:
    """How many things a rule examined, and what it found."""

    count: int
    hits: list[Hit]
    could_not_check: list[str] = field(default_factory=list)


def quoted(function: Function, node: Node) -> str:
    """The source line on which a node starts, in backticks."""
    return f"`{one_line(''.join(function.file.lines[node.line - 1 : node.line])).replace('`', chr(39))}`"


def span_of(function: Function, node: Node) -> Span:
    """The statement around a node, without the blocks that it opens."""
    while node.parent and node.parent.kind not in ("block", "class"):
        node = node.parent
    lines = [each.line for part in node.children if part.kind != "block" for each in part.walk()]
    last, source = max([node.line, *lines]), function.file.lines
    while last < len(source) and source[last].lstrip().startswith((")", "]")):
        last += 1
    return Span(function.file.path, node.line, last)


def head_of(function: Function) -> Span:
    """The lines from a function's first decorator to just before its first statement."""
    body = min((each.line for each in function.body.children), default=function.last)
    return Span(function.file.path, function.first, max(function.line, body - 1))


def hit_at(function: Function, node: Node, problem: str, repair: str) -> Hit:
    """A hit on one node of a function."""
    spans = [span_of(function, node)]
    if function is not function.file.module:
        spans.append(Span(function.file.path, function.first, function.line))
    return Hit(function.file.path, node.line, problem, repair, function.name, spans)


def hit_on(function: Function, problem: str, repair: str) -> Hit:
    """A hit on a function as a whole."""
    return Hit(function.file.path, function.line, problem, repair, function.name, [head_of(function)])
