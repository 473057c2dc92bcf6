"""From the text of a C or C++ file to its syntax tree, and from the tree's nodes back to the text.

Four passes stand between them, and none needs a build:

1. `source.py` removes comments and directives, and encodes strings. This depends on the file alone.
2. `macros.py` expands the macros that the project defines.
3. `repair.py` rewrites the macros that it does not define into something that the grammar accepts.
4. `grammar.py` parses the result.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from livepath_audit.errors import SourceError
from livepath_audit.syntax.cpp.grammar import parse_code
from livepath_audit.syntax.cpp.includes import Includes, is_c
from livepath_audit.syntax.cpp.macros import Expanded, MacroTable
from livepath_audit.syntax.cpp.offsets import Rewritten, as_bytes
from livepath_audit.syntax.cpp.repair import repair
from livepath_audit.syntax.cpp.source import Unit, compilable, digest
from livepath_audit.syntax.model import Files, Splice
from livepath_audit.syntax.native.mutants import Edit, spliced
from livepath_audit.syntax.native.nodes import Syntax, read_source
from livepath_audit.syntax.registry import CPP, language_of

_TYPE_NAME = re.compile(
    r"\b(?:class|struct|union|enum|using)\s+(?:[A-Z_0-9]+\s+)??([A-Z][A-Z_0-9]+)\s*(?:final\b|[:{=])"
)


@dataclass
class Preprocessed:
    """One file after all four passes."""

    expanded: Expanded
    repaired: Rewritten
    # The (row, code) of the macro arguments that the repair had to take out.
    removed: list[tuple[int, str]]
    root: Syntax

    def line(self, syntax: Syntax, end: bool = False) -> int:
        lines = self.expanded.lines
        return lines[min((syntax.end_point if end else syntax.start_point)[0], len(lines) - 1)]


class Preprocessor:
    """The includes and macros of a whole project."""

    def __init__(self, units: Mapping[str, Unit], project: Files | None) -> None:
        self.units = units
        self.includes = Includes(units, project.files if project else [])
        self.macros = MacroTable(units, self.includes, project)
        # Types whose names are in capitals, and so look like macros.
        self._types = {name for unit in units.values() for name in _TYPE_NAME.findall(unit.code)}

    @classmethod
    def of(cls, project: Files) -> "Preprocessor":
        units = {}
        for path in (path for path in project.files if language_of(path) is CPP):
            with suppress(SourceError):
                units[path] = digest(read_source(project.read_bytes(path)))
        return cls(units, project)

    def parse(self, path: str, expanded: Expanded | None = None) -> Preprocessed:
        """The file with its macros expanded, unless `expanded` gives the code to parse."""
        expanded = expanded or self.macros.expand(path)
        repaired, removed = repair(expanded.code.text, self._types, is_c(path))
        return Preprocessed(expanded, repaired, removed, parse_code(repaired.text))


class SourceTree:
    """A preprocessed file's tree, with the way back from its nodes to the bytes of the file."""

    def __init__(self, parsed: Preprocessed, stripped: Rewritten, source: bytes, encoded: Rewritten) -> None:
        """`stripped` leads from the file's text to the code that was expanded, and `encoded` to `source`."""
        self.parsed, self.root = parsed, parsed.root
        self._stripped, self._source, self._encoded = stripped, source, encoded

    @cached_property
    def _characters(self) -> Rewritten:
        return as_bytes(self.parsed.repaired.text)

    def _in_expansion(self, start: int, end: int) -> tuple[int, int]:
        return self.parsed.repaired.back(*self._characters.back(start, end))

    def _in_file(self, start: int, end: int) -> tuple[int, int]:
        return self._encoded.forward(*self._stripped.back(*self.parsed.expanded.code.back(start, end)))

    def _with_macro_uses(self, start: int, end: int) -> tuple[int, int]:
        """A range of the expanded code, widened to hold the whole of each expansion that it cuts."""
        code = self.parsed.expanded.code
        return code.forward(*code.back(start, end))

    def locate(self, start: int, end: int) -> tuple[int, int]:
        return self._in_file(*self._in_expansion(start, end))

    def code(self, node: Syntax) -> str:
        return self._source[slice(*self.locate(node.start_byte, node.end_byte))].decode()

    def is_generated(self, node: Syntax) -> bool:
        """Whether a macro produced the node's first token."""
        start = self._in_expansion(node.start_byte, node.end_byte)[0]
        return self._with_macro_uses(start, start + 1) != (start, start + 1)

    def splices(self, edits: Sequence[Edit]) -> Iterator[Splice]:
        """An edit to part of a macro's expansion replaces the use of the macro with the edited expansion."""
        code = self.parsed.expanded.code.text
        inside_macros = defaultdict(list)
        for edit in edits:
            start, end = self._in_expansion(edit.start, edit.end)
            first, last = self._with_macro_uses(start, end)
            if code[first:start].strip() or code[end:last].strip():
                inside_macros[first, last].append((start - first, end - first, edit.rewrite(code[start:end])))
            else:
                start, end = self._in_file(start, end)
                yield Splice(start, end, edit.rewrite(self._source[start:end].decode()))
        for (first, last), inner in inside_macros.items():
            start, end = self._in_file(first, last)
            expansion = compilable(" ".join(spliced(code[first:last], inner).split()))
            yield Splice(start, end, expansion + "\n" * self._source.count(b"\n", start, end))
