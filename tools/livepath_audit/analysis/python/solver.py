"""The partition of one module, with all the layers of the analysis put together, and its timetable."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import rows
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
from livepath_audit.analysis.python.flow.values import TEXT, External
from livepath_audit.analysis.python.frameworks import FRAMEWORKS
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.modules import Module, checksums
from livepath_audit.analysis.python.roots.testing import add_test_roots
from livepath_audit.analysis.python.settings import counters, expressions, options
from livepath_audit.analysis.python.settings.algebra import Term
from livepath_audit.analysis.python.settings.state import SettingsFlow, publish_uses
from livepath_audit.project.roles import Role

T = TypeVar("T")
# Production goes first, so that a callee which only a test supplies is known for what it is.
_STAGES = (Stage.PRODUCTION, Stage.TEST_ONLY, *[Stage.UNREACHED] * (len(Phase) - 2))


class Solver(SettingsFlow):
    # The ways from the lower layers to the higher ones. `Flow` says what each does.
    on_escape = escapes.escape
    on_overflow = escapes.overflow
    on_listed = reflection.use_listed
    reach = outline.reach
    term = expressions.term
    call = staticmethod(calls.call)
    call_method = staticmethod(attributes.call_method)
    load = staticmethod(attributes.load)
    store = staticmethod(attributes.store)
    _give_up_decorations = calls.give_up_decorations
    _give_up_calls = calls.give_up_calls

    def __init__(self, home: Home, codec: Codec, program: Program) -> None:
        super().__init__(home, codec, program)
        # The unreached frames that were started in the last sweep.
        self._fresh: list[Frame] = []
        self._writer = rows.Writer(self)
        # The keys of the index that it has read. An outlined module keeps just their checksums.
        self._reads: set[str] = set()
        self._checksums = checksums(())
        if program.is_large:  # So much is unknown there that large sets gain little.
            self.deep_debt = 0
        if not (isinstance(home, Module) and home.has_file):
            return
        first = Phase.PRODUCTION if home.role is Role.PRODUCTION else Phase.TESTS
        # An outlined module starts a round late, when the roots reach it, so that it is loaded only once.
        self._at(first, self._start, delay=home.is_outlined)
        if first is Phase.TESTS:
            self._at(first, partial(add_test_roots, self), delay=home.is_outlined)
        if not home.is_outlined:
            self._at(Phase.UNREACHED_BODIES, self._run_the_rest)
            self._at(Phase.UNBUILT_CLASSES, self._build_the_rest)
            self._at(Phase.PUBLISHING, self._publish)
            self._at(Phase.SETTINGS, self._export_settings)

    def _at(self, phase: Phase, task: Callable[[], object], delay: int = 0) -> None:
        self.timers.setdefault(start_of(phase) + delay, []).append(task)

    def _start(self) -> None:
        """Outlined code may import any module, and build a subclass of a class that it extends."""
        if self.program.is_large:
            globals_.module_frame(self)
            for cls in (self.index.class_at(self.module, key) for key in self.definitions):
                if cls.has_outlined_subclasses and not self.module.is_outlined:
                    escapes.construct_outside(self, cls, "outside")

    def _outline(self) -> None:
        frames = outline.Outline(self).frames.values()
        self._writer.write_nodes()
        if self.stage is Stage.PRODUCTION and "environ" in self.unit.used_attributes:
            options.publish_keys(self, frames)
        for frame in frames:  # So that a frame which is still in use keeps no other alive.
            frame.outer, frame.sites = None, {}
        self._at(Phase.PUBLISHING, self._publish)

    def step(self, time: int, batches: Iterable[tuple[int, bytes]]) -> None:
        self.stage, self.index.reads.keys = _STAGES[phase_at(time)], self._reads
        super().step(time, batches)
        if isinstance(self.home, Module) and self.home.is_outlined:
            self._shrink()
        # What is still unresolved when everything has come to rest is treated as unknown.
        if self.decorations:
            self.at_sweep(Sweep.DECORATIONS, self._give_up_decorations)
        if self.unresolved:
            self.at_sweep(Sweep.CALLS, self._give_up_calls)

    def _shrink(self) -> None:
        """Let go of what can be packed or loaded again. Outlined modules together would fill the memory."""
        for loaded in ("unit", "codes", "definitions"):
            vars(self).pop(loaded, None)
        self._writer.write_edges()
        self._checksums += checksums(self._reads)
        self._reads.clear()

    def finish(self) -> tuple[bytes, bytes]:
        """Its rows, and the checksums of the keys that it read. It cannot be used afterwards."""
        self.index.reads.keys = self._reads
        result = self._writer.pack(), (self._checksums + checksums(self._reads)).tobytes()
        vars(self).clear()  # It is full of cycles, and the garbage collector is off.
        return result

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
        for frame in self.frames.values():
            calls.add_refusals(frame)
        publish_uses(self)
        options.publish_options(self)
        counters.publish_counters(self)

    def _export_settings(self) -> None:
        expressions.export(self)
        counters.find_readers(self)

    def run(self, frame: Frame) -> None:
        if frame.outlined:
            return self._outline()
        is_module = frame.code.kind == "module"
        if is_module and frame.module.parent:
            globals_.load(self, frame.module.parent, frame.site_at(1))
        interpreter.run(frame)
        reflection.mention_strings(frame)
        loading.use_literal_templates(frame)
        waiting, frame.after_run = frame.after_run or (), None
        for task in waiting:
            task()
        for hook in ("__getattr__", "__dir__") if is_module else ():
            if self.index.defines(frame.module, hook):
                site = frame.site_at(1, f"Python may call {hook}").derive(TEXT)
                self.call(globals_.value_of(self, frame.module, hook), site)
        if self.stage is Stage.UNREACHED:
            self.at_sweep(Sweep.BODIES, self._start_unreached)

    def on_build(self, cls: Class) -> None:
        handoff.on_build(self, cls)
        for ancestor in cls.mro if cls.is_frameworks else ():
            reflection.offer_by_name(self, ancestor)

    def on_open(self, frame: Frame) -> None:
        for framework in FRAMEWORKS:
            framework.inject(frame)

    def call_external(self, callee: External, site: Site) -> Values:
        return externals.call(callee, site, lambda name: _first(each.function(name) for each in FRAMEWORKS))

    def call_unknown(self, site: Site) -> Values:
        name = site.method
        modelled = _first(each.method(name, site) for each in FRAMEWORKS) if name else None
        return externals.call_unknown(site) if modelled is None else modelled

    def framework_attribute(self, receiver: AbstractValue, name: str, site: Site) -> Values:
        return _first(each.attribute(receiver, name, site) for each in FRAMEWORKS)

    def registers_commands(self) -> bool:
        return any(each.makes_commands(self.unit) for each in FRAMEWORKS)

    def command_option(self, site: Site) -> tuple[str, Term] | None:
        return _first(each.command_option(self, site) for each in FRAMEWORKS)

    def parameter_option(self, frame: Frame, name: str) -> Term | None:
        return _first(each.parameter_option(self, frame, name) for each in FRAMEWORKS)


def _first(answers: Iterable[T | None]) -> T | None:
    return next((answer for answer in answers if answer is not None), None)
