"""Finds the files that a gate depends on."""

import json
from contextlib import suppress
from pathlib import Path, PurePosixPath

from livepath_audit.mutation.evidence import EVIDENCE_FOLDER
from livepath_audit.mutation.gates import Gate
from livepath_audit.mutation.model import Patch, Revert
from livepath_audit.project.text import decode
from livepath_audit.project.tree import glob_matcher


def covered(root: Path, gate: Gate, paths: list[str]) -> list[str]:
    """Those of the paths that the gate mutates, declares, runs by name, or has stored evidence on."""
    named = {gate.path}
    for mutation in gate.mutations:
        change = mutation.change
        path = (
            change.file
            if isinstance(change, Patch)
            else change.path
            if isinstance(change, Revert)
            else change.site.path
        )
        words = f"{mutation.command} {mutation.build or ''}".replace("::", " ").split()
        named |= {str(PurePosixPath(each.strip("'\""))) for each in (path, *words)}
    # A damaged record is refused when its state is asked for.
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        named |= set(json.loads(decode((root / EVIDENCE_FOLDER / f"{gate.row}.json").read_bytes()))["covers"])
    patterns = [glob_matcher("/" + pattern.removeprefix("./")) for pattern in gate.covers]
    return [path for path in paths if path in named or any(matches(path) for matches in patterns)]
