"""Time a cold run of the audit against vulture, and reruns after edits against the cold run.

python -m benchmarks.audit_python.speed TREE VULTURE --edit FILE [--edit FILE]     # from tools/
"""

import ast
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click

import livepath_audit

AUDIT = (sys.executable, "-m", "livepath_audit")
ADDED = "added_by_the_benchmark"


def _row(name: str, command: Sequence[str | Path], cache: Path, base: tuple[str, float] | None) -> float:
    """Run a command and print its row. Returns its CPU seconds, those of its children included."""
    started = time.perf_counter()
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache)}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout is not None
    if not process.stdout.read():
        raise click.ClickException(f"{name} printed no report")
    usage = os.wait4(process.pid, 0)[2]
    seconds, busy = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    ratio = f"{busy / base[1]:.2f} of {base[0]}" if base else ""
    click.echo(f"| {name} | {seconds:.1f} | {busy:.1f} | {ratio} | {usage.ru_maxrss >> 10:,} |")
    return busy


def _copy(source: Path, folder: Path) -> Path:
    """A repository's tracked files, or an installed package with its metadata."""
    tree = folder / source.name
    if (source / ".git").exists():
        subprocess.run(("git", "checkout-index", "--all", f"--prefix={tree}/"), cwd=source, check=True)
        return tree
    for each in (source, *source.parent.glob(f"{source.name}-*.dist-info")):
        shutil.copytree(each, folder / each.name, ignore=shutil.ignore_patterns("__pycache__"))
    return tree


def _add_and_call(file: Path, name: str) -> None:
    """Define a function above the file's last one, and call it from there."""
    text = file.read_text()
    tree, lines = ast.parse(text), text.splitlines(keepends=True)
    callers = [
        (top, each)
        for top in tree.body
        for each in (top.body if isinstance(top, ast.ClassDef) else [top])
        if isinstance(each, ast.FunctionDef) and each.body[-1].lineno > each.lineno
    ]
    if not callers:
        raise click.ClickException(f"{file.name} has no function from which to call a new one")
    top, caller = callers[-1]
    last = caller.body[-1]
    lines.insert(_first_line(last) - 1, f"{' ' * last.col_offset}{name}(1)\n")
    lines.insert(_first_line(top) - 1, f"def {name}(count):\n    assert count\n\n\n")
    file.write_text("".join(lines))


def _first_line(statement: ast.stmt) -> int:
    return min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))


@click.command()
@click.argument("source", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("vulture", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--edit", "edited", multiple=True, required=True, help="A Python file in SOURCE. Repeatable.")
def main(source: Path, vulture: Path, edited: tuple[str, ...]) -> None:
    """Print a Markdown table. SOURCE is a git repository or a folder in site-packages, and is copied."""
    for path in edited:
        if not (source / path).is_file():
            raise click.BadParameter(f"{source} has no {path}", param_hint="--edit")
    # An installed package has its bytecode. A checkout without it would compile itself in every run.
    compileall.compile_dir(Path(livepath_audit.__file__).parent, quiet=1)
    click.echo("| Run | Seconds | CPU seconds | CPU ratio | Peak MiB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        tree, cache = _copy(source, Path(folder)), Path(folder, "cache")
        report = (*AUDIT, "reachability", str(tree), "--format", "json")
        peer = _row("vulture", (vulture, tree), cache, None)
        cold = "cold", _row("audit, cold", report, cache, ("vulture", peer))
        _row("audit, nothing changed", report, cache, cold)
        for number, path in enumerate(edited):
            _add_and_call(tree / path, name := f"{ADDED}_{number}")
            _row(f"audit, after adding and calling a function in `{path}`", report, cache, cold)
            _row("`audit why` of that function", (*AUDIT, "why", name, tree), cache, cold)
        moved = tree / edited[0]
        moved.write_text("# This moves every line.\n" + moved.read_text())
        _row(f"audit, after moving the code in `{edited[0]}`", report, cache, cold)


if __name__ == "__main__":
    main()
