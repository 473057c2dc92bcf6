"""`livepath generate MODEL -i REQUESTS -o RESULTS`."""

import shutil
import signal
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, BinaryIO

import click
from tqdm import tqdm

from livepath.cli.batch_ids import record_ids, reseeded
from livepath.cli.batch_results import Results, open_results
from livepath.cli.options import engine_options, options_for, settings_from_flags
from livepath.cli.output_file import check_output
from livepath.cli.saved_text import numbered_lines
from livepath.cli.vllm_command import VllmCommand, config_option
from livepath.config import EngineSettings, RequestSettings, ServerSettings

if TYPE_CHECKING:
    from livepath.server.batch import Record


@click.command(cls=VllmCommand)
@click.argument("model")
@click.option(
    "-i",
    "--input-file",
    required=True,
    type=click.File("rb"),
    help="JSON Lines file of requests; - is stdin.",
)
@click.option(
    "-o",
    "--output-file",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True),
    default="-",
    help="File for the results, in order; - is stdout. An interrupted run to a file can be resumed.",
)
@options_for(RequestSettings)
@engine_options
@config_option
def generate(model: str, input_file: BinaryIO, output_file: str, **options: Any) -> None:
    """Answer a JSON Lines file of requests, in OpenAI's batch format."""
    server, settings = (
        settings_from_flags(ServerSettings, options),
        settings_from_flags(EngineSettings, options),
    )
    check_output(input_file, output_file)
    with ExitStack() as stack:
        if not input_file.seekable():  # it is read twice, first to see what is left to do
            copy = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(input_file, copy)
            copy.seek(0)
            input_file = copy
        results = stack.enter_context(open_results(output_file))
        ids = record_ids(numbered_lines(input_file, server.max_request_bytes), model, settings)
        if not ids:
            raise click.ClickException("The input has no requests.")
        pending = {number: record_id for number, record_id in ids.items() if results.needs(record_id)}
        if len(pending) < len(ids):
            click.echo(f"Resuming: {len(ids) - len(pending)} of {len(ids)} requests are answered.", err=True)

        from livepath.runtime.loading import load_engine
        from livepath.server.batch import Batch
        from livepath.server.names import Names
        from livepath.server.service import Service

        engine = load_engine(model, reseeded(settings, results.earlier_records))
        lines = numbered_lines(input_file, server.max_request_bytes)
        requests = ((number, line, pending[number]) for number, line in lines if number in pending)
        service = Service(
            engine.processor, Names(model, server.served_model_name, settings.adapter_sources), server
        )
        batch = Batch(engine, service, requests, 2 * settings.max_num_seqs)
        # As Ctrl-C, so that what has finished is written. Under `nohup`, a hang-up stays ignored.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        _write(batch.run(), results, len(ids), len(pending))


def _write(records: Iterable["Record"], results: Results, total: int, pending: int) -> None:
    failed, first_failure = 0, ""
    # A log gets a line now and then, where a terminal gets a moving bar.
    interval = 0.1 if sys.stderr.isatty() else 10
    with tqdm(total=total, initial=total - pending, unit="request", mininterval=interval) as bar:
        for record in records:
            results.add(record.id, f"{record.text}\n".encode())
            if record.failure:
                failed, first_failure = failed + 1, first_failure or record.failure
                bar.set_postfix(failed=failed, refresh=False)
            bar.update()
    results.finish(has_success=failed < total)
    summary = f"{total - failed} of {total} requests succeeded. {first_failure}".strip()
    if failed == total:
        raise click.ClickException(summary)
    click.echo(summary, err=True)
