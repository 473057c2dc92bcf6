"""The recurrent layers in plain torch: the gated delta net, and the gated short convolution."""

import torch
from torch import Tensor
from torch.nn import functional

from livepath.ops.cache import (
    NO_SLOT,
    AttentionMetadata,
    ConvolutionShape,
    ConvolutionWeights,
    DeltaShape,
    DeltaWeights,
    LayerState,
    StateMetadata,
)
from livepath.ops.torch_cache import sequence_rows


class TorchDeltaState(LayerState[DeltaWeights]):
    def __init__(self, shape: DeltaShape, slots: int, device: torch.device) -> None:
        self._shape = shape
        self._inputs = torch.empty(slots, shape.taps - 1, shape.channels, device=device)
        self._matrices = torch.empty(slots, shape.value_heads, shape.key_dim, shape.value_dim, device=device)

    def advance(
        self, x: Tensor, weights: DeltaWeights, tokens: AttentionMetadata, slots: StateMetadata, out: Tensor
    ) -> None:
        shape = self._shape
        for sequence, rows in sequence_rows(tokens):
            source = int(slots.sources[sequence])
            inputs, matrix = (
                torch.zeros_like(kept[0]) if source == NO_SLOT else kept[source]
                for kept in (self._inputs, self._matrices)
            )
            fresh, betas, decays = x[rows].float().split([shape.channels, *[shape.value_heads] * 2], 1)
            inputs = torch.cat([inputs, fresh])
            queries, keys, values = self._heads((inputs.unfold(0, shape.taps, 1) * weights.taps.T).sum(2))
            betas = betas.sigmoid()[..., None, None]
            decays = (-weights.decay_rates * functional.softplus(decays + weights.decay_biases)).exp()
            for index, save in enumerate(slots.saves[rows].tolist()):
                matrix = matrix * decays[index, :, None, None]
                matrix = matrix + keys[index].mT * betas[index] * (values[index] - keys[index] @ matrix)
                out[rows.start + index] = (queries[index] @ matrix).flatten()
                if save != NO_SLOT:
                    self._inputs[save], self._matrices[save] = inputs[index + 1 : index + shape.taps], matrix
            target = int(slots.targets[sequence])
            self._inputs[target], self._matrices[target] = inputs[len(fresh) :], matrix

    def _heads(self, convolved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Splits out queries, keys and values, as `[tokens, value head, 1, width]`."""
        shape = self._shape
        heads = torch.arange(shape.value_heads, device=convolved.device)
        shared = heads % shape.key_heads if shape.is_tiled else heads * shape.key_heads // shape.value_heads
        both, values = functional.silu(convolved).tensor_split([2 * shape.key_heads * shape.key_dim], 1)
        both = both.unflatten(1, (2, shape.key_heads, 1, shape.key_dim))[:, :, shared]
        queries, keys = (both * (both.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).unbind(1)
        return queries * shape.key_dim**-0.5, keys, values.unflatten(1, (-1, 1, shape.value_dim))


class TorchConvolutionState(LayerState[ConvolutionWeights]):
    def __init__(self, shape: ConvolutionShape, slots: int, device: torch.device) -> None:
        self._inputs = torch.empty(slots, shape.taps - 1, shape.channels, device=device)

    def advance(
        self,
        x: Tensor,
        weights: ConvolutionWeights,
        tokens: AttentionMetadata,
        slots: StateMetadata,
        out: Tensor,
    ) -> None:
        taps = len(weights.taps)
        for sequence, rows in sequence_rows(tokens):
            source = int(slots.sources[sequence])
            earlier = torch.zeros_like(self._inputs[0]) if source == NO_SLOT else self._inputs[source]
            input_gates, output_gates, fresh = x[rows].float().chunk(3, 1)
            inputs = torch.cat([earlier, input_gates * fresh])
            out[rows] = output_gates * ((inputs.unfold(0, taps, 1) * weights.taps.T).sum(2) + weights.bias)
            for index, save in enumerate(slots.saves[rows].tolist()):
                if save != NO_SLOT:
                    self._inputs[save] = inputs[index + 1 : index + taps]
            self._inputs[int(slots.targets[sequence])] = inputs[len(fresh) :]
