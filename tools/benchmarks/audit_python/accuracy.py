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
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from benchmarks.audit_python.planting import plant

AUDIT = (sys.executable, "-m", "livepath_audit")
PLAN = tomllib.loads(Path(__file__).with_name("programs.toml").read_text())
DEAD = ("test-only", "unreached")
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


def _trace(environment: Path, commands: list[str]) -> set[tuple[str, int, str]]:
    """What runs, as (path under site-packages, first line, name). A linter's findings are no failure."""
    if not commands:
        return set()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as traces:
        for name, text in PLAN["inputs"].items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        output = Path(traces, "trace.json")
        variables = {"PATH": f"{environment}/bin:{os.defpath}", "HOME": folder, "LANG": "C.UTF-8"}
        variables["VIRTUALENV_NO_PERIODIC_UPDATE"] = "1"  # tox would look for newer wheels online.
        command = (*AUDIT, "trace", "-o", str(output), "--", "sh", "-c", "; ".join([*commands, "true"]))
        subprocess.run(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
        functions = json.loads(output.read_text())["functions"]
    return {(each["path"].rpartition("site-packages/")[2], each["line"], each["name"]) for each in functions}


def definitions_in(tree: Path) -> dict[tuple[str, int, str], Position]:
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


def symbols_in(tree: Path, settings: str) -> dict[Position, dict[str, Any]]:
    (tree / ".agents").mkdir(exist_ok=True)
    (tree / ".agents/audit.toml").write_text(settings)
    done = subprocess.run(
        (*AUDIT, "reachability", str(tree), "--format", "json", "--no-cache"), capture_output=True, text=True
    )
    if done.returncode == 2 or not done.stdout:
        raise click.ClickException(f"the audit failed on {tree}: {done.stderr}")
    return {(each["path"], each["line"]): each for each in json.loads(done.stdout)["symbols"]}


def _vulture(environment: Path, tree: Path) -> set[Position]:
    """The functions that vulture calls unused, and the methods of the classes that it does."""
    output = subprocess.run(
        (environment / "bin/vulture", "."), cwd=tree, capture_output=True, text=True
    ).stdout
    definitions, found = definitions_in(tree), set()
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


def _prepare(environment: Path, program: dict[str, Any], seed: int) -> Path:
    """A folder with the program as `plain` and as `planted`, and with all that does not depend on the audit.

    It is kept in the environment, so that a second measurement only has to run the audit.
    """
    plan = zlib.crc32(json.dumps([program, PLAN["inputs"], PLAN["peer"], seed]).encode())
    folder = environment / "accuracy" / f"{program['requirement'].partition('==')[0]}-{plan:08x}"
    if (folder / "known.json").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    plain, with_dead_code = folder / "plain", folder / "planted"
    _copy_installed(environment, program, plain)
    definitions = definitions_in(plain)
    by_default, with_flags = (
        {definitions[each] for each in _trace(environment, commands) if each in definitions}
        for commands in (program["default"], program["flags"])
    )
    ran = by_default | with_flags
    shutil.copytree(plain, with_dead_code)
    planted = plant(with_dead_code, ran, seed)
    unused = _vulture(environment, with_dead_code)
    known = {
        "ran": [(*position, position in by_default) for position in sorted(ran)],
        "planted": [(each.path, each.line, each.kind) for each in planted],
        "vulture_wrong": len(ran & _vulture(environment, plain)),
        "vulture_found": sum((each.path, each.line) in unused for each in planted),
    }
    (folder / "known.json").write_text(json.dumps(known))
    return folder


def measure(folder: Path, settings: str) -> Score:
    score, known = Score(), json.loads((folder / "known.json").read_text())
    symbols = symbols_in(folder / "plain", settings)
    score.counts.update(functions=len(symbols), ran=len(known["ran"]), planted=len(known["planted"]))
    score.counts.update(vulture_wrong=known["vulture_wrong"], vulture_found=known["vulture_found"])
    score.counts["dead"] = sum(each["verdict"] in DEAD for each in symbols.values())
    for path, line, by_default in known["ran"]:
        symbol = symbols.get((path, line), {"verdict": "test-only", "name": (path, line), "certainty": ""})
        score.counts["exact"] += symbol["certainty"] == "exact"
        if symbol["verdict"] in DEAD:
            score.counts["wrong"] += 1
            score.mistakes.append(f"ran, but {symbol['verdict']}: {symbol['name']}")
        elif symbol["verdict"] == "opt-in" and by_default:
            score.counts["wrong_opt_in"] += 1
            score.mistakes.append(f"ran by default, but needs {symbol['requires']}: {symbol['name']}")

    symbols = symbols_in(folder / "planted", settings)
    for path, line, kind in known["planted"]:
        symbol = symbols[path, line]
        found = symbol["verdict"] in DEAD
        score.counts.update({"found": found, f"planted {kind}": 1, f"found {kind}": found})
        if not found:
            score.mistakes.append(f"planted ({kind}), but {symbol['verdict']}: {symbol['name']}")
    return score


def _install(environment: Path, programs: list[dict[str, Any]]) -> None:
    from_source = ("--no-binary", "black,isort")  # Their wheels are compiled, and a trace sees nothing.
    pip = (environment / "bin/pip", "install", "--quiet", *from_source)
    agreeing = [program["requirement"] for program in programs if not program.get("clashes")]
    subprocess.run((*pip, PLAN["peer"], *agreeing), check=True)
    subprocess.run((*pip, "--no-deps", *(program["requirement"] for program in programs)), check=True)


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
@click.option("--jobs", default=1, help="How many programs are measured at once.")
@click.option("--settings", default="", help="The audit's settings as TOML, such as 'max-flow-lines = 1'.")
def main(
    environment: Path, names: tuple[str, ...], install: bool, seed: int, jobs: int, settings: str
) -> None:
    """Print a Markdown table, and each mistake on standard error. The trees stay in ENVIRONMENT/accuracy."""
    programs = {name: PLAN["programs"][name] for name in names or PLAN["programs"]}
    if install:
        _install(environment, list(programs.values()))
    click.echo(
        "| Program | Functions | Ran | Called dead | Called opt-in | vulture | Planted | Found | vulture |"
    )
    click.echo("|---" + "|--:" * 8 + "|")
    total: Counter[str] = Counter()
    pool = ThreadPoolExecutor(jobs)
    scores = pool.map(lambda each: measure(_prepare(environment, each, seed), settings), programs.values())
    for program, score in zip(programs.values(), scores, strict=True):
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
