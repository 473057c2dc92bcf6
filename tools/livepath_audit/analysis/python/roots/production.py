"""Production roots: what happens at each start that was found, and the public API of a library."""

from __future__ import annotations

from functools import partial

from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import Values, rule
from livepath_audit.analysis.python.flow import attributes, escapes, handoff, loading
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.state import PROGRAM, Flow, Site, mark
from livepath_audit.analysis.python.flow.values import ClassObject, ModuleObject
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body, Junction, body_of
from livepath_audit.analysis.python.roots import api
from livepath_audit.analysis.python.roots.discovery import meanings_of
from livepath_audit.analysis.python.starts import Start


def add_roots(flow: Flow, starts: list[Start]) -> None:
    """Tell each module what is wanted of it. This runs in a partition of its own, in every run."""
    for module, attribute, kind, _, doubt in starts:
        if kind in ("server", "framework"):
            _load(flow, module, attribute, kind, doubt)
        elif kind == "guess":
            _may_load(flow, module, attribute, doubt)
        elif doubt:
            _may_run(flow, module, doubt)
        else:
            _start(flow, module, attribute, kind, bool(module.summary and module.summary.acts_on_import))
        if kind == "entry-point":
            flow.into(ModuleObject(module), loading.modules_that(flow, PROGRAM, "are entry points"))
    for module in api.public_modules(flow.index):
        _make_public(flow, module)


@rule
def _make_public(flow: Flow, module: Module) -> None:
    names = api.exported_names(flow.index, module)
    for name in names:
        api.mark_public(flow, flow.index.member(module, name))
    if flow.program.project.is_library(module.path) and names:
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
def _load(flow: Flow, module: Module, attribute: str, kind: str, doubt: str) -> None:
    """A server or a framework imports the module, and calls or builds what it finds under the name."""
    frame, launcher = globals_.module_frame(flow), launcher_of(module)
    flow.add_root(launcher if doubt else frame.body, kind)
    flow.add_edge(launcher, frame.body, 1, doubt)
    site = Site(flow, frame, 0, 1, origin=frame.body)

    def use(value: AbstractValue) -> None:
        handoff.hand_over(value, site, trusted=True, foreign=True)
        # A plain class, such as a middleware or a password validator, is there only for the framework.
        if isinstance(value, ClassObject) and not value.cls.is_frameworks:
            for name, definer in value.cls.all_members().items():
                is_known = name in flow.index.known.plugin_methods
                if name[0] != "_":
                    escapes.hook(
                        flow, definer, name, frame.body, "" if is_known else "a framework may call it"
                    )

    if attribute and module.is_outlined:
        methods = api.functions_of(flow.index, meanings_of(flow.index, module, attribute))
        flow.reach(methods, frame.body, 1, "a framework may call it")
    if attribute:
        frame.when_run(lambda: flow.each(_value(attribute, site), use))


@rule
def _may_load(flow: Flow, module: Module, attribute: str, doubt: str) -> None:
    frame, launcher = globals_.module_frame(flow), Junction(module, ("guess", attribute))
    flow.add_root(launcher, "guess")
    flow.add_edge(launcher, frame.body, 1, doubt)
    site = Site(flow, frame, 0, 1, doubt=doubt, origin=launcher)
    use = partial(handoff.hand_over, site=site, trusted=False, foreign=True)
    if module.is_outlined:
        flow.reach(
            api.functions_of(flow.index, meanings_of(flow.index, module, attribute)), launcher, 1, doubt
        )
    frame.when_run(lambda: flow.each(_value(attribute, site), use))


@rule
def _may_run(flow: Flow, module: Module, doubt: str) -> None:
    flow.add_root(launcher := launcher_of(module), "main")
    for body in [frame.body for frame in globals_.script_frames(flow)] or [body_of(module)]:
        flow.add_edge(launcher, body, 1, doubt)


@rule
def _start(flow: Flow, module: Module, attribute: str, kind: str, is_script: bool) -> None:
    if attribute:
        site = _launch(flow)
        site.frame.when_run(partial(_start_at, attribute, kind, site))
        return
    frames = [] if kind in ("entry-point", "notebook") else globals_.script_frames(flow)
    for body in [frame.body for frame in frames] or [body_of(module)]:
        flow.add_root(body, kind)
    # The host of a plug-in looks up what it wants.
    if kind == "entry-point" or (kind == "entry" and not frames and not is_script):
        _offer(flow, api.exported_names(flow.index, module), kind)


def _start_at(attribute: str, kind: str, site: Site) -> None:
    flow, meanings = site.flow, meanings_of(site.flow.index, site.frame.module, attribute)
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
