"""`python -m benchmarks.engine.replicas`: the throughput of one-thread replicas, beside one such server."""

import asyncio
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import truediv
from statistics import median

import click
import psutil

from benchmarks.engine.bench import SCRIPTS, SMOL, interleaved
from benchmarks.engine.serving import stream

_PROMPT_TOKENS = 4
_OUTPUT_TOKENS = 16


@contextmanager
def _serving(model: str, *flags: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [
        str(SCRIPTS / "livepath"),
        "serve",
        model,
        "--port=0",
        "--threads=1",
        "--spec-method=none",
        *flags,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            found = next(filter(None, (re.search(r" at http://.*:(\d+)$", line) for line in process.stderr)))
            yield int(found[1]), psutil.Process(process.pid)
        finally:
            process.terminate()


def _throughput(ports: list[int], clients: int) -> float:
    """Output tokens a second, from the first request to the last token."""

    async def together() -> None:
        turns = (ports[client % len(ports)] for client in range(clients))
        await asyncio.gather(*(stream(port, _PROMPT_TOKENS, _OUTPUT_TOKENS) for port in turns))

    start = time.perf_counter()
    asyncio.run(together())
    return clients * _OUTPUT_TOKENS / (time.perf_counter() - start)


def _seconds(proxy: psutil.Process) -> dict[str, float]:
    spent = {"replicas": 0.0, "proxy": sum(proxy.cpu_times()[:2]), "Ray": 0.0}
    for process in proxy.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            is_replica = "ServeReplica" in " ".join(process.cmdline())
            spent["replicas" if is_replica else "Ray"] += sum(process.cpu_times()[:2])
    return spent


@click.command(context_settings={"show_default": True})
@click.argument("model", default=SMOL)
@click.option("--replicas", default=2)
@click.option("--streams", default=16, help="At once, for each replica.")
@click.option("--rounds", default=4)
def main(model: str, replicas: int, streams: int, rounds: int) -> None:
    """Prints a Markdown table of medians. Separate servers, with no proxy, are the ceiling."""
    with ExitStack() as servers:
        port, proxy = servers.enter_context(_serving(model, f"--replicas={replicas}"))
        plain = [servers.enter_context(_serving(model))[0] for _ in range(replicas)]
        total, spent = streams * replicas, defaultdict[str, float](float)

        def through_proxy() -> float:
            before, speed = _seconds(proxy), _throughput([port], total)
            for part, now in _seconds(proxy).items():
                spent[part] += now - before[part]
            return speed

        sides: dict[str, Callable[[], float]] = {
            f"{replicas} replicas, {total} streams": through_proxy,
            f"One server, {streams} streams": partial(_throughput, plain[:1], streams),
            f"One server, {total} streams": partial(_throughput, plain[:1], total),
            f"{replicas} separate servers, {total} streams": partial(_throughput, plain, total),
        }
        results = [own[1:] for own in interleaved(list(sides.values()), rounds + 1)]
    click.echo("| One thread each | Tokens per second | The replicas' multiple of that |\n|---|---|---|")
    for label, own in zip(sides, results, strict=True):
        ratios = list(map(truediv, results[0], own))
        spread = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        click.echo(f"| {label} | {median(own):.0f} | {'' if own is results[0] else spread} |")
    shares = ", ".join(f"{part} {own / sum(spent.values()):.0%}" for part, own in spent.items())
    click.echo(f"\nProcessor time with replicas: {shares}.")


if __name__ == "__main__":
    main()
