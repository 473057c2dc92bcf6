"""Classes as they are written: their ancestors, their method resolution order, and the names they declare."""

from __future__ import annotations

from functools import cached_property

from livepath_audit.analysis.python import stdlib
from livepath_audit.analysis.python.engine.entities import text_id
from livepath_audit.analysis.python.ir import Annotation
from livepath_audit.analysis.python.library import Base, Library
from livepath_audit.analysis.python.modules import Module, Reads
from livepath_audit.analysis.python.summary import ClassSummary, Reference

# Stands for a base class that is computed at run time.
DYNAMIC_BASE = "?"
# With more subclasses than this, their members are better matched by name.
_PROLIFIC = 200


def is_dunder(name: str) -> bool:
    return name[:2] == "__" == name[-2:]


def is_special(name: str, known: Library) -> bool:
    """Whether Python or a library may call a method of this name without the tree naming it."""
    return is_dunder(name) or name in stdlib.DUCK_METHODS or name in known.forward_methods


class Class:
    """A class statement. As a place in the call graph, it stands for "an instance exists".

    Its id covers its ancestry. Its members can change under the same id, so every method that looks at them
    notes the read.
    """

    def __init__(self, module: Module, summary: ClassSummary, reads: Reads, known: Library) -> None:
        self.known = known
        self.home, self._summary, self._reads = module, summary, reads
        self.key, self.short_name, self.decorators = summary.key, summary.name, summary.decorators
        self.bases: list[Class] = []
        self.mro = [self]
        # Its ancestors outside the tree, by dotted name.
        self.outside: list[str] = []
        self.metaclass: Class | None = None
        self.is_protocol = False
        self._subclasses: list[Class] = []
        # Whether it may stand for objects that the points-to analysis does not know.
        self.has_outlined_subclasses = False

    @property
    def name(self) -> str:
        return f"{self.home.name}.{self.short_name}"

    @cached_property
    def id(self) -> int:
        # Metaclasses can lead back here, so they are gathered into a list and not asked for their ids.
        related = list(self.mro)
        for cls in related:
            related += [each for each in (cls.metaclass.mro if cls.metaclass else ()) if each not in related]
        return hash(tuple(cls._shape for cls in related))

    @cached_property
    def _shape(self) -> int:
        relatives = [(each.home.id, each.key) for each in (self, *self.bases, self.metaclass) if each]
        traits = self.is_protocol, self.is_prolific, self.has_outlined_subclasses
        return text_id(repr((relatives, self.decorators, self.outside, traits)))

    @property
    def is_prolific(self) -> bool:
        return len(self._subclasses) > _PROLIFIC or self.has_outlined_subclasses

    @cached_property
    def lineage(self) -> frozenset[Class]:
        return frozenset(self.mro)

    @cached_property
    def is_record(self) -> bool:
        """Whether its constructor is made from its annotations."""
        decorated = any(self.known.record_decorators.intersection(each.decorators) for each in self.mro)
        is_tuple = any(base.endswith((".NamedTuple", ".Struct")) for base in self.outside)
        return decorated or self.is_model or is_tuple

    @cached_property
    def is_model(self) -> bool:
        return any(base.is_model for base in self._known_bases)

    @cached_property
    def is_enum(self) -> bool:
        return any(base.startswith("enum.") and "Meta" not in base for base in self.outside)

    @cached_property
    def is_metaclass(self) -> bool:
        return any(base.endswith(("builtins.type", "Meta", "Metaclass", "EnumType")) for base in self.outside)

    @cached_property
    def _known_bases(self) -> list[Base]:
        return [base for base in map(self.known.base, self.outside) if base]

    @cached_property
    def is_frameworks(self) -> bool:
        """Whether a framework's base class is known to use it."""
        return any(base.calls is not None for base in self._known_bases)

    @cached_property
    def may_register_itself(self) -> bool:
        """Whether it extends a library's class of a kind that often keeps a list of its subclasses."""
        return not self.is_frameworks and any(base.endswith(("Extension", "Plugin")) for base in self.outside)

    @cached_property
    def is_stored(self) -> bool:
        return any(base.is_stored for base in self._known_bases)

    @property
    def validates_itself(self) -> bool:
        """Whether a library calls its methods where an annotation names it."""
        is_converter = any(base.endswith(("Converter", "Transformer")) for base in self.outside)
        return is_converter or any(map(self.definer, sorted(self.known.type_hooks)))

    @cached_property
    def reads_fields(self) -> bool:
        return any(base.reads_fields for base in self._known_bases)

    @cached_property
    def forward(self) -> str:
        """If it is a layer, the method that its base class runs when an instance is called."""
        return next((base.forward for base in self._known_bases if base.forward), "")

    @property
    def is_layer(self) -> bool:
        return bool(self.forward)

    @cached_property
    def inherits_state(self) -> bool:
        """Whether a base outside the tree may give it attributes."""
        plain = ("builtins.object", "abc.ABC", "Generic", "Protocol")
        return not all(base.endswith(plain) for base in self.outside)

    @cached_property
    def _names(self) -> dict[str, None]:
        return dict.fromkeys([*self._summary.members, *self._summary.annotations, *self._summary.fields])

    def add_to_ancestors(self) -> None:
        for ancestor in self.mro[1:]:
            ancestor._subclasses.append(self)

    def subclasses(self) -> list[Class]:
        """All classes below it, unless they are too many to follow."""
        self._reads.keys.add(f"{self.home.key}:{self.key} subclasses")
        return self._subclasses if len(self._subclasses) <= _PROLIFIC else []

    def defines(self, name: str) -> bool:
        """Whether its own body binds the name."""
        self._reads.keys.add(name)
        return name in self._summary.members

    def declares(self, name: str) -> bool:
        """Whether it binds or annotates the name, or assigns it on `self`."""
        self._reads.keys.add(name)
        return name in self._names

    def has_field(self, name: str) -> bool:
        """Whether it annotates the name, or assigns it on `self`."""
        self._reads.keys.add(name)
        return name in self._summary.annotations or name in self._summary.fields

    def only_annotates(self, name: str) -> bool:
        self._reads.keys.add(name)
        return name in self._summary.annotations and name not in self._summary.fields

    def definer(self, name: str, after: int = 0) -> Class | None:
        """The first class in its method resolution order that defines the name."""
        self._reads.keys.add(name)
        for cls in self.mro[after:] if after else self.mro:
            if name in cls._summary.members:
                return cls
        return None

    def declarer(self, name: str) -> Class | None:
        """The class whose field holds what is assigned to this attribute of an instance."""
        self._reads.keys.add(name)
        for cls in self.mro:
            if name in cls._names:
                return cls
        return None

    def references(self, name: str) -> tuple[Reference, ...]:
        self._reads.keys.add(f"{self.home.key}:{self.key}.{name}")
        return self._summary.members.get(name, ())

    def members(self) -> list[str]:
        self._reads.keys.add(f"{self.home.key}:{self.key}.*")
        return list(self._summary.members)

    def names(self) -> dict[str, None]:
        """All that it declares."""
        self._reads.keys.add(f"{self.home.key}:{self.key}.*")
        return self._names

    def special_members(self) -> list[str]:
        self._reads.keys.add(f"{self.home.key}:{self.key} special")
        return self._special

    @cached_property
    def _special(self) -> list[str]:
        return [name for name in self._summary.members if is_special(name, self.known)]

    def annotations(self) -> dict[str, Annotation | None]:
        self._reads.keys.add(f"{self.home.key}:{self.key} annotations")
        return self._summary.annotations

    def all_members(self) -> dict[str, Class]:
        """Its own and its inherited members, each with its definer."""
        found: dict[str, Class] = {}
        for cls in self.mro:
            for name in cls.members():
                found.setdefault(name, cls)
        return found

    def record_fields(self) -> dict[str, Class]:
        """The constructor's parameters in order, each with the class that declares it last."""
        return {
            name: cls
            for cls in reversed(self.mro)
            for name, declared in cls.annotations().items()
            if not (declared and declared.name.endswith(("ClassVar", "KW_ONLY")))
        }


def linearised(bases: list[Class]) -> list[Class]:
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
