"""Routers, blueprints and command groups. What is registered on one runs only once it is included.

A router counts as included when it is handed to an application, to an included router, or to any code that
the analysis cannot see. One of several applications waits in the same way to be served or mounted, and a
thread to be started.
"""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import handoff
from livepath_audit.analysis.python.flow.state import Site, when_marked
from livepath_audit.analysis.python.flow.values import FOREIGN, Function, Model, Router
from livepath_audit.analysis.python.library import words
from livepath_audit.analysis.python.places import Junction

_NEVER_INCLUDED = "it is registered on a router or group that production never includes"
_NEVER_SERVED = "it is registered on an application that production never serves or mounts"
_NEVER_STARTED = "it is the target of a thread or process that production never starts"
_STARTS_NO_THREAD = words("daemon name ident pid exitcode setDaemon setName is_alive join cancel terminate")


def make(site: Site) -> Values:
    result = handoff.leave(site, trusted=True)
    # Outlined code may include it unseen.
    return result if site.flow.program.is_large else _waiting(site, _NEVER_INCLUDED)


def make_application(site: Site) -> Values:
    """A project's only or main application is taken to be served, even if no command is found to do so."""
    result = handoff.leave(site, trusted=True)
    if site.flow.program.is_large or not site.flow.index.has_several_applications() or _is_main(site):
        return FOREIGN if result is UNKNOWN else result
    return _waiting(site, _NEVER_SERVED)


def _is_main(site: Site) -> bool:
    """Whether it is the global `app` of a file that no other imports."""
    flow, code = site.flow, site.frame.code
    bound = flow.unit.bindings.get("app", ()) if code.kind == "module" else ()
    return any(code.ops[each.register] is site.call for each in bound) and not flow.index.is_imported(
        flow.module
    )


def make_thread(target: Values, site: Site) -> tuple[Values, Values]:
    """The thread, and its target, which now waits for it to be started."""
    if site.flow.program.is_large:
        return UNKNOWN, target
    thread = _waiting(site, _NEVER_STARTED, is_thread=True)
    return thread, _gated(thread, site.derive(target)).arg(0)


def _waiting(site: Site, obstacle: str, is_thread: bool = False) -> Router:
    flow = site.flow
    router = Router(site.place, Junction(flow.home, site.frame.token("router"), obstacle), is_thread)
    if site.frame.code.kind == "module":  # Whoever loads the module as a plug-in may look for its routers.
        when_marked(flow, flow.module, "escaped", partial(flow.escape, router))
    return router


def attribute(router: Router, name: str, site: Site) -> Values:
    if router.is_thread:
        if name in ("start", "run"):
            site.flow.add_edge(site.place, router.included, site.line)
        elif name not in _STARTS_NO_THREAD:
            site.flow.escape(router)
        return None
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
