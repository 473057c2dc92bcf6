"""Turns a described change into new file contents. Nothing here writes in the tree."""

import difflib
from dataclasses import replace
from pathlib import Path

from livepath_audit.errors import SourceError, UsageError
from livepath_audit.mutation.edits.files import WorkingTree, patch, revert
from livepath_audit.mutation.edits.sites import delete_calls, disable_guards, find_definitions
from livepath_audit.mutation.edits.splicing import apply_splices, find_text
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
from livepath_audit.syntax.model import ParsedFile, TextFile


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


def mutants_of(tree: WorkingTree, change: Change) -> tuple[Mutant, ...]:
    """The ways to make the change, best first. There are several only where a type is unknown."""
    if isinstance(change, Revert):
        mutants = [revert(tree.root, change)]
    elif isinstance(change, Patch):
        mutants = [patch(tree.root, change)]
    else:
        try:
            mutants = _edit_site(tree, change)
        except SourceError as error:
            raise UsageError(f"{change.site.path}: {error}") from error
        except RecursionError as error:
            raise UsageError(f"{change.site.path} is nested too deeply to rewrite") from error
    mutants = [replace(each, edits=tuple(e for e in each.edits if e.before != e.after)) for each in mutants]
    if not (mutants and mutants[0].edits):
        raise UsageError(f"to {describe(change)} changes nothing")
    return tuple(mutants)


def _edit_site(tree: WorkingTree, change: DeleteCall | DisableGuard | Replace) -> list[Mutant]:
    site, file = change.site, tree.open(change.site.path)
    if site.line is not None and site.line > len(file.lines):
        raise UsageError(f"{site}: the file has only {len(file.lines)} lines")
    if isinstance(change, Replace):
        definitions = find_definitions(_parsed(file), site, tree) if site.symbol else []
        regions = [(each.span.line, each.span.end_line) for each in definitions]
        splice = find_text(file, change, regions or [(site.line or 1, site.line or len(file.lines))])
        return [Mutant((apply_splices(file, [splice]),))]
    file = _parsed(file)
    if isinstance(change, DeleteCall):
        rewrites = delete_calls(file, change, tree)
    else:
        rewrites = disable_guards(file, change, tree)
    return [Mutant((apply_splices(file, each.splices),), each.caveat) for each in rewrites]


def _parsed(file: TextFile) -> ParsedFile:
    if not isinstance(file, ParsedFile):
        raise UsageError(
            f"{file.path} is not in a language that the audit reads; use a replacement or a patch"
        )
    return file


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
