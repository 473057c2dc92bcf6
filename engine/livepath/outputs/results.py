"""The results of the Python API, in the shape of vLLM's."""

from dataclasses import dataclass, field

from livepath.outputs.answer import ToolCall
from livepath.outputs.choice import Choice
from livepath.sampling.logprobs import TokenScore
from livepath.text import Tokenizer


@dataclass
class Logprob:
    logprob: float
    rank: int
    decoded_token: str


@dataclass
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None
    logprobs: list[dict[int, Logprob]] | None
    finish_reason: str | None
    stop_reason: str | int | None
    # The text of a chat's answer, taken apart.
    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[int, Logprob] | None] | None
    outputs: list[CompletionOutput]
    num_cached_tokens: int
    finished: bool = True


@dataclass
class EmbeddingOutput:
    embedding: list[float]


@dataclass
class EmbeddingRequestOutput:
    request_id: str
    outputs: EmbeddingOutput
    prompt_token_ids: list[int]
    num_cached_tokens: int
    finished: bool = True


@dataclass
class ScoringOutput:
    score: float


@dataclass
class ScoringRequestOutput:
    request_id: str
    outputs: ScoringOutput
    prompt_token_ids: list[int]
    num_cached_tokens: int
    finished: bool = True


def request_output(request_id: str, choices: list[Choice], tokenizer: Tokenizer) -> RequestOutput:
    first = choices[0]
    return RequestOutput(
        request_id,
        first.prompt.text,
        first.prompt.token_ids,
        prompt_logprobs(first, tokenizer),
        [_completion(index, choice, tokenizer) for index, choice in enumerate(choices)],
        first.sequence.cached_tokens or 0,
    )


def embedding_output(request_id: str, choice: Choice, embedding: list[float]) -> EmbeddingRequestOutput:
    cached = choice.sequence.cached_tokens or 0
    return EmbeddingRequestOutput(request_id, EmbeddingOutput(embedding), choice.prompt.token_ids, cached)


def scoring_output(request_id: str, choice: Choice, score: float) -> ScoringRequestOutput:
    cached = choice.sequence.cached_tokens or 0
    return ScoringRequestOutput(request_id, ScoringOutput(score), choice.prompt.token_ids, cached)


def prompt_logprobs(choice: Choice, tokenizer: Tokenizer) -> list[dict[int, Logprob] | None] | None:
    if choice.params.prompt_logprobs is None:
        return None
    scored = zip(choice.prompt.token_ids[1:], choice.prompt_scores, strict=True)
    return [None, *(_by_token(token, score, tokenizer) for token, score in scored)]


def _completion(index: int, choice: Choice, tokenizer: Tokenizer) -> CompletionOutput:
    output, logprobs, total = choice.as_delta(), None, None
    if choice.params.logprobs is not None:
        logprobs = [
            _by_token(token, score, tokenizer)
            for token, score in zip(output.token_ids, output.scores, strict=True)
        ]
        total = sum(score.logprob for score in output.scores)
    answer = choice.answer()
    return CompletionOutput(
        index,
        output.text,
        output.token_ids,
        total,
        logprobs,
        choice.finish_reason,
        choice.stop_reason,
        answer.content,
        answer.reasoning,
        answer.calls,
    )


def _by_token(token: int, score: TokenScore, tokenizer: Tokenizer) -> dict[int, Logprob]:
    """The token itself first, then the likeliest ones."""
    entries = {token: Logprob(score.logprob, score.rank, tokenizer.token_text(token))}
    for rank, (other, logprob) in enumerate(score.top, 1):
        entries[other] = Logprob(logprob, rank, tokenizer.token_text(other))
    return entries
