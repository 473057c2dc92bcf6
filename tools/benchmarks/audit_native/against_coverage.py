"""Count the functions that ran although `audit reachability` says they could not have."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click

# The verdicts that a function may have, by the kind of run in which it was seen.
_ALLOWED = {
    "defaults": {"production"},
    "settings": {"production", "opt-in"},
    "tests": {"production", "opt-in", "test-only"},
}
_COVERAGE = click.Path(exists=True, dir_okay=False, path_type=Path)


def functions_run(coverage: Path, checkout: Path) -> set[tuple[str, int]]:
    """The first line of each function with a hit in an LCOV file."""
    found = set()
    for record in coverage.read_text().split("end_of_record"):
        source = re.search(r"^SF:(.*)", record, re.MULTILINE)
        if source and (path := Path(source[1]).resolve()).is_relative_to(checkout):
            hit = set(re.findall(r"^FNDA:[1-9]\d*,(.*)", record, re.MULTILINE))
            starts = re.findall(r"^FN:(\d+),(?:\d+,)?(.*)", record, re.MULTILINE)
            found |= {(path.relative_to(checkout).as_posix(), int(n)) for n, name in starts if name in hit}
    return found


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--defaults", type=_COVERAGE, help="LCOV file of production runs with no setting changed.")
@click.option("--settings", type=_COVERAGE, help="LCOV file of production runs with any settings.")
@click.option("--tests", type=_COVERAGE, help="LCOV file of the test suite.")
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def main(checkout: Path, options: tuple[str, ...], **runs: Path | None) -> None:
    """Audit CHECKOUT with OPTIONS, and compare. Exits 1 if a run contradicts a verdict."""
    command = [sys.executable, "-m", "livepath_audit", "reachability", str(checkout), "--format", "json"]
    audit = subprocess.run([*command, *options], stdout=subprocess.PIPE, check=False)
    if not audit.stdout:
        raise SystemExit(audit.returncode)
    symbols = [each for each in json.loads(audit.stdout)["symbols"] if each["language"] != "python"]
    click.echo(f"{len(symbols)} functions: {dict(Counter(each['verdict'] for each in symbols))}")
    by_place: dict[tuple[str, int], list[dict[str, str]]] = {}
    for symbol in symbols:
        by_place.setdefault((symbol["path"], symbol["line"]), []).append(symbol)
    contradicted = False
    for kind, coverage in runs.items():
        if coverage is None:
            continue
        ran = sorted(functions_run(coverage, checkout.resolve()) & by_place.keys())
        if not ran:
            raise click.ClickException(f"{coverage} shows no function of {checkout} running")
        wrong = [at for at in ran if not any(each["verdict"] in _ALLOWED[kind] for each in by_place[at])]
        click.echo(f"{kind}: {len(ran)} ran, {len(wrong)} against their verdict")
        for path, line in wrong:
            click.echo(f"  {path}:{line}: " + "{name} is {verdict}".format(**by_place[path, line][0]))
        contradicted |= bool(wrong)
    raise SystemExit(contradicted)


if __name__ == "__main__":
    main()
