"""The new text for deleting a call or disabling a guard, and the excerpt that a mutant is swapped in by."""

import ast

from livepath_audit.syntax.python.guards import Candidate
from livepath_audit.syntax.python.nodes import first_line, nested_statements
from livepath_audit.syntax.python.stand_ins import FUNCTIONS, Source, StandIns
from livepath_audit.syntax.rewrites import Answers, Excerpt, Rewrite, together

_NO_SCOPE = '__import__("contextlib").nullcontext()'
_NO_DECORATOR = "(lambda function: function)"


class Editor:
    def __init__(self, source: Source, answers: Answers) -> None:
        self._source, self._stand_ins = source, StandIns(source, answers)

    def delete_call(self, call: ast.expr) -> list[Rewrite]:
        """The call is gone, and the code around it does as little as it can."""
        node = awaited if isinstance(awaited := self._source.parents[call], ast.Await) else call
        parent = self._source.parents[node]
        if isinstance(parent, ast.Expr | ast.Raise):
            return [Rewrite((self._source.replace(parent, "pass"),))]
        if isinstance(parent, ast.withitem) or node in getattr(parent, "decorator_list", ()):
            return [self._without_scope(node)]
        return self._stand_ins.of(call, node)

    def disable_guard(self, guard: Candidate) -> list[Rewrite]:
        edits = []
        for target in guard.targets:
            if isinstance(target, ast.stmt):
                edits.append(Rewrite((self._source.replace(target, "pass"),)))
            elif guard.leaves_when is None:
                edits.append(self._without_scope(target))
            else:
                edits.append(Rewrite((self._source.forced(target, not guard.leaves_when),)))
        return together([[each] for each in edits])

    def _without_scope(self, node: ast.expr) -> Rewrite:
        parent = self._source.parents[node]
        if isinstance(parent, ast.withitem):
            return self._stand_ins.entered(parent)
        is_decorator = node in getattr(parent, "decorator_list", ())
        return Rewrite((self._source.replace(node, _NO_DECORATOR if is_decorator else _NO_SCOPE),))


def excerpt_of(tree: ast.Module, before: list[str], after: list[str]) -> Excerpt | None:
    """The outermost function whose body holds all the lines that differ, as it is after the mutation.

    Only a one-line header is kept of each statement around it, so it compiles far faster than the file.
    """
    shrunk_by = len(before) - len(after)
    first = next((at for at, (old, new) in enumerate(zip(before, after, strict=False), 1) if old != new), 0)
    if shrunk_by < 0 or not first:
        return None
    lines = [""] * len(before)
    lines[0] = "; ".join(
        ast.unparse(each) for each in tree.body if getattr(each, "module", "") == "__future__"
    )
    node: ast.AST = tree
    while not isinstance(node, FUNCTIONS):
        inner = (each for each in nested_statements(node) if isinstance(each, ast.stmt))
        found = next((each for each in inner if each.lineno <= first <= (each.end_lineno or 0)), None)
        if found is None:
            return None
        node, header = found, f"class {found.name}:" if isinstance(found, ast.ClassDef) else "if 1:"
        lines[found.lineno - 1] = before[found.lineno - 1][: found.col_offset] + header
    start, end = first_line(node), node.end_lineno or node.lineno
    if first < first_line(node.body[0]) or first == node.lineno or before[end:] != after[end - shrunk_by :]:
        return None
    code, original = (
        [*lines[: start - 1], *each, ""]
        for each in (after[start - 1 : end - shrunk_by], before[start - 1 : end])
    )
    return Excerpt("\n".join(code), "\n".join(original), start, end, shrunk_by)
