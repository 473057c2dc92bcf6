"""Repairs the anchors whose code has moved, be it earlier or by this fix."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from livepath_audit.check.anchors import check_anchors, citations
from livepath_audit.check.part import Context
from livepath_audit.fix.draft import Draft
from livepath_audit.records.anchors import Anchor
from livepath_audit.records.resolver import Resolver
from livepath_audit.syntax.model import Splice
from livepath_audit.syntax.names import last_part
from livepath_audit.syntax.registry import language_of

_LINES = re.compile(r"(?:(?<=:)|(?<=#))L?\d[\dL ,\u2013-]*(?<![ ,])")


def repair_anchors(context: Context, draft: Draft, stale_ones: bool) -> list[tuple[Anchor, str]]:
    """Edits the draft, and returns each repaired anchor with its new text. `context` has the original."""
    findings = check_anchors(context).findings if stale_ones else []
    stale = {(each.path, each.line, each.symbol) for each in findings}
    logs = context.library.matching("append-only", context.project.config.append_only, may_be_gone=True)
    before, after = context.library.resolver, Resolver(draft)
    splices, repaired = defaultdict[str, list[Splice]](list), []
    for anchor in dict.fromkeys(anchor for anchor, _ in citations(context)):
        if anchor.pin or anchor.upstream or anchor.source in logs or anchor.source in draft.edited:
            continue
        if (anchor.source, anchor.line, anchor.text) in stale:
            text = _found_again(anchor, draft, after)
        elif anchor.lines and (found := before.resolve(anchor)).state == "resolved":
            text = _shifted(anchor, draft, found.path)
        else:
            continue
        is_repair = text and text != anchor.text and not draft.why_not_editable(anchor.source)
        if is_repair and (own := list(_replacements(draft, anchor, text))):
            splices[anchor.source] += own
            repaired.append((anchor, text))
    for path, own in splices.items():
        draft.splice(path, own)
    return repaired


def _replacements(draft: Draft, anchor: Anchor, text: str) -> Iterator[Splice]:
    lines = draft.open(anchor.source).source.split(b"\n")
    start = sum(len(each) + 1 for each in lines[: anchor.line - 1])
    pattern = rb"(?<=[`(])" + re.escape(anchor.text.encode()) + rb"(?=[`)])"
    for found in re.finditer(pattern, lines[anchor.line - 1]):
        yield Splice(start + found.start(), start + found.end(), text)


def _with_lines(text: str, numbers: list[int]) -> str:
    left = iter(numbers)
    return _LINES.sub(lambda found: re.sub(r"\d+", lambda old: str(next(left, old[0])), found[0]), text, 1)


def _shifted(anchor: Anchor, draft: Draft, path: str) -> str:
    written = _LINES.search(anchor.text)
    if not (written and draft.edited.get(path)):
        return ""
    old, new = Draft(draft.originals).open(path).lines, draft.open(path).lines
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    moved = {each.a + n + 1: each.b + n + 1 for each in blocks for n in range(each.size)}
    numbers = [moved.get(int(each), 0) for each in re.findall(r"\d+", written[0])]
    return _with_lines(anchor.text, numbers) if all(numbers) else ""


def _found_again(anchor: Anchor, draft: Draft, resolver: Resolver) -> str:
    """The anchor's new text, if what it cites is in exactly one place."""
    bare = replace(anchor, lines=(), loose=False)
    paths = resolver.candidates(anchor)
    if anchor.symbol:
        others = [each for each in draft.having(last_part(anchor.symbol)) if language_of(each)]
        defining = (
            [each for each in group if resolver.resolve_in(bare, each).definitions]
            for group in (paths, resolver.namesakes(anchor.file), others)
        )
        found = next(filter(None, defining), [])
    else:
        found = [] if paths or anchor.lines else resolver.namesakes(anchor.file)
    if len(found) != 1:
        return ""
    text = anchor.text
    if found[0] not in paths:
        start = posixpath.dirname(anchor.source) if anchor.is_link else ""
        text = re.sub(r"^[^:#]+", lambda _: posixpath.relpath(found[0], start or "."), text)
    if anchor.lines:
        definitions = resolver.resolve_in(bare, found[0]).definitions
        if len(definitions) > 1 or len(anchor.lines) > 1:
            return ""
        text = _with_lines(text, [definitions[0].span.line, definitions[0].span.end_line])
    return text
