"""From a tree to its solved program, by way of whatever an earlier run has left that still holds."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

from livepath_audit.analysis.facts import Facts
from livepath_audit.analysis.indexing import Progress, Sources, front_end
from livepath_audit.analysis.python.assembly import Linked, assemble
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.reuse import Steps, digest
from livepath_audit.analysis.solver import Solution
from livepath_audit.analysis.store import Cache
from livepath_audit.errors import CannotCheck, SourceError, UsageError
from livepath_audit.project.manifests.launches import Launch, find_launches
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.registry import LANGUAGES, PYTHON, Language, language_of

if TYPE_CHECKING:
    from livepath_audit.analysis.python.linker import Linker

T = TypeVar("T")


def analyse(project: Project, cache: Cache, progress: Progress, strict: bool = True) -> Analysis:
    """Without `strict`, as for an earlier commit, today's entries and patterns need not match."""
    return Program(project, cache, progress).analysis(strict)


class Program:
    """The linked tree. Linking sets `project.library` if it has to be assumed, and adds to `project.skipped`.

    Python is linked module by module. The other languages are linked together and whole, before it, because
    it calls what they export.
    """

    def __init__(
        self, project: Project, cache: Cache, progress: Progress, assume_library: bool = True
    ) -> None:
        self.project, self._progress, self._steps = project, progress, Steps(project, cache)
        files, config = set(project.files), project.config
        for spec in config.entry:
            if (path := str(PurePosixPath(spec.partition("::")[0]))) in files:
                project.set_role(path, Role.PRODUCTION)
        self._sources = sources = Sources(project, cache, progress)
        self._paths = {
            each: [path for path in sources.keys if language_of(path) is each] for each in LANGUAGES
        }
        self._others = [each for each in LANGUAGES if each is not PYTHON and self._paths[each]]
        tree = _tree_digest(project)
        # Editing Python does not read the deployment files again, and most edits to those link nothing.
        self._launches: list[Launch] = []
        if config.discover and self._paths[PYTHON]:
            self._launches = self._steps.reuse("launches", tree, lambda: find_launches(project))
        python = digest(tree, self._launches, [sources.keys[path] for path in self._paths[PYTHON]])
        others = digest(tree, [sources.keys[path] for each in self._others for path in self._paths[each]])
        reuse = self._steps.reuse
        if assume_library and config.discover and not project.library:
            has_program, packages, starts = reuse("Python's packages", python, self._judge_packages)
            python = digest(python, starts)  # Linking does not read the manifests again.
            if config.entry or config.entry_decorators or config.entry_bases:
                # Whoever names the roots has said what the top folder is.
                project.packages = {**packages, "": False}
            elif has_program or reuse("other roots", others, self._has_other_roots):
                project.packages = packages
            else:
                project.library = True
        self._packed, exports, skipped, roles = reuse(
            "other languages", digest(others, project.library), self._link_others
        )
        self._linked, python_roles = reuse(
            "Python",
            digest(python, project.library, project.packages, exports),
            lambda: self._link_python(exports),
        )
        for path, role in {**roles, **python_roles}.items():
            project.set_role(path, role)
        project.skipped = sorted(
            {*project.skipped, *sources.unreadable.items(), *skipped, *self._linked.skipped}
        )
        if not self._linked.has_files and self._packed is None:
            shown = _shown(project.root)
            raise CannotCheck(f"no source file to read under {shown}{_first_skipped(project)}")
        self._inputs = (
            tree,
            project.library,
            project.packages,
            project.skipped,
            roles,
            python_roles,
            self._linked.matched,
        )

    def _roles(self, languages: list[Language]) -> dict[str, Role]:
        """Linking overrules the conventions for some files, and a reused result must do so too."""
        return {path: self.project.role(path) for each in languages for path in self._paths[each]}

    @cached_property
    def _other_units(self) -> tuple[list[tuple[Language, dict[str, Any]]], list[tuple[str, str]]]:
        """The parsed files of each language that has any, and the files that could not be parsed."""
        units = self._sources.parse([path for each in self._others for path in self._paths[each]])
        failures = {path: str(unit) for path, unit in units.items() if isinstance(unit, SourceError)}
        parsed = (
            (each, {p: units[p] for p in self._paths[each] if p not in failures}) for each in self._others
        )
        return [(language, own) for language, own in parsed if own], list(failures.items())

    def _has_other_roots(self) -> bool:
        return any(
            front_end(language).has_roots(units, self.project) for language, units in self._other_units[0]
        )

    def _link_others(
        self,
    ) -> tuple[bytes | None, list[tuple[str, str]], list[tuple[str, str]], dict[str, Role]]:
        (parsed, failures), facts = self._other_units, Facts()
        for language, units in parsed:
            self._progress(f"Linking {language.name}", 0, 0)
            front_end(language).link(units, self.project, facts)
        packed = pickle.dumps(facts, pickle.HIGHEST_PROTOCOL) if parsed else None
        exports = [(each.module, each.name) for each in facts.exports]
        return packed, exports, [*failures, *facts.skipped], self._roles(self._others)

    @cached_property
    def _linker(self) -> Linker:
        from livepath_audit.analysis.python.linker import Linker  # Many runs do without it.

        saved = self._steps.load("Python's partitions")
        return Linker(self._paths[PYTHON], self._sources, self.project, self._launches, saved)

    def _judge_packages(self) -> tuple[bool, dict[str, bool], str]:
        return self._linker.judge_packages() if self._paths[PYTHON] else (False, {}, "")

    def _link_python(self, exports: list[tuple[str, str]]) -> tuple[Linked, dict[str, Role]]:
        if not self._paths[PYTHON]:
            return Linked(), {}
        linker = self._linker
        self._progress("Linking python", 0, 0)
        linked, state = linker.link(exports)
        self._steps.save("Python's partitions", state)
        del self._linker
        return linked, self._roles([PYTHON])

    @cached_property
    def _digest(self) -> str:
        """Of the facts themselves, so an edit that changes no code and moves none leaves it as it is."""
        content = hashlib.sha256(self._packed or b"")
        for rows in (*self._linked.rows, *self._linked.surveys.values()):
            content.update(rows)
        # A report leaves out the dead code of nested repositories, which the list of files does not show.
        one_in_each_folder = {path.rpartition("/")[0]: path for path in self._sources.keys}
        nested = list(filter(self.project.is_in_submodule, one_in_each_folder.values()))
        return digest(content.digest(), self._inputs, nested)

    def remembered(self, name: str, job: Callable[[], T]) -> T:
        """What a job gave when it last saw the same facts, and the same content in the files that it read."""
        return self._steps.reuse(name, self._digest, job)

    def facts(self) -> Facts:
        facts: Facts = pickle.loads(self._packed) if self._packed else Facts()
        if self._linked.has_files:
            assemble(self._linked, facts)
        return facts

    def analysis(self, strict: bool = True) -> Analysis:
        facts = self.facts()
        if strict:
            require_matches(self.project, facts)
            require_roots(self.project, facts)
        self._progress("Solving", 0, 0)
        return Analysis(self.project, facts, Solution(facts))


def _tree_digest(project: Project) -> str:
    """What linking can depend on besides the contents of the tree's files."""
    # A package takes its name from the folders above it, and its scripts from the metadata beside it.
    root = project.root.resolve()
    packages = [folder.name for folder in (root, *root.parents) if (folder / "__init__.py").is_file()]
    metadata = []
    for file in project.metadata_beside():
        with suppress(OSError):
            metadata.append(file.read_bytes())
    # These differ under `--since` and when a setting moves, and linking reads neither.
    config = replace(project.config, earlier_entry=(), origins={})
    return digest(root.name, packages, metadata, config, project.files, project.ci_files())


def require_matches(project: Project, facts: Facts) -> None:
    config = project.config
    for key, specs, wanted in (
        ("entry", config.entry, "file or function"),
        ("entry-decorators", config.entry_decorators, "decorator"),
        ("entry-bases", config.entry_bases, "base class"),
        ("guards", config.guards, "call"),
    ):
        for spec in specs:
            if spec not in facts.matched:
                where = config.origin(key, spec)
                raise UsageError(f"{where} {spec!r} matches no {wanted}{_first_skipped(project)}")


def require_roots(project: Project, facts: Facts) -> None:
    if not any(root.role is Role.PRODUCTION for root in facts.roots):
        advice = "name one with --entry" + ("" if project.library else ", or pass --library")
        raise CannotCheck(f"no roots under {_shown(project.root)}: {advice}{_first_skipped(project)}")


def _shown(root: Path) -> str:
    return "this folder" if root == Path() else str(root)


def _first_skipped(project: Project) -> str:
    if not project.skipped:
        return ""
    path, cause = project.skipped[0]
    return f" ({len(project.skipped)} skipped, first {path}: {cause})"
