"""`audit review` and `audit affected`."""

from pathlib import Path
from typing import Any

import click

from livepath_audit.cli.check import open_context, with_progress
from livepath_audit.cli.common import Request, emit, format_option, static_root_options, tree_options
from livepath_audit.report.findings import FINDING_FORMATS, render_findings
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.review import render_affected, render_markdown, render_review
from livepath_audit.review import affected as reaching
from livepath_audit.review import run

_since_option = click.option(
    "--since", metavar="REV", required=True, help="Compare the working tree with its merge base with REV."
)


@click.command()
@tree_options
@static_root_options
@_since_option
@format_option("text", "json", "markdown", *FINDING_FORMATS)
def review(since: str, form: str, output: Path | None, **options: Any) -> None:
    """Review a change: MUST_FIX (exit 1) or CLEAN, with the same answer every time."""
    request = Request(**options)
    with open_context(request, since) as context:
        result = with_progress(context, lambda: run.review(context.change()))
    if form in FINDING_FORMATS:
        emit(render_findings(form, result.findings, result.skipped, request.path), output)
        click.echo(render_review(result), err=True, nl=False)
    elif form == "json":
        emit(render_json(fields_of(result)), output)
    else:
        emit(render_markdown(result) if form == "markdown" else render_review(result), output)
    if result.exit_code:
        raise SystemExit(result.exit_code)


@click.command()
@tree_options
@static_root_options
@_since_option
@format_option("text", "json")
def affected(since: str, form: str, output: Path | None, **options: Any) -> None:
    """List the tests and gates that a change can reach, or all of them when unsure."""
    with open_context(Request(**options), since) as context:
        result = with_progress(context, lambda: reaching.affected(context.change()))
    emit(render_json(fields_of(result)) if form == "json" else render_affected(result), output)
