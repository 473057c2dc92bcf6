"""The gated short convolution, which replaces attention in most of LFM2's layers."""

from torch import Tensor

from livepath.layers.loader import Loader
from livepath.layers.mixer import ForwardContext, LayerInfo, TokenMixer
from livepath.ops import ConvolutionShape, ConvolutionWeights


class ShortConvolution(TokenMixer):
    """Computes `C * conv(B * x)` for each channel. Its state is the last few values of `B * x`."""

    def __init__(self, loader: Loader, shape: ConvolutionShape, bias: bool, info: LayerInfo) -> None:
        self._ops, self._info, width = loader.ops, info, shape.channels
        self._in_proj = loader.linear({"in_proj": 3 * width}, width, bias)
        taps = loader.floats("conv1d.weight", width, shape.taps).T
        offsets = loader.floats("conv1d.bias", width) if bias else taps.new_zeros(width)
        self._weights = ConvolutionWeights(loader.ops.constant(taps), loader.ops.constant(offsets))
        self.o_proj = loader.linear({"out_proj": width}, width, bias)

    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        output = self._ops.empty(*x.shape)
        context.advance_state(self._info, self._weights, self._in_proj(x), output)
        return output
