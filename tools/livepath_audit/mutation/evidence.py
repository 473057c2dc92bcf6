"""Stored results, in `.agents/evidence/<ROW>.json`, tied to the hashes of the code that they cover."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from livepath_audit.errors import UsageError
from livepath_audit.mutation.gates import Gate
from livepath_audit.mutation.model import CAUGHT, FinishedScenario, Patch
from livepath_audit.project.text import decode

EVIDENCE_FOLDER = ".agents/evidence"


def content_hash(data: bytes | None) -> str | None:
    """SHA-256, with CRLF as LF so that a checkout on another system still matches."""
    return None if data is None else hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def record(root: Path, row: str, finished: Sequence[FinishedScenario], gate: Gate | None) -> str:
    """Writes one row's evidence, and returns its path."""
    paths = {path for each in finished for path in each.result.hashes} | (
        _declared(root, gate) if gate else set()
    )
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
    path = f"{EVIDENCE_FOLDER}/{gate.row}.json"
    if not (root / path).is_file():
        return "missing"
    try:
        document = json.loads(decode((root / path).read_bytes()))
        covers = dict(document["covers"])
        caught = sum(result["outcome"] in CAUGHT for result in document["results"])
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: {error.msg}") from error
    except (OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}:1: not a file that `audit mutate --record` wrote ({error!r})") from error
    complete = caught == len(document["results"]) == len(gate.mutations) and _declared(root, gate) <= set(
        covers
    )
    return "fresh" if complete and all(_hash_of(root, each) == covers[each] for each in covers) else "stale"


def _declared(root: Path, gate: Gate) -> set[str]:
    """The files that the gate file says its evidence depends on."""
    paths = {gate.path, *(each.change.file for each in gate.mutations if isinstance(each.change, Patch))}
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
