"""Outlives the audit just long enough to clean up after it, even if it was killed outright.

Standard input is a pipe from the audit, and its end is the signal. `run COMMAND` then kills the
command and everything that it started; `sweep FOLDER` removes a scratch folder.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36


def run(command: str) -> int:
    if sys.platform == "linux":
        # Orphans then become our children, so a daemon cannot slip away.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    child = os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", command],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],
    )
    try:
        while 0 not in select.select([0, woken], [], [])[0]:
            os.read(woken, 4096)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    status = os.waitstatus_to_exitcode(ended[1])
                    return status if status >= 0 else 128 - status
        return 128 + signal.SIGKILL
    finally:
        _kill_everything(child)


def _kill_everything(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for child in _children():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(child, signal.SIGKILL)
                time.sleep(0.002)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else []):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def sweep(folder: str) -> int:
    sys.stdin.buffer.read()
    for _ in range(50):  # commands that are still being killed may write a little more
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return 0
        for parent, _, _ in os.walk(folder):
            with contextlib.suppress(OSError):
                os.chmod(parent, 0o700)
        time.sleep(0.1)
    return 1


if __name__ == "__main__":
    sys.exit(run(sys.argv[2]) if sys.argv[1] == "run" else sweep(sys.argv[2]))
