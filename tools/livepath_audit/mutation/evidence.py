"""Stored results, in `.agents/evidence/<ROW>.json`, tied to the hashes of the code that they cover."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import msgspec

from livepath_audit.errors import AuditError, UsageError
from livepath_audit.mutation.edits.files import inside
from livepath_audit.mutation.gates import Gate, Mutation
from livepath_audit.mutation.model import CAUGHT, Change, FinishedScenario, Patch, Result, Revert, Run
from livepath_audit.mutation.toolchains import TOOLCHAINS
from livepath_audit.project.config import glob_matcher
from livepath_audit.project.git import Repository
from livepath_audit.project.roles import Role, conventional_role
from livepath_audit.project.text import read_named

EVIDENCE_FOLDER = ".agents/evidence"
_NOT_COLLECTED = ("build", "dist", "node_modules", "venv", "target")


def content_hash(data: bytes | None) -> str | None:
    """SHA-256, with CRLF as LF so that a checkout on another system still matches."""
    return None if data is None else hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def record(root: Path, row: str, finished: Sequence[FinishedScenario], gate: Gate | None) -> str:
    """Writes one row's evidence, and returns its path."""
    paths = _declared(root, gate) if gate else set()
    paths |= {path for each in finished for path in each.result.hashes}
    commands = {text for each in finished for text in (each.result.command, each.result.build or "")}
    paths |= _named_by(commands, root) | _runner_files(commands, root)
    # `covers` stands in for the product's files, but never for the tests and what they read.
    used = {path for each in finished for path in each.imported | each.read}
    paths |= {path for path in used if not (gate and gate.covers) or conventional_role(path) is Role.TEST}
    paths = {path for path in paths - _ignored(root, used) if not path.startswith(f"{EVIDENCE_FOLDER}/")}
    document = {
        "schema": 1,
        "gate": row,
        "covers_runner": True,
        "covers": {path: _hash_of(root, path) for path in sorted(paths)},
        "results": [asdict(each.result) for each in finished],
    }
    file = root / EVIDENCE_FOLDER / f"{row}.json"
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps(document, indent=1) + "\n")
        partial.replace(file)
    except OSError as error:
        raise UsageError(f"--record: cannot write {EVIDENCE_FOLDER}/{file.name}: {error.strerror}") from error
    return f"{EVIDENCE_FOLDER}/{file.name}"


class Evidence(NamedTuple):
    state: Literal["fresh", "stale", "missing"]
    # Why it is stale.
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}" if self.reason else self.state


def judge_evidence(root: Path, gate: Gate) -> Evidence:
    """Evidence is fresh if it shows a catch of every mutation, and nothing that it rests on has changed."""
    if (document := _stored(root, gate)) is None:
        return Evidence("missing")
    root, covers, results = root.resolve(), document["covers"], document["results"]
    changed = [path for path in covers if _hash_of(root, path) != covers[path]]
    needed = _declared(root, gate) | {inside(root, _file_of(each.change)) for each in gate.mutations}
    commands = {text for each in gate.mutations for text in (each.command, each.build or "")}
    runner = _runner_files(commands, root) - covers.keys()
    # Earlier versions did not record the runner's files, so git has to say whether they have changed since.
    changed += sorted(runner if document.get("covers_runner") else _changed_since_stored(root, gate, runner))
    if changed:
        return Evidence("stale", f"{changed[0]} has changed")
    if omitted := sorted(
        (needed | _named_by((each.command for each in gate.mutations), root)) - covers.keys()
    ):
        return Evidence("stale", f"it does not cover {omitted[0]}")
    if len(results) != len(gate.mutations):
        return Evidence("stale", "it does not have one result for each mutation")
    for number, (result, mutation) in enumerate(zip(results, gate.mutations, strict=True), 1):
        if flaw := _flaw(root, result, mutation, covers):
            return Evidence("stale", f"its result {number} {flaw}")
    return Evidence("fresh")


def evidence_state(root: Path, gate: Gate) -> Literal["fresh", "stale", "missing"]:
    return judge_evidence(root, gate).state


def _flaw(root: Path, stored: dict[str, Any], mutation: Mutation, covers: dict[str, str | None]) -> str:
    """Why a stored result does not show that the mutation was caught. Empty if it does."""
    try:
        result = msgspec.convert(stored, Result)
    except msgspec.ValidationError:
        return "is incomplete"
    before, after = result.baseline, result.mutant
    # Earlier versions took a mutant that only stops the program for a catch, and said so.
    if result.outcome not in CAUGHT or "red shows only" in result.message:
        return "is no catch"
    if result.command != mutation.command or len(result.controls) != len(mutation.controls):
        return "is for another command"
    hashes = result.hashes.items()
    is_named = isinstance(mutation.change, Patch) or inside(root, _file_of(mutation.change)) in result.hashes
    if not (hashes and is_named) or any(
        path not in covers or each.get("original") != covers[path] or each.get("mutant") == covers[path]
        for path, each in hashes
    ):
        return "is not for the mutated file as it is now"
    passing = [before, *(run for each in result.controls for run in (each.baseline, each.mutant))]
    if not (before and after and all(map(_has_passed, passing))) or result.loaded is False:
        return "contradicts its own statuses"
    a_test_failed = after.failing_tests or (
        after.tests.failed if after.tests else not before.tests or (after.exit_status or 0) > 128
    )
    is_caught = after.timed_out if result.outcome == "timeout" else after.exit_status and a_test_failed
    return "" if is_caught and not after.build_status else "contradicts its own statuses"


def _has_passed(run: Run | None) -> bool:
    return (
        run is not None
        and run.exit_status == 0
        and (run.tests is None or bool(run.tests.passed and not run.tests.failed))
    )


def _runner_files(commands: Collection[str], root: Path) -> set[str]:
    """The files that configure the commands' test runners, in or above the folders of their tests."""
    words = {word.strip("'\"").partition("::")[0] for text in commands for word in text.split()}
    programs = {each.rpartition("/")[2].replace("py.test", "pytest") for each in words}
    names = {
        name for each in TOOLCHAINS.values() if programs & set(each.RUNNERS) for name in each.RUNNER_FILES
    }
    names |= {"Makefile", "makefile", "GNUmakefile"} if "make" in programs else set()
    named = [
        each for each in words if re.fullmatch(r"[\w./-]+", each) and each[0] not in "/-" and ".." not in each
    ]
    places = [PurePosixPath(each) for each in named if "bin/" not in each and os.path.exists(root / each)]
    folders = {"", *(str(folder) for each in places for folder in (each, *each.parents))}
    found = {str(PurePosixPath(folder, name)) for folder in folders for name in names}
    # A run of a whole folder also loads the fixtures that lie below it.
    for top in [each for each in places if (root / each).is_dir()] or [PurePosixPath()] * (not places):
        for folder, inner, files in os.walk(root / top) if "conftest.py" in names else ():
            inner[:] = (
                [] if "pyvenv.cfg" in files else [e for e in inner if e[0] != "." and e not in _NOT_COLLECTED]
            )
            found.add(Path(folder, "conftest.py").relative_to(root).as_posix())
    return {path for path in found if os.path.isfile(root / path)}


def _changed_since_stored(root: Path, gate: Gate, paths: set[str]) -> set[str]:
    """Those that differ from the commit of a gate's evidence, or from HEAD if that is not committed yet."""
    with suppress(AuditError), Repository(root) if paths else nullcontext() as repository:
        if repository and (commit := repository.last_change(f"{EVIDENCE_FOLDER}/{gate.row}.json")):
            return {
                path for path in paths if content_hash(repository.read(commit, path)) != _hash_of(root, path)
            }
    return set()


def _ignored(root: Path, paths: set[str]) -> set[str]:
    """Those of the data files that git ignores, which another checkout would not have."""
    with suppress(AuditError), Repository(root) as repository:
        if repository.commit_id("HEAD"):
            known = {*repository.tracked(), *repository.touched("HEAD")}
            return {path for path in paths - known if not path.endswith(".py")}
    return set()


def covered(root: Path, gate: Gate, paths: list[str]) -> list[str]:
    """Those of the paths that the gate mutates, declares, runs by name, or has stored evidence on."""
    named = {gate.path}
    for mutation in gate.mutations:
        words = f"{mutation.command} {mutation.build or ''}".replace("::", " ").split()
        named |= {str(PurePosixPath(each.strip("'\""))) for each in (_file_of(mutation.change), *words)}
    with suppress(UsageError):  # A damaged record is refused when its state is asked for.
        named.update(stored["covers"] if (stored := _stored(root, gate)) else ())
    patterns = [glob_matcher("/" + pattern.removeprefix("./")) for pattern in gate.covers]
    return [path for path in paths if path in named or any(matches(path) for matches in patterns)]


def _file_of(change: Change) -> str:
    return change.path if isinstance(change, Patch | Revert) else change.site.path


def _stored(root: Path, gate: Gate) -> dict[str, Any] | None:
    """A gate's evidence, with at least its `covers` and the `outcome` of each of its `results`."""
    path = f"{EVIDENCE_FOLDER}/{gate.row}.json"
    if not (root / path).is_file():
        return None
    try:
        document = json.loads(read_named(root / path, path))
        results = [{**result, "outcome": result["outcome"]} for result in document["results"]]
        return {**document, "covers": dict(document["covers"]), "results": results}
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: {error.msg}") from error
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}:1: not a file that `audit mutate --record` wrote ({error!r})") from error


def _declared(root: Path, gate: Gate) -> set[str]:
    """The files that the gate file says its evidence depends on."""
    paths = {gate.path, *(each.change.path for each in gate.mutations if isinstance(each.change, Patch))}
    for pattern in gate.covers:
        try:
            matches = list(root.glob(pattern.replace("\\", "/")))
        except (ValueError, NotImplementedError):
            matches = []
        files = [file for match in matches for file in (match, *match.rglob("*")) if file.is_file()]
        if not files:
            raise UsageError(f"{gate.path}: covers {pattern!r} matches no file")
        paths |= {file.relative_to(root).as_posix() for file in files if "__pycache__" not in file.parts}
    return paths


def _named_by(commands: Iterable[str], root: Path) -> set[str]:
    """The source files that commands mention, such as their tests."""
    words = {word for command in commands for word in re.findall(r"\w[\w./-]*\.\w+", command)}
    return {word for word in words if os.path.isfile(root / word) and ".." not in word}


def _hash_of(root: Path, path: str) -> str | None:
    return content_hash((root / path).read_bytes() if os.path.isfile(root / path) else None)
