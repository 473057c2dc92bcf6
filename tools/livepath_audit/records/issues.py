"""Finds references to issues in text, and reads their states from issue files and exported lists."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from livepath_audit.errors import UsageError
from livepath_audit.project.text import read_named
from livepath_audit.records.library import Library, Malformed, is_markdown
from livepath_audit.records.markdown import Span

_URL = re.compile(
    r"(?:://[^/\s]+/(?P<home>[^/\s]+/[^/\s]+)(?:/-)?/)?\b(?P<kind>issues|pulls?)/(?P<number>\d{1,9})\b"
)
_REFERENCE = re.compile(
    r"\b(?P<local>ISSUE-LOCAL-[0-9A-Z]+)\b|(?:\bISSUE-GH-|(?<![\w.-])issues/|(?<![\w&#])#)(?P<number>\d{1,9})\b",
    re.I,
)
_NOT_OURS = re.compile(
    r"(?i)\b(?:PRs?|MRs?|pull requests?|upstream(?: issues?)?)\W{0,3}(?:#\d+\W{1,3}(?:(?:and|or) )?)*$"
)
_HEADER = re.compile(r"[\s*_-]*([A-Za-z]+)[*_]*\s*:[*_]*(.*)")
_STATES = {
    **dict.fromkeys(("closed", "done", "resolved", "completed", "fixed", "merged"), True),
    **dict.fromkeys(("wontfix", "duplicate", "cancelled"), True),
    **dict.fromkeys(("open", "opened", "reopened", "unknown", "active", "blocked", "todo"), False),
}


def with_references(spans: list[Span], homes: set[str]) -> Iterator[tuple[Span, str]]:
    """Each span with its text, in which a link to one of our issues reads `#N`, and no other link does."""
    for index, span in enumerate(spans):
        words = span.text
        if url := _URL.search(span.link):
            first = not index or spans[index - 1].link != span.link
            label = re.sub(r"\S*#\d+|\S*/\d+\S*|ISSUE-GH-\d+", "", words).strip()
            prefixed = re.search(r"\w#\d", words) and url["home"] not in homes
            words = f"{label} {_link_as_text(url, homes, bool(prefixed))}".strip() if first else label
        elif "/" in words and span.kind == "text":
            words = re.sub(r"\bhttps?://\S+", lambda bare: _bare_url(bare[0], homes), words)
        yield span, words


def _bare_url(address: str, homes: set[str]) -> str:
    url = _URL.search(address)
    return _link_as_text(url, homes, False) + address[url.end() :] if url else "(link)"


def _link_as_text(url: re.Match[str], homes: set[str], foreign: bool) -> str:
    foreign = foreign or bool(homes and url["home"] and url["home"] not in homes)
    return f"{'other' if foreign or url['kind'] != 'issues' else ''}#{url['number']}"


def home_repositories(markdown: str) -> set[str]:
    """The repositories that a file links to with a plain `#N`."""
    links = re.findall(r"\[#\d+\]\(([^\s()]+)\)", markdown)
    return {url["home"] for link in links if (url := _URL.search(link)) and url["home"]}


def references(words: str) -> Iterator[tuple[str, int]]:
    """Our issues in a text, as `#41` or a local id, with their offsets. Pull requests are left out."""
    for match in _REFERENCE.finditer(words):
        if not _NOT_OURS.search(words, max(0, match.start() - 80), match.start()):
            yield (match["local"].upper() if match["local"] else f"#{int(match['number'])}"), match.start()


@dataclass(slots=True)
class Issue:
    names: set[str]
    closed: bool
    path: str


@dataclass(slots=True)
class Tracker:
    # By every name that an issue goes by.
    issues: dict[str, Issue] = field(default_factory=dict)
    # Open issues in an `_owed` folder.
    rowless: list[Issue] = field(default_factory=list)
    malformed: list[Malformed] = field(default_factory=list)

    def add(self, issue: Issue) -> None:
        self.issues.update(dict.fromkeys(issue.names, issue))


def load_tracker(library: Library, exports: tuple[Path, ...] = ()) -> Tracker:
    """Reads every issue's state. An exported list overrules an issue file."""
    patterns = library.project.config.issues
    paths = library.matching("issues", patterns) if patterns else library.under(".agents/issues/")
    tracker = Tracker()
    for path in paths:
        if is_markdown(path) and not path.lower().endswith("readme.md"):
            text = library.read(path)
            if path not in library.skipped:
                _read_issue_file(path, text, tracker)
    lists = [
        (path, library.read(path))
        for path in paths
        if path.lower().endswith((".json", ".jsonl", ".csv", ".tsv"))
    ]
    lists += [(str(file), read_named(file, f"--issues {file}")) for file in exports]
    for name, text in lists:
        read_rows = _json_rows if text.lstrip()[:1] in ("[", "{") else _csv_rows
        for where, number, state in read_rows(name, text):
            issue, state = _issue_number(number), state.strip()
            if issue is None or state.lower() not in _STATES:
                raise UsageError(
                    f"{where}: expected an issue number and open or closed, not {number!r} and {state!r}"
                )
            tracker.add(Issue({f"#{issue}"}, _STATES[state.lower()], name))
    return tracker


def _issue_number(written: str) -> int | None:
    """Reads a number as a spreadsheet may save it: 1234, 1,234, 1234.0 or 1.234E+03."""
    written = written.strip().removeprefix("#")
    if re.fullmatch(r"[1-9]\d{0,2}(?:[,\s]\d{3}){1,2}", written):
        written = re.sub(r"\D", "", written)
    is_number = re.fullmatch(r"\d{1,9}(?:\.\d{1,15})?(?:[eE]\+?0?\d)?", written)
    return int(float(written)) if is_number and float(written).is_integer() else None


def _read_issue_file(path: str, text: str, tracker: Tracker) -> None:
    header: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("## "):
            break
        if match := _HEADER.fullmatch(line):
            header.setdefault(match[1].lower(), (number, match[2].strip(" \t`\"'*")))
    line_number, state = header.get("state") or header.get("status") or (1, "")
    word = re.split(r"\W", state.lower())[0]
    if word not in _STATES:
        cause = f"State is {state!r}, not OPEN, CLOSED or UNKNOWN" if state else "the issue has no State line"
        tracker.malformed.append(Malformed(path, line_number, cause))
        return
    identity, mirror = (header.get(key, (0, ""))[1] for key in ("id", "github"))
    written = (re.sub(r"^(?=\d+$)", "#", each) for each in (Path(path).stem, identity, mirror))
    issue = Issue({name for name, _ in references(" ".join(written))}, _STATES[word], path)
    tracker.add(issue)
    if "/_owed/" in path and not issue.closed:
        tracker.rowless.append(issue)


def _json_rows(name: str, text: str) -> Iterator[tuple[str, str, str]]:
    """Yields (place, number, state) from the array that `gh issue list --json` prints, or from JSON lines."""
    decoder, position, entries = json.JSONDecoder(), 0, []
    while start := re.compile(r"\S").search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise UsageError(f"{name}:{error.lineno}: {error.msg}") from error
        except (RecursionError, ValueError) as error:
            raise UsageError(f"{name}: too deeply nested, or a number is too long") from error
        value = value.get("issues", value) if isinstance(value, dict) else value
        entries += value if isinstance(value, list) else [value]
    for index, entry in enumerate(entries, 1):
        keys = {key.lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
        yield (
            f"{name}: entry {index}",
            str(keys.get("number", keys.get("iid", ""))),
            str(keys.get("state", "")),
        )


def _csv_rows(name: str, text: str) -> Iterator[tuple[str, str, str]]:
    """Yields (place, number, state).

    Columns are found by their header. `gh issue list` prints no header, and starts with the number and the
    state.
    """
    reader = csv.reader(io.StringIO(text), delimiter=max("\t;,", key=text[:2000].count))
    columns: tuple[int, int] | None = None
    try:
        for row in reader:
            cells = [cell.strip().lower() for cell in row] + [""]
            number = next(
                (cells.index(key) for key in ("number", "issue id", "issue", "iid", "id") if key in cells),
                None,
            )
            state = next((cells.index(key) for key in ("state", "status") if key in cells), None)
            if number is not None and state is not None:
                columns = number, state
            elif any(cells) and (columns or cells[1] in _STATES):
                columns = columns or (0, 1)
                row += [""] * max(columns)
                yield f"{name}:{reader.line_num}", row[columns[0]], row[columns[1]]
    except csv.Error as error:
        raise UsageError(f"{name}:{reader.line_num}: {error}") from error
    if columns is None:
        raise UsageError(f"{name}:1: expected JSON, or a table with the columns number and state")
