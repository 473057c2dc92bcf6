"""One module's slots and stores, and how a slot finds the assignments and calls of other modules."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from livepath_audit.analysis.facts import SlotKind, Stage
from livepath_audit.analysis.python import stdlib
from livepath_audit.analysis.python.engine.entities import AbstractValue, Codec, Home
from livepath_audit.analysis.python.engine.partition import (
    UNLIMITED,
    PointsToSet,
    gather,
    query,
    rule,
    shared,
)
from livepath_audit.analysis.python.flow.state import Flow, Frame, Program, Site, home_of
from livepath_audit.analysis.python.flow.values import Note
from livepath_audit.analysis.python.places import Body, Place
from livepath_audit.analysis.python.settings.algebra import UNKNOWN, Slot, Term, apply, either

# The partition that knows which words production code spells out.
WORDS = Home("words")
# Under this name, `users_of` has the modules that call a function or build a record.
CALLED = "()"


class Context(NamedTuple):
    """While a small function is read for one call: what each of its registers is there."""

    known: dict[int, Term]
    depth: int


@dataclass(slots=True)
class SlotDetails:
    """The rest of a `facts.Slot`. It holds a line, so it stays in the slot's home."""

    name: str
    kind: SlotKind
    line: int
    default: Term | None = None
    function: Body | None = None


class SettingsFlow(Flow):
    def __init__(self, home: Home, codec: Codec, program: Program) -> None:
        super().__init__(home, codec, program)
        self.terms: dict[Frame, dict[int, Term]] = {}
        self.slots: dict[Slot, SlotDetails] = {}
        # (slot, value, place, stage, whether it is a default left in force). A task may add one twice.
        self.stores: dict[tuple[Slot, Term, Place, int, bool], None] = {}
        self.tests: dict[Place, Term] = {}
        # The branches that are reported even if nothing in them matters to the graph.
        self.listed_branches: list[Place] = []
        # Each counter by holder and name, with the lines and places that write it, and those that read it.
        self.counter_writes: dict[tuple[Any, str, int, Place], None] = {}
        self.counter_reads: dict[tuple[Any, str, Place], None] = {}

    @abstractmethod
    def term(self, frame: Frame, register: int, context: Context | None = None) -> Term:
        """What a register of this module holds."""

    @abstractmethod
    def command_option(self, site: Site) -> tuple[str, Term] | None:
        """The parameter that a call declares an option for, and the option's value."""

    @abstractmethod
    def parameter_option(self, frame: Frame, name: str) -> Term | None:
        """The option that a framework makes of a command's parameter."""

    def test(self, frame: Frame, arm: int, context: Context | None = None) -> Term:
        taken = frame.code.arms[arm]
        term = self.term(frame, taken.test, context)
        return term if taken.truth else apply("not", term)

    def place(self, frame: Frame, arm: int) -> Place:
        """Like `Frame.place`, and makes sure that the branches on the way get their tests."""
        place = frame.place(arm)
        while arm and not frame.outlined and frame.arms[arm] not in self.tests:
            self.tests[frame.arms[arm]] = UNKNOWN
            self.later(self._fill_test, frame, arm)
            arm = frame.code.arms[arm].parent
        return place

    def _fill_test(self, frame: Frame, arm: int) -> None:
        self.tests[frame.arms[arm]] = self.test(frame, arm)

    def place_of(self, site: Site) -> Place:
        return site.origin or self.place(site.frame, site.arm)

    def slot(self, slot: Slot, details: SlotDetails, fill: Callable[[Slot], object]) -> Slot:
        """Declare a slot of this module. A new one is filled later, so that cycles need no care."""
        if slot not in self.slots:
            self.slots[slot] = details
            self.later(fill, slot)
        return slot

    def add_store(
        self, slot: Slot, value: Term, place: Place, stage: int = Stage.PRODUCTION, is_default: bool = False
    ) -> None:
        self.stores[slot, value, place, stage, is_default] = None

    def assign(
        self, slot: Slot, frame: Frame, arm: int, register: int | None, stage: Stage = Stage.PRODUCTION
    ) -> None:
        """Store what a register holds. None stands for a value that is not known."""

        def store() -> None:
            value = UNKNOWN if register is None else self.term(frame, register)
            self.add_store(slot, value, self.place(frame, arm), max(stage, frame.stage))

        if max(stage, frame.stage) < Stage.UNREACHED:
            self.later(store)

    def across(
        self, frame: Frame, values: dict[AbstractValue, Stage], term_of: Callable[[AbstractValue], Term]
    ) -> Term:
        """One term for several values, of which those that only tests supply count only for tests."""
        now = either(gather(term_of, (value for value, stage in values.items() if stage <= frame.stage)))
        later = [value for value, stage in values.items() if frame.stage < stage < Stage.UNREACHED]
        if not later or now is UNKNOWN:
            return now
        in_tests = either(gather(term_of, later))

        def fill(slot: Slot) -> None:
            self.add_store(slot, now, frame.body)
            self.add_store(slot, in_tests, frame.body, Stage.TEST_ONLY)

        details = SlotDetails("a value that tests can change", "variable", frame.code.line)
        return self.slot(Slot(self.home, (frame.body, now, in_tests)), details, fill)


@shared
def notes(flow: Flow, subject: Any, topic: object) -> PointsToSet:
    """What modules have published about a subject. It is complete when the settings phase starts."""
    return PointsToSet(UNLIMITED)


def publish(flow: Flow, subject: Any, topic: object, item: object) -> None:
    flow.into(Note(item), notes(flow, subject, topic))


@query(())
def published(flow: Flow, subject: Any, topic: object) -> tuple[Any, ...]:
    return tuple(note.item for note in notes(flow, subject, topic).values if isinstance(note, Note))


def publish_uses(flow: SettingsFlow) -> None:
    """Tell the owners of what this module assigns or calls, so that their slots can ask for the values."""
    used: list[tuple[Any, Any, Any]]
    used = [(holder or home_of(name), name, writes) for (holder, name), writes in flow.writes.items()]
    used += ((callee, CALLED, calls) for callee, calls in flow.callers.items())
    for subject, name, uses in used:
        if uses[0].stage is not Stage.UNREACHED:
            publish(flow, subject, ("users", name), flow.home)


def users_of(flow: Flow, subject: Any, name: object) -> tuple[Home, ...]:
    """The modules that assign this attribute or key of the subject."""
    return published(flow, subject, ("users", name))


def store_writes(flow: SettingsFlow, slot: Slot, holders: Iterable[Any], name: Any) -> None:
    """Store every assignment to a name of these holders. None stands for an object of any class."""
    for holder in holders:
        _find_writers(flow, holder or home_of(name), holder, name, slot)


@rule
def _find_writers(flow: SettingsFlow, subject: Any, holder: Any, name: Any, slot: Slot) -> None:
    for module in users_of(flow, subject, name):
        _store_own_writes(flow, module, holder, name, slot)


@rule
def _store_own_writes(flow: SettingsFlow, module: Home, holder: Any, name: Any, slot: Slot) -> None:
    for write in flow.writes.get((holder, name), ()):
        flow.assign(slot, *write)


def publish_words(flow: SettingsFlow, kind: str, words: Iterable[object]) -> None:
    if text := "\0".join(sorted({word for word in words if isinstance(word, str)})):
        publish(flow, WORDS, kind, text)


def is_spelt(flow: Flow, kind: str, word: str) -> bool:
    return bool(_is_spelt(flow, WORDS, kind, word))


@query(True)
def _is_spelt(flow: Flow, home: Home, kind: str, word: str) -> bool:
    return word in flow.remember(
        (_is_spelt, kind), lambda: set("\0".join(published(flow, home, kind)).split("\0"))
    )


def closure_of(frame: Frame) -> Body:
    """The function that a frame analyses, which is not its body if the frame is a copy."""
    body = frame.body
    return Body(body.home, body.header, body.outer, None, body.outer.depth if body.outer else 0)


def returns_plainly(frame: Frame) -> bool:
    """Whether a call gives just what the body's `return` statements say."""
    code = frame.code
    is_known = all(
        name in frame.flow.index.known.transparent or name in stdlib.DESCRIPTORS for name in code.decorators
    )
    is_wrapped = frame.body.header.is_generic or (frame.body, "command") in frame.flow.marks
    return is_known and code.yields is None and not (code.is_async or code.is_stub or is_wrapped)


@query(UNKNOWN)
def returned_by(flow: SettingsFlow, function: Body) -> Term:
    frame = flow.frames.get(function)
    if frame is None or not returns_plainly(frame):
        return UNKNOWN

    def fill(slot: Slot) -> None:
        for source in frame.code.returns:
            flow.assign(slot, frame, source.arm, source.register)

    return flow.slot(Slot(flow.home, function), SlotDetails(frame.code.name, "result", frame.code.line), fill)
