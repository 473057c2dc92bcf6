"""A stage has two arms: one on the host's back end, and one staged onto a device through torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Generic, TypeVar

import torch

from livepath.config import DTYPES, SpeechSettings
from livepath.errors import SettingsError
from livepath.music.profile import Profile
from livepath.ops import Ops
from livepath.ops.torch_ops import TorchOps

Stage = TypeVar("Stage")


@dataclass(frozen=True)
class Device:
    place: torch.device
    dtype: torch.dtype


class Arm(Generic[Stage]):
    """The first call of `stage` reads its weights, so an arm that is passed over costs nothing."""

    def __init__(self, build: Callable[[Ops], Stage], ops: Ops, bucket: str) -> None:
        self.build = build
        self.ops = ops
        self.bucket = bucket
        self.stage: Callable[[], Stage] = cache(partial(build, ops))


def find_device(settings: SpeechSettings) -> Device | None:
    """None is the host."""
    if (name := settings.torch_device()) is None:
        return None
    place = torch.device(name)
    if place.type == "cuda" and (place.index or 0) >= (count := torch.cuda.device_count()):
        raise SettingsError(
            f"--speech-device {settings.speech_device} asks for the device {name}, but torch finds "
            f"{count or 'no'} CUDA device{'s' * (count != 1)}. Use --speech-device host."
        )
    return Device(place, getattr(torch, DTYPES[settings.cpu_settings().dtype]))


def select_language_arm(host: Arm[Stage], device: Device | None, profile: Profile) -> Arm[Stage]:
    return _selected(host, device, profile, "ar.lm_staging", "ar.lm_device")


def select_depth_arm(host: Arm[Stage], device: Device | None, profile: Profile) -> Arm[Stage]:
    return _selected(host, device, profile, "ar.depth_staging", "ar.depth_device")


def select_dit_arm(host: Arm[Stage], device: Device | None, profile: Profile) -> Arm[Stage]:
    # Its errors add up over the steps, so its activations are float32, as the native kernels' are.
    exact = device and Device(device.place, torch.float32)
    return _selected(host, exact, profile, "acoustic.dit_staging", "denoise.dit_device")


def _selected(
    host: Arm[Stage], device: Device | None, profile: Profile, staging: str, bucket: str
) -> Arm[Stage]:
    if device is None:
        return host
    arm = Arm(host.build, TorchOps(device.dtype, device.place), bucket)
    try:
        with profile.timing(staging):
            arm.stage()
    except torch.OutOfMemoryError as error:
        raise SettingsError(f"The model does not fit on --speech-device ({arm.ops.description}).") from error
    return arm
