"""An answer as Anthropic's content blocks, and the events that stream them."""

from collections.abc import Iterator

from pydantic_core import from_json

from livepath.errors import LivepathError
from livepath.outputs.answer import CallArguments, CallEnd, CallStart, Content, Reasoning
from livepath.outputs.choice import Delta
from livepath.server.dialects.writer import Generation, ReplyWriter
from livepath.server.errors import anthropic_error
from livepath.server.wire import Json, event_frame, is_finite

# Clients send a thinking block back only if it is signed. Nothing checks the signature.
_SIGNATURE = "livepath"


class MessagesWriter(ReplyWriter):
    def __init__(self, generation: Generation) -> None:
        super().__init__(generation, "msg_")
        (self._choice,) = self.choices
        self._has_begun = False
        self._index = -1
        self._open: str | None = None  # the type of the block that is being streamed

    def response_json(self) -> Json:
        calls = self._choice.answer().calls
        blocks: list[Json] = []
        for event in self._choice.as_delta().events:
            match event:
                case Content():
                    blocks.append(_text(event.text))
                case Reasoning():
                    blocks.append(_thinking(event.text, _SIGNATURE))
                case CallStart():
                    blocks.append(_tool_use(event, _parsed(calls[event.index].arguments)))
        return self._message(blocks or [_text("")], self.output_tokens) | self._ending()

    def delta_events(self, delta: Delta) -> Iterator[str]:
        yield from self._begin()
        for event in delta.events:
            match event:
                case Content():
                    yield from self._enter(_text(""))
                    yield self._delta("text_delta", text=event.text)
                case Reasoning():
                    yield from self._enter(_thinking("", ""))
                    yield self._delta("thinking_delta", thinking=event.text)
                case CallStart():
                    yield from self._enter(_tool_use(event, {}))
                case CallArguments():
                    yield self._delta("input_json_delta", partial_json=event.text)
                case CallEnd():
                    yield from self._leave()

    def heartbeat(self) -> Iterator[str]:
        yield from self._begin()
        yield event_frame({"type": "ping"})

    def end_events(self) -> Iterator[str]:
        if self._index < 0:
            yield from self._enter(_text(""))
        yield from self._leave()
        usage = self._usage(self.output_tokens)
        yield event_frame({"type": "message_delta", "delta": self._ending(), "usage": usage})
        yield event_frame({"type": "message_stop"})

    def failure(self, error: LivepathError) -> Iterator[str]:
        yield event_frame(anthropic_error(error))

    def _begin(self) -> Iterator[str]:
        """`message_start` waits for something to follow it, because by then the cache hit is known."""
        if not self._has_begun:
            self._has_begun = True
            yield event_frame({"type": "message_start", "message": self._message([], 0)})

    def _enter(self, block: Json) -> Iterator[str]:
        if self._open != block["type"]:
            yield from self._leave()
            self._index, self._open = self._index + 1, block["type"]
            yield event_frame({"type": "content_block_start", "index": self._index, "content_block": block})

    def _leave(self) -> Iterator[str]:
        if self._open == "thinking":
            yield self._delta("signature_delta", signature=_SIGNATURE)
        if self._open:
            yield event_frame({"type": "content_block_stop", "index": self._index})
        self._open = None

    def _delta(self, kind: str, **fields: str) -> str:
        delta = {"type": kind, **fields}
        return event_frame({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _message(self, blocks: list[Json], output_tokens: int) -> Json:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.generation.model,
            "content": blocks,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage(output_tokens),
        }

    def _ending(self) -> Json:
        choice = self._choice
        if choice.called_tools:
            return {"stop_reason": "tool_use", "stop_sequence": None}
        if isinstance(choice.stop_reason, str):
            return {"stop_reason": "stop_sequence", "stop_sequence": choice.stop_reason}
        reason = "max_tokens" if choice.finish_reason == "length" else "end_turn"
        return {"stop_reason": reason, "stop_sequence": None}

    def _usage(self, output_tokens: int) -> Json:
        cached = self.cached_tokens
        return {
            "input_tokens": self.prompt_tokens - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": output_tokens,
        }


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _thinking(text: str, signature: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": signature}


def _tool_use(call: CallStart, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _parsed(arguments: str) -> Json:
    """A call that was cut short keeps the arguments that were whole, as the SDK makes of its stream."""
    try:
        value = from_json(arguments, allow_partial=True)
    except ValueError:
        return {}
    return value if isinstance(value, dict) and is_finite(value) else {}
