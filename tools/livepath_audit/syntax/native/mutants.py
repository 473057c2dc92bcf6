"""The edits that delete a call or disable a guard.

Deleted code stays in the mutant behind a false condition, so that nothing becomes unused and a build
with warnings as errors still passes. Types are unknown here, so an edit often comes in several variants,
and the build decides which one fits.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from livepath_audit.syntax.model import Rewrite, Splice
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_NO_DEFAULT = (
    "The call's value has no default, so the mutant stops there; red shows only that a test reaches it."
)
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


class Variant(NamedTuple):
    """One way to make a mutation, with a sentence for the user if it shows less than was asked."""

    edits: Sequence[Edit]
    caveat: str = ""


class Templates(NamedTuple):
    """A language's code for a deleted call. `{0}` is the code that is deleted."""

    statement: str
    # Each gives a default value in place of the call's.
    defaults: tuple[str, ...]
    # Gives `{1}`, one of the call's own inputs.
    passthrough: str
    trap: str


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
    statements = parts(arm) if arm and arm.type in ("compound_statement", "block") else [arm]
    last = tree.code(statements[-1]) if statements and statements[-1] else ""
    return not _COMPOUND.match(last) and bool(_LEAVES.search(last))


def without_calls(calls: Sequence[CallSite], templates: Templates) -> list[Variant]:
    """The ways to delete all of these calls, best first."""
    statements = [edit(call.tree, call.statement, templates.statement) for call in calls if call.statement]
    used = [call for call in calls if not call.statement]
    if not used:
        return [Variant(statements)]

    def variant(rewrites: Iterable[Callable[[str], str]], caveat: str = "") -> Variant:
        edits = (Edit(c.tree, c.start, c.end, rewrite) for c, rewrite in zip(used, rewrites, strict=True))
        return Variant([*statements, *edits], caveat)

    def passing(value: str) -> Callable[[str], str]:
        return lambda code: templates.passthrough.format(code, value)

    variants = [variant([default.format] * len(used)) for default in templates.defaults]
    inputs = [_inputs(call) for call in used]
    if all(inputs):
        # `x = clamp(x)` is best left as x. Otherwise the first input may at least have the right type.
        targets = [_assigned_to(call) for call in used]
        chosen = [target if target in own else own[0] for target, own in zip(targets, inputs, strict=True)]
        variants.insert(0 if chosen == targets else len(variants), variant(map(passing, chosen)))
    return [*variants, variant([templates.trap.format] * len(used), _NO_DEFAULT)]


def _inputs(call: CallSite) -> list[str]:
    """The arguments, and then the receiver."""
    callee = field(call.node, "function")
    is_method = callee is not None and callee.type == "field_expression"
    receiver = field(callee, "value") or field(callee, "argument") if is_method else None
    return [call.tree.code(each) for each in (*parts(field(call.node, "arguments")), receiver) if each]


def _assigned_to(call: CallSite) -> str:
    parent = call.node.parent
    return text(field(parent, "left") or field(parent, "pattern"))


def combined(choices: Sequence[Sequence[Variant]]) -> list[Rewrite]:
    """Makes several mutations at once: the best variant of each, then the second best of each, and so on."""
    rewrites = []
    for rank in range(max(map(len, choices), default=0)):
        variants = [each[min(rank, len(each) - 1)] for each in choices]
        by_tree: dict[Tree, list[Edit]] = defaultdict(list)
        for each in (each for variant in variants for each in variant.edits):
            by_tree[each.tree].append(each)
        splices = tuple(splice for tree, edits in by_tree.items() for splice in tree.splices(edits))
        rewrites.append(Rewrite(splices, " ".join(dict.fromkeys(v.caveat for v in variants if v.caveat))))
    return rewrites


def spliced(code: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """The code with each (start, end, new text) applied. One that lies inside another is dropped."""
    pieces, done = [], 0
    for start, end, new in sorted(edits, key=lambda each: (each[0], -each[1])):
        if start >= done:
            pieces += [code[done:start], new]
            done = end
    return "".join([*pieces, code[done:]])
