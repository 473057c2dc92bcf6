"""One small syntax tree for every language, so that each of review's rules is written once.

| Kind                   | Text              | Children                                      |
|------------------------|-------------------|-----------------------------------------------|
| name, number, string   | as written        |                                               |
| constant               | true, false, none |                                               |
| member, keyword        | the name          | object, or value                              |
| call                   | the last name     | callee, arguments                             |
| binary, compare, logic | the operator      | operands                                      |
| not, negative, index   |                   | operands                                      |
| list, record           | its sort or type  | items, or keywords                            |
| each                   |                   | element, generators (target, source, filters) |
| lambda                 |                   | parameters, body                              |
| assign                 | the operator      | target, value                                 |
| if                     |                   | condition, one or two arms                    |
| loop                   | for, while        | target and source, or conditions; the body    |
| try, with, match       |                   | body and handlers; items and body; cases      |
| handler, case          |                   | type or pattern, body                         |
| assert                 | its spelling      | what must hold, or the call that checks       |
| import                 | Python's `from`   | the imported names                            |
| block, return, raise   |                   | statements, or the value                      |

Parentheses, casts, references and type annotations leave no node. Anything else is `other`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

LITERALS = ("number", "string", "constant")
ORDERINGS = ("<", "<=", ">", ">=")
MODULE = "<module>"


class Node:
    __slots__ = ("children", "kind", "line", "parent", "text")

    def __init__(self, kind: str, text: str, line: int, *children: Node) -> None:
        self.kind, self.text, self.line, self.children = kind, text, line, children
        self.parent: Node | None = None
        for child in children:
            child.parent = self

    def walk(self) -> Iterator[Node]:
        """This node and all below it, in source order."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += node.children[::-1]

    def find(self, *kinds: str) -> Iterator[Node]:
        return (node for node in self.walk() if node.kind in kinds)

    def ancestors(self) -> Iterator[Node]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def nearest(self, kind: str) -> Node | None:
        return next((each for each in self.ancestors() if each.kind == kind), None)

    def matches(self, kind: str, *texts: str) -> bool:
        return self.kind == kind and self.text in texts

    @property
    def key(self) -> str:
        """Equal for the same code, however it is laid out."""
        return " ".join(f"{node.kind}:{node.text}/{len(node.children)}" for node in self.walk())

    @property
    def names(self) -> set[str]:
        """The variables, fields and functions that it mentions."""
        return {last_name(node.text) for node in self.find("name", "member")}

    @property
    def dotted(self) -> str:
        """`a.b.c` for a chain of names and members, and otherwise empty."""
        if self.kind == "member":
            return (outer := self.children[0].dotted) and f"{outer}.{self.text}"
        return self.text.replace("::", ".") if self.kind == "name" else ""

    @property
    def is_statement(self) -> bool:
        return self.parent is not None and self.parent.kind in ("block", "with")

    @property
    def use(self) -> Node:
        """The call of which this is the callee, or else the node itself."""
        parent = self.parent
        return parent if parent and parent.kind == "call" and parent.children[0] is self else self

    @property
    def arguments(self) -> list[Node]:
        """The positional arguments of a call."""
        return [each for each in self.children[1:] if each.kind != "keyword"]

    @property
    def keywords(self) -> dict[str, Node]:
        return {each.text: each.children[0] for each in self.children if each.kind == "keyword"}

    @property
    def receiver(self) -> Node | None:
        """What stands before the dot of a call."""
        return self.children[0].children[0] if self.children[0].kind == "member" else None

    @property
    def operands(self) -> list[Node]:
        """The receiver of a call, and its positional arguments."""
        return [self.receiver, *self.arguments] if self.receiver else self.arguments


def last_name(path: str) -> str:
    return path.rpartition("::")[2]


def call(callee: Node, arguments: list[Node]) -> Node:
    name = last_name(callee.text) if callee.kind in ("name", "member") else ""
    return Node("call", name, callee.line, callee, *arguments)


@dataclass(eq=False)
class Function:
    """A function, a method, a test block, or the code of a file outside all of them."""

    # With its classes and modules, joined by dots.
    name: str
    line: int
    # From the first decorator or attribute.
    first: int
    last: int
    body: Node
    parameters: list[str] = field(default_factory=list)
    defaults: dict[str, Node] = field(default_factory=dict)
    # The declared type of each variable, and of the result under `return`.
    types: dict[str, str] = field(default_factory=dict)
    # Decorators and attributes, with those of the classes and modules around it.
    marks: list[Node] = field(default_factory=list)
    is_test: bool = False
    # A test, or code that exists only for tests.
    is_test_code: bool = False
    is_constructor: bool = False
    # It has a syntax error, so its tree may be wrong.
    is_misread: bool = False
    file: Source = field(init=False, repr=False)
    _found: dict[tuple[str, ...], list[Node]] = field(default_factory=dict, repr=False)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @cached_property
    def nodes(self) -> list[Node]:
        return list(self.body.walk())

    def find(self, *kinds: str) -> Sequence[Node]:
        if kinds not in self._found:
            self._found[kinds] = [node for node in self.nodes if node.kind in kinds]
        return self._found[kinds]

    @cached_property
    def key(self) -> str:
        extras = [*self.defaults.values(), *self.marks]
        return " ".join([*self.parameters, *(each.key for each in extras), self.body.key])

    @cached_property
    def names(self) -> set[str]:
        return self.body.names


@dataclass(frozen=True)
class Idioms:
    """What review's rules must know about a language, beyond its trees."""

    # A compiler checks types, and a call may change a variable that it is passed.
    is_compiled: bool = True
    # A failed assertion raises an exception, which a handler can catch.
    assertions_raise: bool = False
    # The parameters of a test name its fixtures.
    has_fixtures: bool = False
    # A method can name a field without `self` or `this`.
    has_implicit_this: bool = False
    # A test may be a program with its own `main`, and a callee in capitals is a macro.
    has_c_conventions: bool = False
    # An error is an `Err` value, and a `match` must cover every case.
    has_result_types: bool = False
    # `max` and `min` drop a NaN on either side, and are methods too.
    max_ignores_nan: bool = False
    # The function to recommend for rejecting NaN.
    is_finite: str = "isfinite"


@dataclass(eq=False)
class Source:
    """The trees of one file."""

    path: str
    language: str
    idioms: Idioms
    text: str
    # The module's own code comes first.
    functions: list[Function]

    def __post_init__(self) -> None:
        for function in self.functions:
            function.file = self

    @property
    def module(self) -> Function:
        return self.functions[0]

    def function_at(self, line: int) -> Function:
        return next((each for each in self.functions[1:] if each.first <= line <= each.last), self.module)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def by_short_name(self) -> dict[str, Function]:
        return {function.short_name: function for function in self.functions}
