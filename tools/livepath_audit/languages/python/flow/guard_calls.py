"""Calls that the `guards` setting makes guards."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from livepath_audit.languages.facts import Guard
from livepath_audit.languages.python.flow.values import Site

if TYPE_CHECKING:
    from livepath_audit.languages.python.flow.program import Program


class GuardCalls:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.patterns = program.project.config.guards

    def check(self, callee: str, site: Site) -> None:
        """`callee` is the dotted name that the call resolves to, or the name that it is written with."""
        if not self.patterns or site.call is None:
            return
        for pattern in self.patterns:
            glob = pattern.replace("::", ".").replace(":", ".")
            if fnmatchcase(callee, glob) or fnmatchcase(callee, f"*.{glob}"):
                self.program.facts.matched.add(pattern)
                text = f"{self.program.callee_name(site) or callee.rpartition('.')[2]}(...)"
                self.program.facts.guards.append(Guard("call", site.place, site.line, site.line, text))
