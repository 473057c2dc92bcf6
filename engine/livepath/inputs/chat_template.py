"""Renders a conversation with the model's Jinja template, and says what kind of answer that invites."""

import logging
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jinja2
from jinja2 import nodes

from livepath.config import EngineSettings
from livepath.errors import ModelError, RequestError, SettingsError
from livepath.inputs import history
from livepath.inputs.images import ImageMarks
from livepath.inputs.messages import Message, Turn, arguments_text, escaped, read_messages, size_of
from livepath.inputs.sandbox import JobFailed, Sandbox
from livepath.inputs.sandbox_worker import template_environment
from livepath.inputs.template_traits import TemplateTraits
from livepath.text import AnswerStyle
from livepath.text.formats import REASONING_FORMATS
from livepath.text.harmony import MESSAGE
from livepath.text.model_formats import ModelFormats
from livepath.text.tokenizer import Escape
from livepath.text.tools import read_choice, read_tools

_log = logging.getLogger(__name__)
_KWARGS = "chat_template_kwargs"
_IGNORES_MESSAGES = (
    "The chat template never shows the content of `messages`, so every conversation would get the same "
    "answer. Give a Jinja template that does with --chat-template."
)
_NO_PARAMETERS = {"type": "object", "properties": {}}


@dataclass(frozen=True)
class Conversation:
    """Messages and tools in the shape of OpenAI's chat API, as a client sent them and not yet checked."""

    messages: Sequence[Message]
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    variables: Mapping[str, Any] | None = None
    tools: Sequence[Mapping[str, Any]] | None = None
    tool_choice: str | Mapping[str, Any] | None = None
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    add_special_tokens: bool = False  # the tokenizer's, beside those that the template writes
    joins_user_turns: bool = False  # a user's consecutive messages are one turn, as Anthropic's API has it
    image_options: Mapping[str, Any] | None = None  # vLLM's `mm_processor_kwargs`


class ChatTemplate:
    def __init__(
        self, source: str, special_tokens: Mapping[str, str], settings: EngineSettings, sandbox: Sandbox
    ) -> None:
        try:
            tree = template_environment().parse(source)  # compiling would evaluate its constant expressions
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(
                f"The chat template is invalid at line {error.lineno}: {error.message}"
            ) from error
        except RecursionError as error:
            raise ModelError("The chat template is nested too deeply.") from error
        self.source = source
        self._special_tokens = special_tokens
        self._settings = settings
        self._sandbox = sandbox
        self._traits_with_text = TemplateTraits(self._run_as_given)
        self._shows_image_parts: bool | None = None
        names_messages = any(name.name == "messages" for name in tree.find_all(nodes.Name))
        if not names_messages and not self._traits.shows_user:
            if settings.chat_template is not None:
                raise SettingsError(_IGNORES_MESSAGES)
            _log.warning("%s Until then, only completions will work.", _IGNORES_MESSAGES)
        self.formats = ModelFormats(source, settings.tool_call_parser, settings.reasoning_parser)
        self._calls, self._reasoning = self.formats.calls, self.formats.reasoning

    @property
    def has_reasoning(self) -> bool:
        return self._reasoning is not None

    @property
    def traits(self) -> TemplateTraits:
        return self._traits

    def render(
        self, conversation: Conversation, escape: Escape, images: ImageMarks | None = None
    ) -> tuple[str, AnswerStyle]:
        tools = read_tools(conversation.tools)
        style = self._call_style(conversation, *read_choice(conversation.tool_choice, tools))
        variables = escaped(self._variables(conversation), escape, _KWARGS)
        turns = escaped(_turns(conversation), escape, "messages")
        begun, end_mark = turns[-1]["content"], secrets.token_hex(16)
        if conversation.continue_final_message:
            turns[-1]["content"] += f"{end_mark} "

        definitions = escaped([tool.definition for tool in tools], escape, "tools")
        if style.tools and not self._traits.shows_tools:
            turns = history.describe_tools(turns, definitions, self._calls.with_json)
        turns = self._with_system_shown(self._with_calls_shown(turns))
        variables["messages"] = [self._with_images_shown(turn, images) for turn in turns] if images else turns
        variables["add_generation_prompt"] = (
            conversation.add_generation_prompt and not conversation.continue_final_message
        )
        variables["messages"] = self._with_reasoning_shown(variables["messages"])
        if tools and (place := self._traits.tools_place):
            variables = history.with_tools(variables, self._completed(definitions), place)
        variables = self._traits.absent | variables
        try:
            text = self._run(variables)
            self._check_shown(variables)
        except JobFailed as error:
            raise RequestError(f"The chat template refused these messages: {error}", "messages") from error

        if not conversation.continue_final_message:
            return text, self._with_reasoning(style, text, "")
        text, found, rest = text.rpartition(end_mark)
        if not found:
            raise RequestError("The chat template leaves out the final message.", "continue_final_message")
        text = (
            text if rest.startswith(" ") else text.rstrip()
        )  # a template that trims would have trimmed here
        return text, self._with_reasoning(style, text, begun.strip())

    def _check_shown(self, variables: dict[str, Any]) -> None:
        """Refuses input that the template leaves out. It is rendered again with marks, which must show."""
        mark = str(secrets.randbits(96))  # digits, which no filter changes
        if not self._traits.shows_user:
            turns = [turn | {"content": f"{mark}{turn['content']}"} for turn in variables["messages"]]
            if mark not in self._run(variables | {"messages": turns}):
                raise RequestError(_IGNORES_MESSAGES, "messages")
        if documents := variables.get("documents"):
            documents = documents if isinstance(documents, list) else [documents]
            marked = [_marked(document, f"{mark}{index}x") for index, document in enumerate(documents)]
            shown = set(re.findall(rf"{mark}(\d+)", self._run(variables | {"documents": marked})))
            for index in range(len(documents)):
                if str(index) not in shown:
                    raise RequestError(
                        f"This model's chat template does not show documents[{index}], so the model would "
                        "not see it. Put its text in a message, or under the key that the template reads.",
                        "documents",
                    )

    def minimal_text(self, conversation: Conversation) -> str:
        """Text that has no more tokens than the rendered conversation, and is much cheaper to make."""
        if not self._traits.shows_every_turn:
            return ""
        texts = []
        for turn in _turns(conversation):
            # Templates trim messages, and leave out the reasoning in past answers.
            content = turn["content"]
            if turn["role"] == "assistant":
                for layout in REASONING_FORMATS:
                    content = content.rpartition(layout.end)[2]
            texts += [content.strip() or turn["role"], *map(arguments_text, turn.get("tool_calls", ()))]
        if conversation.tools and self._traits.shows_tools:
            functions = (tool.definition["function"] for tool in read_tools(conversation.tools))
            texts += [text for function in functions if isinstance(text := function.get("description"), str)]
        return "\n".join(texts)

    @cached_property
    def _traits(self) -> TemplateTraits:
        return TemplateTraits(self._run) if self._needs_parts else self._traits_with_text

    @cached_property
    def _needs_parts(self) -> bool:
        """Whether it shows a message only if the content is a list of parts, as SmolVLM's first did."""
        with_parts = TemplateTraits(lambda variables: self._run_as_given(_with_text_as_parts(variables)))
        return not self._traits_with_text.shows_user and with_parts.shows_user

    def _run(self, variables: dict[str, Any]) -> str:
        return self._run_as_given(_with_text_as_parts(variables) if self._needs_parts else variables)

    def _run_as_given(self, variables: dict[str, Any]) -> str:
        defaults = self._settings.default_chat_template_kwargs or {}
        variables = {**self._special_tokens, **variables} | {
            name: value for name, value in defaults.items() if variables.get(name) is None
        }
        seconds = self._settings.max_template_seconds
        return self._sandbox.run("render", seconds, source=self.source, variables=variables)

    def _variables(self, conversation: Conversation) -> dict[str, Any]:
        given, effort = conversation.variables or {}, conversation.reasoning_effort
        if not isinstance(given, Mapping):
            raise RequestError(f"{_KWARGS} must be an object.", _KWARGS)
        if given.get("chat_template") is not None:
            raise RequestError(
                "A request cannot bring a chat template. Give one with --chat-template.", _KWARGS
            )
        for name, own in (
            ("messages", conversation.messages),
            ("add_generation_prompt", conversation.add_generation_prompt),
            ("continue_final_message", conversation.continue_final_message),
        ):
            if given.get(name) not in (None, own):
                raise RequestError(f"Give {name} as a field of the request, and not in {_KWARGS}.", _KWARGS)
        variables: dict[str, Any] = {}
        if effort is not None:
            thinks = effort != "none"
            variables = {"enable_thinking": thinks, "thinking": thinks}
            variables["reasoning_effort"] = self.formats.effort(effort)
        return variables | {name: value for name, value in given.items() if value is not None}

    def _call_style(self, conversation: Conversation, tools: dict[str, Any], must_call: bool) -> AnswerStyle:
        if tools and not must_call and not self._settings.enable_auto_tool_choice:
            raise RequestError("tool_choice auto is off here (--no-enable-auto-tool-choice).", "tool_choice")
        one_call = not conversation.parallel_tool_calls or isinstance(conversation.tool_choice, Mapping)
        # Forced into a format that it never learnt, a model repeats its call until its tokens run out.
        one_call = one_call or (must_call and not self._traits.shows_tools)
        calls = self._calls if tools else None
        return AnswerStyle(calls=calls, tools=tools, must_call=must_call, one_call=one_call)

    def _with_reasoning(self, style: AnswerStyle, prompt: str, begun: str) -> AnswerStyle:
        """`begun` is as much of the answer as the prompt already holds."""
        layout = self._reasoning
        if self.formats.is_harmony:  # a message that is continued is the final one, and no call can follow it
            is_final = prompt.rstrip().removesuffix(begun).rstrip().endswith(MESSAGE)
            return AnswerStyle() if is_final and not style.must_call else replace(style, reasoning=layout)
        if layout is None:
            return style
        before = prompt.rstrip().removesuffix(begun).rstrip()
        if (before.endswith(layout.start) or begun.startswith(layout.start)) and layout.end not in begun:
            return replace(style, reasoning=layout, starts_in_reasoning=True)
        return style if begun or before.endswith(layout.end) else replace(style, reasoning=layout)

    def _completed(self, tools: list[Any]) -> list[Any]:
        tools = history.with_defaults_as_text(tools) if self.formats.is_harmony else tools
        missing = {"description": "", "parameters": _NO_PARAMETERS}
        if all(missing.keys() <= tool["function"].keys() for tool in tools) or self._traits.shows_bare_tools:
            return tools
        return [tool | {"function": tool["function"] | missing | tool["function"]} for tool in tools]

    def _with_reasoning_shown(self, turns: list[Turn]) -> list[Turn]:
        if any("tool_calls" in turn for turn in turns) and not self._traits.shows_text_beside_reasoning:
            turns = list(history.text_or_reasoning_beside_calls(turns))
        if any("reasoning" in turn for turn in turns) and (place := self._traits.reasoning_place):
            return [history.with_reasoning(turn, place) for turn in turns]
        return turns

    def _with_calls_shown(self, turns: list[Turn]) -> list[Turn]:
        if not any("tool_calls" in turn or turn["role"] == "tool" for turn in turns):
            return turns
        traits, shape = self._traits, self._traits.call_shape
        turns = list(history.with_results_paired(turns))
        if not traits.shows_results:
            turns = list(history.results_as_user(turns))
        elif not traits.shows_user_after_result:
            turns = history.join_user_turns(turns, after="tool")
        if shape is None:
            return [history.calls_as_content(turn, self._calls) for turn in turns]
        if not traits.shows_calls_after_text:
            turns = list(history.calls_apart_from_text(turns))
        if not traits.shows_parallel_calls:
            turns = list(history.one_call_a_turn(turns))
        return [history.in_shape(turn, shape) for turn in turns]

    def _with_images_shown(self, turn: Turn, images: ImageMarks) -> Turn:
        """A user's images are parts, if the template reads those. Most drop images in any other role."""
        pieces = (turn.get("content") or "").split(images.secret)
        if len(pieces) == 1:
            return turn
        if turn["role"] != "user" or not self._reads_image_parts(images.marker):
            return turn | {"content": images.framed.join(pieces)}
        parts = [part for text in pieces for part in ({"type": "image"}, {"type": "text", "text": text})]
        return turn | {"content": [part for part in parts[1:] if part.get("text") != ""]}

    def _reads_image_parts(self, marker: str) -> bool:
        if self._shows_image_parts is None:
            content = [{"type": "image"}, {"type": "text", "text": "Hello"}]
            try:
                text = self._run(self._traits.absent | {"messages": [{"role": "user", "content": content}]})
            except JobFailed:
                text = ""
            self._shows_image_parts = text.count(marker) == 1
        return self._shows_image_parts

    def _with_system_shown(self, turns: list[Turn]) -> list[Turn]:
        # A template that prints any role would show one that its model has never seen.
        names_developer = "'developer'" in self.source or '"developer"' in self.source
        if not (names_developer and self._traits.shows_developer):
            turns = [turn | {"role": "system"} if turn["role"] == "developer" else turn for turn in turns]
        if history.opening_length(turns) > 1 and not self._traits.shows_two_systems:
            turns = history.merge_opening(turns)
        opening = history.opening_length(turns)
        if opening and not self._traits.shows_system:
            return history.fold_system(turns, keep=0)
        if any(turn["role"] in history.INSTRUCTING for turn in turns[opening:]):
            return turns if self._traits.shows_later_system else history.fold_system(turns, keep=opening)
        return turns


def _turns(conversation: Conversation) -> list[Turn]:
    turns = read_messages(conversation.messages)
    return history.join_user_turns(turns, after="user") if conversation.joins_user_turns else turns


def _with_text_as_parts(variables: dict[str, Any]) -> dict[str, Any]:
    turns = [
        turn | {"content": [{"type": "text", "text": turn["content"]}]}
        if isinstance(turn.get("content"), str)
        else turn
        for turn in variables["messages"]
    ]
    return variables | {"messages": turns}


def _marked(document: object, mark: str) -> object:
    """The document with a mark before its text, which is its longest string if no key says so."""
    if not isinstance(document, dict) or not document:
        return f"{mark}{document}"
    key = "text" if "text" in document else max(document, key=lambda key: size_of(document[key]))
    return document | {key: _marked(document[key], mark)}
