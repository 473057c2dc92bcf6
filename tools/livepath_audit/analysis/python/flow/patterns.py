"""What is known of a string that the program builds, as glob patterns."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import product

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.state import Frame
from livepath_audit.analysis.python.ir import Code, Unit
from livepath_audit.analysis.python.modules import Module

_ANY = ["*"]
_MOST = 64
_OTHER_TESTS = {"isfunction", "isroutine", "callable", "Callable", "FunctionType", "hasattr", "startswith"}
_PLACEHOLDER = re.compile(r"%(\(\w+\))?[sdr]|\{[^{}]*\}")


def patterns(frame: Frame, register: int, with_defaults: bool = False) -> list[str]:
    """`"visit_" + kind` gives `["visit_*"]`. Where nothing is known, the one pattern is `*`."""
    found = _Reader(frame.module, frame.flow.unit, with_defaults).read(frame.code, register, frame.outer, 0)
    return list(dict.fromkeys(re.sub(r"\*+", "*", each) for each in found)) or _ANY


def required_prefixes(frame: Frame, arm: int, register: int) -> list[str]:
    """Patterns for a name that has passed `name.startswith(...)`, here or in its comprehension."""
    ops, arms = frame.code.ops, frame.code.arms
    while type(op := ops[register]) is ir.Take:
        register = op.value
    if type(op) is ir.Iterate and type(built := ops[op.iterable]) is ir.Build and _is_comprehension(built):
        register = built.elements[0]
        # Its filters are tested after its variable is bound and before the list is made.
        arm = next((at for at, each in enumerate(arms) if at and register < each.test < op.iterable), 0)
    while arm:
        test, truth, arm = ops[arms[arm].test], arms[arm].truth, arms[arm].parent
        while type(test) is ir.Test and test.operator == "not":
            test, truth = ops[test.operands[0]], not truth
        if type(test) is not ir.Call or test.method != "startswith" or not test.arguments:
            continue
        if truth and test.callee == register:
            given = ops[test.arguments[0]]
            options = given.elements if type(given) is ir.Build else test.arguments[:1]
            return [f"{pattern.rstrip('*')}*" for each in options for pattern in patterns(frame, each)]
    return []


def _is_comprehension(built: ir.Build) -> bool:
    return built.keys is None and len(built.elements) == 1 and not built.ordered


def name_listing(code: Code) -> str:
    """Where a body may get the names of members: "dir", "__all__", or "" for nowhere."""
    if any(op.name == "dir" for op in code.find(ir.Global)):
        return "dir"
    return "__all__" if any(op.name == "__all__" for op in code.find(ir.Attribute)) else ""


def wants_classes(code: Code) -> bool:
    """Whether a body that lists a module's members tests them for being classes, and for nothing else."""
    names = {op.name for op in code.ops if isinstance(op, ir.Global | ir.Attribute | ir.ImportFrom)}
    names |= code.callee_names()
    return bool(names & {"isclass", "issubclass"}) and not names & _OTHER_TESTS


def matcher(pattern: str) -> re.Pattern[str]:
    # Atomic groups keep a pattern with many stars linear.
    first, *rest = map(re.escape, pattern.split("*"))
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""))


def package_of(module: Module) -> str:
    return module.name if module.is_package else module.name.rpartition(".")[0]


class _Reader:
    def __init__(self, module: Module, unit: Unit, with_defaults: bool) -> None:
        self.module, self.unit, self.with_defaults = module, unit, with_defaults
        self.steps = 0

    def read(self, code: Code, register: int, outer: Frame | None, depth: int) -> list[str]:
        self.steps += 1
        if depth > 8 or self.steps > 500:
            return _ANY
        op = code.ops[register]

        def of(operand: int) -> list[str]:
            return self.read(code, operand, outer, depth + 1)

        match op:
            case ir.Const(value=str(text)):
                return [text]
            case ir.Const(value=None):
                return []
            case ir.Take() | ir.Typed():
                return of(op.value)
            case ir.Format() if op.parts:
                return _joined([[part] if isinstance(part, str) else of(part) for part in op.parts])
            case ir.Operate(operator="+"):
                return _joined([of(operand) for operand in op.operands])
            case ir.Operate(operator="%", operands=(template, values)):
                return _filled(of(template), self._elements(code, values), of)
            case ir.Call():
                return self._call(code, op, of)
            case ir.Merge() | ir.Choose():
                return [pattern for option in op.options for pattern in of(option)]
            case ir.Iterate(position=None):
                built = code.ops[op.iterable]
                if type(built) is ir.Build and built.kind == "tuple":
                    return [pattern for element in built.elements for pattern in of(element)]
            case ir.Parameter() if self.with_defaults and outer:
                if (default := code.params[op.position].default) is not None:
                    return _ANY + self.read(outer.code, default, outer.outer, depth + 1)
            case ir.Global():
                return self._global(op.name, depth)
            case ir.Outer(depth=1) if outer is not None:
                return self.read(outer.code, op.register, outer.outer, depth + 1)
        return _ANY

    def _elements(self, code: Code, register: int) -> list[int]:
        op = code.ops[register]
        return list(op.elements) if type(op) is ir.Build and op.kind == "tuple" else [register]

    def _call(self, code: Code, call: ir.Call, of: Callable[[int], list[str]]) -> list[str]:
        if call.method == "format":
            return _filled(of(call.callee), list(call.arguments), of)
        if call.method in ("lower", "upper", "strip"):
            return [getattr(pattern, call.method)() for pattern in of(call.callee)]
        if call.method == "replace" and len(call.arguments) == 2:
            old, new = (of(each) for each in call.arguments)
            if len(old) == len(new) == 1 and "*" not in old[0]:
                return [pattern.replace(old[0], new[0]) for pattern in of(call.callee)]
        if call.method == "join" and call.arguments:
            parts = code.ops[call.arguments[0]]
            if type(parts) is ir.Build and parts.ordered:
                return _joined(
                    [piece for part in parts.elements for piece in (of(call.callee), of(part))][1:]
                )
        return _ANY

    def _global(self, name: str, depth: int) -> list[str]:
        module, unit = self.module, self.unit
        if name in ("__name__", "__package__"):
            return [module.name if name == "__name__" else package_of(module)]
        if name in unit.assigned or name not in unit.bindings:
            return _ANY
        return [
            each
            for source in unit.bindings[name]
            for each in self.read(unit.body, source.register, None, depth + 1)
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
