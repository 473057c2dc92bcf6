"""`python -m benchmarks.engine`."""

from pathlib import Path

import click

from benchmarks.engine import adapters, chart, embeddings, quality, serving, speculation, speed
from benchmarks.engine.bench import Bench
from benchmarks.engine.limits import measure_limits
from livepath import _native
from livepath.machine import usable_cores

_SERVING = {
    "launch": serving.launch_rows,
    "restart": serving.restart_rows,
    "memory": serving.memory_rows,
    "http": serving.http_rows,
}
_PARTS = (*speed.PLANS, *_SERVING, "speculation", "embeddings", "adapters", "quality")


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--threads", default=usable_cores())
@click.option("--rounds", default=3)
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path.home() / ".cache/livepath-bench",
    help="Where the peers and about 20 GB of models are kept.",
)
@click.option("--chart", "chart_file", type=click.Path(path_type=Path), help="Draw the speeds in this file.")
def main(parts: tuple[str, ...], threads: int, rounds: int, home: Path, chart_file: Path | None) -> None:
    """Print Markdown tables of medians: all the parts, or those named."""
    home.mkdir(parents=True, exist_ok=True)
    bench, parts = Bench(home, threads), parts or _PARTS
    title = f"{_native.instruction_sets()[0]}, {threads} threads"
    if plans := [part for part in parts if part in speed.PLANS]:
        limits = measure_limits(home, threads)
        click.echo(
            f"{title}. Limits: {limits.bytes_read / 1e9:.1f} GB/s read, {limits.float_operations / 1e9:.0f} "
            f"GFLOP/s, {limits.byte_operations / 1e9:.0f} GOP/s on bytes.\n\n{speed.HEADING}"
        )
        rows = []
        for plan in plans:
            for row in speed.speed_rows(bench, plan, limits, rounds):
                click.echo(row)
                rows.append(row)
        if chart_file:
            chart.draw(rows, title, chart_file)
    if measures := [_SERVING[part] for part in parts if part in _SERVING]:
        click.echo("\n| Serving | |\n|---|---|")
        for line in (line for measure in measures for line in measure(bench, rounds)):
            click.echo(line)
    if "speculation" in parts:
        click.echo(f"\n{speculation.HEADING}")
        for table in (speculation.speculation_rows, speculation.default_cost_rows):
            for line in table(bench, rounds):
                click.echo(line)
    if "embeddings" in parts:
        click.echo("\n".join(["", embeddings.HEADING, *embeddings.embedding_rows(bench, rounds)]))
    if "adapters" in parts:
        click.echo("\n".join(["", adapters.HEADING, *adapters.adapter_rows(bench, rounds)]))
    if "quality" in parts:
        click.echo(f"\n{quality.HEADING}")
        for line in quality.quality_rows(bench):
            click.echo(line)


if __name__ == "__main__":
    main()
