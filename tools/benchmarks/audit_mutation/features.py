"""Check real feature commits: as they were merged, and with their own tests withheld.

python -m benchmarks.audit_mutation.features CLONES ENVIRONMENT     # from tools/

ENVIRONMENT is a virtual environment with pytest, pytest-cov, PyYAML, pytz and simplejson.
"""

import difflib
import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click

from benchmarks.audit_mutation.checkouts import FOLDER, LISTED, Checkout, checkouts

_RUST_TESTS = "#[cfg(test)]\nmod tests {"


def _check(checkout: Checkout) -> tuple[int, dict[str, Any], list[dict[str, Any]], float]:
    """The exit status, the `gates` part, the findings and the seconds."""
    options = ("--since", "HEAD^", "--only", "gates", "--format", "json")
    variables, started = checkout.variables(), time.monotonic()
    command = (sys.executable, "-m", "livepath_audit", "check", *options)
    done = subprocess.run(command, cwd=checkout.root, env=variables, capture_output=True, text=True)
    if not done.stdout:
        raise click.ClickException(f"the audit failed on {checkout.commit}: {done.stderr}")
    result = json.loads(done.stdout)
    part = next(each for each in result["parts"] if each["name"] == "gates")
    return done.returncode, part, result["findings"], time.monotonic() - started


def _withhold_tests(checkout: Checkout) -> None:
    earlier = checkout.git("ls-tree", "-r", "--name-only", "HEAD^").splitlines()
    for path in checkout.changed_files():
        file = checkout.root / path
        before = checkout.git("show", f"HEAD^:{path}") if path in earlier else ""
        if path.startswith("tests/"):
            file.write_text(before)
        elif path.endswith(".rs"):
            file.write_text(_without_new_rust_tests(before, file.read_text()))


def _without_new_rust_tests(before: str, after: str) -> str:
    """The file with its earlier test module, and with no new text in its doc comments, which hold tests."""
    old, new = (each.partition(_RUST_TESTS)[0].splitlines(keepends=True) for each in (before, after))
    for tag, _, _, start, end in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        for at in range(start, end) if tag == "insert" else ():
            new[at] = "/// Withheld.\n" if new[at].lstrip().startswith("///") else new[at]
    return "".join([*new, *before.partition(_RUST_TESTS)[1:]])


@click.command()
@click.argument("clones", type=FOLDER)
@click.argument("environment", type=FOLDER)
@click.option("--only", multiple=True, help="A repository's name or a commit. Repeatable.")
def main(clones: Path, environment: Path, only: tuple[str, ...]) -> None:
    """Print each survivor, to be read, and then the counts for each repository."""
    totals: dict[str, Counter[str]] = {}
    for checkout in checkouts(clones, environment, only):
        counts = totals.setdefault(checkout.name, Counter())
        status, part, findings, seconds = _check(checkout)
        _withhold_tests(checkout)
        withheld, withheld_part, _, _ = _check(checkout)
        click.echo(
            f"{checkout.name} {checkout.commit}: exit {status}, {part['checked']} mutations, "
            f"{seconds:.1f} s; exit {withheld} with its tests withheld"
        )
        for each in findings:
            place = f"{checkout.commit} {each['path']}:{each['line']}"
            counts.update(survivors=1, gaps=int(place not in LISTED["not-gaps"]))
            click.echo(f"  {place}: {each['message']}")
        for remark in (*part["notes"], *part["could_not_check"], *withheld_part["could_not_check"]):
            click.echo(f"  ({remark[:300]})")
        counts.update(commits=1, mutations=part["checked"], seconds=round(seconds), passed=int(status == 0))
        counts["failed without their tests"] += withheld == 1
    for name, counts in (*totals.items(), ("all", sum(totals.values(), Counter()))):
        click.echo(f"{name}: {dict(counts)}")


if __name__ == "__main__":
    main()
