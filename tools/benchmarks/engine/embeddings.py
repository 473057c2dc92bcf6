"""Texts embedded each second, beside sentence-transformers and ONNX Runtime."""

import random
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from operator import truediv
from statistics import median

import numpy as np

from benchmarks.engine.bench import Bench, interleaved

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
_TEXTS = 256
_WORDS = (
    "the library will close on Monday for repairs to its roof and heating, and books that are due during the "
    "closure may be returned to the box beside the main door without a fine."
)
HEADING = (
    "| Texts per second | Livepath | sentence-transformers | ONNX Runtime | Least cosine |\n"
    + "|---" * 5
    + "|"
)


def embedding_rows(bench: Bench, rounds: int) -> Iterator[str]:
    """Lengths are spread evenly in their logarithm, from 4 to 200 words."""
    chance = random.Random(0)
    texts = [
        " ".join(chance.choices(_WORDS.split(), k=round(4 * 50 ** chance.random()))) for _ in range(_TEXTS)
    ]
    sources = {"Livepath embedder": MODEL, "sentence-transformers": MODEL, "ONNX Runtime": _ONNX_MODEL}
    with ExitStack() as stack:
        engines = [stack.enter_context(bench.worker(name, source)) for name, source in sources.items()]
        ours, reference, _ = (np.array(ask("embed", texts, 8)) for ask in engines)
        cosine = (ours * reference).sum(1).min()
        # A peer pads a batch to its longest text, so it is timed with each of several sizes.
        for label, count, sizes in (("Mixed lengths", _TEXTS, (2, 8, 32)), ("One at a time", 64, (1,))):
            measures = [partial(ask, "speed", texts[:count], size) for ask in engines[1:] for size in sizes]
            own, *others = interleaved(
                [partial(engines[0], "speed", texts[:count], sizes[0]), *measures], rounds
            )
            peers = [max(each, key=median) for each in (others[: len(sizes)], others[len(sizes) :])]
            cells = [f"{median(peer):.1f} ({median(map(truediv, own, peer)):.2f}x)" for peer in peers]
            yield f"| {label} | {median(own):.1f} | {' | '.join(cells)} | {cosine:.6f} |"
