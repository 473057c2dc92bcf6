"""Finds anchors in text. An anchor cites code, as `pool.cpp::Pool::Evict` and `pool.cpp:88` do."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import unquote

from livepath_audit.records.markdown import Span, Text
from livepath_audit.syntax.names import is_test_macro, name_parts
from livepath_audit.syntax.registry import language_of

# Besides source, an anchor may cite these. `example.com:8080` and `torch.ops::add` have the same shape.
_OTHER_FILE = re.compile(
    r"(?:^|/)(?:Makefile|Dockerfile)$|\.(?i:pyx|m|mm|metal|go|java|kt|swift|js|jsx|mjs|ts|tsx|rb|cs|zig|sh|bash"
    r"|cmake|toml|yaml|yml|json|cfg|ini|txt|md|rst|proto|sql|jinja|html|css|comp|glsl)$"
)
# A web framework's routes have names such as `(shop)/[id]/$item.tsx`.
_ROUTE = r"\[\[?[\w.]++\]\]?|\([\w-]++\)"
_FILE = rf"(?:(?:[\w.+@$-]++|{_ROUTE})/)*+(?:(?:\$?[\w.+-]+|\[[\w.]++\])\.[\w+]+|Makefile|Dockerfile)"
_RANGE = r"L?\d{1,9}(?: ?[-\u2013] ?L?\d{1,9})?"
_CITATION = re.compile(
    rf"(?P<file>{_FILE})?(?:::(?P<symbol>[^\W\d].*?|[~<#$].+?|\d\w*\..+?)"
    rf"|(?::|#(?=L))(?P<lines>{_RANGE}(?:, ?{_RANGE})*)(?::\d+)?)?"
    r"(?: ?@ ?(?P<pin>[0-9a-f]{7,40}))?"
)
_NAME = r"[~#$]?[^\W\d][\w$]*"
_BARE_CITATION = re.compile(rf"(?<![^\s*~])(?=\w[^\s*~]{{0,300}}::)({_FILE})(?:(?:::|\.){_NAME})+")
# A name may be written as a declaration or a call: `class Pool`, `Evict(int) const`, `test_fit[small]`.
_KEYWORD = re.compile(r"^(?:class|struct|def|fn|enum|trait) ")
_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator\s)(?:\(.*\)(?: const)?|(?<!new)(?<!delete)\[.*\])$")
_SYMBOL = re.compile(rf"(?:{_NAME}\.(?:\w+\.)*)?(?:{_NAME}|operator ?\S+|<lambda\d*>)")
# Paths, expressions and macros, which `name_parts` would read as names.
_NOT_A_NAME = re.compile(
    r"^[.:]|[.:]$|\.\.|\.\s|\w!$|(?<!operator)->|(?<!:):(?!:)|(?:^|\.)<(?!unnamed|lambda)"
)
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
    # The symbol with its arguments, if it may name a test as `TEST(Pool, Evict)` does, and not the macro.
    test_name: str = ""

    @property
    def is_file(self) -> bool:
        return not self.symbol and not self.lines


def symbol_in(code: str, after_file: bool = False) -> str:
    """The dotted name in `Pool<T>::Evict(int)` or `class Pool`. Empty if the code is not a name.

    After `FILE::`, a name may also start with a module such as `my-tool` or `0001_initial`.
    """
    code = _ARGUMENTS.sub("", _KEYWORD.sub("", code[:_LONGEST].strip()))
    name = "" if _NOT_A_NAME.search(code) else ".".join(name_parts(code))
    return (
        name
        if _SYMBOL.fullmatch(re.sub(r"^(?:[\w#$@+()\[\]-]+\.)+", "", name) if after_file else name)
        else ""
    )


def _can_be_cited(file: str) -> bool:
    return bool(language_of(file, fragments=True) or _OTHER_FILE.search(file))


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

    def quote(found: re.Match[str]) -> str:
        return f"`{found[0]}`" if _can_be_cited(found[1]) else found[0]

    parts = text.source.split("`")
    parts[::2] = (_BARE_CITATION.sub(quote, part) if "::" in part else part for part in parts[::2])
    source = "`".join(parts)
    return text if source == text.source else Text(source, text.line, text.definitions)


def anchors_in_source(code: str, source: str) -> Iterator[Anchor]:
    """The backticked anchors in a file that is not Markdown."""
    for number, line in enumerate(code.split("\n"), 1):
        if "`" in line and ":" in line:
            yield from (each for each in anchors_in(Text(line, number), source) if not each.is_link)


def _citation(code: str) -> re.Match[str] | None:
    match = _CITATION.fullmatch(code) if len(code) < _LONGEST else None
    return match if match and (not match["file"] or _can_be_cited(match["file"])) else None


def _from_code(span: Span, source: str, previous: Anchor | None) -> Anchor | None:
    written = span.text.strip()
    match = _citation(written.replace("\\", "/"))
    if not match or not (match["file"] or match["symbol"] or match["lines"]):
        return None
    symbol = symbol_in(match["symbol"] or "", after_file=True)
    if match["symbol"] and not symbol:
        return None
    anchor = Anchor(
        written, source, span.line, match["file"], symbol, _ranges(match["lines"]), match["pin"] or ""
    )
    if symbol and is_test_macro(match["symbol"]):
        anchor = replace(anchor, test_name=match["symbol"])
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
        if not _HASH.fullmatch(words[1]) and not _citation(words[1]):
            anchor = replace(anchor, symbol=symbol_in(words[1]), loose=False)
        words = words[2:]
    elif anchor.lines and not anchor.symbol and follows_code:
        anchor = replace(anchor, symbol=symbol_in(before[0].text), loose=True)
    if sign := _PIN_SIGN.match(words[0]):
        anchor = replace(anchor, pin=sign[1] or (words[1] if _HASH.fullmatch(words[1]) else anchor.pin))
    if before and re.search(r"(?i)\bupstream(?:'s)?\W{0,4}$", before[-1].text[-20:]):
        anchor = replace(anchor, upstream=True)
    return anchor
