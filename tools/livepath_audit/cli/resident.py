"""An analysis that stays in memory, and is made again when a file changes."""

import gc
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from livepath_audit.analysis.indexing import with_deep_stack
from livepath_audit.analysis.reuse import are_unchanged, recording
from livepath_audit.check.part import Context
from livepath_audit.cli.common import Request
from livepath_audit.cli.context import open_context
from livepath_audit.errors import CannotCheck
from livepath_audit.project.tree import open_project

T = TypeVar("T")
_QUICKEST_POLL = 0.2
# Looking for edits may take this share of the time.
_POLLING_SHARE = 0.02


class Resident:
    def __init__(self, request: Request) -> None:
        self._request, self._lock = request, threading.Lock()
        self._context: Context | None = None
        # The lists of files, and the settings, that the context was made from.
        self._tree: object = None
        # The digest of each file that the context has read.
        self._read: dict[str, bytes] = {}
        self._watched: list[str] = []
        self._has_garbage = False

    def ask(self, question: Callable[[Context], T]) -> T:
        """Answers from the files as they are now. They are compared by content, whatever the watcher saw."""
        with self._lock:
            return with_deep_stack(lambda: self._answer(question))

    def alone(self, job: Callable[[], T]) -> T:
        """Runs a job that makes an analysis of its own."""
        with self._lock:
            self._has_garbage = True
            return with_deep_stack(job)

    def check(self, since: str | None, question: Callable[[Context], T]) -> T:
        """Answers with the repository and the records opened afresh. Only the analysis comes from memory."""

        def with_analysis_of(kept: Context) -> T:
            self._has_garbage = True
            with open_context(self._request, since) as context:
                # The base's settings judge a change, and they may differ from today's.
                if replace(context.project.config, earlier_entry=()) == kept.project.config:
                    with suppress(CannotCheck):
                        analysis = kept.analysis  # Linking completes the project, so it comes first.
                        context.project = replace(kept.project, config=context.project.config)
                        context._analysis = replace(analysis, project=context.project)
                return question(context)

        return self.ask(with_analysis_of)

    def _answer(self, question: Callable[[Context], T]) -> T:
        project, context = open_project(self._request.path, self._request.config()), self._context
        tree = project.files, project.ci_files(), project.config
        if not (context and tree == self._tree and are_unchanged(project, self._read)):
            context = self._context = Context(project, self._request.cache(), lambda *_: None)
            self._tree, self._read, self._has_garbage = tree, {}, True
        with recording(context.project) as read:
            try:
                return question(context)
            finally:
                self._read = read | self._read
                self._watched = sorted({*self._read, *map(os.path.dirname, project.files)})

    def watch(self) -> None:
        """Analyses after each edit, so that the answer is ready before the question. It never returns."""
        gc.disable()  # A collection in the middle of an answer would double its time.
        seen = None
        while True:
            started = time.monotonic()
            stamps = self._stamps()
            pause = max(_QUICKEST_POLL, (time.monotonic() - started) / _POLLING_SHARE)
            if stamps != seen:
                seen = stamps
                with suppress(Exception):  # The next question gets the same error, and the watch goes on.
                    self.ask(lambda context: context.analysis)
            elif self._has_garbage:
                with self._lock:
                    self._has_garbage = False
                    gc.collect()
            time.sleep(pause)

    def _stamps(self) -> dict[str, tuple[int, int]]:
        stamps, root = {}, str(self._request.path)
        for path in self._watched:
            with suppress(OSError):
                status = os.stat(f"{root}/{path}")
                stamps[path] = status.st_mtime_ns, status.st_size
        return stamps
