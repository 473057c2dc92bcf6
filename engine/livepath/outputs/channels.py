"""Reads an answer in Harmony, where each message's header says if it is reasoning, content or a call."""

import re

from livepath.outputs.calls import CallReader
from livepath.outputs.event_writer import EventWriter
from livepath.outputs.reader import Reader, Sink, Waiting
from livepath.text import AnswerStyle, harmony

_HEADER_STARTS = (harmony.START, harmony.CHANNEL, harmony.CONSTRAIN, harmony.MESSAGE, harmony.RECIPIENT)
_CHANNEL = re.compile(rf"{re.escape(harmony.CHANNEL)}\s*(analysis|commentary|final)?")
_RECIPIENT = re.compile(rf"\b{harmony.RECIPIENT}([^\s<]+)")


class ChannelReader:
    def __init__(self, style: AnswerStyle, is_structured: bool, reader: Reader, events: EventWriter) -> None:
        self._style = style
        self._is_structured = is_structured
        self._reader = reader
        self._events = events
        self._used_sinks: set[Sink] = set()
        self.is_reasoning = False

    def read(self) -> Waiting[None]:
        reader = self._reader
        has_header = yield from self._header_is_next()
        while has_header or (yield from reader.peek()):
            end = yield from self._message() if has_header else self._headless_text()
            reader.commit()
            has_header = end == harmony.START or (yield from self._header_is_next())

    def _header_is_next(self) -> Waiting[bool]:
        for marker in _HEADER_STARTS:
            if (yield from self._reader.next_is(marker)):
                return True
        return False

    def _headless_text(self) -> Waiting[str | None]:
        """Text that lacks a header is content."""
        self._events.add_content(self._reader.commit())
        self._used_sinks.add(self._events.add_content)
        return (yield from self._reader.until(harmony.BODY_ENDS, self._events.add_content))

    def _message(self) -> Waiting[str | None]:
        """Reads a header and its body, and returns the marker that ended them."""
        reader, events, pieces = self._reader, self._events, list[str]()
        end = yield from reader.until((harmony.MESSAGE, harmony.END, *harmony.STOPS), pieces.append)
        header = "".join(pieces)
        channel = found[1] if (found := _CHANNEL.search(header)) else None
        if end != harmony.MESSAGE:
            if channel == "final" and found:  # models sometimes leave out <|message|>
                events.add_content(header[found.end() :].strip())
            return end
        if name := self._called_tool(header):
            return (yield from self._call(name))
        self.is_reasoning = channel == "analysis" and self._style.reasoning is not None
        sink = events.add_reasoning if self.is_reasoning else events.add_content
        events.start_section(skips_space=False)
        sink("\n" if sink in self._used_sinks else "")
        self._used_sinks.add(sink)
        # A marker inside structured output is part of that output.
        ends = () if self._is_structured and channel == "final" else harmony.BODY_ENDS
        end = yield from reader.until(ends, sink)
        if self.is_reasoning:
            events.start_section(skips_space=False)
        self.is_reasoning = False
        return end

    def _called_tool(self, header: str) -> str | None:
        """Any other recipient, such as gpt-oss's own browser, leaves the message to its channel."""
        recipient = found[1] if (found := _RECIPIENT.search(header)) and self._style.calls else ""
        if recipient.startswith(harmony.NAMESPACE):
            return recipient.removeprefix(harmony.NAMESPACE)
        return recipient if recipient in self._style.tools else None

    def _call(self, name: str) -> Waiting[str | None]:
        reader, events = self._reader, self._events
        if (yield from reader.next_is("{")):
            yield from CallReader(harmony.HARMONY_CALLS, self._style.tools, reader, events).json_call(name)
            return (yield from reader.until(harmony.BODY_ENDS, events.add_content))
        events.start_call(name)
        end = yield from reader.until(harmony.BODY_ENDS, events.add_arguments)
        events.end_call()
        return end
