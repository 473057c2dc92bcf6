"""Time the audit and mutmut on the functions that each listed Python commit changes, with one worker each.

python -m benchmarks.audit_mutation.beside_mutmut CLONES ENVIRONMENT     # from tools/

ENVIRONMENT is that of `features`, with mutmut 3 as well. A mutant's time leaves out what either tool does
once: reading the code, copying it and running the baseline. The whole run is timed too.
"""

import ast
import os
import re
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
from click.testing import CliRunner

from benchmarks.audit_mutation.checkouts import FOLDER, Checkout, checkouts
from livepath_audit.cli import main as audit
from livepath_audit.mutation.run import MutationRun


def _functions(source: str) -> dict[str, str]:
    """The code of each function and method, by the name that mutmut gives it."""
    found: dict[str, str] = {}
    for node in ast.parse(source).body:
        members = node.body if isinstance(node, ast.ClassDef) else [node]
        prefix = f"xǁ{node.name}ǁ" if isinstance(node, ast.ClassDef) else "x_"
        found |= {prefix + each.name: ast.dump(each) for each in members if isinstance(each, ast.FunctionDef)}
    return found


def _changed_functions(checkout: Checkout) -> Iterator[str]:
    for path in checkout.changed_files():
        if path.endswith(".py") and path.removeprefix("src/").startswith(f"{checkout.name}/"):
            before = _functions(checkout.git("show", f"HEAD^:{path}"))
            module = path.removeprefix("src/").removesuffix(".py").replace("/", ".")
            now = _functions((checkout.root / path).read_text())
            yield from (f"{module}.{name}__mutmut_*" for name in now if before.get(name) != now[name])


def _time_audit(checkout: Checkout, variables: dict[str, str]) -> dict[str, float]:
    figures, run_with = {"mutants": 0.0, "mutant seconds": 0.0}, MutationRun.run_with

    def timed(*arguments: Any) -> Any:
        started = time.monotonic()
        results = run_with(*arguments)
        figures["mutants"] += len(results)
        figures["mutant seconds"] += time.monotonic() - started
        return results

    started = time.monotonic()
    with (
        chdir(checkout.root),
        patch.dict(os.environ, variables),
        patch.object(MutationRun, "run_with", timed),
    ):
        CliRunner().invoke(audit, ["mutate", "--since", "HEAD^"], catch_exceptions=False)
    return figures | {"whole seconds": time.monotonic() - started}


def _time_mutmut(checkout: Checkout, variables: dict[str, str]) -> dict[str, float] | None:
    names = list(_changed_functions(checkout))
    package = f"src/{checkout.name}" if (checkout.root / "src").is_dir() else checkout.name
    changed = "".join(f"\n  {each}" for each in checkout.changed_files() if each.startswith(package))
    with (checkout.root / "setup.cfg").open("a") as settings:
        settings.write(f"\n[mutmut]\nsource_paths={package}\nonly_mutate={changed}\nalso_copy=pytest.ini\n")
    command = [str(checkout.environment / "bin" / "mutmut"), "run", "--max-children", "1", *names]
    # The audit does not measure coverage in its mutants' runs either.
    variables = variables | {"PYTEST_ADDOPTS": f"{variables['PYTEST_ADDOPTS']} --no-cov"}
    started = time.monotonic()
    done = subprocess.run(command, cwd=checkout.root, env=variables, capture_output=True, text=True)
    seconds, rate = time.monotonic() - started, re.search(r"([\d.]+) mutations/second", done.stdout)
    mutants = len(re.findall(r"^[🎉🙁⏰🤔] \S+__mutmut_\d+", done.stdout, re.MULTILINE))
    if not (rate and mutants):
        click.echo(f"mutmut ran no mutant of {checkout.commit}: {(done.stdout + done.stderr)[-300:]!r}")
        return None
    listed = len(re.findall(r"^\S+ \S+__mutmut_\d+", done.stdout, re.MULTILINE))
    return {"mutants": mutants, "mutant seconds": listed / float(rate[1]), "whole seconds": seconds}


@click.command()
@click.argument("clones", type=FOLDER)
@click.argument("environment", type=FOLDER)
@click.option("--only", multiple=True, help="A repository's name or a commit. Repeatable.")
def main(clones: Path, environment: Path, only: tuple[str, ...]) -> None:
    """Print each tool's mutants and seconds for each commit, and the sums."""
    totals: dict[str, Counter[str]] = {"audit": Counter(), "mutmut": Counter()}
    for checkout in (each for each in checkouts(clones, environment, only) if each.is_python):
        variables = checkout.variables()
        figures = {"audit": _time_audit(checkout, variables), "mutmut": _time_mutmut(checkout, variables)}
        for tool, own in figures.items() if figures["mutmut"] else ():
            totals[tool].update(own)
            click.echo(f"{checkout.name} {checkout.commit} {tool}: {_described(own or {})}")
    for tool, total in totals.items():
        click.echo(f"all {tool}: {_described(dict(total))}")


def _described(figures: dict[str, float]) -> str:
    mutants, seconds = figures.get("mutants", 0), figures.get("mutant seconds", 0)
    each = f"{seconds / max(mutants, 1):.3f} s each"
    return f"{mutants:.0f} mutants in {seconds:.2f} s, {each}; {figures.get('whole seconds', 0):.1f} s in all"


if __name__ == "__main__":
    main()
