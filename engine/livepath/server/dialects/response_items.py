"""An answer as the output items of the Responses API, and the events that stream them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from livepath.errors import LivepathError
from livepath.outputs.answer import CallArguments, CallEnd, CallStart, Content, Reasoning
from livepath.outputs.choice import Delta
from livepath.server.dialects.response_tools import OfferedTool, custom_input, flat_name
from livepath.server.dialects.writer import Generation, ReplyWriter, new_id
from livepath.server.errors import client_message
from livepath.server.wire import Json, event_frame


@dataclass(frozen=True)
class _Kind:
    type: str
    id_prefix: str
    event: str  # what its `.delta` and `.done` events are called
    key: str  # where its text goes
    has_parts: bool


_MESSAGE = _Kind("message", "msg_", "output_text", "text", True)
_REASONING = _Kind("reasoning", "rs_", "reasoning_text", "text", True)
_FUNCTION = _Kind("function_call", "fc_", "function_call_arguments", "arguments", False)
_CUSTOM = _Kind("custom_tool_call", "ctc_", "custom_tool_call_input", "input", False)


@dataclass
class _Item:
    kind: _Kind
    id: str
    fields: Json
    status: str = "in_progress"
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)

    @property
    def text(self) -> str:
        text = "".join(self.pieces)
        return custom_input(text) if self.kind is _CUSTOM else text

    def part(self) -> Json:
        part = {"type": self.kind.event, "text": self.text}
        return part | {"annotations": [], "logprobs": self.logprobs} if self.kind is _MESSAGE else part

    def written(self) -> Json:
        item = {"id": self.id, "type": self.kind.type, "status": self.status, **self.fields}
        if not self.kind.has_parts:
            return item | {self.kind.key: self.text}
        return item | {"content": [self.part()] if self.pieces else []}


class ResponsesWriter(ReplyWriter):
    def __init__(self, generation: Generation, tools: list[OfferedTool], repeated: Json) -> None:
        super().__init__(generation, "resp_")
        (self._choice,) = self.choices
        self._tools = {flat_name(offered.namespace, offered.tool.name): offered for offered in tools}
        self._repeated = repeated  # the request's fields that a response repeats
        self._numbers = itertools.count()
        self._items: list[_Item] = []
        self._open: _Item | None = None
        self._unclaimed: list[Json] = []  # tokens whose text has not come yet
        self._tokens_seen = 0

    def response_json(self) -> Json:
        for _ in itertools.chain(self.delta_events(self._choice.as_delta()), self._finish()):
            pass
        return self._final()

    def start_events(self) -> Iterator[str]:
        yield self._event("created", response=self._response("in_progress"))
        yield from self.heartbeat()

    def delta_events(self, delta: Delta) -> Iterator[str]:
        if delta.scores:
            thought = max(0, self._choice.reasoning_tokens - self._tokens_seen)
            self._unclaimed += self.scored_tokens(delta.token_ids[thought:], delta.scores[thought:])
            self._tokens_seen += len(delta.token_ids)
        for event in delta.events:
            match event:
                case Content():
                    yield from self._enter(_MESSAGE, role="assistant")
                    yield from self._add(event.text)
                case Reasoning():
                    yield from self._enter(_REASONING, summary=[])
                    yield from self._add(event.text)
                case CallStart():
                    yield from self._enter_call(event)
                case CallArguments():
                    yield from self._add(event.text)
                case CallEnd():
                    yield from self._leave(event.complete)

    def heartbeat(self) -> Iterator[str]:
        # An event, because Codex takes a stream of comments for a dead one.
        yield self._event("in_progress", response=self._response("in_progress"))

    def end_events(self) -> Iterator[str]:
        yield from self._finish()
        response = self._final()
        yield self._event(response["status"], response=response)

    def failure(self, error: LivepathError) -> Iterator[str]:
        yield from self._leave(False)
        problem = {"code": "server_error", "message": client_message(error)}
        yield self._event("failed", response=self._ended("failed") | {"error": problem})

    def _enter_call(self, call: CallStart) -> Iterator[str]:
        offered = self._tools.get(call.name)
        fields = {"call_id": call.id, "name": offered.tool.name if offered else call.name}
        if offered and offered.namespace:
            fields["namespace"] = offered.namespace
        return self._enter(_CUSTOM if offered and offered.is_custom else _FUNCTION, **fields)

    def _enter(self, kind: _Kind, **fields: object) -> Iterator[str]:
        if self._open and self._open.kind is kind:
            return
        yield from self._leave(True)
        item = self._open = _Item(kind, new_id(kind.id_prefix), fields)
        self._items.append(item)
        yield self._event("output_item.added", output_index=len(self._items) - 1, item=item.written())
        if kind.has_parts:
            yield self._item_event("content_part.added", part=item.part())

    def _add(self, text: str) -> Iterator[str]:
        item = self._items[-1]
        item.pieces.append(text)
        scored, self._unclaimed = self._unclaimed, self._unclaimed if item.kind is _REASONING else []
        if item.kind is _MESSAGE:
            item.logprobs += scored
            yield self._item_event("output_text.delta", delta=text, logprobs=scored)
        elif item.kind is not _CUSTOM:  # whose input is known only when its JSON is
            yield self._item_event(f"{item.kind.event}.delta", delta=text)

    def _leave(self, is_complete: bool) -> Iterator[str]:
        item, self._open = self._open, None
        if item is None:
            return
        item.status = "completed" if is_complete else "incomplete"
        done: Json = {item.kind.key: item.text}
        if item.kind is _CUSTOM:
            yield self._item_event(f"{item.kind.event}.delta", delta=item.text)
        elif item.kind is _MESSAGE:
            done["logprobs"] = item.logprobs
        elif item.kind is _FUNCTION:
            done["name"] = item.fields["name"]
        yield self._item_event(f"{item.kind.event}.done", **done)
        if item.kind.has_parts:
            yield self._item_event("content_part.done", part=item.part())
        yield self._event("output_item.done", output_index=len(self._items) - 1, item=item.written())

    def _finish(self) -> Iterator[str]:
        if not self._items:
            yield from self._enter(_MESSAGE, role="assistant")
            self._items[0].pieces.append("")
        self._items[-1].logprobs += self._unclaimed
        yield from self._leave(self._choice.finish_reason != "length")

    def _item_event(self, name: str, /, **fields: object) -> str:
        item = self._items[-1]
        if item.kind.has_parts:
            fields["content_index"] = 0
        return self._event(name, item_id=item.id, output_index=len(self._items) - 1, **fields)

    def _event(self, name: str, /, **fields: object) -> str:
        return event_frame({"type": f"response.{name}", "sequence_number": next(self._numbers), **fields})

    def _final(self) -> Json:
        if self._choice.finish_reason == "length":
            return self._ended("incomplete") | {"incomplete_details": {"reason": "max_output_tokens"}}
        return self._ended("completed")

    def _ended(self, status: str) -> Json:
        usage = {
            "input_tokens": self.prompt_tokens,
            "input_tokens_details": {"cached_tokens": self.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": self.output_tokens,
            "output_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": self.prompt_tokens + self.output_tokens,
        }
        return self._response(status) | {"output": [item.written() for item in self._items], "usage": usage}

    def _response(self, status: str) -> Json:
        return {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "model": self.generation.model,
            "status": status,
            "output": [],
            "usage": None,
            "error": None,
            "incomplete_details": None,
            "previous_response_id": None,
            "store": False,
            "truncation": "disabled",
            "temperature": self._choice.params.temperature,
            "top_p": self._choice.params.top_p,
            **self._repeated,
        }
