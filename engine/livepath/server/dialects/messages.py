"""Requests to Anthropic's `/v1/messages` and `/v1/messages/count_tokens`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from livepath.errors import RequestError
from livepath.inputs.chat_template import Conversation
from livepath.inputs.images import ImagePart
from livepath.inputs.messages import placeholder
from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt
from livepath.server.dialects.base import FailFastList, NonChatMessage, RequestModel
from livepath.server.dialects.constraints import Format
from livepath.server.dialects.message_blocks import MessagesWriter
from livepath.server.dialects.request import GenerationBody, function_call, function_tool
from livepath.server.dialects.templating import TemplateFields
from livepath.server.dialects.unsupported import UNSUPPORTED, Unsupported
from livepath.server.dialects.writer import Generation
from livepath.server.wire import Json

# Claude Code starts its system prompt with this line. It keeps changing, and so would miss the cache.
_BILLING_LINE = re.compile(r"^x-anthropic-billing-header:.*\n*", re.MULTILINE)


class TextBlock(RequestModel):
    type: Literal["text"]
    text: str


class TextSource(RequestModel):
    type: Literal["text"]
    data: str


class DocumentBlock(RequestModel):
    type: Literal["document"]
    source: TextSource
    title: str = ""
    context: str = ""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.title, self.context, self.source.data]))


class SearchResultBlock(RequestModel):
    type: Literal["search_result"]
    title: str = ""
    source: str = ""
    content: FailFastList[TextBlock]

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.title, self.source, *(block.text for block in self.content)]))


class ToolReferenceBlock(RequestModel):
    type: Literal["tool_reference"]
    text: str = Field(alias="tool_name")


class ImageBlock(RequestModel):
    type: Literal["image"]
    source: Json = Field({}, description="Of type base64, or of type url with a data: URL.")


class ThinkingBlock(RequestModel):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class ToolUseBlock(RequestModel):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json = Field(default_factory=dict)


class HostedBlock(RequestModel):
    """Another server's use of one of its own tools. It is skipped, as those tools are."""

    type: Literal["server_tool_use", "web_search_tool_result", "web_fetch_tool_result"]


_Textual = TextBlock | DocumentBlock | SearchResultBlock | ToolReferenceBlock


def _content(blocks: Sequence[object], where: str) -> list[str | ImagePart]:
    return [
        block.text if isinstance(block, _Textual) else ImagePart.of(vars(block), f"{where}.content[{index}]")
        for index, block in enumerate(blocks)
        if isinstance(block, _Textual | ImageBlock)
    ]


def _readable(block: object) -> object:
    """A block of a tool's result, or a placeholder if it is neither text nor an image."""
    match block:
        case {"type": "text" | "search_result" | "tool_reference" | "image"}:
            return block
        case {"type": "document", "source": {"type": "text"}}:
            return block
        case {"type": str(kind)}:
            return {"type": "text", "text": placeholder(kind)}
    return block


class ToolResultBlock(RequestModel):
    type: Literal["tool_result"]
    tool_use_id: str
    content: (
        str
        | FailFastList[
            Annotated[_Textual | ImageBlock, Field(discriminator="type"), BeforeValidator(_readable)]
        ]
    ) = ""
    is_error: bool = False

    def turn(self, where: str) -> Json:
        parts = [self.content] if isinstance(self.content, str) else _content(self.content, where)
        if self.is_error:
            opening = parts.pop(0) if parts and isinstance(parts[0], str) else ""
            parts.insert(0, f"Error: {opening}")
        return {"role": "tool", "tool_call_id": self.tool_use_id, "content": parts}


_Block = Annotated[
    _Textual | ImageBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock | HostedBlock,
    Field(discriminator="type"),
]


class Message(NonChatMessage):
    role: Literal["user", "assistant", "system"]
    content: str | FailFastList[_Block]

    def turns(self, where: str) -> Iterator[Json]:
        """Tool results are turns of their own, which come before the rest of their message."""
        if isinstance(self.content, str):
            yield {"role": self.role, "content": self.content}
            return
        blocks = self.content
        results = [
            block.turn(f"{where}.content[{index}]")
            for index, block in enumerate(blocks)
            if isinstance(block, ToolResultBlock)
        ]
        yield from results
        if not results or len(results) < len(blocks):
            yield {
                "role": self.role,
                "content": _content(blocks, where),
                "reasoning": "".join(each.thinking for each in blocks if isinstance(each, ThinkingBlock))
                or None,
                "tool_calls": [
                    function_call(block.id, block.name, block.input)
                    for block in blocks
                    if isinstance(block, ToolUseBlock)
                ],
            }


class MessagesTool(RequestModel):
    type: str = Field("custom", description="Any other type is one of Anthropic's own tools, and is skipped.")
    name: str = ""
    description: str | None = None
    input_schema: Json | None = None
    strict: bool = False


class MessagesToolChoice(RequestModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def translated(self) -> str | Json:
        if self.type == "tool":
            return function_tool(self.name, None, None)
        return "required" if self.type == "any" else self.type


class Thinking(RequestModel):
    type: str = Field(description="disabled turns reasoning off, and any other type turns it on.")
    budget_tokens: int | None = Field(None, description="Most tokens of reasoning.")


class OutputConfig(RequestModel):
    effort: str | None = None
    format: Format | None = None


class CountBody(TemplateFields):
    unsupported: ClassVar[Unsupported] = {name: UNSUPPORTED[name] for name in ("instructions", "mcp_servers")}

    messages: FailFastList[Message]
    system: str | FailFastList[TextBlock] = ""
    tools: FailFastList[MessagesTool] = Field(default_factory=list)
    tool_choice: MessagesToolChoice = MessagesToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()

    def conversation(self) -> Conversation:
        turns = [
            turn for index, each in enumerate(self.messages) for turn in each.turns(f"messages[{index}]")
        ]
        if not turns:
            raise RequestError("messages must be a list of at least one message", "messages")
        # A last message from the assistant is the start of its answer.
        is_prefill = turns[-1]["role"] == "assistant" and not turns[-1].get("tool_calls")
        if is_prefill and not any(turns[-1]["content"]):
            turns, is_prefill = turns[:-1], False
        texts = [self.system] if isinstance(self.system, str) else [block.text for block in self.system]
        system = "\n".join(filter(None, (_BILLING_LINE.sub("", text) for text in texts)))
        tools = [
            function_tool(tool.name, tool.description, tool.input_schema, tool.strict)
            for tool in self.tools
            if tool.type == "custom"
        ]
        messages = [{"role": "system", "content": system}, *turns] if system else turns
        return replace(
            self.templated(messages, tools, self.tool_choice.translated()),
            parallel_tool_calls=self.parallel_tool_calls and not self.tool_choice.disable_parallel_tool_use,
            reasoning_effort=self._effort(),
            joins_user_turns=True,
            continue_final_message=is_prefill or self.continue_final_message,
        )

    def _effort(self) -> str | None:
        effort = self.output_config.effort or self.reasoning_effort
        if self.thinking is None:
            return effort
        return "none" if self.thinking.type == "disabled" else effort or "medium"


class MessagesBody(GenerationBody, CountBody):
    max_tokens: int = Field(description="Cut to what the context has room for.")
    output_format: Format | None = Field(None, description="The older name of output_config.format.")

    def formats(self) -> dict[str, Format | None]:
        own = {"output_config": self.output_config.format, "output_format": self.output_format}
        return super().formats() | own

    def prompts(self, processor: InputProcessor) -> list[Prompt]:
        return [processor.chat_prompt(self.conversation())]

    def sampling_kwargs(self) -> Json:
        return self._sampling_with(max_tokens=self.max_tokens)

    def writer(self, generation: Generation) -> MessagesWriter:
        return MessagesWriter(generation)
