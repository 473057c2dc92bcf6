"""Fields and globals that are incremented, with the places that read them."""

from __future__ import annotations

from typing import TypeAlias

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import gather, query, values_of
from livepath_audit.analysis.python.flow import classes
from livepath_audit.analysis.python.flow.state import Frame, Site, home_of, marked
from livepath_audit.analysis.python.flow.values import ClassObject, Instance, ModuleObject, TypeOf
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.settings.state import WORDS, SettingsFlow, publish, published
from livepath_audit.project.roles import Role

Holder: TypeAlias = Class | Module


def _reached(flow: SettingsFlow) -> list[Frame]:
    """With no tests, nothing can be read by tests alone, so nothing is looked for."""
    frames = flow.frames.values() if flow.program.has_tests else ()
    return [frame for frame in frames if frame.stage is not Stage.UNREACHED]


def publish_counters(flow: SettingsFlow) -> None:
    for frame in _reached(flow) if flow.module.role is Role.PRODUCTION else ():
        for read in frame.code.increments:
            flow.later(_note_increment, flow, frame, read)


def _note_increment(flow: SettingsFlow, frame: Frame, read: ir.Source) -> None:
    op = frame.code.ops[read.register]
    if type(op) is ir.Global:
        is_api = (frame.module, "api") in flow.marks and op.name[0] != "_"
        holders: list[Holder | None] = [None if is_api or flow.program.is_large else frame.module]
    elif type(op) is ir.Attribute and op.name not in flow.index.outlined_uses:
        holders = gather(lambda value: _holder(flow, value, op.name), values_of(frame.held[op.receiver]))
    else:
        return
    for holder in filter(None, holders):
        flow.counter_writes[
            holder, op.name, frame.code.positions.ops[read.register], frame.place(read.arm)
        ] = None
        publish(flow, home_of(op.name), ("counters", op.name), holder)
        publish(flow, WORDS, "counters", (holder, op.name))


def _holder(flow: SettingsFlow, value: AbstractValue, name: str) -> Holder | None:
    if isinstance(value, ModuleObject):
        return value.module
    declarer = cls.declarer(name) if (cls := _class_of(value)) else None
    is_given_out = declarer and name[0] != "_" and marked(flow, declarer, "published") is not None
    return None if is_given_out else declarer


def find_readers(flow: SettingsFlow) -> None:
    counter_names = flow.index.counter_names
    for frame in _reached(flow):
        increments = {read.register for read in frame.code.increments}
        for register, op in enumerate(frame.code.ops):
            name = op.value if type(op) is ir.Const else op.name if type(op) in _NAMED else None  # type: ignore[union-attr]
            if type(name) is str and name in counter_names and register not in increments:
                flow.later(_note_read, flow, frame, op, name)
        for name in frame.code.template_names:
            if name in counter_names:
                flow.later(_note_read, flow, frame, ir.Const(0, name), name)
    for value, site in flow.bulk_reads if flow.program.has_tests else ():
        flow.later(_note_bulk_read, flow, value, site)


_NAMED = (ir.Attribute, ir.Global, ir.ImportFrom)


def _note_read(flow: SettingsFlow, frame: Frame, op: ir.Op, name: str) -> None:
    if type(op) is ir.ImportFrom and frame.code.kind == "module" and name in flow.unit.bindings:
        return  # A module that imports a counter to write it has not read it yet.
    for holder in published(flow, home_of(name), ("counters", name)):
        if type(op) is ir.Attribute:
            values = values_of(frame.held[op.receiver])
            reads = not values or any(_may_be(flow, value, holder) for value in values)
        else:  # A string may be given to `getattr`.
            reads = type(op) is ir.Const or isinstance(holder, Module)
        if reads:
            flow.counter_reads[holder, name, flow.place(frame, op.arm)] = None


def _note_bulk_read(flow: SettingsFlow, value: AbstractValue, site: Site) -> None:
    counters = published(flow, WORDS, "counters")
    for counter, reads in zip(
        counters, gather(lambda each: _may_be(flow, value, each[0]), counters), strict=True
    ):
        if reads:
            flow.counter_reads[counter[0], counter[1], flow.place_of(site)] = None


def _class_of(value: AbstractValue) -> Class | None:
    value = value.instance if isinstance(value, TypeOf) else value
    return value.cls if isinstance(value, Instance | ClassObject) else None


def _may_be(flow: SettingsFlow, value: AbstractValue, holder: Holder) -> bool:
    if isinstance(holder, Module) or isinstance(value, ModuleObject):
        return isinstance(holder, Module) and isinstance(value, ModuleObject)
    if (cls := _class_of(value)) is None:
        return marked(flow, holder, "visible") is not None
    return (
        holder in cls.mro or cls in holder.mro or any(holder in each.mro for each in _built_below(flow, cls))
    )


@query(())
def _built_below(flow: SettingsFlow, cls: Class) -> tuple[Class, ...]:
    return tuple(each.cls for each in classes.built_instances(flow, cls).values if isinstance(each, Instance))
