"""The part of a `ParsedFile` that is the same for every language that tree-sitter parses."""

import hashlib
import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import ClassVar, TypeVar

from livepath_audit.errors import SourceError
from livepath_audit.syntax.model import (
    Call,
    Definition,
    Files,
    Guard,
    GuardKind,
    Ids,
    Instrumented,
    ParsedFile,
    Rewrite,
    Span,
    Target,
)
from livepath_audit.syntax.native.insertions import Insertion, instrument
from livepath_audit.syntax.native.mutants import Templates, Tree, Variant, combined, spliced
from livepath_audit.syntax.native.nodes import (
    BLOCKS,
    CASES,
    WORD,
    Syntax,
    arms_of,
    field,
    first_part,
    parts,
    text,
    walk,
)
from livepath_audit.syntax.native.stand_ins import IFS, Passing, StandIns
from livepath_audit.syntax.native.targets import Targets
from livepath_audit.syntax.rewrites import KEEP, Switch

T = TypeVar("T")
Item = TypeVar("Item", Definition, Call, Guard)
Owned = TypeVar("Owned", Call, Guard)

LAMBDA = "<lambda>"
# What stands between the start of an assertion and the condition that must hold.
_ASSERTS = re.compile(r"(?![\w:]*(?i:_eq|_ne|_if|_on|_false|_not|_error|_matches))[\w:]+!?\s*\(\s*")
_RETURNS_A_RESULT = re.compile(
    r"\breturn\s+(?!(?:false|nullptr|NULL|None|null|undefined|std::nullopt)\b)[^;}]+;?\s*\}?$"
)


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

    TARGETS: ClassVar[type[Targets]] = Targets

    @abstractmethod
    def find_definitions(self) -> Iterable[Definition]: ...

    @abstractmethod
    def find_calls(self) -> Iterable[Call]: ...

    @abstractmethod
    def find_guards(self) -> Iterable[Guard]: ...

    @property
    @abstractmethod
    def templates(self) -> Templates: ...

    @abstractmethod
    def function_bodies(self) -> tuple[Tree, list[tuple[Syntax, bool]]]:
        """The file as it is written, and each function's body, with whether it may call the C library."""

    @abstractmethod
    def probe(self, mark: str, number: int) -> str:
        """A statement that makes the folder `mark`, and another that ends in the test's name if it can."""

    def is_off(self, mark: str, number: int) -> str:
        """A condition that is true unless `mark` exists. A language that has none gets no switches."""
        return ""

    def instrumented_header(self, highest: int) -> str:
        """What probes and switches need at the top of the file. `highest` is the highest of their numbers."""
        return ""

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
        return self.rewrites([self.without_call(each) for each in calls])

    def rewrites(self, choices: Sequence[Sequence[Variant]]) -> list[Rewrite]:
        """The ways to make several mutations at once, given the variants of each."""
        return combined(choices)

    def without_call(self, call: Call) -> list[Variant]:
        """The ways to delete one call, best first."""
        return self.stand_ins(self.templates, call)

    def stand_ins(self, templates: Templates, call: Call) -> list[Variant]:
        return StandIns(templates, self._passing).of(call.node, call.callee)

    @cached_property
    def _guards_by_start(self) -> dict[int, Guard]:
        return {each.span.start: each for each in self.guards if each.kind in ("refusal", "exit")}

    def _passing(self, tree: Tree, condition: Syntax) -> Passing | None:
        holder = condition.parent
        if holder and holder.type in ("arguments", "argument_list") and condition == first_part(holder):
            start = self.span_of(tree, condition).start
            before = (self.source[at:start] for at in self._guards_by_start if 0 < start - at < 100)
            return Passing(True) if any(_ASSERTS.fullmatch(each.decode()) for each in before) else None
        if holder is None or holder.type not in IFS or condition != field(holder, "condition"):
            return None
        guard, arm = self._guards_by_start.get(self.span_of(tree, holder).start), arms_of(holder)[0]
        if guard is None or arm is None:
            return None
        is_shortcut = guard.kind == "exit" and bool(_RETURNS_A_RESULT.search(tree.code(arm)[-200:]))
        return Passing(guard.span.end != self.span_of(tree, arm).end, is_shortcut)

    def targets(self) -> Iterable[Target]:
        tree, bodies = self.function_bodies()
        targets = self.TARGETS(self, tree)
        return [each for body, _ in bodies for each in targets.of_statement(body)]

    def instrumented(
        self, probes: Mapping[int, Span], switches: Mapping[int, Sequence[Switch]], marks: str
    ) -> Instrumented:
        tree, bodies = self.function_bodies()
        able = [body for body, is_ordinary in bodies if is_ordinary]
        spans = [self.span_of(tree, body) for body in able]
        blocks = (block for body in able for block in walk(body, (*BLOCKS, *CASES)))
        in_blocks = {self.span_of(tree, each) for block in blocks for each in parts(block)}
        insertions = []
        for number, span in probes.items():
            probe = self.probe(f"{marks}/hit {number} ", number)
            around = (probe, "") if span in in_blocks else (f"{{ {probe}", "}")
            insertions.append(Insertion(number, Switch(span.start, span.end, *around)))
        for number, group in switches.items():
            is_off = self.is_off(f"{marks}/switch {number}", number)
            for start, end, *texts in group if is_off else ():
                insertions.append(
                    Insertion(number, Switch(start, end, *(e.replace(KEEP, is_off) for e in texts)))
                )
        inside = [each for each in insertions if any(s.start <= each.switch.start < s.end for s in spans)]
        return self.with_insertions(inside, max([0, *probes, *switches]))

    def with_insertions(self, insertions: list[Insertion], highest: int) -> Instrumented:
        """The text with its probes and switches. `highest` is the highest of their numbers."""
        return instrument(self.source, self.instrumented_header(highest), insertions)

    def disable_guards(self, guards: Sequence[Guard]) -> list[Rewrite]:
        return self.rewrites([each.node for each in guards])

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
        if block is None or block.type not in BLOCKS or name is None:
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
            if is_statement and node.type not in (*CASES, "statement_list"):
                found = span.start
                if span.line == line:
                    break
            holds_statements, label = node.type in (*BLOCKS, *CASES), field(node, "value")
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
