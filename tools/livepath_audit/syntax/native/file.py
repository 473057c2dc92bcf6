"""The part of a `ParsedFile` that is the same for every language that tree-sitter parses."""

import hashlib
import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import TypeVar

from livepath_audit.errors import SourceError
from livepath_audit.syntax.model import (
    Call,
    Definition,
    Files,
    Guard,
    GuardKind,
    Ids,
    ParsedFile,
    Rewrite,
    Span,
)
from livepath_audit.syntax.native.mutants import Templates, Tree, Variant, combined, spliced, without_calls
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, parts, text

T = TypeVar("T")
Item = TypeVar("Item", Definition, Call, Guard)
Owned = TypeVar("Owned", Call, Guard)

LAMBDA = "<lambda>"
_BLOCKS = ("compound_statement", "block")


def per_project(build: Callable[[Files], T]) -> Callable[[Files], T]:
    """Keeps what `build` gave for the last two projects, which is enough to compare two revisions."""
    kept: list[tuple[Files, T]] = []

    @wraps(build)
    def cached(project: Files) -> T:
        if not any(each is project for each, _ in kept):
            kept[:] = [*kept[-1:], (project, build(project))]
        return next(result for each, result in kept if each is project)

    return cached


class NativeFile(ParsedFile):
    """A subclass finds the definitions, calls and guards. This class orders them and gives them ids.

    The `node` of a call is a `CallSite`. That of a guard is the list of its `Variant`s.
    """

    @abstractmethod
    def find_definitions(self) -> Iterable[Definition]: ...

    @abstractmethod
    def find_calls(self) -> Iterable[Call]: ...

    @abstractmethod
    def find_guards(self) -> Iterable[Guard]: ...

    @property
    @abstractmethod
    def templates(self) -> Templates: ...

    @cached_property
    def definitions(self) -> Sequence[Definition]:
        ids = Ids(self.path)
        return [replace(each, id=ids.definition(each.name)) for each in _in_order(self.find_definitions)]

    @cached_property
    def calls(self) -> Sequence[Call]:
        return list(self._with_owners(_in_order(self.find_calls), Ids(self.path).call))

    @cached_property
    def guards(self) -> Sequence[Guard]:
        return list(self._with_owners(_in_order(self.find_guards), Ids(self.path).guard))

    def _with_owners(self, items: list[Owned], next_id: Callable[[str], str]) -> Iterator[Owned]:
        ahead = [each for each in reversed(self.definitions) if each.kind == "function" and each.has_body]
        around: list[Definition] = []
        for item in items:
            while ahead and ahead[-1].span.start <= item.span.start:
                around.append(ahead.pop())
            while around and around[-1].span.end <= item.span.start:
                around.pop()
            owner = around[-1].id if around else self.path
            yield replace(item, id=next_id(owner), owner=owner)

    def delete_calls(self, calls: Sequence[Call]) -> list[Rewrite]:
        return combined([without_calls([each.node for each in calls], self.templates)])

    def disable_guards(self, guards: Sequence[Guard]) -> list[Rewrite]:
        return combined([each.node for each in guards])

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(each.end() for each in re.finditer(b"\n", self.source))]

    def span(self, start: int, end: int) -> Span:
        starts = self._line_starts
        return Span(start, end, bisect_right(starts, start), bisect_right(starts, max(start, end - 1)))

    def span_of(self, tree: Tree, first: Syntax, last: Syntax | None = None) -> Span:
        return self.span(*tree.locate(first.start_byte, (last or first).end_byte))

    @cached_property
    def _last_mentions(self) -> dict[Syntax, dict[str, int]]:
        """For each block that was asked about, the position of the last statement to mention each name."""
        return {}

    def is_unused_local(self, declaration: Syntax) -> bool:
        """Whether nothing after a declaration uses its name, so that it exists only for its side effects."""
        block = declaration.parent
        declared = field(declaration, "declarator") or field(declaration, "pattern")
        name = re.search(r"\b(?!mut\b)\w+", text(declared))
        if block is None or block.type not in _BLOCKS or name is None:
            return False
        if block not in self._last_mentions:
            mentions = {word: each.start_byte for each in parts(block) for word in WORD.findall(text(each))}
            self._last_mentions[block] = mentions
        return name[0] == "_" or self._last_mentions[block].get(name[0], 0) <= declaration.start_byte

    @property
    def probe_key(self) -> str:
        """Keeps the names in the probes of different files apart."""
        return hashlib.sha256(self.path.encode(errors="replace")).hexdigest()[:8].upper()

    def with_statement(self, tree: Tree, root: Syntax, lines: Sequence[int], statement: str) -> str:
        """The text, with a statement put before the first one on each line, or else the one around it."""
        starts = (self._statement_start(tree, root, line) for line in lines)
        offsets = {len(self.source[:start].decode()) for start in starts if start is not None}
        return spliced(self.text, [(offset, offset, f"{statement} ") for offset in offsets])

    def _statement_start(self, tree: Tree, root: Syntax, line: int) -> int | None:
        found, pending = None, [(root, False)]
        while pending:
            node, is_statement = pending.pop()
            if not (span := self.span_of(tree, node)).holds_line(line):
                continue
            if is_statement and node.type != "case_statement":
                found = span.start
                if span.line == line:
                    break
            holds_statements, label = node.type in (*_BLOCKS, "case_statement"), field(node, "value")
            pending += ((each, holds_statements and each != label) for each in reversed(parts(node)))
        return found


def new_guard(kind: GuardKind, span: Span, variants: list[Variant], is_evident: bool = False) -> Guard:
    """A guard that has no id or owner yet."""
    return Guard("", "", kind, span, is_evident, variants)


def _in_order(find: Callable[[], Iterable[Item]]) -> list[Item]:
    try:
        return sorted(find(), key=lambda each: (each.span.start, -each.span.end))
    except RecursionError as error:
        raise SourceError("nested too deeply") from error
