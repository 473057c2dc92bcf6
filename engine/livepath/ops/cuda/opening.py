"""Finds out whether the CUDA back end can run, and starts it."""

import logging
import os
import sys
from importlib.util import find_spec

import numpy as np
import torch

from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.ops.base import Ops, SamplingBatch
from livepath.ops.cuda.gpu import Gpu
from livepath.ops.cuda.interpreter import Interpreter

_log = logging.getLogger(__name__)
_NO_TRITON = "Triton is not installed. CUDA builds of torch bring it on Linux; otherwise, pip install triton"


def chosen_device(settings: EngineSettings) -> str:
    """Returns `settings.device`, with `auto` resolved to `cpu` or `cuda`."""
    if settings.device != "auto":
        return settings.device
    if settings.needs_cpu or not torch.cuda.is_available():
        return "cpu"
    if problem := _why_not_on_gpu(settings):
        _log.warning("The CUDA device is left unused, because %s.", problem)
        return "cpu"
    return "cuda"


def open_cuda_ops(settings: EngineSettings, dtype: torch.dtype) -> Ops | None:
    """Starts the back end. Returns None if `auto` chose a GPU that turns out not to work."""
    is_interpreted = settings.device == "triton-cpu"
    problem = _why_not_interpreted() if is_interpreted else _why_not_on_gpu(settings)
    if problem:
        raise SettingsError(f"--device {settings.device} was asked for, but {problem}.")
    if is_interpreted:
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as its functions are defined
    from livepath.ops.cuda.ops import CudaOps

    if is_interpreted:
        return CudaOps(Interpreter(), dtype, settings)
    try:
        ops = CudaOps(Gpu(), dtype, settings)
        _run_test_kernel(ops)
    except Exception as error:  # the driver, torch and Triton's compilers each have their own kinds
        problem = f"cannot run a kernel: {error}\nTriton needs a C compiler and Python's headers"
        if settings.device == "auto":
            _log.warning("The CUDA device is left unused, because it %s.", problem)
            return None
        advice = "To run without the GPU, use --device cpu."
        raise SettingsError(f"The CUDA device {problem}. {advice}") from error
    return ops


def _run_test_kernel(ops: Ops) -> None:
    """Runs one kernel, so that a machine that cannot run any fails before the weights load."""
    ones = np.ones(1, np.float32)
    params = SamplingBatch(ones, np.zeros(1, np.int32), ones, ones, np.zeros(1, np.uint64))
    ops.sample_to_host(ops.empty(1, 16).zero_(), params)


def _why_not_on_gpu(settings: EngineSettings) -> str | None:
    if not torch.cuda.is_available():
        return "torch finds no CUDA device" + ("" if torch.version.cuda else " (it was built without CUDA)")
    if not torch.version.cuda:
        return "this build of torch is for another maker's GPUs"
    if find_spec("triton") is None:
        return _NO_TRITON
    if _interprets():
        return "TRITON_INTERPRET is set"
    if settings.dtype in ("auto", "bfloat16") and torch.cuda.get_device_capability() < (8, 0):
        return f"{torch.cuda.get_device_name()} has no bfloat16. Use --dtype float16"
    return None


def _why_not_interpreted() -> str | None:
    if find_spec("triton") is None:
        return _NO_TRITON
    if "triton" in sys.modules and not _interprets():
        return "Triton was imported already. Set TRITON_INTERPRET=1 before that"
    return None


def _interprets() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
