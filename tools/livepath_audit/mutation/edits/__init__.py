"""Turns a described change into new file contents. Nothing here writes in the tree."""

import difflib
from dataclasses import replace
from pathlib import Path

from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits import files, native
from livepath_audit.mutation.edits.source import Source, language_of
from livepath_audit.mutation.model import (
    Change,
    DeleteCall,
    DisableGuard,
    Edit,
    Mutant,
    Patch,
    Replace,
    Revert,
)
from livepath_audit.project.text import decode


def describe(change: Change) -> str:
    match change:
        case DeleteCall(site, callee):
            return f"delete the call{f' to {callee}' if callee else ''} at {site}"
        case DisableGuard(site, text):
            return f"disable the guard{f' {text!r}' if text else ''} at {site}"
        case Replace(site, old, new):
            return f"replace {old!r} with {new!r} at {site}"
        case Revert(path, revision):
            return f"revert {path} to {revision}"
        case Patch(file):
            return f"apply {Path(file).name}"


def mutants_of(root: Path, change: Change) -> tuple[Mutant, ...]:
    """The ways to make the change, best first. There are several only where a type is unknown."""
    mutants = _candidates(root, change)
    mutants = [replace(each, edits=tuple(e for e in each.edits if e.before != e.after)) for each in mutants]
    if not mutants[0].edits:
        raise UsageError(f"to {describe(change)} changes nothing")
    return tuple(mutants)


def _candidates(root: Path, change: Change) -> list[Mutant]:
    if isinstance(change, Revert):
        return [files.revert(root, change)]
    if isinstance(change, Patch):
        return [files.patch(root, change)]
    path = files.inside(root, change.site.path)
    data = files.read(root, path)
    if data is None:
        raise UsageError(f"{change.site.path}: no such file")
    source = Source(path, data)
    if isinstance(change, Replace):
        return [files.replace(source, change)]
    if language_of(path) == "python":
        from livepath_audit.mutation.edits import python  # libcst takes a quarter of a second to import

        return (
            python.delete_call(source, change)
            if isinstance(change, DeleteCall)
            else python.disable_guard(source, change)
        )
    return (
        native.delete_call(source, change)
        if isinstance(change, DeleteCall)
        else native.disable_guard(source, change)
    )


def diff_of(mutant: Mutant) -> str:
    rows: list[str] = []
    for edit in mutant.edits:
        old = "/dev/null" if edit.before is None else f"a/{edit.path}"
        new = "/dev/null" if edit.after is None else f"b/{edit.path}"
        rows += difflib.unified_diff(_lines(edit.before), _lines(edit.after), old, new, lineterm="")
    return "".join(f"{row}\n" for row in rows)


def changed_lines(edit: Edit) -> list[int]:
    """Lines of the new text that differ. A deletion is marked by the line before it."""
    matcher = difflib.SequenceMatcher(None, _lines(edit.before), _lines(edit.after))
    spans = (
        range(start + 1, end + 1) or [max(start, 1)]
        for tag, _, _, start, end in matcher.get_opcodes()
        if tag != "equal"
    )
    return [line for span in spans for line in span]


def _lines(data: bytes | None) -> list[str]:
    return decode(data).removesuffix("\n").split("\n") if data else []
