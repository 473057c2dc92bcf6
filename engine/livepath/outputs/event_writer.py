"""Collects a parser's findings as events, leaving out the white space that only sets markers apart."""

import secrets

from livepath.outputs.answer import CallArguments, CallEnd, CallStart, Content, Event, Reasoning
from livepath.text.tools import json_value


class TooManyCalls(Exception):
    """A second call began where one was allowed, so the answer is over."""


class EventWriter:
    def __init__(self, one_call: bool, keeps_space: bool) -> None:
        self._one_call = one_call
        self._keeps_space = keeps_space  # no marker can follow, so none needs holding back
        self._events: list[Event] = []
        self._space: list[str] = []
        self._skips_space = False
        self._calls = 0
        self._arguments: list[str] = []

    def drain(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def start_section(self, skips_space: bool = True) -> None:
        self._space.clear()
        self._skips_space = skips_space

    def add_reasoning(self, text: str) -> None:
        if text := self._without_last_space(text):
            self._events.append(Reasoning(text))

    def add_content(self, text: str) -> None:
        text = self._without_last_space(text)
        if text := text + (self._held_space() if self._keeps_space else ""):
            self._events.append(Content(text))

    def finish(self) -> None:
        if not self._calls and (space := self._held_space()):
            self._events.append(Content(space))

    def start_call(self, name: str) -> None:
        if self._one_call and self._calls:
            raise TooManyCalls
        self._events.append(CallStart(self._calls, f"call_{secrets.token_hex(12)}", name))

    def add_arguments(self, text: str) -> None:
        if text:
            self._arguments.append(text)
            self._events.append(CallArguments(self._calls, text))

    def end_call(self) -> None:
        self._events.append(CallEnd(self._calls, isinstance(json_value("".join(self._arguments)), dict)))
        self._arguments.clear()
        self._calls += 1

    def _without_last_space(self, text: str) -> str:
        if self._skips_space:
            text = text.lstrip()
            self._skips_space = not text
        solid = text.rstrip()
        earlier = self._held_space() if solid else ""
        self._space.append(text[len(solid) :])
        return earlier + solid

    def _held_space(self) -> str:
        space = "".join(self._space)
        self._space.clear()
        return space
