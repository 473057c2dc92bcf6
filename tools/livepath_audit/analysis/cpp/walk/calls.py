"""Working out what a call or an operator calls: name lookup, then overload resolution."""

from collections.abc import Sequence

from livepath_audit.analysis.cpp import conventions, overloads
from livepath_audit.analysis.cpp.model import Function, Type, Value
from livepath_audit.analysis.cpp.names import category, class_of, closest_definitions, is_known, pointee
from livepath_audit.analysis.cpp.program import is_tracked, records_in
from livepath_audit.analysis.cpp.templates import field_type, result_type
from livepath_audit.analysis.cpp.walk import bindings, library, objects, values
from livepath_audit.analysis.cpp.walk.objects import choose
from livepath_audit.analysis.cpp.walk.state import Argument, Walk
from livepath_audit.analysis.facts import UNKNOWN, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import BY_NAME
from livepath_audit.syntax.cpp.conventions import CASTS, CHECK_MACRO
from livepath_audit.syntax.cpp.declarators import segments
from livepath_audit.syntax.cpp.source import readable
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, first_part, part, parts, text

NAMES = frozenset({"identifier", "qualified_identifier", "template_function", "operator_name"})


def call(walk: Walk, syntax: Syntax) -> Value:
    callee, listed = field(syntax, "function"), field(syntax, "arguments")
    for launch in parts(part(syntax, "kernel_call_syntax")):
        walk.value(launch)
    while callee and callee.type == "parenthesized_expression" and len(inner := parts(callee)) == 1:
        callee = inner[0]
    if callee is None:
        return values.unknown()
    if callee.type == "field_expression":
        return _method_call(walk, syntax, callee, listed)
    if callee.type == "primitive_type":
        return objects.construct(walk, Type(text(callee)), walk.arguments(listed), syntax)
    if callee.type in NAMES:
        return _named_call(walk, syntax, callee, listed)
    called, first = walk.value(callee), first_part(listed)
    is_option = first and first.type == "string_literal" and walk.context.file.listed_options
    flag = library.listed_option(walk, walk.value(first).term) if is_option else None
    with walk.only_if(terms.given(flag) if flag else terms.TRUE, syntax):
        return _call_value(walk, called, walk.arguments(listed), syntax)


def _call_value(walk: Walk, callee: Value, arguments: list[Argument], at: Syntax) -> Value:
    if (record := class_of(callee.type)) and (found := walk.members(record, "operator()")):
        return call_one_of(walk, found, arguments, at)
    objects.pass_to_library(walk, arguments, at, writes=True)
    return values.unknown()


def _note_guard(walk: Walk, at: Syntax, written: str, functions: list[Function]) -> None:
    if walk.graph.is_guard_call(written, *(each.node.name for each in functions)):
        walk.guard("call", at, readable(text(at)))


def _named_call(walk: Walk, syntax: Syntax, callee: Syntax, listed: Syntax | None) -> Value:
    """`name(...)`, which may be a cast, a variable, a constructor, a function or an outside macro."""
    path, lists = segments(callee)
    name, file = path[-1], walk.context.file
    if name in CASTS and name not in walk.names.functions and lists and (operands := parts(listed)):
        return cast(walk, walk.type_of(first_part(lists[0])), operands[0])
    if len(path) == 1 and walk.local(name):
        return _call_value(walk, walk.value(callee), walk.arguments(listed), syntax)
    functions, data = walk.names.lookup(path, walk.context)
    if data and not functions:
        return _call_value(walk, walk.value(callee), walk.arguments(listed), syntax)
    types, arguments = walk.template_arguments(lists), walk.arguments(listed)
    if not functions or functions[0].is_constructor:
        kind = walk.type_of(callee)
        if kind and (kind.record or category(kind) or kind.name in conventions.STANDARD_TYPES):
            return objects.construct(walk, kind, arguments, syntax)
    if conventions.SYMBOL_LOOKUP.search(name):
        for spelt in filter(None, (terms.content_of(each.term) for each in arguments)):
            for function in walk.names.free_functions(spelt, file):
                walk.reach(walk.graph.unknown_call(function), syntax, "looked up by its name at run time")
    doubt = ""
    if not any(each.record for each in functions[:1]) and path[0] != "std":
        is_unresolved = not functions and len(path) > 1 and path[0] != ""
        functions, doubt = _with_other_namespaces(walk, path, functions, arguments)
        if is_unresolved and functions:  # What comes before the `::` may be a class as well as a namespace.
            _by_name(walk, name, arguments, syntax)
    _note_guard(walk, syntax, "::".join(path), functions)
    if functions:
        walk.instantiate(types, syntax)
        return call_one_of(walk, functions, arguments, syntax, doubt, len(path) > 1, types=types)
    scope = walk.context.scope
    inherited = len(path) == 1 and any(each.foreign_bases for each in scope.with_bases())
    if (inherited or (len(path) > 1 and path[0] not in ("std", ""))) and _by_name(
        walk, name, arguments, syntax
    ):
        walk.instantiate(types, syntax)
        return values.unknown()
    if name.isupper():
        walk.add_return(UNKNOWN)  # A macro from outside the tree may hide a `return`.
    if CHECK_MACRO.fullmatch(name) and _is_written(walk, name, syntax):
        walk.guard("refusal", syntax, walk.quoted(syntax, text(syntax)))
    return library.call(walk, name, types, arguments, syntax)


def _is_written(walk: Walk, name: str, at: Syntax) -> bool:
    """Whether a name stands on its line in the file, and does not just come from a macro there."""
    expanded, line = walk.context.file.parsed.expanded, walk.line(at)
    return line not in expanded.uses or name in WORD.findall(expanded.original[line - 1])


def _with_other_namespaces(
    walk: Walk, path: list[str], found: list[Function], arguments: list[Argument]
) -> tuple[list[Function], str]:
    """Add what argument-dependent lookup finds, and the definitions behind a bare prototype."""
    known, namesakes = set(found), walk.names.free_functions(path[-1], walk.context.file)
    others = [each for each in namesakes if each not in known]
    if not others:
        return found, ""
    if not any(each.body for each in found):
        if found:
            return [each for each in others if each.body] or found, ""
        if path[0] == "":
            return [], ""
    elif len(path) > 1:
        return found, ""
    homes = {each.parent for argument in arguments for each in records_in(argument.type)}
    homes |= {home.parent for home in homes if home and home.is_class}
    related = [each for each in others if each.context.scope in homes or each.context.scope.parent in homes]
    if len(path) == 1 and related:
        return found + related, ""
    dependent = walk.context.template_parameters and not all(is_known(each.type) for each in arguments)
    return (found + others, BY_NAME) if dependent or not found else (found, "")


def _by_name(walk: Walk, name: str, arguments: list[Argument], at: Syntax) -> bool:
    """Call every method of a name, because the receiver's type is unknown. False if there is none."""
    junction = walk.program.methods_named(name)
    if junction is None:
        return False
    walk.reach(junction, at)
    for index, argument in enumerate(arguments):
        for kind, is_output in walk.program.method_parameters(name, index):
            if argument.value and is_output:
                walk.escape(argument.value)
            if not argument.value or is_known(argument.type):
                source = class_of(argument.type)
                walk.instantiate([] if source and class_of(kind) in source.with_bases() else [kind], at)
    objects.pass_to_library(walk, arguments, at, writes=not conventions.READERS.fullmatch(name))
    return True


def call_one_of(
    walk: Walk,
    functions: list[Function],
    arguments: list[Argument],
    at: Syntax,
    doubt: str = "",
    qualified: bool = False,
    receiver: Type | None = None,
    types: Sequence[Type | None] = (),
) -> Value:
    """Resolve overloads among these functions, and call those that remain."""
    passed = [each.type for each in arguments]
    functions = closest_definitions(overloads.narrowed(functions, passed), walk.context.file)
    chosen, ambiguity = choose(functions, arguments)
    results: list[Term] = []
    for function in chosen:
        virtual = not qualified and walk.program.is_virtual(function)
        objects.invoke(walk, function, arguments, at, doubt or ambiguity, virtual)
        followed = function.body and not virtual and is_tracked(function.returns)
        results.append(_result(walk, function, arguments) if followed else UNKNOWN)
        if not function.is_defined and not virtual:
            library.call(walk, function.name, [], [each for each in arguments if each.value], at)
    kinds = {result_type(walk.names, each, receiver, types, passed) for each in chosen}
    return values.of(terms.either(results), kinds.pop()) if len(kinds) == 1 else values.unknown()


def _result(walk: Walk, function: Function, arguments: list[Argument]) -> Term:
    """A helper that is given the name of a flag or environment variable is read for that name."""
    is_helper = any(terms.names_setting(each.term) for each in arguments)
    return (is_helper and walk.visit.inline(walk, function, arguments)) or function.result


def through_arrow(walk: Walk, receiver: Value, at: Syntax) -> Type | None:
    """The type whose member `receiver->member` names."""
    if record := class_of(receiver.type):
        arrows = walk.members(record, "operator->")
        return pointee(call_one_of(walk, arrows, [], at, receiver=receiver.type).type) if arrows else None
    return pointee(receiver.type)


def _method_call(walk: Walk, syntax: Syntax, callee: Syntax, listed: Syntax | None) -> Value:
    receiver, member = walk.value(field(callee, "argument")), field(callee, "field")
    path, lists = segments(member) if member else ([""], [])
    name, at = path[-1], member or syntax
    if bound := bindings.bind(walk, syntax, receiver, name):
        return bound
    is_arrow = text(field(callee, "operator")) == "->"
    kind = through_arrow(walk, receiver, at) if is_arrow else receiver.type
    walk.instantiate(types := walk.template_arguments(lists), at)
    arguments = walk.arguments(listed)
    record = walk.names.scope(path[:-1], walk.context) if len(path) > 1 else class_of(kind)
    functions, data = walk.names.member(record.with_bases(), name, walk.context.file) if record else ([], [])
    _note_guard(walk, syntax, name, functions)
    if functions:
        if not is_arrow and "static" not in functions[0].specifiers and record and class_of(kind):
            walk.reach(record.used, at)
        return call_one_of(walk, functions, arguments, at, "", len(path) > 1, kind, types)
    if data:
        walk.read([each.variable for each in data], at)
        return _call_value(walk, values.unknown(field_type(walk.names, data[0], kind)), arguments, at)
    if record or not is_known(kind) or (kind and kind.pointers):
        walk.read(walk.program.fields_named(name), at)
        if _by_name(walk, name, arguments, at):
            if not is_arrow and name not in conventions.OBSERVERS:
                walk.escape(receiver)
            return values.unknown()
    return library.method(walk, values.unknown(kind) if is_arrow else receiver, name, arguments, syntax)


def operator(walk: Walk, symbol: str, operands: list[Argument], at: Syntax) -> Value | None:
    """Call a project's overload of an operator, if the operands' types select one."""
    name = "operator" + symbol
    if name not in walk.names.functions or not any(class_of(each.type) for each in operands):
        return None
    record = class_of(operands[0].type)
    if record and (methods := walk.members(record, name)):
        free = any(not each.record for each in walk.names.functions[name])
        result = call_one_of(walk, methods, operands[1:], at, receiver=operands[0].type)
        return values.unknown() if free and len(operands) > 1 else result
    given = {base for each in operands if (own := class_of(each.type)) for base in own.with_bases()}
    functions = walk.names.free_functions(name, walk.context.file)
    functions = [f for f in functions if any(class_of(each.type) in given for each in f.parameters)]
    return call_one_of(walk, functions, operands, at) if functions else None


def cast(walk: Walk, kind: Type | None, operand: Syntax) -> Value:
    value = walk.expression(operand)
    if kind == Type("void"):
        unused = operand.type in NAMES  # `(void)name;` silences a warning, and calls nothing.
        return values.unknown() if unused else walk.escape_functions(value, operand)
    walk.use(kind, operand)
    source, target = (each.record if each else None for each in (value.type, kind))
    related = source and target and (source in target.with_bases() or target in source.with_bases())
    if category(kind) == "pointer" and not related and "alloc" not in text(operand)[:40]:
        objects.overwrite(walk, kind, operand)
        objects.overwrite(walk, value.type, operand)
    result = objects.convert(walk, value, kind, operand)
    if related or category(kind) != category(value.type):
        result.term = result.term if category(kind) in ("bool", "integer", "float") else UNKNOWN
    result.variables = value.variables
    return result
