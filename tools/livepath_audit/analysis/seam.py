"""What a language module provides."""

from collections.abc import Mapping
from typing import Any, Protocol

from livepath_audit.analysis.facts import Facts
from livepath_audit.project.tree import Project


class Language(Protocol):
    """A module with these names is a language. `registry.py` lists them."""

    NAME: str
    SUFFIXES: tuple[str, ...]

    def parse(self, path: str, source: bytes) -> Any:
        """Digest one file, or raise SourceError.

        The result is pickled and cached by path and content, so it may depend on nothing else.
        """

    def has_roots(self, units: Mapping[str, Any], project: Project) -> bool:
        """Whether discovery finds a production root. If no language does, `--library` is assumed."""

    def link(self, units: Mapping[str, Any], project: Project, facts: Facts) -> None:
        """Resolve names across the parsed files, keyed by path, and append to `facts`."""
