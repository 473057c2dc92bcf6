"""Logs the engine's throughput while it is busy, and the progress of long prefills."""

import logging
import time
from dataclasses import replace

from livepath.runtime.scheduler import Scheduler
from livepath.runtime.sequence import Sequence, Update

_log = logging.getLogger(__name__)
_LONG_PREFILL_TOKENS = 2048
_LONG_PREFILL_SECONDS = 10


class ActivityLog:
    """Sums up the steps of each interval. Only the thread that runs the steps may call it."""

    def __init__(self, scheduler: Scheduler, interval: float) -> None:
        self._scheduler = scheduler
        self._interval = interval
        self._counted = replace(scheduler.counters)
        self._generated = 0
        self._busy_seconds = 0.0
        self._due_at: float | None = None

    def record_step(self, updates: list[Update], seconds: float) -> None:
        self._due_at = self._due_at or time.monotonic() - seconds + self._interval
        self._busy_seconds += seconds
        for update in updates:
            self._generated += len(update.token_ids)
            if update.token_ids and update.sequence.generated == len(update.token_ids):
                self._report_prefill(update.sequence)

    def seconds_until_due(self) -> float | None:
        """None if there is nothing to report."""
        return None if self._due_at is None else max(0, self._due_at - time.monotonic())

    def report_if_due(self) -> None:
        if self.seconds_until_due() != 0:
            return
        scheduler, now, before = self._scheduler, self._scheduler.counters, self._counted
        _log.info(
            "Throughput: %.1f prompt tokens/s and %.1f generated tokens/s over %.1f busy seconds; "
            "%d sequences running, %d waiting, %d preempted; KV cache %.0f%% full; %d cached prompt tokens",
            (now.prefilled_tokens - before.prefilled_tokens) / self._busy_seconds,
            self._generated / self._busy_seconds,
            self._busy_seconds,
            len(scheduler.running),
            len(scheduler.waiting),
            now.preemptions - before.preemptions,
            100 * scheduler.memory.usage,
            now.prefix_hits - before.prefix_hits,
        )
        self._counted, self._generated, self._busy_seconds, self._due_at = replace(now), 0, 0.0, None
        for sequence in scheduler.running:
            if sequence.computed < (length := len(sequence.prompt_ids)) and self._is_long(sequence):
                done, seconds = 100 * sequence.computed // length, _seconds_running(sequence)
                _log.info("Long prefill: %d%% of a prompt of %d tokens after %.1f s", done, length, seconds)

    def _report_prefill(self, sequence: Sequence) -> None:
        if self._is_long(sequence):
            _log.info(
                "Long prefill: a prompt of %d tokens, %d of them cached, took %.1f s",
                *(len(sequence.prompt_ids), sequence.cached_tokens, _seconds_running(sequence)),
            )

    def _is_long(self, sequence: Sequence) -> bool:
        computes = len(sequence.prompt_ids) - (sequence.cached_tokens or 0)
        return computes >= _LONG_PREFILL_TOKENS or _seconds_running(sequence) >= _LONG_PREFILL_SECONDS


def _seconds_running(sequence: Sequence) -> float:
    now = time.monotonic()
    return now - (sequence.scheduled_at or now)
