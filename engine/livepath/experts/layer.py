"""A layer's streamed experts, and the gathering of a model's layers into one cache."""

from collections.abc import Callable, Sequence
from functools import cached_property

from torch import Tensor

from livepath.checkpoint import DRAFT_PREFIX, ExpertStack
from livepath.config import EngineSettings
from livepath.experts.budget import divide_budget
from livepath.experts.cache import ExpertCache, LayerExperts, SlotPool
from livepath.experts.counters import write_status
from livepath.experts.policy import SlotPolicy
from livepath.experts.reading import ExpertReader
from livepath.graph import GraphCapturer
from livepath.machine import in_units
from livepath.ops import ExpertOptions, Experts, ExpertSpecs, Ops, Routing

Route = Callable[[Tensor], Routing]


class ExpertStreaming:
    """Collects layers while a model loads. The cache is sized when the rest of the weights are in memory."""

    def __init__(self, ops: Ops, capturer: GraphCapturer, settings: EngineSettings) -> None:
        self.ops = ops
        self.capturer = capturer
        self._settings = settings
        self._layers: list[tuple[str, LayerExperts, Route]] = []

    def layer(
        self, name: str, stacks: Sequence[ExpertStack], chosen: int, route: Route, options: ExpertOptions
    ) -> Experts:
        """Registers a layer's experts. Layers must be registered in the order in which they run."""
        ranges = list(zip(*(stack.ranges for stack in stacks), strict=True))
        first_key = sum(len(layer.ranges) for _, layer, _ in self._layers)
        layer = LayerExperts(first_key, ExpertSpecs(*(stack.spec for stack in stacks)), ranges, chosen)
        self._layers.append((name, layer, route))
        return StreamedExperts(self, layer, len(self._layers) - 1, options)

    def next_layer_to_prefetch(self, index: int) -> tuple[LayerExperts, Route] | None:
        """Returns the next layer of the same forward pass, unless all of its experts can stay cached."""
        if not self._settings.expert_prefetch or index + 1 == len(self._layers):
            return None
        (name, _, _), (next_name, layer, route) = self._layers[index : index + 2]
        if name.startswith(DRAFT_PREFIX) != next_name.startswith(DRAFT_PREFIX):
            return None
        return None if self.cache.pools[layer.specs].holds_all else (layer, route)

    @cached_property
    def cache(self) -> ExpertCache:
        ops, settings, layers = self.ops, self._settings, [layer for _, layer, _ in self._layers]
        sizes, buffers = divide_budget(settings, ops, layers)
        reader = ExpertReader(
            [each for layer in layers for each in layer.ranges], buffers, settings.expert_direct_io
        )
        pools = {
            specs: SlotPool(
                ops.expert_slots(specs, size.slots), SlotPolicy(size.slots), size.slots == size.experts
            )
            for specs, size in sizes.items()
        }
        for pool in pools.values():  # so that the KV cache is sized from the memory that is really left
            pool.slots.commit()
        cache = ExpertCache(pools, reader, settings)
        self.capturer.listeners.append(cache)
        write_status(
            f"ON slots={sum(size.slots for size in sizes.values())} "
            f"slot_bytes={max(size.slot_bytes for size in sizes.values())} "
            f"resident={in_units(sum(size.slots * size.slot_bytes for size in sizes.values()))} "
            f"experts={sum(size.experts for size in sizes.values())} "
            f"reads={'direct' if reader.is_direct else 'page-cache'}"
        )
        return cache


class StreamedExperts(Experts):
    def __init__(
        self, streaming: ExpertStreaming, layer: LayerExperts, index: int, options: ExpertOptions
    ) -> None:
        self._streaming = streaming
        self._options = options
        self._layer = layer
        self._index = index
        # Kernels read this as they run, so one graph serves every placement.
        self._slots = streaming.ops.inputs(len(layer.ranges))

    def add_to(self, residual: Tensor, x: Tensor, routing: Routing, scale: float) -> None:
        streaming, layer, slots = self._streaming, self._layer, self._slots
        cache, following = streaming.cache, streaming.next_layer_to_prefetch(self._index)
        pool = cache.pools[layer.specs]

        def fetch(rows: int, x: Tensor, chosen: Tensor, outputs: Tensor, likely: Tensor) -> None:
            def multiply_so_far() -> None:
                slots.send(len(slots.host))
                pool.slots.multiply(x[:rows], chosen[:rows], slots.device, outputs[:rows], self._options)

            needed = sorted(set(chosen.cpu().numpy()[:rows].ravel().tolist()))
            missing = cache.find(layer, pool, needed, slots.host)
            if following:
                cache.prefetch(following[0], dict.fromkeys(likely.cpu().numpy()[:rows].T.ravel().tolist()))
            if missing:
                cache.fill(layer, missing, slots.host, multiply_so_far)
            slots.send(len(slots.host))

        # The residual changes little in one layer, so the next layer's router can predict its choices now.
        likely = following[1](x) if following else routing
        outputs = streaming.ops.empty(x.shape[0], layer.chosen * residual.shape[1])
        streaming.capturer.host_break(fetch, x, routing.experts, outputs, likely.experts)
        pool.slots.multiply(x, routing.experts, slots.device, outputs, self._options)
        pool.slots.combine(residual, outputs, routing.weights, scale)
