"""`audit why` and `graph`, which need the call graph and no records."""

from pathlib import Path
from typing import Any

import click

from livepath_audit.analysis.graph import call_graph
from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.model import Skipped
from livepath_audit.analysis.observed import apply_trace
from livepath_audit.analysis.why import Explanation, explain
from livepath_audit.cli.common import Request, emit, format_option, root_options, run, tree_options
from livepath_audit.report.dot import render_dot
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.text import printable, render_edges, render_explanations
from livepath_audit.trace.run import read_trace


@click.command()
@click.argument("target", metavar="SYMBOL|FILE:LINE")
@tree_options
@root_options
@format_option("text", "json")
def why(target: str, form: str, observed: Path | None, output: Path | None, **options: Any) -> None:
    """Show the chain behind one verdict.

    For live code, show what would be dead without it. For dead code, show who does call it, why those
    callers do not count, and the nearest place to wire it in.
    """
    trace = read_trace(observed) if observed else None

    def job(progress: Progress) -> list[Explanation]:
        analysis = Request(**options).analyse(progress)
        if trace:
            apply_trace(analysis, trace)
        return explain(analysis, target)

    answers = run(job)
    if form == "json":
        emit(render_json({**fields_of(answers[0]), "others": answers[1:]}), output)
    else:
        emit(render_explanations(answers), output)


@click.command()
@tree_options
@click.option("--imports", is_flag=True, help="Add an edge for each import, which runs a module's body.")
@format_option("text", "json", "dot")
def graph(form: str, imports: bool, output: Path | None, **options: Any) -> None:
    """Print every call under PATH, reached or not."""
    project, facts = run(lambda progress: Request(**options).facts(progress, assume_library=False))
    edges = call_graph(facts, imports)
    if form == "json":
        emit(render_json({"edges": edges, "skipped": [Skipped(*each) for each in project.skipped]}), output)
        return
    for path, cause in project.skipped:
        click.echo(printable(f"audit: skipped {path}: {cause}"), err=True)
    emit(render_dot(edges) if form == "dot" else render_edges(edges), output)
