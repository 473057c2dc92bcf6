"""Time the audit and vulture on a copy of one large package.

python -m benchmarks.audit_python.speed PACKAGE VULTURE     # from tools/
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click

EDITS = {"a comment": "# An edit.\n", "a function": "def added():\n    assert added\n"}


def _row(name: str, command: Sequence[str | Path], cache: Path) -> None:
    started = time.perf_counter()
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache)}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout is not None
    if not process.stdout.read():
        raise click.ClickException(f"{name} printed no report")
    usage = os.wait4(process.pid, 0)[2]
    seconds, busy = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    click.echo(f"| {name} | {seconds:.1f} | {busy:.1f} | {usage.ru_maxrss >> 10:,} |")


@click.command()
@click.argument("package", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("vulture", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(package: Path, vulture: Path) -> None:
    """Print a Markdown table. PACKAGE is a folder in site-packages."""
    click.echo("| Run | Seconds | CPU seconds | Peak MiB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for source in (package, *package.parent.glob(f"{package.name}-*.dist-info")):
            shutil.copytree(source, Path(folder, source.name), ignore=shutil.ignore_patterns("__pycache__"))
        tree, cache = Path(folder, package.name), Path(folder, "cache")
        audit = (sys.executable, "-m", "livepath_audit", "reachability", str(tree), "--format", "json")
        _row("vulture", (vulture, tree), cache)
        _row("audit, cold", audit, cache)
        for name, text in EDITS.items():
            with max(tree.glob("*.py"), key=lambda file: file.stat().st_size).open("a") as edited:
                edited.write(text)
            _row(f"audit, after appending {name} to one file", audit, cache)


if __name__ == "__main__":
    main()
