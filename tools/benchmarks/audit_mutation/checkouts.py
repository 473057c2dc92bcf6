"""The listed commits, each checked out in a temporary folder with the environment that tests it."""

import os
import re
import shlex
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

LISTED = tomllib.loads((Path(__file__).parent / "commits.toml").read_text())
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@dataclass
class Checkout:
    name: str
    commit: str
    root: Path
    environment: Path

    @property
    def is_python(self) -> bool:
        return not (self.root / "Cargo.toml").exists()

    def git(self, *arguments: str) -> str:
        done = subprocess.run(("git", *arguments), cwd=self.root, capture_output=True, text=True, check=True)
        return done.stdout

    def changed_files(self) -> list[str]:
        return self.git("diff", "--name-only", "--diff-filter=AM", "HEAD^", "HEAD").splitlines()

    def variables(self) -> dict[str, str]:
        """These leave out the tests that fail here as they are, as old ones do under a newer pytest."""
        variables = os.environ | {"VIRTUAL_ENV": str(self.environment), "PYTHONDONTWRITEBYTECODE": "1"}
        variables["PATH"] = os.pathsep.join([str(self.environment / "bin"), variables["PATH"]])
        if not self.is_python:
            return variables
        pytest = [str(self.environment / "bin" / "python"), "-m", "pytest", "-q", "-rfE", "--tb=no"]
        with_source = variables | {"PYTHONPATH": "src", "PYTEST_ADDOPTS": "--continue-on-collection-errors"}
        output = subprocess.run(pytest, cwd=self.root, env=with_source, capture_output=True, text=True).stdout
        self.git("clean", "-fdxq")
        failing = dict.fromkeys(re.findall(r"^(?:FAILED|ERROR) ([^\s\[]+)", output, re.MULTILINE))
        options = [f"--{'deselect' if '::' in each else 'ignore'}={each}" for each in failing]
        return variables | {"PYTEST_ADDOPTS": shlex.join(options)}


def checkouts(clones: Path, environment: Path, only: tuple[str, ...]) -> Iterator[Checkout]:
    """`clones` has a folder for each repository, named without its owner. `only` picks names or commits."""
    for repository, commits in LISTED["commits"].items():
        name = repository.partition("/")[2]
        for commit in (each for each in commits if not only or name in only or each in only):
            with tempfile.TemporaryDirectory() as folder:
                checkout = Checkout(name, commit, Path(folder, name), environment)
                subprocess.run(("git", "clone", "-qn", "--shared", clones / name, checkout.root), check=True)
                checkout.git("checkout", "--quiet", commit)
                yield checkout
