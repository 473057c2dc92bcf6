"""How the analysis asks what a third-party library does. The answers are in `frameworks/`."""

from __future__ import annotations

from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow.state import Frame, Handler, Site


class Framework:
    """One library's knowledge. A subclass overrides what it needs, and None always means "not mine"."""

    def function(self, dotted: str) -> Handler | None:
        """The effect of calling one of the library's functions or classes."""
        return None

    def method(self, name: str, site: Site) -> Values:
        """The effect of calling a method of an unknown object, where its name gives the library away."""
        return None

    def attribute(self, value: AbstractValue, name: str, site: Site) -> Values:
        """An attribute that the library gives to one of the tree's functions, or to an object of its own."""
        return None

    def inject(self, frame: Frame) -> None:
        """Supply the arguments of a decorated function that the library calls."""
