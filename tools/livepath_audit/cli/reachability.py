"""`audit reachability`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.model import Report, Skipped
from livepath_audit.analysis.observed import apply_trace
from livepath_audit.analysis.program import Program
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.waivers import mark_new
from livepath_audit.cli.common import Request, emit, format_option, root_options, run, tree_options
from livepath_audit.project.git import Repository
from livepath_audit.records.reports import Reporter
from livepath_audit.report.findings import FINDING_FORMATS, render_findings
from livepath_audit.report.html import render_html
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.text import render_report
from livepath_audit.trace.run import read_trace


@click.command()
@tree_options
@root_options
@click.option("--all", "everything", is_flag=True, help="Also list every function, guard and doubt.")
@click.option("--since", metavar="REV", help="Report only the guards and findings that are new since REV.")
@format_option("text", "json", *FINDING_FORMATS, "html")
def reachability(
    form: str,
    everything: bool,
    since: str | None,
    observed: Path | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Give every function and guard under PATH its verdict."""
    request = Request(**options)
    trace = read_trace(observed) if observed else None
    base, notes = None, []
    if since is not None:
        from livepath_audit.review.settings import SettingsChange  # Other runs start sooner without it.

        with Repository(request.path) as repository:
            base = repository.merge_base(since)
            settings = SettingsChange(request.path, repository, base)
        request, notes = replace(request, settings=settings.config), settings.notes

    def render(program: Program, progress: Progress) -> tuple[int, str]:
        analysis = program.analysis()
        blind_spots = apply_trace(analysis, trace) if trace else []
        reporter = Reporter(analysis, request.cache(), progress)
        report = reporter.since(base) if base else reporter.whole()
        report.blind_spots = blind_spots
        if base:
            with Repository(request.path) as repository:
                mark_new(report.waived, repository, base)
            report.notes += notes
            report.notes.append(
                f"Only guards and findings that are new or changed since {base[:12]} are shown."
            )
        text = _formatted(form, report, analysis, everything)
        return report.exit_code, text

    def audit(progress: Progress) -> tuple[int, str]:
        program = request.program(progress)
        # The other forms and options also depend on git, a trace or the source text.
        if form not in ("text", "json") or trace or base:
            return render(program, progress)
        return program.remembered(f"report {form} {everything}", partial(render, program, progress))

    exit_code, text = run(audit)
    emit(text, output)
    if exit_code:
        raise SystemExit(exit_code)


def _formatted(form: str, report: Report, analysis: Analysis, everything: bool) -> str:
    if form in FINDING_FORMATS:
        unchecked = [*report.skipped, *(Skipped(each.path, str(each)) for each in report.missing_roots)]
        return render_findings(form, report.findings, unchecked, analysis.project.root, report.guards)
    if form == "html":
        return render_html(report, analysis)
    return render_json(fields_of(report)) if form == "json" else render_report(report, everything)
