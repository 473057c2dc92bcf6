"""Registers as terms for the solver. It works backwards from branch tests and defaulted parameters."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

from livepath_audit.analysis.facts import (
    OBJECT,
    PRESENT,
    UNKNOWN,
    Apply,
    Const,
    Place,
    Slot,
    SlotKind,
    Stage,
    Store,
    Term,
)
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import Held, Value, values_of
from livepath_audit.analysis.python.flow.program import Program
from livepath_audit.analysis.python.flow.values import Frame
from livepath_audit.analysis.python.settings.algebra import NO_VALUE, apply, either, literal
from livepath_audit.analysis.python.settings.arguments import Arguments, is_followed
from livepath_audit.analysis.python.settings.options import Options
from livepath_audit.analysis.python.settings.results import Results
from livepath_audit.analysis.python.settings.variables import Variables
from livepath_audit.project.roles import Role

# While a small function is read in the context of one call: what each of its registers is there.
Context: TypeAlias = dict[int, Term] | None


class Terms:
    def __init__(self, program: Program) -> None:
        self.program, self.stores = program, program.facts.stores
        self._known: dict[Frame, dict[int, Term]] = {}
        self._slots: dict[Hashable, Slot] = {}
        self._work: deque[Callable[[], object]] = deque()
        self._tested: set[Place] = set()
        self.options = Options(self)
        self.arguments = Arguments(self)
        self.variables = Variables(self)
        self.results = Results(self)

    def export(self) -> None:
        for frame in self.program.frames:
            if frame.stage is Stage.UNREACHED or frame.outlined:
                continue
            arms, shipped = frame.code.arms, frame.module.role is Role.PRODUCTION and not frame.stage
            for arm in range(1, len(arms)):
                if arm in frame.branches:
                    self.place(frame, arm)
                elif shipped and arms[arm].written and self.test(frame, arm) is not UNKNOWN:
                    self.place(frame, arm)
                    self.program.facts.branches.append(frame.branches[arm])
            for position, param in enumerate(frame.code.params if shipped else ()):
                if param.default is not None:
                    self.arguments.parameter(frame, position)
        for branch, site, key, table, keys in self.program.containers.selections:
            if site.frame.stage is not Stage.UNREACHED and is_followed(table) and not table.mutated:
                branch.test = apply("in", self.of(site.frame, key), Const(keys))
        while self._work:
            self._work.popleft()()

    def place(self, frame: Frame, arm: int) -> Place:
        place = frame.place(arm)
        while arm and not frame.outlined and (branch := frame.branches[arm]) not in self._tested:
            self._tested.add(branch)
            branch.test = self.test(frame, arm)
            arm = frame.code.arms[arm].parent
        return place

    def test(self, frame: Frame, arm: int, context: Context = None) -> Term:
        taken = frame.code.arms[arm]
        term = self.of(frame, taken.test, context)
        return term if taken.truth else apply("not", term)

    def slot(
        self,
        key: Hashable,
        name: str,
        kind: SlotKind,
        frame: Frame,
        line: int,
        fill: Callable[[Slot], object],
    ) -> Slot:
        """The slot with this key. A new one is filled later, so that cycles need no care."""
        if key not in self._slots:
            slot = self._slots[key] = Slot(name, kind, frame.module.path, line)
            self._work.append(lambda: fill(slot))
        return self._slots[key]

    def store(
        self, slot: Slot, frame: Frame, arm: int, register: int | None, stage: Stage = Stage.PRODUCTION
    ) -> None:
        if (stage := max(stage, frame.stage)) is not Stage.UNREACHED:
            value = UNKNOWN if register is None else self.of(frame, register)
            self.stores.append(Store(slot, value, self.place(frame, arm), stage))

    def across(self, frame: Frame, values: dict[Value, Stage], term_of: Callable[[Value], Term]) -> Term:
        """One term for several values, of which those that only tests supply count only for tests."""
        now = either(term_of(value) for value, stage in values.items() if stage <= frame.stage)
        later = [value for value, stage in values.items() if frame.stage < stage < Stage.UNREACHED]
        if not later or now is UNKNOWN:
            return now
        slot = Slot("a value that tests can change", "variable", frame.module.path, frame.code.line)
        self.stores.append(Store(slot, now, frame.node))
        self.stores.append(Store(slot, either(map(term_of, later)), frame.node, Stage.TEST_ONLY))
        return slot

    def attribute(self, frame: Frame, receiver: Held, name: str) -> Term:
        return self.across(frame, values_of(receiver), lambda value: self.variables.attribute(value, name))

    def of(self, frame: Frame, register: int, context: Context = None) -> Term:
        known = context if context is not None else self._known.setdefault(frame, {})
        if register not in known:
            known[register] = UNKNOWN  # Ends a cycle through a default or an inlined call.
            known[register] = self._term(frame, register, frame.code.ops[register], context)
        return known[register]

    def _term(self, frame: Frame, register: int, op: ir.Op, context: Context) -> Term:
        if type(op) is ir.Const:
            return PRESENT if isinstance(op.value, bytes) else Const(op.value)
        if frame.outlined:
            return UNKNOWN
        match op:
            case ir.Call():
                return self.results.of(frame.sites[register], context)
            case ir.Attribute():
                return self.attribute(frame, frame.held[op.receiver], op.name)
            case ir.Take() | ir.Typed() | ir.Narrow() if op.value is not None:
                return self.of(frame, op.value, context)
            case ir.Parameter():
                return self.arguments.parameter(frame, op.position)
            case ir.Test():
                return self._comparison(frame, register, op, context)
            case ir.Choose() | ir.Operate(operator="+" | "-" | "*"):
                return apply(op.operator, *(self.of(frame, each, context) for each in op.operands))
            case ir.Merge():
                return self._merge(frame, register, op, context)
            case ir.Global():
                return self.variables.global_name(frame.module, op.name)
            case ir.ImportFrom():
                source, rest = self.program.modules.find(frame.module, op.level, op.module)
                return self.variables.global_name(source, op.name) if source and not rest else UNKNOWN
            case ir.Outer():
                return self.of(frame.enclosing(op.depth), op.register)
            case ir.Build():
                return self._literal_sequence(frame, op, context) if op.kind == "tuple" else PRESENT
            case ir.Item():
                return self.results.item(frame, op)
            case ir.Format():
                return self._formatted(frame, op, context)
            case ir.MakeFunction() | ir.MakeClass():
                return OBJECT
        return UNKNOWN

    def _formatted(self, frame: Frame, op: ir.Format, context: Context) -> Term:
        parts = [Const(p) if isinstance(p, str) else literal(self.of(frame, p, context)) for p in op.parts]
        known = [str(part.value) for part in parts if isinstance(part, Const)]
        return Const("".join(known)) if context and parts and len(known) == len(parts) else PRESENT

    def _merge(self, frame: Frame, register: int, op: ir.Merge, context: Context) -> Term:
        sources, shared = op.sources, frame.code.shares_variables
        settled = not shared and all(source.register < register for source in sources)
        if len(sources) == 1 and not shared:
            return self.of(frame, sources[0].register, context)
        if context is not None:
            return self.selected(frame, sources, context) if settled else self.of(frame, register)

        def fill(slot: Slot) -> None:
            for source in sources:
                self.store(slot, frame, source.arm, source.register)
            for write in self.program.attributes.writes.get(((frame, register), ""), ()):
                self.store(slot, *write)

        return self.slot(
            (frame, register), "a local variable", "variable", frame, frame.code.positions.ops[register], fill
        )

    def selected(self, frame: Frame, sources: Iterable[ir.Source], context: Context) -> Term:
        """The value of whichever source's arm is taken, as one term."""
        options = []
        for source in sources:
            option, arm = self.of(frame, source.register, context), source.arm
            while arm:
                option = Apply("if", (self.test(frame, arm, context), option, NO_VALUE))
                arm = frame.code.arms[arm].parent
            options.append(option)
        return either(options)

    def _literal_sequence(self, frame: Frame, op: ir.Build, context: Context) -> Term:
        if not op.ordered and op.kind != "set":
            return PRESENT
        parts = [self.of(frame, each, context) for each in op.elements[:40]]
        values = tuple(part.value for part in parts if isinstance(part, Const))
        return Const(values) if len(values) == len(op.elements) else OBJECT if op.ordered else PRESENT

    def _comparison(self, frame: Frame, register: int, op: ir.Test, context: Context) -> Term:
        operator, operands = op.operator, op.operands
        if operator == "in" and (variable := self.options.is_set(frame, *operands)):
            return variable
        subject = frame.code.ops[operands[0]]
        if operator == "nonempty" and type(subject) is ir.Choose and subject.operator == "or":
            last = frame.code.ops[subject.operands[-1]]
            if type(last) is ir.Build and not last.elements:  # `for item in items or []`
                return apply("or", *(self.of(frame, each, context) for each in subject.operands[:-1]))
        left = self.of(frame, operands[0], context)
        if left is UNKNOWN:
            return UNKNOWN
        if operator == "nonempty":  # A loop: only an empty literal keeps it from running.
            return apply("!=", left, Const(())) if type(subject) is not ir.Call else UNKNOWN
        if operator == "not":
            return apply("not", left)
        right = frame.code.ops[operands[1]]
        # Nothing can have changed a display that is made just before the test.
        if (
            operator == "in"
            and type(right) is ir.Build
            and right.kind != "dict"
            and operands[1] == register - 1
        ):
            return apply("in", left, self._literal_sequence(frame, right, context))
        return apply(operator, left, self.of(frame, operands[1], context))
