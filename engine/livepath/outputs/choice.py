"""One choice of a request as its caller sees it: text, reasoning, tool calls and log-probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, field

from livepath.inputs.request import Request
from livepath.layers.pooling import Floats
from livepath.outputs.answer import Answer, Event, answer_of, joined
from livepath.outputs.detokenizer import Detokenizer
from livepath.outputs.parser import AnswerParser
from livepath.runtime.metrics import SequenceStats
from livepath.runtime.sequence import FinishReason, Sequence, Update
from livepath.sampling.logprobs import TokenScore
from livepath.text import Tokenizer


@dataclass
class Delta:
    """What a choice has gained. Its last delta has a finish reason."""

    choice: "Choice"
    token_ids: list[int] = field(default_factory=list)
    text: str = ""
    scores: list[TokenScore] = field(default_factory=list)  # one for each token, if logprobs were asked for
    events: list[Event] = field(default_factory=list)  # the text, parsed
    finish_reason: FinishReason | None = None


class Choice:
    """Detokenises and parses the tokens of one sequence, and keeps the result.

    The engine knows only of stop tokens and lengths. A stop string, or a tool call beyond the one allowed,
    is found here, when the sequence may be a few tokens further. Those tokens are dropped, so the result is
    the same however far the engine ran ahead.
    """

    def __init__(self, sequence: Sequence, tokenizer: Tokenizer) -> None:
        self.sequence = sequence
        self.prompt = sequence.request.prompt
        self.params = params = sequence.request.params
        self.stats = SequenceStats()
        self._tokenizer = tokenizer
        self._marker_ids = {tokenizer.added_id(marker) for marker in self.prompt.style.markers}
        self._parser = AnswerParser(self.prompt.style, is_structured=params.structured_outputs is not None)
        self._detokenizer = Detokenizer(params.stop or (), params.include_stop_str_in_output)
        # A dialect's own rule for stopping. Given each new text, it may say how much of that ends the choice.
        self.length_to_keep: Callable[[str], int | None] | None = None

        self.token_ids: list[int] = []
        self.prompt_scores: list[TokenScore] = []  # from the second token on
        self.pooled: Floats | None = None
        self._scores: list[TokenScore] = []
        self._pieces: list[str] = []
        self._events: list[Event] = []
        self.reasoning_tokens = 0
        self.finish_reason: FinishReason | None = None
        self.stop_reason: str | int | None = None
        self.error: Exception | None = None

    @property
    def called_tools(self) -> bool:
        """Whether the model stopped by itself, after tool calls that are all complete."""
        calls = self.answer().calls if self.finish_reason == "stop" else []
        return bool(calls) and all(call.complete for call in calls)

    def advance(self, update: Update) -> Delta:
        """Takes in the update's tokens, up to the one that ends the choice."""
        delta = Delta(self)
        self.prompt_scores += update.prompt_scores
        self.pooled = update.pooled
        for token_id in update.token_ids:
            if self.finish_reason is None:
                self._append(token_id, delta)
        delta.scores = update.scores[: len(delta.token_ids)]
        self._scores += delta.scores
        if self.finish_reason is None:
            self.finish_reason, self.error = update.finish_reason, update.error
        delta.finish_reason = self.finish_reason
        return delta

    def token_bytes(self, token_id: int) -> bytes:
        """What a generated token adds to this choice's text."""
        if token_id in self.sequence.request.stop_ids and not self.params.include_stop_str_in_output:
            return b""
        is_hidden = self.params.skip_special_tokens and token_id not in self._marker_ids
        if is_hidden and self._tokenizer.is_control(token_id):
            return b""
        return self._tokenizer.token_bytes(token_id)

    def as_delta(self) -> Delta:
        """All the deltas so far, as one."""
        text, events = "".join(self._pieces), joined(self._events)
        return Delta(self, self.token_ids, text, self._scores, events, self.finish_reason)

    def answer(self) -> Answer:
        return answer_of(self._events)

    def _append(self, token_id: int, delta: Delta) -> None:
        request, params = self.sequence.request, self.params
        self.token_ids.append(token_id)
        is_stop = token_id in request.stop_ids
        is_last = is_stop or len(self.token_ids) >= request.max_tokens
        may_stop = len(self.token_ids) > params.min_tokens
        text = self._detokenizer.feed(self.token_bytes(token_id), may_stop, is_last)
        matched = self._detokenizer.matched
        kept = self.length_to_keep(text) if self.length_to_keep else None
        text = text[:kept]
        delta.events += self._parse(text, is_last or matched is not None or kept is not None)
        delta.text += text
        delta.token_ids.append(token_id)
        if matched is not None:
            self.finish_reason, self.stop_reason = "stop", matched
        elif is_stop:
            self.finish_reason = "stop"
            self.stop_reason = token_id if token_id in (params.stop_token_ids or ()) else None
        elif self._parser.has_enough_calls or kept is not None:
            self.finish_reason = "stop"

    def _parse(self, text: str, last: bool) -> list[Event]:
        was_reasoning = self._parser.is_reasoning
        events = self._parser.feed(text, last)
        self.reasoning_tokens += was_reasoning or self._parser.is_reasoning
        self._pieces.append(text)
        self._events += events
        return events


def choices_for(request: Request, tokenizer: Tokenizer) -> list[Choice]:
    return [Choice(sequence, tokenizer) for sequence in Sequence.for_request(request)]
