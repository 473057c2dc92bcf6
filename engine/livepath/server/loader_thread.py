"""The thread on which models load and unload."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class LoaderThread:
    """Unlike an executor's thread, it lets the process exit in the middle of a job.

    It is always the same thread, because glibc keeps some freed memory for each thread that has run a load.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="loader", daemon=True)

    async def run(self, work: Callable[[], _Result]) -> _Result:
        if not self._thread.is_alive():
            self._thread.start()
        result: Future[_Result] = Future()
        self._jobs.put((work, result))
        return await asyncio.wrap_future(result)

    def _serve(self) -> None:
        while True:
            _fulfil(*self._jobs.get())  # a local variable here would keep the last model in memory


def _fulfil(work: Callable[[], _Result], result: Future[_Result]) -> None:
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(work())
        except BaseException as error:  # a panic in the tokenizer's Rust is no `Exception`
            result.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
