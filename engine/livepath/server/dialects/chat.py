"""OpenAI's `/v1/chat/completions`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field, WithJsonSchema

from livepath.errors import RequestError
from livepath.inputs.chat_template import Conversation
from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt
from livepath.outputs.answer import CallArguments, CallStart, Content, Reasoning
from livepath.outputs.choice import Choice, Delta
from livepath.server.dialects.base import FailFastList
from livepath.server.dialects.choices import ChoicesBody, ChoicesWriter
from livepath.server.dialects.request import function_call
from livepath.server.dialects.synonyms import Fields
from livepath.server.dialects.templating import TemplateFields
from livepath.server.dialects.unsupported import SEPARATE_REASONING_FIELDS
from livepath.server.dialects.writer import Generation
from livepath.server.wire import Json


def _object(required: list[str], **properties: Json) -> Json:
    return {"type": "object", "required": required, "properties": properties}


# The engine checks messages and tools, and gives them to the template as they came. These describe them.
_TEXT: Json = {"type": "string"}
_FUNCTION: Json = {"const": "function"}
_CALL = _object(
    ["function"], id=_TEXT, type=_FUNCTION, function=_object(["name"], name=_TEXT, arguments=_TEXT)
)
_TEXT_PART = _object(["type", "text"], type={"const": "text"}, text=_TEXT)
_IMAGE_PART = _object(
    ["type", "image_url"], type={"const": "image_url"}, image_url=_object(["url"], url=_TEXT)
)
_MESSAGE = _object(
    ["role"],
    role={"enum": ["system", "developer", "user", "assistant", "tool"]},
    content={"type": ["string", "array", "null"], "items": {"anyOf": [_TEXT_PART, _IMAGE_PART]}},
    reasoning=_TEXT,
    reasoning_content=_TEXT,
    tool_calls={"type": "array", "items": _CALL},
    tool_call_id=_TEXT,
)
_TOOL = _object(
    ["type", "function"],
    type=_FUNCTION,
    function=_object(["name"], name=_TEXT, description=_TEXT, parameters={"type": "object"}),
)
Message = Annotated[Json, WithJsonSchema(_MESSAGE)]
Tool = Annotated[Json, WithJsonSchema(_TOOL)]


class ConversationFields(TemplateFields):
    messages: FailFastList[Message]
    tools: FailFastList[Tool] = Field(default_factory=list)
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None

    def conversation(self) -> Conversation:
        conversation = self.templated(self.messages, self.tools, self.tool_choice)
        # Mistral's, DeepSeek's and Kimi's APIs mark the message that the model is to go on with.
        last = self.messages[-1] if self.messages else {}
        is_prefill = last.get("prefix") is True or last.get("partial") is True
        return replace(conversation, continue_final_message=True) if is_prefill else conversation


class ChatBody(ChoicesBody, ConversationFields):
    field_names: ClassVar[Mapping[str, str]] = {"prompt": "messages", "logprobs": "top_logprobs"}

    max_completion_tokens: int | None = Field(None, description="Wins over max_tokens.")
    logprobs: bool = False
    top_logprobs: int = 0
    include_reasoning: bool = Field(True, description="False leaves the reasoning out of the reply.")
    reasoning_format: str = Field(
        "auto", description="A model that reasons takes only auto and its synonyms."
    )
    separate_reasoning: bool = Field(True, description="A model that reasons takes only true.")

    @classmethod
    def read_synonyms(cls, fields: Fields) -> None:
        if "max_completion_tokens" in fields.data:
            fields.data.pop("max_tokens", None)
        super().read_synonyms(fields)

    def prompts(self, processor: InputProcessor) -> list[Prompt]:
        return [processor.chat_prompt(self.conversation())]

    def sampling_kwargs(self) -> Json:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        return self._sampling_with(
            n=self.n,
            max_tokens=self.max_tokens,
            logprobs=self.top_logprobs if self.logprobs else None,
            prompt_logprobs=self.prompt_logprobs,
        )

    def writer(self, generation: Generation) -> "ChatWriter":
        for name in SEPARATE_REASONING_FIELDS if generation.choices[0][0].prompt.style.reasoning else ():
            if getattr(self, name) not in SEPARATE_REASONING_FIELDS[name]:
                raise RequestError(
                    f"{name} cannot put the reasoning into the content; it is returned apart.", name
                )
        return ChatWriter(self, generation)


class ChatWriter(ChoicesWriter):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatBody, generation: Generation) -> None:
        super().__init__(body, generation)
        self._shows_reasoning = body.include_reasoning
        self._started: set[Choice] = set()

    def about_prompt(self) -> Json:
        return self.prompt_fields(self.choices[0])

    def whole_choice(self, choice: Choice) -> Json:
        answer, everything = choice.answer(), choice.as_delta()
        message: Json = {
            "role": "assistant",
            "content": answer.content,
            **_reasoning(answer.reasoning if answer.reasoning and self._shows_reasoning else None),
        }
        if answer.calls:
            message["content"] = answer.content or None
            message["tool_calls"] = [
                function_call(call.id, call.name, call.arguments) for call in answer.calls
            ]
        return {"message": message, "logprobs": self._logprobs(everything), **self.ending(everything)}

    def chunks(self, delta: Delta) -> Iterator[Json]:
        pieces = [piece for piece in _pieces(delta) if self._shows_reasoning or "reasoning" not in piece]
        if delta.choice not in self._started:
            self._started.add(delta.choice)
            yield {"delta": {"role": "assistant", "content": ""}, "logprobs": None, "finish_reason": None}
        for piece in pieces[:-1]:
            yield {"delta": piece, "logprobs": None, "finish_reason": None}
        logprobs, ending = self._logprobs(delta), self.ending(delta)
        if pieces or logprobs or any(ending.values()):
            yield {"delta": pieces[-1] if pieces else {"content": ""}, "logprobs": logprobs, **ending}

    def _logprobs(self, delta: Delta) -> Json | None:
        if delta.choice.params.logprobs is None:
            return None
        return {"content": self.scored_tokens(delta.token_ids, delta.scores)}


def _pieces(delta: Delta) -> Iterator[Json]:
    for event in delta.events:
        match event:
            case Content():
                yield {"content": event.text}
            case Reasoning():
                yield _reasoning(event.text)
            case CallStart():
                yield {"tool_calls": [{"index": event.index, **function_call(event.id, event.name, "")}]}
            case CallArguments():
                yield {"tool_calls": [{"index": event.index, "function": {"arguments": event.text}}]}


def _reasoning(text: str | None) -> Json:
    """vLLM's clients read the first name, and those of llama-server and SGLang the second."""
    return {"reasoning": text, "reasoning_content": text}
