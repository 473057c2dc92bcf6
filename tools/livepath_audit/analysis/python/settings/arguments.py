"""What calls put in parameters, also through `**kwargs`."""

from __future__ import annotations

from collections import defaultdict

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import AbstractValue, Home
from livepath_audit.analysis.python.engine.partition import gather, query, rule, values_of
from livepath_audit.analysis.python.flow.functions import signature
from livepath_audit.analysis.python.flow.state import Caller, Frame, Site
from livepath_audit.analysis.python.flow.values import NAMESPACE, Container, External
from livepath_audit.analysis.python.ir import Code
from livepath_audit.analysis.python.places import Body
from livepath_audit.analysis.python.settings import options
from livepath_audit.analysis.python.settings.algebra import (
    OBJECT,
    PRESENT,
    UNKNOWN,
    Const,
    Setting,
    Slot,
    Term,
    either,
)
from livepath_audit.analysis.python.settings.state import (
    CALLED,
    Context,
    SettingsFlow,
    SlotDetails,
    is_spelt,
    store_writes,
    users_of,
)


@query(("mutated", "irregular", "escaped"))
def changes_of(flow: SettingsFlow, table: Container) -> tuple[str, ...]:
    """Which of these are true of a dict."""
    return tuple(what for what in ("mutated", "irregular", "escaped") if (table, what) in flow.marks)


def is_followed(flow: SettingsFlow, table: AbstractValue) -> bool:
    """Whether it is a dict of which every change is known."""
    return (
        isinstance(table, Container)
        and table.initial is not None
        and changes_of(flow, table) in ((), ("mutated",))
    )


def parameter(flow: SettingsFlow, frame: Frame, position: int) -> Term:
    """The slot of a parameter. A function and its copies share it."""
    code, param = frame.code, frame.code.params[position]
    if param.kind in (ir.STAR, ir.DOUBLE_STAR) or (position == 0 and code.takes_self):
        return PRESENT
    original = Body(frame.module, frame.body.header)

    def fill(slot: Slot) -> None:
        default = default_of(flow, frame, position)
        # `lambda x=x:` captures a value, and an empty method only declares an interface.
        captures = frame.outer is not None and frame.outer.code.kind != "module" and code.owner is None
        is_choice = default is not None and (isinstance(default, Const) or not captures)
        if is_choice and not (code.is_stub and code.owner) and code.kind == "function":
            flow.slots[slot].default, flow.slots[slot].function = default, original
        at = position if param.kind == "positional" else None
        for each in _reached_frames(flow).get(code, ()):
            _fill(flow, slot, each, param.name, at, default_of(flow, each, position))

    details = SlotDetails(f"{code.name}.{param.name}", "parameter", code.positions.params[position])
    return flow.slot(Slot(flow.home, (original, param.name)), details, fill)


def _reached_frames(flow: SettingsFlow) -> dict[Code, list[Frame]]:
    if _reached_frames not in flow.memo:
        by_code = flow.memo[_reached_frames] = defaultdict(list)
        for frame in flow.frames.values():
            if frame.stage is not Stage.UNREACHED:
                by_code[frame.code].append(frame)
    return flow.memo[_reached_frames]  # type: ignore[no-any-return]


def default_of(flow: SettingsFlow, frame: Frame, position: int) -> Term | None:
    register = frame.code.params[position].default
    return None if register is None else flow.term(frame.enclosing(1), register)


def _fill(
    flow: SettingsFlow, slot: Slot, frame: Frame, name: str, position: int | None, default: Term | None
) -> None:
    option = options.of_command(flow, frame, name)
    if option is not None:
        flow.add_store(slot, option, frame.body)
    elif default is not None and options.are_all_known(flow, frame):
        flow.add_store(slot, default, frame.body, is_default=True)
    elif frame.opened is not None:
        flow.add_store(slot, UNKNOWN, frame.body, frame.opened)
    if frame.is_api and option is None:
        label = f"{frame.code.name.removesuffix('.__init__')}({name})"
        flow.add_store(slot, UNKNOWN if default is None else Setting(label, default), frame.body)
    for module in users_of(flow, frame.body, CALLED):
        _store_arguments(flow, module, frame.body, slot, name, position, default)


@rule
def _store_arguments(
    flow: SettingsFlow,
    module: Home,
    callee: Body,
    slot: Slot,
    name: str,
    position: int | None,
    default: Term | None,
) -> None:
    def store(caller: Caller) -> None:
        value = passed(
            flow, caller.site, name, None if position is None else position - caller.shift, default
        )
        flow.add_store(
            slot, value or default or UNKNOWN, flow.place_of(caller.site), caller.stage, value is None
        )

    for caller in flow.callers[callee]:
        if caller.stage is not Stage.UNREACHED:
            flow.later(store, caller)


def passed(
    flow: SettingsFlow,
    site: Site,
    name: str,
    position: int | None,
    default: Term | None,
    context: Context | None = None,
    unknown: Term = UNKNOWN,
) -> Term | None:
    """What a call passes for a parameter. None if it leaves the default in force.

    `unknown` stands for what a mapping of unknown origin holds.
    """
    call, frame = site.call, site.frame
    if position is not None and position < 0:
        return OBJECT
    if position is not None and position < len(site.args):
        return flow.term(frame, call.arguments[position], context) if call else UNKNOWN
    found: list[Term] = []
    for at, (key, _) in enumerate(site.keywords):
        if key == name:
            return flow.term(frame, call.keywords[at][1], context) if call else UNKNOWN
        if key == ir.STAR and position is not None:
            found.append(UNKNOWN)
        elif key == ir.DOUBLE_STAR:
            entry = keyed(flow, frame, call.keywords[at][1], name, default, unknown) if call else UNKNOWN
            found += [entry] if entry else []
    return either(found) if found else None


def keyed(
    flow: SettingsFlow, frame: Frame, register: int, key: str, default: Term | None, unknown: Term
) -> Term | None:
    """What a mapping holds under a key, or `default` where it may lack it. None if it surely lacks it."""
    op, held = frame.code.ops[register], frame.held[register]
    if frame.outlined:
        return UNKNOWN
    if type(op) is ir.Take or type(op) is ir.Typed:
        return keyed(flow, frame, op.value, key, default, unknown)
    if type(op) is ir.Merge and len(op.sources) == 1 and op.sources[0].register < register:
        return keyed(flow, frame, op.sources[0].register, key, default, unknown)
    if type(op) is ir.Outer:
        return keyed(flow, frame.enclosing(op.depth), op.register, key, default, unknown)
    if _is_parsed_arguments(frame, op):
        return options.parsed(flow, key)
    if isinstance(held, Container) and held.kind == "dict" and not changes_of(flow, held):
        if type(op) is ir.Parameter:
            return _forwarded(flow, frame, key, default)
        if (
            type(op) is ir.Build
            and op.keys is not None
            and len(keys := frame.code.literals(op.keys)) == len(op.keys)
        ):
            found = dict(zip(keys, op.elements, strict=True)).get(key)
            return None if found is None else flow.term(frame, found)
        if type(op) is ir.Call and not op.arguments and frame.code.callee_name(op) == "dict":
            return passed(flow, frame.sites[register], key, None, default, None, unknown)
    tables = values_of(held)
    are_literal = all(isinstance(each, Container) and each.initial is not None for each in tables)
    if tables and are_literal and all(gather(lambda each: is_followed(flow, each), tables)):
        return flow.across(frame, tables, lambda table: _entry(flow, table, key, default))  # type: ignore[arg-type]
    # The program's own dict may hold the key whatever the user does.
    is_own = any(isinstance(value, Container) and not value.is_foreign for value in tables)
    return UNKNOWN if unknown is UNKNOWN or (is_own and is_spelt(flow, "key", key)) else unknown


def _entry(flow: SettingsFlow, table: Container, key: str, default: Term | None) -> Term:
    found = [held] if (held := _entry_slot(flow, table, key)) else []
    return either(found if key in (table.initial or ()) or default is None else [*found, default])


@query(UNKNOWN)
def _entry_slot(flow: SettingsFlow, table: Container, key: str) -> Term | None:
    if not users_of(flow, table, key):
        return None
    details = SlotDetails(key, "variable", 0)
    return flow.slot(
        Slot(flow.home, (table, key)), details, lambda slot: store_writes(flow, slot, [table], key)
    )


def _is_parsed_arguments(frame: Frame, op: ir.Op) -> bool:
    """`vars(args)` or `args.__dict__`."""
    subject = op.receiver if type(op) is ir.Attribute and op.name == "__dict__" else None
    if type(op) is ir.Call and op.arguments and frame.held[op.callee] == External("builtins.vars"):
        subject = op.arguments[0]
    return subject is not None and NAMESPACE in values_of(frame.held[subject])


def _forwarded(flow: SettingsFlow, frame: Frame, key: str, default: Term | None) -> Term | None:
    """What the callers of a function put in its `**kwargs` under a key."""
    if key in signature(frame.code)[0]:
        return None
    slot = Slot(flow.home, (frame.body, key, default))
    details = SlotDetails(f"{frame.code.name}.{key}", "variable", frame.code.line)
    return flow.slot(slot, details, lambda slot: _fill(flow, slot, frame, key, None, default))
