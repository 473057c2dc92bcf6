"""A Markdown file as headings, paragraphs, list items, tables and fences, each with its line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, backtick
from markdown_it.token import Token

_PIECE = 50_000
_PIPE = re.compile(r"(?<!\\)\|")
_NUMBERING = re.compile(r"\W*(?:[A-Z]{0,2}\d[\d.]*[a-z]?\b\W*|(?:[A-Z]|[IVX]+)[.)] +)?")
_STRIKE_TAG = re.compile(r"<(/?)(?:del|s|strike)>", re.IGNORECASE)


def _is_ruler(line: str) -> bool:
    return "-" in line and not line.strip(" \t:|-")


def _backtick_with_breaks(state: StateInline, silent: bool) -> bool:
    """Parses a code span and counts its line breaks, which the parser would otherwise lose."""
    start, before = state.pos, len(state.tokens)
    matched = backtick(state, silent)
    if len(state.tokens) > before:
        state.tokens[-1].meta["breaks"] = state.src.count("\n", start, state.pos)
    return matched


_PARSER = MarkdownIt("commonmark", {"maxNesting": 100}).enable("table")
# Most text is never looked at closely, so inline markup is parsed on demand.
_PARSER.core.ruler.disable("inline")
# Each `[` in a run of them is scanned once for every level allowed.
_INLINE = MarkdownIt("commonmark", {"maxNesting": 8}).enable("strikethrough")
_INLINE.inline.ruler.at("backticks", _backtick_with_breaks)


def _inline_tokens(source: str, definitions: dict[str, Any]) -> Iterator[Token]:
    """The parser's cost grows faster than its input, so a huge text goes in pieces, cut outside code."""
    start = 0
    while start < len(source):
        end = start + _PIECE
        if end < len(source) and (space := source.rfind(" ", start + _PIECE // 2, end)) > 0:
            in_code = source.count("`", start, space) % 2
            end = (source.find("`", space, end + _PIECE) + 1 or space) if in_code else space
        yield from _INLINE.inline.parse(source[start:end], _INLINE, definitions, [])
        start = end


@dataclass(slots=True, frozen=True)
class Span:
    """A run of plain text or one code span."""

    kind: Literal["text", "code"]
    text: str
    line: int
    struck: bool = False
    # The target of the link around it.
    link: str = ""


@dataclass(eq=False)
class Text:
    """The inline content of a paragraph, heading or table cell."""

    source: str
    line: int
    definitions: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def spans(self) -> list[Span]:
        spans: list[Span] = []
        line, struck, link = self.line, False, ""
        for token in _inline_tokens(self.source, self.definitions):
            if token.type in ("s_open", "s_close"):
                struck = token.type == "s_open"
            elif token.type in ("link_open", "link_close"):
                link = str(token.attrs.get("href", ""))
            elif token.type == "code_inline":
                spans.append(Span("code", token.content, line, struck, link))
                line += token.meta["breaks"]
            elif token.type == "html_inline" and (tag := _STRIKE_TAG.fullmatch(token.content)):
                struck = not tag[1]
            elif token.type in ("softbreak", "hardbreak", "html_inline"):
                spans.append(Span("text", " ", line, struck, link))
                line += token.content.count("\n") if token.type == "html_inline" else 1
            elif token.content:
                spans.append(Span("text", token.content, line, struck, link))
        return spans

    @cached_property
    def plain(self) -> str:
        return " ".join("".join(span.text for span in self.spans).split())

    @property
    def is_broken_table(self) -> bool:
        """A table whose `|---|` line is missing, or does not fit its header, is parsed as a paragraph."""
        second = self.source.partition("\n")[2].partition("\n")[0]
        return self.source.startswith("|") or ("|" in second and _is_ruler(second))

    @property
    def is_empty(self) -> bool:
        return not re.search(r"\w", self.source) or self.plain.lower() in ("n/a", "none", "tbd", "todo")


@dataclass(slots=True)
class Item:
    """A top-level list item: its own paragraphs, and everything nested under it."""

    line: int
    own: list[Text] = field(default_factory=list)
    nested: list[Text] = field(default_factory=list)


@dataclass(slots=True)
class TableRow:
    line: int
    cells: list[Text]
    # How many cells were written. The parser pads or cuts a row to the header's width.
    written: int


@dataclass(slots=True)
class Table:
    # In lower case, without markup.
    header: list[str]
    rows: list[TableRow]

    def column(self, pattern: str) -> int | None:
        return next((index for index, name in enumerate(self.header) if re.search(pattern, name)), None)


@dataclass(slots=True)
class Fence:
    info: str
    line: int
    content: str
    closed: bool


@dataclass(eq=False)
class Section:
    """What stands between one heading and the next."""

    heading: Text
    level: int
    parent: "Section | None"
    blocks: list[Text | Item | Table] = field(default_factory=list)
    fences: list[Fence] = field(default_factory=list)

    @cached_property
    def title(self) -> str:
        """In lower case, without its number."""
        return _NUMBERING.sub("", self.heading.plain, count=1).lower()

    def lineage(self) -> Iterator["Section"]:
        """This section, and then each section that it is under."""
        section: Section | None = self
        while section:
            yield section
            section = section.parent

    def texts(self) -> Iterator[Text]:
        for block in self.blocks:
            if isinstance(block, Table):
                yield from (cell for row in block.rows for cell in row.cells)
            else:
                yield from [block] if isinstance(block, Text) else block.own + block.nested


def parse_markdown(source: str) -> list[Section]:
    """The sections in order. The first has level 0, and holds what comes before any heading."""
    return _Reader(source).sections


def _joined_tables(source: str) -> list[tuple[int, str]]:
    """Numbered lines, without the blank ones that would cut a table in two."""
    lines = list(enumerate(source.replace("\xa0", " ").split("\n"), 1))
    filled = [(number, line) for number, line in lines if line.strip()]
    dropped: set[int] = set()
    following = [*(line for _, line in filled[2:]), ""]
    for (above, upper), (below, lower), after in zip(filled, filled[1:], following, strict=False):
        starts_table = "|" in after and _is_ruler(after)
        if upper.lstrip().startswith("|") and lower.lstrip().startswith("|") and not starts_table:
            dropped.update(range(above + 1, below))
    return [each for each in lines if each[0] not in dropped]


class _Reader:
    def __init__(self, source: str) -> None:
        self.lines = _joined_tables(source)
        self.definitions: dict[str, Any] = {}
        self.sections = [Section(Text("", 1), 0, None)]
        self.tokens = iter(_PARSER.parse("\n".join(line for _, line in self.lines), self.definitions))
        item, depth = Item(0), 0
        for token in self.tokens:
            section = self.sections[-1]
            if token.type in ("list_item_open", "list_item_close"):
                depth += token.nesting
                if depth == 1 and token.nesting == 1:
                    item = Item(self._line(token))
                    section.blocks.append(item)
            elif token.type == "heading_open" and not depth:
                level = int(token.tag[1])
                parent = next(each for each in section.lineage() if each.level < level)
                self.sections.append(Section(self._text(next(self.tokens)), level, parent))
            elif token.type == "table_open" and not depth:
                section.blocks.append(self._table())
            elif token.type == "fence":
                section.fences.append(self._fence(token))
            elif token.type == "inline" and depth:
                (item.own if depth == 1 else item.nested).append(self._text(token))
            elif token.type == "inline":
                section.blocks.append(self._text(token))

    def _line(self, token: Token) -> int:
        return self.lines[token.map[0]][0] if token.map else 1

    def _text(self, token: Token) -> Text:
        return Text(token.content, self._line(token), self.definitions)

    def _table(self) -> Table:
        rows: list[TableRow] = []
        while (token := next(self.tokens)).type != "table_close":
            if token.type == "tr_open" and token.map:
                written = re.sub(r"^[\s>]*\||(?<!\\)\|$", "", self.lines[token.map[0]][1].rstrip())
                rows.append(TableRow(self._line(token), [], len(_PIPE.split(written))))
            elif token.type == "inline":
                rows[-1].cells.append(self._text(token))
        filled = [row for row in rows[1:] if not all(cell.is_empty for cell in row.cells)]
        return Table([cell.plain.lower() for cell in rows[0].cells], filled)

    def _fence(self, token: Token) -> Fence:
        first, end = token.map or (0, 1)
        closed = end - first > 1 and self.lines[end - 1][1].rstrip().endswith(token.markup)
        # Inside a list or quote, a fence ends with its container and hides nothing.
        return Fence(token.info.strip().lower(), self._line(token), token.content, closed or token.level > 0)
