"""Compare the verdicts of a JavaScript or Go application with its coverage, and plant dead code in it."""

import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click

Symbol = dict[str, Any]
_LIVE = ("production", "opt-in")
_EACH_KIND = 4
_MARK = "/* planted KIND */"


def symbols_of(tree: Path) -> list[Symbol]:
    command = [
        sys.executable,
        "-m",
        "livepath_audit",
        "reachability",
        str(tree),
        "--no-cache",
        "--format",
        "json",
    ]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    return [each for each in report["symbols"] if each["language"] in ("go", "javascript", "typescript")]


def ran_in_go(profile: Path, symbols: list[Symbol]) -> list[Symbol]:
    """The profile is what `go tool covdata textfmt` writes."""
    lines = defaultdict(set)
    for path, line in re.findall(r"(?m)^(\S+\.go):(\d+)\.\S+ \d+ [1-9]", profile.read_text()):
        lines[path].add(int(line))
    prefix = min(
        (
            path[: -len(each["path"])]
            for path in lines
            for each in symbols
            if path.endswith(f"/{each['path']}")
        ),
        key=len,
    )
    return [e for e in symbols if any(e["line"] <= n <= e["end_line"] for n in lines[prefix + e["path"]])]


def ran_in_node(folder: Path, built: Path, symbols: list[Symbol]) -> list[Symbol]:
    """The folder is a `NODE_V8_COVERAGE`. The files under `built` must have the lines of their sources."""
    spans = set()
    for script in (each for file in folder.glob("*.json") for each in json.loads(file.read_text())["result"]):
        path = Path(unquote(script["url"].removeprefix("file://")))
        if path.is_relative_to(built) and "node_modules" not in path.relative_to(built).parts:
            units = path.read_text().encode("utf-16-le")
            for whole in (
                each["ranges"][0] for each in script["functions"][1:] if each["ranges"][0]["count"]
            ):
                first, last = (
                    units[: 2 * whole[key]].decode("utf-16-le").count("\n") + 1
                    for key in ("startOffset", "endOffset")
                )
                spans.add((str(path.relative_to(built).with_suffix("")), first, last))
    return [e for e in symbols if (e["path"].rpartition(".")[0], e["line"], e["end_line"]) in spans]


def _methods(tree: Path, ran: list[Symbol]) -> Iterator[tuple[Symbol, str, str]]:
    """Each method that ran, with its type and its name."""
    for each in ran:
        *_, owner, name = each["name"].split(".")
        lines = (tree / each["path"]).read_text().split("\n")
        is_go = (
            lines[each["line"] - 1].startswith("func (")
            and "[" not in lines[each["line"] - 1].partition(")")[0]
        )
        is_script = (
            re.search(rf"class {owner}\b", "\n".join(lines)) and lines[each["end_line"] - 1].strip() == "}"
        )
        if (is_go or is_script) and name != "constructor" and name.isidentifier():
            yield each, owner, name


def plant(tree: Path, ran: list[Symbol]) -> None:
    """Add code that nothing runs beside code that does, in the shapes that fool a matcher of names."""
    choose, methods = random.Random(1).choice, list(_methods(tree, ran))
    additions: dict[tuple[str, int], list[str]] = defaultdict(list)
    is_go = ran[0]["language"] == "go"
    for number in range(_EACH_KIND):
        path, borrowed = choose(ran)["path"], choose(methods)[2] if methods else "run"
        export = "export " if re.search(r"(?m)^(?:import|export) ", (tree / path).read_text()) else ""
        function = "func " if is_go else f"{export}function "
        caller, callee, unbuilt = (
            f"{each}{number}" for each in ("PlantedCaller", "plantedCallee", "PlantedType")
        )
        additions[path, -1] += [
            f"{function}{caller}() {{ {callee}() }} {_MARK.replace('KIND', 'function')}",
            f"{function}{callee}() {{}} {_MARK.replace('KIND', 'called by dead code')}",
            (
                f"type {unbuilt} struct{{}}\nfunc ({unbuilt}) {borrowed}() {{}} "
                if is_go
                else f"{export}class {unbuilt} {{ {borrowed}() {{}} }} "
            )
            + _MARK.replace("KIND", "method of an unbuilt type"),
        ]
        for kind in ("method", "method with a live namesake") if methods else ():
            symbol, owner, _ = choose(methods)
            own = (
                " ".join(file.read_text() for file in (tree / symbol["path"]).parent.glob("*.go"))
                if is_go
                else (tree / symbol["path"]).read_text()
            )
            foreign = [
                name
                for *_, name in methods
                if not re.search(rf"{owner}\) {name}\(|\.{name}\b" if is_go else rf"\b{name}\b", own)
            ]
            if kind == "method" or foreign:
                name = f"Planted{number}" if kind == "method" else choose(foreign)
                head = f"func (*{owner}) " if is_go else ""
                additions[symbol["path"], symbol["end_line"]].append(
                    f"{head}{name}() {{}} {_MARK.replace('KIND', kind)}"
                )
    for (path, line), added in sorted(additions.items(), reverse=True):
        lines = (tree / path).read_text().split("\n")
        lines[line:line] = added
        (tree / path).write_text("\n".join(lines))


@click.command()
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("coverage", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--built", type=click.Path(path_type=Path), help="Where the JavaScript that ran lies, if elsewhere."
)
def main(checkout: Path, coverage: Path, built: Path | None) -> None:
    """COVERAGE is a Go profile or a folder of V8's. Exits 1 if a function that ran is called dead."""
    symbols = symbols_of(checkout)
    ran = (
        ran_in_node(coverage, (built or checkout).resolve(), symbols)
        if coverage.is_dir()
        else ran_in_go(coverage, symbols)
    )
    if not ran:
        raise click.ClickException(f"{coverage} shows no function of {checkout} running")
    wrong = [each["name"] for each in ran if each["verdict"] not in _LIVE]
    click.echo(f"{len(symbols)} functions, {len(ran)} ran, {len(wrong)} called dead: {' '.join(wrong)}")
    planted, found = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(
            shutil.copytree(checkout, f"{folder}/tree", symlinks=True, ignore=lambda *_: ["node_modules"])
        )
        plant(tree, ran)
        for each in symbols_of(tree):
            line = (tree / each["path"]).read_text().split("\n")[each["line"] - 1]
            for kind in re.findall(re.escape(_MARK).replace("KIND", "(.*)"), line):
                planted[kind] += 1
                found[kind] += each["verdict"] not in _LIVE
    click.echo(f"{found.total()} of {planted.total()} planted found; missed: {dict(planted - found)}")
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
