"""Production roots: declared scripts, `__main__`, explicit entries and the public API."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN
from livepath_audit.analysis.python.engine.partition import Values, rule
from livepath_audit.analysis.python.flow import attributes, escapes, loading
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.state import PROGRAM, Flow, Site, mark
from livepath_audit.analysis.python.flow.values import ModuleObject
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.index import Index, Meaning
from livepath_audit.analysis.python.ir import Unit
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body, Junction, body_of
from livepath_audit.analysis.python.roots import api
from livepath_audit.project.manifests.python import entry_points
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.python.parsing import parse_tree


class Start(NamedTuple):
    module: Module
    # A dotted name within the module, or "" for the module itself.
    attribute: str
    kind: str


def discover(index: Index, project: Project, skipped: list[tuple[str, str]]) -> list[Start]:
    found, modules = [], index.modules
    for entry in entry_points(project, skipped, lambda path, data: parse_tree(data)[0]):
        folder = modules.root
        for part in entry.manifest.split("/")[:-1]:
            folder = folder.children.get(part, folder)
        beside = Module(f"{folder.stem}/_".lstrip("/"), folder, Role.PRODUCTION)
        beside.inside_package = folder.is_package or folder.inside_package
        if module := modules.find_file(beside, 0, entry.module):
            found.append(Start(module, entry.attribute, "script" if entry.is_script else "entry-point"))
    declared = any(start.kind == "script" for start in found)
    for path, module in modules.by_path.items():
        assert module.summary is not None
        runs = path.rpartition("/")[2] == "__main__.py" or (module.summary.has_scripts and not declared)
        if runs and module.role is Role.PRODUCTION:
            found.append(Start(module, "", "main"))
    return found


def find_entry(index: Index, spec: str) -> Start | None:
    """What an `entry` setting names, if it is Python."""
    target, _, attribute = spec.partition("::") if "::" in spec else spec.partition(":")
    module, rest = index.modules.by_path.get(target), list[str]()
    if module is None:
        beside = Module("_", index.modules.root, Role.TEST)
        beside.inside_package = index.modules.root.is_package
        module, rest = index.modules.find(beside, 0, target)
    attribute = ".".join(filter(None, [*rest, *attribute.replace("::", ".").split(".")]))
    if module is None or not module.has_file or (attribute and not _meanings(index, module, attribute)):
        return None
    return Start(module, attribute, "entry")


def _meanings(index: Index, module: Module, attribute: str) -> list[Meaning]:
    first, *rest = attribute.split(".")
    found = index.member(module, first)
    for name in rest:
        definers = [each.definer(name) for each in found if isinstance(each, Class)]
        found = [None] if None in found else []
        found += (each for definer in definers if definer for each in index.class_member(definer, name))
    return found


def add_roots(flow: Flow, starts: list[Start]) -> None:
    """Tell each module what is wanted of it. This runs in a partition of its own, in every run."""
    for module, attribute, kind in starts:
        _start(flow, module, attribute, kind)
        if kind == "entry-point":
            flow.into(ModuleObject(module), loading.modules_that(flow, PROGRAM, "are entry points"))
    for module in api.public_modules(flow.index):
        _make_public(flow, module)


@rule
def _make_public(flow: Flow, module: Module) -> None:
    names = api.exported_names(flow.index, module)
    for name in names:
        api.mark_public(flow, flow.index.member(module, name))
    if flow.program.project.library and names:
        mark(flow, module, "api")
        _offer(flow, names, "api")


def launcher_of(module: Module) -> Junction:
    """Stands for whatever imports the module and takes a name from it."""
    return Junction(module, "launcher")


def _launch(flow: Flow) -> Site:
    frame, launcher = globals_.module_frame(flow), launcher_of(flow.module)
    flow.add_root(launcher, "launcher")
    flow.add_edge(launcher, frame.body, 1)
    return Site(flow, frame, 0, 1, origin=launcher)


def _value(attribute: str, site: Site) -> Values:
    found: Values = ModuleObject(site.frame.module)
    for name in attribute.split("."):
        found = attributes.load_all(found, name, site)
    return found


def _offer(flow: Flow, names: list[str], kind: str) -> None:
    def offer(site: Site) -> None:
        for name in names:
            for function in api.functions_of(flow.index, flow.index.member(flow.module, name)):
                flow.add_root(function, kind)
            api.publish(flow, _value(name, site), site.place)

    site = _launch(flow)
    site.frame.when_run(partial(offer, site))


@rule
def _start(flow: Flow, module: Module, attribute: str, kind: str) -> None:
    if attribute:
        site = _launch(flow)
        site.frame.when_run(partial(_start_at, attribute, kind, site))
        return
    frames = [] if kind == "entry-point" else globals_.script_frames(flow)
    for body in [frame.body for frame in frames] or [body_of(module)]:
        flow.add_root(body, kind)
    # The host of a plug-in looks up what it wants.
    if kind == "entry-point" or (kind == "entry" and not frames and not _calls_own_code(flow.unit)):
        _offer(flow, api.exported_names(flow.index, module), kind)


def _start_at(attribute: str, kind: str, site: Site) -> None:
    flow, meanings = site.flow, _meanings(site.flow.index, site.frame.module, attribute)
    offered = [each for each in meanings if kind != "script" or isinstance(each, Body)]
    functions = list(api.functions_of(flow.index, offered))
    for body in functions or [site.frame.body]:
        flow.add_root(body, kind)
        if owner := flow.index.owner(body):
            escapes.build_from_outside(flow, owner, site.place, 1, "", "api")
    value = _value(attribute, site)
    if kind == "script":
        site.keywords = [
            ("argv", UNKNOWN),
            ("args", UNKNOWN),
        ]  # By convention they stand for the command line.
        flow.call(value, site)
    else:
        api.publish(flow, value, site.place, follow=kind != "entry")
        if kind == "entry-point":
            flow.escape(value)


def _calls_own_code(unit: Unit) -> bool:
    """Whether a file is a script with no `__main__` test, rather than a set of definitions."""
    body = unit.body
    kept = {source.register for sources in unit.bindings.values() for source in sources}
    kept |= {op.decorator for op in body.find(ir.Decorate)} | {op.value for op in body.find(ir.Typed)}
    own = (ir.MakeFunction, ir.Decorate, ir.ImportFrom)
    return any(
        type(op) is ir.Call and at not in kept and not op.method and type(body.ops[op.callee]) in own
        for at, op in enumerate(body.ops)
    )
