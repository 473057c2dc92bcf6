"""Small helpers over tree-sitter trees."""

import re
from collections.abc import Container, Iterator
from itertools import accumulate
from typing import TypeAlias

import tree_sitter

from livepath_audit.errors import SourceError
from livepath_audit.project.text import decode

Syntax: TypeAlias = tree_sitter.Node

MOST_NESTING = 1000
# What holds statements, in any of the grammars. In a case, they follow the label in its `value` field.
BLOCKS = ("compound_statement", "block", "statement_block", "statement_list", "program")
CASES = ("case_statement", "switch_case", "switch_default")
WORD = re.compile(r"\b[^\W\d]\w*")
_BRACKET = re.compile(r"[(){}\[\]]")
_MOST_QUOTED = 100


def read_source(data: bytes) -> str:
    source = decode(data)
    if "\0" in source:
        raise SourceError("holds NUL bytes, so it is not source text")
    return source


def refuse_deep_nesting(code: str) -> None:
    """`code` must hold no comments, and no brackets inside strings."""
    steps = (1 if bracket in "({[" else -1 for bracket in _BRACKET.findall(code))
    if max(accumulate(steps), default=0) > MOST_NESTING:
        raise SourceError(f"brackets are nested more than {MOST_NESTING} deep")


def text(node: Syntax | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def field(node: Syntax | None, name: str) -> Syntax | None:
    return node.child_by_field_name(name) if node else None


def parts(node: Syntax | None) -> list[Syntax]:
    """The named children, without comments."""
    return [child for child in node.named_children if not child.is_extra or child.is_error] if node else []


def first_part(node: Syntax | None) -> Syntax | None:
    return next(iter(parts(node)), None)


def arms_of(conditional: Syntax) -> tuple[Syntax | None, Syntax | None]:
    """The code that an `if` runs when its condition is true, and when it is false."""
    otherwise = field(conditional, "alternative")
    is_wrapped = otherwise is not None and otherwise.type == "else_clause"
    return field(conditional, "consequence"), first_part(otherwise) if is_wrapped else otherwise


def statements(arm: Syntax | None) -> list[Syntax]:
    """The statements of a block or a case, or else the one statement that stands in place of a block."""
    if arm is None or arm.type not in (*BLOCKS, *CASES):
        return [arm] if arm else []
    label = field(arm, "value")
    inner = [each for each in parts(arm) if each != label]
    return parts(inner[0]) if len(inner) == 1 and inner[0].type == "statement_list" else inner


def part(node: Syntax | None, kind: str) -> Syntax | None:
    return next((child for child in node.children if child.type == kind), None) if node else None


def descendants(node: Syntax, kinds: Container[str]) -> Iterator[Syntax]:
    """The outermost nodes of these kinds, in source order."""
    pending = [node]
    while pending:
        current = pending.pop()
        if current.type in kinds:
            yield current
        else:
            pending += reversed(current.named_children)


def walk(node: Syntax, kinds: Container[str]) -> Iterator[Syntax]:
    """All the nodes of these kinds, in source order, each before those that it holds."""
    pending = [node]
    while pending:
        current = pending.pop()
        if current.type in kinds:
            yield current
        pending += reversed(current.named_children)


def is_misread(node: Syntax, block: str) -> bool:
    """Whether a statement has a syntax error outside its blocks. Its tree may then be wrong all over."""
    return node.has_error and any(each.is_error for each in descendants(node, ("ERROR", block)))


def first_error(node: Syntax) -> Syntax:
    while not node.is_error and (inner := next((child for child in node.children if child.has_error), None)):
        node = inner
    return node


def one_line(code: str) -> str:
    code = " ".join(code[: 20 * _MOST_QUOTED].split()).rstrip(";")
    return code if len(code) <= _MOST_QUOTED else code[: _MOST_QUOTED - 3] + "..."


def words(listed: str) -> frozenset[str]:
    """A set of names, written with spaces between them."""
    return frozenset(listed.split())
