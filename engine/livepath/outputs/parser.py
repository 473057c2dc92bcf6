"""Splits a model's text into reasoning, content and tool calls while it streams, in linear time."""

from livepath.outputs.answer import Event
from livepath.outputs.calls import CallReader
from livepath.outputs.channels import ChannelReader
from livepath.outputs.event_writer import EventWriter, TooManyCalls
from livepath.outputs.reader import NotACall, Reader, Waiting
from livepath.text import AnswerStyle
from livepath.text.markup import CallFormat, ReasoningFormat


class AnswerParser:
    """The tool-call and reasoning parser of one choice. `feed` takes text, and returns events."""

    def __init__(self, style: AnswerStyle, is_structured: bool = False) -> None:
        """A marker inside structured output is part of that output, so there only the start can hold one."""
        self._style = style
        self._is_structured = is_structured
        self._reader = Reader()
        self._events = EventWriter(style.one_call, keeps_space=not style.markers)
        self._channels = ChannelReader(style, is_structured, self._reader, self._events)
        self._steps = self._answer()
        self._is_reasoning = style.starts_in_reasoning
        self.has_enough_calls = False

    @property
    def is_reasoning(self) -> bool:
        return self._is_reasoning or self._channels.is_reasoning

    def feed(self, text: str, last: bool = False) -> list[Event]:
        self._reader.add(text, last)
        next(self._steps, None)
        return self._events.drain()

    def _answer(self) -> Waiting[None]:
        layout = self._style.reasoning
        try:
            if self._style.is_harmony:
                yield from self._channels.read()
            else:
                closers = (yield from self._reasoning(layout)) if layout else ()
                yield from self._content(closers)
        except TooManyCalls:
            self.has_enough_calls = True
        self._events.finish()

    def _reasoning(self, layout: ReasoningFormat) -> Waiting[tuple[str, ...]]:
        """Reads any reasoning, and returns the marker, if there is one, that will close the answer."""
        reader, events = self._reader, self._events
        if not (yield from reader.skip(layout.start)) and not self._is_reasoning:
            return ()
        reader.commit()
        events.start_section()
        self._is_reasoning = True
        yield from reader.until([layout.end], events.add_reasoning)
        self._is_reasoning = False
        events.start_section()
        yield from reader.skip_each(layout.around_answer[:1])
        reader.commit()
        return () if self._is_structured else layout.around_answer[1:]

    def _content(self, closers: tuple[str, ...]) -> Waiting[None]:
        reader, layout = self._reader, self._style.calls
        openers: tuple[str, ...] = ()
        if layout is not None:
            yield from self._leading_calls(layout)
            openers = () if self._is_structured and not self._style.must_call else layout.openers
        self._events.add_content(reader.commit())
        while marker := (yield from reader.until(openers + closers, self._events.add_content)):
            if layout is not None and marker in openers:
                yield from self._calls(layout)
            reader.commit()

    def _leading_calls(self, layout: CallFormat) -> Waiting[None]:
        for opener in layout.openers:
            if (yield from self._reader.skip(opener)):
                self._is_structured = False  # the model chose to call instead
                yield from self._calls(layout)
                return
        if layout.bare and (yield from self._reader.next_is(layout.bare)):
            yield from self._calls(layout, is_bare=True)

    def _calls(self, layout: CallFormat, is_bare: bool = False) -> Waiting[None]:
        try:
            yield from CallReader(layout, self._style.tools, self._reader, self._events).read(is_bare)
        except NotACall:
            self._events.add_content(self._reader.commit())
