"""Turns a described change into new file contents. Nothing here writes in the tree."""

import difflib
import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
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
from livepath_audit.syntax.rewrites import Answers, Rewrite

_CONTEXT = 3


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


def mutants_of(tree: WorkingTree, change: Change, answers: Answers | None = None) -> tuple[Mutant, ...]:
    """The ways to make the change, best first. There are several only where a type is unknown."""
    if isinstance(change, Revert):
        mutants = [revert(tree.root, change)]
    elif isinstance(change, Patch):
        mutants = [patch(tree.root, change)]
    else:
        try:
            mutants = _edit_site(tree, change, answers)
        except SourceError as error:
            raise UsageError(f"{change.site.path}: {error}") from error
        except RecursionError as error:
            raise UsageError(f"{change.site.path} is nested too deeply to rewrite") from error
    mutants = [replace(each, edits=tuple(e for e in each.edits if e.before != e.after)) for each in mutants]
    if not (mutants and mutants[0].edits):
        raise UsageError(f"to {describe(change)} changes nothing")
    return tuple(mutants)


def _edit_site(
    tree: WorkingTree, change: DeleteCall | DisableGuard | Replace, answers: Answers | None
) -> list[Mutant]:
    site, file = change.site, tree.open(change.site.path)
    if site.line is not None and site.line > len(file.lines):
        raise UsageError(f"{site}: the file has only {len(file.lines)} lines")
    if isinstance(change, Replace):
        definitions = find_definitions(_parsed(file), site, tree) if site.symbol else []
        regions = [(each.span.line, each.span.end_line) for each in definitions]
        splice = find_text(file, change, regions or [(site.line or 1, site.line or len(file.lines))])
        # Leaving code out, or fixing a condition, invents no value.
        is_exact = change.new in change.old or change.new.strip().lower() in ("true", "false")
        return [mutant_from(file, Rewrite((splice,), stand_in="exact" if is_exact else "text"))]
    file = _parsed(file).knowing(answers) if answers else _parsed(file)
    if isinstance(change, DeleteCall):
        rewrites = delete_calls(file, change, tree)
    else:
        rewrites = disable_guards(file, change, tree)
    return [mutant_from(file, each) for each in rewrites]


def mutant_from(file: TextFile, rewrite: Rewrite) -> Mutant:
    edit, excerpt = apply_splices(file, rewrite.splices), None
    if isinstance(file, ParsedFile):
        with suppress(SourceError):  # Text can be replaced in a file that does not parse.
            excerpt = file.excerpt(type(file)(file.path, edit.after or b""))
    return Mutant((edit,), rewrite.caveat, rewrite.stand_in, rewrite.is_rival, rewrite.queries, excerpt)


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
        skipped, before, after = _differing(edit, _CONTEXT)
        for row in difflib.unified_diff(before, after, old, new, lineterm="", n=_CONTEXT):
            rows.append(_shifted(row, skipped) if row.startswith("@@") else row)
    return "".join(f"{row}\n" for row in rows)


def _shifted(header: str, lines: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda start: str(int(start[0]) + lines), header)


@lru_cache(maxsize=64)
def changed_lines(edit: Edit) -> list[int]:
    """Lines of the new text that differ. A deletion is marked by the line before it."""
    skipped, before, after = _differing(edit, 0)
    spans = (
        range(skipped + start + 1, skipped + end + 1) or [max(skipped + start, 1)]
        for tag, _, _, start, end in difflib.SequenceMatcher(None, before, after).get_opcodes()
        if tag != "equal"
    )
    return [line for span in spans for line in span]


def _differing(edit: Edit, context: int) -> tuple[int, list[str], list[str]]:
    """How many equal lines were cut from the start, and both texts without their equal ends."""
    before, after = _lines(edit.before), _lines(edit.after)
    head = _equal_start(before, after)
    tail = max(0, _equal_start(before[head:][::-1], after[head:][::-1]) - context)
    head = max(0, head - context)
    return head, before[head : len(before) - tail], after[head : len(after) - tail]


def _equal_start(first: list[str], second: list[str]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _lines(data: bytes | None) -> list[str]:
    return decode(data).removesuffix("\n").split("\n") if data else []
