"""Writes down what a Python process of the command did, for the audit to read. For Python 3.8 or newer."""

from __future__ import annotations

import json
import os
import sys

from .values import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# In place of a test's name: code that ran outside all tests, and code that a fixture ran for several tests.
OUTSIDE_TESTS = "<import>"
SHARED = ""
_MOST_ANSWERS = 200


# audit: allow unreached-code: the probes that probes.py writes as text call its methods
class Recorder:
    """Probes call it, through a built-in name. Each event is logged once, as its kind and a text."""

    def __init__(self, folder: str, name: str) -> None:
        self.folder, self.name = folder, name
        self.plan: dict[str, Any] = {}
        self.test = os.environ.get(name, OUTSIDE_TESTS)
        # How often the mutated line has run, or a process that may run it has started.
        self.exposures = 0
        self._noted: set[tuple[str, str]] = set()
        self._hits: set[tuple[int, str]] = set()
        self._inputs: dict[tuple[int, int], dict[int, Any]] = {}
        self._answers: dict[int, int] = {}
        # Bound now, because the program's own tests may replace them.
        self._open, self._write, self._close, self._dumps = os.open, os.write, os.close, json.dumps
        self.read_plan()

    def read_plan(self) -> None:
        with open(os.path.join(self.folder, "plan.json"), encoding="utf-8") as plan:
            self.plan = json.load(plan)

    def forget(self) -> None:
        """Starts a new run's log, in a forked process."""
        self._noted.clear()

    def enter(self, test: str) -> None:
        """Credits what runs from now on to a test, in this process and in those that it starts."""
        self.test = os.environ[self.name] = test

    def note(self, event: str, text: str) -> None:
        if (event, text) not in self._noted:
            self._noted.add((event, text))
            try:
                descriptor = self._open(self.plan["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                self._write(descriptor, f"{event} {text}\0".encode("utf-8", "surrogateescape"))
                self._close(descriptor)
            except OSError:
                pass  # a test that fills the descriptor table must not fail for our sake

    def note_fields(self, event: str, *fields: Any) -> None:
        self.note(event, self._dumps(fields))

    def line(self) -> None:
        self.exposures += 1
        self.note("line", "")

    def hit(self, number: int) -> None:
        if (number, self.test) not in self._hits:
            self._hits.add((number, self.test))
            self.note("hit", f"{number} {self.test}")

    def escaped(self) -> None:
        self.note("escaped", f"{type(sys.exc_info()[1]).__name__} {self.test}")

    def given(self, number: int, index: int, value: Any) -> Any:
        if self._wants(number):
            self._inputs.setdefault((number, id(sys._getframe(1))), {})[index] = value
        return value

    def result(self, number: int, value: Any) -> Any:
        if self._wants(number):
            self._answers[number] = self._answers.get(number, 0) + 1
            inputs = self._inputs.pop((number, id(sys._getframe(1))), {})
            self.note_fields("value", number, *describe(value, inputs))
        return value

    def _wants(self, number: int) -> bool:
        return self._answers.get(number, 0) < _MOST_ANSWERS
