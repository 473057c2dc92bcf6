"""`go test`."""

import os
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from livepath_audit.mutation.toolchains.base import (
    Suite,
    Toolchain,
    folders_above,
    in_folder,
    only_program,
    text_of,
)
from livepath_audit.project.paths import joined

# A server may recover from the crash, and only log it.
_CRASH = re.compile(
    r"runtime error: |assignment to entry in nil map|interface conversion: |^\s*fatal error: |\[signal SIG",
    re.MULTILINE,
)
_TEST = re.compile(r"((?:Test|Fuzz|Example)\w*)(?:/.*)?")
_PATTERN = re.compile(r"(?<!pkg) \./\S*\.\.\.(?!\S)")


def _folders_in(root: Path, manifest: str, before: str) -> list[str]:
    """The folders of the tree that a go.mod or a go.work names after a pattern."""
    written = re.findall(rf'(?m){before}"?([\w.][^\s")]*)', re.sub(r"//.*", "", text_of(root / manifest)))
    folders = (joined(posixpath.dirname(manifest), each) for each in written)
    return [each for each in folders if not each.startswith("..") and (root / each / "go.mod").is_file()]


class GoToolchain(Toolchain):
    RUNNER_FILES = ("go.mod", "go.work")
    RUNNERS = ("go", "gotestsum")
    INSTALLS_TO = (("GOBIN", "bin"),)
    LEAVES_BINARIES = False

    def find_suite(self, root: Path, path: str) -> Suite | None:
        folder = next((each for each in folders_above(path) if (root / each / "go.mod").is_file()), None)
        if folder is None:
            return super().find_suite(root, path)
        for above in folders_above(f"{folder}/go.mod".lstrip("/")):
            used = _folders_in(root, joined(above, "go.work"), r"^\s*(?:use\b[ (]*)?")
            if folder in used:
                patterns = shlex.join(
                    f"./{joined('', posixpath.relpath(e or '.', above or '.') + '/...')}" for e in used
                )
                build = f"go build -o {os.devnull} {patterns}"
                return Suite(in_folder(above, f"go test {patterns}"), in_folder(above, build))
        nearby = (
            e.relative_to(root).as_posix() for depth in range(3) for e in root.glob("*/" * depth + "go.mod")
        )
        users = sorted(posixpath.dirname(e) for e in nearby if folder in _folders_in(root, e, r"=> *"))

        def in_each(command: str) -> str:
            commands = [in_folder(each, command) for each in (folder, *users)]
            return " && ".join(f"({each})" for each in commands) if users else commands[0]

        return Suite(in_each("go test ./..."), in_each(f"go build -o {os.devnull} ./..."))

    def passed_tests(self, output: str) -> list[str]:
        """Whole packages, since starting `go test` costs more than most tests do."""
        packages = re.findall(r"(?m)^ok  \t(\S+)\t", output)
        return [] if any(map(_TEST.fullmatch, packages)) else packages

    def narrowed(self, command: str, tests: Sequence[str]) -> str | None:
        """`tests` are either tests or packages."""
        words, names = only_program(command), [found[1] for e in tests if (found := _TEST.fullmatch(e))]
        if words[:2] != ["go", "test"] or "-args" in words:
            return None
        if names:
            pattern = f"^({'|'.join(dict.fromkeys(names))})$"
            return f"{command} -run {shlex.quote(pattern)}"
        if not (first := _PATTERN.search(command)) or any(each.startswith("Benchmark") for each in tests):
            return None
        return f"{command[: first.start()]} {shlex.join(tests)}{_PATTERN.sub('', command[first.end() :])}"

    def crashed(self, output: str, test: str) -> bool:
        return bool(_CRASH.search(output))

    def variables(self, root: Path, copy: Path, private: Path) -> Mapping[str, str | None]:
        """Go counts its tests only when it is verbose, and its cache of results cannot see a switch."""
        flags = f"{os.environ.get('GOFLAGS', '')} -count=1 -test.v".strip()
        return {**super().variables(root, copy, private), "GOFLAGS": flags}
