"""Keeps pytest waiting after collection, and forks it for each run, so that imports are paid for once.

The audit writes a byte to one named pipe when `plan.json` is ready. The answers come through another:
`ready` once, and then for each run `pid N`, `test ID` before each test, and `exit N`.
A forked process gets its mutant by a swap of the code objects of the functions that are already loaded.

After a test fails, the fork answers `paused 1` and keeps its fixtures. The audit then confirms the catch by
sending AGAIN for each further run, which spares their set-up, and last sends END.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from types import CodeType, FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .recorder import Recorder

CANNOT_SWAP = 113
FORK, AGAIN, END = b"f", b"a", b"e"


def serve(recorder: Recorder, compiled: Callable[[str, str], CodeType], tests: Any) -> None:
    """Returns in the process that is to go on as pytest would, which is how a baseline is run.

    `tests.run` runs the plan's tests and says whether any failed, and `tests.finish` ends their fixtures.
    """
    if not _can_fork():
        return
    requests, replies = (os.open(path, os.O_RDWR) for path in recorder.plan["pipes"])
    read, write, leave = os.read, os.write, os._exit

    def reply(text: str) -> None:
        write(replies, text.replace("\n", " ")[:2000].encode("utf-8", "replace") + b"\n")

    def run_mutant() -> int:
        has_failed = False
        while True:
            recorder.forget()
            if mutant := recorder.plan["swap"]:
                path = mutant["path"]
                # The original goes through the swap too, so that a swap which breaks a test is no catch.
                original = compile(mutant["original"], path, "exec", dont_inherit=True)
                code = compiled(mutant["code"], path) if mutant["is_on"] else original
                if not _swap([*functions, *(_functions_in(path) if has_failed else ())], mutant, code):
                    return CANNOT_SWAP
            status = tests.run(lambda test: reply(f"test {test}"))
            has_failed = has_failed or bool(status)
            if mutant and has_failed:
                reply(f"paused {status}")
            if not (mutant and has_failed) or read(requests, 1) != AGAIN:
                tests.finish()
                return int(status)
            recorder.read_plan()

    functions = _functions_in(recorder.plan["scratch"])
    gc.freeze()  # A collection in the child would copy every page.
    reply("ready")
    while request := read(requests, 1):
        if request != FORK:  # It was meant for a fork that has died.
            continue
        recorder.read_plan()
        sys.stdout.flush()
        if not (child := os.fork()):
            os.setpgid(0, 0)
            reply(f"pid {os.getpid()}")
            if recorder.plan["is_baseline"]:
                return
            status = CANNOT_SWAP
            try:
                status = run_mutant()
            finally:
                leave(status)
        status = os.waitpid(child, 0)[1]
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        reply(f"exit {os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)}")


def _can_fork() -> bool:
    """A fork copies no thread but its own, so code that waits for another would hang."""
    if threading.active_count() > 1 or not os.path.isdir("/proc/self/task"):
        return False
    if len(os.listdir("/proc/self/task")) > 1:  # Some libraries, such as OpenBLAS, stop theirs for a fork.
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _functions_in(path: str) -> list[FunctionType]:
    """Those in a file or folder, except for any that are frozen."""
    functions = (each for each in gc.get_objects() if type(each) is FunctionType)
    return [each for each in functions if each.__code__.co_filename.startswith(path)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _nested(each)


def _swap(functions: list[Any], swap: dict[str, Any], code: CodeType) -> bool:
    """Gives each function that was made from the excerpt's lines its new code. False if it cannot."""
    codes = list(_nested(code))
    for function in functions:
        old = function.__code__
        if old.co_filename == swap["path"] and swap["first_line"] <= old.co_firstlineno <= swap["last_line"]:
            lines = [old.co_firstlineno + sign * swap["shrunk_by"] for sign in (-1, 0, 1)]
            found = [each for each in codes if each.co_name == old.co_name and each.co_firstlineno in lines]
            if len(found) != 1 or found[0].co_freevars != old.co_freevars:
                return False
            function.__code__ = found[0]
    return True
