"""Lowering statements, and the arms that their conditions select."""

import ast
from collections.abc import Callable
from typing import Any

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.lowering.annotations import annotation
from livepath_audit.analysis.python.lowering.expressions import OPERATORS, Expressions
from livepath_audit.analysis.python.lowering.scope import Binding, Scope, storable
from livepath_audit.syntax.python.guards import (
    excerpt,
    has_else,
    may_refuse,
    never_returns,
    refuses,
    refusing_arm,
)
from livepath_audit.syntax.python.nodes import dotted_name, last_name

# Every branch copies what is known of the names, which in generated code would cost its length squared.
_MOST_KNOWN = 1000


class Statements:
    """Each method lowers one kind of statement. It returns True if control never gets past it."""

    def __init__(self, scope: Scope, expressions: Expressions, define: Callable[[ast.stmt], bool]) -> None:
        self.scope = scope
        self.expressions = expressions
        self._define = define

    def block(self, body: list[ast.stmt]) -> bool:
        ended = False
        for statement in body:
            if len(self.scope.known) > _MOST_KNOWN:
                self.scope.known.clear()
            if ended:
                self.scope.arm = self.scope.new_arm(self.scope.constant(False), True, statement.lineno, False)
            ended = bool(_LOWERERS.get(type(statement), Statements._definition)(self, statement)) or ended
        return ended

    def _definition(self, node: ast.stmt) -> None:
        self._define(node)

    def _expression(self, node: ast.Expr) -> bool:
        value = node.value
        if (
            isinstance(value, ast.Call)
            and isinstance(value.func, ast.Attribute)
            and _is_all(value.func.value)
        ):
            self._export(value.args[0] if value.args else value)
        elif not isinstance(value, ast.Constant):
            self.expressions.lower(value)
        return never_returns(node)

    def _export(self, node: ast.expr, replace: bool = False) -> None:
        """Names in `__all__` are exported, not mentioned, so no constants are made of them."""
        scope = self.scope
        parts = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
        names = [
            storable(each.value)
            for each in parts
            if isinstance(each, ast.Constant) and isinstance(each.value, str)
        ]
        if len(names) < len(parts):
            self.expressions.lower(node)
            scope.unit.exported = None
        elif replace or scope.unit.exported is not None:
            scope.unit.exported = [*(scope.unit.exported or ()), *names]
        scope.write("__all__", scope.opaque(), node.lineno)

    def _assign(self, node: ast.Assign) -> None:
        if _is_all(node.targets[0]):
            return self._export(node.value, replace=True)
        first, added = node.targets[0], node.value
        if type(added) is ast.BinOp and type(added.op) is ast.Add and type(added.right) is ast.Constant:
            name = dotted_name(first) if len(node.targets) == 1 else ""
            if name and name == dotted_name(added.left) and isinstance(first, ast.Name | ast.Attribute):
                return self._augmented(ast.copy_location(ast.AugAssign(first, added.op, added.right), node))
        value = self.expressions.value(node.value)
        for target in node.targets:
            self.expressions.assign(target, value)

    def _annotated(self, node: ast.AnnAssign) -> None:
        scope, target, declared = self.scope, node.target, annotation(node.annotation)
        if node.value and _is_all(target):
            return self._export(node.value, replace=True)
        if scope.in_class and isinstance(target, ast.Name):
            name = scope.mangled(target.id)
            scope.in_class.annotations[name] = declared
            scope.in_class.positions.annotations[name] = node.lineno
            self._define(node)
        if node.value:
            value = self.expressions.value(node.value)
            typed = value if scope.in_class else scope.emit(ir.Typed(scope.arm, value, declared), node.lineno)
            self.expressions.assign(target, typed)

    def _augmented(self, node: ast.AugAssign) -> None:
        scope, target, line = self.scope, node.target, node.lineno
        if _is_all(target):
            return self._export(node.value)
        value, operator = self.expressions.value(node.value), OPERATORS[type(node.op)]
        if isinstance(target, ast.Subscript):
            holder, key = self._own_read(target.value), self.expressions.lower(target.slice)
            old = scope.emit(ir.Item(scope.arm, holder, key), line)
        else:
            holder = old = self._own_read(target)
        if operator == "+" and type(scope.ops[value]) not in (ir.Build, ir.Format):
            scope.code.increments += (ir.Source(holder, scope.arm),)
        if operator in ("+", "|") and type(scope.ops[value]) is not ir.Const:
            scope.emit(ir.Extend(scope.arm, old, value), line)
        new = scope.emit(ir.Operate(scope.arm, operator, (old, value)), line)
        if isinstance(target, ast.Subscript):
            scope.emit(ir.SetItem(scope.arm, holder, key, new), line)
        else:
            self.expressions.assign(target, new)

    def _own_read(self, node: ast.expr) -> int:
        """A read that no other shares, so that incrementing a counter does not count as using it."""
        scope = self.scope
        if isinstance(node, ast.Attribute):
            return scope.emit(
                ir.Attribute(scope.arm, self.expressions.lower(node.value), scope.mangled(node.attr)),
                node.lineno,
            )
        if isinstance(node, ast.Name) and scope.is_global(node.id):
            return scope.emit(ir.Global(scope.arm, node.id), node.lineno)
        return self.expressions.lower(node)

    def _return(self, node: ast.Return) -> bool:
        value = self.expressions.value(node.value) if node.value else self.scope.constant(None)
        self.scope.code.returns.append(ir.Source(value, self.scope.arm))
        return True

    def _raise(self, node: ast.Raise) -> bool:
        for part in (node.exc, node.cause):
            if part:
                self.scope.emit(ir.Raise(self.scope.arm, self.expressions.lower(part)), node.lineno)
        return True

    def _jump(self, node: ast.Break | ast.Continue) -> bool:
        return True

    def _refusal(
        self, node: ast.stmt | ast.pattern, end_line: int | None, text: str, call: int | None = None
    ) -> None:
        code = self.scope.code
        code.refusals.append(ir.Refusal(self.scope.arm, text, call))
        code.positions.refusals.append((node.lineno, end_line or node.lineno))

    def _assert(self, node: ast.Assert) -> None:
        self._refusal(node, node.end_lineno, excerpt("assert ", node.test))
        self._narrow(node.test, self.expressions.lower(node.test))
        if node.msg:
            self.expressions.lower(node.msg)

    def _narrow(self, test: ast.expr, register: int) -> None:
        """After `isinstance(x, C)`, an unknown `x` is a `C`."""
        scope, op = self.scope, self.scope.ops[register]
        if (
            isinstance(test, ast.Call)
            and last_name(test) == "isinstance"
            and type(op) is ir.Call
            and len(op.arguments) == 2
        ):
            subject = test.args[0]
            if isinstance(subject, ast.Name) and subject.id in scope.known and op.arguments[0] != 0:
                scope.known[subject.id] = Binding(
                    scope.emit(ir.Narrow(scope.arm, op.arguments[0], op.arguments[1]), test.lineno),
                    scope.loop,
                )

    def _if(self, node: ast.If) -> bool:
        scope = self.scope
        if self._define(node):
            return False
        if last_name(node.test) == "TYPE_CHECKING" and not isinstance(node.test, ast.Call):
            return self._for_typing(node)
        test = self.expressions.lower(node.test)
        refusing = refusing_arm(node)
        if refusing:
            self._refusal(node, node.body[-1].end_lineno, excerpt("if ", node.test))
        elif refusing is False:
            self._refusal(node, node.end_lineno, excerpt("unless ", node.test))

        outer, before, changes = scope.arm, scope.known, len(scope.log)
        survivors = []
        for truth, body in ((True, node.body), (False, node.orelse)):
            scope.known = dict(before)
            # What a bare `raise` builds belongs to the refusal, which is reached with its condition.
            if not (len(body) == 1 and isinstance(body[0], ast.Raise)):
                written = not refusing if truth else has_else(node) and not refuses(body)
                scope.arm = scope.new_arm(
                    test, truth, node.lineno if truth or not body else body[0].lineno, written
                )
            if truth:
                self._narrow(node.test, test)
            if not self.block(body):
                survivors.append((scope.known, scope.arm))
                if truth and not refusing and may_refuse(node) and type(scope.ops[-1]) is ir.Call:
                    scope.arm = outer
                    self._refusal(
                        node, node.body[-1].end_lineno, excerpt("if ", node.test), len(scope.ops) - 1
                    )
            scope.arm = outer
        scope.known = before
        if len(survivors) == 1:
            scope.known, scope.arm = survivors[0]
        elif survivors:
            self._join(survivors, changes)
        return not survivors

    def _join(self, arms: list[tuple[dict[str, Binding], int]], since: int) -> None:
        scope = self.scope
        scope.log[since:] = dict.fromkeys(scope.log[since:])  # Keeps a long `elif` chain linear.
        for name in scope.log[since:]:
            options = [(known[name], arm) for known, arm in arms if name in known]
            if len(options) == len(arms) and all(binding.loop == scope.loop for binding, _ in options):
                scope.known[name] = Binding(options, scope.loop)
            else:
                scope.known.pop(name, None)

    def _for_typing(self, node: ast.If) -> bool:
        """These imports run nothing. They still say where a lazy module finds its names."""
        scope = self.scope
        outer, changes = (scope.arm, scope.typing_only), len(scope.log)
        scope.arm, scope.typing_only = scope.new_arm(scope.constant(False), True, node.lineno, False), True
        self.block(node.body)
        scope.arm, scope.typing_only = outer
        scope.forget(changes)
        return self.block(node.orelse)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        scope = self.scope
        outer, before, changes = (scope.arm, scope.loop), scope.known, len(scope.log)
        subject = 0 if isinstance(node, ast.While) else self.expressions.lower(node.iter)
        scope.known, scope.loop = dict(before), scope.loop + 1
        if isinstance(node, ast.While):
            scope.arm = scope.new_arm(self.expressions.lower(node.test), True, node.lineno, False)
        else:
            element = scope.emit(ir.Iterate(scope.arm, subject, None), node.lineno)
            scope.arm = scope.new_arm(
                scope.emit(ir.Test(scope.arm, "nonempty", (subject,)), 0), True, node.lineno, False
            )
            self.expressions.assign(node.target, element)
        self.block(node.body)
        scope.known, (scope.arm, scope.loop) = before, outer
        scope.forget(changes)
        self._maybe(node.orelse, changes)

    def _maybe(self, body: list[ast.stmt], since: int) -> bool:
        """A block that may be left, or not entered, at any point."""
        scope = self.scope
        outer, before = scope.arm, scope.known
        scope.known = dict(before) if body else before
        ended = self.block(body)
        scope.arm, scope.known = outer, before
        scope.forget(since)
        return ended

    def _try(self, node: ast.Try | ast.TryStar) -> bool:
        scope, changes = self.scope, len(self.scope.log)
        ended = self._maybe([*node.body, *node.orelse], changes)
        for handler in node.handlers:
            classes = self.expressions.lower(handler.type) if handler.type else None
            if handler.name and classes is not None:
                scope.write(
                    handler.name,
                    scope.emit(ir.Narrow(scope.arm, None, classes), handler.lineno),
                    handler.lineno,
                )
            ended = self._maybe(handler.body, changes) and ended
        return self._maybe(node.finalbody, changes) or ended

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        scope = self.scope
        for item in node.items:
            manager, line = item.context_expr, item.context_expr.lineno
            value, text = self.expressions.lower(manager), excerpt("with ", manager)
            entered = scope.emit(ir.Enter(scope.arm, value, text, type(node) is ast.AsyncWith), line)
            if item.optional_vars:
                self.expressions.assign(item.optional_vars, entered)
        self._maybe(node.body, len(scope.log))  # The manager may swallow an exception.

    def _match(self, node: ast.Match) -> None:
        scope = self.scope
        subject, outer, changes = self.expressions.value(node.subject), scope.arm, len(scope.log)
        for case in node.cases:
            if refuses(case.body):
                self._refusal(case.pattern, case.body[-1].end_lineno, excerpt("case ", case.pattern))
            rest, test = scope.arm, self._pattern(case.pattern, subject)
            if test is not None and not isinstance(case.body[0], ast.Raise):
                scope.arm = scope.new_arm(test, True, case.pattern.lineno, not refuses(case.body))
            if case.guard:
                scope.arm = scope.new_arm(self.expressions.lower(case.guard), True, case.guard.lineno, False)
            self._maybe(case.body, changes)
            scope.arm = rest
            if test is not None and not case.guard and not refuses(node.cases[-1].body):
                scope.arm = scope.new_arm(test, False, case.pattern.lineno, False)
        scope.arm = outer

    def _pattern(self, node: ast.pattern, subject: int) -> int | None:
        """Binds the pattern's names. Returns its test, if it only compares with values."""
        scope, line = self.scope, node.lineno
        if isinstance(node, ast.MatchValue):
            return scope.emit(ir.Test(scope.arm, "==", (subject, self.expressions.lower(node.value))), line)
        if isinstance(node, ast.MatchSingleton):
            return scope.emit(ir.Test(scope.arm, "is", (subject, scope.constant(node.value))), line)
        if isinstance(node, ast.MatchOr):
            tests = [self._pattern(each, subject) for each in node.patterns]
            known = tuple(test for test in tests if test is not None)
            return None if None in tests else scope.emit(ir.Choose(scope.arm, "or", known), line)
        if isinstance(node, ast.MatchAs | ast.MatchStar):
            if node.name:
                scope.write(node.name, subject, line)
            return (
                self._pattern(node.pattern, subject)
                if isinstance(node, ast.MatchAs) and node.pattern
                else None
            )
        if isinstance(node, ast.MatchClass):
            subject = scope.emit(ir.Narrow(scope.arm, subject, self.expressions.lower(node.cls)), line)
            for name, each in zip(node.kwd_attrs, node.kwd_patterns, strict=True):
                self._pattern(each, scope.emit(ir.Attribute(scope.arm, subject, name), line))
            for each in node.patterns:
                self._pattern(each, scope.emit(ir.Iterate(scope.arm, subject, 0), line))
                self._pattern(each, scope.emit(ir.Iterate(scope.arm, subject, None), line))
        elif isinstance(node, ast.MatchSequence):
            for each in node.patterns:
                whole = isinstance(each, ast.MatchStar)
                self._pattern(
                    each, subject if whole else scope.emit(ir.Iterate(scope.arm, subject, None), line)
                )
        elif isinstance(node, ast.MatchMapping):
            for key, each in zip(node.keys, node.patterns, strict=True):
                self._pattern(
                    each, scope.emit(ir.Item(scope.arm, subject, self.expressions.lower(key)), line)
                )
            if node.rest:
                scope.write(node.rest, subject, line)
        return None

    def _import(self, node: ast.Import) -> None:
        scope = self.scope
        for alias in node.names:
            scope.unit.imports.setdefault((0, alias.name))
            module = scope.emit(
                ir.Import(scope.arm, 0, alias.name, not alias.asname, scope.typing_only), node.lineno
            )
            scope.write(alias.asname or alias.name.partition(".")[0], module, node.lineno)

    def _import_from(self, node: ast.ImportFrom) -> None:
        scope, module = self.scope, node.module or ""
        scope.unit.imports.setdefault((node.level, module))
        for alias in node.names:
            if alias.name == "*":
                star = scope.emit(
                    ir.Import(scope.arm, node.level, module, False, scope.typing_only), node.lineno
                )
                scope.unit.stars += [star] if scope.code.kind == "module" else []
                scope.known.clear()
            else:
                scope.unit.imports.setdefault((node.level, f"{module}.{alias.name}".lstrip(".")))
                member = scope.emit(
                    ir.ImportFrom(scope.arm, node.level, module, alias.name, scope.typing_only), node.lineno
                )
                scope.write(alias.asname or alias.name, member, node.lineno)

    def _declare(self, node: ast.Global | ast.Nonlocal) -> None:
        if self.scope.code.kind != "module":
            (self.scope.globals if isinstance(node, ast.Global) else self.scope.nonlocals).update(node.names)

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Attribute):
                self.scope.emit(
                    ir.Delete(self.scope.arm, self.expressions.lower(target.value), target.attr), node.lineno
                )
            elif isinstance(target, ast.Subscript):
                self.expressions.lower(target.slice)
                self.scope.emit(
                    ir.Delete(self.scope.arm, self.expressions.lower(target.value), None), node.lineno
                )


def _is_all(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "__all__"


_LOWERERS: dict[type, Callable[[Statements, Any], bool | None]] = {
    ast.Expr: Statements._expression,
    ast.Assign: Statements._assign,
    ast.AnnAssign: Statements._annotated,
    ast.AugAssign: Statements._augmented,
    ast.Return: Statements._return,
    ast.Raise: Statements._raise,
    ast.Assert: Statements._assert,
    ast.If: Statements._if,
    ast.Match: Statements._match,
    ast.Import: Statements._import,
    ast.ImportFrom: Statements._import_from,
    ast.Delete: Statements._delete,
    **dict.fromkeys((ast.Break, ast.Continue), Statements._jump),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), Statements._loop),
    **dict.fromkeys((ast.Try, ast.TryStar), Statements._try),
    **dict.fromkeys((ast.With, ast.AsyncWith), Statements._with),
    **dict.fromkeys((ast.Global, ast.Nonlocal), Statements._declare),
}
