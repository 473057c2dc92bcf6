"""FastAPI. Its routes are registered as any trusted decorator's are. Only its dependencies need more."""

from functools import partial

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN
from livepath_audit.analysis.python.flow import functions
from livepath_audit.analysis.python.flow.framework import Framework
from livepath_audit.analysis.python.flow.state import Frame


class FastApi(Framework):
    def inject(self, frame: Frame) -> None:
        """A parameter whose default is `Depends(provider)` gets what the provider gives."""
        flow = frame.flow
        for param, target in zip(frame.code.params, frame.params, strict=True):
            site = None if param.default is None else frame.enclosing(1).sites.get(param.default)
            if site and site.callee_name == "Depends":
                provided = flow.call(site.arg(0), site.derive(keywords=[(ir.DOUBLE_STAR, UNKNOWN)]))
                flow.into(flow.map(provided, partial(functions.yielded, flow)), target)
