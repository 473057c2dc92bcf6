"""Lowering expressions and assignment targets.

Each private function lowers one type of node, and returns the register of its value.
"""

import ast
from collections.abc import Callable
from typing import Any

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.lowering.annotations import annotation, metadata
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
# Calls that assign attributes which they are given by name.
_ASSIGNING = frozenset({"setattr", "__setattr__", "object", "patch", "ensure_object", "set_defaults"})
_ADDING = frozenset({"append", "add", "extend"})
# Results that cannot be a function or class that was just named.
_NEVER_TAKEN = frozenset(
    {ir.Const, ir.Parameter, ir.Call, ir.Build, ir.Iterate, ir.Item, ir.Operate, ir.Take, ir.Test}
)


def lower(scope: Scope, node: ast.expr) -> int:
    if type(node) is ast.Name:  # The commonest node is spared a call.
        return scope.read(node.id, node.lineno)
    return _LOWERERS.get(type(node), _other)(scope, node)


def lower_value(scope: Scope, node: ast.expr) -> int:
    """Like `lower`, for a value that is kept or passed on: a function has its address taken here."""
    if type(node) is ast.Name:
        register = scope.read(node.id, node.lineno)
    elif type(node) is ast.Attribute:
        register = _attribute(scope, node)
    else:
        return _LOWERERS.get(type(node), _other)(scope, node)
    if type(scope.ops[register]) in _NEVER_TAKEN:
        return register
    return scope.shared(register, ir.Take(scope.arm, register), node.lineno)


def assign(scope: Scope, target: ast.expr, value: int, shadow: bool = False) -> None:
    line = target.lineno
    if type(target) is ast.Name:
        if shadow:
            scope.shadows[target.id] = value
        else:
            scope.write(target.id, value, line)
    elif type(target) is ast.Attribute:
        receiver, name = lower(scope, target.value), scope.mangled(target.attr)
        if receiver == 0 and scope.code.takes_self and scope.code.owner:
            scope.code.owner.fields[name] = None
            scope.code.owner.positions.fields.setdefault(name, line)
        else:
            scope.unit.assigned.setdefault(name)
        scope.emit(ir.SetAttribute(scope.arm, receiver, name, value), line)
    elif isinstance(target, ast.Subscript):
        scope.emit(
            ir.SetItem(scope.arm, lower(scope, target.value), lower_value(scope, target.slice), value), line
        )
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(scope, target.elts, value, shadow)


def _unpack(scope: Scope, targets: list[ast.expr], value: int, shadow: bool) -> None:
    source = scope.ops[value]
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
        assign(scope, target, part, shadow)


def _constant(scope: Scope, node: ast.Constant) -> int:
    return scope.constant(node.value)


def _attribute(scope: Scope, node: ast.Attribute) -> int:
    name = scope.mangled(node.attr) if "__" in node.attr else node.attr
    scope.unit.used_attributes[name] = None
    receiver = lower(scope, node.value)
    return scope.shared((receiver, name), ir.Attribute(scope.arm, receiver, name), node.end_lineno or 0)


def _call(scope: Scope, node: ast.Call) -> int:
    function, line, method = node.func, node.lineno, None
    name = (
        function.attr
        if type(function) is ast.Attribute
        else function.id
        if type(function) is ast.Name
        else ""
    )
    if name == "cast" and len(node.args) == 2 and _is_typing_cast(scope, function):
        return scope.emit(
            ir.Typed(scope.arm, lower_value(scope, node.args[1]), annotation(node.args[0])), line
        )
    if name == "len" and type(function) is ast.Name and [type(each) for each in node.args] == [ast.Name]:
        callee = lower(scope, function)
        with scope.without_using(dotted_name(node.args[0])):
            return scope.emit(ir.Call(scope.arm, callee, (lower_value(scope, node.args[0]),), (), None), line)
    collection = ""
    if type(function) is ast.Attribute:
        method, line = scope.mangled(name) if "__" in name else name, function.end_lineno or line
        if name in _ADDING and type(function.value) is ast.Name and function.value.id not in scope.shadows:
            with scope.without_using(collection := function.value.id):
                callee = lower(scope, function.value)
        else:
            callee = lower(scope, function.value)
        scope.unit.used_attributes[method] = None
        if method == scope.member_name and callee:
            scope.unit.super_calls[method] = None
    else:
        callee = lower(scope, function)
    arguments: list[int] = []
    keywords: list[tuple[str, int]] = []
    for argument in node.args:
        if type(argument) is ast.Starred:
            keywords.append((ir.STAR, lower(scope, argument.value)))
        elif keywords:  # After `*args`, its position is not known.
            alone = ir.Build(scope.arm, "list", None, (lower_value(scope, argument),), False)
            keywords.append((ir.STAR, scope.emit(alone, line)))
        else:
            arguments.append(lower_value(scope, argument))
    for keyword in node.keywords:
        keywords.append((keyword.arg or ir.DOUBLE_STAR, lower_value(scope, keyword.value)))
    # `extend` iterates a call's result, but not the elements of a display.
    if collection and arguments and not (name == "extend" and type(node.args[0]) is ast.Call):
        scope.appended.append((collection, node.args[0], arguments[0]))
    if name in _ASSIGNING:
        _note_assigned(scope, name, node)
    return scope.emit(ir.Call(scope.arm, callee, tuple(arguments), tuple(keywords), method), line)


def _is_typing_cast(scope: Scope, function: ast.expr) -> bool:
    imports, name = scope.unit.imports, dotted_name(function)
    if name == "cast":
        return (0, "typing.cast") in imports
    return name in ("typing.cast", "t.cast") and (0, "typing") in imports


def _note_assigned(scope: Scope, callee: str, node: ast.Call) -> None:
    if callee in ("setattr", "__setattr__", "object", "patch"):
        texts = (each.value for each in node.args[:2] if isinstance(each, ast.Constant))
        names = (storable(text).rpartition(".")[2] for text in texts if isinstance(text, str))
        scope.unit.assigned.update(dict.fromkeys(names))
    elif callee == "ensure_object":
        scope.unit.assigned.setdefault("obj")
    elif callee == "set_defaults":
        scope.unit.assigned.update({each.arg: None for each in node.keywords if each.arg})


def _subscript(scope: Scope, node: ast.Subscript) -> int:
    receiver, index = lower(scope, node.value), node.slice
    if last_name(node.value) == "Literal":
        return receiver
    return scope.emit(ir.Item(scope.arm, receiver, lower(scope, index)), node.lineno)


def _slice(scope: Scope, node: ast.Slice) -> int:
    parts = tuple(lower(scope, part) for part in (node.lower, node.upper, node.step) if part)
    return scope.shared(("slice", parts), ir.Operate(scope.arm, "slice", parts), 0)


def _sequence(scope: Scope, node: ast.List | ast.Tuple | ast.Set) -> int:
    ordered = type(node) is not ast.Set and ast.Starred not in map(type, node.elts)
    elements = tuple([lower_value(scope, each) for each in node.elts])
    return scope.emit(ir.Build(scope.arm, _KINDS[type(node)], None, elements, ordered), node.lineno)


def _starred(scope: Scope, node: ast.Starred) -> int:
    return scope.emit(ir.Iterate(scope.arm, lower(scope, node.value), None), node.lineno)


def _dict(scope: Scope, node: ast.Dict) -> int:
    pairs = [
        (lower_value(scope, k) if k else None, lower_value(scope, v))
        for k, v in zip(node.keys, node.values, strict=True)
    ]
    keys = tuple(key for key, _ in pairs if key is not None)
    values = tuple(value for key, value in pairs if key is not None)
    register = scope.emit(ir.Build(scope.arm, "dict", keys, values, False), node.lineno)
    for key, value in pairs:
        if key is None:
            scope.emit(ir.Extend(scope.arm, register, value), node.lineno)
    return register


def _comprehension(scope: Scope, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> int:
    outer = scope.shadows, scope.arm
    scope.shadows = dict(scope.shadows)
    for clause in node.generators:
        assign(
            scope,
            clause.target,
            scope.emit(ir.Iterate(scope.arm, lower(scope, clause.iter), None), node.lineno),
            True,
        )
        for test in clause.ifs:
            scope.arm = scope.new_arm(lower(scope, test), True, test.lineno, False)
    keys = (lower_value(scope, node.key),) if isinstance(node, ast.DictComp) else None
    element = lower_value(scope, node.value if isinstance(node, ast.DictComp) else node.elt)
    scope.shadows, scope.arm = outer
    return scope.emit(ir.Build(scope.arm, "dict" if keys else "list", keys, (element,), False), node.lineno)


def _boolean(scope: Scope, node: ast.BoolOp) -> int:
    is_and = isinstance(node.op, ast.And)
    outer, changes = scope.arm, len(scope.log)
    operands = [lower_value(scope, node.values[0])]
    for operand in node.values[1:]:
        scope.arm = scope.new_arm(operands[-1], is_and, operand.lineno, False)
        operands.append(lower_value(scope, operand))
    scope.arm = outer
    scope.forget(changes)
    return scope.emit(ir.Choose(scope.arm, "and" if is_and else "or", tuple(operands)), node.lineno)


def _conditional(scope: Scope, node: ast.IfExp) -> int:
    operands = [lower(scope, node.test)]
    outer, changes = scope.arm, len(scope.log)
    for truth, arm in ((True, node.body), (False, node.orelse)):
        scope.arm = scope.new_arm(operands[0], truth, node.lineno, isinstance(arm, ast.Call))
        operands.append(lower_value(scope, arm))
        scope.arm = outer
        scope.forget(changes)
    return scope.emit(ir.Choose(scope.arm, "if", tuple(operands)), node.lineno)


def _compare(scope: Scope, node: ast.Compare) -> int:
    tests = []
    left = lower(scope, node.left)
    for operator, operand in zip(node.ops, node.comparators, strict=True):
        right = lower(scope, operand)
        test = scope.emit(ir.Test(scope.arm, _COMPARISONS[type(operator)], (left, right)), node.lineno)
        negated = isinstance(operator, ast.IsNot | ast.NotIn)
        tests.append(scope.emit(ir.Test(scope.arm, "not", (test,)), node.lineno) if negated else test)
        left = right
    return tests[0] if len(tests) == 1 else scope.emit(ir.Choose(scope.arm, "and", tuple(tests)), node.lineno)


def _binary(scope: Scope, node: ast.BinOp) -> int:
    scope.note_prefix(node.left)
    operands = (lower(scope, node.left), lower(scope, node.right))
    return scope.emit(ir.Operate(scope.arm, OPERATORS[type(node.op)], operands), node.lineno)


def _unary(scope: Scope, node: ast.UnaryOp) -> int:
    operand, negative = node.operand, isinstance(node.op, ast.USub)
    if negative and isinstance(operand, ast.Constant) and isinstance(operand.value, int | float):
        return scope.constant(-operand.value)
    if isinstance(node.op, ast.Not):
        tested = scope.discard(operand, lower(scope, operand))
        return scope.emit(ir.Test(scope.arm, "not", (tested,)), node.lineno)
    return scope.emit(ir.Operate(scope.arm, "-" if negative else "~", (lower(scope, operand),)), node.lineno)


def _formatted(scope: Scope, node: ast.JoinedStr) -> int:
    parts: list[str | int] = []
    if len(node.values) > 1:
        scope.note_prefix(node.values[0])
        scope.note_suffix(node.values[-1])
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            parts.append(lower(scope, part.value))
            if part.format_spec:
                lower(scope, part.format_spec)
        elif isinstance(part, ast.Constant):
            parts.append(storable(str(part.value)[:100]))
            scope.note_command(storable(str(part.value)))
    return scope.emit(ir.Format(scope.arm, tuple(parts)), node.lineno)


def _walrus(scope: Scope, node: ast.NamedExpr) -> int:
    value = lower_value(scope, node.value)
    assign(scope, node.target, value)
    if scope.shadows:  # A comprehension may run it any number of times.
        scope.known.pop(node.target.id, None)
    return value


def _await(scope: Scope, node: ast.Await) -> int:
    return lower(scope, node.value)


def _yield(scope: Scope, node: ast.Yield | ast.YieldFrom) -> int:
    scope.code.yields = scope.code.yields or []
    if node.value:
        value = lower_value(scope, node.value)
        spread = isinstance(node, ast.YieldFrom)
        scope.code.yields.append(
            scope.emit(ir.Iterate(scope.arm, value, None), node.lineno) if spread else value
        )
    return scope.opaque()


def _lambda(scope: Scope, node: ast.Lambda) -> int:
    named = scope.file.scopes[node]
    code = ir.Code(named.id, named.name, "lambda", ir.Positions(node.lineno, node.end_lineno or 0))
    return make_function(scope, code, node.args, [ast.copy_location(ast.Return(node.body), node.body)])


def make_function(scope: Scope, code: ir.Code, arguments: ast.arguments, body: list[ast.stmt]) -> int:
    """Evaluate a function's defaults here, and leave its body for later."""
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
    declared: list[tuple[ast.arg, ir.ParamKind, ast.expr | None]] = []
    declared += [(each, "positional", value) for each, value in zip(positional, defaults, strict=True)]
    for each, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        declared.append((each, "keyword", value))
    if arguments.vararg:
        declared.append((arguments.vararg, ir.STAR, None))
    if arguments.kwarg:
        declared.append((arguments.kwarg, ir.DOUBLE_STAR, None))
    params = []
    for argument, kind, default in declared:
        for call in metadata(argument.annotation):
            lower(scope, call)
        register = lower_value(scope, default) if default else None
        params.append(ir.Param(argument.arg, kind, register, annotation(argument.annotation)))
        code.positions.params.append(argument.lineno)
    code.params, code.owner = tuple(params), scope.in_class
    scope.unit.functions.append((code, scope.code))
    scope.code.functions.append(code)
    scope.defer(code, body)
    return scope.emit(ir.MakeFunction(scope.arm, len(scope.code.functions) - 1), code.line)


def _other(scope: Scope, node: ast.expr) -> int:
    """Syntax that is newer than this file: its parts still run."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            lower(scope, child)
    return scope.opaque()


_LOWERERS: dict[type, Callable[[Scope, Any], int]] = {
    ast.Constant: _constant,
    ast.Attribute: _attribute,
    ast.Call: _call,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Starred: _starred,
    ast.Dict: _dict,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Compare: _compare,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.JoinedStr: _formatted,
    ast.NamedExpr: _walrus,
    ast.Await: _await,
    ast.Lambda: _lambda,
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), _sequence),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), _comprehension),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _yield),
}
