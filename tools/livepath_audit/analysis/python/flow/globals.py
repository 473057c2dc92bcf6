"""Importing modules, and the values of their global names."""

from __future__ import annotations

from functools import partial

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import WIDE, PointsToSet, Values, rule, shared
from livepath_audit.analysis.python.flow import functions, native
from livepath_audit.analysis.python.flow.state import Flow, Frame, Site
from livepath_audit.analysis.python.flow.values import (
    DATA,
    TEXT,
    ClassObject,
    External,
    Function,
    ModuleObject,
)
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body, body_of
from livepath_audit.analysis.python.summary import header_of
from livepath_audit.project.roles import Role


def load(flow: Flow, module: Module, site: Site | None = None) -> ModuleObject:
    """Run a module's body, once, and those of the packages around it."""
    nearest: Module | None = module
    while nearest is not None and not nearest.has_file:
        nearest = nearest.parent
    if nearest is not None:
        if site is not None and nearest is not site.frame.module:
            flow.add_edge(site.place, body_of(nearest), site.line, site.doubt)
        # In a large tree, all production modules are run from the start.
        if not (flow.program.is_large and nearest.role is Role.PRODUCTION):
            _run_body(flow, nearest)
    return ModuleObject(module)


@rule
def _run_body(flow: Flow, module: Module) -> None:
    module_frame(flow)


def module_frame(flow: Flow) -> Frame:
    return functions.frame_of(flow, body_of(flow.module))


def script_frames(flow: Flow) -> list[Frame]:
    """Run this module's `if __name__ == "__main__"` blocks."""
    body = module_frame(flow).body
    frames = [functions.frame_of(flow, Body(flow.module, header_of(code))) for code in flow.unit.scripts]
    for frame in frames:
        flow.add_edge(frame.body, body, frame.code.line, stage=Stage.PRODUCTION)
    return frames


def import_module(level: int, dotted: str, site: Site) -> AbstractValue:
    found, rest = site.flow.index.modules.find(site.frame.module, level, dotted)
    if found is None:
        value = UNKNOWN if level else External(dotted)
    elif rest:  # A compiled extension or a generated file.
        load(site.flow, found, site)
        value = External(".".join([found.name, *rest]))
    else:
        return load(site.flow, found, site)
    native.on_import(value, site)
    return value


def execute_import(op: ir.Import | ir.ImportFrom, site: Site) -> Values:
    module = import_module(op.level, op.module, site)
    if type(op) is ir.ImportFrom:
        own = site.frame.module
        is_own = module == ModuleObject(own) and site.frame.code.kind == "module"
        # `from . import _core` in `__init__.py`, with no such file, names a compiled extension.
        is_compiled = is_own and op.name in site.flow.program.native_modules
        member = External(f"{own.name}.{op.name}") if is_compiled else site.flow.load(module, op.name, site)
        native.on_import(member, site)
        return member
    return (
        import_module(0, op.module.partition(".")[0], site) if op.gives_top and "." in op.module else module
    )


def value_of(flow: Flow, module: Module, name: str) -> Values:
    """What a global name of any module holds."""
    if not module.has_file:
        return None
    if module.is_outlined:
        return UNKNOWN
    if module is not flow.home:
        return _certain(flow, module, name, 0) or _variable(flow, module, name)
    unit, held = flow.unit, module_frame(flow).held
    sources = unit.bindings.get(name, [])
    is_constant = len(sources) == 1 and not unit.stars and name not in flow.index.assigned
    if is_constant and sources[0].register < len(held) and (value := held[sources[0].register]) is not None:
        return value
    return _variable(flow, module, name)


def _certain(flow: Flow, module: Module, name: str, depth: int) -> AbstractValue | None:
    """The one value of a name, if the index alone can tell it. Most imports then need no message."""
    index = flow.index
    binding = index.binding(module, name)
    if (
        module.is_outlined
        or not (binding and binding.is_certain)
        or name in index.assigned
        or index.star_sources(module)
    ):
        return None
    if not all(index.is_transparent(module, each) for each in binding.decorators):
        return None
    (reference,) = binding.references
    if reference.function:
        return Function(Body(module, reference.function))
    if reference.kind == "class":
        return ClassObject(index.class_at(module, reference.name))
    if reference.kind != "module":
        return TEXT if reference.kind == "text" else DATA
    source, rest = index.modules.find(module, reference.level, reference.name)
    if source is None:
        return None if reference.level else External(".".join([reference.name, *reference.attributes]))
    if rest:
        return External(".".join([source.name, *rest, *reference.attributes]))
    if not reference.attributes:
        return ModuleObject(source)
    (member,) = reference.attributes
    if child := index.modules.child(source, member):
        return None if index.defines(source, member) else ModuleObject(child)
    return _certain(flow, source, member, depth + 1) if depth < 20 else None


@shared
def _variable(flow: Flow, module: Module, name: str) -> PointsToSet:
    frame, target = module_frame(flow), PointsToSet(WIDE)
    # Later, because wiring one name can ask for the same name again.
    frame.when_run(partial(flow.later, _wire, frame, name, target))
    return target


def _wire(frame: Frame, name: str, target: PointsToSet) -> None:
    flow = frame.flow
    if name in flow.index.outlined_writes:
        flow.into(UNKNOWN, target)
    for source in flow.unit.bindings.get(name, ()):
        op = frame.code.ops[source.register]
        if isinstance(op, ir.Import | ir.ImportFrom) and op.typing_only:
            # Imported for typing only, yet used: the module must be loading it lazily.
            flow.into(execute_import(op, frame.site_at(frame.code.positions.ops[source.register])), target)
        else:
            flow.into(frame.held[source.register], target)
    if starred := flow.index.star_source(frame.module, name):
        site = frame.site_at(1)
        flow.into(flow.load(load(flow, starred, site), name, site), target)


def assign(flow: Flow, module: Module, name: str, value: Values) -> None:
    if module.has_file and not module.is_outlined and name in flow.index.assigned:
        flow.into(value, _variable(flow, module, name))
    else:
        flow.escape(value)
