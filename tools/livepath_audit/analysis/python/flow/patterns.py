"""What is known of a string that the program builds, as glob patterns."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import product

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.values import Frame
from livepath_audit.analysis.python.ir import Code
from livepath_audit.analysis.python.modules import Module

_ANY = ["*"]
_MOST = 64
_NAME_AT = {ir.GLOBAL: 3, ir.ATTR: 4, ir.CALL: 6, ir.FROM: 5}
_OTHER_TESTS = {"isfunction", "isroutine", "callable", "Callable", "FunctionType", "hasattr", "startswith"}
_PLACEHOLDER = re.compile(r"%(\(\w+\))?[sdr]|\{[^{}]*\}")


def patterns(frame: Frame, register: int, with_defaults: bool = False) -> list[str]:
    """`"visit_" + kind` gives `["visit_*"]`. Where nothing is known, the one pattern is `*`."""
    found = _Reader(frame.module, with_defaults).read(frame.code, register, frame.outer, 0)
    return list(dict.fromkeys(re.sub(r"\*+", "*", each) for each in found)) or _ANY


def required_prefixes(frame: Frame, arm: int, register: int) -> list[str]:
    """Patterns for a name that has passed `name.startswith(...)`, here or in its comprehension."""
    ops, arms = frame.code.ops, frame.code.arms
    while ops[register][0] == ir.TAKE:
        register = ops[register][3]
    source = ops[ops[register][3]] if ops[register][0] == ir.ITER else None
    if source and source[0] == ir.BUILD and source[4] is None and len(source[5]) == 1 and not source[6]:
        register = source[5][0]
        filters = (at for at, each in enumerate(arms) if at and register < each[1] and each[3] == source[1])
        arm = next(filters, 0)
    while arm:
        arm, test, truth, _, _ = arms[arm]
        while ops[test][0] == ir.TEST and ops[test][3] == "not":
            test, truth = ops[test][4][0], not truth
        call = ops[test]
        if truth and call[0] == ir.CALL and call[6] == "startswith" and call[3] == register and call[4]:
            given = ops[call[4][0]]
            options = given[5] if given[0] == ir.BUILD else call[4][:1]
            return [f"{pattern.rstrip('*')}*" for each in options for pattern in patterns(frame, each)]
    return []


def name_listing(code: Code) -> str:
    """Where a body may get the names of members: "dir", "__all__", or "" for nowhere."""
    if any(op[0] == ir.GLOBAL and op[3] == "dir" for op in code.ops):
        return "dir"
    return "__all__" if any(op[0] == ir.ATTR and op[4] == "__all__" for op in code.ops) else ""


def wants_classes(code: Code) -> bool:
    """Whether a body that lists a module's members tests them for being classes, and for nothing else."""
    names = {op[_NAME_AT[op[0]]] for op in code.ops if op[0] in _NAME_AT}
    return bool(names & {"isclass", "issubclass"}) and not names & _OTHER_TESTS


def matcher(pattern: str) -> re.Pattern[str]:
    # Atomic groups keep a pattern with many stars linear.
    first, *rest = map(re.escape, pattern.split("*"))
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""))


def package_of(module: Module) -> str:
    return module.name if module.is_package else module.name.rpartition(".")[0]


class _Reader:
    def __init__(self, module: Module, with_defaults: bool) -> None:
        self.module, self.with_defaults = module, with_defaults
        self.steps = 0

    def read(self, code: Code, register: int, outer: Frame | None, depth: int) -> list[str]:
        self.steps += 1
        if depth > 8 or self.steps > 500:
            return _ANY
        op = code.ops[register]

        def of(operand: int) -> list[str]:
            return self.read(code, operand, outer, depth + 1)

        if op[0] == ir.CONST:
            return [op[3]] if isinstance(op[3], str) else [] if op[3] is None else _ANY
        if op[0] in (ir.TAKE, ir.TYPED):
            return of(op[3])
        if op[0] == ir.FORMAT and op[3]:
            return _joined([[part] if isinstance(part, str) else of(part) for part in op[3]])
        if op[0] == ir.OPERATE and op[3] == "+":
            return _joined([of(operand) for operand in op[4]])
        if op[0] == ir.OPERATE and op[3] == "%":
            return _filled(of(op[4][0]), self._elements(code, op[4][1]), of)
        if op[0] == ir.CALL:
            return self._call(code, ir.Call(*op), of)
        if op[0] in (ir.MERGE, ir.CHOOSE):
            options = [each for each, _ in op[3]] if op[0] == ir.MERGE else op[4][op[3] == "if" :]
            return [pattern for option in options for pattern in of(option)]
        if (
            op[0] == ir.ITER
            and op[4] is None
            and code.ops[op[3]][0] == ir.BUILD
            and code.ops[op[3]][3] == "tuple"
        ):
            return [pattern for element in code.ops[op[3]][5] for pattern in of(element)]
        if op[0] == ir.PARAM and self.with_defaults and outer:
            default = code.params[op[3]].default
            return _ANY + ([] if default is None else self.read(outer.code, default, outer.outer, depth + 1))
        if op[0] == ir.GLOBAL:
            return self._global(op[3], depth)
        if op[0] == ir.OUTER and op[3] == 1 and outer is not None:
            return self.read(outer.code, op[4], outer.outer, depth + 1)
        return _ANY

    def _elements(self, code: Code, register: int) -> list[int]:
        op = code.ops[register]
        return list(op[5]) if op[0] == ir.BUILD and op[3] == "tuple" else [register]

    def _call(self, code: Code, call: ir.Call, of: Callable[[int], list[str]]) -> list[str]:
        if call.method == "format":
            return _filled(of(call.callee), list(call.arguments), of)
        if call.method in ("lower", "upper", "strip"):
            return [getattr(pattern, call.method)() for pattern in of(call.callee)]
        if call.method == "replace" and len(call.arguments) == 2:
            old, new = (of(each) for each in call.arguments)
            if len(old) == len(new) == 1 and "*" not in old[0]:
                return [pattern.replace(old[0], new[0]) for pattern in of(call.callee)]
        if call.method == "join" and call.arguments and code.ops[call.arguments[0]][0] == ir.BUILD:
            parts = code.ops[call.arguments[0]]
            if parts[6]:
                return _joined([piece for part in parts[5] for piece in (of(call.callee), of(part))][1:])
        return _ANY

    def _global(self, name: str, depth: int) -> list[str]:
        module, unit = self.module, self.module.unit
        if name in ("__name__", "__package__"):
            return [module.name if name == "__name__" else package_of(module)]
        if unit is None or name in unit.assigned or name not in unit.bindings:
            return _ANY
        return [
            each
            for register, _ in unit.bindings[name]
            for each in self.read(unit.body, register, None, depth + 1)
        ]


def _filled(templates: list[str], arguments: list[int], of: Callable[[int], list[str]]) -> list[str]:
    found = []
    for template in templates:
        holes = [match[0] for match in _PLACEHOLDER.finditer(template)]
        in_order = len(holes) == len(arguments) and all(hole in ("%s", "{}") for hole in holes)
        texts = _PLACEHOLDER.split(template)[::2]
        fillers = [of(each) for each in arguments] if in_order else [_ANY] * len(holes)
        found += _joined(
            [piece for pair in zip(([t] for t in texts), [*fillers, [""]], strict=True) for piece in pair]
        )
    return found


def _joined(parts: list[list[str]]) -> list[str]:
    size = 1
    for at, part in enumerate(parts):
        if not part or size * len(part) > _MOST:
            parts[at] = _ANY
        size *= len(parts[at])
    return ["".join(each)[:300] for each in product(*parts)]
