"""A pytest plugin that loads the extension built with sanitizers, and gives it memory that they watch."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np

import livepath

(library,) = Path("build/sanitized/site/livepath").glob("_native*.so")
spec = spec_from_file_location("livepath._native", library)
livepath._native = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(livepath._native)


def pytest_configure():
    from livepath.ops.native import cache, memory

    # The engine cuts its buffers from large mappings, where an overrun would land unseen in a neighbour.
    cache.reserve = lambda size: np.zeros(size, np.uint8)
    memory.WeightHeap.zeros = lambda self, *shape: np.zeros(shape, np.uint8)
    memory.Arena.lease = lambda self, rows, width, dtype: np.empty((rows, width), dtype)
