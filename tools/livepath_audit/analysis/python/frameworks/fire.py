"""Python Fire, which makes a command of each public member of what it is given, and its kin."""

from functools import partial

from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import containers, escapes, handoff
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.flow.values import ClassObject, Container, Instance, ModuleObject
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class Fire(Framework):
    library = Library(loaders=words("Fire"), calling_packages=words("jsonargparse tyro defopt argh absl"))

    def function(self, dotted: str) -> Handler | None:
        return _fire if dotted in ("fire.Fire", "fire.core.Fire") else None


def _fire(site: Site) -> Values:
    """Given nothing, it takes the module that calls it."""
    given = site.arg(0) or site.keyword("component") or ModuleObject(site.frame.module)
    site.flow.each(given, partial(_offer, site))
    return UNKNOWN


def _offer(site: Site, value: AbstractValue) -> None:
    flow = site.flow
    if not flow.first_time(_offer, site, value):
        return
    handoff.hand_over(value, site, trusted=True)
    if isinstance(value, Container):
        flow.each(containers.elements(flow, value), partial(_offer, site))
    elif isinstance(value, ClassObject | Instance):
        for name, definer in value.cls.all_members().items():
            if name[0] != "_":
                escapes.hook(flow, definer, name, site.place, "")
    elif isinstance(value, ModuleObject):
        for name in (each for each in flow.index.global_names(value.module) if each[0] != "_"):
            flow.each(flow.load(value, name, site), partial(_offer_member, site))


def _offer_member(site: Site, value: AbstractValue) -> None:
    if not isinstance(value, ModuleObject):  # A module that it merely imports is no command.
        _offer(site, value)
