"""Samples tokens on the GPU, without synchronising with it."""

import math

import numpy as np
import torch
from torch import Tensor

from livepath.ops.base import SamplingBatch
from livepath.ops.cuda.device import Device
from livepath.ops.cuda.kernels.sampling import gumbel_argmax
from livepath.ops.cuda.tiles import next_power_of_two, with_stride

# Sorting needs many times the memory of its logits, so it goes a few rows at a time.
SORTED_ROWS = 32


def sample(device: Device, logits: Tensor, params: SamplingBatch) -> Tensor:
    if logits.device != device.torch_device:  # a drafter may have widened them on the host
        logits = device.upload(logits.float().numpy(), np.float32)
    (rows, vocabulary), top = logits.shape, logits.amax(1, keepdim=True).float()
    shifted = logits - top
    with np.errstate(divide="ignore", invalid="ignore"):
        least = np.where(params.min_p > 0, np.log(params.min_p) * params.temperature, -np.inf)
    floors, temperatures, top_p = (
        device.upload(each, np.float32) for each in (least, params.temperature, params.top_p)
    )
    top_k = np.where(params.top_k > 0, np.minimum(params.top_k, vocabulary), vocabulary)
    is_cut = (params.temperature > 0) & ((top_k < vocabulary) | (params.top_p < 1))
    for start in range(0, rows, SORTED_ROWS):
        if is_cut[part := slice(start, start + SORTED_ROWS)].any():
            last = device.upload(top_k[part] - 1, np.int64)
            floors[part] = _raised_floors(shifted[part], floors[part], temperatures[part], last, top_p[part])
    tokens = top.new_empty(rows, dtype=torch.int32)
    device.launch(
        gumbel_argmax,
        (rows,),
        *with_stride(shifted),
        floors,
        temperatures,
        device.upload(params.keys.view(np.int32), np.int32),
        tokens,
        vocabulary,
        TOKENS=min(next_power_of_two(vocabulary), 4096 * device.tile_growth),
        num_warps=16,
    )
    return tokens.masked_fill_(~top[:, 0].isfinite(), -1)


def _raised_floors(
    shifted: Tensor, floors: Tensor, temperatures: Tensor, last: Tensor, top_p: Tensor
) -> Tensor:
    """Returns each row's lowest logit that top-k and then top-p keep. Ties with it are kept too."""
    ordered = shifted.sort(descending=True).values
    floors = torch.maximum(floors[:, None], ordered.gather(1, last[:, None]))
    weights = (ordered / temperatures[:, None]).exp_().masked_fill_(ordered < floors, 0)
    held = weights.cumsum(1, dtype=torch.float64)
    needed = (held < top_p[:, None] * held[:, -1:]).sum(1, keepdim=True).clamp_(max=ordered.shape[1] - 1)
    nucleus = ordered.gather(1, needed).masked_fill_(top_p[:, None] >= 1, -math.inf)
    return torch.maximum(floors, nucleus)[:, 0]
