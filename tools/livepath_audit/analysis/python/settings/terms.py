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
from livepath_audit.analysis.python.ir import Op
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
                elif shipped and arms[arm][4] and self.test(frame, arm) is not UNKNOWN:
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
            arm = frame.code.arms[arm][0]
        return place

    def test(self, frame: Frame, arm: int, context: Context = None) -> Term:
        _, register, truth, _, _ = frame.code.arms[arm]
        term = self.of(frame, register, context)
        return term if truth else apply("not", term)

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

    def _term(self, frame: Frame, register: int, op: Op, context: Context) -> Term:
        kind = op[0]
        if kind == ir.CONST:
            return Const(op[3]) if op[3] is None or isinstance(op[3], str | int | float) else PRESENT
        if frame.outlined:
            return UNKNOWN
        if kind in (ir.TAKE, ir.TYPED, ir.NARROW):
            return UNKNOWN if op[3] is None else self.of(frame, op[3], context)
        if kind == ir.ATTR:
            return self.attribute(frame, frame.held[op[3]], op[4])
        if kind == ir.PARAM:
            return self.arguments.parameter(frame, op[3])
        if kind == ir.CALL:
            return self.results.of(frame.sites[register], context)
        if kind == ir.TEST:
            return self._comparison(frame, op, context)
        if kind in (ir.CHOOSE, ir.OPERATE):
            if op[3] not in ("and", "or", "if", "+", "-", "*"):
                return UNKNOWN
            return apply(op[3], *(self.of(frame, each, context) for each in op[4]))
        if kind == ir.MERGE:
            return self._merge(frame, register, op, context)
        if kind == ir.GLOBAL:
            return self.variables.global_name(frame.module, op[3])
        if kind == ir.FROM:
            source, rest = self.program.modules.find(frame.module, op[3], op[4])
            return self.variables.global_name(source, op[5]) if source and not rest else UNKNOWN
        if kind == ir.OUTER:
            return self.of(frame.enclosing(op[3]), op[4])
        if kind == ir.BUILD:
            return self._literal_sequence(frame, op, context) if op[3] == "tuple" else PRESENT
        if kind == ir.ITEM:
            return self.results.item(frame, op)
        if kind == ir.FORMAT:
            parts = [Const(p) if isinstance(p, str) else literal(self.of(frame, p, context)) for p in op[3]]
            known = [str(part.value) for part in parts if isinstance(part, Const)]
            return Const("".join(known)) if context and op[3] and len(known) == len(parts) else PRESENT
        return OBJECT if kind in (ir.FUNCTION, ir.CLASS) else UNKNOWN

    def _merge(self, frame: Frame, register: int, op: Op, context: Context) -> Term:
        sources, shared = op[3], frame.code.shares_variables
        settled = not shared and all(source < register for source, _ in sources)
        if len(sources) == 1 and not shared:
            return self.of(frame, sources[0][0], context)
        if context is not None:
            return self.selected(frame, sources, context) if settled else self.of(frame, register)

        def fill(slot: Slot) -> None:
            for source, arm in sources:
                self.store(slot, frame, arm, source)
            for write in self.program.attributes.writes.get(((frame, register), ""), ()):
                self.store(slot, *write)

        return self.slot((frame, register), "a local variable", "variable", frame, op[1], fill)

    def selected(self, frame: Frame, sources: Iterable[ir.Source], context: Context) -> Term:
        """The value of whichever source's arm is taken, as one term."""
        options = []
        for register, arm in sources:
            option = self.of(frame, register, context)
            while arm:
                option = Apply("if", (self.test(frame, arm, context), option, NO_VALUE))
                arm = frame.code.arms[arm][0]
            options.append(option)
        return either(options)

    def _literal_sequence(self, frame: Frame, op: Op, context: Context) -> Term:
        if not op[6] and op[3] != "set":
            return PRESENT
        parts = [self.of(frame, each, context) for each in op[5][:40]]
        values = tuple(part.value for part in parts if isinstance(part, Const))
        return Const(values) if len(values) == len(op[5]) else OBJECT if op[6] else PRESENT

    def _comparison(self, frame: Frame, op: Op, context: Context) -> Term:
        operator, operands = op[3], op[4]
        if operator == "in" and (variable := self.options.is_set(frame, *operands)):
            return variable
        subject = frame.code.ops[operands[0]]
        if operator == "nonempty" and subject[0] == ir.CHOOSE and subject[3] == "or":
            last = frame.code.ops[subject[4][-1]]
            if last[0] == ir.BUILD and not last[5]:  # `for item in items or []`
                return apply("or", *(self.of(frame, each, context) for each in subject[4][:-1]))
        left = self.of(frame, operands[0], context)
        if left is UNKNOWN:
            return UNKNOWN
        if operator == "nonempty":  # A loop: only an empty literal keeps it from running.
            return apply("!=", left, Const(())) if subject[0] != ir.CALL else UNKNOWN
        if operator == "not":
            return apply("not", left)
        right = frame.code.ops[operands[1]]
        if operator == "in" and right[0] == ir.BUILD and right[3] != "dict" and right[1] == op[1]:
            return apply("in", left, self._literal_sequence(frame, right, context))
        return apply(operator, left, self.of(frame, operands[1], context))
