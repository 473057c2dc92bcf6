"""What an annotation says about a value that the flow has lost track of. Known values ignore annotations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import DATA, FOREIGN, UNKNOWN, Cell, Value
from livepath_audit.analysis.python.flow.values import NAMESPACE, Container, Instance
from livepath_audit.analysis.python.ir import Annotation, ClassDef
from livepath_audit.analysis.python.modules import Module

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.classes import Class
    from livepath_audit.analysis.python.flow.program import Program


def is_data(annotation: Annotation | None) -> bool:
    """Whether it only admits numbers and tensors, which need no tracking."""
    if annotation is None or annotation == ir.NONE_TYPE:
        return False
    if annotation.name == "|":
        return all(each == ir.NONE_TYPE or is_data(each) for each in annotation.arguments)
    return annotation.name.rpartition(".")[2] in libraries.DATA_TYPES


class Types:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._known: dict[tuple[Module, Annotation], tuple[Value, ...]] = {}

    def declare(self, cell: Cell, annotation: Annotation | None, module: Module) -> None:
        if annotation is not None:
            cell.declared = lambda: self.values(annotation, module)

    def values(self, annotation: Annotation, module: Module) -> tuple[Value, ...]:
        """The values that stand for the type. They include UNKNOWN if it says too little."""
        key = (module, annotation)
        if key not in self._known:
            self._known[key] = (UNKNOWN,)  # Ends a recursive alias.
            self._known[key] = tuple(dict.fromkeys(self._resolve(annotation, module))) or (UNKNOWN,)
        return self._known[key]

    def _resolve(self, annotation: Annotation, module: Module) -> list[Value]:
        name, arguments = annotation.name, annotation.arguments
        if name == "|":
            return [
                value for each in arguments if each != ir.NONE_TYPE for value in self.values(each, module)
            ]
        found: list[Value] = []
        for meaning in self.program.modules.dotted(module, name):
            if isinstance(meaning, ClassDef):
                cls = self.program.classes.all[meaning]
                # Any dict is a TypedDict, and any function fits a callable protocol.
                duck = any(b.endswith("TypedDict") for b in cls.outside) or (
                    cls.is_protocol and "__call__" in cls.names
                )
                found.append(UNKNOWN if duck or cls.is_metaclass else cls.cone)
            elif isinstance(meaning, str):
                found.append(self._outside(meaning, arguments, module))
            else:
                found += self._alias(name, module)
        return found

    def _alias(self, name: str, module: Module) -> list[Value]:
        """`Shape = Circle | Square`."""
        assert module.unit is not None
        body = module.unit.body
        pending = [each.register for each in module.unit.bindings.get(name, ())]
        found: list[Value] = []
        while pending:
            op = body.ops[register := pending.pop()]
            if type(op) is ir.Operate and op.operator == "|":
                pending += op.operands
            elif isinstance(op, ir.Typed | ir.Take):
                pending.append(op.value)
            else:
                for meaning in self.program.modules.meaning(module, body, register):
                    found.append(
                        self.program.classes.all[meaning].cone if isinstance(meaning, ClassDef) else UNKNOWN
                    )
        return found or [UNKNOWN]

    def _outside(self, dotted: str, arguments: tuple[Annotation, ...], module: Module) -> Value:
        name = dotted.rpartition(".")[2]
        if name in libraries.DATA_TYPES or name in libraries.TEXT_TYPES:
            return DATA
        if dotted in ("argparse.Namespace", "optparse.Values"):
            return NAMESPACE
        if name in libraries.APPLICATION_TYPES:
            return self.program.externals.named("starlette.application")
        top = dotted.partition(".")[0]
        if top in libraries.CONCRETE_PACKAGES and not self.program.classes.extend_package(top):
            return FOREIGN
        if self.program.native.is_class(dotted):
            return self.program.externals.named(dotted + "()")
        is_mapping = name.lower() in libraries.MAPPING_TYPES and len(arguments) == 2
        if not (
            arguments
            and libraries.is_standard(dotted)
            and (is_mapping or name.lower() in libraries.SEQUENCE_TYPES)
        ):
            return UNKNOWN
        container, put = Container("dict" if is_mapping else "list", foreign=True), self.program.containers
        if is_mapping:
            for value in self.values(arguments[0], module):
                self.program.flow.into(value, put.keys(container))
        is_tuple = name.lower() == "tuple" and arguments[-1] != ir.NONE_TYPE
        for position, each in enumerate(arguments if is_tuple else [arguments[is_mapping]]):
            for value in self.values(each, module):
                put.put(container, position if is_tuple else put.ANY_KEY, value)
        return container

    def classes_in(self, annotation: Annotation | None, module: Module) -> list[Class]:
        """Every class of the tree that the annotation mentions."""
        if annotation is None:
            return []
        values = self.values(Annotation(annotation.name), module) if annotation.name != "|" else ()
        found = [value.cls for value in values if isinstance(value, Instance)]
        return found + [cls for each in annotation.arguments for cls in self.classes_in(each, module)]
