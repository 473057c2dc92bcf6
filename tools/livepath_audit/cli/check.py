"""The commands on a project's records and changes: `check`, `owed`, `review`, `affected` and the others."""

from pathlib import Path
from typing import Any

import click

from livepath_audit.check.history import verdict_history
from livepath_audit.check.run import OWED_PARTS, PARTS, CheckRun, Results
from livepath_audit.check.status import row_statuses
from livepath_audit.check.sync import upstream_changes
from livepath_audit.cli.common import (
    FILE,
    FOLDER,
    Request,
    emit,
    format_option,
    static_root_options,
    tree_options,
)
from livepath_audit.cli.context import open_context, with_progress
from livepath_audit.cli.mutate import budget_option, jobs_option, show_progress
from livepath_audit.errors import CannotCheck
from livepath_audit.mutation.model import FinishedScenario
from livepath_audit.project.git import Repository
from livepath_audit.report.findings import FINDING_FORMATS, render_findings
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.records import (
    render_check,
    render_history,
    render_owed,
    render_status,
    render_sync,
    row_fields,
)
from livepath_audit.report.review import render_affected, render_markdown, render_review
from livepath_audit.report.text import printable
from livepath_audit.review import affected as reaching
from livepath_audit.review.run import Review
from livepath_audit.review.run import review as review_change

_PART = click.Choice([part.name for part in PARTS], case_sensitive=False)
_issues_option = click.option(
    "--issues",
    multiple=True,
    type=FILE,
    help="A list of issues and their states, as JSON or CSV. Repeatable.",
)
_since_option = click.option(
    "--since", metavar="REV", required=True, help="Compare the working tree with its merge base with REV."
)


@click.command()
@tree_options
@static_root_options
@click.option("--since", metavar="REV", help="Report only what got worse since the merge base with REV.")
@click.option("--only", multiple=True, type=_PART, help="Run just this part. Repeatable.")
@click.option("--skip", multiple=True, type=_PART, help="Leave this part out. Repeatable.")
@_issues_option
@click.option("--upstream", type=FOLDER, help="A clone of the upstream project, to check anchors into it.")
@click.option(
    "--message", type=FILE, help="Check this message, such as a pull request's, and not the commits'."
)
@jobs_option
@budget_option
@click.option("--stale-only", is_flag=True, help="Run only the gates with no fresh stored evidence.")
@click.option("--all", "everything", is_flag=True, help="Also list idle parts, doubts and old waivers.")
@format_option("text", "json", *FINDING_FORMATS)
def check(
    since: str | None,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    issues: tuple[Path, ...],
    upstream: Path | None,
    message: Path | None,
    jobs: int,
    budget: float | None,
    stale_only: bool,
    everything: bool,
    form: str,
    output: Path | None,
    **options: Any,
) -> None:
    """Run every check that a change should pass before it is merged."""
    with open_context(Request(**options), since, upstream) as context:
        context.issue_lists, context.message = issues, message
        wanted = set(only) or {part.name for part in PARTS} - set(context.project.config.skip)
        parts = [part for part in PARTS if part.name in wanted - set(skip)]
        checks = CheckRun(context, PARTS)

        def on_mutation(finished: FinishedScenario) -> None:
            show_progress(finished)
            checks.count(finished)

        context.jobs, context.stale_only, context.on_mutation = jobs, stale_only, on_mutation
        context.budget = budget
        with_progress(context, lambda: checks.add([part for part in parts if not part.runs_code]))
        checks.add([part for part in parts if part.runs_code])
        results = checks.results()
    text = render_check(results, everything)
    _emit_findings(form, output, context.project.root, results, text, fields_of(results))


@click.command()
@tree_options
@static_root_options
@_issues_option
@format_option("text", "json", *FINDING_FORMATS)
def owed(issues: tuple[Path, ...], form: str, output: Path | None, **options: Any) -> None:
    """List what the specs say is owed, and check it against the code."""
    with open_context(Request(**options)) as context:
        context.issue_lists = issues
        checks = CheckRun(context, OWED_PARTS)
        with_progress(context, lambda: checks.add(list(OWED_PARTS)))
        results, rows = checks.results(), context.owed.rows
    fields = {"rows": list(map(row_fields, rows)), "findings": results.findings, "skipped": results.skipped}
    text = render_owed(rows, results)
    _emit_findings(
        form,
        output,
        context.project.root,
        results,
        text,
        {**fields, "parts": results.parts, "waived": results.waived},
    )


def _emit_findings(
    form: str, output: Path | None, root: Path, results: Results | Review, text: str, fields: dict[str, Any]
) -> None:
    """Writes a result that has findings, and exits with its status."""
    if form in FINDING_FORMATS:
        emit(render_findings(form, results.findings, results.skipped, root), output)
    else:
        emit(render_json(fields) if form == "json" else text, output)
    if form in FINDING_FORMATS or (output and results.exit_code):
        # A CI log should still say what was checked, and why the job failed.
        click.echo(text, err=True, nl=False)
    if results.exit_code:
        raise SystemExit(results.exit_code)


@click.command()
@tree_options
@static_root_options
@_since_option
@format_option("text", "json", "markdown", *FINDING_FORMATS)
def review(since: str, form: str, output: Path | None, **options: Any) -> None:
    """Review a change: MUST_FIX (exit 1) or CLEAN, with the same answer every time."""
    with open_context(Request(**options), since) as context:
        result = with_progress(context, lambda: review_change(context.change))
    text = render_markdown(result) if form == "markdown" else render_review(result)
    _emit_findings(form, output, context.project.root, result, text, fields_of(result))


@click.command()
@tree_options
@static_root_options
@_since_option
@format_option("text", "json")
def affected(since: str, form: str, output: Path | None, **options: Any) -> None:
    """List the tests and gates that a change can reach, or all of them when unsure."""
    with open_context(Request(**options), since) as context:
        result = with_progress(context, lambda: reaching.affected(context.change))
    emit(render_json(fields_of(result)) if form == "json" else render_affected(result), output)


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
    with open_context(Request(**options), since, judges_change=False) as context:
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
