"""Writes a draft over the user's files, each in one rename, and only if they are as they were read."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from livepath_audit.errors import CannotCheck
from livepath_audit.fix.draft import WORD, Draft, Originals
from livepath_audit.mutation.edits.files import read
from livepath_audit.mutation.model import Edit
from livepath_audit.project.git import checkout_of
from livepath_audit.project.roles import Role
from livepath_audit.syntax.registry import language_of


def write(draft: Draft, removed: Iterable[str]) -> None:
    """`removed` has the names of what the draft removes."""
    project = draft.originals.project
    root = project.root.resolve()
    # Tests go first and deletions last, so that an interrupted run is likely to leave a tree that works.
    edits = sorted(draft.edits(), key=lambda e: (project.role(e.path) is not Role.TEST, e.after is None))
    staged: dict[Edit, Path] = {}
    written: list[Edit] = []
    try:
        for edit in (each for each in edits if each.after is not None):
            staged[edit] = _stage(root / edit.path, edit.after or b"")
        _require_unchanged(draft, root, removed)
        modes = {edit: (root / edit.path).stat().st_mode for edit in edits}
        with _uninterrupted():
            for edit in edits:
                if edit in staged:
                    os.replace(staged[edit], root / edit.path)
                else:
                    (root / edit.path).unlink()
                written.append(edit)
    except OSError as error:
        for edit in written:
            replace_file(root / edit.path, edit.before or b"")
            (root / edit.path).chmod(modes[edit])
        raise CannotCheck(f"nothing was changed, because a file could not be written: {error}") from error
    finally:
        for file in staged.values():
            file.unlink(missing_ok=True)


def _require_unchanged(draft: Draft, root: Path, removed: Iterable[str]) -> None:
    """Any source file may have gained a call, and any other file a name. Either stops the whole fix."""
    originals, now = draft.originals, Originals(draft.originals.project)
    names = {word for name in removed for word in WORD.findall(name)[-1:]}
    changed = [path for path in set(now.paths) ^ set(originals.paths) if language_of(path)]
    changed += [
        path
        for path in now.paths
        if names and not language_of(path)
        for name in names & now.words_in(path)
        if path not in originals.paths_by_word.get(name, ())
    ]
    changed += [
        path
        for path, data in originals.contents.items()
        if (language_of(path) or path in draft.edited) and read(root, path) != data
    ]
    if changed:
        raise CannotCheck(
            f"nothing was written, because {min(changed)} has changed since the analysis; run again"
        )


def replace_file(target: Path, data: bytes) -> None:
    os.replace(_stage(target, data), target)


def _stage(target: Path, data: bytes) -> Path:
    """A complete copy of the new content, from which one rename puts it in place."""
    with tempfile.NamedTemporaryFile(prefix=".audit-fix-", dir=_staging_folder(target), delete=False) as file:
        try:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        except OSError:
            os.unlink(file.name)
            raise
    with suppress(FileNotFoundError, PermissionError):
        shutil.copymode(target, file.name)
        os.chown(file.name, target.stat().st_uid, target.stat().st_gid)
    return Path(file.name)


def _staging_folder(target: Path) -> Path:
    """Out of the user's sight if a rename works from there, so that a killed run leaves nothing behind."""
    for folder in (checkout_of(target.parent) / ".git", Path(tempfile.gettempdir())):
        if folder.is_dir() and os.access(folder, os.W_OK) and _mount_of(folder) == _mount_of(target.parent):
            return folder
    return target.parent


def _mount_of(folder: Path) -> tuple[int, str]:
    """Two mounts of one device are told apart where the system says so."""
    mounts = ["/"]
    with suppress(OSError):
        mounts = [row.split()[4] for row in Path("/proc/self/mountinfo").read_text().splitlines()]
    return folder.stat().st_dev, max(filter(folder.resolve().is_relative_to, mounts), key=len, default="/")


@contextmanager
def _uninterrupted() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
