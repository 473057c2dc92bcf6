"""Ids for a batch's records. A rerun reuses a record only if its id is the same."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path

from livepath.config import EngineSettings
from livepath.config.fields import spec_of

_MODEL_FILES = (".safetensors", ".gguf", ".json", ".jinja", ".model", ".bin")


def record_ids(lines: Iterable[tuple[int, bytes]], model: str, settings: EngineSettings) -> dict[int, str]:
    """Each line's id, by line number. It hashes the model, the settings and the line's text."""
    given = {
        each.name: getattr(settings, each.name)
        for each in fields(settings)
        if spec_of(each).changes_answers and getattr(settings, each.name) != each.default
    }
    given |= {f"adapter {name}": source for name, source in settings.adapter_sources.items()}
    run = [(name, _identity(value)) for name, value in sorted((given | {"model": model}).items())]
    run_digest = hashlib.sha256(repr(run).encode()).digest()
    copies: Counter[bytes] = Counter()
    ids = {}
    for number, line in lines:
        digest = hashlib.sha256(run_digest + line).digest()
        copies[digest] += 1
        ids[number] = "batch_req_" + hashlib.sha256(digest + b"%d" % copies[digest]).hexdigest()[:32]
    return ids


def reseeded(settings: EngineSettings, earlier_records: int) -> EngineSettings:
    """Settings with a new seed for a resumed run, which would otherwise repeat the earlier run's samples."""
    if not earlier_records:
        return settings
    digest = hashlib.sha256(b"%d %d" % (settings.seed, earlier_records)).digest()
    return replace(settings, seed=int.from_bytes(digest[:4]))


def _identity(value: object) -> object:
    """The value itself or, if it names a file or a folder, the paths, sizes and times of the files."""
    if not isinstance(value, str | Path) or not os.path.exists(value):
        return value
    path = Path(value).resolve()
    files = (
        [each for each in sorted(path.iterdir()) if each.suffix in _MODEL_FILES] if path.is_dir() else [path]
    )
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
