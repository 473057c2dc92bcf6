"""`audit why`, `graph` and `init`, which need the call graph and no records."""

from pathlib import Path
from typing import Any

import click

from livepath_audit.analysis.graph import call_graph
from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.model import Skipped
from livepath_audit.analysis.observed import apply_trace
from livepath_audit.analysis.why import Explanation, explain
from livepath_audit.cli.common import FOLDER, Request, emit, format_option, root_options, run, tree_options
from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.project.config import OWN_FILE, RULES, find_settings
from livepath_audit.project.roles import Role
from livepath_audit.report.dot import render_dot
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.text import printable, render_edges, render_explanations
from livepath_audit.trace.run import read_trace

_TEMPLATE = """\
# Settings of `audit`. A pattern that matches nothing is an error.

{roots}
discover = true
# More roots: "pkg.mod:func", "file::symbol", a source file or a header.
entry = []
# Whether the public API is a root.
library = {library}

# Tests outside the usual places, and files to leave out, as in .gitignore.
tests = []
exclude = []

# Calls that count as guards, such as "check_*" or "app.auth.require".
guards = []

# Rules that set exit 1, as unreached-guard always does. The choices:
# {rules}
fail-on = []
"""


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


@click.command()
@click.argument("path", type=FOLDER, default=".")
@format_option("text", "json")
def init(path: Path, form: str) -> None:
    """Write a starting point for the settings to .agents/audit.toml."""
    if existing := find_settings(path):
        raise UsageError(f"{existing[0][0]} already holds the audit's settings; edit them there")
    try:
        project, facts = run(Request(path).facts)
        library = project.library
        starts = (root.node for root in facts.roots if root.role is Role.PRODUCTION and not library)
        roots = sorted({node.name for node in starts if node.kind != "junction"})
    except CannotCheck:
        library, roots = False, []
    found = [f"#   {printable(name)}" for name in roots[:20]]
    comment = (
        "\n".join(["# Whether to discover roots. Found:", *found]) if roots else "# No root was discovered."
    )
    try:
        (path / OWN_FILE).parent.mkdir(exist_ok=True)
        text = _TEMPLATE.format(roots=comment, library=str(library).lower(), rules=", ".join(RULES[1:]))
        (path / OWN_FILE).write_text(text, "utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {OWN_FILE}: {error.strerror}") from error
    if form == "json":
        emit(render_json({"path": OWN_FILE, "roots": roots, "library": library}), None)
    else:
        click.echo(f"Wrote {OWN_FILE}. Next: audit reachability")
