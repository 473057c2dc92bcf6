"""`/v1/chat/completions`."""

from collections.abc import Iterator
from typing import Any

from livepath.errors import RequestError
from livepath.runtime.intake import Intake
from livepath.runtime.sequence import Sequence, Update
from livepath.server.reply import Dialect, Json
from livepath.server.schema import GenerationRequest


class ChatRequest(GenerationRequest):
    messages: list[Any]
    max_completion_tokens: int | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    add_generation_prompt: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None


class Chat(Dialect):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, request: ChatRequest, intake: Intake) -> None:
        if request.top_logprobs and not request.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        params = request.sampling_params(
            intake,
            max_tokens=request.max_tokens
            if request.max_completion_tokens is None
            else request.max_completion_tokens,
            logprobs=(request.top_logprobs or 0) if request.logprobs else None,
        )
        prompt = intake.chat_prompt(
            request.messages, request.add_generation_prompt is not False, request.chat_template_kwargs
        )
        super().__init__(request, [intake.sequences(prompt, params)], intake.tokenizer)
        self._started: set[Sequence] = set()

    def about_prompt(self) -> Json:
        return self.prompt_fields(self.prompts[0][0])

    def whole(self, sequence: Sequence) -> Json:
        everything = sequence.everything()
        message = {"role": "assistant", "content": everything.text}
        return {"message": message, "logprobs": self._logprobs(everything), **self.ending(everything)}

    def deltas(self, update: Update) -> Iterator[Json]:
        if update.sequence not in self._started:
            self._started.add(update.sequence)
            yield {"delta": {"role": "assistant", "content": ""}, "logprobs": None, "finish_reason": None}
        yield {"delta": {"content": update.text}, "logprobs": self._logprobs(update), **self.ending(update)}

    def _logprobs(self, update: Update) -> Json | None:
        if update.sequence.params.logprobs is None:
            return None
        content = [
            self._entry(token, score.logprob) | {"top_logprobs": [self._entry(*other) for other in score.top]}
            for token, score in zip(update.token_ids, update.scores, strict=True)
        ]
        return {"content": content}

    def _entry(self, token_id: int, logprob: float) -> Json:
        spelling = list(self.tokenizer.token_bytes(token_id))
        return {"token": self.token_name(token_id), "logprob": logprob, "bytes": spelling}
