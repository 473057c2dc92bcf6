"""`audit graph`."""

from pathlib import Path
from typing import Any

import click

from livepath_audit.analysis.graph import call_graph
from livepath_audit.analysis.model import Skipped
from livepath_audit.cli.common import Request, emit, format_option, run, tree_options
from livepath_audit.report.dot import render_dot
from livepath_audit.report.json import render_json
from livepath_audit.report.text import printable, render_edges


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
