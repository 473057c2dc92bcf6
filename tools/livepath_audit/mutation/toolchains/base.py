"""What mutation testing needs to know about one language's builds and test runners."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.commands import program
from livepath_audit.project.text import decode


@dataclass(frozen=True)
class Suite:
    """The commands that build and run a project's tests."""

    command: str
    build: str | None = None


class Toolchain:
    """A language subclasses this, and overrides what applies to it."""

    # The names of the files that configure its test runner, in a test's folder or above it.
    RUNNER_FILES: tuple[str, ...] = ()
    # The programs that read those files.
    RUNNERS: tuple[str, ...] = ()
    # Whether a probe can tell which test is running. If not, a trace runs the tests one by one.
    PROBES_NAME_TESTS = False
    # Whether a build leaves binaries in the tree. If not, nothing shows that a mutant was built.
    LEAVES_BINARIES = True
    # The variables that say where its tools install things, each with a folder of the copy's own to use.
    INSTALLS_TO: tuple[tuple[str, str], ...] = ()

    def find_suite(self, root: Path, path: str) -> Suite | None:
        """How the project tests one of its files."""
        return make_suite(root, path)

    def narrowed(self, command: str, tests: Sequence[str]) -> str | None:
        """A command that runs only these of a command's tests. None if it is not this toolchain's."""
        return None

    def passed_tests(self, output: str) -> list[str]:
        """The names of the tests that a run's output shows to have passed."""
        return []

    def crashed(self, output: str, test: str) -> bool:
        """Whether a test failed by a crash, and not by a check of its own. The name may be empty."""
        return False

    def runs_unseen(self, root: Path, path: str, output: str) -> bool:
        """Whether the tests that printed this may run a file where no probe leaves a mark: in a browser."""
        return False

    def build_folders(self, root: Path, command: str) -> list[str]:
        """The folders outside the tree that a build would write to."""
        return []

    def variables(self, root: Path, copy: Path, private: Path) -> Mapping[str, str | None]:
        """The environment that sends builds and installs to the copy, or to its `private` folder."""
        return {name: str(private / folder) for name, folder in self.INSTALLS_TO}


def folders_above(path: str) -> Iterator[str]:
    """The folders that hold a file, from its own to the root, which is empty."""
    return (str(each).removesuffix(".") if each.name else "" for each in PurePosixPath(path).parents)


def text_of(file: Path) -> str:
    try:
        return decode(file.read_bytes())
    except (OSError, SourceError):
        return ""


def in_folder(folder: str, command: str) -> str:
    return f"cd {shlex.quote(folder)} && {command}" if folder else command


def make_suite(root: Path, path: str) -> Suite | None:
    for folder in folders_above(path):
        makefile = "\n".join(
            text_of(root / folder / name) for name in ("GNUmakefile", "makefile", "Makefile")
        )
        for target in ("test", "tests", "check"):
            if re.search(rf"^{target}\s*:(?!=)", makefile, re.MULTILINE):
                return Suite(in_folder(folder, f"make {target}"))
    return None


def only_program(command: str) -> list[str]:
    """The words of the one program that a command runs, perhaps after a `cd`. Empty for any other command."""
    bare = re.sub(r"'[^']*'|\"[^\"$`]*\"", "x", command.strip())
    if re.search(r"[|;&<>`$\n#()]", re.sub(r"^cd [^\s;&|]+ && ", "", bare)):
        return []
    try:
        words = shlex.split(command)
    except ValueError:
        return []
    return program(words[3:] if words[:1] == ["cd"] else words)
