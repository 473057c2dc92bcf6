"""Checks that anchors resolve to real definitions, and links to real files."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from livepath_audit.analysis.model import Finding
from livepath_audit.check.part import Context, Outcome, finding, malformed
from livepath_audit.project.git import Repository, Revision
from livepath_audit.records.anchors import Anchor, anchors_in_source
from livepath_audit.records.library import is_markdown
from livepath_audit.records.pins import pinned_commit
from livepath_audit.records.resolver import Resolution, Resolver

# Whether an anchor means this project's code: it must ("ours"), probably does ("record") or may ("prose").
Ownership = Literal["ours", "record", "prose"]


class AnchorResult(NamedTuple):
    kind: Literal["good", "bad", "foreign", "unreadable"]
    problem: str = ""


class AnchorChecker:
    """Decides which project and revision an anchor means, and resolves it there."""

    def __init__(self, context: Context) -> None:
        self._context, self._resolver = context, context.library.resolver
        self._upstream_paths = context.project.config.upstream_paths
        self._revisions: dict[tuple[Repository, str], Resolver | None] = {}

    def check(self, anchor: Anchor, ownership: Ownership) -> AnchorResult:
        if (
            anchor.pin
            and (pinned := self._resolver_at(self._context.repository, anchor.pin))
            and pinned.candidates(anchor)
        ):
            return _to_result(pinned.resolve(anchor), f" at {anchor.pin}")
        if not anchor.is_link and (
            anchor.pin or anchor.upstream or self._context.library.is_upstream_path(anchor.file)
        ):
            return self._check_upstream(anchor)
        resolution = self._resolver.resolve(anchor)
        if ownership == "prose" and resolution.path != anchor.file:
            return AnchorResult("foreign")
        if resolution.state != "no-file":
            return _to_result(resolution)
        on_disk = self._context.project.root / anchor.file
        if ".." not in anchor.file and os.path.exists(on_disk):  # A folder, or a hidden or excluded file.
            return _to_result(self._resolver.resolve_in(anchor, anchor.file))
        moved = [
            p
            for p in self._resolver.namesakes(anchor.file)
            if self._resolver.resolve_in(anchor, p).definitions
        ]
        upstream = self._check_upstream(anchor)
        is_ours = moved or self._looks_like_ours(anchor.file)
        if ownership == "ours" or anchor.is_link or (is_ours and upstream.kind != "good"):
            return AnchorResult(
                "bad", resolution.problem + (f"; did it move to {moved[0]}?" if moved else "")
            )
        return upstream

    def _check_upstream(self, anchor: Anchor) -> AnchorResult:
        upstream = self._context.upstream
        resolver = self._resolver_at(upstream, anchor.pin or self._upstream_pin or "HEAD")
        if resolver is None:
            return AnchorResult("foreign")
        resolution = resolver.resolve(anchor)
        # A project may follow several upstreams, and this checkout is only one of them.
        top = anchor.file.partition("/")[0] + "/"
        if resolution.state == "no-file" and not any(path.startswith(top) for path in resolver.files):
            return AnchorResult("foreign")
        return _to_result(resolution, " upstream")

    @cached_property
    def _upstream_pin(self) -> str | None:
        upstream = self._context.upstream
        return pinned_commit(self._context.pins, upstream) if upstream else None

    def _resolver_at(self, repository: Repository | None, revision: str) -> Resolver | None:
        if repository and (repository, revision) not in self._revisions:
            commit = repository.commit_id(revision)
            self._revisions[repository, revision] = Resolver(Revision(repository, commit)) if commit else None
        return self._revisions[repository, revision] if repository else None

    @cached_property
    def follows_upstream(self) -> bool:
        """Whether the records cite another project, and no setting says which paths belong to it."""
        pins = self._context.pins
        declared = pins.oracles or pins.parity or self._context.matrices.has_upstream_column
        return bool(declared) and not self._upstream_paths

    def _looks_like_ours(self, missing: str) -> bool:
        """Whether a path that does not exist resembles this project's paths, and so is likely stale."""
        folder, suffix = posixpath.dirname(missing), posixpath.splitext(missing)[1]
        if self.follows_upstream:
            return bool(folder) and (folder, suffix) in self._folder_suffixes
        return bool(self._upstream_paths) or not folder or folder.partition("/")[0] in self._folder_names

    @cached_property
    def _folder_suffixes(self) -> set[tuple[str, str]]:
        return {
            (posixpath.dirname(path), posixpath.splitext(path)[1]) for path in self._context.project.files
        }

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for folder, _ in self._folder_suffixes for name in folder.split("/")}


def _to_result(resolution: Resolution, where: str = "") -> AnchorResult:
    if resolution.state == "resolved":
        return AnchorResult("good")
    problem = resolution.problem + (f" (checked{where})" if where else "")
    return AnchorResult("unreadable" if resolution.state == "unreadable" else "bad", problem)


def stale(anchor: Anchor, problem: str) -> Finding:
    rule = "broken-link" if anchor.is_link and anchor.is_file else "stale-anchor"
    return finding(rule, anchor.source, anchor.line, f"`{anchor.text}` {problem}", anchor.text)


def check_anchors(context: Context) -> Outcome:
    checker, outcome, kinds = AnchorChecker(context), Outcome(0, "anchor"), Counter[str]()
    library = context.library
    # What a closed row names may since have been removed, and what an open one proposes may not exist yet.
    excused = {
        _place(a)
        for row in context.owed.rows
        for a in (row.anchors if row.state == "closed" else row.proposed)
    }
    # An anchor in an append-only file cannot be corrected, so it is not checked.
    logs = set(library.matching("append-only", context.project.config.append_only, may_be_gone=True))
    for anchor, ownership in citations(context):
        is_mention = anchor.is_file and (ownership == "prose" or not anchor.is_link)
        if is_mention or anchor.source in logs or _place(anchor) in excused:
            continue
        kind, problem = checker.check(anchor, ownership)
        kinds[kind] += ownership != "prose" or kind != "foreign"
        kinds["bare"] += kind == "good" and bool(anchor.lines) and not anchor.symbol
        if kind == "bad":
            outcome.findings.append(stale(anchor, problem))
    outcome.findings += malformed(each for path in library.records for each in library.unclosed_fences(path))
    outcome.checked = kinds["good"] + kinds["bad"]
    remarks = {
        "line anchors that name no symbol, so only their range was checked": kinds["bare"],
        "anchors into another project, which --upstream DIR would check": kinds["foreign"],
        "anchors into files that could not be read": kinds["unreadable"],
        "archived files left out": len(library.archives | logs),
    }
    outcome.notes = [f"{remark}: {number}" for remark, number in remarks.items() if number]
    if outcome.checked < (least := context.project.config.min_anchors):
        outcome.could_not_check.append(f"{outcome.checked} anchors were checked, and min-anchors is {least}")
    return outcome


def _place(anchor: Anchor) -> tuple[str, int, str]:
    return anchor.source, anchor.line, anchor.text


def _top_folder_and_suffix(path: str) -> tuple[str, str]:
    return path.partition("/")[0], posixpath.splitext(path)[1]


def citations(context: Context) -> Iterator[tuple[Anchor, Ownership]]:
    """Every anchor in the project's Markdown and records."""
    library = context.library
    kinds = {_top_folder_and_suffix(path) for path in context.project.files}
    # After the first anchor, a cell about our code often says what upstream code it is like.
    ours = {
        _place(each)
        for row in context.matrices.rows
        for cell in (row.code, row.tests)
        for each in cell
        if each is cell[0] or _top_folder_and_suffix(each.file) in kinds
    }
    for done, path in enumerate(library.records):
        context.progress("Checking anchors in", done, len(library.records))
        for anchor in (
            library.anchors(path) if is_markdown(path) else anchors_in_source(library.read(path), path)
        ):
            is_ours = _place(anchor) in ours and "/" in anchor.file
            yield anchor, "ours" if is_ours else "record"
    for path in library.prose:
        if library.sections(path, r"\.\w+(?:::|:\d|#L\d)"):
            yield from ((anchor, "prose") for anchor in library.anchors(path))
