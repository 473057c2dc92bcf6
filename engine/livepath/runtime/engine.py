"""The step loop: plan a step, run it, and report what each sequence gained. It deals in tokens only."""

import logging
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch

from livepath.errors import GenerationError, LivepathError
from livepath.inputs.processor import InputProcessor
from livepath.runtime.activity_log import ActivityLog
from livepath.runtime.metrics import Metrics
from livepath.runtime.model_info import ModelInfo
from livepath.runtime.runner import ChunkResult, Runner, Step
from livepath.runtime.scheduler import ScheduledChunk, Scheduler
from livepath.runtime.sequence import Sequence, Update
from livepath.sampling.params import SamplingParams
from livepath.speculation import DraftInput, SpeculationMetrics, Speculator

_log = logging.getLogger(__name__)


class Engine:
    """One model with its scheduler. One thread runs the steps, but any may use `processor` and `failure`."""

    def __init__(
        self,
        name: str,
        description: str,
        info: ModelInfo,
        processor: InputProcessor,
        scheduler: Scheduler,
        runner: Runner,
        weight_bytes: Mapping[str, int],
        is_asynchronous: bool = False,
    ) -> None:
        self.description = description
        self.info = info
        self.processor = processor
        self._scheduler = scheduler
        self._runner = runner
        self._is_asynchronous = is_asynchronous
        self._uncollected: Step | None = None
        self.metrics = Metrics(name, scheduler, runner.capturer.counters, weight_bytes)
        max_drafts = runner.speculator.max_drafts if runner.speculator else 0
        self._speculation_metrics = SpeculationMetrics(self.metrics.registry, name, max_drafts)

    @property
    def has_work(self) -> bool:
        return bool(self._scheduler.running or self._scheduler.waiting)

    def activity_log(self, interval: float) -> ActivityLog:
        return ActivityLog(self._scheduler, interval)

    def add(self, sequences: Iterable[Sequence]) -> None:
        """Queues one request's sequences, or those of them that `pause` took out."""
        self._scheduler.add(sequence for sequence in sequences if sequence.finish_reason is None)

    def pause(self, sequences: Iterable[Sequence]) -> None:
        """Frees the sequences' blocks, as preemption does, and leaves them out until they are added again."""
        for sequence in sequences:
            self._scheduler.remove(sequence)

    def abort(self, sequences: Iterable[Sequence]) -> None:
        """Frees whichever of the sequences have not finished."""
        for sequence in sequences:
            self._scheduler.remove(sequence)
            sequence.finish_reason = sequence.finish_reason or "abort"

    def run(self, sequences: list[Sequence]) -> Generator[Update, None, None]:
        """Steps until the sequences finish, with no text. It raises failures, and aborts if closed."""
        try:
            self.add(sequences)
            while self.has_work:
                for update in self.step():
                    if update.error is not None:
                        raise update.error
                    yield update
        finally:
            self.abort(sequences)

    def prompt_logits(self, token_ids: list[int]) -> torch.Tensor:
        """The logits after each token, computed as a prompt's would be. Nothing else may be running."""
        params = SamplingParams(max_tokens=0, prompt_logprobs=0)
        (sequence,) = Sequence.for_request(
            self.processor.request(self.processor.token_prompt(token_ids), params)
        )
        self.add([sequence])
        pieces = []
        try:
            while sequence.computed < len(token_ids):
                (chunk,) = self._scheduler.plan()
                pieces.append(self._runner.all_logits(self._runner.submit([chunk])))
                self._scheduler.complete(chunk, chunk.end)
        finally:
            self._scheduler.remove(sequence)
        return torch.cat(pieces)

    def step(self) -> list[Update]:
        chunks = self._scheduler.plan()
        if not chunks and self._uncollected is None and self.has_work:
            raise GenerationError("The scheduler has work, but can run none of it.")
        updates: list[Update] = []
        with _isolating_failure(chunks, updates):
            if self._is_asynchronous:
                self._step_async(chunks, updates)
            else:
                self._step_sync(chunks, updates)
        for update in updates:
            if update.finish_reason is not None:
                self._scheduler.remove(update.sequence)
        if any(update.finish_reason == "error" for update in updates):
            self._runner.check_device()
        return updates

    def failure(self) -> str | None:
        """Why the engine can never run again, or None. Any thread may ask."""
        return self._runner.failure()

    def _step_sync(self, chunks: list[ScheduledChunk], updates: list[Update]) -> None:
        step = self._runner.submit(chunks)
        self._runner.sample(step)
        for result in self._runner.collect(step):
            chunk, update = result.chunk, _apply(result)
            updates += [update] if update else []
            if chunk.sequence.finish_reason != "error":
                accepted = max(len(update.token_ids) - 1, 0) if update else 0
                self._scheduler.complete(chunk, chunk.end + accepted)
                chunk.sequence.drafting.record(len(chunk.drafts), accepted)
                self._speculation_metrics.observe(len(chunk.drafts), accepted)
        speculator = self._runner.speculator
        if speculator and len(self._scheduler.running) <= speculator.max_running:
            self._runner.draft(self._draft_inputs(speculator, step))

    def _step_async(self, chunks: list[ScheduledChunk], updates: list[Update]) -> None:
        """Submits this step before waiting for the last, so that the device always has one to run."""
        try:
            step = self._runner.submit(chunks) if chunks else None
        finally:
            self._collect_last(updates)
        if step is None:
            return
        self._runner.sample(step)
        self._uncollected = step
        for chunk in chunks:
            if chunk.sequence.finish_reason is None:
                self._scheduler.complete(chunk, chunk.end)
        for sequence, token in step.pending_tokens():
            if sequence.generated + 1 < sequence.request.max_tokens:
                sequence.pending = token

    def _collect_last(self, updates: list[Update]) -> None:
        step, self._uncollected = self._uncollected, None
        if step is None:
            return
        with _isolating_failure([result.chunk for result in step.results], updates):
            for result in self._runner.collect(step):
                result.chunk.sequence.pending = None
                if result.chunk.sequence.finish_reason is None and (update := _apply(result)):
                    updates.append(update)

    def _draft_inputs(self, speculator: Speculator, step: Step) -> list[DraftInput]:
        """What the proposer is told. It includes finished sequences, whose blocks later prompts may reuse."""
        batch, scheduler = [], self._scheduler
        threshold = speculator.threshold(len(scheduler.running))
        for result in step.results:
            chunk = result.chunk
            sequence, kept = chunk.sequence, chunk.sequence.computed
            if sequence.finish_reason == "error":
                continue
            wanted = 0
            if chunk.is_final and sequence.finish_reason is None:
                allowed = scheduler.draft_allowance(sequence)
                wanted = speculator.wanted(sequence.drafting, kept, allowed, threshold)
                if wanted and not scheduler.memory.extend(sequence, speculator.proposer.reach(wanted)):
                    wanted = 0
            batch.append(
                DraftInput(
                    sequence.drafting,
                    sequence.sampling_state,
                    sequence.token_ids,
                    chunk.start,
                    kept,
                    step.hidden,
                    result.rows.start,
                    sequence.blocks,
                    chunk.slots_for(kept),
                    wanted,
                    threshold,
                )
            )
        return batch


@contextmanager
def _isolating_failure(chunks: list[ScheduledChunk], updates: list[Update]) -> Iterator[None]:
    """An error ends the sequences in this step, and the others go on."""
    try:
        yield
    except Exception as error:
        is_explained = isinstance(error, LivepathError)
        _log.error("A step failed: %s", error, exc_info=not is_explained)
        failure = error if is_explained else GenerationError(f"A step failed: {error!r}")
        for sequence in (chunk.sequence for chunk in chunks if chunk.sequence.finish_reason is None):
            sequence.finish_reason = "error"
            updates.append(Update(sequence, finish_reason="error", error=failure))


def _apply(result: ChunkResult) -> Update | None:
    """Adds a step's result to its sequence. Returns None if there is nothing to report."""
    sequence, verdict = result.chunk.sequence, result.verdict
    update = Update(sequence, prompt_scores=result.prompt_scores, pooled=result.pooled)
    sequence.scored += len(result.prompt_scores)
    for token_id, score in verdict.tokens:
        if sequence.finish_reason is None:  # accepted drafts may go past the end
            sequence.append(token_id)
            update.token_ids.append(token_id)
            update.scores += [score] if score else []
    if verdict.error is not None and sequence.finish_reason is None:
        sequence.finish_reason, update.error = "error", verdict.error
    elif result.chunk.is_final and not update.token_ids:
        sequence.finish_reason = "stop" if sequence.request.is_pooling else "length"
    update.finish_reason = sequence.finish_reason
    return update if update.token_ids or update.prompt_scores or update.finish_reason else None
