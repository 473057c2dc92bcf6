"""`audit status`, `audit history` and `audit sync`."""

from pathlib import Path
from typing import Any

import click

from livepath_audit.check.history import verdict_history
from livepath_audit.check.status import row_statuses
from livepath_audit.check.sync import upstream_changes
from livepath_audit.cli.check import open_context, with_progress
from livepath_audit.cli.common import FOLDER, Request, emit, format_option, static_root_options, tree_options
from livepath_audit.errors import CannotCheck
from livepath_audit.project.git import Repository
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.records import render_history, render_status, render_sync
from livepath_audit.report.text import printable


@click.command()
@tree_options
@format_option("text", "json")
def status(form: str, output: Path | None, **options: Any) -> None:
    """Print each row with its state, gate, evidence and open debts."""
    with open_context(Request(**options)) as context:
        rows = with_progress(context, lambda: row_statuses(context))
    unread = [f"{each.path}: {each.cause}" for each in context.skipped()]
    unread += [
        f"{each.path}:{each.line}: {each.cause}"
        for each in context.matrices.malformed + context.owed.malformed
    ]
    for problem in unread:
        click.echo(printable(f"audit: skipped {problem}"), err=True)
    if not rows:
        raise CannotCheck("there is no spec, gate file or matrix row to report on")
    emit(
        render_json({"rows": rows, "skipped": context.skipped()}) if form == "json" else render_status(rows),
        output,
    )


@click.command()
@click.argument("symbol")
@tree_options
@static_root_options
@click.option("--since", metavar="REV", help="Go back only to the merge base with REV.")
@click.option(
    "--max-commits",
    type=click.IntRange(min=1),
    default=200,
    show_default=True,
    help="Read at most this many commits that change the source.",
)
@format_option("text", "json")
def history(
    symbol: str, since: str | None, max_commits: int, form: str, output: Path | None, **options: Any
) -> None:
    """List the commits in which a function's verdict changed."""
    with open_context(Request(**options), since) as context:
        # Where there is none, opening it again raises the reason.
        repository = context.repository or Repository(context.project.root)
        found = with_progress(context, lambda: verdict_history(context, repository, symbol, max_commits))
    emit(render_json(fields_of(found)) if form == "json" else render_history(found), output)


@click.command()
@tree_options
@click.option("--upstream", type=FOLDER, required=True, help="A clone of the project that this one follows.")
@click.option("--target", metavar="REV", required=True, help="The upstream revision to move to.")
@click.option("--pin", metavar="REV", help="The upstream revision to start from, if not the recorded pin.")
@format_option("text", "json")
def sync(
    upstream: Path, target: str, pin: str | None, form: str, output: Path | None, **options: Any
) -> None:
    """List the upstream commits since the pin that touch code which the records cite."""
    with open_context(Request(**options), upstream=upstream) as context:
        found = with_progress(context, lambda: upstream_changes(context, target, pin))
    emit(render_json(fields_of(found)) if form == "json" else render_sync(found), output)
    if any(symbol.net != "unchanged" for symbol in found.symbols):
        raise SystemExit(1)
