"""Runs inside the traced program as its `sitecustomize`, so it uses only the standard library.

Each call is written when first seen, unbuffered, so that a killed or forked process loses nothing.
"""

from __future__ import annotations

import os
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType


def start(folder: str) -> None:
    library = os.path.dirname(os.__file__) + os.sep
    home = os.getcwd()
    names: dict[int, str] = {}
    alive: list[CodeType] = []  # An id is only unique while its object lives.
    seen: set[tuple[str, str]] = set()
    log = os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}.log")
    # Bound now, because the program's own tests may replace them.
    open_file, write, close, join = os.open, os.write, os.close, os.path.join

    def name_of(code: CodeType) -> str:
        file = code.co_filename
        standard = file.startswith(library) and "-packages" not in file[len(library) :]
        ignored = standard or file.startswith(("<", folder))
        alive.append(code)
        names[id(code)] = "" if ignored else f"{join(home, file)}\0{code.co_firstlineno}\0{code.co_name}"
        return names[id(code)]

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        callee = names.get(id(frame.f_code))
        if callee is None:
            callee = name_of(frame.f_code)
        if not callee:
            return
        caller, above = "", frame.f_back
        while above is not None and not caller:
            caller, above = names.get(id(above.f_code), ""), above.f_back
        if (caller, callee) not in seen:
            seen.add((caller, callee))
            try:
                # Opened each time: daemons close every descriptor that they inherit.
                descriptor = open_file(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                write(descriptor, f"{callee}\0{caller}\n".encode("utf-8", "surrogateescape"))
                close(descriptor)
            except OSError:
                pass  # This process outlived the trace, and must not fail for it.

    close(open_file(log, os.O_WRONLY | os.O_CREAT, 0o600))
    # A trace function that returns None is told of calls alone, which is cheaper than profiling.
    threading.settrace(on_call)
    sys.settrace(on_call)


def hand_over(folder: str) -> None:
    """Run the `sitecustomize` that this one hides, if there is one."""
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != folder])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    hand_over(os.path.dirname(__file__))
    if os.path.isdir(os.path.dirname(__file__)):
        start(os.path.dirname(__file__))
