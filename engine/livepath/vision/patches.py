"""Cuts a view into patches, in an order that keeps the patches of each token together.

Attention does not depend on the order of its rows. In this one, concatenating or averaging a token's patches
needs no more than a reshape.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath.layers import Loader
from livepath.ops import Ops
from livepath.vision.base import Pixels, VisionConfig


def patch_places(rows: int, columns: int, merge: int) -> NDArray[np.intp]:
    """Returns the row of each patch in a grid of that size, and then the column of each."""
    places = np.indices((rows, columns)).reshape(2, rows // merge, merge, columns // merge, merge)
    return places.swapaxes(2, 3).reshape(2, -1)


def patch_values(pixels: Pixels, config: VisionConfig, patch: int, merge: int) -> NDArray[np.float32]:
    """Returns each patch's normalised values in a row, with a pixel's three colours side by side."""
    columns = pixels.shape[1] // (patch * merge)
    patches = pixels.reshape(-1, merge, patch, columns, merge, 3 * patch).transpose(0, 3, 1, 4, 2, 5)
    values = patches.astype(np.float32, order="C").reshape(-1, 3 * patch * patch)
    if config.do_rescale:
        values *= np.float32(config.rescale_factor)
    if config.do_normalize:
        values -= np.tile(np.array(config.image_mean, np.float32), patch * patch)
        values /= np.tile(np.array(config.image_std, np.float32), patch * patch)
    return values


def patch_kernel(loader: Loader, name: str, width: int, patch: int) -> Tensor:
    """Reads the convolution that embeds patches, as a matrix for the rows of `patch_values`."""
    return loader.floats(name, width, 3, patch, patch).permute(0, 2, 3, 1).flatten(1)


def averaged(patches: Tensor, merge: int) -> NDArray[np.float32]:
    """Averages each token's patches on the host, in float32."""
    rows = patches.float().cpu().numpy()
    means: NDArray[np.float32] = rows.reshape(-1, merge * merge, rows.shape[1]).mean(1)
    return means


def on_device(ops: Ops, rows: NDArray[np.float32]) -> Tensor:
    return ops.activations(torch.from_numpy(rows))
