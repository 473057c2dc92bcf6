"""Compare verdicts on real services with what ran in them, and with dead code planted in them.

A traced repository's file lists the functions that ran. A model-labelled one may list those that were read
and found dead, and then all its other production functions are taken to run.

FOLDER holds a work tree of each repository in `services/`, under its name and at the commit given there.

python -m benchmarks.audit_python.services measure FOLDER [NAME...]     # from tools/
"""

import json
import shutil
import tempfile
import tomllib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import click

from benchmarks.audit_python.accuracy import DEAD, Position, Score, definitions_in, symbols_in
from benchmarks.audit_python.planting import plant
from livepath_audit.project.roles import Role, conventional_role

SERVICES = Path(__file__).with_name("services")
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_COLUMNS = ("Repository", "Kind", "Functions", "Ran", "Called dead", "Planted", "Found", "Exact")


def measure(source: Path, ran: set[Position], seed: int) -> Score:
    score = Score()
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(shutil.copytree(source, Path(scratch, source.name), symlinks=True))
        if missing := ran - set(definitions_in(tree).values()):
            raise click.ClickException(f"{source} is at another commit: no function at {min(missing)}")
        symbols = symbols_in(tree, "")
        planted = plant(tree, ran, seed)
        after = symbols_in(tree, "")
    live = [each for each in symbols.values() if each["verdict"] not in DEAD]
    score.counts.update(functions=len(symbols), ran=len(ran), planted=len(planted), live=len(live))
    score.counts["exact"] = sum(each["certainty"] == "exact" for each in live)
    for position in sorted(ran):
        symbol = symbols.get(position, {"verdict": "test-only", "name": position})
        if symbol["verdict"] in DEAD:
            score.counts["wrong"] += 1
            score.mistakes.append(f"ran, but {symbol['verdict']}: {symbol['name']}")
    for each in planted:
        symbol = after[each.path, each.line]
        if symbol["verdict"] in DEAD:
            score.counts["found"] += 1
        else:
            score.mistakes.append(f"planted ({each.kind}), but {symbol['verdict']}: {symbol['name']}")
    return score


def _running(known: dict[str, Any], tree: Path) -> set[Position]:
    listed = {
        (path, line) for path, lines in known["ran" if "ran" in known else "dead"].items() for line in lines
    }
    if "ran" in known:
        return listed
    shipped = (
        each for each in definitions_in(tree).values() if conventional_role(each[0]) is Role.PRODUCTION
    )
    return set(shipped) - listed


def _row(name: str, kind: str, counts: Counter[str]) -> str:
    numbers = [f"{counts[key]:,}" for key in ("functions", "ran", "wrong", "planted", "found")]
    return f"| {' | '.join([name, kind, *numbers])} | {counts['exact'] / max(counts['live'], 1):.0%} |"


@click.group()
def main() -> None:
    """The service benchmark."""


@main.command("measure")
@click.argument("folder", type=FOLDER)
@click.argument("names", nargs=-1, type=click.Choice(sorted(each.stem for each in SERVICES.glob("*.toml"))))
@click.option("--seed", default=1, help="Chooses where the dead code goes.")
def measure_all(folder: Path, names: tuple[str, ...], seed: int) -> None:
    """Print a Markdown table, and each mistake on standard error."""
    click.echo(f"| {' | '.join(_COLUMNS)} |\n|---|---{'|--:' * 6}|")
    total: Counter[str] = Counter()
    for name in names or sorted(each.stem for each in SERVICES.glob("*.toml")):
        known = tomllib.loads((SERVICES / f"{name}.toml").read_text())
        if not (folder / name).is_dir():
            raise click.ClickException(f"{folder / name} must hold {known['repository']} {known['commit']}")
        score = measure(folder / name, _running(known, folder / name), seed)
        total.update(score.counts)
        click.echo(_row(known["repository"], known["kind"], score.counts))
        for mistake in score.mistakes:
            click.echo(f"    {mistake}", err=True)
    click.echo(_row("**All**", "", total))


@main.command("ran")
@click.argument("tree", type=FOLDER)
@click.argument("trace", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def print_ran(tree: Path, trace: Path) -> None:
    """Print the `ran` table for a trace that `audit trace` recorded at the top of TREE."""
    definitions, lines = definitions_in(tree), defaultdict(set)
    for each in json.loads(trace.read_text())["functions"]:
        found = definitions.get((each["path"], each["line"], each["name"]))
        if found and conventional_role(each["path"]) is not Role.TEST:
            lines[each["path"]].add(found[1])
    click.echo("[ran]")
    for path in sorted(lines):
        click.echo(f"{json.dumps(path)} = {sorted(lines[path])}")


if __name__ == "__main__":
    main()
