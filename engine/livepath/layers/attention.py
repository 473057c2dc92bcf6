from torch import Tensor

from livepath.graph import Step
from livepath.layers.loader import Loader
from livepath.ops import LayerCache


class Attention:
    """Grouped-query attention with rotary positions, over the paged cache."""

    def __init__(
        self,
        loader: Loader,
        hidden: int,
        heads: int,
        kv_heads: int,
        head_dim: int,
        bias: bool,
        sharpness: float,
    ) -> None:
        self._ops = loader.ops
        self._query_width = heads * head_dim
        self._kv_width = kv_heads * head_dim
        self._scale = sharpness
        outputs = {"q_proj": self._query_width, "k_proj": self._kv_width, "v_proj": self._kv_width}
        self._qkv = loader.linear(outputs, hidden, bias)
        self._output = loader.linear({"o_proj": hidden}, self._query_width, bias)

    def add_to(
        self, residual: Tensor, x: Tensor, cos_sin: Tensor, cache: LayerCache, step: Step, scale: float
    ) -> None:
        def attend(queries: Tensor, keys: Tensor, values: Tensor, out: Tensor) -> None:
            cache.store(keys, values, step.tokens)
            cache.attend(queries, step.tokens, self._scale, out)

        qkv = self._qkv(x)
        self._ops.rotate(qkv[:, : -self._kv_width], cos_sin)
        attended = self._ops.empty(x.shape[0], self._query_width)
        step.seam.break_point(
            attend, *qkv.split([self._query_width, self._kv_width, self._kv_width], 1), attended
        )
        self._output.add_to(residual, attended, scale)
