"""Runs a planned step on the model. `submit` and `sample` launch its work, and `collect` waits for it.

A sequence whose last token is in the step gets either a sampled token or, if its request pools, an embedding.
"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from livepath.cache import blocks_for
from livepath.config import EngineSettings
from livepath.errors import GenerationError
from livepath.graph import GraphCapturer, GraphRunner, PendingToken, SequenceInput
from livepath.inputs.encoder_cache import EncoderCache
from livepath.inputs.images import ImageProcessor
from livepath.layers.lora import Adapters
from livepath.layers.pooling import Floats, Pooler
from livepath.models import Model
from livepath.models.base import MultimodalModel
from livepath.models.encoder import Encoder
from livepath.ops import Caches, Ops
from livepath.parallel.leader import Leader
from livepath.runtime.encoder_runner import EncoderRunner
from livepath.runtime.scheduler import ScheduledChunk
from livepath.runtime.sequence import Sequence
from livepath.sampling.logprobs import TokenScore, score_token
from livepath.sampling.sampler import host_row
from livepath.speculation import Candidate, DraftInput, Speculator, Verdict, Verification

# Logits for a whole prompt would take gigabytes, so it is scored this many rows at a time.
_SCORED_ROWS = 48
_PLACEHOLDER_ID = 0  # what the host writes in place of a pending token


@dataclass
class ChunkResult:
    """What a step gave one scheduled sequence. Only a final chunk gets tokens or an embedding."""

    chunk: ScheduledChunk
    rows: range  # its part of the step's hidden states
    prompt_scores: list[TokenScore] = field(default_factory=list)
    verdict: Verdict = field(default_factory=Verdict)
    pooled: Floats | None = None


@dataclass
class Step:
    """A step that has been submitted. `Runner.sample` and `Runner.collect` fill in its results."""

    results: list[ChunkResult]
    hidden: Tensor
    sampled: list[ChunkResult] = field(default_factory=list)  # in the order of `verification`
    verification: Verification | None = None

    def pending_tokens(self) -> Iterator[tuple[Sequence, PendingToken]]:
        if self.verification is not None:
            for row, result in enumerate(self.sampled):
                yield result.chunk.sequence, PendingToken(self.verification.first.ids, row)


class LoadedWeights(NamedTuple):
    model: Model
    pooler: Pooler
    adapters: Adapters | None
    images: ImageProcessor | None


class Runner:
    """The model runner: it turns scheduled sequences into tensors, and the model's output into tokens."""

    def __init__(
        self,
        ops: Ops,
        loaded: LoadedWeights,
        caches: Caches,
        encoder_cache: EncoderCache,
        settings: EngineSettings,
        max_tokens: int,
        max_model_len: int,
        capturer: GraphCapturer,
        speculator: Speculator | None,
        leader: Leader | None,
        has_window_pool: bool,
    ) -> None:
        self._ops = ops
        self._model = model = loaded.model
        self._pooler, self._adapters = loaded.pooler, loaded.adapters
        self._leader = leader
        self._device_failure: str | None = None
        self.capturer = capturer
        self.speculator = speculator
        encoder = model if isinstance(model, MultimodalModel) else loaded.images and loaded.images.tower
        self._encoder = EncoderRunner(encoder, caches, encoder_cache) if encoder else None
        self._graph_runner = GraphRunner(
            ops,
            partial(model.forward, caches=caches),
            capturer,
            max_tokens=max_tokens,
            max_sequences=settings.max_num_seqs,
            max_blocks=blocks_for(max_model_len),
            decode_tokens=1 + (speculator.max_drafts if speculator else 0),
            has_window_pool=has_window_pool,
            has_mrope=loaded.images is not None and loaded.images.vision.config.has_mrope,
        )

    def submit(self, chunks: list[ScheduledChunk]) -> Step:
        """Launches the forward pass, after the encoder if any chunk has media."""
        reads_every_row = self.speculator is not None and self.speculator.proposer.reads_hidden
        inputs = [_input_for(chunk, reads_every_row) for chunk in chunks]
        if self._encoder:
            inputs = self._encoder.prepare(inputs, [chunk.sequence.request.prompt.media for chunk in chunks])
        bounds = pairwise(accumulate((len(each.token_ids) for each in inputs), initial=0))
        results = [ChunkResult(chunk, range(*rows)) for chunk, rows in zip(chunks, bounds, strict=True)]
        if not (inputs := [each for each in inputs if each.token_ids]):  # the encoder had all the work
            return Step(results, torch.empty(0))
        if self._adapters:
            self._adapters.select((chunk.sequence.request.adapter, chunk.rows) for chunk in chunks)
        if isinstance(self._model, Encoder):
            return Step(results, self._graph_runner.run_eagerly(inputs))
        with self._leader.running(inputs) if self._leader else nullcontext():
            return Step(results, self._graph_runner.run(inputs))

    def sample(self, step: Step) -> None:
        """Launches sampling. Earlier steps must be collected: penalties and grammars need their tokens."""
        candidates = []
        rows: list[int] = []
        for result in step.results:
            chunk, sequence = result.chunk, result.chunk.sequence
            if sequence.finish_reason is not None:  # the step before ended it, after this one was submitted
                continue
            try:
                if sequence.scores_prompt:
                    result.prompt_scores = self._score_prompt(chunk, step.hidden[result.rows.start :])
                if chunk.is_final and sequence.request.is_pooling:
                    result.pooled = self._pool(step.hidden, result)
            except GenerationError as error:
                result.verdict.error = error
            if chunk.is_final and sequence.request.max_tokens > 0 and result.verdict.error is None:
                step.sampled.append(result)
                candidates.append(Candidate(sequence.sampling_state, chunk.drafts))
                rows += result.rows[-1 - len(chunk.drafts) :]
        if candidates:
            chunks = [result.chunk for result in step.sampled]
            adapters = (each.sequence.request.adapter for each in chunks for _ in range(1 + len(each.drafts)))
            logits = self._logits(self._ops.take_rows(step.hidden, rows), adapters)
            # Plain decoding is verification with no drafts.
            step.verification = Verification(self._ops, logits, candidates)

    def collect(self, step: Step) -> list[ChunkResult]:
        """Waits for the sampled tokens."""
        if step.verification is not None:
            for result, verdict in zip(step.sampled, step.verification.verdicts(), strict=True):
                result.verdict = verdict
        return step.results

    def draft(self, batch: list[DraftInput]) -> None:
        if self.speculator is not None and batch:
            self.speculator.proposer.propose(batch)

    def check_device(self) -> None:
        """Asks the device whether it still works. Call it on the engine's thread after a failed step."""
        self._device_failure = self._ops.failure() or self._device_failure

    def failure(self) -> str | None:
        """Why the model can never run again, or None. Any thread may ask."""
        return self._device_failure or (self._leader.failure() if self._leader else None)

    def all_logits(self, step: Step) -> Tensor:
        return self._logits(step.hidden, [None] * len(step.hidden)).float().cpu()

    def _logits(self, hidden: Tensor, adapter_of_rows: Iterable[int | None]) -> Tensor:
        with (
            self._leader.computing_logits(hidden) if self._leader else nullcontext(),
            self._adapters.selecting_for_logits(adapter_of_rows) if self._adapters else nullcontext(),
        ):
            return self._model.logits(hidden)

    def _pool(self, hidden: Tensor, result: ChunkResult) -> Floats:
        """A chunk is a whole prompt, unless only the last token is pooled."""
        states = self._model.final_hidden(hidden[result.rows.start : result.rows.stop])
        return self._pooler(
            states.float().cpu().numpy(), result.chunk.sequence.request.prompt.unpooled_tokens
        )

    def _score_prompt(self, chunk: ScheduledChunk, hidden: Tensor) -> list[TokenScore]:
        """Scores the prompt tokens that this chunk predicts, except any scored before a preemption."""
        sequence = chunk.sequence
        alternatives = sequence.request.params.prompt_logprobs or 0
        end = min(chunk.end, len(sequence.prompt_ids) - 1)
        scores = []
        for first in range(max(chunk.start, sequence.scored), end, _SCORED_ROWS):
            last = min(first + _SCORED_ROWS, end)
            rows = hidden[first - chunk.start : last - chunk.start]
            logits = self._logits(rows, [sequence.request.adapter] * len(rows))
            for row, token in enumerate(sequence.prompt_ids[first + 1 : last + 1]):
                scores.append(score_token(host_row(logits, row), token, alternatives))
        return scores


def _input_for(chunk: ScheduledChunk, reads_every_row: bool) -> SequenceInput:
    sequence = chunk.sequence
    pending = sequence.pending if chunk.is_final else None
    token_ids = sequence.token_ids[chunk.start : chunk.end] + ([_PLACEHOLDER_ID] if pending else chunk.drafts)
    reads_every_row = reads_every_row or sequence.scores_prompt or sequence.request.is_pooling
    return SequenceInput(
        token_ids,
        chunk.start,
        sequence.blocks,
        chunk.slots,
        pending=pending,
        token_types=sequence.request.prompt.token_types,
        window_blocks=sequence.window.table if sequence.window else (),
        needed_rows=None if reads_every_row else chunk.is_final + len(chunk.drafts),
    )
