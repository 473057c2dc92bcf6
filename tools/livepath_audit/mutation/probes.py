"""Versions of a mutant that leave a mark when they are loaded and when their changed line runs.

They never decide an outcome. They run afterwards, when it is not known whether the mutant was loaded.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from livepath_audit.errors import SourceError
from livepath_audit.mutation.child.hook import with_probes
from livepath_audit.mutation.edits import changed_lines
from livepath_audit.mutation.model import Edit
from livepath_audit.syntax.registry import PYTHON, language_of, parse_file


@dataclass(frozen=True)
class Probe:
    edits: tuple[Edit, ...]
    marks_loading: bool
    marks_line: bool


def probes_of(edits: tuple[Edit, ...], marks: Path) -> Iterator[Probe]:
    """The probes to try, most informative first. A constant function or a ban on unsafe code rejects some."""
    code = [edit for edit in edits if edit.after is not None and language_of(edit.path)]
    is_python = all(language_of(edit.path) is PYTHON for edit in code)
    for loading, line in [(True, True)] if is_python else [(True, True), (True, False), (False, True)]:
        try:
            probed = {edit.path: _probed(edit, marks, loading, line) for edit in code}
        except (SyntaxError, SourceError):  # For example, Python that is newer than this interpreter.
            return
        if not probed or None in probed.values():
            return
        yield Probe(
            tuple(replace(edit, after=probed.get(edit.path, edit.after)) for edit in edits), loading, line
        )


def made_invalid(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
    """The same files with invalid content. A command that still passes does not read them."""
    return tuple(replace(edit, after=b'\n#error "{[<\n)\x01"') for edit in edits)


def _probed(edit: Edit, marks: Path, loading: bool, line: bool) -> bytes | None:
    data, lines = edit.after or b"", changed_lines(edit) if line else []
    ran, loaded = str(marks / "line"), str(marks / "loaded")
    if language_of(edit.path) is PYTHON:
        return _probed_python(data, lines, ran, loaded)
    file = parse_file(edit.path, data)
    text = file.with_probes(lines, ran, loaded if loading else None) if file else None
    return None if text is None else text.encode()


def _probed_python(data: bytes, lines: list[int], ran: str, loaded: str) -> bytes:
    """Places the probes as the import hook does, for a process that the hook could not watch."""
    mark = "__import__('os').makedirs({!r}, exist_ok=True)".format
    tree = with_probes(data, lines, mark(ran))
    futures = [at + 1 for at, each in enumerate(tree.body) if getattr(each, "module", "") == "__future__"]
    first = max(futures, default=int(ast.get_docstring(tree) is not None))
    tree.body.insert(first, ast.parse(mark(loaded)).body[0])
    return ast.unparse(tree).encode()
