"""Compare verdicts with what real programs run, and with dead code planted in them.

python -m venv /tmp/programs
python -m benchmarks.audit_python.accuracy /tmp/programs --install     # from tools/
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from benchmarks.audit_python.planting import plant

AUDIT = (sys.executable, "-m", "livepath_audit")
PLAN = tomllib.loads(Path(__file__).with_name("programs.toml").read_text())
Position = tuple[str, int]


@dataclass
class Score:
    counts: Counter[str] = field(default_factory=Counter)
    mistakes: list[str] = field(default_factory=list)


def _copy_installed(environment: Path, program: dict[str, Any], tree: Path) -> None:
    """The program's own packages and metadata, as `pip install --no-deps --target` would lay them out."""
    (site,) = environment.glob("lib/python*/site-packages")
    name = re.sub(r"[-.]", "_", program["requirement"].partition("==")[0].lower())
    (metadata,) = (each for each in site.glob("*.dist-info") if each.name.lower().startswith(f"{name}-"))
    for row in (metadata / "RECORD").read_text().splitlines():
        path = row.partition(",")[0]
        if not path.startswith("..") and not path.endswith(".pyc") and (site / path).is_file():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(site / path, tree / path)


def _trace(environment: Path, commands: list[str], scratch: Path) -> set[tuple[str, int, str]]:
    """What runs, as (path under site-packages, first line, name). A linter's findings are no failure."""
    if not commands:
        return set()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for name, text in PLAN["inputs"].items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        output = scratch / "trace.json"
        variables = {"PATH": f"{environment}/bin:{os.defpath}", "HOME": folder, "LANG": "C.UTF-8"}
        variables["VIRTUALENV_NO_PERIODIC_UPDATE"] = "1"  # tox would look for newer wheels online.
        command = (*AUDIT, "trace", "-o", str(output), "--", "sh", "-c", "; ".join([*commands, "true"]))
        subprocess.run(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
        functions = json.loads(output.read_text())["functions"]
    return {(each["path"].rpartition("site-packages/")[2], each["line"], each["name"]) for each in functions}


def _definitions(tree: Path) -> dict[tuple[str, int, str], Position]:
    """From how a trace or vulture names a function to where its `def` is. This does not use the audit."""
    found = {}
    for file in tree.rglob("*.py"):
        try:
            nodes = ast.walk(ast.parse(file.read_bytes()))
        except SyntaxError:
            continue
        path = file.relative_to(tree).as_posix()
        for node in nodes:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first = min(each.lineno for each in (node, *node.decorator_list))
                found[path, first, node.name] = (path, node.lineno)
    return found


def _symbols(tree: Path) -> dict[Position, dict[str, Any]]:
    done = subprocess.run(
        (*AUDIT, "reachability", str(tree), "--format", "json"), capture_output=True, text=True
    )
    if done.returncode > 1 or not done.stdout:
        raise click.ClickException(f"the audit failed on {tree}: {done.stderr}")
    return {(each["path"], each["line"]): each for each in json.loads(done.stdout)["symbols"]}


def _vulture(environment: Path, tree: Path) -> set[Position]:
    """The functions that vulture calls unused, and the methods of the classes that it does."""
    output = subprocess.run(
        (environment / "bin/vulture", "."), cwd=tree, capture_output=True, text=True
    ).stdout
    definitions, found = _definitions(tree), set()
    unused_classes: dict[str, set[str]] = defaultdict(set)
    for path, line, kind, name in re.findall(r"^(.+?):(\d+): unused (\w+) '(\w+)'", output, re.MULTILINE):
        if (path, int(line), name) in definitions:
            found.add(definitions[path, int(line), name])
        elif kind == "class":
            unused_classes[path].add(name)
    for path, names in unused_classes.items():
        for node in ast.walk(ast.parse((tree / path).read_bytes())):
            if isinstance(node, ast.ClassDef) and node.name in names:
                found |= {(path, member.lineno) for member in node.body}
    return found


def measure(environment: Path, program: dict[str, Any], seed: int, keep: Path | None) -> Score:
    score = Score()
    with tempfile.TemporaryDirectory() as folder:
        scratch, tree = Path(folder), Path(folder, "tree")
        _copy_installed(environment, program, tree)
        definitions = _definitions(tree)
        by_default, with_flags = (
            {definitions[each] for each in _trace(environment, commands, scratch) if each in definitions}
            for commands in (program["default"], program["flags"])
        )
        ran, symbols = by_default | with_flags, _symbols(tree)
        score.counts.update(
            functions=len(symbols), ran=len(ran), vulture_wrong=len(ran & _vulture(environment, tree))
        )
        score.counts["dead"] = sum(each["verdict"] in ("test-only", "unreached") for each in symbols.values())
        for position in sorted(ran):
            symbol = symbols.get(position, {"verdict": "test-only", "name": position, "certainty": ""})
            score.counts["exact"] += symbol["certainty"] == "exact"
            if symbol["verdict"] in ("test-only", "unreached"):
                score.counts["wrong"] += 1
                score.mistakes.append(f"ran, but {symbol['verdict']}: {symbol['name']}")
            elif symbol["verdict"] == "opt-in" and position in by_default:
                score.counts["wrong_opt_in"] += 1
                score.mistakes.append(f"ran by default, but needs {symbol['requires']}: {symbol['name']}")

        planted = plant(tree, ran, seed)
        if keep:
            shutil.copytree(tree, keep / program["requirement"].partition("==")[0], dirs_exist_ok=True)
        symbols, unused = _symbols(tree), _vulture(environment, tree)
        for each in planted:
            symbol = symbols[each.path, each.line]
            found = symbol["verdict"] in ("test-only", "unreached")
            score.counts.update(planted=1, found=found, vulture_found=(each.path, each.line) in unused)
            score.counts.update({f"planted {each.kind}": 1, f"found {each.kind}": found})
            score.mistakes += (
                [] if found else [f"planted ({each.kind}), but {symbol['verdict']}: {symbol['name']}"]
            )
    return score


def _row(name: str, counts: Counter[str]) -> str:
    keys = ("functions", "ran", "wrong", "wrong_opt_in", "vulture_wrong", "planted", "found", "vulture_found")
    return f"| {name} | " + " | ".join(f"{counts[key]:,}" for key in keys) + " |"


@click.command()
@click.argument(
    "environment", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
)
@click.argument("names", nargs=-1, type=click.Choice(list(PLAN["programs"])))
@click.option("--install", is_flag=True, help="First install the programs and vulture in ENVIRONMENT.")
@click.option("--seed", default=1, help="Chooses where the dead code goes.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the planted trees here, for `audit why`.")
def main(environment: Path, names: tuple[str, ...], install: bool, seed: int, keep: Path | None) -> None:
    """Print a Markdown table, and each mistake on standard error."""
    programs = {name: PLAN["programs"][name] for name in names or PLAN["programs"]}
    if install:
        from_source = ("--no-binary", "black,isort")  # Their wheels are compiled, and a trace sees nothing.
        requirements = [PLAN["peer"], *(program["requirement"] for program in programs.values())]
        subprocess.run(
            (environment / "bin/pip", "install", "--quiet", *from_source, *requirements), check=True
        )
    click.echo(
        "| Program | Functions | Ran | Called dead | Called opt-in | vulture | Planted | Found | vulture |"
    )
    click.echo("|---" + "|--:" * 8 + "|")
    total: Counter[str] = Counter()
    for program in programs.values():
        score = measure(environment, program, seed, keep)
        total.update(score.counts)
        click.echo(_row(program["requirement"].replace("==", " "), score.counts))
        for mistake in score.mistakes:
            click.echo(f"    {mistake}", err=True)
    click.echo(_row("**All**", total))
    click.echo(
        f"\n{total['exact']:,} of the functions that ran are exact; {total['dead']:,} others are called dead."
    )
    for key in sorted(key for key in total if key.startswith("planted ")):
        click.echo(f"{key}: found {total[key.replace('planted', 'found')]} of {total[key]}")


if __name__ == "__main__":
    main()
