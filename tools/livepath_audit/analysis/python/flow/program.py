"""The whole-program analysis: its parts, the state that they share, and the loop that runs to a fixed point.

It is a points-to analysis with an on-the-fly call graph. Only bodies that are found to be called are run,
and a method is a target only once something builds its class.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property

from livepath_audit.analysis.facts import Edge, Facts, Node, NodeKind, Place, Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.attributes import Attributes
from livepath_audit.analysis.python.flow.calls import Calls
from livepath_audit.analysis.python.flow.cells import (
    DATA,
    STEPS_PER_OPERATION,
    UNKNOWN,
    Cell,
    Flow,
    Held,
    Value,
)
from livepath_audit.analysis.python.flow.classes import Class, Classes
from livepath_audit.analysis.python.flow.containers import Containers
from livepath_audit.analysis.python.flow.escapes import Escapes
from livepath_audit.analysis.python.flow.externals import Externals
from livepath_audit.analysis.python.flow.frameworks import Frameworks
from livepath_audit.analysis.python.flow.guard_calls import GuardCalls
from livepath_audit.analysis.python.flow.imports import Imports
from livepath_audit.analysis.python.flow.interpreter import Interpreter
from livepath_audit.analysis.python.flow.loading import Loading
from livepath_audit.analysis.python.flow.native import Native
from livepath_audit.analysis.python.flow.patterns import patterns
from livepath_audit.analysis.python.flow.reflection import Reflection
from livepath_audit.analysis.python.flow.templates import Templates
from livepath_audit.analysis.python.flow.types import Types
from livepath_audit.analysis.python.flow.values import Closure, Container, Frame, Site
from livepath_audit.analysis.python.ir import Code, Unit
from livepath_audit.analysis.python.modules import Module, Modules
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project


class Program:
    def __init__(self, modules: Modules, project: Project, facts: Facts) -> None:
        self.modules, self.project, self.facts = modules, project, facts
        self.nodes: dict[Code, Node] = {}
        self.frames: list[Frame] = []
        # The first closure of each function.
        self.closures: dict[Code, Closure] = {}
        self.has_closures: set[Code] = set()
        self.api_modules: set[Module] = set()
        # Names that are assigned as attributes of something other than `self`.
        self.assigned: set[str] = set()
        # The attributes that production code reads, and the methods that call their namesake.
        self.used_attributes: set[str] = set()
        self.super_calls: set[str] = set()
        # Names that some class or module has; those that may run code when read; those of functions.
        self.member_names: set[str] = set()
        self.descriptor_names: set[str] = set()
        self.callable_names: set[str] = set()
        # Calls that have found no callee yet, and decorations with what they have given so far.
        self.unresolved: list[Site] = []
        self.decorations: list[tuple[Site, Cell]] = []
        # The line on which each function or class was taken as a value.
        self.taken_at: dict[Value, int] = {}
        self._to_run: deque[Frame] = deque()
        self._scripts: dict[Module, list[Frame]] = {}
        self._first_calls: dict[Closure, list[Callable[[Frame], object]]] = {}
        self._signatures: dict[Code, tuple[dict[str, int], int]] = {}
        self._decorators: dict[Code, set[int]] = {}
        self._done: set[Hashable] = set()
        self._remembered: dict[Hashable, Held] = {}
        for module in modules.by_path.values():
            assert module.unit is not None
            self._index(module, module.unit)

        lines, most = (
            sum(self.node_of(m).end_line for m in modules.by_path.values()),
            project.config.max_flow_lines,
        )
        # How many more operations may be followed in full. A line makes about two.
        self._budget = most * 10 if lines <= most else most // 4
        self.flow = Flow(lambda value: self.escapes.escape(value), lambda value: self.escapes.overflow(value))
        self.classes = Classes(self)
        self.types = Types(self)
        self.containers = Containers(self)
        self.attributes = Attributes(self)
        self.calls = Calls(self)
        self.escapes: Escapes = Escapes(self)
        self.externals = Externals(self)
        self.frameworks = Frameworks(self)
        self.imports = Imports(self)
        self.reflection = Reflection(self)
        self.templates = Templates(self)
        self.loading = Loading(self)
        self.native = Native(self)
        self.guard_calls = GuardCalls(self)
        self.interpreter = Interpreter(self)
        self.member_names.update(self.assigned, self.native.by_last_name)

    def _index(self, module: Module, unit: Unit) -> None:
        for code in (unit.body, *unit.scripts):
            self.nodes[code] = Node(module.name, module.path, code.line, code.end_line, "python", "module")
        for code, parent in unit.functions:
            kind: NodeKind = "lambda" if code.kind == "lambda" else "function"
            self.nodes[code] = Node(
                f"{module.name}.{code.name}", module.path, code.line, code.end_line, "python", kind
            )
            self.has_closures.add(parent)
            self.callable_names.add(code.name.rpartition(".")[2])
        self.assigned.update(unit.assigned)
        if module.role is Role.PRODUCTION:
            self.used_attributes.update(unit.used_attributes)
            self.super_calls.update(unit.super_calls)
        self.member_names.update(unit.bindings, module.children)
        for definition, code in unit.classes:
            self.callable_names.add(definition.name.rpartition(".")[2])
            self.member_names.update(definition.members, definition.annotations, definition.fields)
            for name, sources in definition.members.items():
                if any(
                    type(code.ops[each.register]) not in (ir.MakeFunction, ir.Const, ir.Build)
                    for each in sources
                ):
                    self.descriptor_names.add(name)

    @cached_property
    def literal_keys(self) -> set[object]:
        """Keys under which production puts something in a dict, the environment included."""
        keys: set[object] = set()
        for frame in self.frames:
            ops = frame.code.ops
            assert frame.module.unit is not None
            matters = not frame.outlined or "environ" in frame.module.unit.used_attributes
            for op in ops if frame.stage is Stage.PRODUCTION and matters else ():
                if type(op) is ir.SetItem:
                    keys.add(self._literal(frame, op.key))
                elif type(op) is ir.Build:
                    keys.update(self._literal(frame, register) for register in op.keys or ())
                elif type(op) is ir.Call and op.method in ("setdefault", "putenv", "update"):
                    keys.update(self._literal(frame, register) for register in op.arguments[:1])
                    keys.update(dict(op.keywords))
                elif (
                    type(op) is ir.Call
                    and type(callee := ops[op.callee]) is ir.Global
                    and callee.name == "dict"
                ):
                    keys.update(dict(op.keywords))
        return keys

    def _literal(self, frame: Frame, register: int) -> object:
        op = frame.code.ops[register]
        return (
            op.value
            if type(op) is ir.Const
            else patterns(frame, register)[0]
            if type(op) is ir.Take
            else None
        )

    @cached_property
    def sorted_member_names(self) -> list[str]:
        return sorted(self.member_names)

    def node_of(self, module: Module) -> Node:
        assert module.unit is not None
        return self.nodes[module.unit.body]

    def add_edge(
        self,
        source: Place,
        target: Node,
        line: int,
        doubt: str = "",
        needs: tuple[Place, ...] = (),
        stage: Stage | None = None,
    ) -> None:
        self.facts.edges.append(
            Edge(source, target, line, doubt, needs, self.flow.stage if stage is None else stage)
        )

    def mark(self, cls: Class, what: str) -> bool:
        """Note something of a class. False if that was known."""
        if what in cls.marks:
            return False
        cls.marks[what] = self.flow.stage
        return True

    def first_time(self, key: Hashable) -> bool:
        if key in self._done:
            return False
        self._done.add(key)
        return True

    def remember(self, key: Hashable, make: Callable[[], Held]) -> Held:
        """Make a value once, so that equal values are identical and the analysis ends."""
        if key not in self._remembered:
            self._remembered[key] = make()
        return self._remembered[key]

    def as_cell(self, held: Held) -> Cell:
        cell = Cell()
        self.flow.into(held, cell)
        return cell

    def signature(self, code: Code) -> tuple[dict[str, int], int]:
        """The position of each named parameter, and how many can be passed by position."""
        if code not in self._signatures:
            names = {
                each.name: at for at, each in enumerate(code.params) if each.kind in ("positional", "keyword")
            }
            self._signatures[code] = names, sum(each.kind == "positional" for each in code.params)
        return self._signatures[code]

    def callee_name(self, site: Site) -> str:
        """The last name that a call is written with."""
        return site.frame.code.callee_name(site.call) if site.call else ""

    def decorates(self, site: Site) -> bool:
        """Whether a call's result is used as a decorator."""
        code = site.frame.code
        if code not in self._decorators:
            applied = [op.decorator for op in code.find(ir.Decorate)]
            applied += [op.callee for op in code.find(ir.Call) if op.method is None]
            self._decorators[code] = {id(code.ops[register]) for register in applied}
        return id(site.call) in self._decorators[code]

    def new_closure(self, code: Code, outer: Frame, arm: int) -> Closure:
        node = self.nodes[code]
        closure = Closure(code, outer, self._copy(node) if outer.node.copy_of else node, arm)
        self.closures.setdefault(code, closure)
        return closure

    def _copy(self, node: Node) -> Node:
        self.facts.nodes.append(copy := replace(node, copy_of=node.copy_of or node))
        return copy

    def frame_of(self, closure: Closure) -> Frame:
        if closure.frame is None:
            closure.frame = self.new_frame(closure, 0)
        return closure.frame

    def new_frame(self, closure: Closure, depth: int) -> Frame:
        code, module = closure.code, closure.outer.module
        node = self._copy(closure.node) if depth else closure.node
        frame = Frame(
            code, module, node, closure.outer, self.flow.stage, depth or closure.outer.depth, closure=closure
        )
        if self._outlines(frame):
            frame.params, frame.result = [self.interpreter.outline.sink] * len(code.params), UNKNOWN
        for param in () if frame.outlined else code.params:
            frame.params.append(cell := Cell())
            self.types.declare(cell, param.annotation, module)
            if param.kind in (ir.STAR, ir.DOUBLE_STAR):
                rest = frame.rest[param.kind] = Container("tuple" if param.kind == ir.STAR else "dict")
                if param.kind == ir.DOUBLE_STAR:
                    self.flow.into(DATA, self.containers.keys(rest))
        if code.yields is not None:
            frame.result = generator = self.containers.holding(frame.result, "generator")
            generator.manager = (
                frame if any(name.endswith("contextmanager") for name in code.decorators) else None
            )
        elif not frame.outlined:
            frame.result = result = Cell()
            self.types.declare(result, code.result, module)
        self._start(frame)
        for listener in self._first_calls.get(closure, ()):
            listener(frame)
        return frame

    def _outlines(self, frame: Frame) -> bool:
        """Charge a new frame to the budget. Frames come nearest the roots first."""
        self._budget -= len(frame.code.ops)
        frame.outlined = self.flow.is_coarse = self._budget < 0
        self.flow.credit += STEPS_PER_OPERATION * len(frame.code.ops)
        return frame.outlined

    def on_first_call(self, closure: Closure, listener: Callable[[Frame], object]) -> None:
        self._first_calls.setdefault(closure, []).append(listener)
        if closure.frame is not None:
            listener(closure.frame)

    def module_frame(self, module: Module) -> Frame:
        assert module.unit is not None
        self.frames.append(
            frame := Frame(module.unit.body, module, self.node_of(module), None, self.flow.stage)
        )
        self._outlines(frame)
        return frame

    def script_frames(self, module: Module) -> list[Frame]:
        """Run a module's `if __name__ == "__main__"` blocks."""
        if module not in self._scripts:
            body = self.imports.load(module).frame
            scripts = module.unit.scripts if module.unit else []
            self._scripts[module] = [
                Frame(code, module, self.nodes[code], body, self.flow.stage) for code in scripts
            ]
            for frame in self._scripts[module]:
                self._outlines(frame)
                self.add_edge(frame.node, self.node_of(module), frame.code.line, stage=Stage.PRODUCTION)
                self._start(frame)
        return self._scripts[module]

    def _start(self, frame: Frame) -> None:
        self.frames.append(frame)
        self._to_run.append(frame)

    def settle(self) -> None:
        """Run to a fixed point. Then treat what is still unresolved as unknown, and go on."""
        while True:
            while self._to_run or self.flow.queue:
                while self._to_run:
                    self.interpreter.run(self._to_run.popleft())
                self.flow.drain()
            if self.decorations:
                decorations, self.decorations = self.decorations, []
                for site, result in decorations:
                    if not site.targets:
                        self.flow.into(self.externals.leave(site, trusted=False), result)
            elif self.unresolved:
                unresolved, self.unresolved = self.unresolved, []
                for site in unresolved:
                    if not site.targets:
                        self._give_up(site)
            else:
                return

    def _give_up(self, site: Site) -> None:
        """The callee came from somewhere that the flow lost, or the call can never run."""
        if site.call and site.call.method:
            self.escapes.match_by_name(site.call.method, site)
        self.externals.leave(site, trusted=False)

    def run_the_rest(self) -> None:
        """Analyse what nothing reaches too: its guards and calls are reported all the same."""
        self.flow.stage = Stage.UNREACHED
        for module in self.modules.by_path.values():
            self.script_frames(module)
        self.settle()
        started = 0
        analysed: set[Code] = set()
        while started < len(self.frames):
            analysed.update(frame.code for frame in self.frames[started:])
            started = len(self.frames)
            fresh = [
                self.frame_of(closure)
                for code, closure in list(self.closures.items())
                if code not in analysed
            ]
            self.settle()
            for frame in fresh:
                if not frame.callers:
                    self.escapes.seed(frame)
        for cls in self.classes.all.values():
            self.classes.build(cls)
        self.settle()
