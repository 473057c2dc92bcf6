"""What calls to code outside the tree do: the standard library, the environment, and option parsers."""

import re

from livepath_audit.analysis.cpp import conventions
from livepath_audit.analysis.cpp.model import Type, Value
from livepath_audit.analysis.cpp.names import category, class_behind, class_of, element_of, pointee
from livepath_audit.analysis.cpp.walk import objects, values
from livepath_audit.analysis.cpp.walk.scopes import is_scope_guard
from livepath_audit.analysis.cpp.walk.state import Argument, Walk
from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Setting, Term
from livepath_audit.analysis.native import terms
from livepath_audit.syntax.cpp.source import readable, unquote
from livepath_audit.syntax.native.nodes import Syntax, text

_LONG_OPTION = re.compile(r'\{\s*("\w+")\s*,\s*\w+\s*,\s*\w+\s*,\s*(\'\w+\'|\w+)\s*\}')
_OPTION_TABLE = re.compile(r"getopt_long\w*\s*\((?:[^,;]*,){3}\s*(\w+)")
_MANAGES_MEMORY = re.compile(r"(?i)mem\w+|\w*(?:alloc|free)")
_LONG_FLAG = re.compile(r"(?:^|[,\s])(--[A-Za-z][\w-]*)")
_ELEMENT_GETTERS = frozenset({"front", "back", "top", "at"})
_ITERATORS = frozenset(
    {"begin", "end", "cbegin", "cend", "rbegin", "rend", "find", "lower_bound", "upper_bound"}
)


def _term(arguments: list[Argument], index: int) -> Term:
    return arguments[index].term if index < len(arguments) else UNKNOWN


def getopt_flag(walk: Walk, label: Syntax) -> str | None:
    """The flag behind a `case` of a switch over getopt's result."""
    code, function = text(label), walk.code
    options = _LONG_OPTION.findall(function)
    if not options and (table := _OPTION_TABLE.search(function)):
        found = re.search(rf"\b{table[1]}\s*\[\w*\][^;]*", walk.context.file.parsed.repaired.text)
        options = _LONG_OPTION.findall(found[0]) if found else []
    for name, value in options:
        if value == code:
            return f"--{unquote(name)}"
    letter = unquote(code) if label.type == "char_literal" else None
    return f"-{letter}" if letter and letter.isalnum() else None


def call(walk: Walk, name: str, types: list[Type | None], arguments: list[Argument], at: Syntax) -> Value:
    """A call to a function that has no body in the tree."""
    first = arguments[0].value if arguments else None
    if name in conventions.FACTORIES and types:
        objects.construct(walk, types[0], arguments, at)
        return values.of(OBJECT, Type(conventions.FACTORIES[name], None, (types[0],)))
    if name in ("move", "forward", "as_const", "__builtin_expect") and first and len(arguments) <= 2:
        if name == "move" and category(first.type) in ("handle", "string", "container"):
            for variable in first.variables:
                walk.store(variable, values.zero(first.type))
        return first
    if name in conventions.MEMBER_CALLERS and first and (measured := class_of(first.type)):
        for member in walk.members(measured, "size" if name == "ssize" else name):
            walk.reach(member.entry, at)
    if name in conventions.ENVIRONMENT and (variable_name := terms.content_of(_term(arguments, 0))):
        return values.of(Setting(variable_name, terms.NULL), values.TEXT)
    flag = walk.flag_among(*(each.term for each in arguments))
    if name in conventions.COMPARISONS:
        whole = name == "strcmp" and all(category(each.type) == "pointer" for each in arguments)
        differs = terms.apply("!=", _term(arguments, 0), _term(arguments, 1)) if whole else UNKNOWN
        return values.of(
            Setting(flag, Const(1)) if flag else terms.choose(differs, UNKNOWN, terms.ZERO), values.INT
        )
    if not name.endswith(("_cast", "holds_alternative", "get_if", *conventions.PYTHON_CLASSES)):
        walk.instantiate(types, at)
    zeroed = class_of(pointee(first.type)) if name == "memset" and first else None
    if zeroed and _term(arguments, 1) == terms.ZERO:
        for data in zeroed.all_fields:
            walk.store(data.variable, values.zero(data.variable.type))
    elif conventions.BYTE_WRITERS.fullmatch(name):
        for argument in arguments:
            objects.overwrite(walk, argument.type if category(argument.type) == "pointer" else None, at)
    objects.pass_to_library(walk, arguments, at, writes=not conventions.READERS.fullmatch(name))
    if not conventions.READERS.fullmatch(name) and not _MANAGES_MEMORY.fullmatch(name):
        for record in filter(None, (class_behind(each.type) for each in arguments)):
            walk.reach(walk.program.callbacks(record), at, "outside code is given the struct that holds it")
    if flag and name in ("find", "sscanf", "count", "strstr"):
        return values.of(Setting(flag, values.NOT_FOUND if name == "find" else terms.ZERO), values.INT)
    if name == "GetFlag" and (found := re.search(r"FLAGS_\w+", text(at))):
        flags = walk.names.data.get(found[0], ())
        return values.of(flags[0].variable.term, flags[0].variable.type) if flags else values.unknown()
    return values.unknown(Type(result) if (result := conventions.RESULT_TYPES.get(name)) else None)


def method(walk: Walk, receiver: Value, name: str, arguments: list[Argument], at: Syntax) -> Value:
    """A call to a method of a type from outside the tree."""
    kind, sort = receiver.type, category(receiver.type)
    if _declares_option(walk, name, arguments, at):
        return values.unknown()
    element = pointee(kind) if sort in ("optional", "handle") else element_of(kind)
    if name in ("emplace", "emplace_back", "emplace_front") and (made := class_of(element)):
        objects.construct(walk, element, arguments, at)
        is_local = any(each.reads is None for each in receiver.variables)
        if sort == "optional" and is_local and is_scope_guard(made):
            walk.guard("scope", at, readable(text(at)))
    else:
        objects.pass_to_library(
            walk, arguments, at, not sort and not conventions.READERS.fullmatch(name), element
        )
        if class_of(element) and name in ("push_back", "push", "insert"):
            for argument in arguments:
                objects.convert(walk, argument.value or values.unknown(element), element, at)
    if name in ("swap", "merge", "splice", "exchange") or name.startswith("compare_exchange"):
        objects.pass_to_library(walk, arguments, at, writes=True)
    if name in ("fetch_add", "fetch_sub"):
        walk.increment(receiver)
    elif name not in conventions.OBSERVERS:
        walk.escape(receiver)
    if name == "count" and not sort and (flag := listed_option(walk, _term(arguments, 0))):
        return values.of(Setting(flag, terms.ZERO), values.INT)
    if flag := walk.flag_among(*(each.term for each in arguments)):
        if name in ("starts_with", "count", "contains", "is_used"):
            return values.of(terms.given(flag), values.BOOL)
        if name in ("compare", "find", "rfind"):
            return values.of(Setting(flag, Const(1) if name == "compare" else values.NOT_FOUND), values.INT)
    return _observed(walk, receiver, name, element, arguments)


def listed_option(walk: Walk, spelt: Term) -> str | None:
    """The flag behind a name given to cxxopts or Boost, unless it has a value without the flag."""
    name = max((terms.content_of(spelt) or "").split(","), key=len)
    return f"--{name}" if name in walk.context.file.listed_options else None


def _declares_option(walk: Walk, name: str, arguments: list[Argument], at: Syntax) -> bool:
    """`app.add_option("--draft", config.draft)` writes to the variable only if the flag is given."""
    flag = _LONG_FLAG.search(terms.content_of(_term(arguments, 0)) or "")
    if not (flag and name.startswith("add_")) or "required" in text(at.parent)[len(text(at)) :]:
        return False
    with walk.only_if(terms.given(flag[1]), at):
        objects.pass_to_library(walk, arguments, at, writes=True)
    return True


def _observed(
    walk: Walk, receiver: Value, name: str, element: Type | None, arguments: list[Argument]
) -> Value:
    kind, sort, term = receiver.type, category(receiver.type), receiver.term
    if sort in ("string", "container") and name in ("empty", "size", "length"):
        empty = terms.apply("==", term, terms.EMPTY)
        if name == "empty":
            return values.of(empty, values.BOOL)
        return values.of(terms.choose(empty, terms.ZERO, UNKNOWN), Type("size_t"))
    if sort == "string" and name == "c_str":
        return values.of(term, values.TEXT)
    if sort == "string":
        return values.unknown(kind if name == "substr" else None)
    if sort == "optional" and name == "has_value":
        return values.of(terms.truth(term), values.BOOL)
    if sort == "optional" and name in ("value", "value_or"):
        fallback = values.converted(arguments[0].value or values.unknown(), element) if arguments else UNKNOWN
        return values.of(terms.choose(term, UNKNOWN, fallback), element)
    if sort == "handle" and name in ("get", "release"):
        return values.of(term, element and element.pointer())
    if kind and kind.name == "atomic" and name == "load":
        return receiver
    if name in _ITERATORS and element:
        return values.unknown(Type("iterator", None, (element,)))
    if name in _ELEMENT_GETTERS and kind and element:
        return values.unknown(kind.arguments[:2][-1] if kind.name in conventions.MAPS else element)
    return values.unknown()
