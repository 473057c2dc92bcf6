"""`audit sync`: what an upstream project has done, since our pin, to the code that our records cite."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from livepath_audit.check.matrices import spec_paths
from livepath_audit.check.part import Context
from livepath_audit.errors import CannotCheck, SourceError, UsageError
from livepath_audit.mutation.gates import Gate
from livepath_audit.project.git import UNSHALLOW, Commit, Repository, Revision
from livepath_audit.project.roles import Role
from livepath_audit.records.anchors import Anchor, anchors_in_source
from livepath_audit.records.changes import CommitEffect, CommitStatus, classify_effects, effect_of
from livepath_audit.records.library import is_markdown, row_of
from livepath_audit.records.pins import pinned_commit
from livepath_audit.records.resolver import Resolver
from livepath_audit.syntax.comments import normalize
from livepath_audit.syntax.model import ParsedFile, TextFile
from livepath_audit.syntax.registry import language_of, open_file

_PORTED = re.compile(r"(?i)\bported from:?\s+`?([\w./:-]+\w)")


@dataclass(slots=True)
class SymbolChange:
    """A cited symbol, or a whole file if `symbol` is empty. The field names are the JSON keys."""

    path: str
    symbol: str
    # changed, added, removed or unchanged, between the pin and the target.
    net: str = "unchanged"
    diff: str = ""
    # Its file at the target, if that is another one.
    moved_to: str | None = None
    commits: list[str] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    cited_at: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.path}::{self.symbol}" if self.symbol else self.path


@dataclass(slots=True)
class SyncCommit:
    commit: str
    subject: str
    status: CommitStatus
    symbols: list[str]
    undone_by: list[str]
    narrowed_by: list[str]
    undoes: list[str]
    rows: list[str]
    tests: list[str]


@dataclass(slots=True)
class Sync:
    pin: str
    target: str
    commits_since_pin: int
    commits: list[SyncCommit]
    symbols: list[SymbolChange]
    notes: list[str]


def upstream_changes(context: Context, target: str, pin: str | None) -> Sync:
    upstream = context.upstream
    assert upstream is not None
    end = upstream.require(target, "--target")
    citations = list(_citations(context))
    start = upstream.require(pin, "--pin") if pin else _recorded_pin(context, upstream, citations)
    ancestor = upstream.common_ancestor(start, end)
    if start != end and ancestor == end:
        raise UsageError(f"--target {target} is older than the pin {start[:12]}")
    if not ancestor:
        advice = f"; {UNSHALLOW}" if upstream.is_shallow else ""
        raise CannotCheck(f"the pin {start[:12]} and {target} share no history in this clone{advice}")
    reader = _UpstreamReader(upstream, start, end)
    symbols = reader.cited_symbols(context, citations)
    if not symbols:
        raise CannotCheck(f"no record cites code that the upstream has at {start[:12]}")
    touched: dict[str, list[tuple[SymbolChange, CommitEffect]]] = defaultdict(list)
    files = {path: done for done, path in enumerate(sorted({symbol.path for symbol in symbols}))}
    for symbol in symbols:
        context.progress("Following upstream in", files[symbol.path], len(files))
        for each in reader.follow(symbol):
            touched[each.commit].append((symbol, each))
    everything = upstream.log(start, end)
    commits = [_summary(commit, touched[commit.id]) for commit in everything if commit.id in touched]
    return Sync(start, end, len(everything), commits, symbols, sorted(reader.notes))


@dataclass(slots=True)
class _Citation:
    anchor: Anchor
    rows: list[str]
    # The other anchors of the same row or spec, among them our code and tests.
    beside: list[Anchor]


def _citations(context: Context) -> Iterator[_Citation]:
    library, listed = context.library, set()
    by_spec = defaultdict(list)
    for row in context.matrices.rows:
        listed.add((row.path, row.line))
        yield from (_Citation(each, [row.id], row.code + row.tests) for each in row.anchors)
        for path in spec_paths(context, row):
            by_spec[path].append(row)
    for path in filter(is_markdown, library.records):
        anchors = [each for each in library.anchors(path) if (path, each.line) not in listed]
        is_spec = path in library.specs
        rows = [row.id for row in by_spec[path]] or [row_of(path)] * is_spec
        beside = anchors * is_spec + [each for row in by_spec[path] for each in row.code + row.tests]
        yield from (_Citation(each, rows, beside) for each in anchors if each.upstream or not each.is_file)
    for path in filter(language_of, context.project.files):
        header = library.read(path)[:2000]
        for found in _PORTED.finditer(header):
            for each in anchors_in_source(f"`{found[1]}` :", path):
                cited = replace(each, upstream=True, line=header.count("\n", 0, found.start()) + 1)
                yield _Citation(cited, [], [Anchor(path, path, 1, path)])


def _tests_of(gate: Gate, context: Context) -> list[str]:
    words = {word for each in gate.mutations for word in re.findall(r"[\w./-]+", each.command)}
    return [
        path for path in words & context.library.resolver.files if context.project.role(path) is Role.TEST
    ]


def _recorded_pin(context: Context, upstream: Repository, citations: list[_Citation]) -> str:
    if commit := pinned_commit(context.pins, upstream):
        return commit
    written = sorted({each.anchor.pin for each in citations if each.anchor.pin})
    inline = sorted(set(filter(None, map(upstream.commit_id, written))))
    if len(inline) == 1:
        return inline[0]
    if not inline and (written or context.pins.oracles or context.pins.parity):
        advice = UNSHALLOW if upstream.is_shallow else "fetch it, or name another with --pin REV"
        raise CannotCheck(f"{upstream.folder} has none of the pinned revisions; {advice}")
    raise UsageError("the records give no single pin; add an oracle-pin block, or pass --pin REV")


def _summary(commit: Commit, effects: list[tuple[SymbolChange, CommitEffect]]) -> SyncCommit:
    """Combines what one commit did to each of the symbols that it touched."""
    statuses = {each.status for _, each in effects}
    order: tuple[CommitStatus, ...] = ("narrowed", "stands", "undone", "revert", "cosmetic")
    status = (
        "narrowed"
        if {"stands", "undone"} <= statuses
        else next(status for status in order if status in statuses)
    )
    related = (
        list(dict.fromkeys(other for _, each in effects for other in getattr(each, name)))
        for name in ("undone_by", "narrowed_by", "undoes")
    )
    undone_by, narrowed_by, undoes = related
    if status == "narrowed":
        undone_by, narrowed_by = [], list(dict.fromkeys(undone_by + narrowed_by))
    rows = sorted({row for symbol, _ in effects for row in symbol.rows})
    tests = sorted({test for symbol, _ in effects for test in symbol.tests})
    labels = [symbol.label for symbol, _ in effects]
    return SyncCommit(commit.id, commit.subject, status, labels, undone_by, narrowed_by, undoes, rows, tests)


class _UpstreamReader:
    """Reads cited symbols from the upstream's commits between the pin (`start`) and the target (`end`)."""

    def __init__(self, upstream: Repository, start: str, end: str) -> None:
        self._upstream, self._start, self._end = upstream, start, end
        self._resolvers: dict[str, Resolver] = {}
        self._renames = upstream.renames(start, end)
        # Of the file being followed: its commits, and each of its versions by content.
        self._paths, self._log = list[str](), list[Commit]()
        self._versions: dict[bytes, TextFile] = {}
        self.notes: set[str] = set()

    def cited_symbols(self, context: Context, citations: list[_Citation]) -> list[SymbolChange]:
        ours, found = context.library.resolver, dict[tuple[str, str], SymbolChange]()
        is_listed = context.library.is_upstream_path
        for citation in citations:
            anchor = citation.anchor
            is_foreign = anchor.upstream or anchor.pin or is_listed(anchor.file)
            if anchor.is_link or is_markdown(anchor.file) or (not is_foreign and ours.candidates(anchor)):
                continue
            for key in self._symbols_of(anchor):
                symbol = found.setdefault(key, SymbolChange(*key))
                symbol.rows += citation.rows
                symbol.cited_at.append(f"{anchor.source}:{anchor.line}")
                for other in citation.beside:
                    for path in [] if other.upstream or other.pin else ours.candidates(other)[:1]:
                        kind = symbol.tests if context.project.role(path) is Role.TEST else symbol.code
                        kind += [] if is_markdown(path) else [path]
        gate_tests = {gate.row.upper(): _tests_of(gate, context) for gate in context.gates}
        for symbol in found.values():
            symbol.tests += [path for row in set(symbol.rows) for path in gate_tests.get(row.upper(), ())]
            for names in (symbol.rows, symbol.code, symbol.tests, symbol.cited_at):
                names[:] = sorted(set(names))
        return [found[key] for key in sorted(found)]

    def _symbols_of(self, anchor: Anchor) -> list[tuple[str, str]]:
        """The (path, symbol) pairs that an anchor cites.

        Lines mean the definitions that were there at the pin, while a symbol may be newer than the pin.
        """
        own_pin = anchor.pin and self._upstream.commit_id(anchor.pin)
        for commit in (own_pin or self._start, *([self._end] if anchor.symbol and not anchor.loose else [])):
            if commit not in self._resolvers:
                self._resolvers[commit] = Resolver(Revision(self._upstream, commit))
            resolver = self._resolvers[commit]
            resolution = resolver.resolve(anchor)
            if resolution.state == "no-file":
                continue
            if len(resolver.candidates(anchor)) > 1 and not resolution.definitions:
                self.notes.add(f"{anchor.source}:{anchor.line}: `{anchor.text}` fits several upstream files")
                return []
            definitions = resolution.definitions
            if resolution.state == "resolved" and not definitions:
                try:
                    outline = resolver.outline(resolution.path)
                    definitions = [
                        each for first, last in anchor.lines for each in outline.around(first, last)
                    ]
                except SourceError:
                    definitions = []
            if definitions or resolution.state == "resolved":
                is_parsed = definitions and resolver.outline(resolution.path).is_parsed
                return (
                    [(resolution.path, each.name) for each in definitions]
                    if is_parsed
                    else [(resolution.path, "")]
                )
            if commit == self._end or not anchor.symbol:
                self.notes.add(f"{anchor.source}:{anchor.line}: `{anchor.text}` {resolution.problem}")
        return []

    def follow(self, symbol: SymbolChange) -> list[CommitEffect]:
        """Sets the symbol's net change, and returns the commits that touched it."""
        symbol.moved_to = self._new_file(symbol)
        paths = list(
            dict.fromkeys(filter(None, (symbol.path, self._renames.get(symbol.path), symbol.moved_to)))
        )
        if paths != self._paths:
            self._paths, self._versions = paths, {}
            self._log = self._upstream.log(self._start, self._end, *paths)
        effects = []
        for commit in self._log:
            after = self._source(commit.id, paths, symbol.symbol)
            before = [self._source(parent, paths, symbol.symbol) for parent in commit.parents] or [""]
            if after not in before:
                each = effect_of(
                    commit.id,
                    [normalize(text, symbol.path) for text in before],
                    normalize(after, symbol.path),
                )
                effects += [each] if len(before) == 1 or each.added or each.removed else []
        old, new = (self._source(commit, paths, symbol.symbol) for commit in (self._start, self._end))
        ends = normalize(old, symbol.path), normalize(new, symbol.path)
        classify_effects(effects, *ends)
        symbol.commits = [each.commit for each in effects]
        if ends[0] != ends[1]:
            symbol.net = "added" if not old else "changed" if new else "removed"
            diff = difflib.unified_diff(old.splitlines(), new.splitlines(), n=2, lineterm="")
            symbol.diff = "\n".join(list(diff)[2:])
        return effects

    def _new_file(self, symbol: SymbolChange) -> str | None:
        """A renamed file, or the one file that gained the definition which the cited file lost."""
        renamed, name = self._renames.get(symbol.path), symbol.symbol
        if not name or self._source(self._end, [renamed or symbol.path], name):
            return renamed
        same_kind = (each for each in self._changed if language_of(each) is language_of(symbol.path))
        tail = name.rpartition(".")[2].encode()
        files = [
            path
            for path in same_kind
            if tail in (self._upstream.read(self._end, path) or b"")
            and self._defines(self._end, path, name)
            and not self._defines(self._start, path, name)
        ]
        return files[0] if len(files) == 1 else renamed

    @cached_property
    def _changed(self) -> list[str]:
        before, after = self._upstream.files(self._start), self._upstream.files(self._end)
        return [path for path, blob in after.items() if blob != before.get(path)]

    def _defines(self, commit: str, path: str, name: str) -> bool:
        try:
            return bool(self._code_of(path, self._upstream.read(commit, path) or b"", name))
        except SourceError:
            return False

    def _source(self, commit: str, paths: list[str], name: str) -> str:
        """A symbol's text at a commit. Empty where it does not exist."""
        for path in paths:
            if (data := self._upstream.read(commit, path)) is None:
                continue
            try:
                code = self._code_of(path, data, name)
            except SourceError as error:
                self.notes.add(
                    f"{path} cannot be read at {commit[:12]}, so that commit is passed over: {error}"
                )
                parent = commit != self._start and self._upstream.commit_id(commit + "^")
                if commit == self._end or not parent:
                    raise CannotCheck(
                        f"upstream's {path} cannot be read at {commit[:12]}: {error}"
                    ) from error
                return self._source(parent, paths, name)
            if code or not name:
                return code
        return ""

    def _code_of(self, path: str, data: bytes, name: str) -> str:
        """The lines that define exactly this name in one version of a file, or all the file for no name."""
        if data not in self._versions:
            self._versions[data] = open_file(path, data)
        file = self._versions[data]
        if not (name and isinstance(file, ParsedFile)):
            return "" if name else file.text
        spans = [each.span for each in file.definitions if each.name == name]
        return "\n".join(line for span in spans for line in file.lines[span.line - 1 : span.end_line])
