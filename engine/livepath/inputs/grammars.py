"""Writes the Lark grammar of a whole answer: any reasoning, and then calls or structured output.

Reasoning is part of the grammar, so the constraint takes hold at the very byte where reasoning ends.
"""

import json
from collections.abc import Callable, Iterable

from livepath.text import AnswerStyle, harmony
from livepath.text.markup import CallFormat, split_at_tags

# Forcing would tokenise fixed text by itself, and so turn a literal "<|im_end|>" into the end token.
_OPTIONS = '%llguidance {"no_forcing": true}'
_ANY = "/(?s:.*)/"
_SOME = "/(?s:.+)/"


class AnswerGrammar:
    """It refers to the structured output as `@output`, and to each tool's arguments as `@tool0` onwards."""

    def __init__(self, style: AnswerStyle, control_id: Callable[[str], int | None]) -> None:
        self._style = style
        self._control_id = control_id
        self._rules: dict[str, str] = {}

    def write(self, has_output: bool) -> str:
        style = self._style
        if style.is_harmony:
            start = self._harmony_answer(has_output)
        elif style.calls and not has_output and not style.must_call:
            start = self._text_or_calls(style.calls)
        else:
            answers = (["@output"] if has_output else []) + (
                [self._calls(style.calls.with_json)] if style.calls else []
            )
            start = " | ".join(answers)
        rules = {"start": self._reasoning() or "answer", "answer": start, **self._rules}
        return "\n".join([_OPTIONS, *(f"{name}: {rule}" for name, rule in rules.items())])

    def _reasoning(self) -> str | None:
        if self._style.is_harmony:
            return f"({self._harmony_message('analysis')})? answer"
        layout = self._style.reasoning
        if layout is None:
            return None
        thought = f"{self._thought(layout.end)} /\\n{{1,2}}/? answer"
        if self._style.starts_in_reasoning:
            return thought
        return f'answer | "\\n"? {self._spelled([layout.start])} {thought}'

    def _harmony_message(self, channel: str) -> str:
        """A whole message of free text, and the start of the next one."""
        header = self._spelled([harmony.CHANNEL, channel, harmony.MESSAGE])
        return f"{header} {self._thought(harmony.END)} {self._spelled([harmony.NEXT_MESSAGE])}"

    def _harmony_answer(self, has_output: bool) -> str:
        """The final message, which alone is bound by a schema for the output, or one call."""
        style, spelled = self._style, self._spelled
        self._rules["body"] = (
            f'(" json" | " "? {spelled([harmony.CONSTRAIN])} " "? "json")? {spelled([harmony.MESSAGE])}'
        )
        answers = []
        for index, name in enumerate(style.tools):
            recipient = f" {harmony.RECIPIENT}{harmony.NAMESPACE}{name}"
            before = spelled([recipient, harmony.CHANNEL, "commentary"])
            after = spelled([harmony.CHANNEL, f"commentary{recipient}"])
            answers.append(f"({before} | {after}) body @tool{index}")
        final = f"{spelled([harmony.CHANNEL, 'final'])} body"
        if has_output:
            answers.append(f"{final} @output")
        if has_output or style.must_call:
            return " | ".join(answers)
        self._rules["TEXT"] = f"{_SOME} & ~({_ANY} {_either(harmony.BODY_ENDS)} {_ANY})"
        return f"({self._harmony_message('commentary')})? ({' | '.join(answers)} | {final} TEXT?)"

    def _calls(self, layout: CallFormat, is_open: bool = False) -> str:
        """With `is_open`, what follows their first marker."""
        bodies = (
            f"{self._spelled(layout.head(name))} @tool{index}" for index, name in enumerate(self._style.tools)
        )
        self._rules["call"] = f"({' | '.join(bodies)}) {self._spelled(layout.tail)}"
        opening = self._spelled((layout.before + layout.start)[is_open:])
        more = "" if self._style.one_call else f"({self._spelled(layout.between + layout.start)} call)*"
        return f"{opening} call {more} {self._spelled(layout.after)}"

    def _text_or_calls(self, own: CallFormat) -> str:
        """Free text, which cannot begin a call in any way that would escape the grammar."""
        layout = own.with_json
        opening = layout.before + layout.start
        opener = _either(own.openers)
        not_bare = f" & ~(/\\s*/ {json.dumps(own.bare)} {_ANY})" if own.bare else ""
        self._rules["TEXT"] = f"{_SOME} & ~({_ANY} {opener} {_ANY}){not_bare}"
        usable = [marker for marker in layout.openers if marker not in opening[1:]]
        ways = [
            f"TEXT? {self._spelled([marker])}" for marker in usable if self._control_id(marker) is not None
        ]
        if spelt := [marker for marker in usable if self._control_id(marker) is None]:
            self._rules["PREAMBLE"] = f"({_ANY} {_either(spelt)}) & ~({_ANY} {opener} {_SOME}){not_bare}"
            ways.append("PREAMBLE")
        opened = f"({' | '.join(ways)}){'' if opening else '?'}"
        return f"TEXT? | {opened} {self._calls(layout, is_open=True)}"

    def _thought(self, end: str) -> str:
        if self._control_id(end) is None:
            self._rules["thought[lazy]"] = f"{_ANY} {json.dumps(end)}"
            return "thought"
        self._rules["THOUGHT"] = f"{_SOME} & ~({_ANY} {json.dumps(end)} {_ANY})"
        return f"THOUGHT? {self._spelled([end])}"

    def _spelled(self, pieces: Iterable[str]) -> str:
        tokens = ((part, self._control_id(part)) for piece in pieces for part in split_at_tags(piece))
        return " ".join(json.dumps(piece) if token is None else f"<[{token}]>" for piece, token in tokens)


def _either(markers: Iterable[str]) -> str:
    return f"({' | '.join(map(json.dumps, markers))})"
