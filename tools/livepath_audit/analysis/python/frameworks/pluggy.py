"""pluggy, whose manager calls each function that is marked as the implementation of a hook."""

from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import handoff
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.flow.values import Model
from livepath_audit.analysis.python.frameworks.interface import Framework


class Pluggy(Framework):
    def function(self, dotted: str) -> Handler | None:
        return (lambda site: Model(_mark)) if dotted == "pluggy.HookimplMarker" else None


@handoff.effect
def _mark(_: None, site: Site) -> Values:
    """It is written as `@hookimpl`, or with options as `@hookimpl(tryfirst=True)`."""
    return handoff.register_callback(False, site) if site.args else Model(_mark)
