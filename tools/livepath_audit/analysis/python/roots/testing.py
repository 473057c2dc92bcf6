"""Roots that are not production: tests with their fixtures, examples and benchmarks."""

from __future__ import annotations

from collections import defaultdict

from livepath_audit.analysis.facts import Root
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import UNKNOWN, Value
from livepath_audit.analysis.python.flow.program import Program
from livepath_audit.analysis.python.flow.values import ClassObject, Container, Frame, Function
from livepath_audit.analysis.python.ir import Code
from livepath_audit.analysis.python.modules import Module
from livepath_audit.project.roles import Role

_RUN_BY_NAME = (
    "test",
    "pytest_",
    "setup",
    "setUp",
    "teardown",
    "tearDown",
    "asyncSetUp",
    "asyncTearDown",
    "load_tests",
)
_BENCHMARKS = ("bench", "time_", "track_", "peakmem_", "mem_")


def add_test_roots(program: Program) -> None:
    runner = _Runner(program)
    modules = [module for module in program.modules.by_path.values() if module.role is not Role.PRODUCTION]
    for module in modules:
        program.imports.load(module)
        nodes = [program.node_of(module), *(frame.node for frame in program.script_frames(module))]
        program.facts.roots += [Root(node, module.role.value, module.role) for node in nodes]
    for module in program.modules.by_path.values():
        runner.collect_fixtures(module)
    for module in modules:
        runner.run_tests(module)


class _Runner:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._fixtures: dict[str, list[tuple[Code, Module]]] = defaultdict(list)
        self._automatic: set[Code] = set()

    def collect_fixtures(self, module: Module) -> None:
        assert module.unit is not None
        for code, parent in module.unit.functions:
            if "fixture" in code.decorators:
                options = _decorator_keywords(code, parent)
                self._fixtures[str(options.get("name") or code.name.rpartition(".")[2])].append(
                    (code, module)
                )
                if options.get("autouse"):
                    self._automatic.add(code)

    def run_tests(self, module: Module) -> None:
        assert module.unit is not None
        prefixes = _RUN_BY_NAME + (_BENCHMARKS if module.role is Role.SUPPORT else ())
        for code, parent in module.unit.functions:
            named = code.name.rpartition(".")[2].startswith(prefixes) and "fixture" not in code.decorators
            if parent.kind == "module" and (named or code in self._automatic) and (frame := self._run(code)):
                self.program.facts.roots.append(Root(frame.node, module.role.value, module.role))
        if body := self.program.imports.load(module).frame:
            self._request(body, body.code.strings if "usefixtures" in _methods_called(body.code) else ())

    def _run(self, code: Code) -> Frame | None:
        program, closure = self.program, self.program.closures.get(code)
        if closure is None:
            return None
        frame = program.frame_of(closure)
        if not program.first_time((code, "run by the test runner")):
            return frame
        frame.opened = program.flow.stage
        program.calls.use_defaults(frame)
        if code.owner:
            cls = program.classes.all[code.owner]
            program.escapes.build_from_outside(cls, frame.node, code.line, "", "test")
            program.flow.each(cls.descendants, lambda below: self._collect_class(below, frame))
        if code.decorators and code.owner is None:  # A decorator of the project's own wraps the test.
            wrapped = program.imports.value(program.imports.load(frame.module), code.name)
            program.flow.each(wrapped, lambda value: self._enter_wrapper(value, frame))
        for param, cell in zip(code.params, frame.params, strict=True):
            results = [each.result for each in self._request(frame, (param.name,))]
            for result in results or [UNKNOWN]:
                program.flow.into(result.elements if isinstance(result, Container) else result, cell)
        self._request(frame, code.strings if "getfixturevalue" in _methods_called(code) else ())
        return frame

    def _collect_class(self, below: Value, frame: Frame) -> None:
        if isinstance(below, ClassObject):
            self.program.escapes.build_from_outside(below.cls, frame.node, frame.code.line, "", "test")

    def _enter_wrapper(self, value: Value, frame: Frame) -> None:
        if isinstance(value, Function) and value.closure.code is not frame.code:
            self.program.escapes.enter(value, frame.node, frame.code.line, "")

    def _request(self, user: Frame, names: tuple[str, ...]) -> list[Frame]:
        """Run the nearest fixtures with these names."""
        found = []
        for name in names:
            others = [
                (code, module) for code, module in self._fixtures.get(name, ()) if code is not user.code
            ]
            nearest = max((_nearness(module, user.module) for _, module in others), default=0)
            for code, module in others:
                self.program.imports.load(module)
                if _nearness(module, user.module) == nearest and (frame := self._run(code)):
                    self.program.add_edge(user.node, frame.node, user.code.line)
                    found.append(frame)
        return found


def _nearness(provider: Module, user: Module) -> int:
    if provider is user:
        return 10_000
    folder, _, name = provider.path.rpartition("/")
    return 1 + len(folder) if name == "conftest.py" and user.path.startswith(folder) else 0


def _methods_called(code: Code) -> set[str | None]:
    return {op.method for op in code.find(ir.Call)}


def _decorator_keywords(code: Code, parent: Code) -> dict[str, object]:
    """The literal keyword arguments of a function's decorators."""
    found: dict[str, object] = {}
    ops = parent.ops
    at = next(
        at for at, op in enumerate(ops) if type(op) is ir.MakeFunction and parent.functions[op.index] is code
    )
    for op in ops[at + 1 : at + 1 + len(code.decorators)]:
        if type(op) is ir.Decorate and type(call := ops[op.decorator]) is ir.Call:
            found.update(
                (name, given.value) for name, r in call.keywords if type(given := ops[r]) is ir.Const
            )
    return found
