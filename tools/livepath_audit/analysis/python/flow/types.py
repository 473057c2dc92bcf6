"""What an annotation says about a value that the analysis has lost track of. Known values ignore it."""

from __future__ import annotations

from livepath_audit.analysis.python import stdlib
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import Expected, PointsToSet, memoised
from livepath_audit.analysis.python.flow import containers, native
from livepath_audit.analysis.python.flow.state import Flow
from livepath_audit.analysis.python.flow.values import (
    DATA,
    FOREIGN,
    NAMESPACE,
    Container,
    External,
    Function,
    Instance,
    subtypes,
)
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.index import Meaning
from livepath_audit.analysis.python.ir import NONE_TYPE, Annotation
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Token

_MOST_MISFITS = 2


def is_data(flow: Flow, annotation: Annotation | None) -> bool:
    """Whether it only admits numbers and tensors, which need no tracking."""
    if annotation is None or annotation == NONE_TYPE:
        return False
    if annotation.name == "|":
        return all(each == NONE_TYPE or is_data(flow, each) for each in annotation.arguments)
    return annotation.name.rpartition(".")[2] in flow.index.known.data_types


def declared(flow: Flow, annotation: Annotation | None, limit: int) -> PointsToSet:
    """A new set for something of this module, in which the annotation takes the place of UNKNOWN."""
    target = PointsToSet(limit)
    if annotation is not None:
        target.declared = _Declared(flow, annotation)
    return target


class _Declared(Expected):
    """Generic helpers merge unrelated values, which then flood typed code that can never receive them.

    Annotations also lie, as when a test passes a fake. So the first few misfits are followed like any other
    value, and the rest escape as from a full set.
    """

    __slots__ = ("_annotation", "_flow", "_misfits")

    def __init__(self, flow: Flow, annotation: Annotation) -> None:
        super().__init__()
        self._flow, self._annotation, self._misfits = flow, annotation, 0

    def stand_ins(self) -> tuple[AbstractValue, ...]:
        self._stand_ins = self._stand_ins or _values(self._flow, self._annotation)
        return self._stand_ins

    def refuses(self, value: AbstractValue) -> bool:
        for each in self._stand_ins or self.stand_ins():
            if each is UNKNOWN or _may_be(value, each):
                return False
        self._misfits += 1
        return self._misfits > _MOST_MISFITS


def _may_be(value: AbstractValue, stand_in: AbstractValue) -> bool:
    """Whether a value can be of the type that another stands for."""
    if type(value) is Instance:
        if type(stand_in) is not Instance:
            return value.cls.inherits_state and not value.cls.is_record
        wanted = stand_in.cls
        return (
            wanted in value.cls.lineage
            or wanted.is_protocol
            or (not value.exact and value.cls in wanted.lineage)
        )
    if type(value) is Container:
        return type(stand_in) is Container
    return type(value) is not Function


def _values(flow: Flow, annotation: Annotation) -> tuple[AbstractValue, ...]:
    """The values that stand for the type. They include UNKNOWN if it says too little."""
    return memoised(flow.memo, annotation, lambda: _resolve(flow, annotation), (UNKNOWN,))


def _resolve(flow: Flow, annotation: Annotation) -> tuple[AbstractValue, ...]:
    found: list[AbstractValue] = []
    if annotation.name == "|":
        found += (
            value for each in annotation.arguments if each != NONE_TYPE for value in _values(flow, each)
        )
    for meaning in _meanings(flow, annotation, flow.module):
        if isinstance(meaning, Class):
            found.append(
                UNKNOWN if meaning.home.is_outlined or _is_structural(meaning) else subtypes(meaning)
            )
        else:
            found.append(_outside(flow, meaning, annotation) if isinstance(meaning, str) else UNKNOWN)
    return tuple(dict.fromkeys(found)) or (UNKNOWN,)


def _meanings(flow: Flow, annotation: Annotation, module: Module) -> list[Meaning]:
    if annotation.name == "|":
        return []
    found = flow.index.types_named(module, annotation.name)
    return found if len(found) == 1 else [each if isinstance(each, Class) else None for each in found]


def _is_structural(cls: Class) -> bool:
    """Any dict is a TypedDict, any function fits a callable protocol, and a metaclass makes classes."""
    is_callable = cls.is_protocol and cls.declares("__call__")
    return is_callable or cls.is_metaclass or any(base.endswith("TypedDict") for base in cls.outside)


def _outside(flow: Flow, dotted: str, annotation: Annotation) -> AbstractValue:
    top, name, arguments = dotted.partition(".")[0], dotted.rpartition(".")[2], annotation.arguments
    if name in flow.index.known.data_types or name in stdlib.TEXT_TYPES:
        return DATA
    if dotted in ("argparse.Namespace", "optparse.Values"):
        return NAMESPACE
    if name in flow.index.known.application_types:
        return External("wsgiref.application")  # Any trusted name will do.
    if top in stdlib.CONCRETE_PACKAGES and top not in flow.index.extended_packages:
        return FOREIGN
    if native.export_named(flow.program, dotted) in flow.program.native_classes:
        return External(dotted + "()")
    is_mapping = name.lower() in stdlib.MAPPING_TYPES and len(arguments) == 2
    is_container = is_mapping or name.lower() in stdlib.SEQUENCE_TYPES
    if not (arguments and is_container and stdlib.is_standard(dotted)):
        return UNKNOWN
    is_tuple = name.lower() == "tuple" and arguments[-1] != NONE_TYPE
    origin = Token(flow.home, None, repr(annotation))
    container = Container(origin, "dict" if is_mapping else "list", is_flat=not is_tuple, is_foreign=True)
    for value in _values(flow, arguments[0]) if is_mapping else ():
        flow.into(value, containers.keys(flow, container))
    for position, each in enumerate(arguments if is_tuple else [arguments[is_mapping]]):
        for value in _values(flow, each):
            containers.put(flow, container, position, value)
    return container


def classes_in(flow: Flow, annotation: Annotation | None, module: Module) -> list[Class]:
    """Every class of the tree that an annotation in that module mentions."""
    if annotation is None:
        return []
    named = flow.index.types_named(module, annotation.name, True) if annotation.name != "|" else []
    found = [each for each in named if isinstance(each, Class) and not _is_structural(each)]
    return found + [cls for each in annotation.arguments for cls in classes_in(flow, each, module)]
