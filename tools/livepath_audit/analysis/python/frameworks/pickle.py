"""Unpickling, which builds classes that no call names.

Such a class is likely to be one that the unpickling file imports, or that an unknown object is tested for.
"""

from functools import partial

from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import containers, escapes, handoff
from livepath_audit.analysis.python.flow.state import PROGRAM, Handler, Site, mark, when_marked
from livepath_audit.analysis.python.flow.values import DATA, ClassObject, Container
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.library import Library, words

_LOADS = words(
    "pickle.load pickle.loads dill.load dill.loads cloudpickle.load cloudpickle.loads joblib.load torch.load"
)
_UNPICKLES = "unpickles"


class Pickle(Framework):
    library = Library(loaders=_LOADS)

    def function(self, dotted: str) -> Handler | None:
        if dotted in _LOADS:
            return _load
        return _isinstance if dotted == "builtins.isinstance" else None


def _load(site: Site) -> Values:
    flow, module = site.flow, site.frame.module
    keywords = site.call.keywords if site.call else ()
    if site.frame.code.literals(tuple(at for key, at in keywords if key == "weights_only")) != [True]:
        mark(flow, PROGRAM, _UNPICKLES)
        for name in flow.index.global_names(module):
            for meaning in flow.index.member(module, name):
                if isinstance(meaning, Class) and meaning.home is not module:
                    _build(site, ClassObject(meaning))
    return handoff.leave(site, trusted=True)


def _isinstance(site: Site) -> Values:
    flow = site.flow

    def on_subject(value: AbstractValue) -> None:
        if value is UNKNOWN:
            flow.each(site.arg(1), partial(_build, site))

    when_marked(flow, PROGRAM, _UNPICKLES, lambda: flow.each(site.arg(0), on_subject))
    return DATA


def _build(site: Site, value: AbstractValue) -> None:
    flow = site.flow
    if isinstance(value, ClassObject):
        escapes.build_from_outside(flow, value.cls, site.place, site.line, "it may be unpickled")
    elif isinstance(value, Container) and flow.first_time(_build, site, value):
        flow.each(containers.elements(flow, value), partial(_build, site))
