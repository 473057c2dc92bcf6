"""The key-value store through which ranks exchange addresses. Each has a copy, updated over the channels."""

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
                raise RankError("A rank was lost during the rendezvous.")
            return self._entries[key]

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
