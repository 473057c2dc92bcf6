"""`audit history`: finds the commits in which a function's verdict changed."""

import gc
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from livepath_audit.analysis.facts import Node, Stage
from livepath_audit.analysis.why import find_nodes
from livepath_audit.check.part import Context
from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.project.git import UNSHALLOW, Commit, Repository
from livepath_audit.project.manifests import is_manifest
from livepath_audit.project.tree import open_project
from livepath_audit.syntax.names import ends_with, last_part, name_parts, split_file
from livepath_audit.syntax.registry import language_of


@dataclass(slots=True, frozen=True)
class VerdictState:
    # One of the four verdicts, or absent.
    verdict: str
    certainty: str = "exact"
    requires: tuple[str, ...] = ()


@dataclass(slots=True)
class VerdictChange:
    """A commit that changed the verdict. The field names are the JSON keys."""

    commit: str
    date: str
    author: str
    subject: str
    # None for the oldest commit read, when there are older ones.
    before: str | None
    verdict: str
    certainty: str
    requires: list[str]


@dataclass(slots=True)
class History:
    symbol: str
    commits_read: int = 0
    changes: list[VerdictChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verdict_history(context: Context, repository: Repository, symbol: str, max_commits: int) -> History:
    """Analyses each commit that changes the source, newest first.

    It follows first parents, so work that was merged in shows at its merge.
    """
    head = repository.commit_id("HEAD")
    if head is None:
        raise CannotCheck("this repository has no commit yet")
    history = History(symbol)
    states: list[tuple[Commit, VerdictState]] = []
    is_complete = not repository.is_shallow
    with tempfile.TemporaryDirectory(prefix="audit-history-") as scratch:
        # A package takes its name from its folder.
        walker = _HistoryWalker(
            context, repository, Path(scratch, context.project.root.resolve().name), symbol
        )
        for commit in repository.first_parent_history(head):
            if not walker.move_to(commit.id) and states:
                # The source did not change, so the last verdict dates from this older commit.
                states[-1] = (commit, states[-1][1])
            elif history.commits_read == max_commits:
                history.notes.append(
                    f"Only the last {max_commits} versions of the source were read; see --max-commits."
                )
                is_complete = False
                break
            else:
                context.progress("Reading commits", history.commits_read, 0)
                history.commits_read += 1
                try:
                    states.append((commit, walker.verdict()))
                except CannotCheck as error:
                    history.notes.append(f"{commit.id[:12]} was passed over: {error}")
                    walker.forget()
            if commit.id == context.since:
                is_complete = not commit.parents and is_complete
                break
    if repository.is_shallow:
        history.notes.append(f"This clone is shallow; {UNSHALLOW}.")
    if walker.name is None:
        kind = CannotCheck if repository.is_shallow or not states else UsageError
        raise kind(
            " ".join([f"no function is named {symbol!r} in the commits that were read.", *history.notes])
        )
    history.symbol, history.changes = walker.name, list(_changes(states[::-1], is_complete))
    return history


def _changes(states: list[tuple[Commit, VerdictState]], is_complete: bool) -> Iterator[VerdictChange]:
    before = VerdictState("absent") if is_complete else None
    for commit, now in states:
        if before is None or (now.verdict, now.requires) != (before.verdict, before.requires):
            about = commit.date, commit.author, commit.subject
            yield VerdictChange(
                commit.id,
                *about,
                before.verdict if before else None,
                now.verdict,
                now.certainty,
                list(now.requires),
            )
        before = now


class _HistoryWalker:
    """Keeps a scratch folder in step with one commit after another, newest first."""

    def __init__(self, context: Context, repository: Repository, folder: Path, symbol: str) -> None:
        self._context, self._repository, self._folder = context, repository, folder
        file, self._wanted = split_file(symbol)
        self._file = file and os.path.normpath(file.replace("\\", "/"))
        self._blobs: dict[str, str] = {}
        self._mentions: set[str] = set()
        self._is_known = False
        # The function's full name in the newest commit that has it, and where it was last seen.
        self.name: str | None = None
        self._last: Node | None = None
        self._stage, self._unread = Stage.UNREACHED, set[str]()
        # The other functions of the newest commit. None of them is this one before a move.
        self._namesakes: set[str] = set()
        folder.mkdir(exist_ok=True)

    def move_to(self, commit: str) -> bool:
        """Writes a commit's source into the folder. Returns whether it differs from what was there."""
        files = self._repository.files(commit).items()
        blobs = {p: blob for p, blob in files if language_of(p) or is_manifest(p)}
        changed = sorted(
            {path for path, _ in blobs.items() ^ self._blobs.items()}, key=lambda path: path in blobs
        )
        word = re.split(r"\W|(?<=operator)", last_part(self._wanted).lstrip("~"))[0].encode()
        for path in changed:
            file = self._folder / path
            data = self._repository.read(commit, path) if path in blobs else None
            self._mentions.discard(path)
            if data is None:
                file.unlink(missing_ok=True)
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            if word in data.replace(b"\0", b""):
                self._mentions.add(path)
        self._blobs, was_known, self._is_known = blobs, self._is_known, True
        return bool(changed) or not was_known

    def forget(self) -> None:
        """Makes the next commit count as changed, because this one could not be analysed."""
        self._is_known = False

    def verdict(self) -> VerdictState:
        """The function's verdict in the commit that the folder holds."""
        if not self._mentions:
            return VerdictState("absent")
        project = open_project(self._folder, self._context.project.config, strict=False, is_export=True)
        gc.collect()  # Collection is off during a run, and each commit leaves a whole graph behind.
        try:
            analysis = Context(project, self._context.cache, lambda *_: None, is_earlier=True).analysis
        except CannotCheck as error:
            raise CannotCheck(str(error).replace(str(self._folder), "this folder")) from error
        unread = {path: f"{path}: {cause}" for path, cause in project.skipped}
        if hidden := unread.keys() & self._mentions:
            raise CannotCheck(unread[min(hidden)])
        found = self._find(analysis.symbols)
        if not found:
            return VerdictState("absent")
        node = min(found, key=analysis.stage)
        # A file that only this version cannot read may hold the missing hop.
        if self._last and analysis.stage(node) > self._stage and (hidden := unread.keys() - self._unread):
            raise CannotCheck(unread[min(hidden)])
        self._last, self._stage, self._unread = node, analysis.stage(node), set(unread)
        self.name = self.name or node.name
        verdict, certainty, requires = analysis.judge(node, analysis.label(node))
        return VerdictState(verdict, certainty, tuple(requires))

    def _find(self, functions: list[Node]) -> list[Node]:
        """The function and its overloads, followed through a move to another file."""
        if self._last is None:
            found = find_nodes((node for node in functions if self._file in ("", node.path)), self._wanted)
            self._namesakes = {node.name for node in functions} - {node.name for node in found}
            return found
        if same := [node for node in functions if node.name == self._last.name]:
            return same
        parts, module = name_parts(self._last.name), Path(self._last.path).stem
        in_file = parts[max((at + 1 for at, part in enumerate(parts[:-1]) if part == module), default=0) :]
        moved = [
            node
            for node in functions
            if ends_with(name_parts(node.name), in_file) and node.name not in self._namesakes
        ]
        return moved if len({node.name for node in moved}) == 1 else []
