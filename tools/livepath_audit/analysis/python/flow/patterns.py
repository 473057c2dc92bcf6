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
_MEMBER_TESTS = {"callable", "isinstance", "issubclass", "isfunction", "ismethod", "isclass", "hasattr"}
_AFFIXES: dict[str | None, str] = {"startswith": "%s*", "endswith": "*%s"}
_SPLITS = ("split", "rsplit", "partition", "rpartition")
_PLACEHOLDER = re.compile(r"%(\(\w+\))?[sdr]|\{[^{}]*\}")


def patterns(frame: Frame, register: int, with_defaults: bool = False) -> list[str]:
    """`"visit_" + kind` gives `["visit_*"]`. Where nothing is known, the one pattern is `*`."""
    found = _Reader(frame.module, frame.flow.unit, with_defaults).read(frame.code, register, frame.outer, 0)
    return list(dict.fromkeys(re.sub(r"\*+", "*", each) for each in found)) or _ANY


def required_affixes(frame: Frame, arm: int, register: int) -> list[str]:
    """Patterns for a name that has passed `startswith` or `endswith`, here or in its comprehension."""
    ops, arms = frame.code.ops, frame.code.arms
    while type(op := ops[register]) is ir.Take:
        register = op.value
    if type(op) is ir.Iterate and type(built := ops[op.iterable]) is ir.Build and _is_comprehension(built):
        register = built.elements[0]
        # Its filters are tested after its variable is bound and before the list is made.
        arm = next((at for at, each in enumerate(arms) if at and register < each.test < op.iterable), 0)
    while arm:
        if found := _affixes(frame, arms[arm].test, arms[arm].truth, register):
            return found
        arm = arms[arm].parent
    return []


def _affixes(frame: Frame, test: int, truth: bool, name: int) -> list[str]:
    """The patterns that a name fits if a test has this truth."""
    ops = frame.code.ops
    match op := ops[test]:
        case ir.Test(operator="not"):
            return _affixes(frame, op.operands[0], not truth, name)
        case ir.Choose() if op.operator == ("and" if truth else "or"):
            return next(filter(None, (_affixes(frame, each, truth, name) for each in op.operands)), [])
        case ir.Call() if truth and op.method in _AFFIXES and op.arguments and op.callee == name:
            given = ops[op.arguments[0]]
            options = given.elements if type(given) is ir.Build else op.arguments[:1]
            return [_AFFIXES[op.method] % text for each in options for text in patterns(frame, each)]
    return []


def listed_names(frame: Frame, line: int) -> list[str]:
    """Patterns for the members that `for name, member in LISTING` uses, if it tests their names first."""
    code, ops = frame.code, frame.code.ops
    listings = [
        at for at, op in enumerate(ops) if code.positions.ops[at] == line and _lists_members(code, op)
    ]
    pairs = [at for at, op in enumerate(ops) if type(op) is ir.Iterate and op.iterable in listings]
    parts = [at for at, op in enumerate(ops) if type(op) is ir.Iterate and op.iterable in pairs]
    if len(listings) != 1 or len(parts) != 2:
        return _ANY
    name, member = parts
    if member in (code.yields or ()) or any(each.register == member for each in code.returns):
        return _ANY
    found = []
    for at, op in enumerate(ops):
        is_test = type(op) is ir.Call and code.callee_name(op) in _MEMBER_TESTS
        if member in _values_used(op) and not is_test:
            # A comprehension is built outside the arms of its own filters.
            filters = (n for n, arm in enumerate(code.arms) if member < arm.test < at)
            arm = max(filters, default=0) if type(op) is ir.Build and not op.ordered else op.arm
            found += required_affixes(frame, arm, name) or _ANY
    return found or _ANY


def _lists_members(code: Code, op: ir.Op) -> bool:
    if type(op) is not ir.Call or op.method != "items":
        return type(op) is ir.Call and code.callee_name(op) == "getmembers"
    mapping = code.ops[op.callee]
    if type(mapping) is ir.Call:
        return code.callee_name(mapping) in ("vars", "globals")
    return type(mapping) is ir.Attribute and mapping.name == "__dict__"


def _values_used(op: ir.Op) -> tuple[int, ...]:
    """The registers whose values an instruction may call, keep or hand on."""
    match op:
        case ir.Call():
            return op.callee, *op.arguments, *(register for _, register in op.keywords)
        case ir.Build():
            return (*op.elements, *(op.keys or ()))
        case ir.Merge() | ir.Choose():
            return op.options
        case ir.Attribute():
            return (op.receiver,)
        case ir.Decorate():
            return op.decorator, op.target
        case ir.SetItem() | ir.SetAttribute() | ir.SetGlobal() | ir.SetOuter() | ir.Typed() | ir.Narrow():
            return () if op.value is None else (op.value,)
    return ()


def is_end_of_path(code: Code, register: int) -> bool:
    """Whether a name was unpacked together with the whole name of a module that the body imports."""

    def unpacked_from(register: int) -> int | None:
        return (
            op.iterable if type(op := code.ops[register]) is ir.Iterate and op.position is not None else None
        )

    imports = (op for op in code.find(ir.Call) if code.callee_name(op) in ("import_module", "__import__"))
    path = unpacked_from(register)
    is_split = path is not None and type(split := code.ops[path]) is ir.Call and split.method in _SPLITS
    return is_split and any(op.arguments and unpacked_from(op.arguments[0]) == path for op in imports)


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
    if "__bases__" in code.strings:  # Its `hasattr` asks whether a member is a class.
        names = names - {"hasattr"} | {"isclass"}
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
