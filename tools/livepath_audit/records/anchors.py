"""Finds anchors in text. An anchor cites code, as `pool.cpp::Pool::Evict` and `pool.cpp:88` do."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import unquote

from livepath_audit.records.markdown import Span, Text

# A list, because `example.com:8080` and `torch.ops::add` have the shape of anchors too.
_SUFFIXES = (
    "py|pyi|pyx|c|cc|cpp|cxx|h|hh|hpp|hxx|inc|inl|ipp|cu|cuh|hip|m|mm|metal|rs|go|java|kt|swift"
    "|js|jsx|mjs|ts|tsx|rb|cs|zig|sh|bash|cmake|toml|yaml|yml|json|cfg|ini|txt|md|rst|proto|sql|jinja"
    "|html|css|comp|glsl"
)
_FILE = rf"(?:[\w.+@-]++/)*+(?:[\w.+-]+\.(?i:{_SUFFIXES})|Makefile|Dockerfile)"
_RANGE = r"L?\d{1,9}(?: ?[-\u2013] ?L?\d{1,9})?"
_CITATION = re.compile(
    rf"(?P<file>{_FILE})?(?:::(?P<symbol>[^\W\d].*?|~.+?)"
    rf"|(?::|#(?=L))(?P<lines>{_RANGE}(?:, ?{_RANGE})*)(?::\d+)?)?"
    r"(?: ?@ ?(?P<pin>[0-9a-f]{7,40}))?"
)
_NAME = r"~?[^\W\d]\w*"
_BARE_CITATION = re.compile(rf"(?<![^\s*~])(?=\w[^\s*~]{{0,300}}::){_FILE}(?:(?:::|\.){_NAME})+")
_SYMBOL = re.compile(
    r"(?:(?:class|struct|def|fn|enum|trait) )?"
    rf"((?:{_NAME}(?:::|\.))*(?:operator ?(?:\(\)|[^\w\s(]+)|{_NAME}))"
    r"(?:\(.*\)(?: const)?|\[.*\])?"
)
_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)(?<!operator)<[^<>]*>")
_PIN_SIGN = re.compile(r"\)?\s*@\s*(?:pin\s*)?([0-9a-f]{7,40}\b)?")
_HASH = re.compile(r"[0-9a-f]{7,40}")
_NOT_A_FILE = re.compile(
    r"[a-zA-Z][\w+.-]*://|mailto:|//|#|.*\b(?:issues|pulls?|commit)/[0-9a-f]+/?(?:#.*)?$"
)
_LONGEST = 500


@dataclass(slots=True, frozen=True)
class Anchor:
    # As written, with its file filled in if it continues the one before.
    text: str
    # Where it is cited.
    source: str
    line: int
    file: str
    symbol: str = ""
    lines: tuple[tuple[int, int], ...] = ()
    # The revision that it is pinned to.
    pin: str = ""
    # A link's file is already relative to the root, and means exactly that file.
    is_link: bool = False
    # The symbol only stands next to the anchor, so it need not be defined in that file.
    loose: bool = False
    # Its context says that it is another project's code.
    upstream: bool = False

    @property
    def is_file(self) -> bool:
        return not self.symbol and not self.lines


def symbol_in(code: str) -> str:
    """The dotted name in `Pool<T>::Evict(int)` or `class Pool`. Empty if the code is not a name."""
    code = code[:_LONGEST]
    while (shorter := _TEMPLATE_ARGUMENTS.sub("", code)) != code:
        code = shorter
    match = _SYMBOL.fullmatch(code.strip())
    return match[1].replace("::", ".").replace(" ", "") if match else ""


@lru_cache(maxsize=1024)
def anchors_in(text: Text, source: str) -> list[Anchor]:
    """The anchors of one paragraph or cell, plain files and links among them."""
    if "`" not in text.source and "]" not in text.source:
        return []
    spans = text.spans
    found: list[Anchor] = []
    for index, span in enumerate(spans):
        if span.link and index and spans[index - 1].link == span.link:
            continue
        previous = found[-1] if found else None
        anchor = _from_link(span, source) if span.link else None
        if anchor is None and span.kind == "code":
            anchor = _from_code(span, source, previous)
            # The label of a link to a web page cites whatever the page shows.
            anchor = anchor and replace(anchor, upstream=bool(span.link))
        if anchor and not span.struck:
            found.append(
                _with_neighbours(anchor, spans[max(0, index - 2) : index], spans[index + 1 : index + 5])
            )
    return found


def with_backticks(text: Text) -> Text:
    """The same text, with each `file::symbol` that was typed without backticks given them."""
    parts = text.source.split("`")
    parts[::2] = (_BARE_CITATION.sub(r"`\g<0>`", part) if "::" in part else part for part in parts[::2])
    source = "`".join(parts)
    return text if source == text.source else Text(source, text.line, text.definitions)


def anchors_in_source(code: str, source: str) -> Iterator[Anchor]:
    """The backticked anchors in a file that is not Markdown."""
    for number, line in enumerate(code.split("\n"), 1):
        if "`" in line and ":" in line:
            yield from (each for each in anchors_in(Text(line, number), source) if not each.is_link)


def _from_code(span: Span, source: str, previous: Anchor | None) -> Anchor | None:
    written = span.text.strip()
    match = _CITATION.fullmatch(written.replace("\\", "/")) if len(written) < _LONGEST else None
    if not match or not (match["file"] or match["symbol"] or match["lines"]):
        return None
    symbol = symbol_in(match["symbol"] or "")
    if match["symbol"] and not symbol:
        return None
    anchor = Anchor(
        written, source, span.line, match["file"], symbol, _ranges(match["lines"]), match["pin"] or ""
    )
    if match["file"]:
        return anchor
    if previous is None or previous.file.lower().endswith(".md"):
        return None
    inherited = {"file": previous.file, "pin": anchor.pin or previous.pin, "text": previous.file + written}
    return replace(anchor, is_link=previous.is_link, **inherited)  # type: ignore[arg-type]


def _from_link(span: Span, source: str) -> Anchor | None:
    if _NOT_A_FILE.match(span.link):
        return None
    target, _, fragment = unquote(span.link).replace("\\", "/").partition("#")
    target = target.partition("?")[0]
    file = posixpath.normpath(
        target[1:] if target[:1] == "/" else posixpath.join(posixpath.dirname(source), target)
    )
    if not target or file.startswith(".."):
        return None
    lines = (
        _ranges(re.sub(r"C\d+", "", fragment))
        if re.fullmatch(r"L\d{1,9}(C\d+)?(-L?\d{1,9}(C\d+)?)?", fragment)
        else ()
    )
    label = _from_code(span, source, None) if span.kind == "code" else None
    symbol = label.symbol if label else symbol_in(span.text) if span.kind == "code" and lines else ""
    written = unquote(span.link)
    return Anchor(
        written, source, span.line, file, symbol, lines, is_link=True, loose=bool(symbol and not label)
    )


def _ranges(written: str | None) -> tuple[tuple[int, int], ...]:
    numbers = (
        [[int(each) for each in re.findall(r"\d+", part)] for part in written.split(",")] if written else []
    )
    return tuple((pair[0], pair[-1]) for pair in numbers)


def _with_neighbours(anchor: Anchor, before: list[Span], after: list[Span]) -> Anchor:
    """Adds the symbol and the revision that are written next to an anchor."""
    words = [span.text.strip() for span in after if span.text.strip()] + [""] * 4
    quoted = [span.kind == "code" for span in after if span.text.strip()] + [False] * 4
    follows_code = len(before) == 2 and before[0].kind == "code" and before[1].text.strip() == "("
    if anchor.lines and words[0] == "(" and quoted[1] and words[2].startswith(")"):
        if not _HASH.fullmatch(words[1]) and not _CITATION.fullmatch(words[1][:_LONGEST]):
            anchor = replace(anchor, symbol=symbol_in(words[1]), loose=False)
        words = words[2:]
    elif anchor.lines and not anchor.symbol and follows_code:
        anchor = replace(anchor, symbol=symbol_in(before[0].text), loose=True)
    if sign := _PIN_SIGN.match(words[0]):
        anchor = replace(anchor, pin=sign[1] or (words[1] if _HASH.fullmatch(words[1]) else anchor.pin))
    if before and re.search(r"(?i)\bupstream(?:'s)?\W{0,4}$", before[-1].text[-20:]):
        anchor = replace(anchor, upstream=True)
    return anchor
