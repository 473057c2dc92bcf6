"""Reads the rows under `Owed` headings, which may be table rows, list items or paragraphs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from livepath_audit.analysis.model import Verdict
from livepath_audit.records import wording
from livepath_audit.records.anchors import Anchor, anchors_in, with_backticks
from livepath_audit.records.issues import home_repositories, references, with_references
from livepath_audit.records.library import ROW_ID, Library, Malformed, headless_table, ragged_row, row_of
from livepath_audit.records.markdown import Item, Section, Table, TableRow, Text
from livepath_audit.records.wording import CODE, EDGE, STRUCK, State

_OWED_TITLE = re.compile(
    r"owed(?![\w-])|(?!how |why |(?:\S+ ){0,4}(?:not|nothing|no longer) )(?:[\w'/&,-]+ ){1,4}owed"
    r"(?:\s*(?:$|[(,:.?/&\u2014-])| (?:after|and|at|before|by|for|from|in|on|to|here|items|work)\b)"
)
_CLOSED_TITLE = re.compile(r"(?:closed|discharged|delivered|retired|done|paid)\b")
_REMARKS = re.compile(r"notes?|background|context|history")
_NOTHING = re.compile(
    r"(?i)\W*(?:none|n/a|nothing)(?: (?:is )?(?:owed|open|yet|so far|at present))*\W*(?:$|[.:;\u2014]\s)"
)
# The title of a column about the future, such as Closes when.
_FUTURE = r"\b(?:when|until|exit|closes|next)\b"
_TICK = re.compile(r"\[([ xX])\]\s")


@dataclass(slots=True)
class OwedRow:
    """One debt: something that a spec admits is unreached or unverified."""

    path: str
    line: int
    state: State
    owner: str | None
    # Each is `#41` or a local id. The trackers are the issues that are not cited only as background.
    issues: list[str]
    trackers: list[str]
    anchors: list[Anchor]
    # The anchors to code that does not exist yet, as in a Closes when column.
    proposed: list[Anchor]
    text: str
    # The part that says what is owed, and the code that it names, in order: anchors and bare names.
    what: str
    subjects: list[Anchor | str]
    verdict: Verdict | None
    # Whether a Verdict column says so. Prose uses "unreached" for test-only code too.
    verdict_is_exact: bool

    @property
    def row(self) -> str:
        return row_of(self.path)

    def mentions(self, row: str) -> bool:
        return bool(re.search(rf"(?<![\w-]){re.escape(row)}(?![\w-])", self.text, re.IGNORECASE))


@dataclass(slots=True)
class Owed:
    rows: list[OwedRow] = field(default_factory=list)
    malformed: list[Malformed] = field(default_factory=list)

    @property
    def open_rows(self) -> list[OwedRow]:
        """The rows that are not closed. An ambiguous row counts as open."""
        return [row for row in self.rows if row.state != "closed"]


@dataclass(slots=True)
class _Entry:
    """A row's pieces of text, before their meaning is read."""

    line: int
    own: list[Text]
    what: list[Text]
    nested: list[Text] = field(default_factory=list)
    owner: Text | None = None
    verdict: Text | None = None
    issue: Text | None = None
    conditions: list[Text] = field(default_factory=list)
    separator: str = " "


def is_owed_section(section: Section) -> bool:
    # A title that merely starts with the word is the name of the whole document.
    return any(
        each.title.strip(" :.") == "owed" if each.level == 1 else _OWED_TITLE.match(each.title)
        for each in section.lineage()
    )


def load_owed(library: Library) -> Owed:
    owed = Owed()
    for path in library.specs:
        if sections := library.sections(path, r"\bowed\b|_owed_"):
            owed.malformed += library.unclosed_fences(path)
            _SpecReader(library, path, owed).read(sections)
    return owed


class _SpecReader:
    def __init__(self, library: Library, path: str, owed: Owed) -> None:
        self.library, self.path, self.owed = library, path, owed
        self.homes = home_repositories(library.read(path))

    def read(self, sections: list[Section]) -> None:
        owners: dict[Section | None, str | None] = {}
        chosen = [each for each in sections if is_owed_section(each) and not _REMARKS.fullmatch(each.title)]
        parents = {section.parent for section in chosen}
        for section in chosen:
            is_subsection = section.parent in owners
            preamble, entries = self._split(section, is_subsection, section in parents)
            words = self._words([section.heading, *preamble])
            inherited = owners.get(section.parent)
            owners[section] = (
                wording.named_owner(words, row_of(self.path)) or self._only_tracker(words) or inherited
            )
            is_done = is_subsection and bool(_CLOSED_TITLE.match(section.title))
            self.owed.rows += (self._row(entry, owners[section], is_done) for entry in entries)

    @staticmethod
    def _only_tracker(preamble: str) -> str | None:
        issues = wording.trackers(preamble)
        return issues[0] if len(issues) == 1 and re.search(r"(?i)\btrack", preamble) else None

    def _split(
        self, section: Section, is_subsection: bool, has_subsections: bool
    ) -> tuple[list[Text], list[_Entry]]:
        """Splits a section into its preamble and its entries.

        A paragraph is an entry when no list or table follows it, or when it has a label such as `O3.`.
        """
        paragraphs = [block for block in section.blocks if isinstance(block, Text)]
        for paragraph in paragraphs:
            if paragraph.is_broken_table:
                self.owed.malformed.append(headless_table(self.path, paragraph))
        introduces = has_subsections or len(paragraphs) < len(section.blocks)
        if is_subsection and paragraphs and not introduces and not _CLOSED_TITLE.match(section.title):
            texts = [section.heading, *paragraphs]
            return [], [_Entry(section.heading.line, texts, texts)]
        preamble: list[Text] = []
        entries: list[_Entry] = []
        for block in section.blocks:
            if isinstance(block, Table):
                entries += (self._table_entry(block, row) for row in block.rows)
            elif isinstance(block, Item):
                entries.append(_Entry(block.line, block.own, block.own + block.nested, block.nested))
            elif block.is_broken_table:
                continue
            elif not introduces or re.match(r"\W*[A-Z]{1,2}\d+[.:]", block.plain):
                entries.append(_Entry(block.line, [block], [block]))
            elif not entries:
                preamble.append(block)
            elif anchors_in(block, self.path) or wording.trackers(self._words([block])):
                entries.append(_Entry(block.line, [block], [block]))
        return preamble, [entry for entry in entries if self._says_something(entry)]

    @staticmethod
    def _says_something(entry: _Entry) -> bool:
        filled = [text for text in entry.own + entry.nested if not text.is_empty]
        return bool(filled) and not _NOTHING.match(filled[0].plain)

    def _table_entry(self, table: Table, row: TableRow) -> _Entry:
        if row.written != len(table.header):
            self.owed.malformed.append(ragged_row(self.path, table, row))
        patterns = (
            r"^(?:own(?:er|ed|ing)|row$|who$)",
            r"^(?:verdict|reach)",
            r"^(?:issues?|track\w+|tickets?)$",
        )
        special = [table.column(pattern) for pattern in patterns]
        owner, verdict, issue = (None if index is None else row.cells[index] for index in special)
        cells = dict(zip(row.cells, table.header, strict=False))
        own = [cell for cell, title in cells.items() if title not in ("id", "#", "no", "no.")]
        # "Closes when it is DELIVERED" is a condition, and does not close the row.
        conditions = [c for c in own if re.search(_FUTURE, cells[c]) and not c.plain[:6].isupper()]
        what = [cell for cell in own if cell not in (owner, verdict, issue)]
        what[1:] = [cell for cell in what[1:] if not re.search(_FUTURE, cells[cell])]
        return _Entry(row.line, own, what, [], owner, verdict, issue, conditions, " | ")

    def _words(self, texts: list[Text]) -> str:
        """The text that is not struck out, with code in backticks and each of our issues as `#N`."""
        parts = []
        for text in texts:
            for span, words in with_references(text.spans, self.homes):
                if not span.struck:
                    is_issue = re.fullmatch(r"#\d+", words)
                    parts.append(f"`{words}`" if span.kind == "code" and not is_issue else words)
            parts.append(f" {EDGE} ")
        return re.sub(" +", " ", "".join(parts))

    def _row(self, entry: _Entry, preamble_owner: str | None, is_done: bool) -> OwedRow:
        texts = entry.own + entry.nested
        tick = _TICK.match(texts[0].source)
        prose = _prose_only([text for text in entry.own if text not in entry.conditions])[4 if tick else 0 :]
        state = wording.row_state(prose, _prose_only(entry.nested), is_done or bool(tick and tick[1] != " "))
        # A closed entry is struck out as a whole; in an open one, that marks a correction.
        if state == "closed":
            entry = _unstruck(entry)
            texts = entry.own + entry.nested
        words = self._words(texts)
        trackers = wording.trackers(words)
        if entry.issue and not entry.issue.is_empty:
            cell = re.sub(r"^(?=\d)", "#", self._words([entry.issue]))
            words, trackers = f"{words} {cell}", [name for name, _ in references(cell)]
        owner = self._owner(entry, words, preamble_owner, trackers)
        if owner and owner.startswith(("#", "ISSUE-")):
            trackers = list(dict.fromkeys([*(name for name, _ in references(owner)), *trackers]))
        anchors = self._anchors(texts)
        what = self._words(entry.what)
        column = entry.verdict.plain if entry.verdict and not entry.verdict.is_empty else ""
        stated = wording.stated_verdict(column)
        return OwedRow(
            self.path,
            entry.line,
            state,
            owner,
            issues=list(dict.fromkeys(name for name, _ in references(words))),
            trackers=trackers,
            anchors=anchors,
            proposed=self._anchors(entry.conditions),
            text=entry.separator.join(text.plain for text in texts),
            what=what,
            subjects=list(dict.fromkeys(self._subjects(entry.what))),
            verdict=stated if column else wording.claimed_verdict(what),
            verdict_is_exact=bool(stated),
        )

    def _owner(
        self, entry: _Entry, words: str, preamble_owner: str | None, trackers: list[str]
    ) -> str | None:
        if entry.owner and not entry.owner.is_empty:
            cell = self._words([entry.owner])
            if wording.is_unowned(f"owner: {cell}"):
                return None
            return wording.named_owner(f"owner: {cell}", row_of(self.path)) or entry.owner.plain
        if named := wording.named_owner(words, row_of(self.path)):
            return named
        if wording.is_unowned(words):
            return None
        return preamble_owner or next(iter(trackers), None)

    def _anchors(self, texts: list[Text]) -> list[Anchor]:
        return [anchor for text in texts for anchor in anchors_in(with_backticks(text), self.path)]

    def _subjects(self, texts: list[Text]) -> Iterator[Anchor | str]:
        for text in map(with_backticks, texts):
            anchors = [each for each in anchors_in(text, self.path) if not each.is_file]
            attached = {anchor.symbol for anchor in anchors}
            by_text = {anchor.text: anchor for anchor in anchors}
            for span in text.spans:
                if span.kind == "code" and not span.struck and not re.fullmatch(rf"{ROW_ID}|W\d+", span.text):
                    name = self.library.name_in(re.sub(r"(?<=\w):(?=\w)", ".", span.text))  # pkg.mod:func
                    if span.text in by_text:
                        yield by_text.pop(span.text)
                    elif (
                        name and name not in attached and not anchors_in(Text(f"`{span.text}`", 0), self.path)
                    ):
                        yield name
            yield from by_text.values()


def _prose_only(texts: list[Text]) -> str:
    """The prose, with a placeholder for each piece of struck text or code and for the end of each text."""
    parts = []
    for text in texts:
        for span in text.spans:
            is_word = span.kind == "text" or span.text in wording.MARKERS
            parts.append(STRUCK if span.struck else span.text if is_word else CODE)
        parts.append(EDGE)
    return "".join(parts)


def _unstruck(entry: _Entry) -> _Entry:
    def restored(texts: list[Text]) -> list[Text]:
        return [Text(text.source.replace("~~", ""), text.line, text.definitions) for text in texts]

    return replace(entry, own=restored(entry.own), what=restored(entry.what), nested=restored(entry.nested))
