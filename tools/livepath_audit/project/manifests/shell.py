"""Shell code as pipelines of commands. Comments, redirections and here-documents are left out."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.grammars import Tree, outermost

if TYPE_CHECKING:
    from tree_sitter import Node

Words: TypeAlias = list[str]
Block: TypeAlias = list["Pipeline"]

MAX_NESTING = 100
_OPERATORS = frozenset({"|", "|&", "&&", "||", "&", "!"})
_SIMPLE = frozenset({"command", "declaration_command", "unset_command", "variable_assignment"})
# The node of each compound command, and the word that stands for it.
_COMPOUND = {
    "if_statement": "if",
    "while_statement": "while",
    "for_statement": "for",
    "c_style_for_statement": "for",
    "case_statement": "case",
    "function_definition": "function",
    "compound_statement": "{",
    "subshell": "(",
    "test_command": "[",
}
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_ITEMS = frozenset({*_OPERATORS, *_SIMPLE, *_COMPOUND, "file_redirect", "heredoc_body", *_SUBSTITUTIONS})


@dataclass(slots=True)
class Branch:
    """A block of a compound command. Only `if`, `elif` and `while` have a condition."""

    condition: Block
    body: Block


@dataclass(slots=True)
class Command:
    """A simple command, or a compound one with words such as `if`, `for NAME VALUE...` or `function NAME`."""

    # Without their quotes. Variables are not expanded.
    words: Words
    code: str
    branches: list[Branch] = field(default_factory=list)
    # The code of each `$(...)` among the words.
    substitutions: list[Block] = field(default_factory=list)


@dataclass(slots=True)
class Pipeline:
    stages: list[Command]
    line: int
    end_line: int
    is_negated: bool = False
    # What joins it to the next pipeline: `&&`, `||`, `&`, or `;`, which also stands for a line break.
    operator: str = ";"


@dataclass(frozen=True)
class Options:
    """The shell options that decide whether a failure is noticed."""

    errexit: bool = False
    pipefail: bool = False

    def after(self, arguments: Words) -> Options:
        """The options after `set`, or a shell itself, is given these arguments."""
        errexit, pipefail = self.errexit, self.pipefail
        for previous, word in zip(["", *arguments], arguments, strict=False):
            if word == "errexit" or re.fullmatch(r"[-+](?=[a-zA-Z]*$).*e.*", word):
                errexit = not (previous if word == "errexit" else word).startswith("+")
            elif word == "pipefail":
                pipefail = not previous.startswith("+")
        return Options(errexit, pipefail)


@dataclass
class Script:
    """Code that one shell runs: a file, a line of a make recipe, or a step of a CI job."""

    text: str
    first_line: int = 1
    options: Options = field(default_factory=Options)
    # The folder in which it starts, where its file says so.
    folder: str = ""
    # The values that make or the CI service gives to variables. A matrix gives several.
    variables: MutableMapping[str, list[str]] = field(default_factory=dict)
    # False if it can never run, as under `if: false`.
    is_enabled: bool = True
    # False for PowerShell and other languages, which the shell grammar reads only roughly.
    is_shell: bool = True
    # The line that tells make or the CI service to go on when it fails.
    ignored_at: int | None = None

    @cached_property
    def tree(self) -> Tree:
        tree = Tree("bash", self.text, self.first_line)
        # After a pipe of three commands, the grammar may take the next lines for arguments. A `;` stops it.
        if self.text.count("|") > 1 and (ends := sorted(_missed_line_ends(tree))):
            pieces = (tree.between(start, end) for start, end in pairwise([0, *ends, tree.root.end_byte]))
            return Tree("bash", ";".join(pieces), self.first_line)
        return tree

    @cached_property
    def block(self) -> Block:
        """What the grammar recovers, if there is a syntax error. Raises SourceError past a limit."""
        return _block(self.tree, self.tree.root.children, 0)


def joined_code(pieces: list[tuple[int, str]]) -> str:
    """Pieces of code that one shell runs in turn, as one text in which each keeps its line number."""
    lines: list[str] = []
    for line, code in pieces:
        lines += [""] * (line - pieces[0][0] - len(lines)) + code.rstrip("\n").split("\n")
    return "\n".join(lines)


def _missed_line_ends(tree: Tree) -> Iterator[int]:
    """The offsets at which a line ends in the middle of what the grammar took for one command."""
    pending = [tree.root]
    for node in pending:
        pending += (children := node.children)
        for first, second in pairwise(children) if node.type in ("command", "file_redirect") else ():
            gap = tree.between(first.end_byte, second.start_byte).replace("\\\n", "")
            if first.type != "comment" and ("\n" in gap or second.type == "comment"):
                yield first.end_byte


def _block(tree: Tree, nodes: list[Node], depth: int) -> Block:
    """The grammar binds a redirection less tightly than `&&`, so commands are regrouped from a flat list."""
    if depth > MAX_NESTING:
        raise SourceError(f"nested more than {MAX_NESTING} levels deep")
    block: Block = []
    is_piped = is_negated = False
    for node in outermost(nodes, _ITEMS):
        if node.type in _SIMPLE or node.type in _COMPOUND:
            if not is_piped:
                block.append(Pipeline([], tree.line(node), 0, is_negated))
            block[-1].stages.append(command := _command(tree, node, depth + 1))
            block[-1].end_line = tree.line(node) + command.code.count("\n")
            is_piped = is_negated = False
        elif node.type == "!":
            is_negated = True
        elif block and node.type == "file_redirect":
            # The grammar takes the arguments after `>log` for more destinations.
            arguments = node.children_by_field_name("destination")[1:]
            block[-1].stages[-1].words += (_unquoted(tree.text(each)) for each in arguments)
        elif block and node.type in ("|", "|&"):
            is_piped = True
        elif block and node.type in _OPERATORS:
            block[-1].operator = node.type
    return block


def _command(tree: Tree, node: Node, depth: int) -> Command:
    if node.type in _SIMPLE:
        parts = [node] if node.type == "variable_assignment" else node.children
        words = [tree.text(each) for each in parts if not each.type.endswith(("redirect", "comment"))]
    else:
        parts = [each for name in ("name", "variable", "value") for each in node.children_by_field_name(name)]
        words = [_COMPOUND[node.type], *map(tree.text, parts)]
    command = Command(list(map(_unquoted, words)), tree.text(node))
    if node.type in _SIMPLE or node.type == "test_command":
        found = outermost(node.children, _SUBSTITUTIONS) if "(" in command.code or "`" in command.code else ()
        return replace(command, substitutions=[_block(tree, each.children, depth) for each in found])
    clauses = [each for each in node.children if each.type in ("elif_clause", "else_clause", "case_item")]
    for clause in [node, *clauses]:
        inner = [each for each in clause.children if not each.type.endswith(("_clause", "case_item"))]
        has_condition = clause.type in ("if_statement", "elif_clause", "while_statement")
        starts = (at for at, each in enumerate(inner) if each.type in ("then", "do_group"))
        split = next(starts, 0) if has_condition else 0
        condition = _block(tree, inner[:split], depth)
        if condition and inner[0].type == "until":
            condition[-1].is_negated ^= True
        command.branches.append(Branch(condition, _block(tree, inner[split:], depth)))
    return command


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word.replace("\\\n", ""))) if re.search(r"[\\'\"]", word[:2000]) else word
    except ValueError:  # Quotes pair up otherwise inside `$(...)`.
        return word
