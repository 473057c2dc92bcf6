"""`python -m benchmarks.engine.streaming`: streamed experts against resident ones, and against the disk."""

import mmap
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median
from typing import Any

import click
import httpx
import psutil

from benchmarks.engine.bench import GRANITE, Bench, interleaved
from benchmarks.engine.random_models import QWEN35, write_random_model
from benchmarks.engine.serving import peak_and_weights, peak_memory, running_server
from livepath.config import EngineSettings
from livepath.machine import usable_cores
from livepath.models import open_checkpoint
from livepath.ops.native.memory import reserve
from livepath.ops.native.packing import packed_bytes
from livepath.runtime.loading import load_engine
from livepath.runtime.sequence import Sequence
from livepath.runtime.speed import SpeedTest
from livepath.sampling.params import SamplingParams

_MIB = 1 << 20
_TOKENS = 32
_DISK_BYTES, _DISK_THREADS = 400 * _MIB, 8
_QWEN35_LAYER_BYTES = 500e6
# Real text, because which experts are chosen, and how often again, decides everything.
_TOPICS = (
    "a lighthouse keeper",
    "how vaccines work",
    "sorting in Python",
    "the fall of Rome",
    "baking bread",
)


class Subject:
    """An engine whose every request is on the next topic."""

    def __init__(self, bench: Bench, file: Path, **settings: Any) -> None:
        self.engine = load_engine(
            str(file),
            EngineSettings(
                device="cpu",
                spec_method="none",
                threads=bench.threads,
                enable_prefix_caching=False,
                expert_log_steps=0,
                **settings,
            ),
        )
        self._file = file
        self._requests = 0
        self.read_bytes: list[float] = []  # in each step of each request

    def counter(self, name: str) -> float:
        return self.engine.metrics.registry.get_sample_value(f"livepath:expert_{name}_total") or 0

    def step_seconds(self, is_cold: bool = False) -> float:
        processor, topic = self.engine.processor, _TOPICS[self._requests % len(_TOPICS)]
        params = SamplingParams(seed=self._requests, max_tokens=_TOKENS + 4, ignore_eos=True)
        updates = self.engine.run(
            Sequence.for_request(
                processor.request(processor.text_prompt(f"An essay on {topic}.\n\n"), params)
            )
        )
        self._requests += 1
        for _ in range(4):  # the prompt, and the steps that capture
            next(updates)
        seconds, before = 0.0, self.counter("read_bytes")
        for _ in range(_TOKENS):
            if is_cold:
                _drop_from_page_cache(self._file)
            start = time.perf_counter()
            next(updates)
            seconds += time.perf_counter() - start
        updates.close()
        self.read_bytes.append((self.counter("read_bytes") - before) / _TOKENS)
        return seconds / _TOKENS


def _drop_from_page_cache(file: Path) -> None:
    with file.open("rb") as opened:
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _experts_of(model: object) -> tuple[int, int]:
    """Their size on disk, and that of one matrix."""
    stacks = [
        each
        for name, each in open_checkpoint(str(model), None).stored_tensors().items()
        if ".experts." in name
    ]
    sizes = [stack.file_range(0, stack.shape[1]).size for stack in stacks]
    return sum(sizes) * stacks[0].shape[0], min(sizes)


def _disk_rate(file: Path, piece: int) -> float:
    """Bytes per second of random direct reads, with nothing else to do."""
    piece -= piece % mmap.PAGESIZE
    descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)
    reads = _DISK_BYTES // piece // _DISK_THREADS

    def read(_: int) -> int:
        buffer = reserve(max(piece, 2 * _MIB))[:piece].data  # in huge pages, which the disk fills faster
        offsets = random.choices(range(0, file.stat().st_size - piece, piece), k=reads)
        return sum(os.preadv(descriptor, [buffer], offset) for offset in offsets)

    with ThreadPoolExecutor(_DISK_THREADS) as threads:
        start = time.perf_counter()
        rate = sum(threads.map(read, range(_DISK_THREADS))) / (time.perf_counter() - start)
    os.close(descriptor)
    return rate


def cached_rows(bench: Bench, file: Path, rounds: int) -> Iterator[str]:
    sides = [Subject(bench, file, expert_cache=size) for size in ("1TiB", 0)]
    prefills = [partial(SpeedTest(side.engine).prefill, 1, 256) for side in sides]
    streamed, resident = (own[1:] for own in interleaved(list(prefills), min(rounds, 3) + 1))
    yield f"| All cached, prefill | {median(map(truediv, streamed, resident)):.0%} of the resident speed |"
    streamed, resident = interleaved([side.step_seconds for side in sides], rounds)
    yield f"| All cached, decode | {median(map(truediv, resident, streamed)):.0%} of the resident speed |"


def cold_rows(bench: Bench, file: Path, rounds: int, variants: dict[str, dict[str, bool]]) -> Iterator[str]:
    experts, matrix = _experts_of(file)
    resident = Subject(bench, file, expert_cache=0)
    sides = [Subject(bench, file, expert_cache=experts // 3, **each) for each in variants.values()]
    steps = [partial(side.step_seconds, is_cold=True) for side in sides]
    computing, rates, *results = (
        own[1:]
        for own in interleaved([resident.step_seconds, partial(_disk_rate, file, matrix), *steps], rounds + 1)
    )
    yield f"| A resident step; the disk | {median(computing) * 1e3:.1f} ms; {median(rates) / 1e9:.2f} GB/s |"
    for label, side, seconds in zip(variants, sides, results, strict=True):
        bounds = map(max, computing, map(truediv, side.read_bytes[1:], rates))
        hits, guesses = side.counter("hits"), side.counter("advised")
        yield (
            f"| A third cached, {label} | {median(seconds) * 1e3:.1f} ms, "
            f"{median(map(truediv, seconds, bounds)):.2f}x the bound; "
            f"{median(side.read_bytes[1:]) / 1e6:.0f} MB missed; "
            f"{hits / (hits + side.counter('misses')):.0%} hits"
            + (f"; {side.counter('advised_used') / guesses:.0%} of guesses right |" if guesses else " |")
        )


def memory_rows(bench: Bench, file: Path, rounds: int) -> Iterator[str]:
    for label, model in ((file.name, file), ("Granite's safetensors", GRANITE)):
        weights, size = open_checkpoint(str(model), None).open_weights(None), _experts_of(model)[0] // 3
        names = [name for name, shape in weights.shapes().items() if len(shape) == 2]
        dense = sum(packed_bytes(weights.spec(name)) for name in names)
        peak, _ = peak_and_weights(bench, model, f"--expert-cache={size}")
        beyond = f"{(peak - dense - size) / _MIB:.0f} MiB beyond the dense weights and the cache"
        yield f"| Peak memory, {label} | {peak / _MIB:.0f} MiB, {beyond}, with the KV of 528 tokens |"


def oversized_rows(bench: Bench, file: Path, rounds: int) -> Iterator[str]:
    memory = psutil.virtual_memory().total
    with tempfile.TemporaryDirectory(dir=bench.home) as folder:
        file = Path(folder, "oversized.gguf")
        write_random_model(QWEN35, file, layers=4 * (int(1.03 * memory / _QWEN35_LAYER_BYTES / 4) + 1))
        os.sync()
        start = time.perf_counter()
        with running_server(bench, file, "--expert-log-steps=0") as (port, pid):
            loaded = time.perf_counter() - start
            request = {
                "prompt": list(range(300, 364)),
                "max_tokens": _TOKENS,
                "ignore_eos": True,
                "stream": True,
            }
            with httpx.stream(
                "POST", f"http://127.0.0.1:{port}/v1/completions", json=request, timeout=600
            ) as reply:
                times = [
                    time.perf_counter() - start for line in reply.iter_lines() if line.startswith("data: {")
                ]
            peak = peak_memory(pid)
        yield (
            f"| A file of {file.stat().st_size / 1e9:.1f} GB on a machine of {memory / 1e9:.1f} GB | "
            f"loads in {loaded:.0f} s; first token after {times[0] - loaded:.1f} s; "
            f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens per second; "
            f"peak memory {peak / 1e9:.1f} GB |"
        )


_PARTS: dict[str, Callable[[Bench, Path, int], Iterator[str]]] = {
    "cached": cached_rows,
    "cold": partial(cold_rows, variants={"cold": {}}),
    "choices": partial(
        cold_rows,
        variants={
            "cold": {},
            "no prefetch": {"expert_prefetch": False},
            "page cache": {"expert_direct_io": False},
        },
    ),
    "memory": memory_rows,
    "oversized": oversized_rows,
}


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option(
    "--file", type=click.Path(exists=True, path_type=Path), help="A GGUF.  [default: Granite Q4_K_M]"
)
@click.option("--threads", default=usable_cores())
@click.option("--rounds", default=5)
@click.option("--home", type=click.Path(path_type=Path), default=Path.home() / ".cache/livepath-bench")
def main(parts: tuple[str, ...], file: Path | None, threads: int, rounds: int, home: Path) -> None:
    """Print a Markdown table of medians. `oversized` writes a file larger than memory, so name it."""
    home.mkdir(parents=True, exist_ok=True)
    bench = Bench(home, threads)
    file = file or bench.file(GRANITE, "Q4_K_M")
    click.echo(f"| {file.name} | |\n|---|---|")
    for part in parts or ("cached", "choices", "memory"):
        for row in _PARTS[part](bench, file, rounds):
            click.echo(row)


if __name__ == "__main__":
    main()
