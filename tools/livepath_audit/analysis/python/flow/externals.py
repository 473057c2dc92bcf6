"""Calls that leave the tree: the built-ins and standard library by their effect, anything else by escape."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import DATA, FOREIGN, UNKNOWN, Cell, Held, Marker, Value
from livepath_audit.analysis.python.flow.values import (
    IDENTITY,
    ClassObject,
    Container,
    Descriptor,
    External,
    Function,
    Instance,
    Model,
    Partial,
    Site,
    Super,
    TypeOf,
)

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program

Handler = Callable[[Site], Held]


class Externals:
    def __init__(self, program: Program) -> None:
        self.program, self.flow, self.containers = program, program.flow, program.containers
        self._named: dict[str, External] = {}
        self._handlers: dict[External, Handler] = {}

    def named(self, name: str) -> External:
        if name not in self._named:
            self._named[name] = External(name)
        return self._named[name]

    def member(self, value: External, name: str) -> Value:
        if name not in value.members:
            if value.name.count(".") > 7:  # A loop such as `node = node.parent`.
                return UNKNOWN
            value.members[name] = self.named(f"{value.name}.{name}")
        return value.members[name]

    def call(self, callee: External, site: Site) -> Held:
        if callee not in self._handlers:
            self._handlers[callee] = self._handler(callee.name)
        self.program.guard_calls.check(callee.name, site)
        return self._handlers[callee](site)

    def _handler(self, dotted: str) -> Handler:
        program = self.program
        top, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
        special = program.native.handler(dotted) or program.reflection.handler(dotted)
        if special := special or program.frameworks.handler(dotted):
            return special
        if name in libraries.DESCRIPTORS:
            return lambda site: self._descriptor(name, site)
        if name in libraries.TRANSPARENT or dotted in ("attr.s", "triton.jit") or ".mark." in dotted:
            return self._transparent if ".mark." not in dotted else self._test_mark
        if dotted in libraries.RETURNS_FIRST:
            return lambda site: self._first(name, site)
        if (libraries.is_standard(dotted) or top == "torch") and (handler := self._standard(dotted, name)):
            return handler
        if dotted in libraries.MAKES_OBJECT and not program.classes.extend_package(top):
            return lambda site: FOREIGN
        if name in libraries.HARMLESS and libraries.is_trusted(dotted):
            return self._harmless
        if top in libraries.DATA_PACKAGES or (top == "torch" and name.islower()):
            return self._data
        trusted = libraries.is_trusted(dotted)
        foreign = not trusted and top != "torch"
        if name[:1].isupper() and not dotted.startswith(("typing.", "unittest.mock.", "types.")):
            return lambda site: self._construct(site, trusted, foreign)
        return lambda site: self.leave(site, trusted, foreign)

    def _construct(self, site: Site, trusted: bool, foreign: bool) -> Held:
        """A library's own object, unless it may be a proxy for something that it was given."""
        result = self.leave(site, trusted, foreign)
        arguments = (*site.args, *(value for _, value in site.keywords))
        may_wrap = not trusted and not all(each is None or isinstance(each, Marker) for each in arguments)
        return FOREIGN if result is UNKNOWN and not may_wrap else result

    def _standard(self, dotted: str, name: str) -> Handler | None:
        if dotted.startswith("builtins.") and dotted.count(".") == 1:
            if name in ("len", "str", "repr"):
                return lambda site: self._dunder(f"__{name}__", site)
            if name in ("min", "max", "next", "anext", "sum", "any", "all"):
                return lambda site: self._pick(name, site)
        table: dict[str, Handler] = {
            "builtins.super": self._super,
            "builtins.type": self._type,
            "builtins.object.__new__": self._new,
            "builtins.enumerate": lambda site: self._zip([DATA, self._each_of(site.arg(0), site)]),
            "builtins.zip": lambda site: self._zip(self._columns(site), site),
            "itertools.zip_longest": lambda site: self._zip(self._columns(site), site),
            "itertools.product": lambda site: self._zip(self._columns(site), site),
            "builtins.map": self._map,
            "functools.partial": lambda site: Partial(site) if site.args else UNKNOWN,
            "torch.nn.Sequential": self._sequential,
            "dataclasses.field": self.field,
            "weakref.ref": self._weak_reference,
            "random.choice": lambda site: self._each_of(site.arg(0), site),
            "heapq.heappop": lambda site: self._each_of(site.arg(0), site),
        }
        if dotted in table:
            return table[dotted]
        if name in ("heappush", "insort", "insort_left", "insort_right"):
            return self._push
        if name in ("Thread", "Process", "Timer"):
            return self._thread
        if name in libraries.FORWARDING:
            return lambda site: self.forward(name, site)
        if name in libraries.MAPPINGS:
            return lambda site: self.containers.mapping(site, name)
        if name in libraries.SEQUENCES and not dotted.startswith(("multiprocessing.", "fnmatch.")):
            return lambda site: self._sequence(name, site)
        return None

    def leave(self, site: Site, trusted: bool, foreign: bool = False) -> Held:
        """Hand every argument to the callee. What decorates a function still stands for that function."""
        escapes = self.program.escapes
        for argument in (*site.args, *(value for _, value in site.keywords)):
            if type(argument) is Cell and not (trusted or foreign or site.decorating):
                self.flow.leak(argument)
            elif not isinstance(argument, Marker):
                self.flow.each(argument, lambda value: escapes.hand_over(value, site, trusted, foreign))
        if site.decorating:
            self.flow.each_of(site.arg(0), Function, _note_unknown_decorator)
            return site.arg(0)
        return Model("caller") if trusted and site.call and self.program.decorates(site) else UNKNOWN

    def call_unknown(self, site: Site) -> Held:
        """A callee of which at most the method's name is known."""
        name = site.call.method if site.call else None
        if name is None:
            return self.leave(site, trusted=False)
        if (modelled := self.program.frameworks.call_method(name, site)) is not None:
            return modelled
        if name in libraries.LOGGING_METHODS and name not in self.program.member_names:
            return self.format(site) if name == "format" else UNKNOWN
        if name in libraries.FORWARDING and len(site.args) > libraries.FORWARDING[name]:
            self.forward(name, site)
            if name not in self.program.member_names:
                return UNKNOWN
        if name in libraries.POOL_MAPS and len(site.args) > 1:
            return self.leave(site, trusted=True)
        return self.leave(site, name in libraries.REGISTERING, foreign=name.startswith("register"))

    def format(self, site: Site) -> Held:
        """A format string may name attributes of its arguments."""
        if self.program.templates.has_literals:
            self._data(site)
        return DATA

    def _data(self, site: Site) -> Held:
        for argument in (*site.args, *(value for _, value in site.keywords)):
            if isinstance(argument, Function):  # `re.sub(pattern, function, text)`
                self.program.escapes.hand_over(argument, site, trusted=True)
            else:
                self.flow.leak(argument)
        return site.arg(0) if site.decorating else DATA

    def _harmless(self, site: Site) -> Held:
        self.flow.leak(site.keyword("file"))
        return site.arg(0) if site.decorating else DATA

    def _transparent(self, site: Site) -> Held:
        """`@cache`, `@lru_cache(8)`, `cache(f)` and `@wraps(f)`."""
        if site.decorating:
            return site.arg(0)
        for _, value in site.keywords:
            self.flow.leak(value)
        wraps = site.call is not None and self.program.callee_name(site) == "wraps"
        given = None if wraps else self.flow.map(site.arg(0), _if_callable)
        return given if isinstance(given, Value) else self.flow.union(given, IDENTITY)

    def _test_mark(self, site: Site) -> Held:
        return site.arg(0) if site.decorating else self.leave(site, trusted=True)

    def _descriptor(self, name: str, site: Site) -> Held:
        kind = libraries.DESCRIPTORS[name]
        if kind != "getter":
            return Descriptor("static" if kind == "static" else "class", site.arg(0))
        accessors = [site.arg(at) or site.keyword(key) for at, key in enumerate(("fget", "fset", "fdel"))]
        return self.flow.union(
            Descriptor("getter", accessors[0]),
            accessors[1] and Descriptor("setter", accessors[1]),
            accessors[2] and Descriptor("deleter", accessors[2]),
        )

    def _first(self, name: str, site: Site) -> Held:
        if name in ("replace", "evolve"):
            self.program.reflection.replace_fields(site.arg(0), site)
        return site.arg(0) if site.args else IDENTITY if name == "compile" else UNKNOWN

    def _dunder(self, name: str, site: Site) -> Held:
        special = self.program.calls.special
        self.flow.each_of(site.arg(0), Instance, lambda value: special(value, name, site))
        return DATA

    def _each_of(self, source: Held, site: Site) -> Held:
        return self.containers.iterate(source, site)

    def _columns(self, site: Site) -> list[Held]:
        return [self._each_of(each, site) for each in site.args]

    def _starred(self, site: Site) -> Held:
        return self.flow.union(
            *(self._each_of(value, site) for key, value in site.keywords if key == ir.STAR)
        )

    def _zip(self, columns: list[Held], site: Site | None = None) -> Held:
        row = self.containers.tuple_of(*columns)
        if site is not None and any(key == ir.STAR for key, _ in site.keywords):
            self.containers.put(row, self.containers.ANY_KEY, self._each_of(self._starred(site), site))
        return self.containers.holding(row)

    def _map(self, site: Site) -> Held:
        spread: list[tuple[str, Held]] = (
            [(ir.STAR, self._each_of(self._starred(site), site))] if site.keywords else []
        )
        call = site.derive(*(self._each_of(each, site) for each in site.args[1:]), keywords=spread)
        return self.containers.holding(self.program.calls.call(site.arg(0), call))

    def _sequence(self, name: str, site: Site) -> Held:
        sources, function = site.args, site.keyword("key")
        if name in ("filter", "filterfalse", "takewhile", "dropwhile"):
            function, sources = site.arg(0), sources[1:]
        elif name == "iter" and len(sources) == 2:
            return self.containers.holding(self.program.calls.call(sources[0], site.derive()))
        elements = self.flow.union(*(self._each_of(each, site) for each in (*sources, self._starred(site))))
        self.program.calls.call(function, site.derive(elements))
        return self.containers.holding(elements)

    def _sequential(self, site: Site) -> Held:
        layers = self.flow.union(*site.args, self._starred(site))
        return self.containers.holding(
            self.flow.map(layers, lambda v: v.elements if isinstance(v, Container) else v), "layers"
        )

    def _pick(self, name: str, site: Site) -> Held:
        compared = name in ("min", "max") and len(site.args) > 1
        elements = self.flow.union(*site.args) if compared else self._each_of(site.arg(0), site)
        if name in ("next", "anext"):
            special = self.program.calls.special
            own = self.flow.map(
                site.arg(0), lambda v: special(v, f"__{name}__", site) if isinstance(v, Instance) else None
            )
            elements = self.flow.union(elements, own)
        self.program.calls.call(site.keyword("key"), site.derive(elements))
        return (
            DATA
            if name in ("any", "all")
            else self.flow.union(elements, site.arg(1), site.keyword("default"))
        )

    def _weak_reference(self, site: Site) -> Held:
        self.leave(site.derive(site.arg(1)), trusted=True)
        return Model("returns", site.arg(0))

    def _push(self, site: Site) -> Held:
        self.program.calls.call(site.keyword("key"), site.derive(site.arg(1)))
        item = self.containers.holding(site.arg(1))
        self.flow.each(site.arg(0), lambda target: self.containers.extend(target, item, site))
        return None

    def _thread(self, site: Site) -> Held:
        target = site.keyword("target") or site.keyword("function") or site.arg(1)
        spread = [(ir.STAR, site.keyword("args") or site.arg(2)), (ir.DOUBLE_STAR, site.keyword("kwargs"))]
        self.program.calls.call(target, site.derive(keywords=[each for each in spread if each[1]]))
        self.flow.leak(site.keyword(ir.DOUBLE_STAR))
        return UNKNOWN

    def forward(self, name: str, site: Site) -> Held:
        at = libraries.FORWARDING[name]
        result = self.program.calls.call(
            site.arg(at), site.derive(*site.args[at + 1 :], keywords=site.keywords)
        )
        if name in ("submit", "start_soon"):  # The result comes back through a future.
            self.flow.leak(result)
        return self.flow.union(result, UNKNOWN)

    def field(self, site: Site) -> Held:
        """A record's default, or what its factory makes."""
        factory = site.keyword("default_factory") or site.keyword("factory")
        others = [(k, v) for k, v in site.keywords if k not in ("default", "default_factory", "factory")]
        self.leave(site.derive(keywords=others), trusted=True)
        made = self.program.calls.call(factory, site.derive())
        return self.flow.union(site.arg(0), site.keyword("default"), made, None if factory else DATA)

    def _super(self, site: Site) -> Held:
        frame = site.frame
        while frame.code.owner is None and frame.outer is not None:
            frame = frame.outer
        if site.args:
            return self.flow.map(site.args[0], lambda value: _super_of(value, site.arg(1)))
        if frame.code.owner is None or not frame.held:
            return UNKNOWN
        return Super(self.program.classes.all[frame.code.owner], frame.held[0])

    def _type(self, site: Site) -> Held:
        if len(site.args) == 1:
            return self.flow.map(site.args[0], self.program.attributes.class_of)
        return self.leave(site, trusted=False, foreign=True)

    def _new(self, site: Site) -> Held:
        def build(value: Value) -> Held:
            if isinstance(value, ClassObject):
                self.program.add_edge(site.place, value.cls.node, site.line, value.doubt, value.needs)
                self.program.classes.build(value.cls)
                return value.cls.instance
            return value.instance if isinstance(value, TypeOf) else UNKNOWN

        for argument in site.args[1:]:
            self.flow.leak(argument)
        return self.flow.map(site.arg(0), build)


def _note_unknown_decorator(function: Function) -> None:
    function.closure.has_unknown_decorator = True


def _if_callable(value: Value) -> Held:
    return None if isinstance(value, Marker) and value is not UNKNOWN else value


def _super_of(cls: Value, receiver: Held) -> Held:
    if isinstance(cls, TypeOf):
        return Super(cls.instance.cls, receiver)
    return Super(cls.cls, receiver) if isinstance(cls, ClassObject) else UNKNOWN
