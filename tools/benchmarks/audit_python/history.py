"""Walk a repository's history with one store, and compare each commit's report with that of a cold run.

python -m benchmarks.audit_python.history REPOSITORY --commits 15     # from tools/
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click


def _children_seconds() -> float:
    return os.times().children_user + os.times().children_system


def _report(tree: Path, cache: Path, *options: str) -> tuple[bytes, float]:
    """The report, and the CPU seconds that it took."""
    command = (
        sys.executable,
        "-m",
        "livepath_audit",
        "reachability",
        str(tree),
        "--format",
        "json",
        *options,
    )
    started = _children_seconds()
    done = subprocess.run(command, env={**os.environ, "XDG_CACHE_HOME": str(cache)}, capture_output=True)
    if not done.stdout:
        raise click.ClickException(f"the audit printed no report: {done.stderr.decode()}")
    return done.stdout, _children_seconds() - started


@click.command()
@click.argument("repository", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--commits", default=15, help="How many of the latest commits to walk.")
@click.option("--path", default=".", help="Audit only this folder, at the commits that change it.")
def main(repository: Path, commits: int, path: str) -> None:
    """Print a Markdown table. Exits with 1 if any report differs."""
    click.echo("| Commit | Cold CPU seconds | Rerun | Same bytes |\n|---|--:|--:|---|")
    differences = 0
    with tempfile.TemporaryDirectory() as folder:
        tree, cache = Path(folder, "tree"), Path(folder, "cache")
        subprocess.run(("git", "clone", "--quiet", repository, tree), check=True)
        listing = ("git", "rev-list", "--first-parent", "--reverse", f"--max-count={commits}", "HEAD", path)
        for commit in subprocess.check_output(listing, cwd=tree, text=True).split():
            subprocess.run(("git", "checkout", "--quiet", commit), cwd=tree, check=True)
            rerun, spent = _report(tree / path, cache)
            cold, whole = _report(tree / path, cache, "--no-cache")
            differences += rerun != cold
            click.echo(f"| {commit[:7]} | {whole:.1f} | {spent / whole:.2f} | {rerun == cold} |")
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
