"""A layer's streamed experts, and the gathering of a model's layers into one cache."""

from collections.abc import Callable, Sequence
from functools import cached_property

from torch import Tensor

from livepath.checkpoint import DRAFT_PREFIX, Stack
from livepath.config import EngineSettings
from livepath.experts.budget import divide_budget
from livepath.experts.cache import ExpertCache, Pool, Shelf
from livepath.experts.counters import say
from livepath.experts.policy import SlotPolicy
from livepath.experts.reading import ExpertReader
from livepath.graph import Seam
from livepath.machine import in_units
from livepath.ops import ExpertForms, Experts, Ops, Routing

Route = Callable[[Tensor], Routing]


class Streaming:
    """Collects layers while a model loads. The cache is sized when the rest of the weights are in memory."""

    def __init__(self, ops: Ops, seam: Seam, settings: EngineSettings) -> None:
        self.ops = ops
        self.seam = seam
        self._settings = settings
        self._layers: list[tuple[str, Shelf, Route]] = []

    def layer(self, name: str, stacks: Sequence[Stack], chosen: int, route: Route) -> Experts:
        """Layers come in the order in which they run."""
        places = list(zip(*(stack.places for stack in stacks), strict=True))
        first_key = sum(len(shelf.places) for _, shelf, _ in self._layers)
        shelf = Shelf(first_key, ExpertForms(*(stack.form for stack in stacks)), places, chosen)
        self._layers.append((name, shelf, route))
        return StreamedExperts(self, shelf, len(self._layers) - 1)

    def worth_guessing_after(self, index: int) -> tuple[Shelf, Route] | None:
        """The next layer of the same forward pass, unless all of its experts can stay cached."""
        if not self._settings.expert_prefetch or index + 1 == len(self._layers):
            return None
        (name, _, _), (next_name, shelf, route) = self._layers[index : index + 2]
        if name.startswith(DRAFT_PREFIX) != next_name.startswith(DRAFT_PREFIX):
            return None
        return None if self.cache.pools[shelf.forms].holds_all else (shelf, route)

    @cached_property
    def cache(self) -> ExpertCache:
        ops, settings, shelves = self.ops, self._settings, [shelf for _, shelf, _ in self._layers]
        sizes, buffers = divide_budget(settings, ops, shelves)
        reader = ExpertReader(
            [each for shelf in shelves for each in shelf.places], buffers, settings.expert_direct_io
        )
        pools = {
            forms: Pool(
                ops.expert_slots(forms, size.slots), SlotPolicy(size.slots), size.slots == size.experts
            )
            for forms, size in sizes.items()
        }
        for pool in pools.values():  # so that the KV cache is sized from the memory that is really left
            pool.slots.commit()
        cache = ExpertCache(pools, reader, settings)
        self.seam.listeners.append(cache)
        say(
            f"ON slots={sum(size.slots for size in sizes.values())} "
            f"slot_bytes={max(size.slot_bytes for size in sizes.values())} "
            f"resident={in_units(sum(size.slots * size.slot_bytes for size in sizes.values()))} "
            f"experts={sum(size.experts for size in sizes.values())} "
            f"reads={'direct' if reader.is_direct else 'page-cache'}"
        )
        return cache


class StreamedExperts(Experts):
    def __init__(self, streaming: Streaming, shelf: Shelf, index: int) -> None:
        self._streaming = streaming
        self._shelf = shelf
        self._index = index
        # Kernels read this as they run, so one graph serves every placement.
        self._slots = streaming.ops.inputs(len(shelf.places))

    def add_to(self, residual: Tensor, x: Tensor, routing: Routing, scale: float) -> None:
        streaming, shelf, slots = self._streaming, self._shelf, self._slots
        cache, following = streaming.cache, streaming.worth_guessing_after(self._index)
        pool = cache.pools[shelf.forms]

        def fetch(rows: int, x: Tensor, chosen: Tensor, outputs: Tensor, likely: Tensor) -> None:
            def multiply_so_far() -> None:
                slots.send(len(slots.host))
                pool.slots.multiply(x[:rows], chosen[:rows], slots.device, outputs[:rows])

            needed = sorted(set(chosen.cpu().numpy()[:rows].ravel().tolist()))
            missing = cache.find(shelf, pool, needed, slots.host)
            if following:
                cache.guess(following[0], dict.fromkeys(likely.cpu().numpy()[:rows].T.ravel().tolist()))
            if missing:
                cache.fill(shelf, missing, slots.host, multiply_so_far)
            slots.send(len(slots.host))

        # The residual changes little in one layer, so the next router already picks much as it will.
        likely = following[1](x) if following else routing
        outputs = streaming.ops.empty(x.shape[0], shelf.chosen * residual.shape[1])
        streaming.seam.host_break(fetch, x, routing.experts, outputs, likely.experts)
        pool.slots.multiply(x, routing.experts, slots.device, outputs)
        pool.slots.combine(residual, outputs, routing.weights, scale)
