"""Narrowing a report to what a change added or made worse."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from livepath_audit.analysis.model import Finding, GuardEntry, Report
from livepath_audit.errors import UsageError
from livepath_audit.project.config import Config
from livepath_audit.project.tree import Project, open_project

Item = TypeVar("Item", Finding, GuardEntry)


def _git(root: Path, failure: str, *arguments: str, stdin: bytes = b"") -> bytes:
    # A partial clone would otherwise fetch missing files from its remote.
    environment = {**os.environ, "GIT_NO_LAZY_FETCH": "1"}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=root, input=stdin, capture_output=True, env=environment
        )
    except FileNotFoundError as error:
        raise UsageError("--since needs git, which is not installed") from error
    if done.returncode:
        raise UsageError(f"--since: {failure}")
    return done.stdout


def merge_base(root: Path, revision: str) -> str:
    _git(root, f"{root.resolve()} is not in a git checkout", "rev-parse", "--git-dir")
    verify = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    commit = _git(root, f"{revision!r} is not a revision", *verify).decode().strip()
    unrelated = f"{revision!r} shares no history with HEAD (is the clone shallow?)"
    return _git(root, unrelated, "merge-base", commit, "HEAD").decode().strip()


@contextmanager
def project_at(root: Path, config: Config, commit: str) -> Iterator[Project]:
    """A scratch copy of the tree at a commit, where today's patterns may not match yet."""
    with tempfile.TemporaryDirectory(prefix="audit-since-") as scratch:
        folder = Path(scratch, root.resolve().name)  # A package takes its name from its folder.
        folder.mkdir(exist_ok=True)
        _export(root, commit, folder, config.max_file_bytes)
        yield open_project(folder, config, strict=False)


def _export(root: Path, commit: str, into: Path, most_bytes: int) -> None:
    """Write the files under `root` as they were at a commit. The index and the tree are not touched."""
    failure = f"the files of {commit[:12]} cannot be read"
    blobs = []
    for row in _git(root, failure, "ls-tree", "-r", "-l", "-z", commit).split(b"\0")[:-1]:
        details, _, name = row.partition(b"\t")
        mode, _, blob, size = details.split()
        if (
            mode.startswith(b"100")
            and size.isdigit()
            and int(size) <= most_bytes
            and b".." not in name.split(b"/")
        ):
            blobs.append((blob, os.fsdecode(name), int(size)))
    data = _git(root, failure, "cat-file", "--batch", stdin=b"".join(blob + b"\n" for blob, _, _ in blobs))
    end = 0
    for _, path, length in blobs:
        start = data.index(b"\n", end) + 1
        end = start + length + 1
        (into / path).parent.mkdir(parents=True, exist_ok=True)
        (into / path).write_bytes(data[start : end - 1])


def keep_changes(report: Report, before: Report) -> None:
    """Drop the guards and findings that were there before. Lines shift and files move, so neither counts."""
    report.guards = _new(report.guards, before.guards, lambda g: (g.kind, g.text, g.verdict))
    report.findings = _new(report.findings, before.findings, lambda f: (f.rule, _gist(f)))


def _gist(finding: Finding) -> tuple[str, ...]:
    return tuple(re.split(r"\.|::", quoted)[-1] for quoted in re.findall(r"`(.*?)`", finding.message))


def _new(now: list[Item], before: list[Item], gist: Callable[[Item], Hashable]) -> list[Item]:
    def in_place(item: Item) -> Hashable:
        return item.path, item.symbol, gist(item)

    def anywhere(item: Item) -> Hashable:
        return re.split(r"\.|::", item.symbol)[-1], gist(item)

    for key in (in_place, anywhere):
        now, before = without(now, before, key), without(before, now, key)
    return now


def without(items: list[Item], others: list[Item], key: Callable[[Item], Hashable]) -> list[Item]:
    spare, kept = Counter(map(key, others)), []
    for item in items:
        spare[key(item)] -= 1
        if spare[key(item)] < 0:
            kept.append(item)
    return kept
