"""`audit init`."""

import os
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import click

from livepath_audit.analysis.indexing import Progress
from livepath_audit.check.part import Context
from livepath_audit.cli.common import FOLDER, Request, emit, format_option, run
from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.fix.writing import replace_file
from livepath_audit.mutation.edits.splicing import with_text
from livepath_audit.mutation.toolchains import toolchain_of
from livepath_audit.project.adoption import Adoption, own_source
from livepath_audit.project.config import OWN_FILE, RULES, find_settings
from livepath_audit.project.git import Repository
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import open_project
from livepath_audit.report.json import fields_of, render_json
from livepath_audit.report.text import count, paragraphs, printable, titled
from livepath_audit.review.unread import other_language
from livepath_audit.syntax.model import TextFile
from livepath_audit.syntax.registry import language_of

_MOST_LISTED = 20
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

# How to run the tests, if not as the project's own files suggest.
# test-command = ""

# Calls that count as guards, such as "check_*" or "app.auth.require".
guards = []

# Rules that set exit 1, as unreached-guard always does. The choices:
# {rules}
fail-on = []
"""


@dataclass(slots=True)
class Found:
    """What the audit makes of a tree. The field names are the JSON keys."""

    roots: list[str] = field(default_factory=list)
    library: bool = False
    test_commands: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    missing_roots: list[str] = field(default_factory=list)


@click.command()
@click.argument("path", type=FOLDER, default=".")
@click.option("--ci", is_flag=True, help="Also write a GitHub Actions workflow.")
@click.option("--hooks", is_flag=True, help="Also write the pre-commit hook and the agents' stop hooks.")
@click.option("--package", metavar="SPEC", help="What the workflow gives pip in order to install the audit.")
@format_option("text", "json")
def init(path: Path, ci: bool, hooks: bool, package: str | None, form: str) -> None:
    """Say what the audit finds here, and write its settings to .agents/audit.toml."""
    existing = find_settings(path)
    if existing and not (ci or hooks):
        raise UsageError(f"{existing[0][0]} already holds the audit's settings; edit them there")
    found, adoption = run(lambda progress: _survey(Request(path), progress)), Adoption(path)
    settings = existing[0][0] if existing else OWN_FILE
    files = [(path.resolve() / settings, None if existing else _settings(found))]
    notes = []
    if ci:
        files.append(adoption.workflow(package := package or own_source(), _branch(path)))
        if files[-1][1] and not package:
            notes.append(
                "On GitHub, set the variable AUDIT_PACKAGE to git+LIVEPATH_URL@COMMIT#subdirectory=tools."
            )
    if hooks:
        files += [*adoption.commit_hooks(), *adoption.stop_hooks()]
        if not any(file.name == "pre-commit" for file, _ in files):
            notes.append(
                "Git's pre-commit hook was not changed. Add `audit check --since HEAD --skip gates` to it."
            )
        if not shutil.which("audit"):
            notes.append("The hooks call `audit`, so put it on the PATH.")
    for file, text in files:
        if text is not None:
            _write(file, text)
    written, kept = (
        [os.path.relpath(f, path) for f, text in files if (text is None) is k] for k in (False, True)
    )
    if form == "json":
        emit(render_json({"path": settings, **fields_of(found), "written": written, "notes": notes}), None)
        return
    sections = {
        "Roots": ["the public API, as this is a library"]
        if found.library
        else found.roots or ["none; set `entry`"],
        "Tests": found.test_commands or ["no command was found; set `test-command`"],
        "Perhaps missing": found.missing_roots,
        "Not read, so a change to these cannot pass unless `exclude` covers them": found.unread,
        "Wrote": written,
        "Already set up": kept,
    }
    lists = (titled(title, _some(rows)) for title, rows in sections.items())
    emit(paragraphs(*lists, [*notes, "Next: audit check"]), None)


def _some(rows: list[str]) -> list[str]:
    more = [f"and {len(rows) - _MOST_LISTED} more"] if rows[_MOST_LISTED:] else []
    return [*map(printable, rows[:_MOST_LISTED]), *more]


def _survey(request: Request, progress: Progress) -> Found:
    project, found = open_project(request.path, request.config()), Found()
    with suppress(CannotCheck):
        context = Context(project, request.cache(), progress)
        starts = [root.node for root in context.analysis.facts.roots if root.role is Role.PRODUCTION]
        found.library = project.library
        found.roots = sorted({each.name for each in starts if each.kind != "junction" and not found.library})
        found.missing_roots = list(map(str, context.report.missing_roots))
    languages = Counter(filter(None, map(other_language, project.files)))
    found.unread = [f"{count(number, 'file')} of {name}" for name, number in languages.most_common()]
    found.unread += [f"{path}: {cause}" for path, cause in project.skipped]
    shipped = (each for each in project.files if language_of(each) and project.role(each) is Role.PRODUCTION)
    samples = {(language_of(each), each.rpartition("/")[0].partition("/")[0]): each for each in shipped}
    suites = (toolchain_of(each).find_suite(project.root.resolve(), each) for each in samples.values())
    commands = (
        [project.config.test_command] if project.config.test_command else [e.command for e in suites if e]
    )
    found.test_commands = list(dict.fromkeys(commands))
    return found


def _settings(found: Found) -> str:
    names = [f"#   {printable(name)}" for name in found.roots[:_MOST_LISTED]]
    roots = (
        "\n".join(["# Whether to discover roots. Found:", *names]) if names else "# No root was discovered."
    )
    return _TEMPLATE.format(roots=roots, library=str(found.library).lower(), rules=", ".join(RULES[1:]))


def _branch(path: Path) -> str:
    with suppress(UsageError), Repository(path) as repository:
        name = repository.main_branch().removeprefix("origin/")
        return "main" if name == "HEAD" else name
    return "main"


def _write(file: Path, text: str) -> None:
    """A file that exists keeps its encoding and its line ends."""
    try:
        if file.exists():
            replace_file(file.resolve(), with_text(TextFile(file.name, file.read_bytes()), text).after or b"")
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
        if text.startswith("#!"):
            file.chmod(0o755)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error
