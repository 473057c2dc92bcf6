"""`go test`."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from livepath_audit.mutation.toolchains.base import Suite, Toolchain, folders_above, in_folder, only_program

_CRASH = re.compile(r"^\s*(?:panic: runtime error|fatal error: )|\[signal SIG", re.MULTILINE)


class GoToolchain(Toolchain):
    RUNNER_FILES = ("go.mod", "go.work")
    RUNNERS = ("go", "gotestsum")
    INSTALLS_TO = (("GOBIN", "bin"),)
    LEAVES_BINARIES = False

    def find_suite(self, root: Path, path: str) -> Suite | None:
        folder = next((each for each in folders_above(path) if (root / each / "go.mod").is_file()), None)
        if folder is None:
            return super().find_suite(root, path)
        return Suite(in_folder(folder, "go test ./..."), in_folder(folder, f"go build -o {os.devnull} ./..."))

    def narrowed(self, command: str, tests: Sequence[str]) -> str | None:
        words, names = only_program(command), dict.fromkeys(each.partition("/")[0] for each in tests)
        if words[:2] != ["go", "test"] or "-args" in words or not all(map(str.isidentifier, names)):
            return None
        pattern = f"^({'|'.join(names)})$"
        return f"{command} -run {shlex.quote(pattern)}"

    def crashed(self, output: str, test: str) -> bool:
        return bool(_CRASH.search(output))

    def variables(self, root: Path, copy: Path, private: Path) -> Mapping[str, str | None]:
        """Go counts its tests only when it is verbose, and its cache of results cannot see a switch."""
        flags = f"{os.environ.get('GOFLAGS', '')} -count=1 -test.v".strip()
        return {**super().variables(root, copy, private), "GOFLAGS": flags}
