"""`audit why`."""

from pathlib import Path
from typing import Any

import click

from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.observed import apply_trace
from livepath_audit.analysis.why import Explanation, explain
from livepath_audit.cli.common import Request, emit, format_option, root_options, run, tree_options
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.text import render_explanations
from livepath_audit.trace.run import read_trace


@click.command()
@click.argument("target", metavar="SYMBOL|FILE:LINE")
@tree_options
@root_options
@format_option("text", "json")
def why(target: str, form: str, observed: Path | None, output: Path | None, **options: Any) -> None:
    """Show the chain behind one verdict.

    For dead code, show who does call it and why those callers do not count.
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
