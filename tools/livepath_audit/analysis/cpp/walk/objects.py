"""Passing arguments and making objects: conversions, constructors, braces and aggregates."""

from collections.abc import Sequence

from livepath_audit.analysis.cpp import overloads
from livepath_audit.analysis.cpp.model import Data, Function, Scope, Type, Value, Variable
from livepath_audit.analysis.cpp.names import category, class_behind, class_of, element_of, is_known
from livepath_audit.analysis.cpp.walk import values
from livepath_audit.analysis.cpp.walk.state import Argument, Walk, owned_by
from livepath_audit.analysis.facts import OBJECT, UNKNOWN
from livepath_audit.syntax.cpp.includes import is_c
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_BY_CONVERSION = "an implicit conversion may call it"


def choose(candidates: list[Function], arguments: Sequence[Argument]) -> tuple[list[Function], str]:
    """A parameter pack stands for any number of arguments, of any types."""
    is_spread = any(each.syntax.type == "parameter_pack_expansion" for each in arguments)
    if is_spread and len(candidates) > 1:
        return candidates, overloads.OVERLOADED
    return overloads.choose(candidates, [each.type for each in arguments])


def invoke(
    walk: Walk, function: Function, arguments: Sequence[Argument], at: Syntax, doubt: str, virtual: bool
) -> None:
    """Call one function: reach it, and store each argument in its parameter."""
    walk.reach(walk.program.dispatch(function) if virtual else function.entry, at, doubt)
    walk.use(function.returns, at)
    for index, (parameter, variable) in enumerate(zip(function.signature, function.parameters, strict=True)):
        if index >= len(arguments):
            if parameter.omitted:
                walk.reach(parameter.omitted, at)
            else:
                walk.store(variable, UNKNOWN)
            continue
        value = arguments[index].value
        if value is None:
            given = walk.escape_functions(braces(walk, variable.type, arguments[index].syntax), at)
        else:
            given = convert(walk, value, variable.type, at)
            if parameter.is_output:
                walk.escape(value)
            if variable.type == Type("void", pointers=1):
                overwrite(walk, value.type, at)
        is_spread = any(each.syntax.type == "parameter_pack_expansion" for each in arguments[: index + 1])
        walk.store(variable, UNKNOWN if is_spread else given.term)
    forwards = bool(function.context.template_parameters)
    for argument in arguments[len(function.signature) :]:
        value = argument.value or walk.escape_functions(braces(walk, None, argument.syntax), at)
        if forwards:
            walk.escape(value)


def overwrite(walk: Walk, kind: Type | None, at: Syntax) -> None:
    """The bytes of such an object are written or read directly, so its fields may hold anything."""
    if record := class_behind(kind):
        walk.reach(walk.program.overwritten(record), at)


def convert(walk: Walk, value: Value, kind: Type | None, at: Syntax) -> Value:
    """The value as a variable of this type would hold it."""
    if kind and kind.name == "optional" and kind.arguments and (inner := class_of(kind.arguments[0])):
        if category(value.type) not in ("optional", "nullptr"):
            convert(walk, value, kind.arguments[0], at)
        if class_of(value.type) is inner:
            return values.of(OBJECT, kind)
    if kind and kind.name == "unique_ptr":
        walk.instantiate(owned_by(kind), at)
    record, source = class_of(kind), class_of(value.type)
    if record and not (source and record in source.with_bases()):
        implicit = [
            each for each in record.constructors if each.accepts(1) and "explicit" not in each.specifiers
        ]
        chosen, doubt = overloads.choose(implicit, [value.type])
        doubt = doubt if is_known(value.type) else _BY_CONVERSION
        for constructor in chosen:
            walk.reach(record.built, at, doubt)
            walk.reach(walk.graph.unknown_call(constructor), at, doubt)
    converted = values.of(values.converted(value, kind), kind)
    converted.targets = value.targets
    return converted


def construct(
    walk: Walk, kind: Type | None, arguments: list[Argument], at: Syntax, as_base: bool = False
) -> Value:
    """Make an object, with the constructors that fit the arguments."""
    walk.use(kind, at)
    owned = owned_by(kind)
    walk.instantiate([each for each in owned if not as_base or class_of(each) is not walk.context.scope], at)
    record = class_of(kind)
    if record is None:
        return _construct_other(walk, kind, arguments, at)
    if not as_base:
        walk.reach(record.built, at)
    constructors = record.constructors + [
        each for base in record.bases if base.short_name in record.aliases for each in base.constructors
    ]
    source = class_of(arguments[0].type) if len(arguments) == 1 else None
    if source and record in source.with_bases():
        constructors = [each for each in constructors if record in map(class_of, each.parameter_types[:1])]
    elif not constructors:
        _aggregate(walk, record, [(each.syntax, each.value) for each in arguments], at)
    elif not arguments:
        constructors = [each for each in constructors if each.accepts(0)]
    chosen, doubt = choose(constructors, arguments)
    for constructor in chosen:
        invoke(walk, constructor, arguments, at, doubt, virtual=False)
    return values.unknown(kind)


def _construct_other(walk: Walk, kind: Type | None, arguments: list[Argument], at: Syntax) -> Value:
    if not arguments:
        return values.of(values.zero(kind), kind)
    if len(arguments) == 1 and arguments[0].value and category(kind) not in ("", "container"):
        return convert(walk, arguments[0].value, kind, at)
    if kind and kind.name == "optional":
        walk.instantiate(kind.arguments, at)
    pass_to_library(walk, arguments, at, writes=not category(kind))
    return values.unknown(kind)


def pass_to_library(
    walk: Walk, arguments: Sequence[Argument], at: Syntax, writes: bool, element: Type | None = None
) -> None:
    """Give arguments to code that is out of sight."""
    for argument in arguments:
        if argument.value is None:
            walk.escape_functions(braces(walk, element, argument.syntax), at)
        elif writes and not is_c(walk.context.file.path):
            walk.escape(argument.value)


def initial(walk: Walk, kind: Type | None, syntax: Syntax | None, at: Syntax) -> Value:
    """The value that an initialiser gives to a variable. Its functions are left to the caller."""
    if syntax is None:
        return construct(walk, kind, [], at)
    if syntax.type == "initializer_list":
        return braces(walk, kind, syntax)
    if syntax.type == "argument_list":
        if category(kind) in ("pointer", "handle") and len(inner := parts(syntax)) == 1:
            return initial(walk, kind, inner[0], at)
        return construct(walk, kind, walk.arguments(syntax), at)
    if text(syntax) == "__empty":
        return construct(walk, kind, [], at)
    return convert(walk, walk.expression(syntax), kind, at)


def braces(walk: Walk, kind: Type | None, syntax: Syntax) -> Value:
    """The value of `{...}` as an object of this type: a constructor call, an aggregate or a list."""
    items, record = parts(syntax), class_of(kind)
    if record and not record.constructors:
        construct(walk, kind, [], syntax)
        _aggregate(walk, record, [(each, None) for each in items], syntax)
        return values.unknown(kind)
    if kind and kind.name == "optional" and items and kind.arguments and class_of(kind.arguments[0]):
        braces(walk, kind.arguments[0], syntax)
        return values.unknown(kind)
    is_list = category(kind) == "container" or (kind and (kind.name == "array" or kind.pointers))
    if not is_list and (record or category(kind)):
        return construct(walk, kind, walk.arguments(syntax), syntax)
    construct(walk, kind, [], syntax)
    result = values.of(UNKNOWN if items else values.zero(kind), kind)
    for index, item in enumerate(items):
        element = element_of(kind) if is_list else None
        if kind and kind.name in ("pair", "tuple") and index < len(kind.arguments):
            element = kind.arguments[index]
        if item.type == "initializer_pair":
            for variable in walk.program.fields_named(_designated(item)):
                walk.store(variable, UNKNOWN)
            item = field(item, "value") or item
        nested = item.type == "initializer_list"
        is_only_list = nested and len(items) == 1 and all(each.type == item.type for each in parts(item))
        if kind and kind.name == "array" and is_only_list:
            element = kind  # std::array takes two pairs of braces.
        value = braces(walk, element, item) if nested else walk.expression(item)
        if not nested and (inner := class_of(element)):
            convert(walk, value, element, item)
            if not inner.constructors and class_of(value.type) is not inner:
                overwrite(walk, element, item)
        result.targets += value.targets
    return result


def _aggregate(walk: Walk, record: Scope, items: Sequence[tuple[Syntax, Value | None]], at: Syntax) -> None:
    """Store the items of an aggregate's initialiser in its fields, by position or by designator."""
    # With bases, or `#if` arms among the fields, positions say little.
    position = 0 if not record.bases and not record.foreign_bases else None
    fields = record.fields
    if len({each.variable for each in fields}) < len(fields) or "<unnamed>" in record.scopes:
        position = None
    for syntax, value in items:
        data: Data | None = fields[position] if position is not None and position < len(fields) else None
        if syntax.type == "initializer_pair":
            named = walk.names.member(record.with_bases(), _designated(syntax), walk.context.file)[1]
            data = named[0] if named and len(syntax.children_by_field_name("designator")) == 1 else None
            position = fields.index(data) if data in fields and position is not None else None
            syntax = field(syntax, "value") or syntax
        if data is None:
            walk.reach(walk.program.overwritten(record), at)
            walk.escape_functions(value or initial(walk, None, syntax, at), at)
            continue
        kind = data.variable.type
        given = convert(walk, value, kind, at) if value else initial(walk, kind, syntax, at)
        if data.declarator.is_reference:
            walk.escape(value or walk.value(syntax))
        assign(walk, data.variable, given, syntax, holds=record.kind != "union")
        is_whole = syntax.type == "initializer_list" or "literal" in syntax.type
        elided = data.declarator.is_array and category(given.type) == "pointer" and not is_whole
        position = None if position is None or elided else position + 1


def assign(walk: Walk, variable: Variable, value: Value, at: Syntax, holds: bool = True) -> None:
    walk.store(variable, value.term)
    if holds and variable.reads is not None:
        walk.store_functions(variable, value, at)
    else:
        walk.escape_functions(value, at)


def _designated(pair: Syntax) -> str:
    return text(pair.children_by_field_name("designator")[-1]).lstrip(". ")
