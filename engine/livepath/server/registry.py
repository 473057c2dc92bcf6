"""The server's models by name. It loads each when a request needs it, and unloads others to make room.

A request takes a `Lease` on its model, and a model with a lease is never unloaded. One model loads at a time,
for the request that has waited longest, while the others go on serving. Idle models make room first, starting
with the least recently used. If that is not enough, a busy one takes no new requests until it has finished
its own. Those wait for its next turn, so no model starves.

Only the event loop calls these methods, except for `find` and `check_health`.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from livepath.config import ServerSettings
from livepath.machine import available_memory
from livepath.ops.native.stream import SharedThreadPool
from livepath.runtime.model_info import Capability
from livepath.server.errors import HttpError, unavailable
from livepath.server.loader_thread import LoaderThread
from livepath.server.memory_budget import choose_to_unload
from livepath.server.names import served_name
from livepath.server.served_model import LoadedModel, ServedModel
from livepath.server.worker import ModelWorker


class Lease:
    """One request's hold on a loaded model. Leaving its `with` block gives it up."""

    def __init__(self, loaded: LoadedModel, release: Callable[[], None]) -> None:
        self.loaded = loaded
        self._release = release

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        del self.loaded
        self._release()


class Registry(ModelWorker):
    def __init__(self, models: Sequence[ServedModel], settings: ServerSettings, budget: int | None) -> None:
        """With no `budget`, there is at most one model, which is loaded already and stays so."""
        super().__init__(settings)
        self.models = models
        self.budget = budget
        self._by_name = {name: model for model in models for name in model.names.cards}
        self._threads = SharedThreadPool()
        self._loader = LoaderThread()
        self._job: asyncio.Task[None] | None = None  # the loading or unloading that is under way
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        for loaded in self.loaded():
            loaded.thread.start()
        try:
            yield
        finally:
            for loaded in self.loaded():
                loaded.thread.stop()
                loaded.thread.join()

    def find(self, name: str | None, capability: Capability | None) -> ServedModel:
        """The model of that name or, with no name, the first that has the capability and has not failed."""
        if name:
            return self._by_name[served_name(name, self._by_name)]
        able = [model for model in self.models if capability is None or model.can(capability)]
        able = able or [
            model for model in self.models if capability and model.info and model.info.serves(capability)
        ]
        return min(able or self.models, key=lambda model: model.status == "failed")

    async def lease(self, model: ServedModel) -> Lease:
        """Waits until the model is loaded. Cancelling the wait withdraws the request."""
        if self.budget is None and model.loaded:
            return Lease(model.loaded, lambda: None)
        self._admit(sum(len(each.waiting) for each in self.models))
        if failure := model.recent_failure():
            raise failure
        ready: asyncio.Future[LoadedModel] = asyncio.get_running_loop().create_future()
        model.waiting[ready] = time.monotonic()
        self._advance()
        try:
            return Lease(await ready, lambda: self._release(model))
        except asyncio.CancelledError:
            model.waiting.pop(ready, None)
            if ready.done() and not ready.cancelled() and not ready.exception():  # it had just been let in
                model.users -= 1
            self._advance()
            raise

    def keep(self, model: ServedModel, seconds: float) -> None:
        """Has a loaded model unloaded once it has been idle for that long."""
        if model.loaded:
            model.keep_alive = seconds
            self._advance()

    def check_health(self) -> None:
        """One model's failure leaves the server healthy. A stall does not, since they share their threads."""
        self._check_open()
        for loaded in self.loaded():
            if self.budget is None or not loaded.thread.has_failed:
                loaded.thread.check_health()
        if self.models and all(model.status == "failed" for model in self.models):
            raise unavailable("No model can be loaded; the server's log says why.")

    def close(self, reason: str) -> None:
        super().close(reason)
        for loaded in self.loaded():
            loaded.thread.close(reason)

    def _fail_requests(self, error: HttpError) -> None:
        for model in self.models:
            _refuse_waiting(model, error)

    def loaded(self) -> list[LoadedModel]:
        return [loaded for model in self.models if (loaded := model.loaded)]

    def _release(self, model: ServedModel) -> None:
        model.users -= 1
        model.used_at = time.monotonic()
        self._advance()

    def _advance(self) -> None:
        """Lets waiting requests in, and starts the next load or unload. It runs after every change."""
        spent = {model: reason for model in self.models if (reason := _why_spent(model))}
        wanted = self._next_to_load()
        leaving = self._in_the_way_of(wanted) if wanted and not self._job else []
        for model in self.models:
            if model not in spent and model not in leaving:
                _let_in(model)
        if not (self._job or self._closed_because):
            self._set_timer()
            self._start_next(spent, leaving, wanted)

    def _start_next(
        self, spent: dict[ServedModel, str], leaving: list[ServedModel], wanted: ServedModel | None
    ) -> None:
        if idle := {model: reason for model, reason in spent.items() if not model.users}:
            self._start(idle, None)
        elif wanted and not any(model.users for model in leaving):
            self._start(dict.fromkeys(leaving, f"{wanted.name} needs the memory"), wanted)

    def _next_to_load(self) -> ServedModel | None:
        absent = [model for model in self.models if model.waiting and not model.loaded]
        return min(absent, key=lambda model: min(model.waiting.values()), default=None)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (seconds := min(model.seconds_left for model in self.models)) < math.inf:
            self._timer = asyncio.get_running_loop().call_later(max(0.01, seconds), self._advance)

    def _in_the_way_of(self, wanted: ServedModel) -> list[ServedModel]:
        """The loaded models that must go for `wanted` to fit, and none until its size is known."""
        if not (self.budget and wanted.allotment):
            return []
        loaded = sorted(
            (model for model in self.models if model.loaded), key=lambda each: (each.users > 0, each.used_at)
        )
        # Other programs may have taken memory since the budget was set.
        free = min(self.budget - sum(model.size for model in loaded), available_memory())
        return choose_to_unload({model: model.size for model in loaded}, wanted.size - free)

    def _start(self, leaving: dict[ServedModel, str], wanted: ServedModel | None) -> None:
        for model, reason in leaving.items():
            model.retire(reason)
        if wanted:
            wanted.is_loading = True
        self._job = asyncio.create_task(self._swap(list(leaving), wanted))

    async def _swap(self, retired: list[ServedModel], wanted: ServedModel | None) -> None:
        try:
            for model in retired:
                await self._loader.run(model.free)
            if wanted and not await self._load(wanted):
                await self._loader.run(wanted.free)
        finally:
            self._job = None
        self._advance()

    async def _load(self, model: ServedModel) -> bool:
        """Returns whether it worked. A model whose size is unknown is only described, and loads next."""
        try:
            if model.allotment is None:
                await self._loader.run(lambda: model.describe(self.budget or 0))
            else:
                model.loaded = await self._loader.run(lambda: self._threads.run(model.load))
                model.loaded.thread.start()
                model.used_at = time.monotonic()
                _let_in(model)  # at once, so that it serves them before it can be asked to leave
        except Exception as error:
            model.fail(error)
            _refuse_waiting(model, model.recent_failure() or error)
        model.is_loading = False  # not if this is cancelled at shutdown, since the thread goes on
        return model.allotment is not None


def _why_spent(model: ServedModel) -> str | None:
    """Why a loaded model should be unloaded although nothing needs its memory, if it should."""
    if model.loaded and model.loaded.thread.has_failed:
        return "its engine has stopped"
    return "its keep_alive has passed" if model.seconds_left <= 0 else None


def _let_in(model: ServedModel) -> None:
    if model.loaded:
        for ready in _take_waiting(model):
            ready.set_result(model.loaded)
            model.users += 1
            model.used_at = time.monotonic()


def _refuse_waiting(model: ServedModel, error: Exception) -> None:
    for ready in _take_waiting(model):
        ready.set_exception(error)


def _take_waiting(model: ServedModel) -> list[asyncio.Future[LoadedModel]]:
    waiting, model.waiting = model.waiting, {}
    return [ready for ready in waiting if not ready.cancelled()]
