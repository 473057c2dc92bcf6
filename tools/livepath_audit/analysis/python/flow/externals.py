"""Calls that leave the tree: the built-ins and standard library by their effect, anything else by escape."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from livepath_audit.analysis.python import ir, stdlib
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue, Marker
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import (
    attributes,
    calls,
    classes,
    collections,
    containers,
    escapes,
    handoff,
    loading,
    native,
    reflection,
    routers,
)
from livepath_audit.analysis.python.flow.classes import call_special
from livepath_audit.analysis.python.flow.collections import iterate
from livepath_audit.analysis.python.flow.containers import holding
from livepath_audit.analysis.python.flow.handoff import leave
from livepath_audit.analysis.python.flow.state import Flow, Handler, Program, Site
from livepath_audit.analysis.python.flow.values import (
    DATA,
    FOREIGN,
    IDENTITY,
    ClassObject,
    Descriptor,
    External,
    Inner,
    Instance,
    Partial,
    Returns,
    Super,
    TypeOf,
)
from livepath_audit.analysis.python.library import Library

MAKES_CLASS = ("builtins.type", "types.new_class", "abc.ABCMeta", "dataclasses.make_dataclass")
_LOGGER = re.compile(r"(?i)(\w*_|get)?log(ger)?")
# Methods by which a library's object takes another, whose hooks it will call.
_TAKES_PLUGIN = re.compile(
    r"add_?(?!task|argument)\w+|subscribe|attach|install|mount|use|schedule|from_object"
    r"|set_?\w*(?i:handler|listener|callback|delegate)s?"
)
_LOADS_LIBRARY = re.compile(r"ctypes\.(?:\w*DLL|\w*dll\.LoadLibrary)|numpy\.ctypeslib\.load_library")


def call(callee: External, site: Site, of_framework: Callable[[str], Handler | None]) -> Values:
    program = site.flow.program
    if (handler := program.handlers.get(callee)) is None:
        found = special_handler(program, callee.name)
        found = found or of_framework(callee.name)
        handler = program.handlers[callee] = found or _handler(program.index.known, callee.name)
    if program.project.config.guards:
        calls.check_guard(callee.name, site)
    if callee.name.rpartition(".")[2] in program.index.known.renderers:
        loading.render_template(site)
    return handler(site)


def special_handler(program: Program, dotted: str) -> Handler | None:
    """For native code and for reflection, which even an outlined body must follow."""
    if "" in program.native_modules and _LOADS_LIBRARY.fullmatch(dotted):
        return lambda site: External(native.SHARED_LIBRARY)
    key = native.export_named(program, dotted)
    return partial(_call_native, dotted, key) if key else reflection.handler(dotted)


def _call_native(dotted: str, key: tuple[str, str], site: Site) -> Values:
    program, (module, name) = site.flow.program, key
    leave(site, trusted=True)
    if key not in program.native_classes:
        if key not in program.exports:  # Inherited, or a method of something that a call returned.
            escapes.match_by_name(name.rpartition(".")[2], site)
        native.reach(key, site)
        return UNKNOWN
    if dotted.endswith("()"):
        native.reach((module, f"{name}.__call__"), site)
        return UNKNOWN
    for each in program.exports:
        if each[0] == module and each[1].startswith(f"{name}.__"):
            native.reach(each, site, "" if each[1] == f"{name}.__init__" else "Python may call it")
    return External(dotted + "()")


def _handler(known: Library, dotted: str) -> Handler:
    top, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
    if name in stdlib.DESCRIPTORS:
        return partial(_descriptor, stdlib.DESCRIPTORS[name])
    if dotted in known.routers:
        return routers.make
    if dotted in known.applications:
        return routers.make_application
    if name in stdlib.LOGGING_METHODS and top in ("logging", "loguru"):
        return attributes.show
    if name in known.transparent:
        return transparent
    if name in known.decorator_factories:
        return _decorator_factory
    if dotted in known.returns_first:
        return partial(_first, name)
    if (stdlib.is_standard(dotted) or top in known.tensor_packages) and (
        handler := _standard(known, dotted, name)
    ):
        return handler
    general = _general(known, dotted, top, name)
    if dotted in stdlib.MAKES_OBJECT:
        return lambda site: general(site) if top in site.flow.index.extended_packages else FOREIGN
    return general


def _general(known: Library, dotted: str, top: str, name: str) -> Handler:
    trusted = known.trusts(dotted)
    if name in known.harmless and trusted:
        return _harmless
    if top in known.data_packages or (top in known.tensor_packages and name.islower()):
        return attributes.use_as_data
    is_class = name[:1].isupper() and not dotted.startswith(("typing.", "unittest.mock.", "types."))
    if top in known.calling_packages:
        return partial(leave, trusted=True, foreign=True)
    return partial(
        _construct if is_class else leave,
        trusted=trusted,
        foreign=not trusted and top not in known.tensor_packages,
    )


def _construct(site: Site, trusted: bool, foreign: bool) -> Values:
    """A library's own object, unless it may be a proxy for something that it was given."""
    result = leave(site, trusted, foreign)
    may_wrap = not trusted and not all(each is None or isinstance(each, Marker) for each in site.arguments())
    return FOREIGN if result is UNKNOWN and not may_wrap else result


def _standard(known: Library, dotted: str, name: str) -> Handler | None:
    if dotted == f"builtins.{name}" and name in ("len", "str", "repr"):
        return partial(_dunder, f"__{name}__")
    if dotted == f"builtins.{name}" and name in ("min", "max", "next", "anext", "sum", "any", "all"):
        return partial(_pick, name)
    table: dict[str, Handler] = {
        "builtins.super": _super,
        **dict.fromkeys(MAKES_CLASS, _new_class),
        "builtins.type": _type,
        "builtins.object.__new__": _new,
        "builtins.enumerate": _enumerate,
        **dict.fromkeys(("builtins.zip", "itertools.zip_longest", "itertools.product"), _zip),
        "builtins.map": _map,
        "functools.partial": _partial,
        "dataclasses.field": field,
        "weakref.ref": _weak_reference,
        **dict.fromkeys(("random.choice", "heapq.heappop"), lambda site: iterate(site.arg(0), site)),
    }
    if dotted in table:
        return table[dotted]
    if name in ("heappush", "insort", "insort_left", "insort_right"):
        return _push
    if name in ("Thread", "Process", "Timer"):
        return _thread
    if name in known.forwarding:
        return partial(_forward, name)
    if name in known.mappings:
        return partial(collections.mapping, name)
    if name in known.sequences and not dotted.startswith(("multiprocessing.", "fnmatch.")):
        return partial(_sequence, name)
    return None


def call_unknown(site: Site) -> Values:
    """A callee of which at most the method's name is known."""
    flow, name = site.flow, site.method
    if name is None:
        return leave(site, trusted=False)
    known = flow.index.known
    if name in ("enter_context", "enter_async_context") and site.args:
        enter = partial(calls.enter, site=site, text=f"{name}(...)", is_async="async" in name)
        return flow.map(site.args[0], enter) or UNKNOWN
    if name in known.renderers:
        loading.render_template(site)
    if name in stdlib.LOGGING_METHODS and _receiver_name(site) != "opt":  # loguru's `opt(lazy=True)` calls
        if name not in flow.index.member_names:
            return attributes.format_text(site) if name == "format" else UNKNOWN
        if _LOGGER.fullmatch(_receiver_name(site)):
            return attributes.show(site)
    if name == "print" and _receiver_name(site).endswith("onsole"):
        return attributes.show(site)
    if name in known.forwarding and len(site.args) > (name in stdlib.FORWARDS_SECOND):
        _forward(name, site)
        if name not in flow.index.member_names:
            return UNKNOWN
    if name in stdlib.POOL_MAPS and len(site.args) > 1:
        return leave(site, trusted=True)
    is_decorator = name in known.registering_decorators and (site.decorating or handoff.makes_decorator(site))
    return leave(site, is_decorator or name in known.registering, foreign=takes_plugin(flow, name))


def takes_plugin(flow: Flow, method: str) -> bool:
    if not _TAKES_PLUGIN.fullmatch(method):
        return method.startswith("register")
    return method not in flow.index.member_names or method in flow.index.super_calls


def _receiver_name(site: Site) -> str:
    """The last name in the expression whose method is called."""
    code = site.frame.code
    op = code.ops[site.call.callee] if site.call else None
    if isinstance(op, ir.Call):
        return code.callee_name(op)
    return op.name if isinstance(op, ir.Global | ir.Attribute | ir.ImportFrom) else ""


def _harmless(site: Site) -> Values:
    site.flow.escape(site.keyword("file"))
    return site.arg(0) if site.decorating else DATA


def transparent(site: Site) -> Values:
    """`@cache`, `@lru_cache(8)`, `cache(f)` and `@wraps(f)`."""
    flow = site.flow
    if site.decorating:
        return site.arg(0)
    for _, value in site.keywords:
        flow.escape(value)
    given = None if site.callee_name == "wraps" else flow.map(site.arg(0), _if_callable)
    return given if isinstance(given, AbstractValue) else flow.union(given, IDENTITY)


def _decorator_factory(site: Site) -> Values:
    """`@permission_required("edit")`, which may also be written without the call."""
    if site.decorating:
        return site.arg(0)
    leave(site, trusted=True, foreign=True)
    return IDENTITY


def _if_callable(value: AbstractValue) -> Values:
    return None if isinstance(value, Marker) and value is not UNKNOWN else value


def _descriptor(kind: str, site: Site) -> Values:
    if kind != "getter":
        return Descriptor("static" if kind == "static" else "class", site.export(site.arg(0)))
    get, set_, delete = (
        site.export(site.arg(at) or site.keyword(key)) for at, key in enumerate(("fget", "fset", "fdel"))
    )
    setter, deleter = set_ and Descriptor("setter", set_), delete and Descriptor("deleter", delete)
    return site.flow.union(Descriptor("getter", get), setter, deleter)  # type: ignore[arg-type]


def _first(name: str, site: Site) -> Values:
    if name in ("replace", "evolve"):
        calls.replace_fields(site.arg(0), site)
    return site.arg(0) if site.args else IDENTITY if name == "compile" else UNKNOWN


def _dunder(name: str, site: Site) -> Values:
    site.flow.each_of(site.arg(0), Instance, lambda value: call_special(value, name, site))
    return DATA


def starred(site: Site) -> Values:
    """The arguments that a call passes with `*`."""
    return site.flow.union(*(iterate(value, site) for key, value in site.keywords if key == ir.STAR))


def _enumerate(site: Site) -> Values:
    return holding(site.frame, containers.tuple_of(site.frame, DATA, iterate(site.arg(0), site)))


def _zip(site: Site) -> Values:
    row = containers.tuple_of(site.frame, *(iterate(each, site) for each in site.args))
    containers.put(site.flow, row, containers.ANY_KEY, iterate(starred(site), site))
    return holding(site.frame, row)


def _map(site: Site) -> Values:
    if site.call and site.call.is_discarded:  # It is lazy, and calls nothing until it is iterated.
        return None
    spread: list[tuple[str, Values]] = [(ir.STAR, iterate(starred(site), site))] if site.keywords else []
    inner = site.derive(*(iterate(each, site) for each in site.args[1:]), keywords=spread)
    return holding(site.frame, calls.call(site.arg(0), inner))


def _partial(site: Site) -> Values:
    keywords = tuple((name, site.export(value)) for name, value in site.keywords)
    return Partial(tuple(map(site.export, site.args)), keywords) if site.args else UNKNOWN


def _sequence(name: str, site: Site) -> Values:
    sources, function = site.args, site.keyword("key")
    if name in ("filter", "filterfalse", "takewhile", "dropwhile"):
        function, sources = site.arg(0), sources[1:]
    elif name == "iter" and len(sources) == 2:
        return holding(site.frame, calls.call(sources[0], site.derive()))
    elements = site.flow.union(*(iterate(each, site) for each in (*sources, starred(site))))
    calls.call(function, site.derive(elements))
    return holding(site.frame, elements)


def _pick(name: str, site: Site) -> Values:
    flow = site.flow
    compared = name in ("min", "max") and len(site.args) > 1
    elements = flow.union(*site.args) if compared else iterate(site.arg(0), site)
    if name in ("next", "anext"):
        own = flow.map(
            site.arg(0), lambda v: call_special(v, f"__{name}__", site) if type(v) is Instance else None
        )
        elements = flow.union(elements, own)
    calls.call(site.keyword("key"), site.derive(elements))
    return DATA if name in ("any", "all") else flow.union(elements, site.arg(1), site.keyword("default"))


def _weak_reference(site: Site) -> Values:
    leave(site.derive(site.arg(1)), trusted=True)
    return Returns(site.export(site.arg(0)))


def _push(site: Site) -> Values:
    calls.call(site.keyword("key"), site.derive(site.arg(1)))
    item = holding(site.frame, site.arg(1))
    site.flow.each(site.arg(0), lambda target: collections.extend(target, item, site))
    return None


def _thread(site: Site) -> Values:
    target = site.keyword("target") or site.keyword("function") or site.arg(1)
    spread = [(ir.STAR, site.keyword("args") or site.arg(2)), (ir.DOUBLE_STAR, site.keyword("kwargs"))]
    thread, target = routers.make_thread(target, site)
    calls.call(target, site.derive(keywords=[each for each in spread if each[1]]))
    site.flow.escape(site.keyword(ir.DOUBLE_STAR))
    return thread


def _forward(name: str, site: Site) -> Values:
    at = 1 if name in stdlib.FORWARDS_SECOND else 0
    result = calls.call(site.arg(at), site.derive(*site.args[at + 1 :], keywords=site.keywords))
    if name in ("submit", "start_soon"):  # The result comes back through a future.
        site.flow.escape(result)
    return site.flow.union(result, UNKNOWN)


def field(site: Site) -> Values:
    """A record's default, or what its factory makes."""
    factory = site.keyword("default_factory") or site.keyword("factory")
    others = [(k, v) for k, v in site.keywords if k not in ("default", "default_factory", "factory")]
    leave(site.derive(keywords=others), trusted=True)
    made = calls.call(factory, site.derive())
    return site.flow.union(site.arg(0), site.keyword("default"), made, None if factory else DATA)


def _super(site: Site) -> Values:
    frame = site.frame
    if site.args:
        return site.flow.map(site.args[0], partial(_super_of, receiver=site.export(site.arg(1))))
    while frame.code.owner is None and frame.outer is not None:
        frame = frame.outer
    owner = site.flow.index.owner(frame.body)
    return Super(owner, site.export(frame.held[0])) if owner and frame.held else UNKNOWN


def _super_of(cls: AbstractValue, receiver: Inner) -> Values:
    if isinstance(cls, TypeOf):
        return Super(cls.instance.cls, receiver)
    return Super(cls.cls, receiver) if isinstance(cls, ClassObject) else UNKNOWN


def _type(site: Site) -> Values:
    if len(site.args) == 1:
        return site.flow.map(site.args[0], classes.class_of)
    return _new_class(site)


def _new_class(site: Site) -> Values:
    """`type(name, bases, members)` and its relatives."""
    classes.combine(site.flow, iterate(site.keyword("bases") or site.arg(1), site))
    return leave(site, trusted=False, foreign=True)


def _new(site: Site) -> Values:
    flow = site.flow

    def build(value: AbstractValue) -> Values:
        if isinstance(value, ClassObject):
            flow.add_edge(site.place, value.cls, site.line, value.doubt, value.needs)
            classes.build(flow, value.cls)
            return Instance(value.cls)
        return value.instance if isinstance(value, TypeOf) else UNKNOWN

    for argument in site.args[1:]:
        flow.escape(argument)
    return flow.map(site.arg(0), build)
