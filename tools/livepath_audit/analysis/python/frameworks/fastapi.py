"""FastAPI, and Starlette and uvicorn beneath it."""

from functools import partial

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import functions, handoff, types
from livepath_audit.analysis.python.flow.state import Frame, Handler, Site
from livepath_audit.analysis.python.flow.values import ClassObject
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class FastApi(Framework):
    library = Library(
        trusted_packages=words("fastapi starlette uvicorn"),
        certain_hooks=words("dispatch stream_response render"),
        registering=words(
            "get post put patch delete head options route api_route websocket middleware "
            "exception_handler on_event add_api_route add_route add_middleware add_exception_handler "
            "add_event_handler add_task include_router"
        ),
        routers=words("fastapi.APIRouter fastapi.routing.APIRouter"),
        applications=words("fastapi.FastAPI starlette.applications.Starlette"),
        router_methods=words(
            "get post put patch delete head options trace route api_route websocket websocket_route "
            "on_event add_api_route add_route add_api_websocket_route add_event_handler include_router "
            "middleware add_middleware exception_handler add_exception_handler"
        ),
        forwarding=words("run_in_threadpool add_task"),
        application_types=words("ASGIApp ASGIApplication ASGI3Application"),
        loaders=words("Depends"),
        renderers=words("TemplateResponse"),
    )

    def function(self, dotted: str) -> Handler | None:
        return (
            _depends if dotted in ("fastapi.Depends", "fastapi.params.Depends", "fastapi.Security") else None
        )

    def inject(self, frame: Frame) -> None:
        """A parameter whose default is `Depends(provider)` gets what the provider gives."""
        flow = frame.flow
        for param, target in zip(frame.code.params, frame.params, strict=True):
            site = None if param.default is None else frame.enclosing(1).sites.get(param.default)
            if site and site.callee_name == "Depends":
                provided = flow.call(site.arg(0), site.derive(keywords=[(ir.DOUBLE_STAR, UNKNOWN)]))
                flow.into(flow.map(provided, partial(functions.yielded, flow)), target)


def _depends(site: Site) -> Values:
    """With no provider, it builds the class that it annotates."""
    flow, code = site.flow, site.frame.code
    if site.arguments() == []:
        for function in code.functions:
            for param, line in zip(function.params, function.positions.params, strict=True):
                is_own = line == site.line if param.default is None else code.ops[param.default] is site.call
                for cls in types.classes_in(flow, param.annotation, flow.module) if is_own else ():
                    handoff.hand_over(ClassObject(cls), site, trusted=True)
        for alias in code.find(ir.Build):  # The key of `Annotated[Page, Depends()]`.
            if any(code.ops[each] is site.call for each in alias.elements[1:]):
                annotated = site.frame.held[alias.elements[0]]
                flow.each_of(annotated, ClassObject, lambda each: handoff.hand_over(each, site, trusted=True))
    return handoff.leave(site, trusted=True)
