"""Routers, blueprints and command groups. What is registered on one runs only once it is included.

A router counts as included when it is handed to an application, to an included router, or to any code that
the analysis cannot see.
"""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import handoff
from livepath_audit.analysis.python.flow.state import Site, when_marked
from livepath_audit.analysis.python.flow.values import Function, Model, Router
from livepath_audit.analysis.python.places import Junction

_NEVER_INCLUDED = "it is registered on a router or group that production never includes"


def make(site: Site) -> Values:
    flow = site.flow
    result = handoff.leave(site, trusted=True)
    if flow.program.is_large:  # Outlined code may include it unseen.
        return result
    router = Router(site.place, Junction(flow.home, site.frame.token("router"), _NEVER_INCLUDED))
    if site.frame.code.kind == "module":  # Whoever loads the module as a plug-in may look for its routers.
        when_marked(flow, flow.module, "escaped", partial(flow.escape, router))
    return router


def attribute(router: Router, name: str, site: Site) -> Values:
    if name in site.flow.index.known.router_methods:
        return Model(_register, router)
    if name == "cli":  # A blueprint's commands are registered along with it.
        return router
    site.flow.escape(router)  # Its routes may be copied from it, for example.
    return None


def _gated(router: Router, site: Site) -> Site:
    """The same call, whose functions and routers now wait for this router to be included."""
    flow = site.flow

    def gate(value: AbstractValue) -> Values:
        if isinstance(value, Router):
            flow.add_edge(site.place, value.included, site.line, needs=(router.included,))
            return None
        return replace(value, needs=(*value.needs, router.included)) if isinstance(value, Function) else value

    args = [flow.map(each, gate) for each in site.args]
    return replace(site, args=args, keywords=[(key, flow.map(each, gate)) for key, each in site.keywords])


@handoff.effect
def _register(router: Router, site: Site) -> Values:
    """`router.get(path)`, `router.add_route(path, function)` or `router.include_router(other)`."""
    if site.decorating:
        return _decorate(router, site)
    handoff.leave(_gated(router, site), trusted=True)
    return Model(_decorate, router)


@handoff.effect
def _decorate(router: Router, site: Site) -> Values:
    """The function that comes back can be called directly, whatever becomes of the router."""

    def ungated(value: AbstractValue) -> AbstractValue:
        return replace(value, needs=value.needs[:-1]) if isinstance(value, Function) else value

    return site.flow.map(handoff.register_callback(False, _gated(router, site)), ungated)
