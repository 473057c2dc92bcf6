"""Which part of a file was edited, and whether the call graph can follow that."""

import re

from livepath_audit.mutation.evidence import EVIDENCE_FOLDER
from livepath_audit.mutation.gates import GATES_FOLDER
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.review.change import File
from livepath_audit.syntax.comments import normalize
from livepath_audit.syntax.registry import language_of
from livepath_audit.syntax.tree import Function, Source

_PROSE = re.compile(
    r"(?i)\.(?:md|markdown|rst|adoc|png|jpe?g|svg|gif)$|(?:^|/)(?:licen[cs]e|notice|authors|readme|changelog)[^/]*$"
)
_PRIVATE_IMPORT = re.compile(r"\s*(?:use\s.*;|#\s*include\s*<.*>)\s*$")


def why_untraceable(file: File, project: Project) -> str:
    """Why the call graph cannot tell what a change to this file reaches. Empty if it can."""
    path, is_test = file.path, project.role(file.path) is Role.TEST
    if not language_of(path):
        is_inert = (_PROSE.search(path) and not is_test) or path.startswith((GATES_FOLDER, EVIDENCE_FOLDER))
        return "" if is_inert else "the call graph cannot tell what reads this file"
    name = path.rpartition("/")[2]
    if name in ("setup.py", "build.rs") or (name == "conftest.py" and is_edited_outside_functions(file)):
        return "it sets up the build or the test run"
    if file.old is None or (is_test and any(each.is_test for each in file.old.functions)):
        return ""
    if file.new is None:
        return "it was removed, and with it the edges that led there"
    if file.new.idioms.is_compiled and _outside(file.old, imports=False) != _outside(file.new, imports=False):
        return "it changed outside its functions, and any file may use a type, constant or macro"
    return ""


def is_edited_outside_functions(file: File) -> bool:
    return _outside(file.old, imports=True) != _outside(file.new, imports=True)


def edited_functions(old: Source, new: Source) -> list[Function]:
    """The functions whose text changed. Their trees would miss a changed cast or annotation."""
    before = {(each.name, _code(each)) for each in old.functions[1:]}
    return [each for each in new.functions[1:] if (each.name, _code(each)) not in before]


def _code(function: Function) -> tuple[str, ...]:
    return normalize("\n".join(function.file.lines[function.first - 1 : function.last]), function.file.path)


def _outside(source: Source | None, imports: bool) -> tuple[str, ...]:
    if source is None:
        return ()
    inside = {line for each in source.functions[1:] for line in range(each.first, each.last + 1)}
    rest = (text for line, text in enumerate(source.lines, 1) if line not in inside)
    return normalize(
        "\n".join(each for each in rest if imports or not _PRIVATE_IMPORT.match(each)), source.path
    )
