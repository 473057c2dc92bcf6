"""What a running `serve` costs: its start, its memory, HTTP, idling and a busy neighbour."""

import asyncio
import compileall
import json
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import psutil

import livepath
from benchmarks.engine.bench import GRANITE, SCRIPTS, SMOL, Bench, interleaved

_OUTPUT_TOKENS = 64
_MIB = 1 << 20


@contextmanager
def running_server(bench: Bench, model: object, *flags: object) -> Iterator[tuple[int, int]]:
    """Its port and its process id."""
    command = [
        str(SCRIPTS / "serve"),
        str(model),
        "--port=0",
        "--device=cpu",
        "--spec-method=none",
        f"--threads={bench.threads}",
        *map(str, flags),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            found = next(filter(None, (re.search(r" at http://.*:(\d+)$", line) for line in process.stderr)))
            yield int(found[1]), process.pid
        finally:
            process.terminate()


async def stream(port: int, prompt_tokens: int, tokens: int) -> list[float]:
    """When each token arrived. The client is bare, because it shares the server's cores."""
    prompt = random.choices(range(100, 49_000), k=prompt_tokens)
    body = json.dumps(
        {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True}
    )
    head = "POST /v1/completions HTTP/1.0\r\nContent-Type: application/json\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write((head + body).encode())
    arrivals = [time.perf_counter() async for line in reader if line.startswith(b"data: {")]
    writer.close()
    if len(arrivals) != tokens:
        raise RuntimeError(f"the server sent {len(arrivals)} of {tokens} tokens")
    return arrivals


def _streamed_speed(port: int, clients: int) -> float:
    """From when every client has its first token, as in process."""

    async def together() -> list[list[float]]:
        return await asyncio.gather(*(stream(port, 16, _OUTPUT_TOKENS + 1) for _ in range(clients)))

    streams = asyncio.run(together())
    start, end = max(each[0] for each in streams), min(each[-1] for each in streams)
    return sum(start + 0.002 < arrival <= end + 0.002 for each in streams for arrival in each) / (end - start)


def _our_launch(bench: Bench) -> float:
    start = time.perf_counter()
    with running_server(bench, bench.file(SMOL, "Q8_0")) as (port, _):
        return asyncio.run(stream(port, 16, 1))[0] - start


def _worker_launch(bench: Bench, engine: str) -> float:
    start = time.perf_counter()
    with bench.engine(engine, SMOL, "Q8_0") as ask:
        ask("prefill", 16)
        return time.perf_counter() - start


def _bare_torch() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.perf_counter() - start


def launch_rows(bench: Bench, rounds: int) -> Iterator[str]:
    compileall.compile_dir(Path(livepath.__file__).parent, quiet=1)  # as pip does when it installs
    launches: list[Callable[[], float]] = [
        _bare_torch,
        partial(_our_launch, bench),
        *(partial(_worker_launch, bench, name) for name in ("Livepath", "OpenVINO")),
    ]
    bare, served, ours, theirs = (own[1:] for own in interleaved(launches, rounds + 1))
    for label, own in (("`serve`", served), ("in process", ours)):
        ratio = median(map(truediv, own, theirs))
        beside = f"{ratio:.2f}x OpenVINO's {median(theirs):.2f} s, "
        beside += f"{median(map(truediv, own, bare)):.2f}x a bare `import torch`"
        yield f"| Launch to first token, {label} | {median(own):.2f} s, {beside} |"


def _first_token(bench: Bench, prompt: list[int], folder: str) -> tuple[float, object]:
    """The seconds that a new server takes over the prompt, and its answer with log-probabilities."""
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 20}
    with (
        running_server(bench, bench.file(SMOL, "Q8_0"), "--prompt-cache-dir", folder) as (port, _),
        httpx.Client(timeout=600) as client,
    ):
        start = time.perf_counter()
        reply = client.post(f"http://127.0.0.1:{port}/v1/completions", json=body)
        return time.perf_counter() - start, reply.json()["choices"]


def _drop_from_page_cache(folder: str) -> None:
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def restart_rows(bench: Bench, rounds: int) -> Iterator[str]:
    results = []
    for _ in range(rounds):
        prompt = random.choices(range(100, 49_000), k=4000)
        with TemporaryDirectory(dir=bench.home) as folder:
            starts = [_first_token(bench, prompt, folder) for _ in range(2)]
            _drop_from_page_cache(folder)
            starts.append(_first_token(bench, prompt, folder))
        if any(answer != starts[0][1] for _, answer in starts):
            raise RuntimeError("The prompt cache changed the answer.")
        results.append([seconds for seconds, _ in starts])
    prefill, *restarts = zip(*results, strict=True)
    for label, own in zip(("in the page cache", "read from the disk"), restarts, strict=True):
        share = f"{median(map(truediv, own, prefill)):.1%} of its prefill's {median(prefill):.1f} s"
        yield f"| A prompt of 4,000 tokens after a restart, {label} | {median(own):.2f} s, {share} |"


def peak_memory(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def peak_and_weights(bench: Bench, model: object, *flags: object) -> tuple[int, float]:
    """In bytes, over loading and a prompt of 512 tokens."""
    with running_server(bench, model, *flags) as (port, pid):
        asyncio.run(stream(port, 512, 16))
        peak, metrics = peak_memory(pid), httpx.get(f"http://127.0.0.1:{port}/metrics").text
    return peak, sum(map(float, re.findall(r"^livepath:weight_bytes\S* (.*)", metrics, re.MULTILINE)))


def memory_rows(bench: Bench, rounds: int) -> Iterator[str]:
    models = {
        "Q8_0 file": (bench.file(SMOL, "Q8_0"),),
        "safetensors": (SMOL,),
        "safetensors as q4_0": (SMOL, "--quantization=q4_0"),
        "Granite Q4_K_M": (bench.file(GRANITE, "Q4_K_M"),),
        "Granite safetensors": (GRANITE,),
    }
    for label, (model, *flags) in models.items():
        peak, weights = peak_and_weights(bench, model, *flags)
        beyond = f"{(peak - weights) / _MIB:.0f} MiB beyond its weights, with the KV of 528 tokens"
        yield f"| Peak memory, {label} | {peak / _MIB:.0f} MiB, {beyond} |"


def http_rows(bench: Bench, rounds: int) -> Iterator[str]:
    with (
        running_server(bench, bench.file(SMOL, "Q8_0")) as (port, pid),
        bench.engine("Livepath", SMOL, "Q8_0") as ask,
    ):
        for clients in (1, 32):
            sides = [
                partial(_streamed_speed, port, clients),
                partial(ask, "decode", clients, 16, _OUTPUT_TOKENS),
            ]
            streamed, direct = (own[1:] for own in interleaved(list(sides), rounds + 1))
            ratio = median(map(truediv, streamed, direct))
            yield f"| Streaming over HTTP, x{clients} | {ratio:.0%} of the speed in process |"

        time.sleep(1)
        before = sum(psutil.Process(pid).cpu_times()[:2])
        time.sleep(10)
        yield f"| Idle | {(sum(psutil.Process(pid).cpu_times()[:2]) - before) / 10:.1%} of a core |"

        for label, call in (("decode x1", ("decode", 1, 16, _OUTPUT_TOKENS)), ("prefill", ("prefill", 512))):
            alone = partial(ask, *call)
            crowded, free = interleaved([partial(_beside_a_neighbour, alone), alone], rounds)
            ratio = median(map(truediv, crowded, free))
            yield f"| Beside a process that fills one core, {label} | {ratio:.0%} of the speed |"


def _beside_a_neighbour(measure: partial[float]) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            os.sched_setaffinity(neighbour.pid, {min(os.sched_getaffinity(0))})
            return measure()
        finally:
            neighbour.kill()
