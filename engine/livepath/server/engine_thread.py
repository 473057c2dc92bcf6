"""Runs the step loop on a thread of its own, and passes its updates to the event loop."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from livepath.errors import GenerationError
from livepath.runtime.engine import Engine
from livepath.runtime.sequence import Sequence, Update

_log = logging.getLogger(__name__)


class EngineThread:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._commands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._listeners: dict[Sequence, asyncio.Queue[Update]] = {}  # only the event loop touches this
        self.is_healthy = False

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(
            target=self._serve, args=[asyncio.get_running_loop()], name="engine", daemon=True
        )
        self.is_healthy = True
        thread.start()
        try:
            yield
        finally:
            self._commands.put(None)
            thread.join()

    @contextmanager
    def generating(self, sequences: list[Sequence]) -> Iterator[asyncio.Queue[Update]]:
        """Queues the sequences. Leaving the block aborts any that have not finished."""
        if not self.is_healthy:
            raise GenerationError("The engine has stopped; the server's log says why.")
        updates: asyncio.Queue[Update] = asyncio.Queue()
        self._listeners |= dict.fromkeys(sequences, updates)
        self._commands.put(lambda: self._engine.add(sequences))
        try:
            yield updates
        finally:
            for sequence in sequences:
                del self._listeners[sequence]
            self._commands.put(lambda: self._engine.abort(sequences))

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            while True:
                if self._engine.has_work and self._commands.empty():
                    loop.call_soon_threadsafe(self._deliver, self._engine.step())
                elif command := self._commands.get():
                    command()
                else:
                    return
        except Exception:
            _log.exception("The engine stopped")
            loop.call_soon_threadsafe(self._fail_everything)

    def _deliver(self, updates: list[Update]) -> None:
        for update in updates:
            if listener := self._listeners.get(update.sequence):
                listener.put_nowait(update)

    def _fail_everything(self) -> None:
        self.is_healthy = False
        failure = GenerationError("The engine has stopped; the server's log says why.")
        self._deliver([sequence.end("error", failure) for sequence in self._listeners])
