"""`audit review` and `audit affected`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from livepath_audit.check.part import Context
from livepath_audit.cli.check import opened, with_progress
from livepath_audit.cli.common import Request, emit, format_option, static_root_options, tree_options
from livepath_audit.reach.analysis import link
from livepath_audit.reach.model import Report
from livepath_audit.report.findings import FINDING_FORMATS, render_findings
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.review import render_affected, render_markdown, render_review
from livepath_audit.review import affected as reaching
from livepath_audit.review import run
from livepath_audit.review.change import Change

T = TypeVar("T")

_since_option = click.option(
    "--since", metavar="REV", required=True, help="Compare the working tree with its merge base with REV."
)


def _on_change(request: Request, since: str, job: Callable[[Change, Context], T]) -> T:
    with opened(request, since) as context:

        def reachability() -> Report:
            return request.remembered("review", lambda _: context.report, context.progress)

        def compare() -> T:
            assert context.repository and context.since
            parts = context.project, context.repository, context.since, context.cache, context.progress
            return job(Change(*parts, reachability), context)

        return with_progress(context, compare)


@click.command()
@tree_options
@static_root_options
@_since_option
@format_option("text", "json", "markdown", *FINDING_FORMATS)
def review(since: str, form: str, output: Path | None, **options: Any) -> None:
    """Review a change: MUST_FIX (exit 1) or CLEAN, with the same answer every time."""
    request = Request(**options)
    result = _on_change(request, since, lambda change, _: run.review(change))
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

    def trace(change: Change, context: Context) -> reaching.Affected:
        return reaching.affected(change, lambda: link(context.project, context.cache, context.progress))

    result = _on_change(Request(**options), since, trace)
    emit(render_json(fields_of(result)) if form == "json" else render_affected(result), output)
