"""Matrix rows: the Markdown tables that give each capability an id and a state."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from livepath_audit.records.anchors import Anchor, anchors_in
from livepath_audit.records.library import (
    Library,
    Malformed,
    headless_table,
    is_markdown,
    is_upstream,
    ragged_row,
)
from livepath_audit.records.markdown import Table, Text
from livepath_audit.records.owed import is_owed_section

_COLUMNS = {
    "id": r"^(?:id|row|row id|stable id)$",
    "state": r"^(?:\w+ )?(?:state|status)$",
    "owner": r"^owner\b",
    "spec": r"^(?:spike ?/ ?)?specs?\b",
    "code": r"\b(?:code|implementation)\b",
    "tests": r"\btests?\b",
}


@dataclass(slots=True)
class MatrixRow:
    path: str
    line: int
    id: str
    # What the State cell holds: one word, if all is well.
    states: list[str]
    has_owner_column: bool
    owner: str
    specs: list[Anchor]
    code: list[Anchor]
    tests: list[Anchor]
    # Every anchor and link of the row.
    anchors: list[Anchor]

    @property
    def state(self) -> str:
        return self.states[0] if self.states else ""


@dataclass(slots=True)
class Matrices:
    rows: list[MatrixRow] = field(default_factory=list)
    malformed: list[Malformed] = field(default_factory=list)
    has_upstream_column: bool = False


def load_matrices(library: Library) -> Matrices:
    matrices = Matrices()
    named = library.matching("matrices", library.project.config.matrices)
    records = set(library.records)
    for path in named or library.records + library.prose:
        expected = bool(named) or (path in records and "matri" in path.lower())
        for section in library.sections(
            path, r"\|[^\w|]*+(?:\w++ )?(?:state|status)\b|\b(?:state|status)[^\w|]*+\|"
        ):
            for block in () if is_owed_section(section) else section.blocks:
                if isinstance(block, Table) and (columns := _columns(block, expected)):
                    matrices.has_upstream_column |= any(map(is_upstream, block.header))
                    matrices.rows += _rows(path, block, columns, matrices.malformed)
                elif isinstance(block, Text) and block.is_broken_table and _has_matrix_header(block):
                    matrices.malformed.append(headless_table(path, block))
    return matrices


def _has_matrix_header(paragraph: Text) -> bool:
    titles = [cell.strip(" \t*_`").lower() for cell in paragraph.source.partition("\n")[0].split("|")]
    return all(any(re.search(_COLUMNS[name], title) for title in titles) for name in ("id", "state"))


def _columns(table: Table, expected: bool) -> dict[str, int]:
    """The index of each known column. Empty if the table is not a matrix."""
    ours = Table(["" if is_upstream(title) else title for title in table.header], [])
    found = {name: index for name, pattern in _COLUMNS.items() if (index := ours.column(pattern)) is not None}
    details = found.keys() - {"id", "state"}
    is_matrix = details if expected else "spec" in details and details & {"code", "tests"}
    return found if {"id", "state"} <= found.keys() and is_matrix else {}


def _rows(
    path: str, table: Table, columns: dict[str, int], malformed: list[Malformed]
) -> Iterator[MatrixRow]:
    for row in table.rows:
        cells = {name: row.cells[index] for name, index in columns.items()}
        if sum(not cell.is_empty for cell in row.cells) == 1 and not cells["id"].source.startswith("`"):
            continue  # A caption between groups of rows.
        if row.written != len(table.header):
            malformed.append(ragged_row(path, table, row))
            continue
        if cells["id"].is_empty:
            malformed.append(Malformed(path, row.line, "this row has no ID"))
            continue
        cited = {
            cell: [replace(each, upstream=each.upstream or is_upstream(title)) for each in _cited(cell, path)]
            for cell, title in zip(row.cells, table.header, strict=True)
        }
        specs, code, tests = (
            cited[cells[name]] if name in cells else [] for name in ("spec", "code", "tests")
        )
        planned = "spec" in cells and cells["spec"].plain.lower().startswith("planned")
        yield MatrixRow(
            path,
            row.line,
            next((span.text for span in cells["id"].spans if span.kind == "code"), cells["id"].plain),
            _states(cells["state"]),
            "owner" in cells,
            "" if "owner" not in cells or cells["owner"].is_empty else cells["owner"].plain,
            [] if planned else [each for each in specs if is_markdown(each.file)],
            code,
            tests,
            [anchor for anchors in cited.values() for anchor in anchors],
        )


def _cited(cell: Text, path: str) -> list[Anchor]:
    """The anchors of a cell. If it has none in backticks, semicolons separate them."""
    if found := anchors_in(cell, path):
        return found
    return anchors_in(
        Text(" ".join(f"`{part}`" for part in cell.source.replace("`", "").split(";")), cell.line), path
    )


def _states(cell: Text) -> list[str]:
    """The words of a State cell, without any remark in parentheses or after a dash."""
    written = "".join(
        f"`{span.text}`" if span.kind == "code" else span.text for span in cell.spans if not span.struck
    )
    head = re.split(r"\(|\s[-\u2013\u2014]\s", written)[0]
    words = re.findall(r"`([^`]+)`", head) or re.findall(r"\w[\w -]*", head)
    return [word.strip().upper() for word in words]
