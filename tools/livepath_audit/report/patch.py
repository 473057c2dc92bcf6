"""What `audit fix` prints: a patch that `git apply` and `patch -p1` take, and a summary of it."""

import difflib
import io
import os
from collections.abc import Iterable

from livepath_audit.fix.run import Fix
from livepath_audit.mutation.model import Edit
from livepath_audit.report.text import count, paragraphs, printable, titled

_MOST_KEPT = 20


def render_patch(edits: Iterable[Edit]) -> bytes:
    """As bytes, so that line ends and encodings stay as they are in the files."""
    rows = []
    for edit in edits:
        name = os.fsencode(edit.path) + b"\t" * (" " in edit.path)
        old, new = (io.BytesIO(each or b"").readlines() for each in (edit.before, edit.after))
        target = b"/dev/null" if edit.after is None else b"b/" + name
        for row in difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name, target):
            rows.append(row if row.endswith(b"\n") else row + b"\n\\ No newline at end of file\n")
    return b"".join(rows)


def render_fix(fix: Fix, is_applied: bool, everything: bool) -> str:
    kept = [printable(f"{each.path}:{each.line}  {each.name}: {each.detail}") for each in fix.kept]
    if len(kept) > _MOST_KEPT and not everything:
        kept[_MOST_KEPT:] = [f"and {len(kept) - _MOST_KEPT} more, which --all lists"]
    files = count(len(fix.draft.edits()), "file")
    if not fix.draft.edits():
        total = "Nothing to remove."
    elif is_applied:
        total = f"Changed {files}" + (", after the tests passed in a scratch copy." if fix.removed else ".")
    else:
        total = f"The patch changes {files}. Nothing was written or tested; `audit fix --apply` does both."
    return paragraphs(
        titled(
            "Removed" if is_applied else "To remove",
            [printable(f"{e.path}:{e.line}  {e.name}") for e in fix.removed],
        ),
        titled("Anchors", [printable(f"{e.path}:{e.line}  {e.name} -> {e.detail}") for e in fix.repaired]),
        titled("Left alone", kept),
        [total],
    )
