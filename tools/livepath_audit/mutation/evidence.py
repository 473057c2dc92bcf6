"""Stored results, in `.agents/evidence/<ROW>.json`, tied to the hashes of the code that they cover."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Literal

from livepath_audit.errors import UsageError
from livepath_audit.mutation.gates import Gate
from livepath_audit.mutation.model import CAUGHT, Change, FinishedScenario, Patch, Revert
from livepath_audit.project.config import glob_matcher
from livepath_audit.project.text import read_named

EVIDENCE_FOLDER = ".agents/evidence"


def content_hash(data: bytes | None) -> str | None:
    """SHA-256, with CRLF as LF so that a checkout on another system still matches."""
    return None if data is None else hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def record(root: Path, row: str, finished: Sequence[FinishedScenario], gate: Gate | None) -> str:
    """Writes one row's evidence, and returns its path."""
    paths = _declared(root, gate) if gate else set()
    paths |= {path for each in finished for path in each.result.hashes}
    paths |= _named_by((each.result.command for each in finished), root)
    if not (gate and gate.covers):
        paths |= {path for each in finished for path in each.imported}
    document = {
        "schema": 1,
        "gate": row,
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


def evidence_state(root: Path, gate: Gate) -> Literal["fresh", "stale", "missing"]:
    """Evidence is fresh if it caught every mutation of the gate, and no file that it covers has changed."""
    if (stored := _stored(root, gate)) is None:
        return "missing"
    covers, caught = stored
    is_complete = caught == [True] * len(gate.mutations) and _declared(root, gate) <= covers.keys()
    return "fresh" if is_complete and all(_hash_of(root, p) == covers[p] for p in covers) else "stale"


def covered(root: Path, gate: Gate, paths: list[str]) -> list[str]:
    """Those of the paths that the gate mutates, declares, runs by name, or has stored evidence on."""
    named = {gate.path}
    for mutation in gate.mutations:
        words = f"{mutation.command} {mutation.build or ''}".replace("::", " ").split()
        named |= {str(PurePosixPath(each.strip("'\""))) for each in (_file_of(mutation.change), *words)}
    with suppress(UsageError):  # A damaged record is refused when its state is asked for.
        named.update(stored[0] if (stored := _stored(root, gate)) else ())
    patterns = [glob_matcher("/" + pattern.removeprefix("./")) for pattern in gate.covers]
    return [path for path in paths if path in named or any(matches(path) for matches in patterns)]


def _file_of(change: Change) -> str:
    return change.path if isinstance(change, Patch | Revert) else change.site.path


def _stored(root: Path, gate: Gate) -> tuple[dict[str, str | None], list[bool]] | None:
    """The hash of each file that a gate's evidence covers, and whether each mutation was caught."""
    path = f"{EVIDENCE_FOLDER}/{gate.row}.json"
    if not (root / path).is_file():
        return None
    try:
        document = json.loads(read_named(root / path, path))
        return dict(document["covers"]), [result["outcome"] in CAUGHT for result in document["results"]]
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
