"""Makefiles: the shell code of their recipes, and their variables."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from livepath_audit.project.manifests.grammars import Tree, outermost
from livepath_audit.project.manifests.shell import Options, Script, joined_code

if TYPE_CHECKING:
    from tree_sitter import Node

_FUNCTION = re.compile(r"\$\(([^()\s]*+)([^()]*+)\)")
_ASSIGNED_VALUE = re.compile(r"^((?!\t)[^\n#=(]*+=)((?:\\\n|.)*+)", re.MULTILINE)
_ASSIGNMENTS = ("variable_assignment", "define_directive")
_PARTS = ("recipe_line", "prerequisites", "targets", "conditional", *_ASSIGNMENTS)
# The name that stands for `$<` and `$^`.
_PREREQUISITES = "make_prerequisites"


def parse_makefile(text: str) -> Tree:
    """The grammar takes `X = a (b)` for an archive, and may lose the rest, so it sees no such brackets."""
    masked = _ASSIGNED_VALUE.sub(lambda found: found[1] + re.sub(r"[$()]", "_", found[2]), text)
    return Tree("make", text, masked=masked)


def recipes(tree: Tree) -> list[Script]:
    """Each line of a recipe has a shell of its own, unless the makefile has `.ONESHELL`."""
    parts = list(_parts(tree))
    variables = _variables(tree, [node for node, may_run in parts if may_run and node.type in _ASSIGNMENTS])
    shell = " ".join(variables.get("SHELL", []) + variables.get(".SHELLFLAGS", []))
    base = Script("", options=Options().after(shell.split()))
    # The recipe lines of each rule.
    rules: list[list[Script]] = [[]]
    has_one_shell = False
    for node, may_run in parts:
        written = tree.text(node).rstrip()
        if node.type == "targets":
            rules.append([])
            base.variables = ChainMap({}, variables)
            has_one_shell |= written == ".ONESHELL"
        elif node.type == "prerequisites":
            base.variables.setdefault(_PREREQUISITES, [_as_shell(written.replace("\\\n", " "))])
        elif node.type == "recipe_line" and may_run:
            code, line = written.lstrip("@+- \t"), tree.line(node)
            ignored_at = line if "-" in written.removesuffix(code) else None
            rules[-1].append(replace(base, text=_as_shell(code), first_line=line, ignored_at=ignored_at))
    if has_one_shell:
        merged = ((rule[0], joined_code([(s.first_line, s.text) for s in rule])) for rule in rules if rule)
        return [replace(first, text=code) for first, code in merged]
    return [script for rule in rules for script in rule]


def _parts(tree: Tree) -> Iterator[tuple["Node", bool]]:
    """The nodes of rules and assignments in source order, and whether make may ever read each."""
    pending = [(node, True) for node in outermost([tree.root], _PARTS)][::-1]
    while pending:
        node, may_run = pending.pop()
        if node.type != "conditional":
            yield node, may_run
            continue
        is_off = _is_never_true(tree.text(node.child_by_field_name("condition")))
        for child in reversed(node.children):
            is_read = may_run and (not is_off or child.type.startswith("els"))
            pending += [(each, is_read) for each in outermost([child], _PARTS)][::-1]


def _variables(tree: Tree, assignments: list["Node"]) -> dict[str, list[str]]:
    """Every value that each variable is given. `+=` adds to the last one."""
    pieces: dict[str, list[list[str]]] = defaultdict(list)
    for node in assignments:
        name, value = (tree.text(node.child_by_field_name(key)) for key in ("name", "value"))
        if node.type == "variable_assignment":
            value = value.partition("#")[0].replace("\\\n", " ")
        if not (pieces[name] and any(child.type == "+=" for child in node.children)):
            pieces[name].append([])
        pieces[name][-1].append(_as_shell(value).strip().lstrip("@"))
    return {name: [" ".join(value) for value in values] for name, values in pieces.items()}


def _is_never_true(condition: str) -> bool:
    """People turn lines off with a comparison of constants, such as `ifeq (0,1)`."""
    keyword, *operands = re.findall(r"\w+", condition) or [""]
    is_constant = keyword in ("ifeq", "ifneq") and len(operands) == 2 and "$" not in condition
    return is_constant and (operands[0] == operands[1]) == (keyword == "ifneq")


def _as_shell(code: str) -> str:
    """What make hands to the shell, with `$(NAME)` written as `${NAME}`.

    A function is not evaluated. It becomes an unknown word, followed by the words of its arguments.
    """

    def expanded(found: re.Match[str]) -> str:
        name, arguments = found.groups()
        if name in ("info", "warning", "error"):
            return ""
        if not arguments:
            return f"${{{name if name.isidentifier() else '_'}}}"
        return f"\0({arguments})" if name == "shell" else "${_}" + re.sub(r"[,;|&]", " ", arguments)

    code = re.sub(r"\$[<^]", f"${{{_PREREQUISITES}}}", code.replace("$$", "\0"))
    for _ in range(10):  # Innermost first.
        code = _FUNCTION.sub(expanded, code)
    return code.replace("\0", "$")
