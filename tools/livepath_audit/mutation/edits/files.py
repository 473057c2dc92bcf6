"""Mutations that need no parser: replacing text, reverting a file, and applying a patch."""

import os
import re
import tempfile
from pathlib import Path

from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits.source import Source
from livepath_audit.mutation.model import Edit, Mutant, Patch, Replace, Revert
from livepath_audit.project.git import GitError, Repository, apply_patch, patched_paths
from livepath_audit.project.text import decode


def inside(root: Path, name: str) -> str:
    """A file's path from the root, with links followed so that the real file is the one changed."""
    file = Path(os.path.realpath(root / name.replace("\\", "/")))
    if not file.is_relative_to(root):
        raise UsageError(f"{name} is outside the tree that is copied, {root}")
    return file.relative_to(root).as_posix()


def read(root: Path, path: str) -> bytes | None:
    try:
        return (root / path).read_bytes() if os.path.isfile(root / path) else None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error


def replace(source: Source, change: Replace) -> Mutant:
    if not change.old:
        raise UsageError(f"{change.site}: the text to replace is empty")
    # Whole tokens first, so that `<` is not found in `<=`, nor `x` in `max`.
    before, after = (
        r"\w" if re.match(r"\w", edge) else r"[<>=!&|]" for edge in (change.old[0], change.old[-1])
    )
    literal = re.escape(change.old).replace("\\\n", r"\r?\n")
    spans = source.lines_of(change.site)
    for pattern in (rf"(?<!{before}){literal}(?!{after})", literal):
        found = []
        for span in spans:
            start = len("".join(source.lines[: span.start - 1]))
            region = "".join(source.lines[span.start - 1 : span.stop - 1])
            found += [(start + each.start(), start + each.end()) for each in re.finditer(pattern, region)]
        if len(found) > 1:
            raise UsageError(
                f"{change.site}: {change.old!r} is there {len(found)} times; give more of its context"
            )
        if found:
            text = "".join(source.lines)
            return Mutant((source.rewritten(text[: found[0][0]] + change.new + text[found[0][1] :]),))
    raise UsageError(f"{change.site}: {change.old!r} is not there")


def revert(root: Path, change: Revert) -> Mutant:
    path = inside(root, change.path)
    with Repository(root) as repository:
        earlier = repository.read(repository.require(change.revision, "revert"), path)
    edit = Edit(path, read(root, path), earlier)
    if edit.before is None and edit.after is None:
        raise UsageError(f"{path}: no such file, now or at {change.revision}")
    return Mutant((edit,))


def patch(root: Path, change: Patch) -> Mutant:
    data = read(root, change.file)
    if data is None:
        raise UsageError(f"{change.file}: no such patch file")
    complaints = []
    # As it is, and then as clean text, for a patch that an editor saved with a BOM or CRLF.
    for text in dict.fromkeys([data, decode(data).encode().rstrip(b"\n") + b"\n"]):
        for strip in ("-p1", "-p0"):
            try:
                return _applied(root, text, strip)
            except GitError as error:
                complaints.append(error.reason)
    raise UsageError(f"{change.file} does not apply: {complaints[0]}")


def _applied(root: Path, data: bytes, strip: str) -> Mutant:
    """Applies the patch to copies of the files that it names."""
    with tempfile.TemporaryDirectory(prefix="audit-patch-") as name:
        folder = Path(name).resolve()
        paths = {
            name: inside(root, name)
            for name in patched_paths(folder, data, strip)
            if not name.startswith("/") and ".." not in name.split("/")
        }
        for name, path in paths.items():
            if (content := read(root, path)) is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        apply_patch(folder, data, strip)
        return Mutant(tuple(Edit(path, read(root, path), read(folder, name)) for name, path in paths.items()))
