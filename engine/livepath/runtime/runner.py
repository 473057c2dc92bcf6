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
from livepath.sampling.sampler import host_row
from livepath.speculation import Candidate, Progress, Speculator, Verdict, verify

# Logits for a whole prompt would take gigabytes, so it is scored this many rows at a time.
_SCORED_ROWS = 48


@dataclass(frozen=True)
class InFlight:
    chunks: list[Chunk]
    hidden: Tensor


@dataclass
class Outcome:
    """What a step gave one chunk. A chunk that is not its sequence's final one gets no token."""

    first_row: int
    prompt_scores: list[TokenScore] = field(default_factory=list)
    verdict: Verdict = field(default_factory=Verdict)


class Runner:
    def __init__(
        self,
        ops: Ops,
        model: Model,
        caches: Caches,
        settings: EngineSettings,
        max_model_len: int,
        seam: Seam,
        speculator: Speculator | None,
    ) -> None:
        self._ops = ops
        self._model = model
        self._caches = caches
        self.seam = seam
        self.speculator = speculator
        self._driver = Driver(
            partial(model.forward, caches=caches),
            self.seam,
            max_tokens=settings.max_num_batched_tokens,
            max_sequences=settings.max_num_seqs,
            max_blocks=blocks_for(max_model_len),
            decode_tokens=1 + (speculator.most_tokens if speculator else 0),
        )

    def submit(self, chunks: list[Chunk]) -> InFlight:
        spans = [
            Span(
                sequence.token_ids[start:end] + drafts, start, sequence.blocks, slots, sounds=sequence.sounds
            )
            for sequence, start, end, _, drafts, slots in chunks
        ]
        return InFlight(chunks, self._model.run(self._driver, spans, self._caches))

    def collect(self, step: InFlight) -> list[Outcome]:
        outcomes, sampled = [], []
        rows: list[int] = []
        row = 0
        for chunk in step.chunks:
            outcomes.append(outcome := Outcome(row))
            if chunk.sequence.scores_prompt:
                try:
                    outcome.prompt_scores = self._score_prompt(chunk, step.hidden[row:])
                except GenerationError as error:
                    outcome.verdict.error = error
            row += chunk.rows
            if chunk.is_final and chunk.sequence.max_tokens > 0 and outcome.verdict.error is None:
                sampled.append((outcome, Candidate(chunk.sequence.sampling, chunk.drafts)))
                rows += range(row - 1 - len(chunk.drafts), row)
        if sampled:
            logits = self._model.logits(self._ops.take_rows(step.hidden, rows))
            verdicts = verify(self._ops, logits, [candidate for _, candidate in sampled])
            for (outcome, _), verdict in zip(sampled, verdicts, strict=True):
                outcome.verdict = verdict
        return outcomes

    def draft(self, batch: list[Progress]) -> None:
        if self.speculator is not None and batch:
            self.speculator.proposer.propose(batch)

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
