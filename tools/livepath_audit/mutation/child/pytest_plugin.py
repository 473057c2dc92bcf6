"""Tells the audit which tests ran and how each failed, and runs only the tests that the plan selects."""

from __future__ import annotations

import os
import sys
import time
import traceback

import pytest

from .forking import serve
from .recorder import SHARED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType
    from typing import Any

    from .recorder import Recorder

# A stand-in may crash one test and be noticed by the next, but after this many that is unlikely.
_MOST_CRASHES = 10


class _Clock:
    # Bound here, where freezegun does not look for it.
    now = staticmethod(time.perf_counter)


class Plugin:
    def __init__(self, recorder: Recorder, compiled: Callable[[str, str], CodeType]) -> None:
        self._recorder, self._compiled = recorder, compiled
        self._failures = 0
        self._is_done = False
        self._outcome = "passed"
        self._session: Any = None
        self._is_forked = self._stops_at_once = False
        # The shared fixtures that hold something of the mutant's, and so must be set up again for each run.
        self._affected_fixtures: list[tuple[Any, Any]] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        if self._recorder.plan["is_serial"] and hasattr(config.option, "numprocesses"):
            config.option.numprocesses, config.option.dist = 0, "no"
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Iterator[None]:
        """Collects only the files that hold the selected tests."""
        names = dict.fromkeys(each.partition("::")[0] for each in self._recorder.plan["tests"] or ())
        files = [os.path.join(str(session.config.rootdir), each) for each in names]
        if files and all(each.endswith(".py") and os.path.isfile(each) for each in files):
            session.config.args[:] = files
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = self._selected(items)

    def _selected(self, items: list[Any]) -> list[Any]:
        """A test's id may differ from run to run. If one is missing, all the others are run in its place."""
        by_id = {item.nodeid: item for item in items}
        wanted = self._recorder.plan["tests"]
        if wanted is None:
            return items
        found = [by_id.pop(name) for name in wanted if name in by_id]
        return found if len(found) == len(wanted) else [*found, *by_id.values()]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        config = session.config
        is_plain = not (config.pluginmanager.has_plugin("dsession") or hasattr(config, "workerinput"))
        if (
            self._recorder.plan["pipes"]
            and is_plain
            and not (session.testsfailed or config.option.collectonly)
        ):
            self._session, self._stops_at_once = session, config.option.maxfail == 1
            serve(self._recorder, self._compiled, self)

    def run(self, on_test: Callable[[str], None]) -> int:
        """Runs tests in a forked process, which never finishes the session."""
        self._is_forked, self._is_done, self._failures = True, False, 0
        # The other styles parse the source of every frame, and a limit on failures tears down the fixtures.
        vars(self._session.config.option).update(tbstyle="native", maxfail=0)
        sys.settrace(None)  # Nobody will read its coverage.
        os.environ["PYTEST_DEBUG_TEMPROOT"] = self._recorder.plan["temporary"]
        for fixture, request in reversed(self._affected_fixtures):
            fixture.finish(request)
        for item in self._selected(self._session.items):
            on_test(item.nodeid)
            self._tear_down(item)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            if self._is_done:
                break
        return int(self._failures > 0)

    def finish(self) -> None:
        self._tear_down(None)

    def _tear_down(self, following: Any) -> None:
        """Ends the fixtures that the next test does not share."""
        state = self._session._setupstate
        if hasattr(state, "teardown_all"):  # before pytest 7
            state._teardown_towards(following.listchain() if following else [])
        else:
            state.teardown_exact(following)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Iterator[None]:
        self._recorder.enter(item.nodeid)
        self._recorder.note("begun", item.nodeid)
        self._outcome, started = "passed", _Clock.now()
        yield
        self._recorder.note_fields("ended", item.nodeid, self._outcome, _Clock.now() - started, started)
        self._recorder.enter(SHARED)
        if self._is_done and not self._is_forked:
            item.session.shouldfail = "the mutant is caught"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Iterator[None]:
        test, exposures = self._recorder.test, self._recorder.exposures
        self._recorder.enter(test if fixturedef.scope == "function" else SHARED)
        yield
        self._recorder.enter(test)
        if self._is_forked and fixturedef.scope != "function" and self._recorder.exposures != exposures:
            self._affected_fixtures.append((fixturedef, request))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        report = (yield).get_result()
        if report.skipped and self._outcome == "passed":
            self._outcome = "skipped"
        if not report.failed:
            return
        self._outcome, self._failures = "failed", self._failures + 1
        error = call.excinfo.value if call.excinfo else AssertionError()
        error = getattr(error, "exc_info", (None, error))[1]  # doctest wraps what it did not expect
        is_assertion = (
            isinstance(error, (AssertionError, pytest.fail.Exception)) or "DocTest" in type(error).__name__
        )
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        ours = [each for each in frames if each[0].startswith(self._recorder.plan["scratch"])]
        path, line = ours[-1] if ours else ("", 0)
        text = " ".join([str(report.longrepr)[-2000:], *(content[-2000:] for _, content in report.sections)])
        self._recorder.note_fields(
            "failure",
            item.nodeid,
            type(error).__name__,
            is_assertion,
            path,
            line,
            "NoneType" in text,
            self._failures,
        )
        stop_at = self._recorder.plan["stop_at"] or (
            "failure" if self._stops_at_once and self._is_forked else ""
        )
        self._is_done = stop_at == "failure" or (
            stop_at == "assertion" and (is_assertion or self._failures >= _MOST_CRASHES)
        )
