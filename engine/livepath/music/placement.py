"""Loads each stage of the music pipeline on the CPU's back end, or on the one of `--speech-device`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Generic, TypeVar

import torch

from livepath.errors import SettingsError
from livepath.music.profile import Profile
from livepath.ops import Ops
from livepath.ops.torch_ops import TorchOps

Module = TypeVar("Module")


class Stage(Generic[Module]):
    """A part of the pipeline on one back end. Its weights are read at the first call of `module`."""

    def __init__(self, build: Callable[[Ops], Module], ops: Ops, bucket: str) -> None:
        self.build = build
        self.ops = ops
        self.bucket = bucket  # where the profile counts its time
        self.module: Callable[[], Module] = cache(partial(build, ops))


def place_language(host: Stage[Module], device: TorchOps | None, profile: Profile) -> Stage[Module]:
    return _placed(host, device, profile, "ar.lm_staging", "ar.lm_device")


def place_depth(host: Stage[Module], device: TorchOps | None, profile: Profile) -> Stage[Module]:
    return _placed(host, device, profile, "ar.depth_staging", "ar.depth_device")


def place_dit(host: Stage[Module], device: TorchOps | None, profile: Profile) -> Stage[Module]:
    # Its errors add up over the steps, so its activations are float32, as the native kernels' are.
    exact = TorchOps(torch.float32, device.device) if device else None
    return _placed(host, exact, profile, "acoustic.dit_staging", "denoise.dit_device")


def _placed(
    host: Stage[Module], device: Ops | None, profile: Profile, loading: str, bucket: str
) -> Stage[Module]:
    if device is None:
        return host
    stage = Stage(host.build, device, bucket)
    try:
        with profile.timing(loading):
            stage.module()
    except torch.OutOfMemoryError as error:
        raise SettingsError(f"The model does not fit on --speech-device ({device.description}).") from error
    return stage
