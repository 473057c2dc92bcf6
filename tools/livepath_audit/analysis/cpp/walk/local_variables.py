"""Declarations inside a body: variables, with the scope guards among them, and local types."""

import re

from livepath_audit.analysis.cpp.model import Scope, Type, Value, signature
from livepath_audit.analysis.cpp.names import category, class_of, pointee
from livepath_audit.analysis.cpp.program import is_tracked
from livepath_audit.analysis.cpp.walk import objects
from livepath_audit.analysis.cpp.walk.scopes import is_named_as_guard, is_scope_guard
from livepath_audit.analysis.cpp.walk.state import Walk
from livepath_audit.analysis.facts import UNKNOWN, Term
from livepath_audit.syntax.cpp.declarations import RECORDS, read_declarations
from livepath_audit.syntax.cpp.declarators import Declarator, specifiers, unwrap
from livepath_audit.syntax.cpp.grammar import parse_arguments
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, parts, text

_SELF_INITIALISING = frozenset({"string", "container", "optional", "handle"})


def declaration(walk: Walk, syntax: Syntax) -> bool:
    spelt, words = field(syntax, "type"), specifiers(syntax)
    if spelt and spelt.type in RECORDS and field(spelt, "body"):
        local_type(walk, spelt)
    if "extern" in words:
        return False
    lists = (field(spelt, "arguments"), field(field(spelt, "name"), "arguments"))
    walk.template_arguments([each for each in lists if each])
    for each in syntax.children_by_field_name("declarator"):
        declarator = unwrap(each)
        declarator.value = declarator.value or field(syntax, "value")
        _local_variable(walk, syntax, declarator, words)
        for array in descendants(each, ("array_declarator",)) if declarator.is_array else ():
            walk.value(field(array, "size"))
    return False


def local_type(walk: Walk, syntax: Syntax) -> None:
    if walk.inlined:
        return
    if walk.context.scope.kind != "local":
        walk.context = walk.context._replace(scope=Scope(walk.node.name, walk.context.scope, "local"))
    walk.program.collector.collect(read_declarations(syntax), walk.context)
    walk.program.resolve_pending()


def _local_variable(walk: Walk, syntax: Syntax, declarator: Declarator, words: set[str]) -> None:
    kind, given = walk.names.declared_type(syntax, declarator, walk.context), declarator.value
    walk.use(kind, syntax)
    if declarator.function:
        # `Scope scope(state);` reads like the declaration of a function.
        arguments = parse_arguments(text(declarator.function))
        if arguments is None or (walk.names.functions.get(text(declarator.name)) and not class_of(kind)):
            walk.give_up(declarator.function)
            return
        with walk.fragment(declarator.function):
            value = objects.initial(walk, kind, arguments, arguments)
            walk.escape_functions(value, arguments)
    elif given and (is_auto(syntax) or declarator.is_reference) and given.type != "initializer_list":
        value = walk.expression(parts(given)[0] if given.type == "argument_list" and parts(given) else given)
        if declarator.is_reference and "const" not in words:
            walk.escape(value)
        if not is_auto(syntax):
            value = objects.convert(walk, value, kind, syntax)
        kind = value.type
    elif declarator.is_array and kind:
        objects.construct(walk, kind.pointer(-declarator.pointers), [], syntax)
        value = objects.initial(walk, kind, given, syntax)
    else:
        value = objects.initial(walk, kind, given, syntax)
    if given and category(kind) == "pointer" and "mmap" in text(given)[:40]:
        objects.overwrite(walk, kind, syntax)
    _keep(walk, declarator, kind, value, words, syntax)
    record = class_of(kind)
    if category(kind) in ("handle", "optional") and re.search(r"make_|new |in_place", text(given)):
        held = class_of(pointee(kind))
        record = held if held and (category(kind) == "optional" or is_named_as_guard(held)) else None
    if record and "static" not in words and not declarator.is_reference and is_scope_guard(record):
        walk.guard("scope", syntax, walk.quoted(syntax, text(syntax)))


def _keep(
    walk: Walk, declarator: Declarator, kind: Type | None, value: Value, words: set[str], at: Syntax
) -> None:
    if declarator.name and declarator.name.type == "structured_binding_declarator":
        bind_names(walk, declarator, walk.escape_functions(value, at).type, at)
        return
    initial: Term | None = value.term
    is_hidden = "volatile" in words or text(declarator.name) in walk.context.file.unparsed_writes
    is_given = declarator.value or declarator.function or "static" in words
    if not is_tracked(kind) or declarator.is_array or is_hidden:
        initial = UNKNOWN
    elif not is_given and category(kind) not in _SELF_INITIALISING:
        initial = None
    fixed = bool(words & {"const", "constexpr"}) and not declarator.pointers
    walk.store_functions(walk.declare(text(declarator.name), kind, initial, fixed), value, at)


def bind_names(walk: Walk, declarator: Declarator, kind: Type | None, at: Syntax) -> None:
    if declarator.name is None or declarator.name.type != "structured_binding_declarator":
        walk.declare(text(declarator.name), kind, UNKNOWN)
        return
    kinds = list(kind.arguments) if kind and kind.name in ("pair", "tuple") else []
    if record := class_of(kind):
        walk.read([each.variable for each in record.fields], at)
        objects.overwrite(walk, kind, at)
        for getter in walk.members(record, "get"):  # A tuple-like class is unpacked with `get<I>()`.
            if not getter.signature:
                walk.reach(getter.entry, at)
    elif not kinds and (getters := walk.program.methods_named("get")):
        walk.reach(getters, at)
    for index, name in enumerate(parts(declarator.name)):
        walk.declare(text(name), kinds[index] if index < len(kinds) else None, UNKNOWN)


def declare_parameters(walk: Walk, parameters: Syntax | None) -> None:
    for each in signature(parameters, walk.context)[0]:
        kind = walk.names.declared_type(each.syntax, each.declarator, walk.context)
        walk.use(kind, each.syntax)
        walk.value(each.default.item if each.default else None)
        walk.declare(text(each.declarator.name), kind, UNKNOWN)


def is_auto(declaration: Syntax) -> bool:
    kind = field(declaration, "type")
    return bool(kind and kind.type in ("placeholder_type_specifier", "decltype"))
