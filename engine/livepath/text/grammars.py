"""Writes the Lark grammar of a whole answer: any reasoning, and then calls or structured output.

Reasoning is part of the grammar, so the constraint takes hold at the very byte where reasoning ends.
"""

import json
from collections.abc import Callable, Iterable

from livepath.text.formats import CallFormat
from livepath.text.parser import AnswerStyle

_ANY = "/(?s:.*)/"


class AnswerGrammar:
    """It refers to the structured output as `@output`, and to each tool's arguments as `@tool0` onwards."""

    def __init__(self, style: AnswerStyle, control_id: Callable[[str], int | None]) -> None:
        self._style = style
        self._control_id = control_id
        self._rules: list[str] = []

    def write(self, has_output: bool) -> str:
        style = self._style
        layout = style.calls and style.calls.with_json
        if layout and not has_output and not style.must_call:
            start = self._text_or_calls(layout)
        else:
            answers = (["@output"] if has_output else []) + ([self._calls(layout)] if layout else [])
            start = " | ".join(answers)
        self._rules.append(f"answer: {start}")
        return "\n".join([f"start: {self._reasoning() or 'answer'}", *self._rules])

    def _reasoning(self) -> str | None:
        layout = self._style.reasoning
        if layout is None:
            return None
        thought = f"{self._through(layout.end, 'thought')} /\\n{{1,2}}/? answer"
        if self._style.starts_in_reasoning:
            return thought
        return f'answer | "\\n"? {self._spelled([layout.start])} {thought}'

    def _calls(self, layout: CallFormat, is_open: bool = False) -> str:
        """With `is_open`, what follows their first marker."""
        bodies = (
            f"{self._spelled(layout.head(name)[len(layout.start) :])} @tool{index}"
            for index, name in enumerate(self._style.tools)
        )
        self._rules.append(f"call: ({' | '.join(bodies)}) {self._spelled(layout.tail)}")
        opening = self._spelled((layout.before + layout.start)[is_open:])
        more = "" if self._style.one_call else f"({self._spelled(layout.between + layout.start)} call)*"
        return f"{opening} call {more} {self._spelled(layout.after)}"

    def _text_or_calls(self, layout: CallFormat) -> str:
        """Free text, until the model begins a call."""
        if opening := layout.before + layout.start:
            self._rules.append(f"TEXT: {_without(opening[0])}")
            return f"TEXT? | {self._through(opening[0], 'preamble')} {self._calls(layout, is_open=True)}"
        self._rules.append(r"TEXT: /\s*[^\s{](?s:.*)/")
        return f"TEXT? | {self._calls(layout)}"

    def _through(self, marker: str, name: str) -> str:
        """Any text, as far as the first such marker."""
        if self._control_id(marker) is None:
            self._rules.append(f"{name}[lazy]: {_ANY} {json.dumps(marker)}")
            return name
        self._rules.append(f"{name.upper()}: {_without(marker)}")
        return f"{name.upper()}? {self._spelled([marker])}"

    def _spelled(self, pieces: Iterable[str]) -> str:
        tokens = ((piece, self._control_id(piece)) for piece in pieces)
        return " ".join(json.dumps(piece) if token is None else f"<[{token}]>" for piece, token in tokens)


def _without(marker: str) -> str:
    return f"/(?s:.+)/ & ~({_ANY} {json.dumps(marker)} {_ANY})"
