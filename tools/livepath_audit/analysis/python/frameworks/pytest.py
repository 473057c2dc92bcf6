"""pytest: its tests and their fixtures. The same rules find the tests of unittest, and benchmarks."""

from __future__ import annotations

from collections.abc import Iterable

from livepath_audit.analysis.python.engine.entities import UNKNOWN
from livepath_audit.analysis.python.engine.partition import PointsToSet, Values, shared
from livepath_audit.analysis.python.flow import classes, escapes, functions, handoff
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.state import Flow, Frame, Handler, Site
from livepath_audit.analysis.python.flow.values import ClassObject, Function
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.ir import Code
from livepath_audit.analysis.python.library import Library, words
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body, Junction
from livepath_audit.analysis.python.summary import decorator_keywords, header_of
from livepath_audit.project.roles import Role

_RUN_BY_NAME = (
    "test",
    "pytest_",
    "setup",
    "setUp",
    "teardown",
    "tearDown",
    "asyncSetUp",
    "asyncTearDown",
    "load_tests",
)
_BENCHMARKS = ("bench", "time_", "track_", "peakmem_", "mem_")


class Pytest(Framework):
    library = Library(
        trusted_packages=words("pytest"),
        certain_hooks=words("collect"),
        transparent=words("fixture"),
        harmless=words("raises warns"),
    )

    def function(self, dotted: str) -> Handler | None:
        return _mark if ".mark." in dotted else None

    def run_tests(self, body: Frame) -> None:
        _run_tests(body.flow, body)


def _mark(site: Site) -> Values:
    return site.arg(0) if site.decorating else handoff.leave(site, trusted=True)


def _run_tests(flow: Flow, body: Frame) -> None:
    role = flow.module.role
    prefixes = _RUN_BY_NAME + (_BENCHMARKS if role is Role.SUPPORT else ())
    for code in body.code.functions:
        if "fixture" in code.decorators:
            is_run = decorator_keywords(code, body.code).get("autouse")
        else:
            is_run = code.name.rpartition(".")[2].startswith(prefixes)
        if is_run and (frame := _run(flow, code)):
            flow.add_root(frame.body, role.value, role)
    _request(body, body.code.strings if "usefixtures" in body.code.callee_names() else ())


def _run(flow: Flow, code: Code) -> Frame | None:
    body = Body(flow.module, header_of(code)) if flow.module.is_outlined else flow.closures.get(code)
    if body is None:
        return None
    frame = functions.frame_of(flow, body)
    if flow.first_time(_run, body, None):
        frame.opened = flow.stage
        flow.later(_call_as_runner, frame)
    return frame


def _call_as_runner(frame: Frame) -> None:
    flow, code, body = frame.flow, frame.code, frame.body

    def build(reference: ClassObject) -> None:
        escapes.build_from_outside(flow, reference.cls, body, code.line, "", "test")

    def enter_wrapper(wrapper: Function) -> None:
        if (wrapper.body.home, wrapper.body.header) != (body.home, body.header):
            escapes.enter(flow, wrapper, body, code.line, "")

    functions.use_defaults(frame)
    if cls := flow.index.owner(body):
        build(ClassObject(cls))
        flow.each_of(classes.descendants(flow, cls), ClassObject, build)
    elif code.decorators:  # A decorator of the project's own wraps the test.
        flow.each_of(globals_.value_of(flow, frame.module, code.name), Function, enter_wrapper)
    for param, target in zip(code.params, frame.params, strict=True):
        for provided in _request(frame, (param.name,)) or [UNKNOWN]:
            flow.into(provided, target)
    _request(frame, code.strings if "getfixturevalue" in code.callee_names() else ())


def _request(user: Frame, names: Iterable[str]) -> list[Values]:
    """Run the nearest fixtures with these names, and return what they provide."""
    flow, found = user.flow, list[Values]()
    for name in names:
        others = [
            each for each in flow.index.fixtures_named(name) if each != (user.module, user.body.header.key)
        ]
        nearest = max((_nearness(module, user.module) for module, _ in others), default=0)
        for module, key in others:
            if _nearness(module, user.module) == nearest:
                flow.add_edge(user.body, Junction(module, ("fixture", key)), user.code.line)
                found.append(provided := _fixture(flow, module, key))
                flow.each(provided, lambda _: None)  # It runs even if nothing takes its value.
    return found


@shared
def _fixture(flow: Flow, module: Module, key: str) -> Values:
    provided = PointsToSet()

    def run() -> None:
        if frame := _run(flow, flow.codes[key][0]):
            flow.add_edge(Junction(module, ("fixture", key)), frame.body, 0)
        flow.into(functions.yielded(flow, frame.result) if frame else UNKNOWN, provided)

    globals_.module_frame(flow).when_run(run)
    return provided


def _nearness(provider: Module, user: Module) -> int:
    if provider is user:
        return 10_000
    folder, _, name = provider.path.rpartition("/")
    return 1 + len(folder) if name == "conftest.py" and user.path.startswith(folder) else 0
