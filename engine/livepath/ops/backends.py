"""Chooses the back end that the settings ask for."""

import torch

from livepath.checkpoint import Checkpoint
from livepath.config import DTYPES, EngineSettings, SpeechSettings
from livepath.errors import SettingsError
from livepath.machine import usable_cores
from livepath.ops.base import Ops
from livepath.ops.cuda.opening import chosen_device, open_cuda_ops
from livepath.ops.native import NativeOps
from livepath.ops.torch_ops import TorchOps


def choose_ops(settings: EngineSettings, gpu_dtype: torch.dtype | None = None) -> Ops:
    is_auto = settings.dtype == "auto"
    dtype: torch.dtype = getattr(torch, DTYPES[settings.dtype])
    quantized_cache = settings.kv_cache_dtype.lower() == "q8_0"
    if quantized_cache and (settings.device not in ("auto", "cpu") or dtype != torch.bfloat16):
        raise SettingsError("--kv-cache-dtype q8_0 needs the native kernels: the CPU, and --dtype auto.")
    if chosen_device(settings) != "cpu" and (ops := open_cuda_ops(settings, gpu_dtype or dtype)):
        return ops
    if dtype == torch.bfloat16:
        threads = settings.threads or usable_cores()
        return NativeOps(threads, settings.instruction_set, settings.kv_cache_dtype.lower(), is_auto)
    if settings.threads is not None:
        torch.set_num_threads(settings.threads)
    return TorchOps(dtype, torch.device("cpu"))


def choose_speech_ops(settings: SpeechSettings) -> TorchOps | None:
    """The back end for `--speech-device`, or None if the music model stays on the CPU's own."""
    if (name := settings.torch_device()) is None:
        return None
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise SettingsError(
            f"--speech-device {settings.speech_device} asks for the device {name}, but torch finds "
            f"{count or 'no'} CUDA device{'s' * (count != 1)}. Use --speech-device host."
        )
    return TorchOps(getattr(torch, DTYPES[settings.dtype]), device)


def ops_for_checkpoint(checkpoint: Checkpoint, ops: Ops, settings: EngineSettings) -> Ops:
    """Returns `ops`, or a float16 back end for a float16 model, since a GPU uses one type throughout."""
    if settings.dtype == "auto" and not isinstance(ops, NativeOps) and checkpoint.is_float16():
        return choose_ops(settings, torch.float16)
    return ops
