"""`functools.singledispatch`."""

from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import PointsToSet, Values, rule
from livepath_audit.analysis.python.flow import escapes, functions, handoff
from livepath_audit.analysis.python.flow.state import Flow, Site, when_marked
from livepath_audit.analysis.python.flow.values import Function, Model
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.places import Body


class SingleDispatch(Framework):
    def attribute(self, value: AbstractValue, name: str, site: Site) -> Values:
        is_generic = isinstance(value, Function) and value.body.header.is_generic
        return Model(_register, value) if is_generic and name == "register" else None


@handoff.effect
def _register(generic: Function, site: Site) -> Values:
    """`@generic.register`. The generic function calls what is registered."""
    flow = site.flow

    def add(value: AbstractValue) -> Values:
        if not isinstance(value, Function):
            return None
        escapes.enter(flow, value, generic.body, site.line, "")
        _dispatch(flow, generic.body)
        return value

    added = flow.union(*(flow.map(each, add) for each in site.arguments()))
    return added if site.decorating else flow.union(added, Model(_register, generic))


@rule
def _dispatch(flow: Flow, generic: Body) -> None:
    """The implementations of a generic function get its arguments, and give its result."""

    def on_call() -> None:
        frame = functions.frame_of(flow, generic)
        for target in frame.params:
            flow.escape(target)
        if isinstance(frame.result, PointsToSet):
            flow.into(UNKNOWN, frame.result)

    when_marked(flow, generic, "started", on_call)
