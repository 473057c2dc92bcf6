"""Typer, whose options are the parameters of its commands."""

from functools import partial

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow import handoff
from livepath_audit.analysis.python.flow.state import Frame, Handler
from livepath_audit.analysis.python.frameworks.click import COMPUTED
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words
from livepath_audit.analysis.python.settings.algebra import UNKNOWN, Setting, Term
from livepath_audit.analysis.python.settings.options import Declaration
from livepath_audit.analysis.python.settings.state import SettingsFlow


class Typer(Framework):
    library = Library(
        trusted_packages=words("typer"),
        registering=words("command callback add_typer"),
        routers=words("typer.Typer typer.main.Typer"),
        router_methods=words("command callback add_typer"),
    )

    def function(self, dotted: str) -> Handler | None:
        return partial(handoff.register_callback, False) if dotted == "typer.run" else None

    def makes_commands(self, unit: ir.Unit) -> bool:
        return (0, "typer") in unit.imports

    def parameter_option(self, flow: SettingsFlow, frame: Frame, name: str) -> Term | None:
        register = next((param.default for param in frame.code.params if param.name == name), None)
        if register is None or not self.makes_commands(flow.unit):
            return None
        outer, flag = frame.enclosing(1), "--" + name.replace("_", "-")
        site = outer.sites.get(register)
        if site is None or site.call is None:
            return Setting(flag, flow.term(outer, register))
        option = Declaration(flow, site)
        given = site.call.arguments[0] if site.args else option.keywords.get("default")
        if site.callee_name != "Option" or given is None or COMPUTED & option.keywords.keys():
            return UNKNOWN
        return Setting(option.flag or flag, flow.term(outer, given))
