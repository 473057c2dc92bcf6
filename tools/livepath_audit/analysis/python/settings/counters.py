"""Fields and globals that are incremented, with the places that read them."""

from __future__ import annotations

from collections import defaultdict

from livepath_audit.analysis.facts import Counter, Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import Held, Value, values_of
from livepath_audit.analysis.python.flow.classes import Class
from livepath_audit.analysis.python.flow.program import Program
from livepath_audit.analysis.python.flow.values import ClassObject, Frame, Instance, ModuleObject, TypeOf
from livepath_audit.analysis.python.modules import Module
from livepath_audit.project.roles import Role

Holder = Class | Module


def find_counters(program: Program) -> list[Counter]:
    frames = [frame for frame in program.frames if frame.stage is not Stage.UNREACHED]
    if all(frame.stage is Stage.PRODUCTION for frame in frames):
        return []  # With no tests, nothing can be read by tests alone.
    counters: dict[str, dict[Holder, Counter]] = defaultdict(dict)
    for frame in frames:
        for read in frame.code.increments if frame.module.role is Role.PRODUCTION else ():
            for holder, name in _incremented(program, frame, frame.code.ops[read.register]):
                line = frame.code.positions.ops[read.register]
                new = Counter(f"{holder.name}.{name}", frame.module.path, line)
                counters[name].setdefault(holder, new).writers.append(frame.place(read.arm))
    for frame in frames:
        _note_reads(frame, counters)
    for value, site in program.reflection.bulk_reads:
        for holder, counter in (each for by_holder in counters.values() for each in by_holder.items()):
            if _may_be(value, holder):
                counter.readers.append(site.place)
    return [counter for by_holder in counters.values() for counter in by_holder.values()]


def _incremented(program: Program, frame: Frame, op: ir.Op) -> list[tuple[Holder, str]]:
    if type(op) is ir.Global:
        is_api = frame.module in program.api_modules and op.name[0] != "_"
        return [] if is_api else [(frame.module, op.name)]
    if type(op) is not ir.Attribute:
        return []
    found: list[tuple[Holder, str]] = []
    for value in values_of(frame.held[op.receiver]):
        if isinstance(value, ModuleObject):
            found.append((value.module, op.name))
        elif (cls := _class_of(value)) and (declarer := cls.declarer(op.name)):
            given_out = op.name[0] != "_" and "published" in declarer.marks
            found += [] if given_out else [(declarer, op.name)]
    return found


def _note_reads(frame: Frame, counters: dict[str, dict[Holder, Counter]]) -> None:
    own = {read.register for read in frame.code.increments}
    for register, op in enumerate(frame.code.ops):
        if type(op) is ir.Attribute or type(op) is ir.Global or type(op) is ir.ImportFrom:
            name = op.name
        elif type(op) is ir.Const and type(op.value) is str:
            name = op.value
        else:
            continue
        for holder, counter in counters[name].items() if name in counters and register not in own else ():
            if type(op) is ir.Attribute:
                reads = _any_may_be(frame.held[op.receiver], holder)
            else:  # A string may be given to `getattr`.
                reads = type(op) is ir.Const or isinstance(holder, Module)
            # A module that imports a counter to write it has not read it yet.
            if reads and not (
                type(op) is ir.ImportFrom and frame.code.kind == "module" and _keeps_name(frame, name)
            ):
                counter.readers.append(frame.place(op.arm))
    for name in frame.code.template_names:
        for counter in counters[name].values() if name in counters else ():
            counter.readers.append(frame.node)


def _keeps_name(frame: Frame, name: str) -> bool:
    return frame.module.unit is not None and name in frame.module.unit.bindings


def _class_of(value: Value) -> Class | None:
    value = value.instance if isinstance(value, TypeOf) else value
    return value.cls if isinstance(value, Instance | ClassObject) else None


def _any_may_be(held: Held, holder: Holder) -> bool:
    values = values_of(held)
    return not values or any(_may_be(value, holder) for value in values)


def _may_be(value: Value, holder: Holder) -> bool:
    if isinstance(holder, Module):
        return isinstance(value, ModuleObject)
    cls = _class_of(value)
    if cls is None:
        return not isinstance(value, ModuleObject) and "visible" in holder.marks
    return holder in cls.mro or cls in holder.mro or any(holder in built.mro for built in cls.built)
