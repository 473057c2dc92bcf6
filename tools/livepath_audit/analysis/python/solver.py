"""The partition of one module, with all the layers of the analysis put together, and its timetable."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TypeVar

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python.engine.entities import AbstractValue, Codec, Home
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import (
    attributes,
    calls,
    classes,
    escapes,
    externals,
    functions,
    handoff,
    interpreter,
    loading,
    outline,
    reflection,
)
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.state import Frame, Phase, Program, Site, Sweep, phase_at, start_of
from livepath_audit.analysis.python.flow.values import External, Listed
from livepath_audit.analysis.python.frameworks import FRAMEWORKS
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.roots.testing import add_test_roots
from livepath_audit.analysis.python.settings import counters, expressions, options
from livepath_audit.analysis.python.settings.algebra import Term
from livepath_audit.analysis.python.settings.state import Context, SettingsFlow, publish_uses
from livepath_audit.project.roles import Role

T = TypeVar("T")
# Production goes first, so that a callee which only a test supplies is known for what it is.
_STAGES = (Stage.PRODUCTION, Stage.TEST_ONLY, *[Stage.UNREACHED] * (len(Phase) - 2))


class Solver(SettingsFlow):
    def __init__(self, home: Home, codec: Codec, program: Program) -> None:
        super().__init__(home, codec, program)
        # The unreached frames that were started in the last sweep.
        self._fresh: list[Frame] = []
        if isinstance(home, Module) and home.has_file:
            if home.role is not Role.PRODUCTION:
                self.timers[start_of(Phase.TESTS)] = [partial(add_test_roots, self)]
            self.timers[start_of(Phase.UNREACHED_BODIES)] = [self._run_the_rest]
            self.timers[start_of(Phase.UNBUILT_CLASSES)] = [self._build_the_rest]
            self.timers[start_of(Phase.PUBLISHING)] = [self._publish]
            self.timers[start_of(Phase.SETTINGS)] = [self._export_settings]

    def step(self, time: int, batches: Iterable[tuple[int, bytes]]) -> None:
        self.stage, self.index.reads.keys = _STAGES[phase_at(time)], self.reads
        super().step(time, batches)
        # What is still unresolved when everything has come to rest is treated as unknown.
        if self.decorations:
            self.at_sweep(Sweep.DECORATIONS, self._give_up_decorations)
        if self.unresolved:
            self.at_sweep(Sweep.CALLS, self._give_up_calls)

    def _give_up_decorations(self) -> None:
        calls.give_up_decorations(self)

    def _give_up_calls(self) -> None:
        calls.give_up_calls(self)

    def _run_the_rest(self) -> None:
        """Analyse what nothing reaches too: its guards and calls are reported all the same."""
        globals_.script_frames(self)
        self.at_sweep(Sweep.BODIES, self._start_unreached)

    def _start_unreached(self) -> None:
        for frame in self._fresh:
            if (frame.body, "called") not in self.marks:
                functions.pass_unknown(frame)
        analysed = {frame.code for frame in self.frames.values()}
        unreached = [body for code, body in self.closures.items() if code not in analysed]
        self._fresh = [functions.frame_of(self, body) for body in unreached]

    def _build_the_rest(self) -> None:
        for key in self.definitions:
            classes.build(self, self.index.class_at(self.module, key))

    def _publish(self) -> None:
        calls.add_refusals(self)
        publish_uses(self)
        options.publish_options(self)
        counters.publish_counters(self)

    def _export_settings(self) -> None:
        expressions.export(self)
        counters.find_readers(self)

    def run(self, frame: Frame) -> None:
        is_module = frame.code.kind == "module"
        if is_module and frame.module.parent:
            globals_.load(self, frame.module.parent, frame.site_at(1))
        (outline if frame.outlined else interpreter).run(frame)
        reflection.mention_strings(frame)
        loading.use_literal_templates(frame)
        waiting, frame.after_run = frame.after_run or (), None
        for task in waiting:
            task()
        for hook in ("__getattr__", "__dir__") if is_module else ():
            if self.index.defines(frame.module, hook):
                escapes.call_implicitly(
                    self, frame.body, hook, False, globals_.value_of(self, frame.module, hook)
                )
        if self.stage is Stage.UNREACHED:
            self.at_sweep(Sweep.BODIES, self._start_unreached)

    def on_escape(self, value: AbstractValue) -> None:
        escapes.escape(self, value)

    def on_overflow(self, value: AbstractValue) -> None:
        escapes.overflow(self, value)

    def on_build(self, cls: Class) -> None:
        handoff.on_build(self, cls)

    def on_open(self, frame: Frame) -> None:
        for framework in FRAMEWORKS:
            framework.inject(frame)

    def on_listed(self, member: Listed) -> None:
        reflection.use_listed(self, member)

    def call(self, callee: Values, site: Site) -> Values:
        return calls.call(callee, site)

    def call_external(self, callee: External, site: Site) -> Values:
        return externals.call(callee, site, lambda name: _first(each.function(name) for each in FRAMEWORKS))

    def call_unknown(self, site: Site) -> Values:
        name = site.call.method if site.call else None
        modelled = _first(each.method(name, site) for each in FRAMEWORKS) if name else None
        return externals.call_unknown(site) if modelled is None else modelled

    def call_method(self, receiver: AbstractValue, name: str, site: Site) -> Values:
        return attributes.call_method(receiver, name, site)

    def load(self, receiver: AbstractValue, name: str, site: Site) -> Values:
        return attributes.load(receiver, name, site)

    def store(
        self, target: AbstractValue, name: str, value: Values, site: Site, register: int | None
    ) -> None:
        attributes.store(target, name, value, site, register)

    def framework_attribute(self, receiver: AbstractValue, name: str, site: Site) -> Values:
        return _first(each.attribute(receiver, name, site) for each in FRAMEWORKS)

    def registers_commands(self) -> bool:
        return any(each.makes_commands(self.unit) for each in FRAMEWORKS)

    def command_option(self, site: Site) -> tuple[str, Term] | None:
        return _first(each.command_option(self, site) for each in FRAMEWORKS)

    def parameter_option(self, frame: Frame, name: str) -> Term | None:
        return _first(each.parameter_option(self, frame, name) for each in FRAMEWORKS)

    def term(self, frame: Frame, register: int, context: Context | None = None) -> Term:
        return expressions.term(self, frame, register, context)


def _first(answers: Iterable[T | None]) -> T | None:
    return next((answer for answer in answers if answer is not None), None)
