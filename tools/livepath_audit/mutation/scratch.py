"""One scratch copy: commands run in it, mutants come and go, and each run starts from the same files."""

import json
import os
import re
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from livepath_audit.errors import CannotCheck
from livepath_audit.mutation.copying import SourceTree, copy_file, copy_tree
from livepath_audit.mutation.edits import changed_lines
from livepath_audit.mutation.environments import active_conda, has_installs, make_shadow, outside_environments
from livepath_audit.mutation.model import Edit
from livepath_audit.mutation.toolchains import TOOLCHAINS
from livepath_audit.mutation.trial import Trial
from livepath_audit.project.git import HOOK_VARIABLES
from livepath_audit.syntax.registry import PYTHON, language_of

# In a file's new content, this stands for the copy's own folder of marks.
MARKS = "@AUDIT-MARKS@"
_BINARY_STARTS = (b"\x7fELF", b"!<arch>", b"!<thin>", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_BUILD_MARKERS = frozenset(
    {"CMakeCache.txt", "build.ninja", "config.status", ".rustc_info.json", "pyvenv.cfg"}
)
# What tox and nox make is theirs to keep up to date, and too large to compare after each run.
_UNWATCHED = (".git", "__pycache__", ".tox", ".nox")
_START_HOOK = """import sys
forbidden, sys.dont_write_bytecode = sys.dont_write_bytecode, False
from {name}.hook import start
sys.dont_write_bytecode = forbidden
start({folder!a}, {name!a})
"""

Stamps = dict[str, tuple[int, int]]


class ScratchCopy:
    def __init__(self, tree: SourceTree, folder: Path, commands: Sequence[str]) -> None:
        """`commands` are those that may run in it. They can name environments and build folders."""
        self._tree, self._since = tree, time.time()
        self.folder, self.root = folder, folder / "tree" / tree.root.name
        self.marks = folder / "marks"  # where hooks and probes say what ran
        self._hook, self._private = folder / "hook", folder / "private"
        self._installed = self._private / "installed"
        # What probes call the hook's recorder. The tests may run an audit of their own, so it is unique.
        self.recorder = re.sub(r"\W", "_", f"audit_{folder.parent.name[-8:]}_{folder.name}")
        copy_tree(tree, self.root)
        self._install_hook()
        real = [*(tree.root / each for each in tree.environments), *outside_environments(tree.root, commands)]
        self._shadows = {each: folder / f"env{number}" for number, each in enumerate(real)}
        for environment, shadow in self._shadows.items():
            make_shadow(environment, shadow, self._hook)
        for path in tree.environments:
            (self.root / path).symlink_to(self._shadows[tree.root / path])
        self._moved = {
            str(name): str(new) for old, new in self._shadows.items() for name in (old.resolve(), old)
        }
        for old, new in list(self._moved.items()):
            if old.startswith(home := os.path.expanduser("~/")):
                self._moved |= {name + old.removeprefix(home): new for name in ("~/", "$HOME/", "${HOME}/")}
        for toolchain in TOOLCHAINS.values():
            outputs = toolchain.build_folders(tree.root, " ".join(commands))
            self._moved |= dict.fromkeys(outputs, str(self.root / "target"))
        self._variables = self._isolated_variables()
        self.shown: tuple[Edit, ...] = ()
        # The last build that succeeded, with what the files held then.
        self.built: tuple[str, tuple[Edit, ...]] | None = None
        self._originals = frozenset(tree.files)
        self._folders = frozenset(tree.folders)
        self._clean = self.stamps()

    def _install_hook(self) -> None:
        name = self.recorder
        shutil.copytree(Path(__file__).parent / "child", self._hook / name, ignore=lambda *_: ["__pycache__"])
        (self._hook / "sitecustomize.py").write_text(_START_HOOK.format(name=name, folder=str(self._hook)))
        (self.folder / "tmp").mkdir()

    def _redirected(self, text: str) -> str:
        old = "|".join(map(re.escape, sorted(self._moved, key=len, reverse=True))) or "(?!)"
        moved = re.sub(rf"(?<![\w./-])(?:{old})(?![\w.-])", lambda found: self._moved[found[0]], text)
        return self._tree.redirect_paths(moved, self.root)

    def command(self, text: str) -> str:
        """The command with its paths redirected into the copy, and the hook on any PYTHONPATH it sets."""
        moved = self._redirected(text)
        return re.sub(r"(?<![\w$])PYTHONPATH=", lambda found: f"{found[0]}{self._hook}{os.pathsep}", moved)

    def _isolated_variables(self) -> dict[str, str]:
        """None of these may lead an install to the user's environment, or a build to a shared folder."""
        variables: dict[str, str | None] = {
            name: value if name.startswith("CONDA_") else self._redirected(value)
            for name, value in os.environ.items()
            if name not in HOOK_VARIABLES
        }
        for toolchain in TOOLCHAINS.values():
            variables |= toolchain.variables(self._tree.root, self.root, self._private)
        ours = self._redirected(os.path.dirname(sys.executable))
        variables["PATH"] = os.pathsep.join(
            [str(self._private / "bin"), variables.get("PATH") or os.defpath, ours]
        )
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(self._hook), variables.get("PYTHONPATH")])
        )
        if (conda := active_conda()) in self._shadows and "VIRTUAL_ENV" not in variables:
            variables["VIRTUAL_ENV"] = str(self._shadows[conda])
        if self._tree.environments or "UV_PROJECT_ENVIRONMENT" in variables:
            variables["UV_NO_SYNC"] = (
                "1"  # uv does not see what a shadow borrows, and would install it all again
            )
        return {name: value for name, value in variables.items() if value is not None}

    def environment(self, for_build: bool) -> dict[str, str]:
        # This is for a pip that the hook does not run in.
        return self._variables | (
            {"PIP_TARGET": str(self._installed), "PIP_UPGRADE": "1"} if for_build else {}
        )

    @property
    def has_installs(self) -> bool:
        """Whether a command has installed something here, which another command must not meet."""
        return self._private.exists() or any(map(has_installs, self._shadows.values()))

    def prepare(self, trial: Trial, pipes: Sequence[Path] = (), is_forked: bool = False) -> None:
        """Gives the files their content for a run, clears the events, and writes the hook's plan."""
        self._show(trial.edits)
        shutil.rmtree(self.marks, ignore_errors=True)
        self.marks.mkdir()
        mutant = trial.mutant
        if mutant and mutant.switch is not None:
            (self.marks / f"switch {mutant.switch}").mkdir()
        swap = None
        if is_forked and mutant and mutant.excerpt:
            swap = {"path": str(self.root / mutant.edits[0].path), **mutant.excerpt._asdict()}
            swap["is_on"] = not trial.is_decoy
        plan = {
            "original": os.path.join(self._tree.root, ""),
            "scratch": os.path.join(self.root, ""),
            "shared": [os.path.join(self._tree.root, path, "") for path in self._tree.shared],
            "installed": str(self._installed),
            "temporary": str(self.folder / "tmp"),
            "since": self._since,
            "log": str(self.marks / "python"),
            "files": self._probes(trial, is_forked),
            "is_baseline": trial.watch is not None,
            "is_serial": trial.tests is not None or bool(trial.watch and trial.watch.is_serial),
            "tests": trial.tests,
            "stop_at": trial.stop_at,
            "pipes": list(map(str, pipes)),
            "swap": swap,
        }
        (self._hook / "plan.json").write_text(json.dumps(plan))

    def _probes(self, trial: Trial, is_forked: bool) -> dict[str, dict[str, Any]]:
        """For each Python file that is to have probes: where to load it from, and where they go."""
        files: dict[str, dict[str, Any]] = {}

        def of(path: str) -> dict[str, Any]:
            empty = {"source": str(self.root / path), "mutated": [], "hits": [], "queries": []}
            has_stand_in = bool(trial.mutant and trial.mutant.stand_in in ("neutral", "unknown"))
            return files.setdefault(str(self.root / path), {**empty, "has_stand_in": has_stand_in})

        for edit in (each for each in trial.edits if language_of(each.path) is PYTHON):
            if trial.is_decoy:
                of(edit.path)["source"] = str(self._tree.root / edit.path)
            else:
                of(edit.path)["mutated"] = changed_lines(
                    trial.mutant.edits[0] if is_forked and trial.mutant else edit
                )
        for (path, line, column), number in trial.watch.probes.items() if trial.watch else ():
            of(path)["hits"].append((number, line, column))
        for (path, query), number in trial.watch.queries.items() if trial.watch else ():
            of(path)["queries"].append((number, *query))
        return files

    def events(self) -> Mapping[str, set[str]]:
        """What hooks and probes noted since `reset_events`: the files for each kind of event."""
        events: dict[str, set[str]] = defaultdict(set)
        for mark in self.marks.iterdir():
            for row in os.fsdecode(mark.read_bytes()).split("\0")[:-1] if mark.is_file() else [mark.name]:
                kind, _, path = row.partition(" ")
                events[kind].add(path)
        return events

    def _show(self, edits: tuple[Edit, ...]) -> None:
        """Writes only the files that differ from the last run's, so that no build does more than it must."""
        for edit in self.shown:
            if all(each.path != edit.path for each in edits):
                self._write(edit.path, edit.before)
        for edit in edits:
            if edit not in self.shown:
                self._write(edit.path, edit.after)
        self.shown = edits

    def _write(self, path: str, data: bytes | None) -> None:
        file = self.root / path
        if not file.parent.resolve().is_relative_to(self.root.resolve()):
            raise CannotCheck(f"{path} is linked to and not copied, so it cannot be edited in the copy")
        for cached in file.parent.glob("__pycache__/*.pyc"):
            if cached.name.startswith(f"{file.stem}."):
                cached.unlink()
        mode = file.stat().st_mode if file.exists() else None
        file.unlink(missing_ok=True)
        self._clean.pop(path, None)
        if data is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data.replace(MARKS.encode(), os.fsencode(self.marks)))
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
                    elif entry.name not in _UNWATCHED and os.access(entry.path, os.R_OK):
                        pending.append(f"{folder}{entry.name}/")
                        stamps[pending[-1]] = (0, 0)
        return stamps

    def is_binary(self, path: str) -> bool:
        if not os.path.isfile(self.root / path):
            return False
        with (self.root / path).open("rb") as file:
            return file.read(8).startswith(_BINARY_STARTS)

    def keep_current_files(self) -> Stamps:
        """Makes what a build just wrote part of the clean state."""
        self._clean = self.stamps()
        return self._clean

    def changed_files(self) -> list[str]:
        return [path for path, _ in self.stamps().items() - self._clean.items()]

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
        self._clean = self.stamps() if changed else now
        return binaries

    def _restore(self, path: str) -> None:
        file = self.root / path
        if path.endswith("/"):
            if path in self._folders:
                file.mkdir(parents=True, exist_ok=True)
            elif file.is_dir() and all(entry.name == "__pycache__" for entry in file.iterdir()):
                shutil.rmtree(file)
        elif mutant := next((edit for edit in self.shown if edit.path == path), None):
            self._write(path, mutant.after)
        elif path in self._originals:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            copy_file(self._tree, path, self.root)
        elif path not in self._clean:
            file.unlink(missing_ok=True)


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
