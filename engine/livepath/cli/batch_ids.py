"""Ids for a batch's records. A rerun reuses a record only if its id is the same."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

from livepath.config import EngineSettings

# These change speed or memory and no answer, so a run that ran out of memory can resume with less of each.
_RESOURCE_SETTINGS = {
    *("threads", "max_num_seqs", "max_num_batched_tokens", "memory_share", "gpu_memory_utilization"),
    *("kv_cache_memory_bytes", "state_cache_memory_bytes", "enable_prefix_caching", "async_scheduling"),
    *("expert_cache", "expert_prefetch", "expert_direct_io", "expert_log_steps", "enforce_eager"),
}
_MODEL_FILES = (".safetensors", ".gguf", ".json", ".jinja", ".model", ".bin")


def record_ids(lines: Iterable[tuple[int, bytes]], model: str, settings: EngineSettings) -> dict[int, str]:
    """By line number. An id hashes the model, the settings and the line, wherever in the file that is."""
    given = asdict(settings) | {"model": model}
    run = [(name, _identity(value)) for name, value in given.items() if name not in _RESOURCE_SETTINGS]
    run_digest = hashlib.sha256(repr(run).encode()).digest()
    copies: Counter[bytes] = Counter()
    ids = {}
    for number, line in lines:
        digest = hashlib.sha256(run_digest + line).digest()
        copies[digest] += 1
        ids[number] = "batch_req_" + hashlib.sha256(digest + b"%d" % copies[digest]).hexdigest()[:32]
    return ids


def reseeded(settings: EngineSettings, earlier_records: int) -> EngineSettings:
    """With the same seed, a resumed run would repeat the samples of the run before it."""
    if not earlier_records:
        return settings
    digest = hashlib.sha256(b"%d %d" % (settings.seed, earlier_records)).digest()
    return replace(settings, seed=int.from_bytes(digest[:4]))


def _identity(value: object) -> object:
    """A setting that names a file or a folder stands for what is there now."""
    if not isinstance(value, str | Path) or not os.path.exists(value):
        return value
    path = Path(value).resolve()
    files = (
        [each for each in sorted(path.iterdir()) if each.suffix in _MODEL_FILES] if path.is_dir() else [path]
    )
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
