"""The step loop: plan, run, and give each sequence what the step produced. One thread drives it."""

import logging
from collections.abc import Generator, Iterable, Mapping

import torch

from livepath.errors import GenerationError, LivepathError
from livepath.runtime.intake import Intake
from livepath.runtime.metrics import Metrics
from livepath.runtime.runner import Outcome, Runner
from livepath.runtime.scheduler import Chunk, Scheduler
from livepath.runtime.sequence import Sequence, Update
from livepath.sampling.params import SamplingParams

_log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        name: str,
        description: str,
        intake: Intake,
        scheduler: Scheduler,
        runner: Runner,
        weight_bytes: Mapping[str, int],
    ) -> None:
        self.description = description
        self.intake = intake
        self._scheduler = scheduler
        self._runner = runner
        self.metrics = Metrics(name, scheduler, runner.seam.counters, weight_bytes)

    @property
    def has_work(self) -> bool:
        return bool(self._scheduler.running or self._scheduler.waiting)

    def add(self, sequences: Iterable[Sequence]) -> None:
        for sequence in sequences:
            self._scheduler.add(sequence)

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
        (sequence,) = self.intake.sequences(self.intake.token_prompt(token_ids), params)
        self._scheduler.add(sequence)
        pieces = []
        try:
            while sequence.computed < len(token_ids):
                (chunk,) = self._scheduler.plan()
                pieces.append(self._runner.every_logit(self._runner.submit([chunk])))
                self._scheduler.complete(chunk)
        finally:
            self._scheduler.remove(sequence)
        return torch.cat(pieces)

    def step(self) -> list[Update]:
        chunks = self._scheduler.plan()
        if not chunks and self.has_work:
            raise GenerationError("The scheduler has work, but can run none of it.")
        try:
            outcomes = self._runner.collect(self._runner.submit(chunks))
        except Exception as error:  # it ends the sequences in this step, and the others go on
            _log.exception("A step failed")
            failure = (
                error if isinstance(error, LivepathError) else GenerationError(f"A step failed: {error!r}")
            )
            outcomes = [Outcome(error=failure) for _ in chunks]
        updates = [update for update in map(self._apply, chunks, outcomes) if update is not None]
        for update in updates:
            if update.finish_reason is not None:
                self._scheduler.remove(update.sequence)
            self.metrics.observe(update)
        return updates

    def _apply(self, chunk: Chunk, outcome: Outcome) -> Update | None:
        sequence = chunk.sequence
        if outcome.error is not None:
            return sequence.end("error", outcome.error)
        self._scheduler.complete(chunk)
        sequence.prompt_scores += outcome.prompt_scores
        if outcome.token is not None:
            try:
                return sequence.append(*outcome.token)
            except Exception as error:  # it ends this sequence alone
                _log.exception("A sequence failed")
                return sequence.end("error", GenerationError(f"Reading the output failed: {error!r}"))
        return sequence.end("length") if chunk.is_final else None
