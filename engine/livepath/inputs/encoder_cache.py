"""Keeps encoder outputs between steps, for a chunk that stops inside an item or an image that comes again."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from livepath.multimodal import MultimodalItem

_KEPT_ITEMS = 4  # a step stops in the middle of at most three prompts, one for each scheduling round


class EncoderCache:
    """A least-recently-used cache. The runner fills it, and the scheduler asks what it holds.

    Images are keyed by their content and their request's cache salt, and take up to `shared_bytes`. Any other
    item is its own key, and only the latest few of those are kept.
    """

    def __init__(self, shared_bytes: int = 0) -> None:
        self._outputs: OrderedDict[Hashable, Tensor] = OrderedDict()
        self._limit, self._bytes = shared_bytes, 0
        self.misses = 0

    def __contains__(self, item: MultimodalItem) -> bool:
        return item.cache_key in self._outputs

    def get(self, item: MultimodalItem, encode: Callable[[NDArray[Any]], Tensor]) -> Tensor:
        if item not in self:
            self._outputs[item.cache_key] = output = encode(item.encoder_input())
            self._bytes += output.nbytes
            self.misses += 1
        self._outputs.move_to_end(item.cache_key)
        return self._outputs[item.cache_key]

    def trim(self, unfinished: Iterable[MultimodalItem]) -> None:
        """Evicts after a step. The `unfinished` items, which a later step will need, go last."""
        for item in filter(self.__contains__, unfinished):
            self._outputs.move_to_end(item.cache_key)
        while len(self._outputs) > _KEPT_ITEMS and self._bytes > self._limit:
            self._bytes -= self._outputs.popitem(last=False)[1].nbytes
