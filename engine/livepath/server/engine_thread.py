"""Runs the step loop on a thread of its own. Its updates become text on the event loop."""

import asyncio
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from livepath.config import ServerSettings
from livepath.outputs.choice import Choice, Delta
from livepath.outputs.processor import OutputProcessor
from livepath.runtime.engine import Engine
from livepath.runtime.sequence import Sequence, Update
from livepath.server.errors import HttpError, unavailable
from livepath.server.worker import ModelWorker

_log = logging.getLogger(__name__)
_SECONDS_FOR_LAST_STEP = 10  # a stalled one must not keep the process alive
_MAX_UNSENT_DELTAS = 2048
_DELTAS_IN_A_WRITE = 256
# In the queue, this many texts to embed or score count as one sequence. Clients send them by the thousand.
_TEXTS_PER_SEQUENCE = 64


class DeltaQueue:
    """One request's deltas, on their way from the engine to its reply."""

    def __init__(self, is_streaming: bool) -> None:
        self.choices: list[Choice] = []
        self.unfinished = 0
        self.error: Exception | None = None
        self.on_caught_up: Callable[[], None] | None = None  # set while its sequences are paused
        self._is_awaited = False
        self._is_streaming = is_streaming
        self._deltas: list[Delta] = []
        self._ready = asyncio.Event()

    def put(self, delta: Delta) -> None:
        if self.error:  # or a request with other choices still running would never see it
            return
        if delta.finish_reason == "error":
            self.fail(delta.choice.error)
        elif self._is_streaming or delta.finish_reason:
            self.unfinished -= delta.finish_reason is not None
            self._deltas.append(delta)
            self._ready.set()

    def fail(self, error: Exception | None) -> None:
        self.error = self.error or error
        self._ready.set()

    def wake(self) -> None:
        self._ready.set()

    @property
    def is_over(self) -> bool:
        return not (self.unfinished or self._deltas)

    @property
    def is_backed_up(self) -> bool:
        """Whether its reply is held up by the client, has much more to send, and is still generating."""
        return len(self._deltas) > _MAX_UNSENT_DELTAS and not (self._is_awaited or self.on_caught_up)

    async def take(self) -> list[Delta]:
        """Waits for deltas, and returns the oldest. A failure is raised after those that came before it."""
        if not (self.error or self._deltas):
            self._is_awaited = True
            await self._ready.wait()
            self._is_awaited = False
        self._ready.clear()
        deltas, self._deltas = self._deltas[:_DELTAS_IN_A_WRITE], self._deltas[_DELTAS_IN_A_WRITE:]
        if self.error and not deltas:
            raise self.error
        if self.on_caught_up and not self._deltas:
            self.on_caught_up()
            self.on_caught_up = None
        return deltas


class EngineThread(ModelWorker):
    """The link between the event loop and the engine. Commands go in by a queue, and updates come back."""

    def __init__(self, engine: Engine, settings: ServerSettings) -> None:
        super().__init__(settings)
        self._engine = engine
        self._commands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._step_began_at: float | None = None
        # Only the event loop touches these.
        self._outputs = OutputProcessor(engine.metrics, self._release)
        self._queues: dict[Choice, DeltaQueue] = {}  # of the choices that have not finished
        self._open_queues: set[DeltaQueue] = set()
        self._preparing = 0

    def start(self) -> None:
        self._thread = threading.Thread(
            target=self._serve, args=[asyncio.get_running_loop()], name="engine", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """Asks the thread to end after its step. `join` waits for that."""
        self._commands.put(None)

    def join(self) -> None:
        self._thread.join(_SECONDS_FOR_LAST_STEP)

    @property
    def has_failed(self) -> bool:
        return bool(self._closed_because or self._engine.failure())

    def check_health(self) -> None:
        self._check_open()
        began = self._step_began_at
        if began is not None and (seconds := time.monotonic() - began) > self._settings.stall_timeout:
            message = f"The engine has been in one step for {seconds:.0f} seconds (--stall-timeout)."
            raise HttpError(503, message, code="stalled")

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Holds a place in the queue while a request is read and tokenised."""
        self._admit(self._preparing + self._queued(1))
        self._preparing += 1
        try:
            yield
        finally:
            self._preparing -= 1

    @contextmanager
    def generating(self, choices: list[Choice], is_streaming: bool) -> Iterator[DeltaQueue]:
        """Queues the choices. Leaving the block aborts any that have not finished."""
        self._admit(self._queued(_queue_places(choices, len(choices))))
        self.extend(output := DeltaQueue(is_streaming), choices)
        self._open_queues.add(output)
        try:
            yield output
        finally:
            self._open_queues.remove(output)
            self._outputs.abort([choice for choice in output.choices if self._queues.pop(choice, None)])

    def extend(self, output: DeltaQueue, choices: list[Choice]) -> None:
        self._check_open()
        output.choices += choices
        output.unfinished += len(choices)
        self._queues |= dict.fromkeys(choices, output)
        sequences = self._outputs.add(choices)
        self._commands.put(lambda: self._engine.add(sequences))

    def _fail_requests(self, error: HttpError) -> None:
        for output in self._queues.values():
            output.fail(error)

    def _check_open(self) -> None:
        super()._check_open()
        if reason := self._engine.failure():
            raise unavailable(reason)

    def _queued(self, places: int) -> int:
        """Returns the queue's length, for admitting a request that takes this many places in it.

        Each open request counts for at most twice as many, so one with a large `n` cannot fill the queue.
        """
        return sum(
            min(_queue_places(each.choices, each.unfinished), 2 * places) for each in self._open_queues
        )

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        activity = self._engine.activity_log(self._settings.log_stats_interval)
        try:
            while True:
                activity.report_if_due()
                if self._engine.has_work and self._commands.empty():
                    self._step_began_at = began = time.monotonic()
                    updates = self._engine.step()
                    self._step_began_at = None
                    if not self._settings.disable_log_stats:
                        activity.record_step(updates, time.monotonic() - began)
                    loop.call_soon_threadsafe(self._deliver, updates)
                    continue
                with suppress(queue.Empty):
                    if (command := self._commands.get(timeout=activity.seconds_until_due())) is None:
                        return
                    command()
        except Exception:
            _log.exception("The engine stopped")
            loop.call_soon_threadsafe(self.close, "The engine has stopped; the server's log says why.")

    def _deliver(self, updates: list[Update]) -> None:
        for delta in self._outputs.process(updates):
            output = self._queues.pop(delta.choice) if delta.finish_reason else self._queues[delta.choice]
            output.put(delta)
            if output.is_backed_up:
                self._pause(output)

    def _release(self, sequences: list[Sequence]) -> None:
        self._commands.put(lambda: self._engine.abort(sequences))

    def _pause(self, output: DeltaQueue) -> None:
        """Stops generating for a slow reader, and gives its blocks to others, until it has caught up."""
        left = [choice.sequence for choice in output.choices if choice in self._queues]
        self._commands.put(lambda: self._engine.pause(left))
        output.on_caught_up = lambda: self._commands.put(lambda: self._engine.add(left))


def _queue_places(choices: list[Choice], unfinished: int) -> int:
    is_pooling = choices and choices[0].sequence.request.is_pooling
    return math.ceil(unfinished / _TEXTS_PER_SEQUENCE) if is_pooling else unfinished
