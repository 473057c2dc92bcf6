"""Lowering expressions and assignment targets."""

import ast
from collections.abc import Callable
from typing import Any

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.lowering.annotations import annotation
from livepath_audit.analysis.python.lowering.scope import Scope, storable
from livepath_audit.syntax.python.nodes import dotted_name, last_name

OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.MatMult: "@",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.BitAnd: "&",
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Is: "is",
    ast.IsNot: "is",
    ast.In: "in",
    ast.NotIn: "in",
}
_KINDS: dict[type, str] = {ast.List: "list", ast.Tuple: "tuple", ast.Set: "set"}
# Results that cannot be a function or class that was just named.
_NEVER_TAKEN = frozenset(
    {ir.Const, ir.Parameter, ir.Call, ir.Build, ir.Iterate, ir.Item, ir.Operate, ir.Take, ir.Test}
)


class Expressions:
    """Each method lowers one kind of node and returns the register of its value."""

    def __init__(self, scope: Scope, lower_lambda: Callable[[ast.Lambda], int]) -> None:
        self.scope = scope
        self._lower_lambda = lower_lambda

    def lower(self, node: ast.expr) -> int:
        return _LOWERERS.get(type(node), Expressions._other)(self, node)

    def value(self, node: ast.expr) -> int:
        """Like `lower`, for a value that is kept or passed on: a function is marked as taken here."""
        register = _LOWERERS.get(type(node), Expressions._other)(self, node)
        if type(node) in (ast.Name, ast.Attribute) and type(self.scope.ops[register]) not in _NEVER_TAKEN:
            return self.scope.shared(register, ir.Take(self.scope.arm, register), node.lineno)
        return register

    def assign(self, target: ast.expr, value: int, shadow: bool = False) -> None:
        scope, line = self.scope, target.lineno
        if isinstance(target, ast.Name):
            if shadow:
                scope.shadows[target.id] = value
            else:
                scope.write(target.id, value, line)
        elif isinstance(target, ast.Attribute):
            receiver, name = self.lower(target.value), scope.mangled(target.attr)
            if receiver == 0 and scope.code.takes_self and scope.code.owner:
                scope.code.owner.fields[name] = None
                scope.code.owner.positions.fields.setdefault(name, line)
            else:
                scope.unit.assigned.setdefault(name)
            scope.emit(ir.SetAttribute(scope.arm, receiver, name, value), line)
        elif isinstance(target, ast.Subscript):
            scope.emit(ir.SetItem(scope.arm, self.lower(target.value), self.value(target.slice), value), line)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, value, shadow)

    def _unpack(self, targets: list[ast.expr], value: int, shadow: bool) -> None:
        scope, source = self.scope, self.scope.ops[value]
        star = next((at for at, each in enumerate(targets) if isinstance(each, ast.Starred)), len(targets))
        # The parts of a literal, if each target can be paired with its own.
        parts = list(source.elements) if type(source) is ir.Build and source.ordered else []
        paired = len(parts) >= len(targets) - (star < len(targets)) and bool(parts)
        for at, target in enumerate(targets):
            from_end = len(parts) - len(targets) + at
            if isinstance(target, ast.Starred):
                rest = (
                    parts[at : from_end + 1]
                    if paired
                    else [scope.emit(ir.Iterate(scope.arm, value, None), target.lineno)]
                )
                part = scope.emit(ir.Build(scope.arm, "list", None, tuple(rest), paired), target.lineno)
                target = target.value
            elif paired:
                part = parts[at if at < star else from_end]
            else:
                part = scope.emit(ir.Iterate(scope.arm, value, at if at < star else None), target.lineno)
            self.assign(target, part, shadow)

    def _constant(self, node: ast.Constant) -> int:
        return self.scope.constant(node.value)

    def _name(self, node: ast.Name) -> int:
        if node.id == "TYPE_CHECKING":
            return self.scope.constant(False)
        return self.scope.read(node.id, node.lineno)

    def _attribute(self, node: ast.Attribute) -> int:
        scope = self.scope
        name = scope.mangled(node.attr)
        scope.unit.used_attributes[name] = None
        receiver = self.lower(node.value)
        return scope.shared((receiver, name), ir.Attribute(scope.arm, receiver, name), node.end_lineno or 0)

    def _call(self, node: ast.Call) -> int:
        scope, function, line = self.scope, node.func, node.lineno
        if len(node.args) == 2 and last_name(function) == "cast" and self._is_typing_cast(function):
            return scope.emit(ir.Typed(scope.arm, self.value(node.args[1]), annotation(node.args[0])), line)
        method = None
        if isinstance(function, ast.Attribute):
            method, line = scope.mangled(function.attr), function.end_lineno or line
            function = function.value
        callee = self.lower(function)
        if method:
            scope.unit.used_attributes[method] = None
            if callee and scope.code.name.endswith(f".{method}"):
                scope.unit.super_calls[method] = None
        arguments: list[int] = []
        keywords: list[tuple[str, int]] = []
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                keywords.append((ir.STAR, self.lower(argument.value)))
            elif keywords:
                keywords.append(
                    (
                        ir.STAR,
                        scope.emit(ir.Build(scope.arm, "list", None, (self.value(argument),), False), line),
                    )
                )
            else:
                arguments.append(self.value(argument))
        keywords += [(each.arg or ir.DOUBLE_STAR, self.value(each.value)) for each in node.keywords]
        self._note_assigned(last_name(node.func), node)
        return scope.emit(ir.Call(scope.arm, callee, tuple(arguments), tuple(keywords), method), line)

    def _is_typing_cast(self, function: ast.expr) -> bool:
        imports, name = self.scope.unit.imports, dotted_name(function)
        if name == "cast":
            return (0, "typing.cast") in imports
        return name in ("typing.cast", "t.cast") and (0, "typing") in imports

    def _note_assigned(self, callee: str, node: ast.Call) -> None:
        if callee in ("setattr", "__setattr__", "object", "patch"):
            texts = (each.value for each in node.args[:2] if isinstance(each, ast.Constant))
            names = (storable(text).rpartition(".")[2] for text in texts if isinstance(text, str))
            self.scope.unit.assigned.update(dict.fromkeys(names))
        elif callee == "ensure_object":
            self.scope.unit.assigned.setdefault("obj")
        elif callee == "set_defaults":
            self.scope.unit.assigned.update({each.arg: None for each in node.keywords if each.arg})

    def _subscript(self, node: ast.Subscript) -> int:
        receiver, index = self.lower(node.value), node.slice
        if last_name(node.value) == "Literal":
            return receiver
        return self.scope.emit(ir.Item(self.scope.arm, receiver, self.lower(index)), node.lineno)

    def _slice(self, node: ast.Slice) -> int:
        parts = tuple(self.lower(part) for part in (node.lower, node.upper, node.step) if part)
        return self.scope.shared(("slice", parts), ir.Operate(self.scope.arm, "slice", parts), 0)

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set) -> int:
        ordered = not isinstance(node, ast.Set) and not any(type(each) is ast.Starred for each in node.elts)
        elements = tuple(map(self.value, node.elts))
        return self.scope.emit(
            ir.Build(self.scope.arm, _KINDS[type(node)], None, elements, ordered), node.lineno
        )

    def _starred(self, node: ast.Starred) -> int:
        return self.scope.emit(ir.Iterate(self.scope.arm, self.lower(node.value), None), node.lineno)

    def _dict(self, node: ast.Dict) -> int:
        scope = self.scope
        pairs = [
            (self.value(k) if k else None, self.value(v)) for k, v in zip(node.keys, node.values, strict=True)
        ]
        keys = tuple(key for key, _ in pairs if key is not None)
        values = tuple(value for key, value in pairs if key is not None)
        register = scope.emit(ir.Build(scope.arm, "dict", keys, values, False), node.lineno)
        for key, value in pairs:
            if key is None:
                scope.emit(ir.Extend(scope.arm, register, value), node.lineno)
        return register

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> int:
        scope = self.scope
        outer = scope.shadows, scope.arm
        scope.shadows = dict(scope.shadows)
        for clause in node.generators:
            self.assign(
                clause.target,
                scope.emit(ir.Iterate(scope.arm, self.lower(clause.iter), None), node.lineno),
                True,
            )
            for test in clause.ifs:
                scope.arm = scope.new_arm(self.lower(test), True, test.lineno, False)
        keys = (self.value(node.key),) if isinstance(node, ast.DictComp) else None
        element = self.value(node.value if isinstance(node, ast.DictComp) else node.elt)
        scope.shadows, scope.arm = outer
        return scope.emit(
            ir.Build(scope.arm, "dict" if keys else "list", keys, (element,), False), node.lineno
        )

    def _boolean(self, node: ast.BoolOp) -> int:
        scope, is_and = self.scope, isinstance(node.op, ast.And)
        outer, changes = scope.arm, len(scope.log)
        operands = [self.value(node.values[0])]
        for operand in node.values[1:]:
            scope.arm = scope.new_arm(operands[-1], is_and, operand.lineno, False)
            operands.append(self.value(operand))
        scope.arm = outer
        scope.forget(changes)
        return scope.emit(ir.Choose(scope.arm, "and" if is_and else "or", tuple(operands)), node.lineno)

    def _conditional(self, node: ast.IfExp) -> int:
        scope = self.scope
        operands = [self.lower(node.test)]
        outer, changes = scope.arm, len(scope.log)
        for truth, arm in ((True, node.body), (False, node.orelse)):
            scope.arm = scope.new_arm(operands[0], truth, node.lineno, isinstance(arm, ast.Call))
            operands.append(self.value(arm))
            scope.arm = outer
            scope.forget(changes)
        return scope.emit(ir.Choose(scope.arm, "if", tuple(operands)), node.lineno)

    def _compare(self, node: ast.Compare) -> int:
        scope, tests = self.scope, []
        left = self.lower(node.left)
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            right = self.lower(operand)
            test = scope.emit(ir.Test(scope.arm, _COMPARISONS[type(operator)], (left, right)), node.lineno)
            negated = isinstance(operator, ast.IsNot | ast.NotIn)
            tests.append(scope.emit(ir.Test(scope.arm, "not", (test,)), node.lineno) if negated else test)
            left = right
        return (
            tests[0]
            if len(tests) == 1
            else scope.emit(ir.Choose(scope.arm, "and", tuple(tests)), node.lineno)
        )

    def _binary(self, node: ast.BinOp) -> int:
        self.scope.note_prefix(node.left)
        operands = (self.lower(node.left), self.lower(node.right))
        return self.scope.emit(ir.Operate(self.scope.arm, OPERATORS[type(node.op)], operands), node.lineno)

    def _unary(self, node: ast.UnaryOp) -> int:
        operand, negative = node.operand, isinstance(node.op, ast.USub)
        if negative and isinstance(operand, ast.Constant) and isinstance(operand.value, int | float):
            return self.scope.constant(-operand.value)
        if isinstance(node.op, ast.Not):
            return self.scope.emit(ir.Test(self.scope.arm, "not", (self.lower(operand),)), node.lineno)
        return self.scope.emit(
            ir.Operate(self.scope.arm, "-" if negative else "~", (self.lower(operand),)), node.lineno
        )

    def _formatted(self, node: ast.JoinedStr) -> int:
        parts: list[str | int] = []
        if len(node.values) > 1:
            self.scope.note_prefix(node.values[0])
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                parts.append(self.lower(part.value))
                if part.format_spec:
                    self.lower(part.format_spec)
            elif isinstance(part, ast.Constant):
                parts.append(storable(str(part.value)[:100]))
        return self.scope.emit(ir.Format(self.scope.arm, tuple(parts)), node.lineno)

    def _walrus(self, node: ast.NamedExpr) -> int:
        value = self.value(node.value)
        self.assign(node.target, value)
        if self.scope.shadows:  # A comprehension may run it any number of times.
            self.scope.known.pop(node.target.id, None)
        return value

    def _await(self, node: ast.Await) -> int:
        return self.lower(node.value)

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> int:
        scope = self.scope
        scope.code.yields = scope.code.yields or []
        if node.value:
            value = self.value(node.value)
            spread = isinstance(node, ast.YieldFrom)
            scope.code.yields.append(
                scope.emit(ir.Iterate(scope.arm, value, None), node.lineno) if spread else value
            )
        return scope.opaque()

    def _lambda(self, node: ast.Lambda) -> int:
        return self._lower_lambda(node)

    def _other(self, node: ast.expr) -> int:
        """Syntax that is newer than this file: its parts still run."""
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.lower(child)
        return self.scope.opaque()


_LOWERERS: dict[type, Callable[[Expressions, Any], int]] = {
    ast.Constant: Expressions._constant,
    ast.Name: Expressions._name,
    ast.Attribute: Expressions._attribute,
    ast.Call: Expressions._call,
    ast.Subscript: Expressions._subscript,
    ast.Slice: Expressions._slice,
    ast.Starred: Expressions._starred,
    ast.Dict: Expressions._dict,
    ast.BoolOp: Expressions._boolean,
    ast.IfExp: Expressions._conditional,
    ast.Compare: Expressions._compare,
    ast.BinOp: Expressions._binary,
    ast.UnaryOp: Expressions._unary,
    ast.JoinedStr: Expressions._formatted,
    ast.NamedExpr: Expressions._walrus,
    ast.Await: Expressions._await,
    ast.Lambda: Expressions._lambda,
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), Expressions._sequence),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), Expressions._comprehension),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), Expressions._yield),
}
