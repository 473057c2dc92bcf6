"""Turns removed and rewritten Python statements into splices, so that no other byte changes."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from livepath_audit.fix.pieces import cut
from livepath_audit.syntax.model import Splice
from livepath_audit.syntax.python import File
from livepath_audit.syntax.python.nodes import last_name


class Edits:
    """The changes to one file."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.removed: set[ast.stmt] = set()
        self.replaced: dict[ast.stmt, str] = {}
        # A comment to put after a replaced statement, if its line ends there.
        self.remarks: dict[ast.stmt, str] = {}

    def _span(self, node: ast.stmt) -> tuple[int, int]:
        decorators = getattr(node, "decorator_list", None)
        span = self.file.parsed.span(decorators[0] if decorators else node, node)
        return self.file.source.rindex(b"@", 0, span.start) if decorators else span.start, span.end

    def code(self, node: ast.stmt) -> str:
        return self.file.source[slice(*self._span(node))].decode()

    def splices(self) -> list[Splice]:
        gone, replaced = set(self.removed), dict(self.replaced)
        for parent, block in reversed(list(_blocks(self.file.parsed.tree))):
            if gone.issuperset(block):
                if (
                    isinstance(parent, ast.If)
                    and last_name(parent.test) == "TYPE_CHECKING"
                    and not parent.orelse
                ):
                    gone.add(parent)
                else:
                    gone.remove(block[-1])
                    replaced[block[-1]] = "pass"
        definitions, others, splices = list[tuple[int, int]](), list[tuple[int, int]](), []
        for node in gone:
            start, end = self._span(node)
            if self._rest_of_line(end).startswith(b";"):
                end = self.file.source.index(b";", end) + 1
            # A comment above an import or a constant often heads those below it too.
            is_own = (
                hasattr(node, "body")
                or not self.file.source[end:].partition(b"\n")[2].partition(b"\n")[0].strip()
            )
            is_import = isinstance(node, ast.Import | ast.ImportFrom)
            (definitions if is_own and not is_import else others).append((start, end))
        for node, text in replaced.items():
            start, end = self._span(node)
            remark = "" if self._rest_of_line(end) else self.remarks.get(node, "")
            splices.append(Splice(start, end, text + remark))
        return splices + cut(self.file, definitions, others)

    def _rest_of_line(self, offset: int) -> bytes:
        return self.file.source[offset:].partition(b"\n")[0].strip()


def _blocks(tree: ast.Module) -> Iterator[tuple[ast.AST, list[ast.stmt]]]:
    """The lists of statements that may not be empty, outer ones first."""
    for node in ast.walk(tree):
        for name in ("body", "orelse", "finalbody") if node is not tree else ():
            if isinstance(block := getattr(node, name, None), list) and block:
                yield node, block


def without_names(code: str, names: set[str]) -> str:
    """An import, or an assignment to `__all__`, without some of its names and with its layout."""
    import libcst as cst  # It is slow to load.

    module = cst.parse_module(code)
    line = module.body[0]
    assert isinstance(line, cst.SimpleStatementLine)
    statement: Any = line.body[0]
    is_import = isinstance(statement, cst.Import | cst.ImportFrom)
    items: Sequence[Any] = statement.names if is_import else statement.value.elements

    def name_of(item: Any) -> object:
        if is_import:
            return item.evaluated_alias or item.evaluated_name.partition(".")[0]
        return getattr(item.value, "evaluated_value", None)

    gone = [each for each in items if name_of(each) in names]
    if own_lines := _without_lines(
        code, [module.code_for_node(e.with_changes(comma=cst.MaybeSentinel.DEFAULT)) for e in gone]
    ):
        return own_lines
    kept = [each for each in items if each not in gone]
    if kept and kept[-1] is not items[-1]:
        kept[-1] = kept[-1].with_changes(comma=items[-1].comma)
    if is_import:
        changed = statement.with_changes(names=kept)
    elif not kept and isinstance(statement.value, cst.Tuple):
        changed = statement.with_changes(value=cst.Tuple([]))
    else:
        changed = statement.with_changes(value=statement.value.with_changes(elements=kept))
    return module.deep_replace(statement, changed).code


def _without_lines(code: str, items: list[str]) -> str:
    """Where each item has a line of its own, dropping those lines leaves the others' comments in place."""
    lines = code.split("\n")
    own = {f"{each}," for each in items}
    kept = [line for line in lines if line.partition("#")[0].strip() not in own]
    return "\n".join(kept) if len(lines) - len(kept) == len(items) else ""
