"""Registers as terms, and the branches and parameters from which the search for terms starts."""

from __future__ import annotations

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.partition import gather, memoised
from livepath_audit.analysis.python.flow.state import Frame, Selection
from livepath_audit.analysis.python.settings import arguments, options, results, variables
from livepath_audit.analysis.python.settings.algebra import (
    OBJECT,
    PRESENT,
    UNKNOWN,
    Const,
    Slot,
    Term,
    apply,
    const,
    literal,
)
from livepath_audit.analysis.python.settings.state import Context, SettingsFlow, SlotDetails, store_writes
from livepath_audit.project.roles import Role


def export(flow: SettingsFlow) -> None:
    for frame in flow.frames.values():
        if frame.stage is Stage.UNREACHED:
            continue
        is_shipped = frame.module.role is Role.PRODUCTION and frame.stage is Stage.PRODUCTION
        for number, arm in enumerate(frame.code.arms):
            if number in frame.arms:
                flow.place(frame, number)
            elif number and is_shipped and arm.written:
                flow.later(_list_if_decidable, flow, frame, number)
        for position, param in enumerate(frame.code.params if is_shipped else ()):
            if param.default is not None:
                arguments.parameter(flow, frame, position)
    for selection in flow.selections:
        if selection.site.frame.stage is not Stage.UNREACHED:
            flow.later(_test_selection, flow, selection)


def _list_if_decidable(flow: SettingsFlow, frame: Frame, arm: int) -> None:
    if flow.test(frame, arm) is not UNKNOWN:
        flow.listed_branches.append(flow.place(frame, arm))


def _test_selection(flow: SettingsFlow, selection: Selection) -> None:
    # A registry's entries were labelled as they were added, and a literal table's only when it was made.
    if not selection.table.initial or not arguments.changes_of(flow, selection.table):
        flow.tests[selection.place] = apply(
            "in", flow.term(selection.site.frame, selection.key), const(selection.keys)
        )


def term(flow: SettingsFlow, frame: Frame, register: int, context: Context | None = None) -> Term:
    known = context.known if context else flow.terms.setdefault(frame, {})
    # A cycle leads through a default or an inlined call.
    return known.get(register) or memoised(
        known, register, lambda: _term(flow, frame, register, context), UNKNOWN
    )


def _term(flow: SettingsFlow, frame: Frame, register: int, context: Context | None) -> Term:
    op = frame.code.ops[register]
    if type(op) is ir.Const:
        return PRESENT if isinstance(op.value, bytes) else const(op.value)
    if frame.outlined:
        return UNKNOWN
    match op:
        case ir.Call():
            return results.result_of(flow, frame.sites[register], context)
        case ir.Attribute():
            return variables.attribute(flow, frame, frame.held[op.receiver], op.name)
        case ir.Take() | ir.Typed() | ir.Narrow() if op.value is not None:
            return flow.term(frame, op.value, context)
        case ir.Parameter():
            return arguments.parameter(flow, frame, op.position)
        case ir.Test():
            return _comparison(flow, frame, register, op, context)
        case ir.Choose() | ir.Operate(operator="+" | "-" | "*"):
            return apply(op.operator, *gather(lambda each: flow.term(frame, each, context), op.operands))
        case ir.Merge():
            return _merge(flow, frame, register, op, context)
        case ir.Global():
            return variables.global_name(flow, frame.module, op.name)
        case ir.ImportFrom():
            source = flow.index.modules.find_file(frame.module, op.level, op.module)
            return variables.global_name(flow, source, op.name) if source else UNKNOWN
        case ir.Outer():
            return flow.term(frame.enclosing(op.depth), op.register)
        case ir.Build():
            return _literal_sequence(flow, frame, op, context) if op.kind == "tuple" else PRESENT
        case ir.Item():
            return results.under_key(flow, frame, op.container, op.key, None)
        case ir.Format():
            return _formatted(flow, frame, op, context) if context and op.parts else PRESENT
        case ir.MakeFunction() | ir.MakeClass():
            return OBJECT
    return UNKNOWN


def _formatted(flow: SettingsFlow, frame: Frame, op: ir.Format, context: Context) -> Term:
    parts = [
        const(part) if isinstance(part, str) else literal(flow.term(frame, part, context))
        for part in op.parts
    ]
    known = [str(part.value) for part in parts if isinstance(part, Const)]
    return const("".join(known)) if len(known) == len(parts) else PRESENT


def _merge(flow: SettingsFlow, frame: Frame, register: int, op: ir.Merge, context: Context | None) -> Term:
    sources, is_shared = op.sources, frame.code.shares_variables
    if len(sources) == 1 and not is_shared:
        return flow.term(frame, sources[0].register, context)
    if context is not None:
        is_settled = not is_shared and all(source.register < register for source in sources)
        return results.selected(flow, frame, sources, context) if is_settled else flow.term(frame, register)

    def fill(slot: Slot) -> None:
        for source in sources:
            flow.assign(slot, frame, source.arm, source.register)
        store_writes(flow, slot, [frame.body] if is_shared else [], register)

    details = SlotDetails("a local variable", "variable", frame.code.positions.ops[register])
    return flow.slot(Slot(flow.home, (frame.body, register)), details, fill)


def _literal_sequence(flow: SettingsFlow, frame: Frame, op: ir.Build, context: Context | None) -> Term:
    if not op.ordered and op.kind != "set":
        return PRESENT
    parts = gather(lambda each: flow.term(frame, each, context), op.elements[:40])
    values = tuple(part.value for part in parts if isinstance(part, Const))
    return const(values) if len(values) == len(op.elements) else OBJECT if op.ordered else PRESENT


def _comparison(
    flow: SettingsFlow, frame: Frame, register: int, op: ir.Test, context: Context | None
) -> Term:
    operator, operands, ops = op.operator, op.operands, frame.code.ops
    if operator == "in" and (variable := options.is_set(flow, frame, *operands)):
        return variable
    subject = ops[operands[0]]
    if operator == "nonempty" and type(subject) is ir.Choose and subject.operator == "or":
        last = ops[subject.operands[-1]]
        if type(last) is ir.Build and not last.elements:  # `for item in items or []`
            return apply("or", *(flow.term(frame, each, context) for each in subject.operands[:-1]))
    if operator == "nonempty" and type(subject) is ir.Call:
        return UNKNOWN
    left = flow.term(frame, operands[0], context)
    if left is UNKNOWN:
        return UNKNOWN
    if operator == "nonempty":  # A loop: only an empty literal keeps it from running.
        return apply("!=", left, const(()))
    if operator == "not":
        return apply("not", left)
    right = ops[operands[1]]
    # Nothing can have changed a display that is made just before the test.
    if operator == "in" and type(right) is ir.Build and right.kind != "dict" and operands[1] == register - 1:
        return apply("in", left, _literal_sequence(flow, frame, right, context))
    return apply(operator, left, flow.term(frame, operands[1], context))
