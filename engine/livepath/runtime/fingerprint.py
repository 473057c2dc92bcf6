"""A digest of everything that decides the bits of an engine's caches, apart from the prompt."""

import hashlib
import json
import logging
import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch

from livepath.cache import DiskStore
from livepath.checkpoint import Checkpoint
from livepath.config import EngineSettings
from livepath.errors import ModelError
from livepath.models import ModelConfig
from livepath.ops.native import NativeOps
from livepath.speculation import SpeculationPlan
from livepath.vision import Vision

_log = logging.getLogger(__name__)
_SLOW_TO_HASH = 1 << 30
# File times are coarse, so a file this new could be written again without their changing.
_SETTLED_SECONDS = 2
# A file's digest is small and slow to make, so it counts as used a month ahead, and outlasts prompts.
_KEPT_LONGER = 30 * 86_400 * 10**9


class Fingerprint:
    """It is taken before the weights load, and `digest` checks that their files have not changed since."""

    def __init__(
        self,
        store: DiskStore,
        checkpoint: Checkpoint,
        config: ModelConfig,
        vision: Vision | None,
        plan: SpeculationPlan | None,
        ops: NativeOps,
        settings: EngineSettings,
    ) -> None:
        self._store = store
        self._versions: dict[Path, Sequence[int]] = {}
        self._facts = {
            "model": self._of_model(checkpoint, settings.quantization),
            "config": repr(config),  # with what the context length decides
            "back end": ops.numerics,
            "code": _code_digest(ops.library),
            # These compute RoPE's frequencies, merge adapters and convert weights.
            "libraries": [*map(version, ("torch", "numpy", "gguf")), platform.libc_ver()],
            "processor": torch.backends.cpu.get_cpu_capability(),
        }
        if vision:  # options are left out, since a block's hash covers the pixels that they give
            tower = vision.config.model_dump(exclude=set(vision.config.options))
            self._facts["tower"] = [tower, [self._of_file(path) for path in vision.files.files]]
        if plan and plan.cache and (speculation := settings.speculation()):
            draft = plan.checkpoint and self._of_model(plan.checkpoint, speculation.quantization)
            self._facts["drafter"] = [plan.method, draft]

    def digest(self) -> bytes:
        for path, before in self._versions.items():
            if _version(path) != before:
                raise ModelError(f"{path} changed while the model was loading. Start again.")
        return hashlib.sha256(json.dumps(self._facts, sort_keys=True, default=repr).encode()).digest()

    def _of_model(self, checkpoint: Checkpoint, quantization: str | None) -> object:
        contents = [self._of_file(path) for path in checkpoint.weight_files()]
        return [
            checkpoint.config,
            checkpoint.wrapper_config,
            checkpoint.quantization_config,
            contents,
            quantization,
        ]

    def _of_file(self, path: Path) -> str:
        """Hashes all of a file's content. The store remembers the result until the file is written to."""
        self._versions[path] = *_, size, changed_at = _version(path)
        key, now = hashlib.sha256(f"file {self._versions[path]}".encode()).digest(), time.time_ns()
        if known := self._store.read(key, hashlib.sha256().digest_size):
            self._store.touch({key: now + _KEPT_LONGER})
            return known.hex()
        if size > _SLOW_TO_HASH:
            _log.info("Hashing %s for --prompt-cache-dir. Later starts skip this.", path)
        with _reading(path), path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        if now - changed_at > _SETTLED_SECONDS * 10**9:
            self._store.write(key, lambda: memoryview(digest), now + _KEPT_LONGER)
        return digest.hex()


def _version(path: Path) -> tuple[int, ...]:
    """Unlike the time of modification, that of the last change cannot be set back."""
    with _reading(path):
        status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size, status.st_ctime_ns


def _code_digest(kernels: Path) -> str:
    """Covers the Python too, since a fix to a model changes its keys and values as one to a kernel does."""
    digest = hashlib.sha256()
    for path in (kernels, *sorted(Path(__file__).parents[1].rglob("*.py"))):
        with _reading(path):
            digest.update(path.read_bytes())
    return digest.hexdigest()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}") from error
