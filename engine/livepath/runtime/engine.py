"""The step loop: plan, run, and give each sequence what the step produced. One thread drives it."""

import logging
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

import torch

from livepath.errors import GenerationError, LivepathError
from livepath.inputs.processor import InputProcessor
from livepath.runtime.activity_log import ActivityLog
from livepath.runtime.metrics import Metrics
from livepath.runtime.runner import InFlight, Outcome, Runner, Sampled
from livepath.runtime.scheduler import ScheduledSequence, Scheduler
from livepath.runtime.sequence import Sequence, Update
from livepath.sampling.params import SamplingParams
from livepath.speculation import Progress, SpeculationMetrics, Speculator

_log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        name: str,
        description: str,
        processor: InputProcessor,
        scheduler: Scheduler,
        runner: Runner,
        weight_bytes: Mapping[str, int],
        is_asynchronous: bool = False,
    ) -> None:
        self.description = description
        self.processor = processor
        self._scheduler = scheduler
        self._runner = runner
        self._is_asynchronous = is_asynchronous
        self._uncollected: Sampled | None = None
        self.metrics = Metrics(name, scheduler, runner.capturer.counters, weight_bytes)
        most_drafts = runner.speculator.most_tokens if runner.speculator else 0
        self._speculation_metrics = SpeculationMetrics(self.metrics.registry, name, most_drafts)

    @property
    def has_work(self) -> bool:
        return bool(self._scheduler.running or self._scheduler.waiting)

    def activity_log(self, interval: float) -> ActivityLog:
        return ActivityLog(self._scheduler, interval)

    def add(self, sequences: Iterable[Sequence]) -> None:
        """Queues one request's sequences, or those of them that `pause` took out."""
        self._scheduler.add(sequence for sequence in sequences if sequence.finish_reason is None)

    def pause(self, sequences: Iterable[Sequence]) -> None:
        """Frees the sequences' room, as a preemption does, and leaves them out until they are added again."""
        for sequence in sequences:
            self._scheduler.remove(sequence)

    def abort(self, sequences: Iterable[Sequence]) -> None:
        """Frees whichever of the sequences have not finished."""
        for sequence in sequences:
            self._scheduler.remove(sequence)
            if sequence.finish_reason is None:
                self.metrics.observe(sequence.end("abort"))

    def run(self, sequences: list[Sequence]) -> Generator[Update, None, None]:
        """Steps until the sequences finish. A failure is raised, and leaving early aborts them."""
        try:
            self.add(sequences)
            while self.has_work:
                for update in self.step():
                    if update.sequence.error is not None:
                        raise update.sequence.error
                    yield update
        finally:
            self.abort(sequences)

    def prompt_logits(self, token_ids: list[int]) -> torch.Tensor:
        """The logits after each token, computed as a prompt's would be. Nothing else may be running."""
        params = SamplingParams(max_tokens=0, prompt_logprobs=0)
        (sequence,) = self.processor.sequences(self.processor.token_prompt(token_ids), params)
        self.add([sequence])
        pieces = []
        try:
            while sequence.computed < len(token_ids):
                (chunk,) = self._scheduler.plan()
                pieces.append(self._runner.every_logit(self._runner.submit([chunk])))
                self._scheduler.complete(chunk, chunk.end)
        finally:
            self._scheduler.remove(sequence)
        return torch.cat(pieces)

    def step(self) -> list[Update]:
        chunks = self._scheduler.plan()
        if not chunks and self._uncollected is None and self.has_work:
            raise GenerationError("The scheduler has work, but can run none of it.")
        updates: list[Update] = []
        with _failing_alone(chunks, updates):
            if self._is_asynchronous:
                self._step_ahead(chunks, updates)
            else:
                self._step_through(chunks, updates)
        for update in updates:
            if update.finish_reason is not None:
                self._scheduler.remove(update.sequence)
            self.metrics.observe(update)
        if any(update.finish_reason == "error" for update in updates):
            self._runner.check_device()
        return updates

    def failure(self) -> str | None:
        """Why the engine can never run again, or None. Any thread may ask."""
        return self._runner.failure()

    def _step_through(self, chunks: list[ScheduledSequence], updates: list[Update]) -> None:
        step = self._runner.submit(chunks)
        outcomes = self._runner.collect(self._runner.sample(step))
        for chunk, outcome in zip(chunks, outcomes, strict=True):
            update = _apply(chunk, outcome)
            updates += [update] if update else []
            if chunk.sequence.error is None:
                accepted = max(len(update.token_ids) - 1, 0) if update else 0
                self._scheduler.complete(chunk, chunk.end + accepted)
                chunk.sequence.drafting.record(len(chunk.drafts), accepted)
                self._speculation_metrics.observe(len(chunk.drafts), accepted)
        if speculator := self._runner.speculator:
            self._runner.draft(self._progress(speculator, step, outcomes))

    def _step_ahead(self, chunks: list[ScheduledSequence], updates: list[Update]) -> None:
        """Submits this step before waiting for the last, so that the device always has one to run."""
        try:
            step = self._runner.submit(chunks) if chunks else None
        finally:
            self._collect_last(updates)
        if step is None:
            return
        self._uncollected = self._runner.sample(step)
        for chunk in chunks:
            if chunk.sequence.finish_reason is None:
                self._scheduler.complete(chunk, chunk.end)
        for sequence, token in self._uncollected.device_tokens():
            if sequence.generated + 1 < sequence.max_tokens:
                sequence.awaited = token

    def _collect_last(self, updates: list[Update]) -> None:
        step, self._uncollected = self._uncollected, None
        if step is None:
            return
        with _failing_alone(step.chunks, updates):
            for chunk, outcome in zip(step.chunks, self._runner.collect(step), strict=True):
                chunk.sequence.awaited = None
                if chunk.sequence.finish_reason is None and (update := _apply(chunk, outcome)):
                    updates.append(update)

    def _progress(self, speculator: Speculator, step: InFlight, outcomes: list[Outcome]) -> list[Progress]:
        """Finished sequences are in it too: later prompts may reuse what the proposer caches for them."""
        batch, scheduler = [], self._scheduler
        for chunk, outcome in zip(step.chunks, outcomes, strict=True):
            sequence, kept = chunk.sequence, chunk.sequence.computed
            if sequence.error is not None:
                continue
            wanted = 0
            if chunk.is_final and sequence.finish_reason is None:
                allowed = scheduler.draft_allowance(sequence)
                wanted = speculator.wanted(sequence.drafting, kept, allowed, len(scheduler.running))
                if wanted and not scheduler.extend(sequence, speculator.proposer.reach(wanted)):
                    wanted = 0
            hidden = step.hidden[outcome.first_row : outcome.first_row + kept - chunk.start]
            batch.append(
                Progress(
                    sequence.drafting,
                    sequence.sampling,
                    sequence.token_ids,
                    chunk.start,
                    kept,
                    hidden,
                    sequence.blocks,
                    chunk.slots_for(kept),
                    wanted,
                )
            )
        return batch


@contextmanager
def _failing_alone(chunks: list[ScheduledSequence], updates: list[Update]) -> Iterator[None]:
    """An error ends the sequences in this step, and the others go on."""
    try:
        yield
    except Exception as error:
        is_explained = isinstance(error, LivepathError)
        _log.error("A step failed: %s", error, exc_info=not is_explained)
        failure = error if is_explained else GenerationError(f"A step failed: {error!r}")
        unfinished = (chunk.sequence for chunk in chunks if chunk.sequence.finish_reason is None)
        updates += [sequence.end("error", failure) for sequence in unfinished]


def _apply(chunk: ScheduledSequence, outcome: Outcome) -> Update | None:
    sequence, verdict = chunk.sequence, outcome.verdict
    sequence.prompt_scores += outcome.prompt_scores
    updates: list[Update] = []
    try:
        for token in verdict.tokens:
            if sequence.finish_reason is None:  # what follows an end is dropped
                updates.append(sequence.append(*token))
    except Exception as error:  # it ends this sequence alone
        _log.exception("A sequence failed")
        verdict.error = GenerationError(f"Reading the output failed: {error!r}")
    if verdict.error is not None and sequence.finish_reason is None:
        updates.append(sequence.end("error", verdict.error))
    elif chunk.is_final and not updates:
        updates.append(sequence.end("length"))
    return reduce(Update.then, updates) if updates else None
