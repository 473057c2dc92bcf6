"""Some checkpoints store a layer's experts as `[expert, input, output]`, and models load the transpose."""

from functools import partial

import torch

from livepath.checkpoint.blocks import Weight, as_floats
from livepath.checkpoint.ranges import FileRange
from livepath.checkpoint.weights import StoredTensor


def transposed_stack(stack: StoredTensor) -> StoredTensor:
    experts, inputs, outputs = stack.shape

    def flipped(rows: slice, matrices: Weight) -> Weight:
        floats = matrices if isinstance(matrices, torch.Tensor) else as_floats(matrices, torch.float32)
        return floats.view(-1, inputs, outputs).mT[:, rows].reshape(-1, inputs).contiguous()

    def locate(first: int, rows: int) -> FileRange:
        expert, row = divmod(first, outputs)
        return stack.file_range(expert * inputs, inputs).then(partial(flipped, slice(row, row + rows)))

    return StoredTensor(
        stack.label, (experts, outputs, inputs), lambda: flipped(slice(None), stack.read()), None, locate
    )
