"""`audit reachability`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from livepath_audit.analysis import since as history
from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.model import Report
from livepath_audit.analysis.observed import apply_trace
from livepath_audit.analysis.program import Program
from livepath_audit.analysis.result import Analysis
from livepath_audit.cli.common import Request, emit, format_option, root_options, run, tree_options
from livepath_audit.project.git import Repository
from livepath_audit.records.naming import report_at, report_of
from livepath_audit.report.findings import FINDING_FORMATS, render_findings
from livepath_audit.report.html import render_html
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.text import render_report
from livepath_audit.trace.run import read_trace


@click.command()
@tree_options
@root_options
@click.option("--all", "every_function", is_flag=True, help="List every function, not only guards.")
@click.option("--since", metavar="REV", help="Report only the guards and findings that are new since REV.")
@format_option("text", "json", *FINDING_FORMATS, "html")
def reachability(
    form: str,
    every_function: bool,
    since: str | None,
    observed: Path | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Give every function and guard under PATH its verdict."""
    request = Request(**options)
    trace = read_trace(observed) if observed else None
    base = None if since is None else Repository(request.path).merge_base(since)

    def render(program: Program, progress: Progress) -> tuple[bool, str]:
        analysis = program.analysis()
        blind_spots = apply_trace(analysis, trace) if trace else []
        report = report_of(analysis)
        report.blind_spots = blind_spots
        if base:
            history.keep_changes(report, report_at(program.project, request.cache(), progress, base))
            report.notes.append(
                f"Only guards and findings that are new or changed since {base[:12]} are shown."
            )
        text = _formatted(form, report, analysis, every_function)
        return any(finding.fails for finding in report.findings), text

    def audit(progress: Progress) -> tuple[bool, str]:
        program = request.program(progress)
        # The other forms and options also depend on git, a trace or the source text.
        if form not in ("text", "json") or trace or base:
            return render(program, progress)
        return program.remembered(f"report {form} {every_function}", partial(render, program, progress))

    fails, text = run(audit)
    emit(text, output)
    if fails:
        raise SystemExit(1)


def _formatted(form: str, report: Report, analysis: Analysis, every_function: bool) -> str:
    if form in FINDING_FORMATS:
        return render_findings(form, report.findings, report.skipped, analysis.project.root, report.guards)
    if form == "html":
        return render_html(report, analysis)
    return render_json(fields_of(report)) if form == "json" else render_report(report, every_function)
