"""Each rule fires on a faulty change, at the right line, and is quiet on its repaired twin.

A case in `cases/` starts with `=== RULE: title`, or `=== quiet: title` if it has no fault, and each of its
files with `--- path`. The first character of a line says which versions have it:

    (space) all    - the base    + both changes    ! the faulty change    = the twin

A line that ends in `<<` is where the finding must be. A file with no line in some version is absent from it.
"""

import re
import shutil
from pathlib import Path

import pytest

from tests.audit.check.conftest import Checkout, isolate_git
from tests.audit.records.support import found

MUST_FIX = {"nan-accepted", "duplicate-function", "relaxed-gate", "test-cannot-fail", "unreached-guard"}
SIGNS = {"base": " -", "faulty": " +!", "twin": " +="}
CASES = {
    f"{file.stem}/{re.sub(r'[^a-zA-Z0-9]+', '-', title)}": (rule, body)
    for file in sorted(Path(__file__).with_name("cases").glob("*.txt"))
    for rule, title, body in re.findall(r"(?ms)^=== (\S+): (.*?)\n(.*?)(?=^=== |\Z)", file.read_text())
}


def version(body, name):
    """The files, and the places that are marked."""
    files, marked = {}, []
    for path, rows in re.findall(r"(?ms)^--- (\S+)\n(.*?)(?=^--- |\Z)", body):
        lines = [row[1:] for row in rows.rstrip("\n").split("\n") if row[:1] in SIGNS[name]]
        marked += [(path, number) for number, line in enumerate(lines, 1) if line.endswith(" <<")]
        if any(lines):
            files[path] = "".join(line.removesuffix(" <<") + "\n" for line in lines).encode()
    return files, marked


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """One commit holds the base of every case, each in a folder of its own."""
    checkout = Checkout(tmp_path_factory.mktemp("cases"))
    for name, (_, body) in CASES.items():
        checkout.write({f"{name}/{path}": data for path, data in version(body, "base")[0].items()})
    with pytest.MonkeyPatch.context() as patch:
        isolate_git(patch)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        checkout.commit("Start")
        yield checkout


def review(bases, name, files):
    shutil.rmtree(bases.root / name, ignore_errors=True)
    folder = Checkout(bases.root / name).write(files)
    folder.root.mkdir(parents=True, exist_ok=True)
    return folder.json("review", str(folder.root), "--since", "HEAD")


@pytest.mark.parametrize("name", CASES)
def test_a_fault_is_found_and_its_twin_is_clean(bases, name):
    rule, body = CASES[name]
    if rule != "quiet":
        files, marked = version(body, "faulty")
        report = review(bases, name, files)
        assert marked
        assert found(report) == [(rule, *place) for place in sorted(marked)]
        assert report["verdict"] == ("MUST_FIX" if rule in MUST_FIX else "CLEAN")
    report = review(bases, name, version(body, "twin")[0])
    assert (report["verdict"], report["findings"], report["skipped"]) == ("CLEAN", [], [])
