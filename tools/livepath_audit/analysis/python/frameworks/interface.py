"""All that the analysis can ask of a framework."""

import re
from collections.abc import Iterator

from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow.state import Frame, Handler, Site
from livepath_audit.analysis.python.index import Index
from livepath_audit.analysis.python.ir import Unit
from livepath_audit.analysis.python.library import Convention, Library
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.settings.algebra import Term
from livepath_audit.analysis.python.settings.state import SettingsFlow
from livepath_audit.analysis.python.starts import Kind, Start
from livepath_audit.project.tree import Project


class Framework:
    """One library's knowledge. A subclass overrides what it needs, and None always means "not mine"."""

    # What its names mean. Most frameworks need no more.
    library = Library()
    conventions: tuple[Convention, ...] = ()

    def starts(self, index: Index, project: Project) -> Iterator[Start]:
        """The files and names that the framework loads by itself."""
        for convention in self.conventions:
            is_used = not convention.package or index.users_of(convention.package)
            for module in index.shipped if is_used else ():
                if _follows(index, module, convention):
                    names = ["", *(n for n in index.global_names(module) if re.fullmatch(convention.uses, n))]
                    kind: Kind = "command" if convention.is_script else "framework"
                    yield from (Start(module, name, kind, convention.is_program) for name in names)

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


def _follows(index: Index, module: Module, convention: Convention) -> bool:
    assert module.summary is not None
    imported = (name for level, name in module.summary.imports if not level)
    return bool(
        re.fullmatch(f"(?:.*/)?(?:{convention.path})", module.path)
        and not (convention.is_top and index.is_imported(module))
        and (not convention.imports or any(re.fullmatch(convention.imports, name) for name in imported))
        and (not convention.binds or any(re.fullmatch(convention.binds, n) for n in module.summary.bindings))
    )
