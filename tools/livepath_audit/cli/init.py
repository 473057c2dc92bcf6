"""`audit init`."""

from pathlib import Path

import click

from livepath_audit.cli.common import FOLDER, Request, emit, format_option, run
from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.project.config import OWN_FILE, RULES, find_settings
from livepath_audit.project.roles import Role
from livepath_audit.report.json import render_json
from livepath_audit.report.text import printable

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
