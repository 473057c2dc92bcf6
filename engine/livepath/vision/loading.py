"""Loads a model's tower when its first image arrives, so that a server for text alone never pays for it."""

import logging
import threading
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from torch import Tensor

from livepath.config import EngineSettings
from livepath.errors import LivepathError, ModelError
from livepath.layers import Loader
from livepath.machine import in_units
from livepath.ops import Ops, explaining_memory_errors, require_memory, weight_sizes
from livepath.vision.base import Pixels, Tower
from livepath.vision.registry import Vision

_log = logging.getLogger(__name__)


class LazyTower(Collector):
    """`load` runs on a request's thread, so it delays no other request, and its failure ends none."""

    def __init__(self, vision: Vision, text_width: int, ops: Ops, settings: EngineSettings) -> None:
        self._vision, self._text_width, self._ops, self._settings = vision, text_width, ops, settings
        self._loading = threading.Lock()
        self._tower: Tower | None = None
        self._bytes = 0

    def load(self) -> None:
        with self._loading:
            try:
                self._tower = self._tower or self._loaded()
            except LivepathError as error:
                _log.error("The vision tower cannot be loaded: %s", error)
                raise ModelError(f"The vision tower cannot be loaded: {error}") from error

    def expected_bytes(self) -> int:
        """The memory that it will take once it is loaded, from the shapes of its weights."""
        return sum(weight_sizes(self._ops, self._vision.open_weights()).values())

    def encode(self, pixels: Pixels) -> Tensor:
        assert self._tower is not None
        return self._tower.encode(pixels)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "livepath:vision_tower_bytes", "Memory that the vision tower's matrices take", self._bytes
        )

    def _loaded(self) -> Tower:
        ops, weights = self._ops.for_vision_tower(), self._vision.open_weights()
        # A GPU's cache has taken its share, and the tower goes beside it.
        if ops.device_memory_left() is None:
            require_memory("It", self._settings, ops, weights)
        before = ops.weight_bytes.total()
        with explaining_memory_errors("It", ops):
            tower = self._vision.config.load(Loader(ops, weights), self._text_width)
        weights.reject_unused_tensors()
        self._bytes = ops.weight_bytes.total() - before
        _log.info("Loaded the vision tower, which takes %s.", in_units(self._bytes))
        return tower
