"""Attributes that are used from templates."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Node
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.values import Frame, Site
from livepath_audit.analysis.python.lowering.scope import template_names
from livepath_audit.errors import SourceError

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program


class Templates:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._templates: Node | None = None
        self.has_literals = False

    def on_run(self, frame: Frame) -> None:
        """A body is reached, and with it the templates that it holds as strings."""
        for name in frame.code.template_names:
            if name in self.program.member_names:
                self.has_literals = True
                self.program.escapes.match_by_name(name, Site(frame, 0, frame.code.line))

    def render(self, site: Site) -> None:
        """A template that is rendered here may use any attribute that a template file names."""
        if not self._template_files:
            return
        if self._templates is None:
            self._templates = Node("templates", "", 0, 0, "python", "junction")
            for name in self._template_files:
                self.program.add_edge(self._templates, self.program.escapes.junction(name), 0)
        self.program.add_edge(site.place, self._templates, site.line, "named in a template")

    @cached_property
    def _template_files(self) -> list[str]:
        project, names = self.program.project, set()
        for path in project.files:
            in_folder = "template" in path.lower() and not path.endswith((".py", ".pyc", ".png", ".jpg"))
            if in_folder or path.lower().endswith(libraries.TEMPLATE_SUFFIXES):
                with suppress(SourceError):
                    names.update(template_names(project.read_text(path)))
        return sorted(names & self.program.member_names)
