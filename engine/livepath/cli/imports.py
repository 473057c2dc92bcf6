"""Shortens the imports that a command waits for, which are most of its launch."""

import ctypes
import os
import sys
import threading
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

# `gguf` imports these for its converter if they are installed, as they are beside vLLM.
_UNUSED_BY_GGUF = ("mistral_common", "sentencepiece")


def import_libraries(*others: str) -> None:
    """Imports `gguf` and the `others` while another core links torch's library."""
    # Loading a compiled module would wait for that link, so those that are needed meanwhile come first.
    for name in ("asyncio", "decimal", "numpy", "pydantic_core", "yaml"):
        import_module(name)
    threading.Thread(target=_link_torch, name="link-torch").start()
    for name in others:
        import_module(name)
    hidden = [name for name in _UNUSED_BY_GGUF if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    try:
        import_module("gguf")
    finally:
        for name in hidden:
            del sys.modules[name]


def _link_torch() -> None:
    """Loads torch's C++ as `import torch` would. If that fails, the import will say why."""
    spec = find_spec("torch")
    if sys.platform != "linux" or spec is None or spec.origin is None:
        return
    folder = Path(spec.origin).with_name("lib")
    if any(folder.glob("libc10_*.so")):  # a build for GPUs first has to choose their libraries
        return
    # Called as a foreign function, because `ctypes.CDLL` would hold the GIL.
    dlopen = getattr(ctypes.CDLL(None), "dlopen", None)
    if dlopen and dlopen(bytes(folder / "libtorch_global_deps.so"), os.RTLD_NOW | os.RTLD_GLOBAL):
        dlopen(bytes(folder / "libtorch_cpu.so"), os.RTLD_NOW)
