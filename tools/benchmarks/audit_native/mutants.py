"""Give `audit mutate` every C++ and Rust guard and name that the audit reports for a repository."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from livepath_audit.errors import AuditError
from livepath_audit.mutation.edits import mutants_of
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.edits.sites import find_definitions
from livepath_audit.mutation.model import DisableGuard, Mutant, Site
from livepath_audit.syntax.cpp.preprocessor import Preprocessor
from livepath_audit.syntax.cpp.source import Unit, digest
from livepath_audit.syntax.model import ParsedFile
from livepath_audit.syntax.names import FileNames
from livepath_audit.syntax.native.nodes import Syntax
from livepath_audit.syntax.registry import CPP, RUST, language_of
from livepath_audit.syntax.rust.grammar import parse_code


def _errors(node: Syntax) -> int:
    return (node.is_error or node.is_missing) + sum(_errors(each) for each in node.children if each.has_error)


def _syntax_errors(path: str, data: bytes | None, project: Preprocessor, units: dict[str, Unit]) -> int:
    code = (data or b"").decode(errors="replace")
    if language_of(path) is RUST:
        return _errors(parse_code(code))
    original, units[path] = units[path], digest(code)
    errors = _errors(project.parse(path).root)
    units[path] = original
    return errors


def _builds(root: Path, command: str, path: str, data: bytes | None) -> bool:
    original = (root / path).read_bytes()
    try:
        (root / path).write_bytes(data or original)
        environment = ["env", f"FILE={path}", "sh", "-c", command]
        return subprocess.run(environment, cwd=root, capture_output=True, check=False).returncode == 0
    finally:
        (root / path).write_bytes(original)


def _is_native(path: str) -> bool:
    return language_of(path) in (CPP, RUST)


def _printed_names(report: dict[str, Any]) -> dict[Site, set[int]]:
    """Each name in the report, with the lines that its definitions must hold."""
    steps = [step for guard in report["guards"] for step in guard["chain"]]
    others = [*report["roots"], *report["guards"], *report["findings"], *steps]
    names: dict[Site, set[int]] = {
        Site(each["path"], symbol=name): set()
        for each in others
        if (name := each.get("symbol") or each.get("name"))
    }
    for each in report["symbols"]:
        names.setdefault(Site(each["path"], symbol=each["name"]), set()).add(each["line"])
    return {site: lines for site, lines in names.items() if _is_native(site.path)}


def _resolves(tree: WorkingTree, site: Site, lines: set[int]) -> bool:
    file = tree.open(site.path)
    assert isinstance(file, ParsedFile)
    try:
        found = find_definitions(file, site, tree)
    except AuditError as error:
        # A chain may start at an abstract method, whose declaration has nothing to mutate.
        found = FileNames(file, tree).find(site.symbol or "")
        if not found or any(each.has_body for each in found):
            click.echo(error)
            return False
    missed = sorted(line for line in lines if not any(each.span.holds_line(line) for each in found))
    if missed:
        click.echo(f"{site}: does not find the definition on line {missed[0]}")
    return not missed


@click.command()
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--build", help="A command that compiles $FILE. Each sampled mutant is written into CHECKOUT for it."
)
@click.option("--sample", default=20, show_default=True, help="How many mutants to build.")
def main(checkout: Path, build: str | None, sample: int) -> None:
    """Exits 1 if a name does not resolve, a guard has no mutant, or a mutant has a new syntax error."""
    command = [sys.executable, "-m", "livepath_audit", "reachability", str(checkout)]
    command += ["--library", "--format", "json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    sites = [Site(g["path"], g["line"]) for g in report["guards"] if _is_native(g["path"])]
    tree, names = WorkingTree(checkout), _printed_names(report)
    resolved = sum(_resolves(tree, site, lines) for site, lines in names.items())
    counts = Counter(names=len(names), resolve=resolved, guards=len(sites), parse=0)
    units = dict(Preprocessor.of(tree).units)
    project = Preprocessor(units, tree)
    made: list[tuple[Site, tuple[Mutant, ...]]] = []
    before: dict[str, int] = {}
    for site in sites:
        try:
            made.append((site, mutants_of(tree, DisableGuard(site))))
        except AuditError as error:
            click.echo(error)
            continue
        file, edit = tree.open(site.path), made[-1][1][0].edits[0]
        # `mutate` would take the guard around the line, which is not the one that was listed.
        if isinstance(file, ParsedFile) and all(each.span.line != site.line for each in file.guards):
            click.echo(f"{site}: no guard starts on this line")
            continue
        if site.path not in before:
            before[site.path] = _syntax_errors(site.path, edit.before, project, units)
        if _syntax_errors(site.path, edit.after, project, units) > before[site.path]:
            click.echo(f"{site}: the mutant does not parse")
        else:
            counts["parse"] += 1
    for site, mutants in random.Random(0).sample(made, min(sample, len(made))) if build else ():
        # A file for another platform does not build as it is, and says nothing about its mutant.
        if any(_builds(checkout, str(build), site.path, each.edits[0].after) for each in mutants):
            counts.update(("sampled", "build"))
        elif _builds(checkout, str(build), site.path, None):
            counts["sampled"] += 1
            click.echo(f"{site}: no mutant builds")
    click.echo(", ".join(f"{count} {what}" for what, count in counts.items()))
    if build and made and not counts["sampled"]:
        raise click.ClickException("the build command fails on every sampled file, even without a mutant")
    raise SystemExit(counts["parse"] < len(sites) or resolved < len(names))


if __name__ == "__main__":
    main()
