"""Renders frames in overlapping windows. Each starts from a stretch of the one before, for a smooth join."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from livepath.music.frames import guided

_WINDOW_FRAMES, _HOP_FRAMES = 200, 100
# In latents. Neighbours share twice `_CARRIED`, and the join is in the middle of what is carried.
_CARRIED = 172
_JOIN = _CARRIED // 2

Velocity = Callable[[Tensor, float, Tensor], Tensor]


class Window(NamedTuple):
    latents: Tensor
    condition: Tensor

    def carry(self) -> "Window":
        return Window(*(each[-2 * _CARRIED : -_CARRIED] for each in self))


def window_frames(frames: int) -> list[slice]:
    starts = range(0, max(1, frames - _HOP_FRAMES), _HOP_FRAMES)
    return [slice(start, start + _WINDOW_FRAMES) for start in starts]


def denoise(
    velocity: Velocity, noisy: Window, previous: Window | None, steps: int, guidance: float
) -> Window:
    """Euler steps from the noise, which leave the start of the window as the previous one has it."""
    latents, condition = (each.clone() for each in noisy)
    known, known_condition = previous.carry() if previous else (latents[:0], condition[:0])
    known, overlap = known[: len(latents)], min(len(known), len(latents))
    condition[:overlap] = known_condition[:overlap]
    for time in (step / steps for step in range(steps)):
        latents[:overlap] = (1 - (1 - 1e-6) * time) * noisy.latents[:overlap] + time * known
        move = velocity(latents, time, condition)
        if guidance != 1:
            move = guided(move, velocity(latents, time, torch.zeros_like(condition)), guidance)
        latents += move / steps
    latents[:overlap] = known
    return Window(latents, condition)


def cropped(samples: Tensor, hop: int, is_first: bool, is_last: bool) -> Tensor:
    """The part of a window's `[channel, sample]` audio that its neighbours do not supply."""
    return samples[:, 0 if is_first else _JOIN * hop : None if is_last else (_JOIN - 2 * _CARRIED) * hop]
