"""The gated delta net, which is Qwen3.5's linear attention."""

from torch import Tensor

from livepath.layers.loader import Loader
from livepath.layers.mixer import ForwardContext, LayerInfo, TokenMixer
from livepath.layers.norm import RmsNorm
from livepath.ops import DeltaShape, DeltaWeights


class GatedDeltaNet(TokenMixer):
    """A recurrent layer, which keeps a state of fixed size in place of a KV cache.

    The queries, keys and values go through a short causal convolution. For each token, a head's state matrix
    then decays and is corrected by the delta rule, so that it maps that token's key closer to its value. The
    output is the state applied to the query.
    """

    def __init__(
        self, loader: Loader, hidden: int, shape: DeltaShape, epsilon: float, info: LayerInfo
    ) -> None:
        self._ops = loader.ops
        self._info = info
        self._width = shape.value_heads * shape.value_dim
        outputs = {"z": self._width, "qkv": shape.channels, "b": shape.value_heads, "a": shape.value_heads}
        self._in_proj = loader.linear({f"in_proj_{name}": rows for name, rows in outputs.items()}, hidden)
        self._weights = DeltaWeights(
            taps=loader.ops.constant(loader.floats("conv1d.weight", shape.channels, shape.taps).T),
            decay_rates=loader.ops.constant(loader.floats("A_log", shape.value_heads).exp()),
            decay_biases=loader.ops.constant(loader.floats("dt_bias", shape.value_heads)),
        )
        self._norm = RmsNorm(loader.at("norm"), shape.value_dim, epsilon)
        self.o_proj = loader.linear({"out_proj": hidden}, self._width)

    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        projected, output = self._in_proj(x), self._ops.empty(x.shape[0], self._width)
        context.advance_state(self._info, self._weights, projected[:, self._width :], output)
        self._ops.gate(self._norm(output, output), projected[:, : self._width], "silu")
        return output
