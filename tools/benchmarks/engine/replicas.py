"""`python -m benchmarks.engine.replicas`: the throughput of one-thread replicas, beside one such server."""

import asyncio
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import truediv
from statistics import median

import click
import psutil

from benchmarks.engine.bench import SCRIPTS, SMOL, interleaved
from benchmarks.engine.serving import stream

_PROMPT_TOKENS = 32
_OUTPUT_TOKENS = 48


@contextmanager
def _serving(model: str, *flags: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [str(SCRIPTS / "livepath"), "serve", model, "--port=0", "--threads=1", *flags]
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


def _seconds(front: psutil.Process) -> dict[str, float]:
    spent = {"replicas": 0.0, "front": sum(front.cpu_times()[:2]), "Ray": 0.0}
    for process in front.children(recursive=True):
        is_replica = "ServeReplica" in " ".join(process.cmdline())
        spent["replicas" if is_replica else "Ray"] += sum(process.cpu_times()[:2])
    return spent


@click.command(context_settings={"show_default": True})
@click.argument("model", default=SMOL)
@click.option("--replicas", default=2)
@click.option("--clients", multiple=True, default=[2, 32], help="Streams at once, the same on each side.")
@click.option("--rounds", default=5)
def main(model: str, replicas: int, clients: tuple[int, ...], rounds: int) -> None:
    """Prints a Markdown table of medians. Separate servers, with no front and no Ray, are the ceiling."""
    with ExitStack() as servers:
        port, front = servers.enter_context(_serving(model, f"--replicas={replicas}"))
        plain = [servers.enter_context(_serving(model))[0] for _ in range(replicas)]
        click.echo("| Streams | One server | Replicas | Ratio | Separate servers | Processor time |")
        click.echo("|---|---|---|---|---|---|")
        for count in clients:
            sides = [partial(_throughput, ports, count) for ports in (plain[:1], [port], plain)]
            interleaved(list(sides), 1)
            one, many, apart, spent = [], [], [], dict.fromkeys(_seconds(front), 0.0)
            for _ in range(rounds):
                one.append(sides[0]())
                before = _seconds(front)
                many.append(sides[1]())
                spent = {part: spent[part] + now - before[part] for part, now in _seconds(front).items()}
                apart.append(sides[2]())
            ratio, ceiling = (median(map(truediv, side, one)) for side in (many, apart))
            parts = ", ".join(f"{part} {own / sum(spent.values()):.0%}" for part, own in spent.items())
            click.echo(
                f"| {count} | {median(one):.0f} tokens/s | {median(many):.0f} tokens/s | {ratio:.2f}x "
                f"| {ceiling:.2f}x | {parts} |"
            )


if __name__ == "__main__":
    main()
