"""Parsing every source file once: in parallel, and through a cache keyed by content."""

import gc
import hashlib
import multiprocessing
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, TypeAlias, TypeVar

from livepath_audit.analysis.registry import language_of
from livepath_audit.analysis.store import Cache
from livepath_audit.errors import CannotCheck, SourceError
from livepath_audit.project.tree import Project

# Told what is being done, and how many of how many steps are finished (0 of 0 when unknown).
Progress: TypeAlias = Callable[[str, int, int], None]
# Digests one file, given its path and content. Workers import it by name.
Parser: TypeAlias = Callable[[str, bytes], Any]
T = TypeVar("T")

# Starting workers costs about as much as parsing this much source.
_WORTH_WORKERS = 1_500_000


def with_deep_stack(job: Callable[[], T]) -> T:
    """Run a job where deeply nested source raises RecursionError late, and never overflows the C stack."""
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(job())
        except BaseException as error:
            errors.append(error)

    limit, size = sys.getrecursionlimit(), threading.stack_size(512 << 20)
    sys.setrecursionlimit(100_000)
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    threading.stack_size(size)
    thread.join()
    sys.setrecursionlimit(limit)
    if errors:
        raise errors[0]
    return results[0]


def index(project: Project, cache: Cache, progress: Progress) -> dict[str, Any]:
    """Each source file's parsed unit, by path. The failures go to `project.skipped`."""
    units = {path: pickle.loads(data) for path, data in pickled_units(project, cache, progress).items()}
    project.skipped += [(path, str(unit)) for path, unit in units.items() if isinstance(unit, SourceError)]
    return {path: unit for path, unit in units.items() if not isinstance(unit, SourceError)}


def _front_end(path: str, source: bytes) -> Any:
    language = language_of(path)
    assert language is not None
    return language.parse(path, source)


def pickled_units(
    project: Project, cache: Cache, progress: Progress, parser: Parser = _front_end
) -> dict[str, bytes]:
    """Each source file's unit or SourceError, pickled."""
    units: dict[str, bytes] = {}
    keys: dict[str, str] = {}
    missing: list[tuple[str, bytes]] = []
    paths = [path for path in project.files if language_of(path)]
    for done, path in enumerate(paths):
        progress("Reading", done, len(paths))
        try:
            source = project.read_bytes(path)
        except SourceError as error:
            units[path] = pickle.dumps(error)
            continue
        keys[path] = hashlib.sha256(os.fsencode(f"{parser.__name__}\0{path}\0") + source).hexdigest()
        units[path] = cache.get(keys[path]) or b""
        if not units[path]:
            missing.append((path, source))
    for done, (path, pickled) in enumerate(_parse_all(parser, missing)):
        progress("Parsing", done, len(missing))
        cache.put(keys[path], pickled)
        units[path] = pickled
    return units


def _parse_all(parser: Parser, files: list[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if cores == 1 or sum(len(source) for _, source in files) < _WORTH_WORKERS:
        yield from (_parse(parser, *file) for file in files)
        return
    batches = [files[start : start + 16] for start in range(0, len(files), 16)]
    try:
        with ProcessPoolExecutor(min(cores, 8), multiprocessing.get_context("spawn")) as pool:
            for batch in pool.map(partial(_parse_batch, parser), batches):
                yield from batch
    except BrokenProcessPool as error:
        raise CannotCheck("a parser process was killed, probably for lack of memory") from error


def _parse_batch(parser: Parser, files: list[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    gc.disable()  # Syntax trees hold no cycles, and scanning them doubles the time.
    return with_deep_stack(lambda: [_parse(parser, *file) for file in files])


def _parse(parser: Parser, path: str, source: bytes) -> tuple[str, bytes]:
    try:
        return path, pickle.dumps(parser(path, source), pickle.HIGHEST_PROTOCOL)
    except SourceError as error:
        return path, pickle.dumps(SourceError(str(error)))
    except (RecursionError, MemoryError):
        return path, pickle.dumps(SourceError("nested too deeply"))
