"""Runs a planned step on the model: `submit` starts the forward pass, and `collect` samples from it."""

from dataclasses import dataclass, field
from functools import partial

from torch import Tensor

from livepath.cache import blocks_for
from livepath.config import EngineSettings
from livepath.errors import GenerationError
from livepath.graph import Driver, Seam, Span
from livepath.models import Model
from livepath.ops import Caches, Ops
from livepath.runtime.scheduler import Chunk
from livepath.sampling.logprobs import TokenScore, score_token
from livepath.sampling.sampler import host_row, sample

# Logits for a whole prompt would take gigabytes, so it is scored this many rows at a time.
_SCORED_ROWS = 48


@dataclass(frozen=True)
class InFlight:
    chunks: list[Chunk]
    hidden: Tensor


@dataclass
class Outcome:
    """What a step gave one chunk. A chunk that is not its sequence's final one gets no token."""

    prompt_scores: list[TokenScore] = field(default_factory=list)
    token: tuple[int, TokenScore | None] | None = None
    error: Exception | None = None


class Runner:
    def __init__(
        self, ops: Ops, model: Model, caches: Caches, settings: EngineSettings, max_model_len: int, seam: Seam
    ) -> None:
        self._ops = ops
        self._model = model
        self.seam = seam
        self._driver = Driver(
            partial(model.forward, caches=caches),
            self.seam,
            max_tokens=settings.max_num_batched_tokens,
            max_sequences=settings.max_num_seqs,
            max_blocks=blocks_for(max_model_len),
        )

    def submit(self, chunks: list[Chunk]) -> InFlight:
        spans = [
            Span(sequence.token_ids[start:end], start, sequence.blocks, slots)
            for sequence, start, end, slots in chunks
        ]
        return InFlight(chunks, self._driver.run(spans))

    def collect(self, step: InFlight) -> list[Outcome]:
        outcomes = [Outcome() for _ in step.chunks]
        last_rows: dict[int, int] = {}
        row = 0
        for index, chunk in enumerate(step.chunks):
            if chunk.sequence.scores_prompt:
                try:
                    outcomes[index].prompt_scores = self._score_prompt(chunk, step.hidden[row:])
                except GenerationError as error:
                    outcomes[index].error = error
            row += chunk.end - chunk.start
            if chunk.is_final and chunk.sequence.max_tokens > 0:
                last_rows[index] = row - 1
        if last_rows:
            logits = self._model.logits(self._ops.take_rows(step.hidden, list(last_rows.values())))
            states = [step.chunks[index].sequence.sampling for index in last_rows]
            for index, result in zip(last_rows, sample(self._ops, logits, states), strict=True):
                if isinstance(result, GenerationError):
                    outcomes[index].error = result
                else:
                    outcomes[index].token = result
        return outcomes

    def every_logit(self, step: InFlight) -> Tensor:
        return self._model.logits(step.hidden).float().cpu()

    def _score_prompt(self, chunk: Chunk, hidden: Tensor) -> list[TokenScore]:
        """Scores the prompt tokens that this chunk predicts, except any scored before a preemption."""
        sequence = chunk.sequence
        end = min(chunk.end, len(sequence.prompt_ids) - 1)
        scores = []
        for first in range(max(chunk.start, len(sequence.prompt_scores)), end, _SCORED_ROWS):
            last = min(first + _SCORED_ROWS, end)
            logits = self._model.logits(hidden[first - chunk.start : last - chunk.start])
            for row, token in enumerate(sequence.prompt_ids[first + 1 : last + 1]):
                scores.append(score_token(host_row(logits, row), token, sequence.params.prompt_logprobs or 0))
        return scores
