"""Calls that make a guard: those in the `guards` setting, and those to a helper that always refuses."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Guard
from livepath_audit.analysis.python.flow.cells import Value
from livepath_audit.analysis.python.flow.values import Function, Site

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program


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

    def add_refusals(self) -> None:
        """`if bad: die(...)`, once it is known what every call reaches."""
        for frame in self.program.frames:
            for refusal, lines in zip(frame.code.refusals, frame.code.positions.refusals, strict=True):
                site = None if refusal.call is None else frame.sites.get(refusal.call)
                if site and site.targets and all(map(_always_refuses, site.targets)):
                    self.program.facts.guards.append(
                        Guard("refusal", frame.place(refusal.arm), *lines, refusal.text)
                    )


def _always_refuses(callee: Value) -> bool:
    if not isinstance(callee, Function):
        return False
    code = callee.closure.code
    return code.ends_by_refusing and not code.returns and code.yields is None
