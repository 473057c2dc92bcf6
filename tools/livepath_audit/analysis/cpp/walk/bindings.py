"""The calls of pybind11, nanobind and torch that make a function visible to Python."""

import re

from livepath_audit.analysis.cpp.model import Scope, Type, Value
from livepath_audit.analysis.cpp.names import class_of
from livepath_audit.analysis.cpp.walk import objects, values
from livepath_audit.analysis.cpp.walk.state import Argument, Walk
from livepath_audit.syntax.cpp.declarators import segments
from livepath_audit.syntax.cpp.source import unquote
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_BINDERS = frozenset({"def", "def_static", "def_submodule"})
_ACCESSORS = re.compile(r"def_(?:prop\w*|read\w*|r[ow]\w*|buffer)")
_BOUND_NAME = re.compile(r"(?:\w+::)?(\w+)")
_UNSEEN_USE = "Python may use it without a call that can be seen"
_PYTHON_CLASS = re.compile(r'\b(?:class_|classh|enum_)\s*<\s*([\w:]+)[^;(]*\(\s*\w+\s*,\s*("\w+")')


def bind(walk: Walk, call: Syntax, receiver: Value, method: str) -> Value | None:
    """pybind11 and nanobind. The receiver's type carries the Python name of a class or submodule."""
    method = "def" if method == "impl" and walk.context.file.defines_operators else method
    if not method.startswith("def") or (receiver.type and receiver.type.record):
        return None
    arguments = parts(field(call, "arguments"))
    if not arguments or not (method in _BINDERS or _ACCESSORS.fullmatch(method)):
        return None
    prefix, record = _python_owner(walk, field(field(call, "function"), "argument"), receiver)
    if record:
        walk.program.python_classes[record] = prefix
    first = arguments[0]
    name = "__init__" if "init" in text(first)[:40] else None
    if first.type in ("string_literal", "concatenated_string"):
        # A torch operator is named by its schema, as in "ns::rotate.out(Tensor x) -> Tensor".
        spelt = _BOUND_NAME.match(unquote(text(first)) or "")
        name = spelt[1] if spelt else None
    if method == "def_submodule":
        return values.unknown(Type(f"?{prefix}{name}."))
    if name is None:
        return None
    export = walk.graph.node(f"{prefix}{name}", walk.node.path, walk.line(first))
    walk.program.bindings.append((walk.context.file, prefix + name, export))
    is_assignable = method not in _BINDERS and not re.search(r"readonly|_ro", method)
    if is_assignable or (name.startswith("__") and name != "__init__"):
        needs = (record.exists,) if record and "static" not in method else ()
        walk.graph.edge(walk.place, export, export.line, _UNSEEN_USE, needs)
    with walk.inside(export):
        for argument in arguments:
            if argument == first and name == "__init__":
                _python_constructor(walk, first, record)
            else:
                walk.value(argument)
    return values.unknown(Type(f"?{prefix}", None, (Type("", record),)))


def _python_owner(walk: Walk, syntax: Syntax | None, receiver: Value) -> tuple[str, Scope | None]:
    kind = receiver.type
    if kind and kind.name.startswith("?") and len(kind.name) > 1:
        return kind.name[1:], class_of(kind.arguments[0]) if kind.arguments else None
    code = text(syntax)
    if code.isidentifier():
        declared = re.search(rf"class_\s*<[^;]*?\b{code}\s*\([^;]*|\b{code}\s*=[^;]*class_[^;]*", walk.code)
        code = declared[0] if declared else ""
    if found := _PYTHON_CLASS.search(code):
        return f"{unquote(found[2])}.", class_of(walk.names.named_type(found[1].split("::"), walk.context))
    return "", None


def _python_constructor(walk: Walk, init: Syntax, record: Scope | None) -> None:
    """`py::init<int, bool>()` or `py::init(factory)`."""
    callee = field(init, "function")
    if parts(field(init, "arguments")) or callee is None:
        walk.arguments(field(init, "arguments"))
    elif record:
        kinds = walk.template_arguments(segments(callee)[1])
        arguments = [Argument(init, values.unknown(kind)) for kind in kinds]
        objects.construct(walk, Type(record.short_name, record), arguments, init)
        for subclass in record.derived:  # A trampoline, for overrides written in Python.
            if "PYBIND11_OVERR" in text(subclass.syntax):
                walk.reach(subclass.built, init, "Python may subclass it")
