"""Requests to OpenAI's `/v1/responses`. The server stores nothing, so each brings its whole history."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from livepath.inputs.images import ImagePart
from livepath.inputs.messages import with_placeholders
from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt
from livepath.server.dialects.base import FailFastList, NonChatMessage, RequestModel
from livepath.server.dialects.constraints import Format
from livepath.server.dialects.request import GenerationBody, function_call, function_tool
from livepath.server.dialects.response_items import ResponsesWriter
from livepath.server.dialects.response_tools import ResponsesTool, flat_name, offered_tools
from livepath.server.dialects.templating import TemplateFields
from livepath.server.dialects.writer import Generation
from livepath.server.wire import Json


class TextPart(RequestModel):
    type: Literal["input_text", "output_text", "text", "reasoning_text", "summary_text"]
    text: str


class RefusalPart(RequestModel):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class InputImage(RequestModel):
    type: Literal["input_image"]
    image_url: str | Json = Field("", description="A data: URL. Nothing is fetched, and no file is stored.")


_Text = str | FailFastList[Annotated[TextPart | RefusalPart, Field(discriminator="type")]]
_Content = str | FailFastList[Annotated[TextPart | RefusalPart | InputImage, Field(discriminator="type")]]


def _joined(text: _Text) -> str:
    return text if isinstance(text, str) else "\n".join(part.text for part in text)


def _content(content: _Content, where: str) -> str | list[str | ImagePart]:
    if isinstance(content, str):
        return content
    return [
        ImagePart.of(vars(part), f"{where}[{index}]") if isinstance(part, InputImage) else part.text
        for index, part in enumerate(content)
    ]


class MessageItem(NonChatMessage):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: _Content = ""


class ReasoningItem(RequestModel):
    type: Literal["reasoning"]
    content: _Text = ""
    summary: _Text = ""


class CallItem(RequestModel):
    type: Literal["function_call", "custom_tool_call"]
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str = Field("{}", description="Of a function_call.")
    input: str = Field("", description="Of a custom_tool_call.")

    def call(self) -> Json:
        arguments = self.arguments if self.type == "function_call" else {"input": self.input}
        return function_call(self.call_id, flat_name(self.namespace, self.name), arguments)


class OutputItem(RequestModel):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Annotated[_Content, BeforeValidator(lambda parts: with_placeholders(parts, "input_image"))] = ""


class HostedCallItem(RequestModel):
    """Another server's call to one of its own tools. It is skipped, as those tools are."""

    type: Literal["web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"]


def _with_type(item: object) -> object:
    return item | {"type": "message"} if isinstance(item, dict) and item.get("type") is None else item


_Item = Annotated[
    MessageItem | ReasoningItem | CallItem | OutputItem | HostedCallItem,
    Field(discriminator="type"),
    BeforeValidator(_with_type),
]


class NamedTool(RequestModel):
    type: Literal["function", "custom"]
    name: str
    namespace: str | None = None


class TextOptions(RequestModel, extra="allow"):
    format: Format | None = None


class ReasoningOptions(RequestModel):
    effort: str | None = None


class ResponsesBody(GenerationBody, TemplateFields):
    field_names: ClassVar[Mapping[str, str]] = {
        "messages": "input",
        "prompt": "input",
        "max_tokens": "max_output_tokens",
        "logprobs": "top_logprobs",
    }

    input: str | FailFastList[_Item]
    instructions: str | None = None
    max_output_tokens: int | None = None
    tools: FailFastList[ResponsesTool] = Field(default_factory=list)
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: FailFastList[str] = Field(
        [], description="message.output_text.logprobs asks for log-probabilities."
    )
    top_logprobs: int = 0
    metadata: Json = Field({}, description="Repeated in the response.")

    def formats(self) -> dict[str, Format | None]:
        return super().formats() | {"text": self.text.format}

    def prompts(self, processor: InputProcessor) -> list[Prompt]:
        choice = self.tool_choice
        conversation = self.templated(
            self._turns(),
            [offered.function() for offered in offered_tools(self.tools)],
            choice
            if isinstance(choice, str)
            else function_tool(flat_name(choice.namespace, choice.name), None, None),
        )
        return [processor.chat_prompt(replace(conversation, joins_user_turns=True))]

    def sampling_kwargs(self) -> Json:
        wants_scores = self.top_logprobs or "message.output_text.logprobs" in self.include
        logprobs = self.top_logprobs if wants_scores else None
        return self._sampling_with(max_tokens=self.max_output_tokens, logprobs=logprobs)

    def writer(self, generation: Generation) -> ResponsesWriter:
        repeated = self.model_dump(
            include={"instructions", "max_output_tokens", "parallel_tool_calls", "metadata", "reasoning"}
        )
        repeated |= {"tools": [], "tool_choice": "auto", "text": {"format": {"type": "text"}}}
        repeated |= self.model_dump(
            include={"tools", "tool_choice", "text"}, by_alias=True, exclude_unset=True
        )
        return ResponsesWriter(generation, list(offered_tools(self.tools)), repeated)

    def _turns(self) -> list[Json]:
        turns: list[Json] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        items = [MessageItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        for index, item in enumerate(items):
            match item:
                case MessageItem():
                    content = _content(item.content, f"input[{index}].content")
                    if item.role == "assistant":
                        _assistant_turn(turns, "content")["content"] = content
                    else:
                        turns.append({"role": item.role, "content": content})
                case ReasoningItem() if text := _joined(item.content) or _joined(item.summary):
                    _assistant_turn(turns, "reasoning")["reasoning"] = text
                case CallItem():
                    _assistant_turn(turns).setdefault("tool_calls", []).append(item.call())
                case OutputItem():
                    content = _content(item.output, f"input[{index}].output")
                    turns.append({"role": "tool", "tool_call_id": item.call_id, "content": content})
        return turns


def _assistant_turn(turns: list[Json], with_room_for: str | None = None) -> Json:
    """An answer's reasoning, text and calls are separate items here, but one turn to a template."""
    if not turns or turns[-1]["role"] != "assistant" or with_room_for in turns[-1]:
        turns.append({"role": "assistant"})
    return turns[-1]
