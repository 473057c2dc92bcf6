"""The guards, branches, calls and side effects of Python code, as `--since` mutates them."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from livepath_audit.syntax.model import Target, TargetKind, quoted
from livepath_audit.syntax.python.edits import Editor
from livepath_audit.syntax.python.guards import has_else, refusing_arm
from livepath_audit.syntax.python.nodes import dotted_name, last_name, nested_statements
from livepath_audit.syntax.python.parsing import Located
from livepath_audit.syntax.python.stand_ins import FUNCTIONS, Source
from livepath_audit.syntax.rewrites import Answers, Rewrite, Splice, is_incidental

# Conditions that the machine or the type checker decides, and that no test can.
_FIXED = re.compile(
    r"\b(?:TYPE_CHECKING|__name__|sys\.(?:version_info|platform)|os\.name|platform\.system)\b"
)
# Such an operand of `and` only makes the others safe to evaluate.
_NARROWS = re.compile(r"(?:isinstance|hasattr)\(.*\)|[\w.]+ is not None")
_FOR_DEBUGGING = ("__repr__", "__del__", "__rich_repr__")
_NEVER_MEANT_TO_RUN = ("NotImplementedError", "AssertionError", "assert_never")
# A library's function of this kind is a feature of the caller, as much as one of the project's own would be.
_CLEANS = re.compile(
    r"\w*(?:escape|quote|saniti[sz]e|clean|normali[sz]e|clamp|secure)\w*|strip|lower|casefold"
)
_PROTECTS = re.compile(r"\w*(?:require|permission|auth|login|limit|atomic|transaction|retry|protect)\w*")


class Targets:
    def __init__(self, source: Source, lines: list[str]) -> None:
        self._source, self._lines = source, lines

    def within(self, node: ast.AST, in_function: bool = False) -> Iterator[Target]:
        for statement in nested_statements(node):
            if self._is_left_out(statement):
                continue
            if isinstance(statement, ast.stmt):
                yield from self._of_statement(statement, in_function)
            elif steps := [each for each in statement.body if not self._is_left_out(each)]:
                yield from self._clause(statement, steps)
            yield from self.within(statement, in_function or isinstance(statement, FUNCTIONS))

    def _is_left_out(self, node: ast.AST) -> bool:
        match node:
            case ast.stmt() | ast.ExceptHandler() if "pragma: no cover" in self._lines[node.lineno - 1]:
                return True
            case ast.If():
                arms = [*node.body, *node.orelse]
                return bool(_FIXED.search(self._source.code(node.test))) or all(map(self._is_left_out, arms))
            case ast.For():
                return all(map(self._is_left_out, node.body))
            case ast.ExceptHandler(type=ast.Name(id="ImportError" | "ModuleNotFoundError")):
                return True
            case ast.FunctionDef():
                return node.name in _FOR_DEBUGGING
            case ast.Expr(value=ast.Call(func=callee) | ast.Await(value=ast.Call(func=callee))):
                return is_incidental(self._source.code(callee))
            case ast.Raise(exc=ast.expr() as error):
                return last_name(error) in _NEVER_MEANT_TO_RUN
            case ast.Assert(test=test, msg=None):  # It narrows a type for the checker.
                code = self._source.code(test)
                return last_name(test) == "isinstance" or bool(dotted_name(test)) or "is not None" in code
        return isinstance(node, ast.Pass | ast.Global | ast.Nonlocal | ast.Import | ast.ImportFrom) or (
            isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        )

    def _of_statement(self, statement: ast.stmt, in_function: bool) -> Iterator[Target]:
        code = quoted(self._source.code(statement)) if not nested_statements(statement) else ""
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield from self._decorators(statement)
                return
            case ast.If():
                yield from self._conditional(statement)
            case ast.Assert():
                advice = f"make {quoted(self._source.code(statement.test))} false, and expect the refusal"
                yield self._deletion("guard", statement, f"disable the guard {code}", advice)
            case ast.With() | ast.AsyncWith():
                for manager in (each.context_expr for each in statement.items if each.optional_vars is None):
                    if not is_incidental(self._source.code(manager)):
                        yield self._call("guard", manager, statement)
            case _ if self._is_effect(statement, in_function):
                yield self._deletion("effect", statement, f"delete {code}", f"check the effect of {code}")
        if in_function and code:
            yield self._target("statement", statement, "", f"run {code}", f"run {code}", statement)
        for expression in self._expressions(statement):
            yield from self._of_expression(expression, statement, in_function)

    def _is_effect(self, statement: ast.stmt, in_function: bool) -> bool:
        if isinstance(statement, ast.Expr) or not in_function:
            return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call | ast.Await)
        if isinstance(statement, ast.Assign | ast.Delete):
            return all(isinstance(each, ast.Attribute | ast.Subscript) for each in statement.targets)
        if isinstance(statement, ast.AnnAssign):
            return statement.value is not None and isinstance(statement.target, ast.Attribute)
        return isinstance(statement, ast.AugAssign)

    def _decorators(
        self, definition: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    ) -> Iterator[Target]:
        for each in definition.decorator_list:
            name = last_name(each)
            yield self._call("call", each, definition, "" if _PROTECTS.fullmatch(name) else name)

    def _conditional(self, node: ast.If) -> Iterator[Target]:
        test, refusing = quoted(self._source.code(node.test)), refusing_arm(node)
        for truth, arm in [(True, node.body), *([(False, node.orelse)] if has_else(node) else [])]:
            if all(map(self._is_left_out, arm)):
                continue
            kind: TargetKind = "guard" if refusing is truth else "branch"
            wanted = "expect the refusal" if refusing is truth else "check what that branch does"
            verb = (
                "disable the guard"
                if refusing is truth
                else f"never take the {'branch' if truth else 'else of'}"
            )
            advice = f"make {test} {str(truth).lower()}, and {wanted}"
            # A branch is also new if it does something new.
            body = "; ".join(
                _key(each) for each in arm if not nested_statements(each) and not self._is_left_out(each)
            )
            detail = f"{truth} {'' if refusing is truth else body}"
            splice = self._source.forced(node.test, not truth)
            target = self._target(kind, node.test, detail, f"{verb} {test}", advice, arm[0], _only(splice))
            yield replace(target, key_as_operand=f"branch {_key(node.test)} operand")
        yield from self._operands(node.test, node)

    def _clause(self, clause: ast.match_case | ast.ExceptHandler, steps: list[ast.stmt]) -> Iterator[Target]:
        body = "; ".join(_key(each) for each in steps if not nested_statements(each))
        head: Located
        if isinstance(clause, ast.match_case):
            head, word, end = clause.pattern, "case", self._source.parsed.span(clause.pattern).end
            if (
                self._lines[(head.end_lineno or 1) - 1]
                .encode()[head.end_col_offset :]
                .lstrip()
                .startswith(b")")
            ):
                return  # The guard would have to go after its brackets.
            splice = (
                self._source.forced(clause.guard, False) if clause.guard else Splice(end, end, " if False")
            )
        elif clause.type and ast.unparse(steps[-1]) != "raise":
            head, word, splice = clause.type, "except", self._source.replace(clause.type, "()")
        else:
            return
        code = quoted(f"{word} {self._source.code(head)}")
        advice = f"reach {code}, and check what it does"
        yield self._target("branch", head, body, f"never enter {code}", advice, steps[0], _only(splice))

    def _operands(self, test: ast.expr, statement: ast.stmt) -> Iterator[Target]:
        """Each operand of `and` and `or` is a condition of its own."""
        if isinstance(test, ast.UnaryOp):
            yield from self._operands(test.operand, statement)
        for operand in test.values if isinstance(test, ast.BoolOp) else ():
            assert isinstance(test, ast.BoolOp)
            if isinstance(test.op, ast.And) and _NARROWS.fullmatch(_key(operand)):
                continue
            code, truth = quoted(self._source.code(operand)), isinstance(test.op, ast.And)
            advice = f"let {code} alone decide the condition, by making it {str(not truth).lower()}"
            splice = self._source.forced(operand, truth)
            yield self._target(
                "branch", operand, "operand", f"ignore {code}", advice, statement, _only(splice)
            )
            yield from self._operands(operand, statement)

    def _expressions(self, node: ast.AST) -> Iterator[ast.AST]:
        """What a statement evaluates itself, without its annotations and the error that it raises."""
        for name, value in ast.iter_fields(node):
            for child in value if isinstance(value, list) else [value]:
                is_own = isinstance(child, ast.expr | ast.keyword | ast.comprehension | ast.withitem)
                if is_own and name not in ("annotation", "exc", "msg"):
                    yield child
                    yield from self._expressions(child)

    def _of_expression(self, node: ast.AST, statement: ast.stmt, in_function: bool) -> Iterator[Target]:
        parent = self._source.parents[node]
        if isinstance(node, ast.Call) and in_function and not is_incidental(self._source.code(node.func)):
            user = self._source.parents[parent] if isinstance(parent, ast.Await) else parent
            is_scope = isinstance(user, ast.withitem) and user.optional_vars is None
            if not isinstance(user, ast.Expr) and not is_scope and last_name(node):
                name = last_name(node)
                yield self._call("call", node, statement, "" if _CLEANS.fullmatch(name) else name)
            for keyword in node.keywords:
                if keyword.arg and dotted_name(keyword.value):
                    yield self._keyword(keyword, node, statement)
        elif isinstance(node, ast.IfExp) and not _FIXED.search(self._source.code(node.test)):
            test = quoted(self._source.code(node.test))
            for truth, arm in (("true", node.body), ("false", node.orelse)):
                value, splice = (
                    quoted(self._source.code(arm)),
                    self._source.forced(node.test, truth == "false"),
                )
                advice = f"make {test} {truth}, and check that {value} is used"
                mutation = f"never choose {value} by {test}"
                yield self._target("branch", node.test, _key(arm), mutation, advice, statement, _only(splice))
        elif isinstance(parent, ast.comprehension) and isinstance(node, ast.expr) and node in parent.ifs:
            test, splice = quoted(self._source.code(node)), self._source.forced(node, True)
            advice = f"give an item for which {test} is false, and check that it is left out"
            yield self._target(
                "branch", node, "filter", f"ignore the filter {test}", advice, statement, _only(splice)
            )

    def _keyword(self, keyword: ast.keyword, call: ast.Call, statement: ast.stmt) -> Target:
        """An option is wired in by handing it on."""
        span = self._source.parsed.span(keyword)
        code = quoted(self._source.code(keyword))
        rewrite = Rewrite((Splice(span.start, span.end, "**{}"),), stand_in="neutral")
        return Target(
            "call",
            span,
            f"{last_name(call)} {keyword.arg}={_key(keyword.value)}",
            f"stop passing {code} to {last_name(call)}",
            f"give {quoted(self._source.code(keyword.value))} a value of its own, and check its effect",
            self._source.parsed.span(statement),
            lambda answers: [rewrite],
            last_name(call),
        )

    def _call(self, kind: TargetKind, call: ast.expr, statement: ast.stmt, callee: str = "") -> Target:
        name = quoted(self._source.code(call.func if isinstance(call, ast.Call) else call))
        key = f"{kind} {last_name(call) or _key(call)} {getattr(statement, 'name', '')}"
        span, trigger = self._source.parsed.span(call), self._source.parsed.span(statement)

        def rewrites(answers: Answers) -> list[Rewrite]:
            return Editor(self._source, answers).delete_call(call)

        advice = f"use an input for which {name} makes a difference, and check the result"
        return Target(kind, span, key, f"delete the call to {name}", advice, trigger, rewrites, callee)

    def _deletion(self, kind: TargetKind, statement: ast.stmt, mutation: str, advice: str) -> Target:
        splice = self._source.replace(statement, "pass")
        return self._target(kind, statement, "", mutation, advice, statement, _only(splice))

    def _target(
        self,
        kind: TargetKind,
        node: Located,
        detail: str,
        mutation: str,
        advice: str,
        trigger: ast.stmt,
        rewrites: Callable[[Answers], list[Rewrite]] = lambda answers: [],
    ) -> Target:
        span = self._source.parsed.span
        return Target(
            kind, span(node), f"{kind} {_key(node)} {detail}", mutation, advice, span(trigger), rewrites
        )


def _only(splice: Splice) -> Callable[[Answers], list[Rewrite]]:
    return lambda answers: [Rewrite((splice,))]


def _key(node: ast.AST) -> str:
    """Equal for code that differs only in its layout or its annotation."""
    if isinstance(node, ast.AnnAssign) and node.value:
        node = ast.Assign([node.target], node.value, lineno=0)
    try:
        return ast.unparse(node)
    except ValueError:  # Some f-strings and huge integers cannot be written back.
        return type(node).__name__
