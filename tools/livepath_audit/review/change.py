"""What differs between a commit and the working tree, file by file and function by function."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from livepath_audit.analysis.indexing import Progress
from livepath_audit.analysis.model import VERDICTS, Report, Skipped, SymbolEntry
from livepath_audit.analysis.program import Program
from livepath_audit.analysis.since import cancel
from livepath_audit.analysis.store import Cache
from livepath_audit.errors import SourceError
from livepath_audit.mutation.gates import GATES_FOLDER
from livepath_audit.project.git import Repository
from livepath_audit.project.manifests import is_manifest
from livepath_audit.project.roles import Role, is_foreign, vendor_folder
from livepath_audit.project.tree import Project
from livepath_audit.records.reports import Baseline, Reporter, baseline_at
from livepath_audit.review.index import Index, read_source
from livepath_audit.review.model import Detector, Hit, hit_at
from livepath_audit.review.pairing import Pair, pair_up
from livepath_audit.review.shapes import skeleton
from livepath_audit.syntax.comments import find_comments
from livepath_audit.syntax.model import ParsedFile, TextFile
from livepath_audit.syntax.registry import Language, language_of, open_file
from livepath_audit.syntax.tree import Function, Node, Source
from livepath_audit.syntax.waivers import MAY_WAIVE


@dataclass(eq=False)
class File:
    """A changed file, at the base and now. A version is None if the file does not exist there."""

    path: str
    before: TextFile | None
    after: TextFile | None
    # Set for source files that could be parsed on both sides.
    old: Source | None = None
    new: Source | None = None

    @property
    def old_text(self) -> str:
        return self.before.text if self.before else ""

    @property
    def new_text(self) -> str:
        return self.after.text if self.after else ""

    @cached_property
    def is_cosmetic(self) -> bool:
        """Whether this is a source file of which only the layout or the comments changed."""
        old, new = self.before, self.after
        if not (self.old and self.new and isinstance(old, ParsedFile) and isinstance(new, ParsedFile)):
            return False
        return old.body_hash() == new.body_hash()

    def newly_waived(self) -> Iterator[Function]:
        """The functions that gained a waiver comment."""
        if self.old and self.new and MAY_WAIVE.search(self.new.text):
            known = Counter(each.text for each in find_comments(self.old.text, self.path))
            comments = find_comments(self.new.text, self.path)
            gained = Counter(each.text for each in comments) - known
            for comment in comments:
                if comment.text in gained and MAY_WAIVE.search(comment.text):
                    yield self.new.function_at(comment.last + comment.stands_alone)


class Change:
    """The changed files and functions, and what the rules need in order to look beyond them."""

    def __init__(
        self,
        project: Project,
        repository: Repository,
        base: str,
        cache: Cache,
        progress: Progress,
        solve: Callable[[], Report] | None = None,
    ) -> None:
        """`solve` gives the working tree's reachability report, if the caller has begun one."""
        self.project, self.repository, self.base = project, repository, base
        self.cache, self.progress, self._solve = cache, progress, solve
        self.skipped: list[Skipped] = []
        # Changed files that the project's listing leaves out.
        self.unlisted: list[str] = []
        is_excluded = project.config.matcher("exclude", *project.config.exclude)
        paths = [path for path in repository.touched(base) if not is_excluded(path)]
        self._at_base, self._listed = repository.files(base), set(project.files)
        self.files = [file for path in paths if (file := self._read(path))]
        self._parse()
        before = [function for file in self.files if file.old for function in file.old.functions]
        after = [function for file in self.files if file.new for function in file.new.functions]
        self.pairs, self.removed = pair_up(before, after)
        waived = {function for file in self.files for function in file.newly_waived()}
        for pair in self.pairs:
            pair.gains_waiver = pair.new in waived
        self.edited: list[Pair] = [pair for pair in self.pairs if pair.is_edited]

    def touches(self, language: Language) -> bool:
        return any(language_of(file.path) is language for file in self.files)

    def _read(self, path: str) -> File | None:
        on_disk = self.project.root / path
        exists = os.path.isfile(on_disk) and not on_disk.is_symlink()
        # The project leaves out environments and build trees, and also hidden folders, where CI steps live.
        if exists and path not in self._listed and (language_of(path) or not path.startswith(".")):
            self.unlisted.append(path)
            return None
        try:
            after = self.project.read_bytes(path) if exists else None
            before = self.repository.blob(self._at_base[path]) if path in self._at_base else None
            if before is None and path in self._at_base:
                raise SourceError(f"it cannot be read at {self.base[:12]}")
        except SourceError as error:
            self.skipped.append(Skipped(path, str(error)))
            return None
        old, new = (None if data is None else open_file(path, data) for data in (before, after))
        return None if before == after else File(path, old, new)

    def _parse(self) -> None:
        sources = [file for file in self.files if language_of(file.path)]
        for done, file in enumerate(sources):
            self.progress("Comparing", done, len(sources))
            in_tests = self.project.role(file.path) is Role.TEST
            try:
                file.new = read_source(file.after, in_tests) if file.after else None
            except SourceError as error:
                self.skipped.append(Skipped(file.path, str(error)))
                continue
            with suppress(SourceError):  # If the change repairs the file, all of it is new.
                file.old = read_source(file.before, in_tests) if file.before else None

    @cached_property
    def reviewed(self) -> list[Pair]:
        """The added and edited functions that the rules examine."""
        return [pair for pair in self.edited if self.is_own(pair.new.file.path)]

    def is_own(self, path: str) -> bool:
        return path not in self._foreign

    @cached_property
    def _foreign(self) -> set[str]:
        """A change cannot exempt itself, so a mark or a vendor's folder counts only if the base had it."""
        folders = set(map(vendor_folder, self._at_base)) - {""}
        return {
            file.path
            for file in self.files
            if is_foreign(file.path, file.new_text or file.old_text)
            and (
                vendor_folder(file.path) in folders or (file.before and is_foreign(file.path, file.old_text))
            )
        }

    @cached_property
    def may_rewire(self) -> bool:
        """Whether it can change a verdict. If not, the rules do without the call graph."""
        for file in self.files:
            is_setup = is_manifest(file.path) and not file.path.startswith(GATES_FOLDER)
            is_read = bool(file.old or file.new) or is_setup
            if is_read and not file.is_cosmetic and self.project.role(file.path) is not Role.TEST:
                return True
        return False

    @cached_property
    def report(self) -> Report:
        """The working tree's reachability report."""
        if self._solve:
            return self._solve()
        # Linking adds to the project's skipped files, so it gets a copy.
        program = Program(
            replace(self.project, skipped=list(self.project.skipped)), self.cache, self.progress
        )
        return program.remembered(
            "report", lambda: Reporter(program.analysis(), self.cache, self.progress).whole()
        )

    def symbol(self, function: Function) -> SymbolEntry | None:
        """The verdict of a function of the working tree."""
        own = self._symbols.get(function.file.path, ())
        return next((each for each in own if function.first <= each.line <= function.last), None)

    def is_live(self, function: Function) -> bool:
        """Whether a user can reach it. A file's own code counts unless all its functions are dead."""
        if function is function.file.module:
            own = self._symbols.get(function.file.path, [])
            is_shipped = self.project.role(function.file.path) is Role.PRODUCTION
            return is_shipped and (not own or any(each.verdict in VERDICTS[:2] for each in own))
        return (symbol := self.symbol(function)) is not None and symbol.verdict in VERDICTS[:2]

    @cached_property
    def _symbols(self) -> dict[str, list[SymbolEntry]]:
        by_path = defaultdict(list)
        for symbol in self.report.symbols:
            by_path[symbol.path].append(symbol)
        return by_path

    @cached_property
    def baseline(self) -> Baseline:
        return baseline_at(self.project, self.cache, self.progress, self.base)

    @cached_property
    def index(self) -> Index:
        sources = {file.path: file.new for file in self.files if file.new}
        return Index(self.project, self.cache, self.progress, sources)


def introduced(change: Change, detect: Detector) -> list[Hit]:
    """Runs a detector on both versions of each edited function, and marks the hits that are new."""
    hits: dict[Node, Hit] = {}
    now: list[tuple[int, Node]] = []
    before = [(-1, node) for function in change.removed for node, _, _ in detect(function)]
    for number, pair in enumerate(change.reviewed):
        for node, problem, repair in detect(pair.new):
            hits[node] = hit_at(pair.new, node, problem, repair)
            now += [] if pair.is_only_renamed else [(number, node)]
        if pair.old and not pair.is_only_renamed:
            before += [(number, node) for node, _, _ in detect(pair.old)]
    now, _ = cancel(now, before, lambda e: (e[0], e[1].key), lambda e: e[0], lambda e: skeleton(e[1]))
    new = {node for _, node in now}
    for node, hit in hits.items():
        hit.is_new = node in new
    return list(hits.values())
