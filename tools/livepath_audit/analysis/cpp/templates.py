"""The types that a template's members and results take in one use of it."""

from collections.abc import Sequence

from livepath_audit.analysis.cpp.model import Context, Data, Function, Scope, Type
from livepath_audit.analysis.cpp.names import Names, is_known
from livepath_audit.syntax.cpp.declarators import template_parameters
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text


def _declared(syntax: Syntax) -> list[str]:
    """The parameters of the `template <...>` directly before a declaration."""
    holder = syntax.parent
    is_template = holder is not None and holder.type == "template_declaration"
    return template_parameters(field(holder, "parameters")) if is_template else []


def _of_class(record: Scope | None, receiver: Type | None) -> dict[str, Type | None]:
    if record is None or receiver is None or receiver.record is not record or record.specialises:
        return {}
    return dict(zip(_declared(record.syntax), receiver.arguments, strict=False))


def _given(context: Context, arguments: dict[str, Type | None]) -> Context:
    known = tuple((name, kind) for name, kind in arguments.items() if kind and is_known(kind))
    return context._replace(template_arguments=known)


def default_arguments(names: Names, record: Scope) -> list[Type | None]:
    """The types that a class template takes unless told otherwise, such as its allocator."""
    if record.context is None or not record.context.template_parameters:
        return []
    written = (field(each, "default_type") for each in parts(field(record.syntax.parent, "parameters")))
    return [names.type_of(each, record.context) for each in written]


def field_type(names: Names, data: Data, receiver: Type | None) -> Type | None:
    if not (arguments := _of_class(data.context.scope, receiver)):
        return data.variable.type
    return names.declared_type(data.syntax, data.declarator, _given(data.context, arguments))


def result_type(
    names: Names,
    function: Function,
    receiver: Type | None,
    written: Sequence[Type | None],
    passed: Sequence[Type | None],
) -> Type | None:
    """`written` are the call's template arguments, and `passed` the types of its ordinary ones."""
    if not function.context.template_parameters:
        return function.returns
    own, arguments = _declared(function.syntax), _of_class(function.record, receiver)
    if function.record and "::" in text(function.declarator.name):
        # Outside its class, a method's nearest parameters may be the class's, under other names.
        own, arguments = [], arguments if own == _declared(function.record.syntax) else {}
    for parameter, kind in zip(function.signature, passed, strict=False):
        name, pointers = text(field(parameter.syntax, "type")), parameter.declarator.pointers
        if name in own and kind and kind.pointers >= pointers:
            arguments.setdefault(name, kind.pointer(-pointers))
    arguments.update(zip(own, written, strict=False))
    context = _given(function.context, arguments)
    if not context.template_arguments:
        return function.returns
    return names.declared_type(function.syntax, function.declarator, context) or function.returns
