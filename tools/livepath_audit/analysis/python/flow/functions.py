"""The callee's side of a call: starting a frame, and its parameters and result."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN
from livepath_audit.analysis.python.engine.partition import (
    NARROW,
    STEPS_PER_INSTRUCTION,
    PointsToSet,
    Values,
    rule,
    shared,
)
from livepath_audit.analysis.python.flow import containers, types
from livepath_audit.analysis.python.flow.containers import ANY_KEY
from livepath_audit.analysis.python.flow.state import Flow, Frame, mark
from livepath_audit.analysis.python.flow.values import DATA, Container, Function, TypeOf, subtypes
from livepath_audit.analysis.python.ir import Code
from livepath_audit.analysis.python.places import Body, Token
from livepath_audit.analysis.python.summary import header_of

# Each use of a decorator gets its own copy, so that wrapping a live function does not revive a dead one.
# This many instructions may be copied for one function, after which its callers share a frame.
_COPY_BUDGET = 20_000


def closure(frame: Frame, code: Code, arm: int) -> Body:
    """A `def` or `lambda` has run in this frame."""
    outer = frame.body
    body = Body(outer.home, header_of(code), outer if outer.depth else None, None, outer.depth)
    frame.flow.closures.setdefault(code, body)
    frame.flow.defined_in[body] = frame, arm
    return body


def frame_of(flow: Flow, body: Body) -> Frame:
    """The frame of one of this module's bodies. A new one runs soon, after those of the bodies around it."""
    if (frame := flow.frames.get(body)) is not None:
        return frame
    code, parent = flow.codes[body.header.key]
    if body in flow.defined_in:
        outer: Frame | None = flow.defined_in[body][0]
    else:
        outer = frame_of(flow, body.outer or Body(body.home, header_of(parent))) if parent else None
    frame = Frame(flow, body, code, outer)
    if frame.outlined:  # One scan of its module stands for running all its bodies.
        if flow.first_time("is scanned"):
            flow.later(flow.run, frame)
        flow.escape(lost := PointsToSet())
        frame.params, frame.result, frame.after_run = [lost] * len(code.params), UNKNOWN, None
        return frame
    flow.frames[body] = frame
    frame.params = [types.declared(flow, param.annotation, NARROW) for param in code.params]
    for param in code.params:
        if param.kind == ir.STAR:
            frame.rest[param.kind] = Container(frame.token(param.kind), "tuple")
        elif param.kind == ir.DOUBLE_STAR:
            frame.rest[param.kind] = rest = Container(frame.token(param.kind), "dict")
            flow.into(DATA, containers.keys(flow, rest))
    if code.yields is None:
        frame.result = types.declared(flow, code.result, NARROW)
    else:
        frame.result = Container(frame.token("yield"), "generator", True, is_manager=body.header.is_manager)
    flow.credit += STEPS_PER_INSTRUCTION * len(code.ops)
    flow.later(flow.run, frame)
    mark(flow, body, "started")
    return frame


@shared
def copy_for(flow: Flow, body: Body, call: Token, depth: int) -> Values:
    """A copy of a function for one call, or the function itself if it has been copied enough."""
    code = flow.codes[body.header.key][0]
    if flow.copied.get(code, 0) >= _COPY_BUDGET:
        return Function(body)
    flow.copied[code] = flow.copied.get(code, 0) + len(code.ops) + 10
    copy = Body(body.home, body.header, body.outer, call, depth)
    if body in flow.defined_in:
        flow.defined_in[copy] = flow.defined_in[body]
    return Function(copy)


def signature(code: Code) -> tuple[dict[str, int], int]:
    """The position of each named parameter, and how many can be passed by position."""
    names = {each.name: at for at, each in enumerate(code.params) if each.kind in ("positional", "keyword")}
    return names, sum(each.kind == "positional" for each in code.params)


@shared
def parameter(flow: Flow, body: Body, key: int | str) -> PointsToSet:
    """Where an argument goes that is passed at this position or under this name."""
    frame = frame_of(flow, body)
    names, positional = signature(frame.code)
    position = names.get(key) if isinstance(key, str) else key if key < positional else None
    if position is not None:
        return frame.params[position]
    extra = PointsToSet()
    if rest := frame.rest.get(ir.DOUBLE_STAR if isinstance(key, str) else ir.STAR):
        containers.put(flow, rest, key if isinstance(key, str) else key - positional, extra)
    return extra


@shared
def result(flow: Flow, body: Body) -> Values:
    return frame_of(flow, body).result


@rule
def called(flow: Flow, body: Body, positional: int, named: tuple[str, ...]) -> None:
    mark(flow, body, "called")
    use_defaults(frame_of(flow, body), positional, named)


def use_defaults(frame: Frame, positional: int = 0, named: Collection[str] = ()) -> None:
    """The defaults of the parameters that a call leaves out."""
    if frame.outlined:
        return
    if frame.after_run is not None:  # The body that evaluates them may not have run either.
        frame.after_run.append(partial(use_defaults, frame, positional, named))
        return
    for position, param in enumerate(frame.code.params):
        given = param.name in named or (position < positional and param.kind == "positional")
        if param.default is not None and not given and frame.flow.first_time(frame, position):
            frame.flow.into(frame.enclosing(1).held[param.default], frame.params[position])


def pass_unknown(frame: Frame) -> None:
    """Give a function the arguments of a caller that the analysis cannot see."""
    flow, code = frame.flow, frame.code
    for target in frame.params:
        flow.into(UNKNOWN, target)
    use_defaults(frame)
    for rest in frame.rest.values():
        containers.put(flow, rest, ANY_KEY, UNKNOWN)
    takes_class = code.params and not code.takes_self and "staticmethod" not in code.decorators
    if takes_class and (owner := flow.index.owner(frame.body)):
        flow.into(TypeOf(subtypes(owner)), frame.params[0])


def yielded(flow: Flow, value: Values) -> Values:
    """What a framework passes on from a provider that may be a generator."""
    is_generator = isinstance(value, Container) and value.kind == "generator"
    return containers.elements(flow, value) if is_generator else value  # type: ignore[arg-type]
