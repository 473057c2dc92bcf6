"""pydantic and attrs: field declarations, and the validators that run when a model is built."""

from livepath_audit.analysis.python import libraries
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import externals, handoff
from livepath_audit.analysis.python.flow.framework import Framework
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.flow.values import Model

_FIELDS = ("pydantic.Field", "pydantic.PrivateAttr", "attr.ib", "attr.field", "attrs.field")


class Pydantic(Framework):
    def function(self, dotted: str) -> Handler | None:
        if dotted.startswith("pydantic") and dotted.rpartition(".")[2] in libraries.VALIDATORS:
            return _validator
        return externals.field if dotted in _FIELDS else None


def _validator(site: Site) -> Values:
    return (
        handoff.register_callback(True, site) if site.decorating else Model(handoff.register_callback, True)
    )
