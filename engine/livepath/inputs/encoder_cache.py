"""Keeps encoder outputs between steps, since chunked prefill may stop in the middle of an item."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livepath.multimodal import MultimodalItem

_KEPT_ITEMS = 4  # a step stops in the middle of at most three prompts, one for each scheduling round


class EncoderCache:
    """A least-recently-used cache. The runner fills it, and the scheduler asks what it holds.

    Items are keyed by identity and not by content, so no request is served from another's entries.
    """

    def __init__(self) -> None:
        self._outputs: OrderedDict[MultimodalItem, Tensor] = OrderedDict()
        self.misses = 0

    def __contains__(self, item: MultimodalItem) -> bool:
        return item in self._outputs

    def get(self, item: MultimodalItem, encode: Callable[[NDArray[np.float32]], Tensor]) -> Tensor:
        if item not in self._outputs:
            self._outputs[item] = encode(item.features)
            self.misses += 1
        self._outputs.move_to_end(item)
        return self._outputs[item]

    def trim(self, unfinished: Iterable[MultimodalItem]) -> None:
        """Evicts after a step. The `unfinished` items, which a later step will need, go last."""
        for item in filter(self._outputs.__contains__, unfinished):
            self._outputs.move_to_end(item)
        while len(self._outputs) > _KEPT_ITEMS:
            self._outputs.popitem(last=False)
