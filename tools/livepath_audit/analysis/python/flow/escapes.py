"""What happens to values that reach code the analysis cannot see, and how they are found again.

An escaped function may be called. An escaped object is *visible*: an attribute of an unknown receiver may be
one of its members. Nothing else is ever matched by name.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Node, Place, Stage
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import UNKNOWN, Held, Value
from livepath_audit.analysis.python.flow.classes import DYNAMIC_BASE, Class
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Container,
    Descriptor,
    Frame,
    Function,
    Guess,
    Instance,
    Listed,
    Model,
    ModuleObject,
    Partial,
    Site,
    TypeOf,
)

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program

_HANDED_ON = "passed to code that the graph cannot follow"
# Dunder methods whose every use is followed, unless the object escapes.
_FOLLOWED = frozenset({"__call__", "__enter__", "__exit__", "__aenter__", "__aexit__"})
_ON_CREATION = frozenset(
    {"__init__", "__new__", "__post_init__", "__attrs_post_init__", "__init_subclass__", "__class_getitem__"}
)


def _is_dunder(name: str) -> bool:
    return name[:2] == "__" == name[-2:]


def _is_called_implicitly(name: str) -> bool:
    return (
        (_is_dunder(name) and name not in _ON_CREATION) or name in libraries.DUCK_METHODS or name == "forward"
    )


@dataclass(slots=True)
class _Junction:
    node: Node
    # Callers get their edges only once there is something to match.
    waiting: list[tuple[Frame, int, int, Stage]] | None = field(default_factory=list)


class Escapes:
    def __init__(self, program: Program) -> None:
        self.program, self.flow, self.classes = program, program.flow, program.classes
        self._junctions: dict[str, _Junction] = {}
        self._visible: dict[str, list[Class | ModuleObject]] = defaultdict(list)
        self.modules: list[ModuleObject] = []
        self._implicit: dict[Class, list[str]] = {}
        self._entered: set[tuple[Value, Place, str]] = set()

    def escape(self, value: Value) -> None:
        if isinstance(value, Instance):
            if value.exact and self.program.mark(value.cls, "escaped"):
                self._escaped(value.cls)
            elif not value.exact and self.program.mark(value.cls, "cone escaped"):
                self.classes.each_built(value.cls, lambda built: self.escape(built.instance))
        elif isinstance(value, Container):
            if not value.escaped:
                value.escaped = True
                self.flow.leak(value.elements)
                self.flow.leak(value.keys)
                if self.flow.is_coarse:
                    self.overflow(value)
        elif isinstance(value, Function | ClassObject):
            if not value.escaped:
                value.escaped = True
                place, line = self._origin(value)
                self.enter(value, place, line, value.doubt or _HANDED_ON)
        elif isinstance(value, ModuleObject):
            self._show_module(self.program.imports.load(value.module))
        elif isinstance(value, Partial):
            if self.program.first_time(value):
                made = value.site
                for each in (*made.args, *(each for _, each in made.keywords)):
                    self.flow.leak(each)
        elif isinstance(value, Descriptor):
            if self.program.first_time(value):
                self.flow.leak(value.inner)
        elif isinstance(value, TypeOf):
            self.escape(value.instance)
        elif isinstance(value, Listed):
            self.program.reflection.use(value)
        elif isinstance(value, Model) and value.kind == "returns" and self.program.first_time(value):
            self.flow.leak(value.subject)

    def overflow(self, value: Value) -> None:
        """The tree's own code goes on using a value that the flow has lost, and may fill a container."""
        if isinstance(value, Container) and not value.foreign:
            value.foreign = value.mutated = True
            self.program.containers.put(value, self.program.containers.ANY_KEY, UNKNOWN)
        elif isinstance(value, Guess):
            self.flow.leak(value.members)
        self.escape(value)

    def _origin(self, value: Function | ClassObject) -> tuple[Place, int]:
        """The last place that is known to have had the value in hand."""
        if value.needs:
            return value.needs[-1], self.program.taken_at.get(value, value.needs[-1].line)
        if isinstance(value, Function):
            return value.closure.outer.place(value.closure.defined_in), value.closure.code.line
        frames = value.cls.frames
        return (frames[0].node if frames else self.program.node_of(value.cls.module)), value.cls.node.line

    def _escaped(self, cls: Class) -> None:
        self.show(cls)
        for ancestor in cls.mro:
            if ancestor not in self._implicit:
                self._implicit[ancestor] = list(filter(_is_called_implicitly, ancestor.definition.members))
            for name in self._implicit[ancestor]:
                if (name != "forward" or cls.is_torch_module) and cls.definer(name) is ancestor:
                    self._hook(ancestor, name, ancestor.node, "its object is " + _HANDED_ON)
        if cls.is_record and cls.inherits_state:  # A named tuple is unpacked without a name.
            self.program.reflection.fields_of(cls.instance)

    def enter(self, callee: Value, place: Place, line: int, doubt: str) -> None:
        """Code outside the tree calls this, with arguments that are unknown, and keeps the result."""
        if (callee, place, doubt) in self._entered:
            return
        self._entered.add((callee, place, doubt))
        if isinstance(callee, Function):
            code, frame = callee.closure.code, self.program.frame_of(callee.closure)
            owner = (self.classes.all[code.owner].node,) if code.takes_self and code.owner else ()
            self.program.add_edge(place, frame.node, line, doubt or callee.doubt, callee.needs or owner)
            if callee.receiver is not None and frame.params and not code.takes_self:
                self.flow.into(callee.receiver, frame.params[0])
            self.open(frame)
        elif isinstance(callee, ClassObject):
            self.build_from_outside(callee.cls, place, line, doubt or callee.doubt)
            if callee.cls.is_metaclass:
                self.flow.leak(callee.cls.descendants)
        elif isinstance(callee, Descriptor | Guess):
            inside = callee.members if isinstance(callee, Guess) else callee.inner
            self.flow.each(inside, lambda inner: self.enter(inner, place, line, doubt))
        else:
            self.flow.leak(callee)

    def open(self, frame: Frame, keeps_result: bool = True) -> None:
        if keeps_result:
            self.flow.leak(frame.result)
        if frame.opened is None:
            frame.opened = self.flow.stage
            if frame.code.decorators and not frame.outlined:
                self.program.frameworks.inject(frame)
            self.seed(frame)
            for position, param in enumerate(frame.code.params if frame.code.decorators else ()):
                # The framework behind a decorator may parse the model that a parameter declares.
                for cls in self.program.types.classes_in(param.annotation, frame.module):
                    if cls.is_model:
                        line = frame.code.positions.params[position]
                        self.build_from_outside(cls, frame.node, line, _HANDED_ON, "parsed")

    def seed(self, frame: Frame) -> None:
        code = frame.code
        for cell in () if frame.outlined else frame.params:
            self.flow.into(UNKNOWN, cell)
        self.program.calls.use_defaults(frame)
        for rest in frame.rest.values():
            self.program.containers.put(rest, self.program.containers.ANY_KEY, UNKNOWN)
        if code.owner and not code.takes_self and code.params and "staticmethod" not in code.decorators:
            owner = self.classes.all[code.owner]
            self.flow.into(self.program.attributes.class_of(owner.cone), frame.params[0])

    def build_from_outside(
        self, cls: Class, place: Place, line: int, doubt: str, how: str = "outside"
    ) -> None:
        self.program.add_edge(place, cls.node, line, doubt)
        if not self.program.mark(cls, how):
            return
        self.classes.build(cls)
        if how == "outside":
            self.escape(cls.instance)
        for name in ("__new__", "__init__", "__post_init__", "__attrs_post_init__"):
            if definer := cls.definer(name):
                self._hook(definer, name, cls.node, "")
        if cls.is_record:
            self.build_fields(cls)

    def build_fields(self, cls: Class) -> None:
        """A record that is parsed from data builds the records that its fields declare."""
        if self.program.mark(cls, "fields built"):
            how = "parsed" if "outside" not in cls.marks else "outside"
            for name, owner in cls.record_fields.items():
                if owner.is_prolific and not self.program.first_time((owner, name, how)):
                    continue
                self.flow.into(UNKNOWN, self.classes.field(owner, name))
                for nested in self.program.types.classes_in(owner.definition.annotations[name], owner.module):
                    if nested.is_record:
                        self.build_from_outside(nested, cls.node, cls.node.line, "", how)

    def hand_over(self, value: Value, site: Site, trusted: bool, foreign: bool = False) -> None:
        """An argument of a call that leaves the tree. A `foreign` library may call an object's methods."""
        if isinstance(value, Function | ClassObject | Descriptor):
            self.enter(value, site.place, site.line, site.doubt or ("" if trusted else _HANDED_ON))
        elif isinstance(value, Container | Partial) and (trusted or foreign):
            if site.depth < 3 and self.program.first_time((value, site.frame, site.line)):
                inner = value.elements if isinstance(value, Container) else value.site.args[0]
                deeper = site.derive()
                self.flow.each(inner, lambda each: self.hand_over(each, deeper, trusted, foreign))
            self.escape(value)
        else:
            self.escape(value)
        if foreign and isinstance(value, Instance | ClassObject):
            self._expose(value.cls)
        elif (
            trusted
            and isinstance(value, Instance | ClassObject)
            and (definer := value.cls.definer("__call__"))
        ):
            self._hook(definer, "__call__", site.place, "")

    def _expose(self, cls: Class) -> None:
        """Public methods that only their namesakes name can only be there for the library."""
        if self.program.mark(cls, "exposed"):
            for name, definer in cls.all_members():
                is_named = name in self.program.used_attributes and name not in self.program.super_calls
                if name[0] != "_" and not is_named:
                    self._hook(definer, name, cls.node, "its object is passed to a library")

    def _hook(self, definer: Class, name: str, place: Place, doubt: str) -> None:
        if self.program.first_time((definer, name, place, doubt)):
            self._enter_all(self.classes.bound_member(definer, name), place, doubt)

    def _enter_all(self, members: Held, place: Place, doubt: str) -> None:
        def enter(member: Value) -> None:
            if isinstance(member, Function | Descriptor):
                self.enter(member, place, place.line, doubt)
            else:
                self.flow.leak(member)

        self.flow.each(members, enter)

    def on_build(self, cls: Class) -> None:
        """The interpreter calls dunder methods, and a base class outside the tree calls its hooks."""
        for ancestor in cls.mro:
            if self.program.mark(ancestor, "dunders"):
                for name in ancestor.definition.members:
                    if _is_dunder(name) and name not in _FOLLOWED and name not in _ON_CREATION:
                        methods = self.classes.bound_member(ancestor, name)
                        keeps = ancestor.inherits_state or name in ("__await__", "__reversed__")
                        self.flow.each_of(
                            methods, Function, partial(self.implicit, ancestor.node, name, keeps)
                        )
        if cls.inherits_state:
            self.show(cls)
        for base in cls.outside:
            self.program.native.publish(base, cls.node, "a Python subclass inherits it")
            if not libraries.is_inert(base):
                self._hooks_of_base(cls, base)

    def implicit(self, holder: Node, name: str, keeps_result: bool, method: Function) -> None:
        """While the object stays in sight, so does what its operators return."""
        frame = self.program.frame_of(method.closure)
        self.program.add_edge(holder, frame.node, holder.line, f"Python may call {name}")
        self.open(frame, keeps_result)

    def _hooks_of_base(self, cls: Class, base: str) -> None:
        known = libraries.hooks_of(base)
        if not (cls.is_torch_module or cls.is_model or cls.is_enum):
            self.escape(cls.instance)
        guess = "a computed base class may call it" if base == DYNAMIC_BASE else f"{base} may call it"
        for ancestor in cls.mro:
            if not self.program.first_time((ancestor, base)):
                continue
            for name in ancestor.definition.members:
                if known is not None:
                    is_hook, doubt = name in known[0] or name.startswith(known[1]), ""
                    is_hook = is_hook and (name[:2] != "__" or name in libraries.CERTAIN_HOOKS)
                    if not is_hook and name[:2] != "__" and name in libraries.names_used_by(base):
                        is_hook, doubt = True, guess
                else:
                    is_hook = name[0] != "_" or self._looks_like_hook(ancestor, name, base)
                    doubt = guess
                    if name in libraries.CERTAIN_HOOKS:
                        is_hook, doubt = True, ""
                if is_hook:
                    self._hook(ancestor, name, ancestor.node, doubt)

    def _looks_like_hook(self, cls: Class, name: str, base: str) -> bool:
        """Whether a private method may be there for a base class of which nothing is known."""
        if name in _ON_CREATION:
            return False
        return (
            base == DYNAMIC_BASE
            or name not in self.program.used_attributes
            or name in self.program.super_calls
        )

    def base_reads(self, cls: Class) -> bool:
        """Whether a base class outside the tree may use what is assigned to an attribute."""
        if cls.is_torch_module or cls.is_model:
            return False
        return not all(map(libraries.is_inert, cls.outside))

    def show(self, cls: Class) -> None:
        """From now on, an attribute of an unknown receiver may be one of this class's."""
        for ancestor in cls.mro:
            if self.program.mark(ancestor, "visible"):
                for name in ancestor.names:
                    self._add_visible(name, ancestor)

    def _show_module(self, module: ModuleObject) -> None:
        if not module.escaped:
            module.escaped = True
            self.modules.append(module)
            for name in (*self.program.imports.names(module.module), *module.module.children):
                self._add_visible(name, module)
            self.program.reflection.on_module_escape(module)

    def _add_visible(self, name: str, holder: Class | ModuleObject) -> None:
        self._visible[name].append(holder)
        if name in self._junctions:
            self._match(name, holder)

    def junction(self, name: str) -> Node:
        """A node that reaches every visible member with this name."""
        if name not in self._junctions:
            self._junctions[name] = _Junction(Node(f"*.{name}", "", 0, 0, "python", "junction"))
            if name in self.program.assigned:
                self.flow.leak(self.classes.loose(name))
            for holder in list(self._visible.get(name, ())):
                self._match(name, holder)
            for node in self.program.native.named(name):
                self.program.add_edge(self._connected(name), node, 0, f"matched by the name {name}")
        return self._junctions[name].node

    def match_by_name(self, name: str, site: Site) -> None:
        if name in self.program.member_names:
            node, waiting = self.junction(name), self._junctions[name].waiting
            if waiting is None:
                self.program.add_edge(site.place, node, site.line)
            else:
                waiting.append((site.frame, site.arm, site.line, self.flow.stage))

    def _connected(self, name: str) -> Node:
        junction = self._junctions[name]
        for frame, arm, line, stage in junction.waiting or ():
            self.program.add_edge(frame.place(arm), junction.node, line, stage=stage)
        junction.waiting = None
        return junction.node

    def _match(self, name: str, holder: Class | ModuleObject) -> None:
        if isinstance(holder, ModuleObject):
            if child := holder.module.children.get(name):
                self.program.imports.when_loaded(child, self.escape)
            members = self.program.imports.value(holder, name)
        else:
            self.flow.leak(self.classes.field(holder, name))
            if name not in holder.definition.members or name in ("__init__", "__new__"):
                return
            members = self.classes.bound_member(holder, name)

        def match(member: Value) -> None:
            if isinstance(member, Function | Descriptor | ClassObject):
                self.enter(member, self._connected(name), 0, f"matched by the name {name}")
            elif not isinstance(member, Model):
                self.flow.leak(member)

        self.flow.each(members, match)
