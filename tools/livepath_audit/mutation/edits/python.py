"""Deleting calls and disabling guards in Python, with libcst."""

from collections.abc import Iterator, Sequence
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits.choosing import Place, choose_calls
from livepath_audit.mutation.edits.source import Source
from livepath_audit.mutation.model import DeleteCall, DisableGuard, Mutant

_NO_SCOPE = '__import__("contextlib").nullcontext()'
Swaps = dict[cst.CSTNode, cst.CSTNode]


def delete_call(source: Source, change: DeleteCall) -> list[Mutant]:
    lines = source.lines_of(change.site)
    piece = _Piece(source, lines)
    calls = [(node, place) for node in piece.nodes() if (place := piece.as_call(node))]
    return [piece.mutant(dict(map(piece.without_call, choose_calls(change, calls, lines))))]


def disable_guard(source: Source, change: DisableGuard) -> list[Mutant]:
    lines = source.lines_of(change.site)
    piece = _Piece(source, lines)
    guards = [(node, swaps) for node in piece.nodes() if (swaps := piece.without_guard(node))]
    if (line := change.site.line) is not None:
        # The guard that starts on the line, or else the innermost one around it.
        around = [each for each in guards if line in piece.extent(each[0])]
        chosen = [each for each in around if piece.lines(each[0])[0] == line][:1] or around[-1:]
        if chosen and isinstance(chosen[0][0], cst.Raise | cst.Expr):
            chosen = [each for each in around if piece.is_refusal_of(each[0], chosen[0][0])] or chosen
    else:
        inside = [each for each in guards if any(piece.lines(each[0])[0] in span for span in lines)]
        chosen = [each for each in inside if change.text in piece.code(each[0])]
        if not change.text:  # a plain call is a guard only if it is named
            chosen = [each for each in chosen if not isinstance(each[0], cst.Expr)]
    if not chosen:
        raise UsageError(f"{change.site}: no guard" + (f" that holds {change.text!r}" if change.text else ""))
    return [piece.mutant({old: new for _, swaps in chosen for old, new in swaps.items()})]


class _Piece:
    """The function around a site, or the whole file. libcst is too slow to parse more than is needed."""

    def __init__(self, source: Source, sites: Sequence[range]) -> None:
        self._source = source
        wanted = range(min(span[0] for span in sites), max(span[-1] for span in sites) + 1)
        self._span = source.function_around(wanted) or range(1, len(source.lines) + 1)
        text = "".join(source.lines[self._span.start - 1 : self._span.stop - 1])
        newline = "\r\n" if "\r\n" in text else "\n"
        self._opening = f"if 1:{newline}" if self._span.start > 1 and text[:1] in " \t" else ""
        self._shift = self._span.start - 1 - bool(self._opening)
        try:
            wrapper = MetadataWrapper(cst.parse_module(self._opening + text), unsafe_skip_copy=True)
            self._positions = wrapper.resolve(PositionProvider)
            self._parents = wrapper.resolve(ParentNodeProvider)
        except cst.ParserSyntaxError as error:
            raise UsageError(f"{source.path}:{error.raw_line + self._shift}: not valid Python") from error
        except RecursionError as error:
            raise UsageError(f"{source.path} is nested too deeply to rewrite") from error
        self._module = wrapper.module

    def nodes(self) -> Iterator[cst.CSTNode]:
        pending: list[cst.CSTNode] = [self._module]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.children)

    def lines(self, node: cst.CSTNode) -> range:
        position = self._positions[node]
        return range(position.start.line + self._shift, position.end.line + self._shift + 1)

    def extent(self, guard: cst.CSTNode) -> range:
        """The lines by which a guard may be named. The body of a `with` is not the guard."""
        if isinstance(guard, cst.With):
            return range(self.lines(guard)[0], self.lines(guard.items[-1])[-1] + 1)
        if isinstance(guard, cst.If) and _refuses(guard.body):
            return range(self.lines(guard)[0], self.lines(guard.body)[-1] + 1)
        return self.lines(guard)

    def code(self, guard: cst.CSTNode) -> str:
        extent = self.extent(guard)
        return "".join(self._source.lines[extent.start - 1 : extent.stop - 1])

    def mutant(self, swaps: Swaps) -> Mutant:
        text = self._module.visit(_Swapper(swaps)).code.removeprefix(self._opening)
        lines = self._source.lines
        return Mutant(
            (
                self._source.rewritten(
                    "".join([*lines[: self._span.start - 1], text, *lines[self._span.stop - 1 :]])
                ),
            )
        )

    def as_call(self, node: cst.CSTNode) -> Place | None:
        if isinstance(node, cst.Call):
            callee = node.func
        elif isinstance(node, cst.Name | cst.Attribute) and isinstance(
            self._parents.get(node), cst.Decorator
        ):
            callee = node
        else:
            return None
        return Place(self._module.code_for_node(callee), self.lines(callee)[-1], self.lines(node))

    def without_call(self, call: cst.CSTNode) -> tuple[cst.CSTNode, cst.CSTNode]:
        """What to swap so that the call is gone, and the code around it does as little as it can."""
        node = self._parents[call] if isinstance(self._parents[call], cst.Await) else call
        parent = self._parents[node]
        if isinstance(parent, cst.Expr | cst.Raise):
            return parent, cst.Pass(semicolon=parent.semicolon)
        return node, cst.parse_expression(self._stand_in(call, node, parent))

    def _stand_in(self, call: cst.CSTNode, node: cst.CSTNode, parent: cst.CSTNode) -> str:
        if isinstance(parent, cst.WithItem):
            return _NO_SCOPE
        if isinstance(parent, cst.Decorator):
            return "(lambda function: function)"
        if isinstance(parent, cst.StarredDictElement) or (
            isinstance(parent, cst.Arg) and parent.star == "**"
        ):
            return "{}"
        is_looped_over = (
            isinstance(parent, cst.For | cst.CompFor) and parent.iter is node and not parent.asynchronous
        )
        is_yielded_from = isinstance(parent, cst.From) and isinstance(self._parents[parent], cst.Yield)
        is_unpacked = isinstance(parent, cst.StarredElement) or (
            isinstance(parent, cst.Arg) and parent.star == "*"
        )
        if is_looped_over or is_yielded_from or is_unpacked:
            return "()"
        if isinstance(parent, cst.Assign) and isinstance(call, cst.Call):
            # `x = clamp(x)` and `x = x.strip()` leave x as it was.
            target = parent.targets[0].target
            receiver = [call.func.value] if isinstance(call.func, cst.Attribute) else []
            if any(
                target.deep_equals(each) for each in (*receiver, *(argument.value for argument in call.args))
            ):
                return f"({self._module.code_for_node(target)})"
        return "(None)"

    def without_guard(self, node: cst.CSTNode) -> Swaps:
        if isinstance(node, cst.With):
            return {item.item: cst.parse_expression(_NO_SCOPE) for item in self._scopes(node)}
        if isinstance(node, cst.If) and (_refuses(node.body) or self._else_refuses(node)):
            # The condition is still evaluated, because it may bind a name.
            verdict = "and False" if _refuses(node.body) else "or True"
            return {node.test: cst.parse_expression(f"(({self._module.code_for_node(node.test)}) {verdict})")}
        is_call = isinstance(node, cst.Expr) and isinstance(node.value, cst.Call | cst.Await)
        if isinstance(node, cst.Assert | cst.Raise | cst.Expr) and (
            is_call or not isinstance(node, cst.Expr)
        ):
            return {node: cst.Pass(semicolon=node.semicolon)}
        return {}

    def is_refusal_of(self, guard: cst.CSTNode, statement: cst.CSTNode) -> bool:
        if not isinstance(guard, cst.If):
            return False
        block = guard.body if _refuses(guard.body) or guard.orelse is None else guard.orelse.body
        return _last_statement(block) is statement

    @staticmethod
    def _scopes(node: cst.With) -> Sequence[cst.WithItem]:
        """Beside a guard, an item that gives a name is a resource which the body needs."""
        return [item for item in node.items if item.asname is None] or node.items

    @staticmethod
    def _else_refuses(node: cst.If) -> bool:
        return isinstance(node.orelse, cst.Else) and _refuses(node.orelse.body)


def _last_statement(block: cst.BaseSuite) -> cst.CSTNode:
    last = block.body[-1]
    return last.body[-1] if isinstance(last, cst.SimpleStatementLine) else last


def _refuses(block: cst.BaseSuite) -> bool:
    last = _last_statement(block)
    if isinstance(last, cst.Expr) and isinstance(last.value, cst.Call):
        callee = last.value.func.attr if isinstance(last.value.func, cst.Attribute) else last.value.func
        return isinstance(callee, cst.Name) and callee.value.strip("_") in (
            "exit",
            "abort",
            "error",
            "fail",
            "die",
        )
    return isinstance(last, cst.Raise | cst.Return | cst.Continue | cst.Break)


class _Swapper(cst.CSTTransformer):
    def __init__(self, swaps: Swaps) -> None:
        super().__init__()
        self._swaps = swaps

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        return self._swaps.get(original_node, updated_node)
