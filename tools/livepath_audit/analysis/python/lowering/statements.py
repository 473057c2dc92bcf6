"""Lowering statements, and the arms that their conditions select.

Each private function lowers one type of statement, and returns True if control never gets past it.
"""

import ast
import sys
from collections.abc import Callable
from typing import Any

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.lowering.annotations import annotation, metadata
from livepath_audit.analysis.python.lowering.definitions import define_class, define_function
from livepath_audit.analysis.python.lowering.expressions import OPERATORS, assign, lower, lower_value
from livepath_audit.analysis.python.lowering.patterns import lower_pattern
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


def lower_block(scope: Scope, body: list[ast.stmt]) -> bool:
    """Lower some statements. True if control never gets past them."""
    ended = False
    for statement in body:
        if len(scope.known) > _MOST_KNOWN:
            scope.known.clear()
        if ended:
            scope.arm = scope.new_arm(scope.constant(False), True, statement.lineno, False)
        lower_statement = _LOWERERS.get(type(statement))
        if lower_statement and lower_statement(scope, statement):
            ended = True
    return ended


def _class(scope: Scope, node: ast.ClassDef) -> None:
    define_class(scope, node, lower_block)


def _expression(scope: Scope, node: ast.Expr) -> bool:
    value = node.value
    if type(value) is ast.Constant:
        return False
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute) and _is_all(value.func.value):
        _export(scope, value.args[0] if value.args else value)
    elif type(value) is ast.GeneratorExp:  # Nothing iterates it, so only its first iterable is evaluated.
        outer, first = scope.arm, value.generators[0]
        lower(scope, first.iter)
        scope.arm = scope.new_arm(scope.constant(False), True, node.lineno, False)
        clauses = [ast.comprehension(first.target, ast.Constant(None), first.ifs, 0), *value.generators[1:]]
        lower(scope, ast.copy_location(ast.GeneratorExp(value.elt, clauses), value))
        scope.arm = outer
    else:
        scope.discard(value, lower(scope, value))
    return never_returns(node)


def _export(scope: Scope, node: ast.expr, replace: bool = False) -> None:
    """Names in `__all__` are exported, not mentioned, so no constants are made of them."""
    parts = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    names = [
        storable(each.value)
        for each in parts
        if isinstance(each, ast.Constant) and isinstance(each.value, str)
    ]
    if len(names) < len(parts):
        lower(scope, node)
        scope.unit.exported = None
    elif replace or scope.unit.exported is not None:
        scope.unit.exported = [*(scope.unit.exported or ()), *names]
    scope.write("__all__", scope.opaque(), node.lineno)


def _assign(scope: Scope, node: ast.Assign) -> None:
    if _is_all(node.targets[0]):
        return _export(scope, node.value, replace=True)
    first, added = node.targets[0], node.value
    if type(added) is ast.BinOp and type(added.op) is ast.Add and type(added.right) is ast.Constant:
        name = dotted_name(first) if len(node.targets) == 1 else ""
        if name and name == dotted_name(added.left) and isinstance(first, ast.Name | ast.Attribute):
            return _augmented(scope, ast.copy_location(ast.AugAssign(first, added.op, added.right), node))
    value = lower_value(scope, node.value)
    if type(first) is ast.Name and len(node.targets) == 1 and not scope.in_class:
        scope.results.append((first.id, added, value))
    for target in node.targets:
        assign(scope, target, value)


def _annotated(scope: Scope, node: ast.AnnAssign) -> None:
    target, declared = node.target, annotation(node.annotation)
    if node.value and _is_all(target):
        return _export(scope, node.value, replace=True)
    if scope.in_class and isinstance(target, ast.Name):
        name = scope.mangled(target.id)
        scope.in_class.annotations[name] = declared
        scope.in_class.positions.annotations[name] = node.lineno
        for call in metadata(node.annotation):
            lower(scope, call)
    if node.value:
        value = lower_value(scope, node.value)
        typed = value if scope.in_class else scope.emit(ir.Typed(scope.arm, value, declared), node.lineno)
        if type(target) is ast.Name and not scope.in_class:
            scope.results.append((target.id, node.value, typed))
        assign(scope, target, typed)


def _type_alias(scope: Scope, node: Any) -> None:
    assign(scope, node.name, lower_value(scope, node.value))


def _augmented(scope: Scope, node: ast.AugAssign) -> None:
    target, line = node.target, node.lineno
    if _is_all(target):
        return _export(scope, node.value)
    value, operator = lower_value(scope, node.value), OPERATORS[type(node.op)]
    if isinstance(target, ast.Subscript):
        holder, key = _own_read(scope, target.value), lower(scope, target.slice)
        old = scope.emit(ir.Item(scope.arm, holder, key), line)
    else:
        holder = old = _own_read(scope, target)
    if operator == "+" and type(scope.ops[value]) not in (ir.Build, ir.Format):
        scope.code.increments += (ir.Source(holder, scope.arm),)
    if operator in ("+", "|") and type(scope.ops[value]) is not ir.Const:
        scope.emit(ir.Extend(scope.arm, old, value), line)
    new = scope.emit(ir.Operate(scope.arm, operator, (old, value)), line)
    if isinstance(target, ast.Subscript):
        scope.emit(ir.SetItem(scope.arm, holder, key, new), line)
    else:
        assign(scope, target, new)


def _own_read(scope: Scope, node: ast.expr) -> int:
    """A read that no other shares, so that incrementing a counter does not count as using it."""
    if isinstance(node, ast.Attribute):
        return scope.emit(
            ir.Attribute(scope.arm, lower(scope, node.value), scope.mangled(node.attr)),
            node.lineno,
        )
    if isinstance(node, ast.Name) and scope.is_global(node.id):
        return scope.emit(ir.Global(scope.arm, node.id), node.lineno)
    return lower(scope, node)


def _return(scope: Scope, node: ast.Return) -> bool:
    value = lower_value(scope, node.value) if node.value else scope.constant(None)
    scope.code.returns.append(ir.Source(value, scope.arm))
    return True


def _raise(scope: Scope, node: ast.Raise) -> bool:
    for part in (node.exc, node.cause):
        if part:
            scope.emit(ir.Raise(scope.arm, lower(scope, part)), node.lineno)
    return True


def _jump(scope: Scope, node: ast.Break | ast.Continue) -> bool:
    return True


def _refusal(
    scope: Scope, node: ast.stmt | ast.pattern, end_line: int | None, text: str, call: int | None = None
) -> None:
    if scope.typing_only:  # It is there for the type checker, and guards nothing.
        return
    code = scope.code
    code.refusals.append(ir.Refusal(scope.arm, text, call))
    code.positions.refusals.append((node.lineno, end_line or node.lineno))


def _assert(scope: Scope, node: ast.Assert) -> None:
    _refusal(scope, node, node.end_lineno, excerpt("assert ", node.test))
    _narrow(scope, node.test, scope.discard(node.test, lower(scope, node.test)))
    if node.msg:
        lower(scope, node.msg)


def _narrow(scope: Scope, test: ast.expr, register: int) -> None:
    """After `isinstance(x, C)`, an unknown `x` is a `C`."""
    op = scope.ops[register]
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


def _if(scope: Scope, node: ast.If) -> bool:
    if scope.code.kind == "module" and _is_main_test(node.test):
        return _script(scope, node)
    if last_name(node.test) == "TYPE_CHECKING" and not isinstance(node.test, ast.Call):
        return _for_typing(scope, node)
    test = scope.discard(node.test, lower(scope, node.test))
    refusing = refusing_arm(node)
    if refusing:
        _refusal(scope, node, node.body[-1].end_lineno, excerpt("if ", node.test))
    elif refusing is False:
        _refusal(scope, node, node.end_lineno, excerpt("unless ", node.test))

    outer, before, changes = scope.arm, scope.known, len(scope.log)
    survivors = []
    for truth, body in ((True, node.body), (False, node.orelse)):
        scope.known = dict(before) if body else before
        # What a bare `raise` builds belongs to the refusal, which is reached with its condition.
        if not (len(body) == 1 and isinstance(body[0], ast.Raise)):
            written = not refusing if truth else has_else(node) and not refuses(body)
            scope.arm = scope.new_arm(
                test, truth, node.lineno if truth or not body else body[0].lineno, written
            )
        if truth:
            _narrow(scope, node.test, test)
        if not lower_block(scope, body):
            survivors.append((scope.known, scope.arm))
            if truth and not refusing and may_refuse(node) and type(scope.ops[-1]) is ir.Call:
                scope.arm = outer
                _refusal(scope, node, node.body[-1].end_lineno, excerpt("if ", node.test), len(scope.ops) - 1)
        scope.arm = outer
    scope.known = before
    if len(survivors) == 1:
        scope.known, scope.arm = survivors[0]
    elif survivors:
        _join(scope, survivors, changes)
    return not survivors


def _script(scope: Scope, node: ast.If) -> bool:
    """`if __name__ == "__main__":` is a body of its own, which importing the module does not run."""
    lines = ir.Positions(node.lineno, node.body[-1].end_lineno or node.lineno)
    script = ir.Code(f"{scope.file.path}::<main{len(scope.unit.scripts) + 1}>", "", "script", lines)
    scope.unit.scripts.append(script)
    scope.defer(script, node.body)
    lower_block(scope, node.orelse)
    return False


def _is_main_test(test: ast.expr) -> bool:
    if not (isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq)):
        return False
    sides = (test.left, test.comparators[0])
    named = any(isinstance(side, ast.Name) and side.id == "__name__" for side in sides)
    return named and any(isinstance(side, ast.Constant) and side.value == "__main__" for side in sides)


def _join(scope: Scope, arms: list[tuple[dict[str, Binding], int]], since: int) -> None:
    scope.log[since:] = dict.fromkeys(scope.log[since:])  # Keeps a long `elif` chain linear.
    for name in scope.log[since:]:
        options = [(known[name], arm) for known, arm in arms if name in known]
        if len(options) == len(arms) and all(binding.loop == scope.loop for binding, _ in options):
            scope.known[name] = Binding(options, scope.loop)
        else:
            scope.known.pop(name, None)


def _for_typing(scope: Scope, node: ast.If) -> bool:
    """These imports run nothing. They still say where a lazy module finds its names."""
    outer, changes = (scope.arm, scope.typing_only), len(scope.log)
    scope.arm, scope.typing_only = scope.new_arm(scope.constant(False), True, node.lineno, False), True
    lower_block(scope, node.body)
    scope.arm, scope.typing_only = outer
    scope.forget(changes)
    return lower_block(scope, node.orelse)


def _loop(scope: Scope, node: ast.For | ast.AsyncFor | ast.While) -> None:
    outer, before, changes = (scope.arm, scope.loop), scope.known, len(scope.log)
    subject = 0 if isinstance(node, ast.While) else lower(scope, node.iter)
    scope.known, scope.loop = dict(before), scope.loop + 1
    if isinstance(node, ast.While):
        scope.arm = scope.new_arm(lower(scope, node.test), True, node.lineno, False)
    else:
        element = scope.emit(ir.Iterate(scope.arm, subject, None), node.lineno)
        scope.arm = scope.new_arm(
            scope.emit(ir.Test(scope.arm, "nonempty", (subject,)), 0), True, node.lineno, False
        )
        assign(scope, node.target, element)
    lower_block(scope, node.body)
    scope.known, (scope.arm, scope.loop) = before, outer
    scope.forget(changes)
    _maybe(scope, node.orelse, changes)


def _maybe(scope: Scope, body: list[ast.stmt], since: int) -> bool:
    """A block that may be left, or not entered, at any point."""
    outer, before = scope.arm, scope.known
    scope.known = dict(before) if body else before
    ended = lower_block(scope, body)
    scope.arm, scope.known = outer, before
    scope.forget(since)
    return ended


def _try(scope: Scope, node: ast.Try | ast.TryStar) -> bool:
    changes = len(scope.log)
    ended = _maybe(scope, [*node.body, *node.orelse], changes)
    for handler in node.handlers:
        scope.emit(ir.Opaque(scope.arm), handler.lineno)
        classes = lower(scope, handler.type) if handler.type else None
        if handler.name and classes is not None:
            scope.write(
                handler.name,
                scope.emit(ir.Narrow(scope.arm, None, classes), handler.lineno),
                handler.lineno,
            )
        ended = _maybe(scope, handler.body, changes) and ended
    return _maybe(scope, node.finalbody, changes) or ended


def _with(scope: Scope, node: ast.With | ast.AsyncWith) -> None:
    for item in node.items:
        manager, line = item.context_expr, item.context_expr.lineno
        value, text = lower(scope, manager), excerpt("with ", manager)
        entered = scope.emit(ir.Enter(scope.arm, value, text, type(node) is ast.AsyncWith), line)
        if item.optional_vars:
            assign(scope, item.optional_vars, entered)
    _maybe(scope, node.body, len(scope.log))  # The manager may swallow an exception.


def _match(scope: Scope, node: ast.Match) -> None:
    subject, outer, changes = lower_value(scope, node.subject), scope.arm, len(scope.log)
    for case in node.cases:
        if refuses(case.body):
            _refusal(scope, case.pattern, case.body[-1].end_lineno, excerpt("case ", case.pattern))
        rest, test = scope.arm, lower_pattern(scope, case.pattern, subject)
        if test is not None and not isinstance(case.body[0], ast.Raise):
            scope.arm = scope.new_arm(test, True, case.pattern.lineno, not refuses(case.body))
        if case.guard:
            scope.arm = scope.new_arm(lower(scope, case.guard), True, case.guard.lineno, False)
        _maybe(scope, case.body, changes)
        scope.arm = rest
        if test is not None and not case.guard and not refuses(node.cases[-1].body):
            scope.arm = scope.new_arm(test, False, case.pattern.lineno, False)
    scope.arm = outer


def _import(scope: Scope, node: ast.Import) -> None:
    for alias in node.names:
        scope.unit.imports.setdefault((0, alias.name))
        module = scope.emit(
            ir.Import(scope.arm, 0, alias.name, not alias.asname, scope.typing_only), node.lineno
        )
        scope.write(alias.asname or alias.name.partition(".")[0], module, node.lineno)


def _import_from(scope: Scope, node: ast.ImportFrom) -> None:
    module = node.module or ""
    scope.unit.imports.setdefault((node.level, module))
    for alias in node.names:
        if alias.name == "*":
            star = scope.emit(ir.Import(scope.arm, node.level, module, False, scope.typing_only), node.lineno)
            scope.unit.stars += [star] if scope.code.kind == "module" else []
            scope.known.clear()
        else:
            scope.unit.imports.setdefault((node.level, f"{module}.{alias.name}".lstrip(".")))
            member = scope.emit(
                ir.ImportFrom(scope.arm, node.level, module, alias.name, scope.typing_only), node.lineno
            )
            scope.write(alias.asname or alias.name, member, node.lineno)


def _declare(scope: Scope, node: ast.Global | ast.Nonlocal) -> None:
    if scope.code.kind != "module":
        (scope.globals if isinstance(node, ast.Global) else scope.nonlocals).update(node.names)


def _delete(scope: Scope, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Attribute):
            scope.emit(ir.Delete(scope.arm, lower(scope, target.value), target.attr), node.lineno)
        elif isinstance(target, ast.Subscript):
            lower(scope, target.slice)
            scope.emit(ir.Delete(scope.arm, lower(scope, target.value), None), node.lineno)


def _is_all(node: ast.expr) -> bool:
    return type(node) is ast.Name and node.id == "__all__"


_LOWERERS: dict[type, Callable[[Scope, Any], bool | None]] = {
    ast.Expr: _expression,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.If: _if,
    ast.Match: _match,
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    ast.Delete: _delete,
    ast.ClassDef: _class,
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), define_function),
    **dict.fromkeys((ast.Break, ast.Continue), _jump),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), _loop),
    **dict.fromkeys((ast.Try, ast.TryStar), _try),
    **dict.fromkeys((ast.With, ast.AsyncWith), _with),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _declare),
}
if sys.version_info >= (3, 12):
    _LOWERERS[ast.TypeAlias] = _type_alias
