"""The queue in front of a model: when it takes a request, and when it answers 503."""

from abc import ABC, abstractmethod

from livepath.config import ServerSettings
from livepath.server.errors import HttpError, queue_full, unavailable


class ModelWorker(ABC):
    """Runs one model's requests off the event loop. Only the event loop calls these methods."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._closed_because: str | None = None

    def close(self, reason: str) -> None:
        """Fails the requests in progress, and refuses any more."""
        self._closed_because = reason
        self._fail_requests(unavailable(reason))

    @abstractmethod
    def _fail_requests(self, error: HttpError) -> None: ...

    def _check_open(self) -> None:
        if self._closed_because:
            raise unavailable(self._closed_because)

    def _admit(self, queued: int) -> None:
        """Refuses a new request if the worker is closed, or if `queued` requests fill its queue."""
        self._check_open()
        if queued >= self._settings.max_num_queued_reqs:
            raise queue_full(queued)
