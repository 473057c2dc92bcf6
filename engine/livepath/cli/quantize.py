"""`livepath quantize MODEL -o FILE.gguf`."""

import os
import signal
import sys

import click
from tqdm import tqdm

from livepath.cli.command import Command
from livepath.cli.options import options_for
from livepath.config import QUANTIZATIONS, EngineSettings


@click.command(cls=Command)
@click.argument("model")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    help="The file to write.",
)
@click.option(
    "--type",
    "file_type",
    type=click.Choice(("bf16", *QUANTIZATIONS), case_sensitive=False),
    default="q8_0",
    help="Type in which to store the weights.",
)
@options_for(EngineSettings, "revision")
def quantize(model: str, output: str, file_type: str, revision: str | None) -> None:
    """Write MODEL as one GGUF file, which Livepath and llama.cpp both run."""
    from livepath.runtime.converting import convert

    # As an exception, so that the unfinished file is removed.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    with tqdm(desc="Writing", unit="B", unit_scale=True, leave=False, disable=None, delay=0.5) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        convert(model, revision, output, file_type, progress)
    click.echo(f"Wrote {output}: {file_type}, {os.path.getsize(output) / (1 << 20):,.1f} MiB")
