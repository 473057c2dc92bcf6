"""Where ranks leave their addresses for each other. Each has a copy, which the links keep up to date."""

import threading

from livepath.errors import RankError


class RendezvousStore:
    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._changed = threading.Condition()
        self._is_closed = False

    def add(self, entries: dict[str, str]) -> None:
        with self._changed:
            self._entries |= entries
            self._changed.notify_all()

    def wait_for(self, key: str) -> str:
        with self._changed:
            self._changed.wait_for(lambda: key in self._entries or self._is_closed)
            if self._is_closed:
                raise RankError("A rank was lost while they were meeting.")
            return self._entries[key]

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
