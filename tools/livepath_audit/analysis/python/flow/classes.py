"""The class hierarchy, which classes get built, and what an attribute of an instance can be."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Node, Stage
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import UNKNOWN, WIDE, Cell, Held, Value
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Descriptor,
    Frame,
    Function,
    Instance,
    Model,
    Site,
)
from livepath_audit.analysis.python.ir import ClassDef, Code
from livepath_audit.analysis.python.modules import Module

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.program import Program

# Stands for a base class that is computed at run time.
DYNAMIC_BASE = "?"
# The cost of a hierarchy grows faster than its depth.
_MOST_ANCESTORS = 100


class Class:
    def __init__(self, definition: ClassDef, module: Module, code: Code) -> None:
        self.definition, self.module, self.code = definition, module, code
        self.name = f"{module.name}.{definition.name}"
        self.node = Node(self.name, module.path, definition.line, definition.end_line, "python", "type")
        self.bases: list[Class] = []
        self.mro = [self]
        # Its ancestors outside the tree, by dotted name.
        self.outside: list[str] = []
        self.metaclass: Class | None = None
        self.is_protocol = False
        self.subclass_count = 0
        self.object = ClassObject(self)
        self.instance = Instance(self, exact=True)
        # Any instance of it or of a class below it. This is what `self` holds.
        self.cone = Instance(self, exact=False)
        self.frames: list[Frame] = []
        self.members: dict[str, Cell] = {}
        self.bound: dict[str, Held] = {}
        self.fields: dict[str, Cell] = {}
        # The built classes that `cone` stands for, each with the stage in which it was built.
        self.built: dict[Class, Stage] = {}
        self.on_built: list[Callable[[Class], object]] = []
        # Names that the cone was asked for, and that no built class has inherited from here yet.
        self.awaited: dict[str, None] = {}
        # For `super()`: what follows this class in each built class's order, and the names asked for.
        self.tails: dict[tuple[Class, ...], None] = {}
        self.super_views: dict[str, Cell] = {}
        # The classes defined below it or, for a metaclass, with it.
        self.descendants = Cell(WIDE)
        # Calls that fill a record's fields, each with its stage.
        self.constructions: list[tuple[Site, Stage]] = []
        self.marks: dict[str, Stage] = {}
        self._beyond: dict[Class, dict[str, None]] = {}

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys(
            [*self.definition.members, *self.definition.annotations, *self.definition.fields]
        )

    @cached_property
    def is_record(self) -> bool:
        """Whether its constructor is made from its annotations."""
        decorated = any(libraries.RECORD_DECORATORS.intersection(k.definition.decorators) for k in self.mro)
        return (
            decorated
            or self.is_model
            or any(base.endswith((".NamedTuple", ".Struct")) for base in self.outside)
        )

    @cached_property
    def is_model(self) -> bool:
        return any(map(libraries.is_model, self.outside))

    @cached_property
    def is_enum(self) -> bool:
        return any(base.startswith("enum.") and "Meta" not in base for base in self.outside)

    @cached_property
    def is_metaclass(self) -> bool:
        return any(base.endswith(("builtins.type", "Meta", "Metaclass", "EnumType")) for base in self.outside)

    @cached_property
    def is_torch_module(self) -> bool:
        return any(map(libraries.is_torch_module, self.outside))

    @cached_property
    def inherits_state(self) -> bool:
        """Whether a base outside the tree may give it attributes."""
        plain = ("builtins.object", "abc.ABC", "Generic", "Protocol")
        return not all(base.endswith(plain) for base in self.outside)

    @cached_property
    def record_fields(self) -> dict[str, Class]:
        """The constructor's parameters in order, each with the class that declares it last."""
        return {
            name: cls
            for cls in reversed(self.mro)
            for name, declared in cls.definition.annotations.items()
            if not (declared and declared.name.endswith(("ClassVar", "KW_ONLY")))
        }

    @cached_property
    def lineage(self) -> frozenset[Class]:
        return frozenset(self.mro)

    @property
    def is_prolific(self) -> bool:
        """Whether it has so many subclasses that their members are better matched by name."""
        return self.subclass_count > 200

    def definer(self, name: str) -> Class | None:
        for cls in self.mro:
            if name in cls.definition.members:
                return cls
        return None

    def declarer(self, name: str) -> Class | None:
        """The class whose field holds what is assigned to this attribute of an instance."""
        for cls in self.mro:
            if name in cls.names:
                return cls
        return None

    def beyond(self, ancestor: Class) -> dict[str, None]:
        """The names in which it may differ from an ancestor."""
        if ancestor not in self._beyond:
            extra = [cls for cls in self.mro if cls not in ancestor.lineage]
            self._beyond[ancestor] = (
                extra[0].names if len(extra) == 1 else {n: None for k in extra for n in k.names}
            )
        return self._beyond[ancestor]

    def all_members(self) -> Iterator[tuple[str, Class]]:
        seen = set()
        for cls in self.mro:
            for name in cls.definition.members:
                if name not in seen:
                    seen.add(name)
                    yield name, cls


class Classes:
    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, program.flow
        self.all: dict[ClassDef, Class] = {}
        for module in program.modules.by_path.values():
            assert module.unit is not None
            self.all.update((each, Class(each, module, code)) for each, code in module.unit.classes)
        self._resolved: set[Class] = set()
        for cls in self.all.values():
            self._resolve(cls)
        bases = {base for cls in self.all.values() for base in cls.outside}
        self._extended = {base.partition(".")[0] for base in bases if not base.startswith("builtins.")}
        self._protocols = [cls for cls in self.all.values() if cls.is_protocol and cls.definition.members]
        # What is assigned to attributes that the object's class does not declare, by name.
        self._loose: dict[str, Cell] = {}

    def _resolve(self, cls: Class) -> None:
        if cls in self._resolved:
            return
        self._resolved.add(cls)
        definition, meaning = cls.definition, self.program.modules.meaning
        for register in definition.bases:
            for base in meaning(cls.module, cls.code, register):
                if isinstance(base, ClassDef):
                    self._resolve(parent := self.all[base])
                    if len(parent.mro) >= _MOST_ANCESTORS:
                        cause = f"a class has over {_MOST_ANCESTORS} ancestors, and is read without them"
                        self.program.facts.skipped.append((cls.module.path, cause))
                        cls.outside.append(DYNAMIC_BASE)
                    elif cls not in parent.mro and parent not in cls.bases:
                        cls.bases.append(parent)
                else:
                    cls.outside.append(base if isinstance(base, str) else DYNAMIC_BASE)
        cls.is_protocol = any(base.endswith(".Protocol") for base in cls.outside)
        cls.outside = list(dict.fromkeys([*cls.outside, *(name for b in cls.bases for name in b.outside)]))
        cls.mro = [cls, *_linearised(cls.bases)]
        for ancestor in cls.mro[1:]:
            ancestor.subclass_count += 1
        cls.metaclass = next((base.metaclass for base in cls.bases if base.metaclass), None)
        for meta in (
            meaning(cls.module, cls.code, definition.metaclass) if definition.metaclass is not None else ()
        ):
            if isinstance(meta, ClassDef):
                cls.metaclass = self.all[meta]
            elif meta not in ("abc.ABCMeta", "builtins.type"):
                cls.outside.append(DYNAMIC_BASE if meta is None else f"metaclass {meta}")

    def extend_package(self, package: str) -> bool:
        """Whether any class of the tree has a base in this package."""
        return package in self._extended

    def define(self, cls: Class, frame: Frame) -> None:
        """The class statement has run in this frame."""
        cls.frames.append(frame)
        for name, cell in cls.members.items():
            self._fill(cls, name, cell, frame)

    def _fill(self, cls: Class, name: str, cell: Cell, frame: Frame) -> None:
        for source in cls.definition.members.get(name, ()):
            self.flow.into(frame.held[source.register], cell)

    def member(self, cls: Class, name: str) -> Cell:
        """What the class body, or an assignment to the class, binds to a name."""
        if name not in cls.members:
            cell = cls.members[name] = Cell()
            for frame in cls.frames:
                self._fill(cls, name, cell, frame)
        return cls.members[name]

    def field(self, cls: Class, name: str) -> Cell:
        if name not in cls.fields:
            cell = cls.fields[name] = Cell()
            self.program.types.declare(cell, cls.definition.annotations.get(name), cls.module)
        return cls.fields[name]

    def loose(self, name: str) -> Cell:
        if name not in self._loose:
            self._loose[name] = Cell()
        return self._loose[name]

    def bound_member(self, cls: Class, name: str) -> Held:
        """A member as an instance sees it."""
        if name not in cls.bound:
            if cls.is_enum and self.is_enum_member(cls, name):
                cls.bound[name] = cls.instance
            else:
                cls.bound[name] = self.bind_all(self.member(cls, name), cls)
        return cls.bound[name]

    def is_enum_member(self, cls: Class, name: str) -> bool:
        sources = cls.definition.members.get(name, [])
        meanings = [self.program.modules.meaning(cls.module, cls.code, each.register) for each in sources]
        return (
            name[0] != "_"
            and bool(sources)
            and not any(isinstance(m, Code) for each in meanings for m in each)
        )

    def bind_all(self, source: Held, cls: Class) -> Held:
        return self.flow.map(source, lambda value: self._bind(value, cls))

    def _bind(self, value: Value, cls: Class) -> Held:
        if isinstance(value, Function) and value.receiver is None:
            self.borrow(value, cls)
            return replace(value, receiver=cls.cone, needs=(*value.needs, cls.node), escaped=False)
        if isinstance(value, Descriptor):
            if value.kind == "static":
                return value.inner
            return value if value.kind == "class" else Descriptor(value.kind, self.bind_all(value.inner, cls))
        if isinstance(value, Instance) and value.cls.definer("__get__"):
            return Descriptor("object", value)
        return value

    def borrow(self, function: Function, cls: Class) -> None:
        """A method that is used on another class makes that class one of those its `self` can be."""
        code = function.closure.code
        if code.takes_self and code.owner and (owner := self.all[code.owner]) not in cls.mro:
            self.program.add_edge(cls.node, owner.node, cls.node.line)
            self._admit(owner, cls)

    def view(self, instance: Instance, name: str) -> Cell:
        """Everything that an attribute of an instance can be, with descriptors not yet applied."""
        view = instance.views.get(name)
        if view is None:
            cls, view = instance.cls, Cell(WIDE)
            instance.views[name] = view
            if name in self.program.assigned:
                self.flow.into(self.loose(name), view)
            if instance.exact:
                self._link(cls, name, view)
            else:
                cls.awaited[name] = None
                for built in list(cls.built):
                    self._offer(cls, built, name, view)
        return view

    def _offer(self, cone: Class, built: Class, name: str, view: Cell) -> None:
        if name in built.beyond(cone) or cone not in built.lineage:
            self._link(built, name, view)
        elif name in cone.awaited or len(built.outside) > len(cone.outside):
            cone.awaited.pop(name, None)
            self._link(built, name, view)

    def _link(self, cls: Class, name: str, view: Cell) -> None:
        definer, declared = None, False
        for each in cls.mro:
            if name in each.names:
                declared = True
                self.flow.into(self.field(each, name), view)
                if definer is None and name in each.definition.members:
                    definer = each
                    self.flow.into(self.bound_member(each, name), view)
        if not declared:
            self._link_missing(cls, name, view)

    def _link_missing(self, cls: Class, name: str, view: Cell) -> None:
        if name[:2] != "__" and (fallback := cls.definer("__getattr__")):
            self.flow.into(Descriptor("missing", self.bound_member(fallback, "__getattr__")), view)
        if cls.is_torch_module and name == "__call__":
            self.flow.into(self.view(cls.instance, "forward"), view)
        elif (cls.is_torch_module and name in libraries.RETURNS_MODULE) or name in ("model_copy", "_replace"):
            self.flow.into(Model("returns", cls.instance), view)
        elif cls.inherits_state:
            self.flow.into(UNKNOWN, view)

    def super_view(self, cls: Class, name: str) -> Cell:
        if name not in cls.super_views:
            view = cls.super_views[name] = Cell(WIDE)
            cls.tails.setdefault(tuple(cls.mro[1:]))
            for tail in list(cls.tails):
                self._link_super(cls, tail, name, view)
        return cls.super_views[name]

    def _link_super(self, cls: Class, tail: tuple[Class, ...], name: str, view: Cell) -> None:
        definer = next((each for each in tail if name in each.definition.members), None)
        if definer:
            self.flow.into(self.bound_member(definer, name), view)
        elif cls.inherits_state or any(each.inherits_state for each in tail):
            self.flow.into(UNKNOWN, view)

    def build(self, cls: Class) -> None:
        """An instance of exactly this class can exist from now on."""
        if cls in cls.built:
            return
        for position, ancestor in enumerate(cls.mro):
            if self.program.mark(ancestor, "linked"):
                for base in ancestor.bases:
                    self.program.add_edge(
                        ancestor.node, base.node, ancestor.node.line, stage=Stage.PRODUCTION
                    )
            self._admit(ancestor, cls)
            if (tail := tuple(cls.mro[position + 1 :])) not in ancestor.tails:
                ancestor.tails[tail] = None
                for name, view in list(ancestor.super_views.items()):
                    self._link_super(ancestor, tail, name, view)
        for protocol in self._protocols:
            if protocol not in cls.mro and all(cls.declarer(name) for name in protocol.definition.members):
                self.program.add_edge(cls.node, protocol.node, cls.node.line)
                self._admit(protocol, cls)
        self.program.escapes.on_build(cls)

    def _admit(self, cone: Class, built: Class) -> None:
        if built in cone.built:
            return
        cone.built[built] = self.flow.stage
        views = cone.cone.views
        differs = cone not in built.lineage or len(built.outside) > len(cone.outside)
        for name in (
            list(views) if differs else [*cone.awaited, *(n for n in built.beyond(cone) if n in views)]
        ):
            self._offer(cone, built, name, views[name])
        for listener in cone.on_built[:]:
            listener(built)

    def each_built(self, cone: Class, listener: Callable[[Class], object]) -> None:
        cone.on_built.append(listener)
        for built in list(cone.built):
            listener(built)


def _linearised(bases: list[Class]) -> list[Class]:
    """Python's C3 order. Where there is none, because alternatives were merged, the first base wins."""
    if len(bases) < 2:
        return bases[0].mro if bases else []
    lines = [list(base.mro) for base in bases] + [list(bases)]
    order = []
    while lines := [line for line in lines if line]:
        heads = (line[0] for line in lines if not any(line[0] in other[1:] for other in lines))
        order.append(head := next(heads, lines[0][0]))
        lines = [[cls for cls in line if cls is not head] for line in lines]
    return order
