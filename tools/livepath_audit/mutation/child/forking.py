"""Keeps pytest waiting after collection, and forks it for each run, so that imports are paid for once.

The audit writes a line to one named pipe when `plan.json` is ready. The answers come through another:
`ready` once, and then for each run `pid N`, `test ID` before each test, and `exit N`.
A forked process gets its mutant by a swap of the code objects of the functions that are already loaded.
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


def serve(
    recorder: Recorder, compiled: Callable[[str, str], CodeType], run: Callable[[Callable[[str], None]], int]
) -> None:
    """Returns in the process that is to go on as pytest would, which is how a baseline is run."""
    if not _can_fork():
        return
    requests, replies = (os.open(path, os.O_RDWR) for path in recorder.plan["pipes"])
    write, leave = os.write, os._exit

    def reply(text: str) -> None:
        write(replies, text.replace("\n", " ")[:2000].encode("utf-8", "replace") + b"\n")

    functions = [each for each in gc.get_objects() if type(each) is FunctionType]
    functions = [each for each in functions if each.__code__.co_filename.startswith(recorder.plan["scratch"])]
    loaded = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    gc.freeze()  # A collection in the child would copy every page.
    reply("ready")
    while os.read(requests, 1):
        recorder.read_plan()
        sys.stdout.flush()
        if not (child := os.fork()):
            os.setpgid(0, 0)
            reply(f"pid {os.getpid()}")
            if recorder.plan["is_baseline"]:
                return
            recorder.forget()
            status = CANNOT_SWAP
            try:
                swap = recorder.plan["swap"]
                if not swap or swap["path"] not in loaded or _swap(functions, swap, compiled):
                    status = run(lambda test: reply(f"test {test}"))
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


def _nested(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _nested(each)


def _swap(functions: list[Any], swap: dict[str, Any], compiled: Callable[[str, str], CodeType]) -> bool:
    """Gives each function that was made from the excerpt's lines its new code. False if it cannot."""
    codes = list(_nested(compiled(swap["code"], swap["path"])))
    for function in functions:
        old = function.__code__
        if old.co_filename == swap["path"] and swap["first_line"] <= old.co_firstlineno <= swap["last_line"]:
            lines = (old.co_firstlineno, old.co_firstlineno - swap["shrunk_by"])
            found = [each for each in codes if each.co_name == old.co_name and each.co_firstlineno in lines]
            if len(found) != 1 or found[0].co_freevars != old.co_freevars:
                return False
            function.__code__ = found[0]
    return True
