"""One scratch copy: commands run in it, mutants come and go, and each run starts from the same files."""

import json
import os
import re
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from livepath_audit.mutation.copying import SourceTree, copy_file, copy_tree
from livepath_audit.mutation.edits import changed_lines
from livepath_audit.mutation.model import Edit
from livepath_audit.project.git import HOOK_VARIABLES

_BINARY_STARTS = (b"\x7fELF", b"!<arch>", b"!<thin>", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_BUILD_MARKERS = frozenset({"CMakeCache.txt", "build.ninja", "config.status", ".rustc_info.json"})
_UNSAFE_VARIABLES = (*HOOK_VARIABLES, "PYTHONPYCACHEPREFIX")

Stamps = dict[str, tuple[int, int]]


class ScratchCopy:
    def __init__(self, tree: SourceTree, folder: Path) -> None:
        self._tree = tree
        self.root = folder / "tree" / tree.root.name
        self.marks = folder / "marks"  # where hooks and probes say what ran
        self._hook = folder / "hook"
        self._installed = folder / "installed"
        copy_tree(tree, self.root)
        self._hook.mkdir()
        shutil.copy(Path(__file__).parent / "child" / "hook.py", self._hook / "sitecustomize.py")
        self._mutated: Sequence[Edit] = ()
        self._originals = frozenset(tree.files)
        self._folders = frozenset(tree.folders)
        self._clean = self.stamps()

    def command(self, text: str) -> str:
        """The command with its paths redirected into the copy, and the hook on any PYTHONPATH it sets."""
        moved = self._tree.redirect_paths(text, self.root)
        return re.sub(r"(?<![\w$])PYTHONPATH=", lambda found: f"{found[0]}{self._hook}{os.pathsep}", moved)

    def environment(self, for_build: bool) -> dict[str, str]:
        variables = {
            name: self._tree.redirect_paths(value, self.root)
            for name, value in os.environ.items()
            if name not in _UNSAFE_VARIABLES
        }
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(self._hook), variables.get("PYTHONPATH")])
        )
        variables["PATH"] = os.pathsep.join(
            [variables.get("PATH", os.defpath), os.path.dirname(sys.executable)]
        )
        # None of these may write to the user's environment, or build where another copy does.
        variables |= {"PYTHONDONTWRITEBYTECODE": "1", "UV_NO_SYNC": "1"}
        if "CARGO_TARGET_DIR" in variables:
            variables["CARGO_TARGET_DIR"] = str(self.root / "target")
        if for_build:
            variables |= {"PIP_TARGET": str(self._installed), "PIP_UPGRADE": "1"}
        return variables

    def reset_events(self) -> None:
        """Clears the events, and tells the import hook which lines are mutated now."""
        shutil.rmtree(self.marks, ignore_errors=True)
        self.marks.mkdir()
        plan = {
            "original": os.path.join(self._tree.root, ""),
            "scratch": os.path.join(self.root, ""),
            "shared": [os.path.join(self._tree.root, path, "") for path in self._tree.shared],
            "installed": str(self._installed),
            "mutated": {str(self.root / edit.path): changed_lines(edit) for edit in self._mutated},
            "log": str(self.marks / "python"),
        }
        (self._hook / "plan.json").write_text(json.dumps(plan))

    def events(self) -> Mapping[str, set[str]]:
        """What hooks and probes noted since `reset_events`: the files for each kind of event."""
        events: dict[str, set[str]] = defaultdict(set)
        for mark in self.marks.iterdir():
            for row in os.fsdecode(mark.read_bytes()).split("\0")[:-1] if mark.is_file() else [mark.name]:
                kind, _, path = row.partition(" ")
                events[kind].add(path)
        return events

    @contextmanager
    def mutated(self, edits: Sequence[Edit]) -> Iterator[None]:
        self._mutated = edits
        try:
            for edit in edits:
                self._write(edit.path, edit.after)
            yield
        finally:
            self._mutated = ()
            for edit in edits:
                self._write(edit.path, edit.before)

    def _write(self, path: str, data: bytes | None) -> None:
        file = self.root / path
        for cached in file.parent.glob("__pycache__/*.pyc"):
            if cached.name.startswith(f"{file.stem}."):
                cached.unlink()
        mode = file.stat().st_mode if file.exists() else None
        file.unlink(missing_ok=True)
        self._clean.pop(path, None)
        if data is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            if mode is not None:
                file.chmod(mode)
            # Never the old time: a build must see that both the mutant and its removal are new.
            os.utime(file, ns=(time.time_ns(),) * 2)
            self._clean[path] = _stamp(file.stat())

    def stamps(self) -> Stamps:
        """The size and modification time of each file, by which changes are noticed."""
        stamps, pending = {}, [""]
        while pending:
            folder = pending.pop()
            with os.scandir(self.root / folder) as listing:
                for entry in listing:
                    if not entry.is_dir(follow_symlinks=False):
                        stamps[folder + entry.name] = _stamp(entry.stat(follow_symlinks=False))
                    elif entry.name not in (".git", "__pycache__") and os.access(entry.path, os.R_OK):
                        pending.append(f"{folder}{entry.name}/")
                        stamps[pending[-1]] = (0, 0)
        return stamps

    def is_binary(self, path: str) -> bool:
        if not os.path.isfile(self.root / path):
            return False
        with (self.root / path).open("rb") as file:
            return file.read(8).startswith(_BINARY_STARTS)

    def keep_current_files(self) -> None:
        """Makes what a build just wrote part of the clean state."""
        self._clean = self.stamps()

    def restore_files(self) -> list[str]:
        """Undoes what a command wrote, except its builds. Returns the binaries that it built."""
        now = self.stamps()
        builds = tuple(
            path[: -len(name)] for path in now if (name := path.rpartition("/")[2]) in _BUILD_MARKERS
        )
        changed = [path for path in now.keys() | self._clean.keys() if now.get(path) != self._clean.get(path)]
        binaries = [path for path in changed if self.is_binary(path)]
        kept = {*binaries, *(path for path in changed if path.startswith(builds) or path.endswith(".d"))}
        for path in sorted(set(changed) - kept, reverse=True):  # a folder's files before the folder
            self._restore(path)
        self.keep_current_files()
        return binaries

    def _restore(self, path: str) -> None:
        file = self.root / path
        if path.endswith("/"):
            if path in self._folders:
                file.mkdir(parents=True, exist_ok=True)
            elif file.is_dir() and all(entry.name == "__pycache__" for entry in file.iterdir()):
                shutil.rmtree(file)
        elif mutant := next((edit for edit in self._mutated if edit.path == path), None):
            self._write(path, mutant.after)
        elif path in self._originals:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            copy_file(self._tree, path, self.root)
        elif path not in self._clean:
            file.unlink(missing_ok=True)


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
