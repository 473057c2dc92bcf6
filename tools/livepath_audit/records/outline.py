"""Looks up the names that anchors cite in one file, whether or not the audit reads its language."""

import re
from collections.abc import Sequence
from functools import cached_property

from livepath_audit.errors import SourceError
from livepath_audit.syntax.model import Definition, Files, ParsedFile, Span, TextFile
from livepath_audit.syntax.names import FileNames, is_anonymous, last_part, name_parts
from livepath_audit.syntax.registry import parse_file


class Outline:
    """The methods raise SourceError if the file cannot be parsed."""

    def __init__(self, path: str, data: bytes, project: Files) -> None:
        self.file, self._project = parse_file(path, data) or TextFile(path, data), project
        if "\0" in self.file.text:
            raise SourceError("holds NUL bytes, so it is not source text")

    @property
    def is_parsed(self) -> bool:
        return isinstance(self.file, ParsedFile)

    @property
    def definitions(self) -> Sequence[Definition]:
        return self.file.definitions if isinstance(self.file, ParsedFile) else ()

    def find(self, symbol: str) -> list[Definition]:
        """The definitions that a name fits. In a file that is not parsed, each mention counts as one."""
        if self._names is None:
            word = re.compile(rf"(?<!\w){re.escape(last_part(symbol))}(?!\w)")
            lines = (number for number, line in enumerate(self.file.lines, 1) if word.search(line))
            return [Definition(symbol, symbol, "variable", Span(0, 0, line, line)) for line in lines]
        return self._names.find(symbol) or self._names_in_project.find(symbol)

    def is_module(self, symbol: str) -> bool:
        """Whether this is the file's full name in reports, such as `app.cli`.

        One word is not enough, or `main.py::main` would still resolve once that function was gone.
        """
        parts = name_parts(symbol)
        is_full_name = len(parts) > 1 and parts[-1] in re.split(r"[/.]", self.file.path)
        return is_full_name and self._names is not None and self._names.is_module(symbol)

    def closest(self, symbol: str) -> Definition | None:
        return self._names.closest(symbol) if self._names else None

    def around(self, first: int, last: int) -> list[Definition]:
        """The innermost named definitions of more than one line that a range of lines touches."""
        touched = [
            each for each in self.definitions if each.span.line <= last and first <= each.span.end_line
        ]
        touched = [each for each in touched if not is_anonymous(each.name)]
        touched = [each for each in touched if each.span.line < each.span.end_line] or touched
        outer = {each.name.rpartition(".")[0] for each in touched}
        return [each for each in touched if each.name not in outer]

    @cached_property
    def _names(self) -> FileNames | None:
        return FileNames(self.file, self._project) if isinstance(self.file, ParsedFile) else None

    @cached_property
    def _names_in_project(self) -> FileNames:
        """With the names that other files' macros make. This reads those files, so it is tried last."""
        assert isinstance(self.file, ParsedFile)
        return FileNames(type(self.file)(self.file.path, self.file.data, self._project), self._project)
