"""`livepath generate MODEL -i REQUESTS -o RESULTS`."""

import shutil
import signal
import sys
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any, BinaryIO

import click
from tqdm import tqdm

from livepath.cli.options import engine_options
from livepath.cli.output_file import check_output, opened
from livepath.cli.saved_text import numbered_lines
from livepath.cli.server_options import request_options, split_settings
from livepath.cli.vllm_command import VllmCommand

if TYPE_CHECKING:
    from livepath.server.batch import Batch


@click.command(cls=VllmCommand)
@click.argument("model")
@click.option(
    "-i", "--input-file", required=True, type=click.File("rb"), help="A request on each line; - is stdin."
)
@click.option(
    "-o",
    "--output-file",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True),
    default="-",
    help="Gets a result for each line, in order; - is stdout.",
)
@request_options
@engine_options
def generate(model: str, input_file: BinaryIO, output_file: str, **options: Any) -> None:
    """Answer a JSON Lines file of requests, in OpenAI's batch format."""
    server, settings = split_settings(options)
    check_output(input_file, output_file)
    with ExitStack() as stack:
        if not input_file.seekable():  # it is read twice, first to count it
            copy = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(input_file, copy)
            copy.seek(0)
            input_file = copy
        total = sum(1 for _ in numbered_lines(input_file, server.max_request_bytes))

        from livepath.runtime.loading import load_engine
        from livepath.server.batch import Batch
        from livepath.server.service import Service

        engine = load_engine(model, settings)
        lines = numbered_lines(input_file, server.max_request_bytes)
        batch = Batch(engine, Service(engine.intake, model, server), lines, 2 * settings.max_num_seqs)
        # As Ctrl-C, so that what has finished is written.
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        _write(batch, total, stack.enter_context(opened(output_file, "w")))


def _write(batch: "Batch", total: int, output: IO[str]) -> None:
    failed, first_failure = 0, ""
    # A log gets a line now and then, where a terminal gets a moving bar.
    with tqdm(total=total, unit="request", mininterval=0.1 if sys.stderr.isatty() else 10) as bar:
        try:
            for record in batch.run():
                output.writelines(f"{line}\n" for line in batch.in_order())
                output.flush()
                if record.failure:
                    failed, first_failure = failed + 1, first_failure or record.failure
                    bar.set_postfix(failed=failed, refresh=False)
                bar.update()
        except KeyboardInterrupt:
            output.writelines(f"{line}\n" for line in batch.out_of_order())
            raise
    click.echo(f"{total - failed} of {total} requests succeeded. {first_failure}".strip(), err=True)
