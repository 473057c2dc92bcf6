"""Lowering `def` and `class` statements."""

import ast
from collections.abc import Callable

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.ir import ClassDef, Code, Source
from livepath_audit.analysis.python.lowering.annotations import annotation
from livepath_audit.analysis.python.lowering.expressions import lower, lower_value, make_function
from livepath_audit.analysis.python.lowering.scope import Scope
from livepath_audit.syntax.python.guards import refuses
from livepath_audit.syntax.python.nodes import last_name

_NO_SELF = frozenset({"staticmethod", "classmethod", "abstractclassmethod", "abstractstaticmethod"})
_IMPLICIT_CLASS_METHODS = frozenset({"__new__", "__init_subclass__", "__class_getitem__"})
# First parameters that are not an instance, as in a decorator that is defined in a class body.
_NOT_SELF = frozenset({"cls", "klass", "f", "fn", "func", "function", "method"})


def define_function(scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    decorators = [lower(scope, each) for each in node.decorator_list]
    named = scope.file.scopes[node]
    code = Code(named.id, named.name, "function", ir.Positions(node.lineno, node.end_lineno or 0))
    code.decorators = tuple(map(last_name, node.decorator_list))
    code.is_async = type(node) is ast.AsyncFunctionDef
    code.is_stub = all(map(_does_nothing, node.body))
    code.ends_by_refusing = not code.is_stub and refuses(node.body)
    code.result = annotation(node.returns)
    register = make_function(scope, code, node.args, node.body)
    code.takes_self = scope.in_class is not None and _takes_self(code, node.name)
    scope.write(node.name, _decorated(scope, register, decorators, node.decorator_list), node.lineno)


def _takes_self(method: Code, name: str) -> bool:
    if not method.params or method.params[0].kind != "positional":
        return False
    if name in _IMPLICIT_CLASS_METHODS or not _NO_SELF.isdisjoint(method.decorators):
        return False
    # Under a decorator that may make it a class method, only the parameter's name can tell.
    first = method.params[0].name
    return first == "self" or not (method.decorators or first in _NOT_SELF)


def _does_nothing(statement: ast.stmt) -> bool:
    if type(statement) is ast.Raise:
        return statement.exc is not None and last_name(statement.exc) == "NotImplementedError"
    return type(statement) is ast.Pass or (
        type(statement) is ast.Expr and type(statement.value) is ast.Constant
    )


def define_class(
    scope: Scope, node: ast.ClassDef, lower_block: Callable[[Scope, list[ast.stmt]], bool]
) -> None:
    """The class body runs at once, so it is lowered into the body around it."""
    decorators = [lower(scope, each) for each in node.decorator_list]
    bases = tuple(lower(scope, each) for each in node.bases)
    keywords = {each.arg: lower_value(scope, each.value) for each in node.keywords}
    named, lines = scope.file.scopes[node], ir.ClassPositions(node.lineno, node.end_lineno or node.lineno)
    decorator_names = tuple(map(last_name, node.decorator_list))
    definition = ClassDef(
        named.id, named.name, lines, bases, keywords.pop("metaclass", None), decorator_names
    )
    scope.unit.classes.append((definition, scope.code))

    outer, start = (scope.in_class, scope.mangler, scope.arm), len(scope.ops)
    scope.in_class, scope.mangler = definition, node.name.lstrip("_")
    lower_block(scope, node.body)
    scope.in_class, scope.mangler, scope.arm = outer
    _unbind_helpers(scope.code, definition, start)
    drop_redefined(definition.members, scope.code, calls_matter=False)

    for value in keywords.values():  # They escape to `__init_subclass__` or a metaclass.
        scope.emit(ir.SetItem(scope.arm, scope.opaque(), value, value), node.lineno)
    scope.code.classes.append(definition)
    register = scope.emit(ir.MakeClass(scope.arm, len(scope.code.classes) - 1), node.lineno)
    scope.write(node.name, _decorated(scope, register, decorators, node.decorator_list), node.lineno)


def _unbind_helpers(code: Code, definition: ClassDef, start: int) -> None:
    """A function that the class body itself calls or decorates with is a helper, not a method."""
    for op in code.ops[start:]:
        if type(op) is ir.Decorate:
            callee = code.ops[op.decorator]
        elif type(op) is ir.Call and op.method is None:
            callee = code.ops[op.callee]
        else:
            continue
        if type(callee) is ir.MakeFunction and (helper := code.functions[callee.index]).owner is definition:
            helper.takes_self, helper.owner = False, None


def _decorated(scope: Scope, register: int, decorators: list[int], nodes: list[ast.expr]) -> int:
    while decorators:
        register = scope.emit(
            ir.Decorate(scope.arm, decorators.pop(), register), nodes[len(decorators)].lineno
        )
    return register


def drop_redefined(bindings: dict[str, list[Source]], code: Code, calls_matter: bool) -> None:
    """Forget a plain `def` that a later one replaces before anything could have looked it up."""

    def is_def(source: Source) -> bool:
        return type(code.ops[source.register]) is ir.MakeFunction

    # An `Opaque` marks the start of an `except` clause, whose definitions are only alternatives.
    barriers = (ir.Opaque, ir.Call, ir.Decorate) if calls_matter else (ir.Opaque,)
    for sources in bindings.values():
        if len(sources) > 1 and is_def(last := sources[-1]):
            start = last.register
            while start and type(code.ops[start - 1]) not in barriers:
                start -= 1
            replaced = {s for s in sources[:-1] if s.register >= start and s.arm == last.arm and is_def(s)}
            sources[:] = [source for source in sources if source not in replaced]
