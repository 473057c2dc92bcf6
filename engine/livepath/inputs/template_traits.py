"""Finds out what a chat template can show, by rendering small probe conversations, each once."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any, get_args

from livepath.inputs.history import (
    CallShape,
    ReasoningPlace,
    ToolsPlace,
    in_shape,
    with_reasoning,
    with_tools,
)
from livepath.inputs.messages import Turn
from livepath.inputs.sandbox import JobFailed

_BARE_TOOL = {"type": "function", "function": {"name": "probe_tool"}}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
PROBE_TOOL = {
    "type": "function",
    "function": {"name": "probe_tool", "description": "A tool.", "parameters": _PARAMETERS},
}
PROBE_ARGUMENTS = {"key": "probe_value"}
# What a template writes when it is given content or arguments of the wrong type.
_GARBLED = ("None", "'probe_value'", '\\"probe_value')


def _turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}


def _round_of_calls(count: int, content: str) -> list[Turn]:
    function = {"name": "probe_tool", "arguments": PROBE_ARGUMENTS}
    calls = [{"id": f"call_{index}", "type": "function", "function": function} for index in range(count)]
    results = [_turn("tool", "probe_result") | {"tool_call_id": call["id"]} for call in calls]
    return [_turn("user", "Hello"), _turn("assistant", content) | {"tool_calls": calls}, *results]


class TemplateTraits:
    def __init__(self, render: Callable[[dict[str, Any]], str]) -> None:
        self._render = render

    @cached_property
    def absent(self) -> dict[str, None]:
        """transformers sets these to None when there are none, but some templates need them undefined."""
        nulls = dict.fromkeys(("tools", "documents"))
        return {} if self._try({**nulls, "messages": [_turn("user", "Hello")]}) is None else nulls

    @cached_property
    def shows_user(self) -> bool:
        return "probe_question" in self._text([_turn("user", "probe_question")])

    @cached_property
    def shows_every_turn(self) -> bool:
        """Whether a long conversation is shown whole. A template might keep only the latest messages."""
        contents = [f"{'word ' * 4000}probe_end" if index < 2 else "probe_end" for index in range(201)]
        turns = [_turn("assistant" if index % 2 else "user", text) for index, text in enumerate(contents)]
        return self._text(turns).count("probe_end") >= len(turns)

    @cached_property
    def shows_system(self) -> bool:
        return "probe_rule" in self._text([_turn("system", "probe_rule"), _turn("user", "Hello")])

    @cached_property
    def shows_developer(self) -> bool:
        return "probe_rule" in self._text([_turn("developer", "probe_rule"), _turn("user", "Hello")])

    @cached_property
    def shows_later_system(self) -> bool:
        """Whether a later system message is shown in its place. Some templates move it to the top."""
        turns = [_turn("user", "Hello"), _turn("assistant", "probe_reply"), _turn("system", "probe_rule")]
        return "probe_rule" in self._text([*turns, _turn("user", "Again")]).partition("probe_reply")[2]

    @cached_property
    def shows_two_systems(self) -> bool:
        text = self._text(
            [_turn("system", "probe_one"), _turn("system", "probe_two"), _turn("user", "Hello")]
        )
        return "probe_one" in text and "probe_two" in text

    @cached_property
    def tools_place(self) -> ToolsPlace | None:
        """None if the template ignores tools."""
        if not self._takes_probes:
            return "tools"
        variables = {**self.absent, "messages": [_turn("user", "Hello")]}
        texts = (
            (place, self._try(with_tools(variables, [PROBE_TOOL], place))) for place in get_args(ToolsPlace)
        )
        return next((place for place, text in texts if text and "probe_tool" in text), None)

    @property
    def shows_tools(self) -> bool:
        return self.tools_place is not None

    @cached_property
    def shows_bare_tools(self) -> bool:
        """Whether it shows tools that have no description and no parameters."""
        return "probe_tool" in self._text([_turn("user", "Hello")], [_BARE_TOOL])

    @cached_property
    def call_shape(self) -> CallShape | None:
        """None if no shape makes the template show a past call."""
        for short_ids in (False, True):
            shapes = [CallShape(text, null, short_ids) for text, null in product((False, True), repeat=2)]
            texts = {shape: self._calls_text(shape, 1) for shape in shapes}
            if working := [shape for shape, text in texts.items() if "probe_value" in text]:
                # The shortest has no empty turn beside the call.
                faults = {shape: sum(map(texts[shape].count, _GARBLED)) for shape in working}
                return min(
                    working, key=lambda shape: (faults[shape], shape.text_arguments, len(texts[shape]))
                )
        return None

    @cached_property
    def written_call(self) -> str | None:
        """A past call as the template writes it, from where the model would begin. None if it writes none."""
        if self.call_shape is None or not self._takes_probes:
            return None
        prompt = self._text([_turn("user", "Hello")], [PROBE_TOOL]).rpartition("Hello")[2]
        return self._calls_text(self.call_shape, 1).rpartition("Hello")[2].removeprefix(prompt)

    @cached_property
    def reasoning_place(self) -> ReasoningPlace | None:
        """Where the template reads the reasoning beside a call. None if it shows none."""
        places = get_args(ReasoningPlace) if self._takes_probes else ()
        # Quotes show that it has printed a whole list of parts.
        return next((p for p in places if re.search("(?<![\"'])probe_thought", self._reasoned(p, ""))), None)

    @cached_property
    def shows_text_beside_reasoning(self) -> bool:
        """Beside a call, gpt-oss's template refuses both, and Gemma 4's puts the text after the result."""
        if self.reasoning_place is None:
            return True
        text = self._reasoned(self.reasoning_place, "probe_text")
        return bool(text) and "probe_text" not in text.partition("probe_result")[2]

    @cached_property
    def shows_parallel_calls(self) -> bool:
        return self.call_shape is not None and self._calls_text(self.call_shape, 2).count("probe_value") > 1

    @cached_property
    def shows_calls_after_text(self) -> bool:
        return self.call_shape is not None and "probe_value" in self._calls_text(self.call_shape, 1, "Wait.")

    @cached_property
    def shows_results(self) -> bool:
        return "probe_result" in self._calls_text(self.call_shape or CallShape(False, False, False), 1)

    @cached_property
    def shows_user_after_result(self) -> bool:
        shape = self.call_shape or CallShape(False, False, False)
        return "probe_aside" in self._calls_text(shape, 1, "", _turn("user", "probe_aside"))

    def _reasoned(self, place: ReasoningPlace, content: str) -> str:
        shape = self.call_shape or CallShape(False, False, False)
        question, turn, result = (in_shape(each, shape) for each in _round_of_calls(1, content))
        turn |= dict.fromkeys(("reasoning", "reasoning_content"), "probe_thought")
        return self._text([question, with_reasoning(turn, place), result], [PROBE_TOOL])

    def _calls_text(self, shape: CallShape, count: int, content: str = "", *later: Turn) -> str:
        turns = [*_round_of_calls(count, content), *later]
        return self._text([in_shape(turn, shape) for turn in turns], [PROBE_TOOL])

    def _text(self, turns: list[Turn], tools: list[Any] | None = None) -> str:
        if not self._takes_probes:
            return json.dumps([turns, tools])  # as if it showed everything, so that nothing is rewritten
        variables = {**self.absent, "messages": turns}
        return (
            self._try(with_tools(variables, tools, self.tools_place or "tools") if tools else variables) or ""
        )

    @cached_property
    def _takes_probes(self) -> bool:
        """Whether any probe renders. None does if, say, the template needs a variable from the request."""
        return self._try({**self.absent, "messages": [_turn("user", "Hello")]}) is not None

    def _try(self, variables: dict[str, Any]) -> str | None:
        try:
            return self._render({**variables, "add_generation_prompt": True})
        except JobFailed:
            return None
