"""What every language says about one source file: its definitions, calls and guards.

Ids and hashes hold no line numbers or offsets, so moving code or editing a comment changes none of them.
"""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias

from livepath_audit.project.text import decode
from livepath_audit.project.tree import Files as Files
from livepath_audit.syntax.rewrites import Answers, Excerpt, Switch, is_incidental
from livepath_audit.syntax.rewrites import Rewrite as Rewrite
from livepath_audit.syntax.rewrites import Splice as Splice
from livepath_audit.syntax.tree import Function, Idioms

DefinitionKind: TypeAlias = Literal["function", "type", "namespace", "variable", "field", "macro"]
# An `exit` is a conditional that may leave early without refusing, such as `if done: return`.
# An `object` is a local that later code uses. It is a scope guard only if its type has a destructor.
GuardKind: TypeAlias = Literal["refusal", "scope", "call", "exit", "object"]
TargetKind: TypeAlias = Literal["guard", "branch", "call", "effect", "statement"]


@dataclass(slots=True, frozen=True)
class Span:
    """Part of a file: byte offsets into `ParsedFile.source`, and its first and last line, counted from 1."""

    start: int
    end: int
    line: int
    end_line: int

    def holds_line(self, line: int) -> bool:
        return self.line <= line <= self.end_line


@dataclass(slots=True, frozen=True)
class Definition:
    """Something that a file gives a name to. A call, an import or a comment defines nothing."""

    id: str
    # With the scopes around it in this file, joined by dots in every language: `Till.ring`.
    name: str
    kind: DefinitionKind
    # From its first decorator, attribute or template header to its end.
    span: Span
    # False for a prototype, which an anchor may cite but which holds nothing to mutate.
    has_body: bool = True


@dataclass(slots=True, frozen=True)
class Call:
    """A call, a use of a macro or decorator, or the construction of a scope object."""

    id: str
    # The id of the innermost function around it, or the file's path outside all functions.
    owner: str
    # As it is written: `self.pool.run`, `Pool::run` or `ensure!`.
    callee: str
    span: Span
    # The line on which the callee ends, which tells the calls of a chain apart.
    name_line: int
    # The parser's own node. Only the language's module looks at it.
    node: Any = field(default=None, compare=False, repr=False)


@dataclass(slots=True, frozen=True)
class Guard:
    """A statement that may protect the code after it, and that a mutation can disable.

    One file cannot always tell: `usage();` may never return, and `with lock:` may be a scope guard. So a
    file lists every candidate, and reachability gives verdicts to those that linking confirms.
    """

    id: str
    # As for a call.
    owner: str
    kind: GuardKind
    # A conditional ends with the arm that leaves. The span of a scope guard leaves out the body.
    span: Span
    # Whether `--guard FILE::SYMBOL` disables it. Any other must be picked by its line or its text.
    is_evident: bool = True
    # The parser's own node. Only the language's module looks at it.
    node: Any = field(default=None, compare=False, repr=False)


@dataclass(slots=True, frozen=True)
class Target:
    """A piece of code that the tests should depend on, once a change has added or edited it."""

    kind: TargetKind
    span: Span
    # Its code without layout. A target whose key was there before the change is not new.
    key: str
    # What the mutation does, such as "disable the guard `n > 100`".
    mutation: str
    # What a test must do in order to notice, such as "make `n > 100` true, and expect the refusal".
    advice: str
    # The statement that has to run if the mutation is to make any difference.
    trigger: Span
    # The ways to mutate it. A plain statement has none: it only has to run.
    rewrites: Callable[[Answers], list[Rewrite]] = field(default=lambda answers: [], compare=False)
    # Set for a call that is a target only if it enters the project's own code.
    callee: str = ""
    # For a condition, the key that it would have as an operand of a longer one.
    key_as_operand: str = ""


@dataclass(slots=True, frozen=True)
class Instrumented:
    text: str
    # The numbers of the probes and switches that could be placed.
    placed: frozenset[int]
    # The number that each added line belongs to, so that a compiler's error can be blamed on it.
    lines: Mapping[int, int] = field(default_factory=dict)


def quoted(code: str) -> str:
    """Code as a message shows it: on one short line, between backticks."""
    line = " ".join(code[:1000].split())
    return f"`{line if len(line) <= 70 else line[:67] + '...'}`"


class Ids:
    """Hands out the ids of one file in source order: `shop.py::Till.ring`, `shop.py::Till.ring/call`.

    The second of two namesakes gets `#2`, and so on.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._seen: Counter[str] = Counter()

    def definition(self, name: str) -> str:
        return self._numbered(f"{self._path}::{name}")

    def call(self, owner: str) -> str:
        return self._numbered(f"{owner}/call")

    def guard(self, owner: str) -> str:
        return self._numbered(f"{owner}/guard")

    def _numbered(self, name: str) -> str:
        self._seen[name] += 1
        return name if self._seen[name] == 1 else f"{name}#{self._seen[name]}"


class TextFile:
    """A file of any kind, as text."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data

    @property
    def encoding(self) -> str:
        """The encoding that the file declares. A byte-order mark wins over it."""
        return "utf-8"

    @cached_property
    def text(self) -> str:
        """The file's text, without a byte-order mark and with `\\n` line ends."""
        return decode(self.data, self.encoding)

    @cached_property
    def source(self) -> bytes:
        """`text` as UTF-8, which is what spans count in."""
        return self.text.encode()

    @cached_property
    def lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n")


class ParsedFile(TextFile, ABC):
    """One source file. A language subclasses this, and names the subclass in `registry.py`.

    Construction is cheap and never fails. The subclass parses on first use, once, and builds each list
    only when it is asked for. Whatever needs the parse raises SourceError if the file cannot be parsed.
    """

    # A regular expression for the comments (in a group named `comment`) and the string literals.
    COMMENTS_AND_STRINGS: ClassVar[str]
    IDIOMS: ClassVar[Idioms] = Idioms()
    # Whether a gate's `text` leaves out the call statements that hold it, when an evident guard holds it too.
    TEXT_PREFERS_EVIDENT_GUARDS: ClassVar[bool] = True

    def __init__(self, path: str, data: bytes, project: Files | None = None) -> None:
        super().__init__(path, data)
        # The other files, for a language whose macros cross them. Without it, the file is read on its own.
        self.project = project

    @property
    @abstractmethod
    def definitions(self) -> Sequence[Definition]:
        """In source order, each before those that it holds."""

    @property
    @abstractmethod
    def calls(self) -> Sequence[Call]:
        """In source order, each before those that it holds."""

    @property
    @abstractmethod
    def guards(self) -> Sequence[Guard]:
        """In source order, each before those that it holds."""

    @abstractmethod
    def delete_calls(self, calls: Sequence[Call]) -> list[Rewrite]:
        """The ways to delete all of these calls, best first. The first one that builds is used."""

    @abstractmethod
    def disable_guards(self, guards: Sequence[Guard]) -> list[Rewrite]:
        """The ways to disable all of these guards, best first."""

    def knowing(self, answers: Answers) -> ParsedFile:
        """This file, choosing its stand-ins by the answers to the queries of its earlier rewrites."""
        return self

    def targets(self) -> Iterable[Target]:
        """What `--since` mutates where it is new. A language adds its branches and side effects to these."""
        for guard in self.guards:
            if guard.is_evident:
                yield self._target("guard", guard.span, "disable the guard", self.disable_guards([guard]))
        for call in self.calls:
            if not is_incidental(call.callee):
                yield self._target("call", call.span, "delete the call", self.delete_calls([call]))

    def _target(self, kind: TargetKind, span: Span, verb: str, rewrites: list[Rewrite]) -> Target:
        code = self.code(span)
        key, advice = " ".join(self.normalize(code)), f"depend on {quoted(code)}"
        return Target(kind, span, key, f"{verb} {quoted(code)}", advice, span, lambda answers: rewrites)

    def instrumented(
        self, probes: Mapping[int, Span], switches: Mapping[int, Sequence[Switch]], marks: str
    ) -> Instrumented | None:
        """The text with probes and switches, both known by their numbers. None if the language has neither.

        When a probed statement runs, it makes the folder `MARKS/hit NUMBER TEST`, where the test's name may
        be empty. A mutation is on while `MARKS/switch NUMBER` exists.
        """
        return None

    def excerpt(self, mutant: ParsedFile) -> Excerpt | None:
        """The one function in which the mutant differs, if a running process can swap it in."""
        return None

    def functions(self, in_tests: bool) -> list[Function]:
        """The trees that review's rules read: the code outside all functions, then each function.

        A function has the name of its definition. A language that gives none is not reviewed.
        """
        return []

    def with_probes(self, lines: Sequence[int], ran: str, loaded: str | None) -> str | None:
        """The text, changed so that it makes the folder `ran` when the statement on one of the lines runs.

        It makes the folder `loaded`, if one is given, when a program that contains it starts. That is how a
        surviving mutant is told from a stale binary. None if the language cannot do this.
        """
        return None

    def in_project(self, project: Files) -> ParsedFile:
        """This file as it reads among the others. A language with no macros can return the file itself."""
        return type(self)(self.path, self.data, project)

    def outer_scopes(self, project: Files) -> set[str]:
        """The names that may stand before a definition's own: its package, module, crate or namespace."""
        return set(re.findall(r"[^/.]+", self.path.rpartition(".")[0]))

    @property
    def module_path(self) -> tuple[str, ...]:
        """In a language that names modules after their paths, the parts of this one's longest name."""
        return ()

    def code(self, span: Span) -> str:
        return self.source[span.start : span.end].decode()

    @classmethod
    def normalize(cls, code: str) -> tuple[str, ...]:
        """A piece of code as lines, without its comments and without the layout that changes nothing."""
        found = re.finditer(rf"{cls.COMMENTS_AND_STRINGS}|\w+|\S", code, re.DOTALL)
        lines: list[list[str]] = [[]]
        for token in (each[0] for each in found if each["comment"] is None):
            lines[-1].append(token)
            if token in (";", "{", "}"):
                lines.append([])
        return tuple(" ".join(tokens) for tokens in lines if tokens)

    def body_hash(self, definition: Definition | None = None) -> str:
        """Equal for definitions, or for whole files, that differ only in position, layout and comments."""
        return hashlib.sha256("\n".join(self.canonical(definition)).encode()).hexdigest()

    def canonical(self, definition: Definition | None) -> Iterable[str]:
        """What `body_hash` hashes."""
        return self.normalize(self.code(definition.span) if definition else self.text)
