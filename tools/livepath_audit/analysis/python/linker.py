"""Links a tree's Python: decides which partitions an edit has made dirty, runs them, and keeps the rest."""

from __future__ import annotations

import pickle
from array import array
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import Struct, field, msgpack

from livepath_audit.analysis.indexing import Sources
from livepath_audit.analysis.python import changes
from livepath_audit.analysis.python.assembly import Linked
from livepath_audit.analysis.python.engine.entities import Codec, Home, StoredEntities
from livepath_audit.analysis.python.engine.scheduler import Scheduler
from livepath_audit.analysis.python.flow.loading import OTHER_FILES
from livepath_audit.analysis.python.flow.state import (
    DATA_FILES,
    NAME_HOMES,
    PROGRAM,
    Phase,
    Program,
    start_of,
)
from livepath_audit.analysis.python.frameworks import KNOWN
from livepath_audit.analysis.python.index import Index
from livepath_audit.analysis.python.ir import Unit
from livepath_audit.analysis.python.modules import Module, checksums
from livepath_audit.analysis.python.places import NativeSymbol
from livepath_audit.analysis.python.roots import api, discovery, production
from livepath_audit.analysis.python.roots.packages import Packages
from livepath_audit.analysis.python.settings.state import WORDS
from livepath_audit.analysis.python.solver import Solver
from livepath_audit.analysis.python.starts import Start
from livepath_audit.analysis.python.summary import Summary
from livepath_audit.analysis.reuse import are_unchanged, digest, recording
from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.launches import Launch
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project

_ROOTS = Home("roots")
# The store only gains entities. It starts afresh once its partitions have run this often on average.
_MOST_RERUNS = 30
_decode_summary = msgpack.Decoder(Summary).decode


class _Kept(NamedTuple):
    """What is kept of one partition."""

    log: bytes
    rows: bytes
    # The checksums of the keys that it read from the index.
    reads: bytes


class _State(Struct):
    """What is kept between runs."""

    # For each file, the key of its content, and its summary or the reason why it has none.
    files: dict[str, tuple[str, bytes | str]]
    surveys: dict[str, bytes] = field(default_factory=dict)
    # All that a partition can read without noting it. If this changes, everything runs again.
    environment: str = ""
    snapshot: changes.Snapshot | None = None
    partitions: dict[int, _Kept] = field(default_factory=dict)
    entities: StoredEntities = field(default_factory=StoredEntities)
    # The names of the files that are not Python, and the digests of those that were read.
    other_files: tuple[list[str], dict[str, bytes]] = ([], {})
    reruns: int = 0


class Linker:
    def __init__(
        self,
        paths: list[str],
        sources: Sources,
        project: Project,
        launches: list[Launch],
        saved: bytes | None,
    ) -> None:
        self._sources, self._project = sources, project
        old: _State = pickle.loads(saved) if saved else _State({})
        self._old = old
        self._files = {path: old.files.get(path, ("", "")) for path in paths}
        self._edited = [path for path in paths if self._files[path][0] != sources.keys[path]]
        self._parsed = sources.parse(self._edited)
        self._surveys = {path: old.surveys.get(path, b"") for path in paths}
        for path, parsed in self._parsed.items():
            self._surveys[path] = b"" if isinstance(parsed, SourceError) else parsed.survey
            self._files[path] = (
                sources.keys[path],
                str(parsed) if isinstance(parsed, SourceError) else parsed.summary,
            )
        summaries = {
            path: _decode_summary(data) for path, (_, data) in self._files.items() if isinstance(data, bytes)
        }
        self._index = Index(summaries, project, KNOWN)
        self._packages, self._linked = Packages(self._index, project), Linked()
        self._starts = self._find_starts(launches)

    def judge_packages(self) -> tuple[bool, dict[str, bool], str]:
        """Whether there is any program, which packages are libraries, and a digest of what was discovered."""
        found = digest([(each.module.path, *each[1:]) for each in self._starts], self._linked.skipped)
        return any(each.is_program for each in self._starts), self._packages.judge(self._starts), found

    def link(self, exports: list[tuple[str, str]]) -> tuple[Linked, bytes]:
        """`exports` are those of the other languages. Returns the result, and the state for the next run."""
        index, project, old = self._index, self._project, self._old
        failures = [(path, cause) for path, (_, cause) in self._files.items() if isinstance(cause, str)]
        linked, starts = self._linked, self._starts
        linked.has_files = bool(index.modules.by_path)
        linked.skipped += [*failures, *index.skipped]
        linked.surveys = {path: packed for path, packed in self._surveys.items() if packed}
        program = self._program(exports)
        if program.is_large:
            public = [each for each in api.public_modules(index) if project.is_library(each.path)]
            first = list(dict.fromkeys([*(each.module for each in starts), *public]))
            index.outline_beyond(first, project.config.max_flow_lines // 8)
        modules = list(index.modules.root.walk())
        for module in modules:
            module.seal()
        homes = {home.id: home for home in (_ROOTS, PROGRAM, DATA_FILES, WORDS, *NAME_HOMES, *modules)}
        source_roots = sorted(index.modules.source_roots)
        environment = ascii(
            (
                # These differ under `--since` and when a setting moves, and linking reads neither.
                replace(project.config, earlier_entry=(), origins={}),
                project.library,
                project.packages,
                exports,
                source_roots,
                sorted(index.modules.script_folders),
                program.is_large,
                program.has_tests,
            )
        )
        snapshot = changes.snapshot(index)
        if environment != old.environment or old.reruns > _MOST_RERUNS * len(homes):
            old = _State(old.files)
        kept = old.partitions
        other_names = [path for path in project.files if path not in self._files]
        dirty = {_ROOTS.id, *(homes.keys() ^ kept.keys())}
        if old.snapshot:
            dirty |= self._dirty(kept, snapshot.changes_from(old.snapshot), other_names)
        codec = Codec({**homes, **{cls.id: cls for cls in index.classes.values()}}, old.entities)

        def start(number: int) -> Solver | None:
            solver = Solver(homes[number], codec, program) if number in homes else None
            if solver and solver.home is _ROOTS:
                solver.timers[start_of(Phase.PRODUCTION)] = [partial(production.add_roots, solver, starts)]
            return solver

        with recording(project) as read:
            ran = Scheduler({number: each.log for number, each in kept.items()}, start).run(dirty)
        was_read = any(each.home is DATA_FILES for each, _ in ran)
        self._parsed.clear()
        for solver, log in ran:
            assert isinstance(solver, Solver)
            number = solver.home.id
            kept[number] = _Kept(log, *solver.finish())
        by_path = sorted(modules, key=lambda module: module.path)
        linked.rows = [kept[home.id].rows for home in dict.fromkeys((*by_path, *homes.values()))]
        linked.exports = [codec.id_of(NativeSymbol(number)) for number in range(len(exports))]
        state = _State(
            self._files,
            self._surveys,
            environment,
            snapshot,
            {number: kept[number] for number in homes},
            codec.stored(),
            (other_names, read if was_read else old.other_files[1]),
            old.reruns + len(ran),
        )
        return linked, pickle.dumps(state, pickle.HIGHEST_PROTOCOL)

    def _find_starts(self, launches: list[Launch]) -> list[Start]:
        index, project, config = self._index, self._project, self._project.config
        starts = []
        if config.discover:
            starts = discovery.discover(index, project, self._packages, launches, self._linked.skipped)
        for specs, find in (
            (config.entry, discovery.find_entries),
            (config.entry_decorators, discovery.find_decorated),
            (config.entry_bases, discovery.find_subclasses),
        ):
            for spec in specs:
                starts += (found := find(index, spec))
                self._linked.matched += [spec] if found else []
        for start in starts:
            if start.kind not in ("script", "entry-point"):
                start.module.role = Role.PRODUCTION
                project.set_role(start.module.path, Role.PRODUCTION)
        return starts

    def _program(self, exports: list[tuple[str, str]]) -> Program:
        index, symbols = self._index, defaultdict(list)
        for number, (module_name, name) in enumerate(exports):
            symbols[module_name.rpartition(".")[2], name].append(NativeSymbol(number))
        files = index.modules.by_path.values()
        is_large = (
            sum(each.summary.lines for each in files if each.summary) > self._project.config.max_flow_lines
        )
        has_tests = any(each.role is not Role.PRODUCTION for each in files)
        program = Program(self._project, index, dict(symbols), is_large, has_tests, self._unit_of)
        index.member_names.names.update(program.native_names)
        return program

    def _unit_of(self, module: Module) -> Unit:
        if module.path not in self._parsed:
            self._parsed |= self._sources.parse([module.path])
        unit: Unit = pickle.loads(self._parsed[module.path].unit)
        return unit

    def _dirty(self, kept: dict[int, _Kept], keys: set[str], other_names: list[str]) -> set[int]:
        """The edited modules, and the partitions that have read something that the edits changed."""
        old, by_path = self._old, self._index.modules.by_path
        edited = [by_path[path] for path in self._edited if path in by_path]
        for module in edited:
            if module.summary and isinstance(before := old.files.get(module.path, ("", ""))[1], bytes):
                keys.update(changes.changes_in(module, _decode_summary(before), module.summary))
        if not are_unchanged(self._project, old.other_files[1]) or other_names != old.other_files[0]:
            keys.add(OTHER_FILES)
        changed = set(checksums(keys))
        readers = (
            number
            for number, each in kept.items()
            if changed and not changed.isdisjoint(array("I", each.reads))
        )
        return {*readers, *(module.id for module in edited)}
