"""One of the server's models: its names, what is known of it, and its engine while it is loaded."""

import asyncio
import gc
import logging
import math
import time
import weakref
from dataclasses import replace

from livepath.config import ListedModel, ServerSettings
from livepath.errors import LivepathError, SettingsError
from livepath.machine import in_units, return_freed_memory
from livepath.outputs.format_check import report_formats
from livepath.runtime.describing import describe_model
from livepath.runtime.engine import Engine
from livepath.runtime.loading import load_engine
from livepath.runtime.model_info import Capability, ModelInfo
from livepath.server.engine_thread import EngineThread
from livepath.server.errors import HttpError
from livepath.server.memory_budget import Allotment, allot
from livepath.server.names import Names
from livepath.server.service import Service
from livepath.server.wire import Json

_log = logging.getLogger(__name__)
# A failure is remembered for this long, so that a client's retries do not keep unloading other models.
_SECONDS_BEFORE_RETRY = 5
_SECONDS_TO_BE_FREED = 2


class LoadedModel:
    """An engine, its thread, and a service for each API key, so that each has its own cached prefixes."""

    def __init__(
        self, engine: Engine, names: Names, settings: ServerSettings, callers: tuple[str, ...]
    ) -> None:
        self.engine = engine
        self.thread = EngineThread(engine, settings)
        self.services = [Service(engine.processor.for_caller(caller), names, settings) for caller in callers]


class ServedModel:
    """`describe`, `load` and `free` block, and run off the event loop. The registry owns the other state."""

    def __init__(self, listed: ListedModel, settings: ServerSettings, callers: tuple[str, ...]) -> None:
        self._listed = listed
        self._settings = settings
        self._callers = callers
        self._retired: LoadedModel | None = None
        self._failed_at = 0.0
        self.source = listed.source
        self.name = listed.names[0]
        self.names = Names(listed.source, listed.names, listed.settings.adapter_sources)
        self.info: ModelInfo | None = None  # None if its files have never been readable
        self.allotment: Allotment | None = None  # None until it is described, and again after a failure
        self.loaded: LoadedModel | None = None
        self.is_loading = False
        self.failure: str | None = None  # of the last attempt to load it, as clients are told
        self.waiting: dict[asyncio.Future[LoadedModel], float] = {}  # requests, and when each came
        self.users = 0  # the requests in progress
        self.used_at = 0.0
        self.keep_alive = math.inf  # the seconds for which it stays loaded once it is idle
        self.loads = self.unloads = self.failures = 0

    @property
    def status(self) -> str:
        if self.loaded or self.is_loading:
            return "loaded" if self.loaded else "loading"
        return "failed" if self.failure else "unloaded"

    @property
    def size(self) -> int:
        return self.allotment.size if self.allotment else 0

    @property
    def seconds_left(self) -> float:
        """How much longer it stays loaded if nothing uses it, or needs its memory."""
        if self.loaded and not (self.users or self.waiting):
            return self.keep_alive - (time.monotonic() - self.used_at)
        return math.inf

    def can(self, capability: Capability) -> bool:
        return self.info is not None and capability in self.info.capabilities

    def cards(self) -> dict[str, Json]:
        """Its entries in `/v1/models`."""
        facts = {
            "max_model_len": self.info and self.info.context,
            "capabilities": self.info.capabilities if self.info else (),
            "status": {"value": self.status},  # as llama-server has it
        }
        return {name: card | facts for name, card in self.names.cards.items()}

    def describe(self, budget: int) -> None:
        """Downloads and checks its files, and works out the memory that it needs. No weights are read."""
        settings, limit = replace(self._listed.settings, device="cpu"), self._listed.context_limit
        info = describe_model(self.source, settings)
        if limit and limit < info.own_context:
            settings = replace(settings, max_model_len=limit)
            info = replace(info, context=info.context - info.own_context + limit)
        self.info = info
        try:
            self.allotment = allot(info, settings, budget)
        except SettingsError:
            if not info.tower_bytes:
                raise
            capabilities = tuple(each for each in info.capabilities if each != "vision")
            self.info = info = replace(info, capabilities=capabilities, tower_bytes=0)
            self.allotment = allot(info, replace(settings, language_model_only=True), budget)
            _log.warning("%s will not take images: --memory-budget has no room for its tower.", self.name)

    def load(self) -> LoadedModel:
        settings = self.allotment.settings if self.allotment else self._listed.settings
        engine = load_engine(self.source, settings, self.name)
        if self.allotment and self.info:  # a drafter's weights are known only now
            more = max(0, engine.info.weight_bytes - self.info.weight_bytes)
            self.allotment = replace(self.allotment, size=self.size + more)
            return_freed_memory()  # the copies that packing made
        self.info, self.failure = engine.info, None
        self.loads += 1
        _log.info("Loaded %s: %s", self.source, engine.description)
        report_formats(engine.processor.chat_template)
        return LoadedModel(engine, self.names, self._settings, self._callers)

    def retire(self, reason: str) -> None:
        """Takes an idle model out of service. `free` must follow."""
        assert self.loaded
        self.loaded.thread.stop()
        self._retired, self.loaded = self.loaded, None
        self.keep_alive = math.inf
        self.unloads += 1
        _log.info("Unloading %s, which had up to %s: %s.", self.name, in_units(self.size), reason)

    def free(self) -> None:
        """Returns a retired engine's memory to the system, once its last reply has let go of it."""
        if self._retired:
            self._retired.thread.join()
            engine, self._retired = weakref.ref(self._retired.engine), None
            began = time.monotonic()
            while engine() and (waited := time.monotonic() - began) < _SECONDS_TO_BE_FREED:
                time.sleep(max(0.005, waited / 4))
                gc.collect()
            if engine():
                _log.warning("The memory of %s is still in use.", self.name)
        gc.collect()  # what the engine's finalisers held, or what a failed load has left
        return_freed_memory()

    def fail(self, error: Exception) -> None:
        is_explained = isinstance(error, LivepathError | MemoryError)
        _log.error("Cannot load %s: %s", self.source, error, exc_info=None if is_explained else error)
        cause = str(error).replace(self.source, "the model")
        if not is_explained or "/" in cause or "\\" in cause:  # clients are shown no path on the server
            cause = "The server's log says why."
        self.failure = f"This model cannot be loaded. {cause}"
        self._failed_at, self.allotment = time.monotonic(), None
        self.failures += 1

    def recent_failure(self) -> HttpError | None:
        if self.failure and time.monotonic() - self._failed_at < _SECONDS_BEFORE_RETRY:
            return HttpError(500, self.failure, "model", "model_load_failed")
        return None
