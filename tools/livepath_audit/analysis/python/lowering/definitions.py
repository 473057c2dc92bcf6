"""Lowering modules, functions, lambdas and classes."""

import ast
import re
from typing import Any

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.ir import ClassDef, Code, Param, Source, Unit
from livepath_audit.analysis.python.lowering.annotations import annotation, last_name, metadata
from livepath_audit.analysis.python.lowering.expressions import Expressions
from livepath_audit.analysis.python.lowering.refusals import refuses
from livepath_audit.analysis.python.lowering.scope import Scope
from livepath_audit.analysis.python.lowering.statements import Statements

_DECLARATION = re.compile(r"(?:global|nonlocal)[ \t]+((?:[\w, \t]|\\\n)+)")
_NO_SELF = frozenset({"staticmethod", "classmethod", "abstractclassmethod", "abstractstaticmethod"})
_IMPLICIT_CLASS_METHODS = frozenset({"__new__", "__init_subclass__", "__class_getitem__"})


def lower_module(tree: ast.Module, text: str) -> Unit:
    unit = Unit(Code("", "module", 1, (tree.body[-1].end_lineno or 1) if tree.body else 1))
    volatile = frozenset(name for names in _DECLARATION.findall(text) for name in re.findall(r"\w+", names))
    body = _Body(Scope(unit, unit.body, None, volatile))
    body.statements.block(tree.body)
    body.scope.finish()
    _drop_redefined(unit.bindings, unit.body, calls_matter=True)
    return unit


def _drop_redefined(bindings: dict[str, list[Source]], code: Code, calls_matter: bool) -> None:
    """Forget a plain `def` that a later one replaces before anything could have looked it up."""
    for sources in bindings.values():
        if len(sources) > 1:
            last, arm = sources[-1]
            if code.ops[last][0] == ir.FUNCTION:
                start = last
                while start and not (calls_matter and code.ops[start - 1][0] in (ir.CALL, ir.DECORATE)):
                    start -= 1
                replaced = [s for s in sources[:-1] if s[0] >= start and s[1] == arm]
                gone = {s for s in replaced if code.ops[s[0]][0] == ir.FUNCTION}
                sources[:] = [source for source in sources if source not in gone]


class _Body:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.expressions = Expressions(scope, self._lambda)
        self.statements = Statements(scope, self.expressions, self._define)

    def _define(self, node: ast.stmt) -> bool:
        """Lower a statement that defines something. False if it is not one."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self._function(node)
        elif isinstance(node, ast.ClassDef):
            self._class(node)
        elif isinstance(node, ast.AnnAssign):
            for call in metadata(node.annotation):
                self.expressions.lower(call)
        elif isinstance(node, ast.If) and self.scope.code.kind == "module" and _is_main_test(node.test):
            script = Code("", "script", node.lineno, node.body[-1].end_lineno or node.lineno)
            self.scope.unit.scripts.append(script)
            self._defer(script, node.body)
            self.statements.block(node.orelse)
        else:
            return False
        return True

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        scope = self.scope
        decorators = [self.expressions.lower(each) for each in node.decorator_list]
        code = Code(scope.prefix + node.name, "function", node.lineno, node.end_lineno or node.lineno)
        code.decorators = tuple(map(last_name, node.decorator_list))
        code.is_async = isinstance(node, ast.AsyncFunctionDef)
        code.is_stub = all(map(_does_nothing, node.body))
        code.ends_by_refusing = refuses(node.body) and not code.is_stub
        code.result = annotation(node.returns)
        register = self._callable(code, node.args, node.body)
        if scope.in_class and code.params and code.params[0].kind == "positional":
            unbound = _NO_SELF.intersection(code.decorators) or node.name in _IMPLICIT_CLASS_METHODS
            # Under a decorator that may make it a class method, only the name can tell.
            code.takes_self = not unbound and (code.params[0].name == "self" or not _may_be_unbound(code))
        scope.write(node.name, self._decorated(register, decorators, node.decorator_list), node.lineno)

    def _lambda(self, node: ast.Lambda) -> int:
        scope = self.scope
        scope.lambdas += 1
        code = Code(f"{scope.prefix}<lambda{scope.lambdas}>", "lambda", node.lineno, node.end_lineno or 0)
        return self._callable(code, node.args, [ast.copy_location(ast.Return(node.body), node.body)])

    def _callable(self, code: Code, arguments: ast.arguments, body: list[ast.stmt]) -> int:
        scope = self.scope
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
        declared: list[tuple[ast.arg, Any, ast.expr | None]] = [
            *(
                (a, "positional", d)
                for a, d in zip(positional, [*defaults, *arguments.defaults], strict=True)
            ),
            *((a, "keyword", d) for a, d in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)),
            *((a, kind, None) for a, kind in ((arguments.vararg, "*"), (arguments.kwarg, "**")) if a),
        ]
        params = []
        for argument, kind, default in declared:
            for call in metadata(argument.annotation):
                self.expressions.lower(call)
            register = self.expressions.value(default) if default else None
            params.append(
                Param(argument.arg, kind, argument.lineno, register, annotation(argument.annotation))
            )
        code.params, code.owner = tuple(params), scope.in_class
        scope.unit.functions.append((code, scope.code))
        self._defer(code, body)
        return scope.emit(ir.FUNCTION, code.line, code)

    def _defer(self, code: Code, statements: list[ast.stmt]) -> None:
        """A nested body is lowered last, when all the names that it can capture are known."""
        outer = self.scope
        shadows, mangler = outer.shadows, outer.mangler

        def lower() -> None:
            scope = Scope(outer.unit, code, outer, outer.volatile)
            scope.inherited_shadows, scope.mangler = shadows, mangler
            for position, param in enumerate(code.params):
                scope.write(param.name, scope.emit(ir.PARAM, param.line, position), param.line)
            if not _Body(scope).statements.block(statements):
                code.returns.append((scope.constant(None), scope.arm))
            scope.finish()

        outer.deferred.append(lower)

    def _class(self, node: ast.ClassDef) -> None:
        scope, lower = self.scope, self.expressions.lower
        decorators = [lower(each) for each in node.decorator_list]
        bases = tuple(map(lower, node.bases))
        keywords = {each.arg: self.expressions.value(each.value) for each in node.keywords}
        definition = ClassDef(
            scope.prefix + node.name,
            node.lineno,
            node.end_lineno or node.lineno,
            bases,
            keywords.pop("metaclass", None),
            tuple(map(last_name, node.decorator_list)),
        )
        scope.unit.classes.append((definition, scope.code))
        outer = scope.in_class, scope.prefix, scope.mangler, scope.arm
        scope.in_class, scope.prefix, scope.mangler = definition, f"{definition.name}.", node.name.lstrip("_")
        start = len(scope.ops)
        self.statements.block(node.body)
        scope.in_class, scope.prefix, scope.mangler, scope.arm = outer
        for op in scope.ops[start:]:
            # A function that the class body itself calls or decorates with is a helper, not a method.
            if op[0] == ir.DECORATE or (op[0] == ir.CALL and op[6] is None):
                callee = scope.ops[op[3]]
                if callee[0] == ir.FUNCTION and callee[3].owner is definition:
                    callee[3].takes_self, callee[3].owner = False, None
        _drop_redefined(definition.members, scope.code, calls_matter=False)
        for value in keywords.values():
            scope.emit(ir.SET_ITEM, node.lineno, scope.shared(ir.OPAQUE, 0), value, value)
        register = scope.emit(ir.CLASS, node.lineno, definition)
        scope.write(node.name, self._decorated(register, decorators, node.decorator_list), node.lineno)

    def _decorated(self, register: int, decorators: list[int], nodes: list[ast.expr]) -> int:
        for decorator, node in zip(reversed(decorators), reversed(nodes), strict=True):
            register = self.scope.emit(ir.DECORATE, node.lineno, decorator, register)
        return register


def _may_be_unbound(code: Code) -> bool:
    return bool(code.decorators) or code.params[0].name in (
        "cls",
        "klass",
        "f",
        "fn",
        "func",
        "function",
        "method",
    )


def _is_main_test(test: ast.expr) -> bool:
    if not (isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], ast.Eq)):
        return False
    sides = (test.left, test.comparators[0])
    named = any(isinstance(side, ast.Name) and side.id == "__name__" for side in sides)
    return named and any(isinstance(side, ast.Constant) and side.value == "__main__" for side in sides)


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Raise):
        return statement.exc is not None and last_name(statement.exc) == "NotImplementedError"
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )
