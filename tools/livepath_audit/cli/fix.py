"""`audit fix`."""

from pathlib import Path
from typing import Any

import click

from livepath_audit.cli.common import (
    FOLDER,
    Request,
    emit,
    format_option,
    output_option,
    run,
    static_root_options,
)
from livepath_audit.errors import UsageError
from livepath_audit.fix.proof import proving, suites_for
from livepath_audit.fix.run import Fixer
from livepath_audit.fix.writing import write
from livepath_audit.mutation.toolchains.base import Suite
from livepath_audit.project.tree import open_project
from livepath_audit.report.json import render_json
from livepath_audit.report.patch import render_fix, render_patch
from livepath_audit.report.text import printable
from livepath_audit.syntax.registry import language_of


@click.command()
@click.argument("symbols", nargs=-1, metavar="[SYMBOL]...")
@click.option("--apply", "is_applied", is_flag=True, help="Run the tests in a scratch copy, then write.")
@click.option("--test-command", metavar="CMD", help="How --apply runs the tests, if not as the project does.")
@click.option("--build", metavar="CMD", help="Run this before each run of --test-command.")
@click.option("--path", type=FOLDER, default=".", help="The project's folder, if not the current one.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these files alone. Repeatable.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache of parsed files.")
@static_root_options
@click.option("--all", "everything", is_flag=True, help="List all the dead code that is left alone.")
@output_option
@format_option("text", "json")
def fix(
    symbols: tuple[str, ...],
    is_applied: bool,
    test_command: str | None,
    build: str | None,
    everything: bool,
    form: str,
    output: Path | None,
    **options: Any,
) -> None:
    """Print a patch that removes dead code, and what only that code used.

    Without a SYMBOL it removes all unreached code, and repairs stale anchors. Code that only tests reach
    goes when it is named, with the tests of nothing else.
    """
    if build and not test_command:
        raise UsageError("--build goes with --test-command")
    # The other commands take the folder as an argument, so this one does too.
    if (
        symbols
        and Path(symbols[-1]).is_dir()
        and (Path(symbols[-1]).name != symbols[-1] or (len(symbols) == 1 and _is_project(symbols[-1])))
    ):
        symbols, options["path"] = symbols[:-1], Path(symbols[-1])
    request = Request(**options)
    project = open_project(request.path, request.config())
    fixer = run(lambda _: Fixer(project, request.cache(), symbols))
    result = run(lambda _: fixer.run())
    if is_applied and result.removed:
        paths = [each.path for each in result.draft.edits() if language_of(each.path)]
        suites = suites_for(project, paths, Suite(test_command, build) if test_command else None)
        with proving(
            project, suites, lambda step: click.echo(f"audit: {printable(step)}", err=True)
        ) as proof:
            result = run(lambda _: fixer.run(proof.failure))
    edits = result.draft.edits()
    patch = render_patch(edits)
    if output and form == "text":
        try:
            output.write_bytes(patch)
        except OSError as error:
            raise UsageError(f"-o {output}: {error.strerror}") from error
    if is_applied and edits:
        write(result.draft, (each.name for each in result.removed))
    if form == "json":
        fields = {
            "applied": is_applied,
            "removed": result.removed,
            "kept": result.kept,
            "anchors": result.repaired,
        }
        emit(
            render_json(
                {**fields, "files": [e.path for e in edits], "patch": patch.decode(errors="replace")}
            ),
            output,
        )
    else:
        click.echo(b"" if output else patch, nl=False)
        click.echo(render_fix(result, is_applied, everything), err=True, nl=False)
    if result.is_refused:
        raise SystemExit(1)


def _is_project(folder: str) -> bool:
    return any(
        Path(folder, name).exists()
        for name in (".git", "pyproject.toml", "Cargo.toml", "CMakeLists.txt", "package.json", "go.mod")
    )
