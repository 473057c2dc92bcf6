"""Run `audit check --since` on real commits: as they were merged, and with one wiring call removed.

python -m benchmarks.audit_python.merges CLONE...     # from tools/
"""

import ast
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

_NOT_SHIPPED = re.compile(r"(^|/)(tests?|examples?|docs|benchmarks?|dev)/|(^|/)test_|tests?\.py$")
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def _git(tree: Path, *arguments: str) -> str:
    return subprocess.run(("git", *arguments), cwd=tree, capture_output=True, errors="replace").stdout


def _check(tree: Path) -> tuple[int, list[dict[str, Any]], list[str]]:
    """The exit status, the findings that fail, and what could not be checked."""
    options = ("--since", "HEAD^", "--skip", "gates", "--format", "json")
    done = subprocess.run(
        (sys.executable, "-m", "livepath_audit", "check", str(tree), *options), capture_output=True, text=True
    )
    if not done.stdout:
        raise click.ClickException(f"the audit failed on {_git(tree, 'rev-parse', 'HEAD')}: {done.stderr}")
    result = json.loads(done.stdout)
    unchecked = [cause for part in result["parts"] for cause in part["could_not_check"]]
    return done.returncode, [each for each in result["findings"] if each["fails"]], unchecked


def _wiring_calls(tree: Path) -> Iterator[tuple[Path, ast.Call, str]]:
    """The only use of each function or class that the commit adds, if that is a call. This uses no audit."""
    changed = _git(tree, "diff", "--name-only", "--diff-filter=AM", "HEAD^", "HEAD", "--", "*.py").split("\n")
    nodes: list[tuple[Path, ast.AST]] = []
    for path in (each for each in changed if each and not _NOT_SHIPPED.search(each)):
        with suppress(SyntaxError):
            nodes += ((tree / path, node) for node in ast.walk(ast.parse((tree / path).read_bytes())))
    for name in [node.name for _, node in nodes if isinstance(node, _Definition)]:
        calls = [(path, node) for path, node in nodes if isinstance(node, ast.Call) and _callee(node) == name]
        if len(calls) == 1 and not _git(tree, "grep", "-lw", name, "HEAD^", "--", "*.py"):
            lines = _git(tree, "grep", "-Iw", name, "--", ":!*.md", ":!*.rst").splitlines()
            shipped = [line for line in lines if not _NOT_SHIPPED.search(line.partition(":")[0])]
            is_import = re.compile(rf"\bimport\b|:\s*{name},?$").search
            if sum(not is_import(line) for line in shipped) == 2:
                yield (*calls[0], name)


def _callee(call: ast.Call) -> str:
    if ast.unparse(call.func).startswith("super()."):  # An override's call of its base wires nothing in.
        return ""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _remove(path: Path, call: ast.Call) -> None:
    lines = path.read_bytes().splitlines(keepends=True)
    last = call.end_lineno or call.lineno
    kept = lines[call.lineno - 1][: call.col_offset] + b"None" + lines[last - 1][call.end_col_offset :]
    path.write_bytes(b"".join([*lines[: call.lineno - 1], kept, *lines[last:]]))


def _as_merged(tree: Path, commits: list[str], counts: Counter[str]) -> None:
    for commit in commits:
        _git(tree, "checkout", "--quiet", "--force", commit)
        status, findings, unchecked = _check(tree)
        counts.update({"commits": 1, f"exit {status}": 1, "findings": len(findings)})
        for each in findings:
            click.echo(f"{commit[:8]} {each['path']}:{each['line']}: {each['rule']}: {each['message']}")
        for cause in unchecked[:1]:
            click.echo(f"{commit[:8]} could not check: {cause}")


def _unwired(tree: Path, commits: list[str], wanted: int, counts: Counter[str]) -> None:
    for commit in commits:
        if counts["unwired"] >= wanted:
            return
        _git(tree, "checkout", "--quiet", "--force", commit)
        if wiring := next(_wiring_calls(tree), None):
            path, call, name = wiring
            _remove(path, call)
            status, findings, _ = _check(tree)
            named = (member for each in findings for member in (each["symbol"], *(each["members"] or ())))
            is_caught = any(name in each.split(".") for each in named)
            counts.update(unwired=1, caught=is_caught)
            if not is_caught:
                click.echo(
                    f"{commit[:8]} missed {name}, {path.relative_to(tree)}:{call.lineno}: exit {status}"
                )


@click.command()
@click.argument("clones", nargs=-1, type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--commits", default=30, help="How many of the last commits that change Python are checked.")
@click.option("--unwired", default=10, help="How many of the last feature commits lose a call.")
def main(clones: tuple[Path, ...], commits: int, unwired: int) -> None:
    """Print each failure, to be read, then each removal that no finding names, and the counts."""
    for clone in clones:
        counts: Counter[str] = Counter()
        with tempfile.TemporaryDirectory() as scratch:
            _git(Path(scratch), "clone", "--quiet", "--shared", str(clone), "tree")
            tree = Path(scratch, "tree")
            history = _git(
                tree, "rev-list", "--first-parent", "--min-parents=1", "HEAD", "--", "*.py"
            ).split()
            _as_merged(tree, history[:commits], counts)
            _unwired(tree, history, unwired, counts)
        click.echo(f"{clone} at {history[0][:8]}: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
