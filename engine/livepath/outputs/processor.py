"""Gives the engine's updates to their choices, and releases the sequences that are no longer wanted."""

import logging
import time
from collections.abc import Callable, Generator, Iterable

from livepath.errors import GenerationError
from livepath.outputs.choice import Choice, Delta
from livepath.runtime.engine import Engine
from livepath.runtime.metrics import Metrics
from livepath.runtime.sequence import Sequence, Update

_log = logging.getLogger(__name__)


class OutputProcessor:
    """Turns the engine's updates into deltas, on the event loop in a server or else on the caller's thread.

    `release` must get `Engine.abort` called for some sequences, on the thread that runs the steps.
    """

    def __init__(self, metrics: Metrics, release: Callable[[list[Sequence]], None]) -> None:
        self._metrics = metrics
        self._release = release
        self._unfinished: dict[Sequence, Choice] = {}

    def add(self, choices: list[Choice]) -> list[Sequence]:
        """Starts to follow the choices, and returns the sequences to add to the engine."""
        self._unfinished |= {choice.sequence: choice for choice in choices}
        return [choice.sequence for choice in choices]

    def process(self, updates: list[Update]) -> list[Delta]:
        deltas, stopped = [], []
        for update in (part for whole in updates for part in _token_by_token(whole)):
            if (choice := self._unfinished.get(update.sequence)) is None:
                continue  # the engine had run ahead of its end
            delta = _advance(choice, update)
            self._metrics.observe(
                choice.sequence, choice.stats, len(delta.token_ids), delta.finish_reason, update.made_at
            )
            if delta.finish_reason:
                del self._unfinished[choice.sequence]
                stopped += [] if update.finish_reason else [choice.sequence]
            if delta.token_ids or delta.finish_reason:
                deltas.append(delta)
        if stopped:
            self._release(stopped)
        return deltas

    def abort(self, choices: Iterable[Choice]) -> None:
        """Ends whichever of the choices have not finished."""
        if left := [choice for choice in choices if self._unfinished.pop(choice.sequence, None)]:
            self._release([choice.sequence for choice in left])
        for choice in left:
            choice.finish_reason = "abort"
            self._metrics.observe(choice.sequence, choice.stats, 0, "abort", time.monotonic())


def run_choices(engine: Engine, choices: list[Choice]) -> Generator[Delta, None, None]:
    """Steps the engine on this thread until the choices finish. It raises failures, and aborts if closed."""
    outputs = OutputProcessor(engine.metrics, engine.abort)
    try:
        engine.add(outputs.add(choices))
        while engine.has_work:
            for delta in outputs.process(engine.step()):
                if delta.choice.error is not None:
                    raise delta.choice.error
                yield delta
    finally:
        outputs.abort(choices)


def _token_by_token(update: Update) -> list[Update]:
    """Splits up accepted drafts, so that a stream has the same events with and without them."""
    if len(update.token_ids) < 2:
        return [update]
    parts = [
        Update(update.sequence, [token], update.scores[index : index + 1], made_at=update.made_at)
        for index, token in enumerate(update.token_ids)
    ]
    parts[0].prompt_scores = update.prompt_scores
    parts[-1].finish_reason, parts[-1].error = update.finish_reason, update.error
    return parts


def _advance(choice: Choice, update: Update) -> Delta:
    try:
        return choice.advance(update)
    except Exception as error:  # it ends this choice alone
        _log.exception("Reading an output failed")
        choice.finish_reason, choice.error = "error", GenerationError(f"Reading the output failed: {error!r}")
        return Delta(choice, finish_reason="error")
