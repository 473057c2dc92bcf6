"""The statements of C and C++ that a mutation can disable, and the edits that disable them."""

import re
from functools import partial
from typing import NamedTuple

from livepath_audit.syntax.cpp.declarators import unwrap
from livepath_audit.syntax.cpp.preprocessor import SourceTree
from livepath_audit.syntax.cpp.refusals import Refusals
from livepath_audit.syntax.model import GuardKind
from livepath_audit.syntax.native.mutants import STILL_USED, Edit, Variant, edit, may_leave
from livepath_audit.syntax.native.nodes import Syntax, arms_of, field, part, text

NEVER = "{{ if (0) {{ {0} }} }}"
STATEMENTS = frozenset({"if_statement", "case_statement", "throw_statement", "declaration"})
# The name and the initialiser in `name`, `name(a)`, `name{a}` or `name = a`.
_DECLARATOR = re.compile(r"(\w+)\s*(=?)\s*(.*)", re.DOTALL)


class Candidate(NamedTuple):
    kind: GuardKind
    # The guard runs from the start of its statement to the end of this node.
    last: Syntax
    mutant: Variant


def conditional(tree: SourceTree, node: Syntax, refusals: Refusals, in_main: bool) -> Candidate | None:
    """An `if` with an arm that refuses, or else one with an arm that may leave."""
    refusing, arms = refusals.refusing_arms(node, in_main), arms_of(node)
    leaving = refusing if any(refusing) else [may_leave(tree, arm) for arm in arms]
    arm = arms[leaving.index(True)] if any(leaving) else None
    if arm is None:
        return None
    test = field(field(node, "condition"), "value")
    if test is None or test.type == "declaration":
        change = edit(tree, arm, NEVER)
    else:
        # The condition is still evaluated, because it often does the work whose failure it checks.
        change = edit(tree, test, "({0}) && 0" if leaving[0] else "({0}) || 1")
    return Candidate("refusal" if any(refusing) else "exit", arm, Variant([change]))


def case(tree: SourceTree, node: Syntax, refusals: Refusals, in_main: bool) -> Candidate | None:
    """A `case` that refuses. The mutant leaves the switch at once."""
    colon = part(node, ":")
    if colon is None or not refusals.refuses(node, in_main):
        return None
    return Candidate("refusal", node, Variant([edit(tree, colon, "{0} if (1) {{ break; }}")]))


def statement(tree: SourceTree, node: Syntax, kind: GuardKind) -> Candidate:
    return Candidate(kind, node, Variant([edit(tree, node, NEVER)]))


def is_local(declaration: Syntax) -> bool:
    holder = declaration.parent
    while holder and holder.type.startswith("preproc_"):
        holder = holder.parent
    return bool(holder and holder.type.endswith(("_statement", "condition_clause")))


def used_object(tree: SourceTree, node: Syntax) -> Candidate | None:
    """A local that may be a scope guard, but that later code needs. The mutant moves it to the heap."""
    declared_type = field(node, "type")
    objects = [each for each in node.children_by_field_name("declarator") if _declares_object(each)]
    if not (objects and declared_type) or declared_type.type in ("primitive_type", "sized_type_specifier"):
        return None
    spelling = text(declared_type) if tree.is_generated(declared_type) else tree.code(declared_type)
    if field(declared_type, "body"):
        spelling = text(field(declared_type, "name"))
    end = node.end_byte if field(node, "value") else None  # In a condition, the value follows the declarator.
    edits = [Edit(tree, e.start_byte, end or e.end_byte, partial(_leaked, spelling)) for e in objects]
    return Candidate("object", node, Variant(edits, STILL_USED))


def _declares_object(declarator: Syntax) -> bool:
    found = unwrap(declarator)
    return bool(found.name and found.name.type == "identifier" and not (found.pointers or found.is_reference))


def _leaked(spelling: str, declarator: str) -> str:
    found = _DECLARATOR.search(declarator)
    name, assigns, value = found.groups() if found else (declarator, "", "")
    return f"&{name} = *new {spelling}" + (f"({value})" if assigns and value[:1] != "{" else value)
