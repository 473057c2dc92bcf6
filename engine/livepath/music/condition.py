"""Turns the frames' hidden states into what the DiT is conditioned on, at its own rate."""

from pydantic import BaseModel, PositiveInt
from torch import Tensor
from torch.nn import functional

from livepath.layers import Loader


class ConditionConfig(BaseModel):
    condition_hidden_dim: PositiveInt = 4096
    num_condition_layers: PositiveInt = 8
    out_dim: PositiveInt = 2048
    input_sampling_rate: PositiveInt = 24000
    input_hop_length: PositiveInt = 960
    output_sampling_rate: PositiveInt = 44100
    output_hop_length: PositiveInt = 512

    @property
    def frame_rate(self) -> float:
        return self.input_sampling_rate / self.input_hop_length

    def latents_for(self, frames: int) -> int:
        # In floating point and in this order, as in training: exact division differs at some lengths.
        samples = frames * self.output_sampling_rate / self.input_sampling_rate * self.input_hop_length
        return max(1, int(samples / self.output_hop_length))


class ConditionEncoder:
    """Projects and resamples the hidden states. It is small, so it is plain torch."""

    def __init__(self, config: ConditionConfig, loader: Loader) -> None:
        self.config = config
        shares = loader.floats("layer_weight_logits", config.num_condition_layers).softmax(0)
        self._shares = shares * loader.floats("layer_scale", 1)
        self._weight = loader.floats("proj.weight", config.out_dim, config.condition_hidden_dim, 3)
        self._bias = loader.floats("proj.bias", config.out_dim)

    def mix(self, states: Tensor) -> Tensor:
        """Combines one frame's hidden states into one, which is all that need be kept of the frame."""
        return self._shares @ states

    def __call__(self, mixed: Tensor) -> Tensor:
        """From `[frames, width]` to `[latents, out_dim]`."""
        projected = functional.conv1d(mixed.T[None], self._weight, self._bias, padding=1)
        resampled: Tensor = functional.interpolate(projected, self.config.latents_for(len(mixed)))
        return resampled[0].T.contiguous()
