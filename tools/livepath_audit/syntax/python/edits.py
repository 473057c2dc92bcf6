"""The new text for deleting a call or disabling a guard."""

import ast
from collections.abc import Iterator, Mapping

from livepath_audit.syntax.model import Splice
from livepath_audit.syntax.python.guards import Candidate
from livepath_audit.syntax.python.parsing import Located, Parsed

_NO_SCOPE = '__import__("contextlib").nullcontext()'
_NO_DECORATOR = "(lambda function: function)"


class Editor:
    def __init__(self, parsed: Parsed, source: bytes, parents: Mapping[ast.AST, ast.AST]) -> None:
        self._parsed, self._source, self._parents = parsed, source, parents

    def delete_call(self, call: ast.expr) -> Splice:
        """The call is gone, and the code around it does as little as it can."""
        node = awaited if isinstance(awaited := self._parents[call], ast.Await) else call
        parent = self._parents[node]
        if isinstance(parent, ast.Expr | ast.Raise):
            return self._replace(parent, "pass")
        return self._replace(node, self._stand_in(call, node, parent))

    def disable_guard(self, guard: Candidate) -> Iterator[Splice]:
        for target in guard.targets:
            if isinstance(target, ast.stmt):
                yield self._replace(target, "pass")
            elif guard.leaves_when is None:
                is_decorator = isinstance(self._parents[target], ast.FunctionDef | ast.AsyncFunctionDef)
                yield self._replace(target, _NO_DECORATOR if is_decorator else _NO_SCOPE)
            else:  # The condition is still evaluated, because it may bind a name.
                verdict = "and False" if guard.leaves_when else "or True"
                yield self._replace(target, f"(({self._code(target)}) {verdict})")

    def _stand_in(self, call: ast.expr, node: ast.expr, parent: ast.AST) -> str:
        """A value that suits the place where `node` stands."""
        match parent:
            case ast.withitem():
                return _NO_SCOPE
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if node in parent.decorator_list:
                return _NO_DECORATOR
            case ast.keyword(arg=None):
                return "{}"
            case ast.Dict() if (None, node) in zip(parent.keys, parent.values, strict=True):
                return "{}"
            case ast.For() | ast.comprehension(is_async=0) if parent.iter is node:
                return "()"
            case ast.YieldFrom() | ast.Starred():
                return "()"
            case ast.Assign(targets=[target, *_]) if isinstance(call, ast.Call):
                # `x = clamp(x)` and `x = x.strip()` leave x as it was.
                given = [*call.args, *(each.value for each in call.keywords)]
                given += [call.func.value] if isinstance(call.func, ast.Attribute) else []
                given = [each.value if isinstance(each, ast.Starred) else each for each in given]
                if self._code(target) in map(self._code, given):
                    return f"({self._code(target)})"
        return "(None)"

    def _code(self, node: Located) -> str:
        span = self._parsed.span(node)
        return self._source[span.start : span.end].decode()

    def _replace(self, node: Located, text: str) -> Splice:
        span = self._parsed.span(node)
        return Splice(span.start, span.end, text)
