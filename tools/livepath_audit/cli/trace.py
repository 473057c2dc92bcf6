"""`audit trace`."""

from pathlib import Path

import click

from livepath_audit.cli.common import FILE, emit, format_option
from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.report.json import render_json
from livepath_audit.report.text import count, printable
from livepath_audit.trace.run import record

_STDERR = 2


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", type=FILE, required=True, help="Where to write the trace.")
@format_option("text", "json")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def trace(output: Path, form: str, command: tuple[str, ...]) -> None:
    """Run COMMAND and record the Python functions that run.

    Threads and child processes are recorded too. Pass the file to `audit reachability --observed`.
    """
    if not output.parent.is_dir():
        raise UsageError(f"-o {output}: the folder {output.parent} does not exist")
    recorded, status = record(command, stdout=_STDERR if form == "json" else None)
    emit(recorded.to_json(), output)
    functions = len(recorded.functions)
    if form == "json":
        emit(render_json({"output": str(output), "functions": functions, "status": status}), None)
    else:
        click.echo(printable(f"audit: recorded {count(functions, 'function')} in {output}"), err=True)
    if status:
        raise CannotCheck(f"the command exited with status {status}; the trace holds what ran until then")
