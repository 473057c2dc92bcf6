"""Ollama's `/api/chat` and `/api/generate`, which stream lines of JSON unless told not to."""

import json
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import ClassVar

from pydantic import Field, StrictInt

from livepath.errors import LivepathError, RequestError
from livepath.inputs.images import ImagePart
from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt
from livepath.outputs.answer import Answer, CallArguments, CallEnd, CallStart, Event, answer_of
from livepath.outputs.choice import Delta
from livepath.server.dialects.base import FailFastList
from livepath.server.dialects.chat import ConversationFields, Message
from livepath.server.dialects.keep_alive import KeepAliveFields
from livepath.server.dialects.request import GenerationBody
from livepath.server.dialects.templating import TemplateFields
from livepath.server.dialects.writer import Generation, ReplyWriter
from livepath.server.errors import ollama_error
from livepath.server.wire import NDJSON, Json, is_finite, json_line


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class OllamaBody(GenerationBody, TemplateFields, KeepAliveFields):
    """`options`, `think` and `format` are read as in every dialect."""

    field_names: ClassVar[Mapping[str, str]] = {"max_tokens": "num_predict", "logprobs": "top_logprobs"}

    stream: bool = Field(True, description="Answer with a line of JSON for each piece.")
    options: Json = Field({}, description="Sampling parameters, such as temperature and num_predict.")
    think: bool | str | None = Field(None, description="Turns reasoning on or off, or sets its effort.")
    num_predict: int | None = Field(None, description="Most tokens; usually given in options.")
    logprobs: bool = False
    top_logprobs: int = 0

    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def shaped(self, answer: Answer) -> Json:
        """The fields that hold an answer, or a piece of one."""

    def last_fields(self, token_ids: list[int]) -> Json:
        """What only the last line has, given the tokens of the prompt and the answer."""
        return {}

    def reply_if_empty(self) -> Json | None:
        if not self.is_empty():
            return None
        reason = "unload" if self.keep_alive == 0 else "load"
        return {
            "created_at": timestamp(time.time()),
            **self.shaped(Answer()),
            "done": True,
            "done_reason": reason,
        }

    def sampling_kwargs(self) -> Json:
        logprobs = self.top_logprobs if self.logprobs else None
        return self._sampling_with(max_tokens=self.num_predict or None, logprobs=logprobs)

    def writer(self, generation: Generation) -> "OllamaWriter":
        return OllamaWriter(self, generation)


class OllamaChatBody(OllamaBody, ConversationFields):
    field_names: ClassVar[Mapping[str, str]] = {**OllamaBody.field_names, "prompt": "messages"}

    messages: FailFastList[Message] = Field([], description="With none, the request only loads the model.")

    def is_empty(self) -> bool:
        return not self.messages

    def prompts(self, processor: InputProcessor) -> list[Prompt]:
        turns = with_call_ids(self.messages)
        conversation = self.templated(turns, self.tools, self.tool_choice)
        last = turns[-1] if turns else {}
        if last.get("role") == "assistant" and last.get("content") and not last.get("tool_calls"):
            conversation = replace(conversation, continue_final_message=True)
        return [processor.chat_prompt(conversation)]

    def shaped(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.content, **_thinking(answer)}
        for call in answer.calls:
            if call.complete and is_finite(arguments := json.loads(call.arguments)):
                function = {"name": call.name, "arguments": arguments}
                message.setdefault("tool_calls", []).append({"id": call.id, "function": function})
            else:  # arguments must be an object here, so what is not one comes as text
                message["content"] += f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}'
        return {"message": message}


def with_call_ids(messages: list[Json]) -> list[Json]:
    """Calls need no ids here, and a result names its tool. Templates pair the two by id."""
    turns: list[Json] = []
    unanswered: dict[str, deque[str]] = {}
    for number, message in enumerate(messages):
        turn: Json = message | {"role": str(message.get("role")).lower()}
        calls = turn.get("tool_calls")
        if isinstance(calls, list) and all(isinstance(call, dict) for call in calls):
            turn["tool_calls"] = [
                call | {"id": call.get("id") or f"call_{number}_{index}"} for index, call in enumerate(calls)
            ]
            unanswered = _ids_by_tool(turn["tool_calls"])
        if turn["role"] == "tool" and (name := turn.get("tool_name") or next(iter(unanswered), None)):
            turn["name"] = name = str(name)
            if ids := unanswered.get(name):
                turn["tool_call_id"] = turn.get("tool_call_id") or ids[0]
                ids.popleft()
            if not ids:
                unanswered.pop(name, None)
        turns.append(turn)
    return turns


def _ids_by_tool(calls: list[Json]) -> dict[str, deque[str]]:
    ids: dict[str, deque[str]] = {}
    for call in calls:
        name = call["function"].get("name") if isinstance(call.get("function"), dict) else None
        ids.setdefault(str(name), deque()).append(str(call["id"]))
    return ids


class OllamaGenerateBody(OllamaBody):
    field_names: ClassVar[Mapping[str, str]] = {**OllamaBody.field_names, "messages": "prompt"}

    prompt: str = Field("", description="With none, the request only loads the model.")
    suffix: str = Field("", description="The text after the gap, for a model that fills in the middle.")
    system: str = ""
    images: FailFastList[str] = Field([], description="In base64. The model is shown them before the prompt.")
    raw: bool = Field(False, description="Leaves out the chat template.")
    context: FailFastList[StrictInt] = Field([], description="An earlier reply's, to go on from it.")

    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or self.images)

    def prompts(self, processor: InputProcessor) -> list[Prompt]:
        is_templated = processor.chat_template and not (self.raw or self.suffix)
        if self.system and not is_templated:
            raise RequestError("system needs a chat template, and cannot go with raw or suffix.", "system")
        if self.context and (self.raw or self.suffix):
            raise RequestError("context cannot go with raw or suffix.", "context")
        if self.images and self.suffix:
            raise RequestError("images cannot go with suffix.", "images")
        images = [
            ImagePart(image, f"images[{index}]" if self.images[1:] else "images")
            for index, image in enumerate(self.images)
        ]
        if self.suffix:
            return [processor.infill("suffix").prompt(self.prompt, self.suffix)]
        if is_templated:
            system = [{"role": "system", "content": self.system}] if self.system else []
            turns: list[Json] = [*system, {"role": "user", "content": [*images, self.prompt]}]
            prompt = processor.chat_prompt(self.templated(turns, [], None))
        elif images:
            prompt = processor.image_prompt(self.prompt, images, self.mm_processor_kwargs)
        else:
            prompt = processor.text_prompt(self.prompt)
        if not self.context:
            return [prompt]
        earlier, (bos, _) = processor.token_prompt(self.context).token_ids, processor.tokenizer.frame
        own = prompt.token_ids[len(bos) :] if prompt.token_ids[: len(bos)] == bos else prompt.token_ids
        shift = len(earlier) + len(own) - len(prompt.token_ids)
        media = tuple(replace(item, start=item.start + shift, end=item.end + shift) for item in prompt.media)
        return [replace(prompt, token_ids=earlier + own, media=media)]

    def shaped(self, answer: Answer) -> Json:
        return {"response": answer.content, **_thinking(answer)}

    def last_fields(self, token_ids: list[int]) -> Json:
        return {} if self.raw or self.suffix else {"context": token_ids}


def _thinking(answer: Answer) -> Json:
    return {"thinking": answer.reasoning} if answer.reasoning else {}


class OllamaWriter(ReplyWriter):
    stream_type = NDJSON

    def __init__(self, body: OllamaBody, generation: Generation) -> None:
        super().__init__(generation, "ollama-")
        self._body = body
        self._began_at = time.monotonic() - body.load_seconds
        self._call: list[Event] = []  # a call is sent whole, so its pieces wait for its end

    def response_json(self) -> Json:
        (choice,) = self.choices
        return self._piece(choice.answer()) | self._logprobs(choice.as_delta()) | self._ending()

    def delta_events(self, delta: Delta) -> Iterator[str]:
        answer = answer_of(
            each for each in delta.events if not isinstance(each, CallStart | CallArguments | CallEnd)
        )
        for event in delta.events:
            if isinstance(event, CallStart | CallArguments | CallEnd):
                self._call.append(replace(event, index=0))
            if isinstance(event, CallEnd):
                answer.calls += answer_of(self._call).calls
                self._call = []
        if answer != Answer() or delta.scores:
            yield json_line(self._piece(answer) | self._logprobs(delta))

    def heartbeat(self) -> Iterator[str]:
        yield json_line(self._piece(Answer()))

    def end_events(self) -> Iterator[str]:
        yield json_line(self._piece(answer_of(self._call)) | self._ending())

    def failure(self, error: LivepathError) -> Iterable[str]:
        yield json_line(ollama_error(error))

    def _piece(self, answer: Answer) -> Json:
        heading = {"model": self.generation.model, "created_at": timestamp(time.time())}
        return heading | self._body.shaped(answer) | {"done": False}

    def _logprobs(self, delta: Delta) -> Json:
        return {"logprobs": self.scored_tokens(delta.token_ids, delta.scores)} if delta.scores else {}

    def _ending(self) -> Json:
        (choice,), (prefill, decode) = self.choices, self.durations()
        seconds = {
            "total_duration": time.monotonic() - self._began_at,
            "load_duration": self._body.load_seconds,
            "prompt_eval_duration": prefill,
            "eval_duration": decode,
        }
        return {
            "done": True,
            "done_reason": choice.finish_reason,
            "prompt_eval_count": self.prompt_tokens,
            "eval_count": self.output_tokens,
            **{name: round(1e9 * each) for name, each in seconds.items()},
            **self._body.last_fields(_text_tokens(choice.prompt) + choice.token_ids),
        }


def _text_tokens(prompt: Prompt) -> list[int]:
    """A later request that brings these back has no images, and their placeholders alone would be noise."""
    token_ids = list(prompt.token_ids)
    for item in reversed(prompt.media):
        del token_ids[item.start : item.end]
    return token_ids
