"""The edits that delete a call or disable a guard.

Deleted code stays in the mutant behind a false condition, so that nothing becomes unused and a build
with warnings as errors still passes. Types are unknown here, so an edit often comes in several variants,
and the build decides which one fits.
"""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from livepath_audit.syntax.native.nodes import Syntax, statements
from livepath_audit.syntax.rewrites import KEEP, Rewrite, Splice, StandIn, Switch, least_faithful

NO_DEFAULT = "The call's value has no default, so the mutant stops there."
STILL_USED = "The object is used later, so the mutant keeps it and only skips its destructor."
_LEAVES = re.compile(
    r"\b(return|throw|goto|break|continue|abort|exit|_Exit|terminate|Err)\b|\b(panic|bail|unreachable)!"
    r"|(?i:fatal|fail|die|abort|error)\w*\s*\("
)
_COMPOUND = re.compile(r"(if|for|while|switch|match|loop|do)\b")


class Tree(Protocol):
    """A syntax tree that knows where its nodes stand in the file."""

    def locate(self, start: int, end: int) -> tuple[int, int]:
        """The bytes of the file that became these bytes of the tree."""

    def code(self, node: Syntax) -> str:
        """The node as the file spells it."""

    def splices(self, edits: Sequence["Edit"]) -> Iterable[Splice]:
        """The changes to the file that make these edits."""


class Edit(NamedTuple):
    """Replaces a range of a tree with `rewrite(its code)`."""

    tree: Tree
    start: int
    end: int
    rewrite: Callable[[str], str]
    # The text before and after the code, if the edit can also be made as a switch.
    around: tuple[str, str] | None = None


@dataclass(eq=False)
class PlainTree:
    """A tree that was parsed from the file's own text, or from a stretch of it such as a macro's tokens."""

    source: bytes
    # What to add to the tree's offsets to get those of the file.
    shift: int = 0
    depth: int = 0

    def locate(self, start: int, end: int) -> tuple[int, int]:
        return start + self.shift, end + self.shift

    def code(self, node: Syntax) -> str:
        return self.source[slice(*self.locate(*node.byte_range))].decode()

    def splices(self, edits: Sequence[Edit]) -> Iterator[Splice]:
        for each in edits:
            start, end = self.locate(each.start, each.end)
            yield Splice(start, end, each.rewrite(self.source[start:end].decode()))


class Variant(NamedTuple):
    """One way to make a mutation, with a sentence for the user if it shows less than was asked."""

    edits: Sequence[Edit]
    caveat: str = ""
    stand_in: StandIn = "exact"
    is_rival: bool = False


class Templates(ABC):
    """A language's code for a mutation. In each template, `{0}` is the code that is mutated."""

    # What KEEP becomes in a mutant that is always on.
    never: str
    # Skips a statement.
    statement: str
    trap: str
    # Whether the language converts values silently, so that an input of another type may do.
    converts = False
    # Whether a build rejects a stand-in of the wrong type. If not, an input is only a guess at the value.
    checks_types = True

    @abstractmethod
    def choice(self, call: Syntax) -> str:
        """Gives `{value}` in place of the call."""

    @abstractmethod
    def passed(self, call: Syntax, code: str, value: str) -> list[str]:
        """The ways to give a value in place of the call's. They build only if it has the right type."""

    @abstractmethod
    def defaults(self, call: Syntax, code: str) -> list[str]:
        """The ways to write the default of the call's type."""

    @abstractmethod
    def ones(self, code: str) -> list[str]:
        """The ways to write the number one in the call's type."""

    def forced(self, condition: Syntax, truth: bool, evaluated: bool) -> str:
        """Gives a condition a fixed truth, with or without running its code first."""
        operands = ["({0})", f"!{KEEP}" if truth else KEEP]
        code = (" || " if truth else " && ").join(operands if evaluated else reversed(operands))
        is_operand = condition.parent and condition.parent.type in ("binary_expression", "unary_expression")
        return f"({code})" if is_operand else code


class CallSite(NamedTuple):
    tree: Tree
    node: Syntax
    start: int
    end: int
    # The whole statement, if nothing uses the call's value.
    statement: Syntax | None


def edit(tree: Tree, node: Syntax, template: str) -> Edit:
    return Edit(tree, node.start_byte, node.end_byte, template.format)


def may_leave(tree: Tree, arm: Syntax | None) -> bool:
    """Whether the last statement of an `if`'s arm reads like a jump, a return or a failure."""
    last = "".join(tree.code(each) for each in statements(arm)[-1:])
    return not _COMPOUND.match(last) and bool(_LEAVES.search(last))


def wrap(tree: Tree, start: int, end: int, template: str, templates: Templates) -> Edit:
    """An edit whose template keeps the code behind the condition KEEP, so that it can also be a switch."""
    prefix, _, suffix = template.format("\0").partition("\0")
    before, after = (each.replace(KEEP, templates.never) for each in (prefix, suffix))
    return Edit(tree, start, end, lambda code: before + code + after, (prefix, suffix))


def without_check(call: CallSite, templates: Templates) -> list[Variant]:
    """The ways to delete a call that is a guard, best first. Its value, if it has one, means nothing."""
    if call.statement:
        return [Variant([wrap(call.tree, *call.statement.byte_range, templates.statement, templates)])]
    values = templates.defaults(call.node, call.tree.code(call.node))
    choices = [with_value(templates.choice(call.node), each) for each in values]
    variants = [Variant([wrap(call.tree, call.start, call.end, each, templates)]) for each in choices]
    trap = wrap(call.tree, call.start, call.end, templates.trap, templates)
    return [*variants, Variant([trap], NO_DEFAULT, "trap")]


def with_value(template: str, value: str) -> str:
    return template.replace("{value}", value.replace("{", "{{").replace("}", "}}"))


def combined(choices: Sequence[Sequence[Variant]]) -> list[Rewrite]:
    """Makes several mutations at once: the best variant of each, then the second best of each, and so on."""
    rewrites = []
    for rank in range(max(map(len, choices), default=0)):
        variants = [each[min(rank, len(each) - 1)] for each in choices]
        by_tree: dict[Tree, list[Edit]] = defaultdict(list)
        for each in (each for variant in variants for each in variant.edits):
            by_tree[each.tree].append(each)
        splices = tuple(splice for tree, group in by_tree.items() for splice in tree.splices(group))
        edits = [each for group in by_tree.values() for each in group]
        switches = tuple(Switch(*e.tree.locate(e.start, e.end), *e.around) for e in edits if e.around)
        rewrites.append(
            Rewrite(
                splices,
                " ".join(dict.fromkeys(each.caveat for each in variants if each.caveat)),
                least_faithful([each.stand_in for each in variants]),
                any(each.is_rival for each in variants),
                switches=switches if len(switches) == len(edits) else (),
            )
        )
    return rewrites


def spliced(code: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """The code with each (start, end, new text) applied. One that lies inside another is dropped."""
    pieces, done = [], 0
    for start, end, new in sorted(edits, key=lambda each: (each[0], -each[1])):
        if start >= done:
            pieces += [code[done:start], new]
            done = end
    return "".join([*pieces, code[done:]])
