"""Parsing every source file once: in parallel, and through a cache keyed by content."""

import gc
import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from livepath_audit.analysis.facts import Facts
from livepath_audit.analysis.store import Cache
from livepath_audit.errors import CannotCheck, SourceError
from livepath_audit.project.tree import Project
from livepath_audit.syntax.registry import Language, language_of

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


class FrontEnd(Protocol):
    """The `analysis` module of a language. Python has a `Linker` in place of the last two functions."""

    def parse(self, path: str, source: bytes) -> Any:
        """Digest one file, or raise SourceError.

        The result is pickled and cached by path and content, so it may depend on nothing else.
        """

    def has_roots(self, units: Mapping[str, Any], project: Project) -> bool:
        """Whether discovery finds a production root. If no language does, `--library` is assumed."""

    def link(self, units: Mapping[str, Any], project: Project, facts: Facts) -> None:
        """Resolve names across the parsed files, keyed by path, and append to `facts`.

        The facts are reused until a file changes, so any other file must be read through `project`.
        """


def front_end(language: Language) -> FrontEnd:
    return cast(FrontEnd, import_module(language.analysis))


def _parse_unit(path: str, source: bytes) -> Any:
    language = language_of(path)
    assert language is not None
    return front_end(language).parse(path, source)


class Sources:
    """The source files of a tree. All are read and hashed at once, but parsed only on demand."""

    def __init__(
        self, project: Project, cache: Cache, progress: Progress, parser: Parser = _parse_unit
    ) -> None:
        self._cache, self._progress, self._parser = cache, progress, parser
        # A digest of each file's path and content, and the cause for each that could not be read.
        self.keys: dict[str, str] = {}
        self.unreadable: dict[str, str] = {}
        self._contents: dict[str, bytes] = {}
        paths = [path for path in project.files if language_of(path)]
        for done, path in enumerate(paths):
            progress("Reading", done, len(paths))
            try:
                self._contents[path] = source = project.read_bytes(path)
            except SourceError as error:
                self.unreadable[path] = str(error)
            else:
                self.keys[path] = hashlib.sha256(
                    os.fsencode(f"{parser.__name__}\0{path}\0") + source
                ).hexdigest()

    def parse(self, paths: list[str]) -> dict[str, Any]:
        """What the parser makes of each file, or its SourceError. Each file can be asked for once."""
        units: dict[str, Any] = dict.fromkeys(paths)
        missing = []
        for path in paths:
            source, saved = self._contents.pop(path), self._cache.get(self.keys[path])
            if saved:
                units[path] = pickle.loads(saved)
            else:
                missing.append((path, source))
        for done, (path, pickled) in enumerate(_parse_all(self._parser, missing)):
            self._progress("Parsing", done, len(missing))
            self._cache.put(self.keys[path], pickled)
            units[path] = pickle.loads(pickled)
        return units


def _parse_all(parser: Parser, files: list[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if cores == 1 or sum(len(source) for _, source in files) < _WORTH_WORKERS:
        yield from (_parse(parser, *file) for file in files)
        return
    # Imported here, because a run after an edit would spend longer on this than on parsing.
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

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
