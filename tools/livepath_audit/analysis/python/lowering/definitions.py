"""Lowering modules, functions, lambdas and classes."""

import ast
import re

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.ir import ClassDef, Code, Param, Positions, Source, Unit
from livepath_audit.analysis.python.lowering.annotations import annotation, metadata
from livepath_audit.analysis.python.lowering.expressions import Expressions
from livepath_audit.analysis.python.lowering.scope import Scope
from livepath_audit.analysis.python.lowering.statements import Statements
from livepath_audit.syntax.python import File
from livepath_audit.syntax.python.guards import refuses
from livepath_audit.syntax.python.nodes import last_name

_DECLARATION = re.compile(r"(?:global|nonlocal)[ \t]+((?:[\w, \t]|\\\n)+)")
_NO_SELF = frozenset({"staticmethod", "classmethod", "abstractclassmethod", "abstractstaticmethod"})
_IMPLICIT_CLASS_METHODS = frozenset({"__new__", "__init_subclass__", "__class_getitem__"})


def lower_module(file: File) -> Unit:
    tree = file.parsed.tree
    unit = Unit(
        Code(file.path, "", "module", Positions(1, (tree.body[-1].end_lineno or 1) if tree.body else 1))
    )
    volatile = frozenset(
        name for names in _DECLARATION.findall(file.text) for name in re.findall(r"\w+", names)
    )
    body = _Body(Scope(unit, unit.body, None, volatile, file))
    body.statements.block(tree.body)
    body.scope.finish()
    _drop_redefined(unit.bindings, unit.body, calls_matter=True)
    return unit


def _drop_redefined(bindings: dict[str, list[Source]], code: Code, calls_matter: bool) -> None:
    """Forget a plain `def` that a later one replaces before anything could have looked it up."""
    for sources in bindings.values():
        if len(sources) > 1:
            last = sources[-1]
            if type(code.ops[last.register]) is ir.MakeFunction:
                start = last.register
                while start and not (calls_matter and type(code.ops[start - 1]) in (ir.Call, ir.Decorate)):
                    start -= 1
                replaced = [s for s in sources[:-1] if s.register >= start and s.arm == last.arm]
                gone = {s for s in replaced if type(code.ops[s.register]) is ir.MakeFunction}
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
            lines = Positions(node.lineno, node.body[-1].end_lineno or node.lineno)
            number = len(self.scope.unit.scripts) + 1
            script = Code(f"{self.scope.file.path}::<main{number}>", "", "script", lines)
            self.scope.unit.scripts.append(script)
            self._defer(script, node.body)
            self.statements.block(node.orelse)
        else:
            return False
        return True

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        scope = self.scope
        decorators = [self.expressions.lower(each) for each in node.decorator_list]
        named = scope.file.scopes[node]
        code = Code(named.id, named.name, "function", Positions(node.lineno, node.end_lineno or 0))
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
        named = self.scope.file.scopes[node]
        code = Code(named.id, named.name, "lambda", Positions(node.lineno, node.end_lineno or 0))
        return self._callable(code, node.args, [ast.copy_location(ast.Return(node.body), node.body)])

    def _callable(self, code: Code, arguments: ast.arguments, body: list[ast.stmt]) -> int:
        scope = self.scope
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
        declared: list[tuple[ast.arg, ir.ParamKind, ast.expr | None]] = [
            *(
                (a, "positional", d)
                for a, d in zip(positional, [*defaults, *arguments.defaults], strict=True)
            ),
            *((a, "keyword", d) for a, d in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)),
        ]
        if arguments.vararg:
            declared.append((arguments.vararg, ir.STAR, None))
        if arguments.kwarg:
            declared.append((arguments.kwarg, ir.DOUBLE_STAR, None))
        params = []
        for argument, kind, default in declared:
            for call in metadata(argument.annotation):
                self.expressions.lower(call)
            register = self.expressions.value(default) if default else None
            params.append(Param(argument.arg, kind, register, annotation(argument.annotation)))
            code.positions.params.append(argument.lineno)
        code.params, code.owner = tuple(params), scope.in_class
        scope.unit.functions.append((code, scope.code))
        self._defer(code, body)
        scope.code.functions.append(code)
        return scope.emit(ir.MakeFunction(scope.arm, len(scope.code.functions) - 1), code.line)

    def _defer(self, code: Code, statements: list[ast.stmt]) -> None:
        """A nested body is lowered last, when all the names that it can capture are known."""
        outer = self.scope
        shadows, mangler = outer.shadows, outer.mangler

        def lower() -> None:
            scope = Scope(outer.unit, code, outer, outer.volatile, outer.file)
            scope.inherited_shadows, scope.mangler = shadows, mangler
            for position, param in enumerate(code.params):
                line = code.positions.params[position]
                scope.write(param.name, scope.emit(ir.Parameter(scope.arm, position), line), line)
            if not _Body(scope).statements.block(statements):
                code.returns.append(Source(scope.constant(None), scope.arm))
            scope.finish()

        outer.deferred.append(lower)

    def _class(self, node: ast.ClassDef) -> None:
        scope, lower = self.scope, self.expressions.lower
        decorators = [lower(each) for each in node.decorator_list]
        bases = tuple(map(lower, node.bases))
        keywords = {each.arg: self.expressions.value(each.value) for each in node.keywords}
        definition = ClassDef(
            scope.file.scopes[node].id,
            scope.file.scopes[node].name,
            ir.ClassPositions(node.lineno, node.end_lineno or node.lineno),
            bases,
            keywords.pop("metaclass", None),
            tuple(map(last_name, node.decorator_list)),
        )
        scope.unit.classes.append((definition, scope.code))
        outer = scope.in_class, scope.mangler, scope.arm
        scope.in_class, scope.mangler = definition, node.name.lstrip("_")
        start = len(scope.ops)
        self.statements.block(node.body)
        scope.in_class, scope.mangler, scope.arm = outer
        # A function that the class body itself calls or decorates with is a helper, not a method.
        applied = [op.decorator for op in scope.ops[start:] if type(op) is ir.Decorate]
        applied += [op.callee for op in scope.ops[start:] if type(op) is ir.Call and op.method is None]
        for register in applied:
            if type(callee := scope.ops[register]) is ir.MakeFunction:
                helper = scope.code.functions[callee.index]
                if helper.owner is definition:
                    helper.takes_self, helper.owner = False, None
        _drop_redefined(definition.members, scope.code, calls_matter=False)
        for value in keywords.values():
            scope.emit(ir.SetItem(scope.arm, scope.opaque(), value, value), node.lineno)
        scope.code.classes.append(definition)
        register = scope.emit(ir.MakeClass(scope.arm, len(scope.code.classes) - 1), node.lineno)
        scope.write(node.name, self._decorated(register, decorators, node.decorator_list), node.lineno)

    def _decorated(self, register: int, decorators: list[int], nodes: list[ast.expr]) -> int:
        for decorator, node in zip(reversed(decorators), reversed(nodes), strict=True):
            register = self.scope.emit(ir.Decorate(self.scope.arm, decorator, register), node.lineno)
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
