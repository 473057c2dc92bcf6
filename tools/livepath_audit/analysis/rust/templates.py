"""Templates that a derive compiles into Rust, as those of Askama, Rinja and Sailfish."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from livepath_audit.analysis.rust.attributes import arguments_of
from livepath_audit.analysis.rust.program import Program
from livepath_audit.analysis.rust.walk.body import new_walk
from livepath_audit.errors import SourceError
from livepath_audit.project.tree import Project
from livepath_audit.syntax.rust.grammar import parse_code

_TAG = re.compile(r"\{[{%](.{1,2000}?)[%}]\}|<%(.{1,2000}?)%>", re.DOTALL)
_FILE_NAME = re.compile(r'"([\w./-]+\.\w+)"')


def add_calls(program: Program) -> None:
    """Using a template's type may call whatever the tags of the template name."""
    project, files = program.graph.project, defaultdict(list)
    for path in project.files:
        files[posixpath.basename(path)].append(path)
    for record in program.records:
        if written := arguments_of(record.attributes, "template"):
            walk = new_walk(program, record.context, (record.enum or record).used)
            walk.mention(" ; ".join(_tags(written, project, files)), parse_code(""), "a template names it")


def _tags(attribute: str, project: Project, files: dict[str, list[str]]) -> Iterator[str]:
    """The code in the template that an attribute holds or names, and in those that it includes or extends."""
    texts, seen = [attribute], set()
    for text in texts:
        tags = ["".join(groups) for groups in _TAG.findall(text)]
        yield from tags
        for name in _FILE_NAME.findall(text if text is attribute else " ".join(tags)):
            for path in files.get(posixpath.basename(name), ()):
                if path not in seen and f"/{path}".endswith("/" + name.lstrip("./")):
                    seen.add(path)
                    with suppress(SourceError):
                        texts.append(project.read_text(path))
