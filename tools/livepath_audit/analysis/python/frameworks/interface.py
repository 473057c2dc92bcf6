"""All that the analysis can ask of a framework."""

from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow.state import Frame, Handler, Site
from livepath_audit.analysis.python.ir import Unit
from livepath_audit.analysis.python.library import Library
from livepath_audit.analysis.python.settings.algebra import Term
from livepath_audit.analysis.python.settings.state import SettingsFlow


class Framework:
    """One library's knowledge. A subclass overrides what it needs, and None always means "not mine"."""

    # What its names mean. Most frameworks need no more.
    library = Library()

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

    def run_tests(self, body: Frame) -> None:
        """Make roots of the tests in a module that is not production code, once its body has run."""

    def makes_commands(self, unit: Unit) -> bool:
        """Whether the functions that a file registers are commands, whose parameters are options."""
        return False

    def command_option(self, flow: SettingsFlow, site: Site) -> tuple[str, Term] | None:
        """For a call that declares an option of a command: the parameter that it fills, and its value."""
        return None

    def parameter_option(self, flow: SettingsFlow, frame: Frame, name: str) -> Term | None:
        """The value of a command's parameter, where no call declares an option for it."""
        return None
