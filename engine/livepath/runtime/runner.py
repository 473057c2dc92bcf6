"""Runs a planned step on the model: `submit` and `sample` launch its work, and `collect` waits for it."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor

from livepath.cache import blocks_for
from livepath.config import EngineSettings
from livepath.errors import GenerationError
from livepath.graph import DeviceToken, GraphCapturer, GraphRunner, SequenceInput
from livepath.models import Model
from livepath.ops import Caches, Ops
from livepath.parallel.leader import Leader
from livepath.runtime.scheduler import ScheduledSequence
from livepath.runtime.sequence import Sequence
from livepath.sampling.logprobs import TokenScore, score_token
from livepath.sampling.sampler import host_row
from livepath.speculation import Candidate, Progress, Speculator, Verdict, Verification

# Logits for a whole prompt would take gigabytes, so it is scored this many rows at a time.
_SCORED_ROWS = 48


@dataclass(frozen=True)
class InFlight:
    chunks: list[ScheduledSequence]
    hidden: Tensor


@dataclass
class Outcome:
    """What a step gave one chunk. A chunk that is not its sequence's final one gets no token."""

    first_row: int
    prompt_scores: list[TokenScore] = field(default_factory=list)
    verdict: Verdict = field(default_factory=Verdict)


@dataclass(frozen=True)
class Sampled:
    """A step whose tokens are being drawn, for the chunks at these `places`."""

    chunks: list[ScheduledSequence]
    outcomes: list[Outcome]
    places: list[int]
    verification: Verification | None

    def device_tokens(self) -> Iterator[tuple[Sequence, DeviceToken]]:
        if self.verification is not None:
            for index, place in enumerate(self.places):
                sequence = self.chunks[place].sequence
                yield sequence, DeviceToken(self.verification.first.ids, index, sequence.token_ids[-1])


class Runner:
    def __init__(
        self,
        ops: Ops,
        model: Model,
        caches: Caches,
        settings: EngineSettings,
        max_model_len: int,
        capturer: GraphCapturer,
        speculator: Speculator | None,
        leader: Leader | None = None,
    ) -> None:
        self._ops = ops
        self._model = model
        self._caches = caches
        self._leader = leader
        self._device_failure: str | None = None
        self.capturer = capturer
        self.speculator = speculator
        self._graph_runner = GraphRunner(
            ops,
            partial(model.forward, caches=caches),
            self.capturer,
            max_tokens=settings.max_num_batched_tokens,
            max_sequences=settings.max_num_seqs,
            max_blocks=blocks_for(max_model_len),
            decode_tokens=1 + (speculator.most_tokens if speculator else 0),
        )

    def submit(self, chunks: list[ScheduledSequence]) -> InFlight:
        spans = [
            SequenceInput(
                sequence.ids(start, end) + drafts, start, sequence.blocks, slots, sounds=sequence.sounds
            )
            for sequence, start, end, _, drafts, slots in chunks
        ]
        with self._leader.running(spans) if self._leader else nullcontext():
            return InFlight(chunks, self._model.run(self._graph_runner, spans, self._caches))

    def sample(self, step: InFlight) -> Sampled:
        """Every earlier step must have been collected, since penalties and grammars need its tokens."""
        outcomes, places, candidates = [], [], []
        rows: list[int] = []
        row = 0
        for place, chunk in enumerate(step.chunks):
            sequence = chunk.sequence
            outcomes.append(outcome := Outcome(row))
            row += chunk.rows
            if sequence.finish_reason is not None:  # the step before ended it, after this one was submitted
                continue
            if sequence.scores_prompt:
                try:
                    outcome.prompt_scores = self._score_prompt(chunk, step.hidden[outcome.first_row :])
                except GenerationError as error:
                    outcome.verdict.error = error
            if chunk.is_final and sequence.max_tokens > 0 and outcome.verdict.error is None:
                places.append(place)
                candidates.append(Candidate(sequence.sampling, chunk.drafts))
                rows += range(row - 1 - len(chunk.drafts), row)
        if not candidates:
            return Sampled(step.chunks, outcomes, places, None)
        logits = self._logits(self._ops.take_rows(step.hidden, rows))
        return Sampled(step.chunks, outcomes, places, Verification(self._ops, logits, candidates))

    def collect(self, step: Sampled) -> list[Outcome]:
        if step.verification is not None:
            for place, verdict in zip(step.places, step.verification.verdicts(), strict=True):
                step.outcomes[place].verdict = verdict
        return step.outcomes

    def draft(self, batch: list[Progress]) -> None:
        if self.speculator is not None and batch:
            self.speculator.proposer.propose(batch)

    def check_device(self) -> None:
        """Asks the device whether it still works. Call it on the engine's thread after a failed step."""
        self._device_failure = self._ops.failure() or self._device_failure

    def failure(self) -> str | None:
        """Why the model can never run again, or None. Any thread may ask."""
        return self._device_failure or (self._leader.failure() if self._leader else None)

    def _logits(self, hidden: Tensor) -> Tensor:
        with self._leader.computing_logits(hidden) if self._leader else nullcontext():
            return self._model.logits(hidden)

    def every_logit(self, step: InFlight) -> Tensor:
        return self._logits(step.hidden).float().cpu()

    def _score_prompt(self, chunk: ScheduledSequence, hidden: Tensor) -> list[TokenScore]:
        """Scores the prompt tokens that this chunk predicts, except any scored before a preemption."""
        sequence = chunk.sequence
        end = min(chunk.end, len(sequence.prompt_ids) - 1)
        scores = []
        for first in range(max(chunk.start, len(sequence.prompt_scores)), end, _SCORED_ROWS):
            last = min(first + _SCORED_ROWS, end)
            logits = self._logits(hidden[first - chunk.start : last - chunk.start])
            for row, token in enumerate(sequence.prompt_ids[first + 1 : last + 1]):
                scores.append(score_token(host_row(logits, row), token, sequence.params.prompt_logprobs or 0))
        return scores
