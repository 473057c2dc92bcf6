"""What the standard library's functions and methods do to types and values."""

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Setting, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.rust.derives import default_of
from livepath_audit.analysis.rust.model import Type, Value
from livepath_audit.analysis.rust.names import CELLS, LAZY, MAPS, SEQUENCES, TRANSPARENT, element_of
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import BOOL, NEVER, STR, of
from livepath_audit.syntax.native.nodes import Syntax, text, words

_SAME = words(
    "clone as_ref as_mut as_deref as_deref_mut as_str as_slice to_owned to_vec cloned copied by_ref"
)
_KEEPS_PRESENCE = words("map map_err ok ok_or ok_or_else context with_context inspect inspect_err take")
_NEEDS_PRESENCE = words("map and_then is_some_and is_ok_and inspect filter map_or map_or_else then")
_TAKES_ELEMENT = _NEEDS_PRESENCE | words(
    "for_each try_for_each any all find position filter_map flat_map find_map take_while skip_while retain"
    " sort_by sort_by_key max_by_key min_by_key is_none_or"
)
_SAME_ELEMENTS = words(
    "iter iter_mut into_iter drain filter rev skip take peekable chain take_while skip_while"
)
_ONE_ELEMENT = words(
    "next peek find last first last_mut first_mut pop pop_front pop_back max_by_key min_by_key"
)
_UNWRAPS = words("unwrap expect unwrap_or unwrap_or_else unwrap_or_default")
_READS = (
    (_SAME | _KEEPS_PRESENCE | _TAKES_ELEMENT | _UNWRAPS) - {"take", "retain"}
    | words("is_some is_none is_ok is_err is_empty len iter into_iter into to_string contains get first last")
    | words("starts_with ends_with or or_else then_some eq ne cmp min max join parse trim display")
)
_OPTIONAL = ("Option", "Result")


def call(walk: Walk, path: tuple[str, ...], arguments: list[Value], expected: Type | None) -> Value:
    name, holder = path[-1], path[-2] if len(path) > 1 else ""
    first = arguments[0] if arguments else of()
    if name in ("Some", "Ok"):
        return of(OBJECT, Type("Option" if name == "Some" else "Result", None, (first.type,)))
    if name == "Err":
        return of(terms.NULL, Type("Result"))
    imported = walk.context.module.imports.get(name, [("",)])[0]
    variable = terms.content_of(first.term)
    if name in ("var", "var_os") and "env" in (holder, *imported) and variable:
        return of(Setting(variable, terms.NULL), Type("Result" if name == "var" else "Option", None, (STR,)))
    if name in ("exit", "abort") and "process" in (holder, *imported):
        return of(kind=NEVER)
    if holder in LAZY and name == "new":
        return closure_result(first)
    if holder in TRANSPARENT and name in ("new", "clone", "pin"):
        return of(first.term, first.type)
    if holder in CELLS and name == "new":
        return of(kind=Type(holder, None, (first.type,)))
    if holder in SEQUENCES | MAPS | {"String"} and name in ("new", "with_capacity"):
        return of(terms.EMPTY, expected or Type(holder))
    if holder == "String" and name == "from":
        return of(first.term if first.type == STR else UNKNOWN, STR)
    return of(default_of(expected), expected) if (holder, name) == ("Default", "default") else of()


def method(walk: Walk, receiver: Value, name: str, arguments: list[Syntax], at: Syntax) -> Value:
    kind, term = receiver.type, receiver.term
    is_optional = kind is not None and kind.name in _OPTIONAL and not kind.record
    element, given = element_of(kind), []
    for index, argument in enumerate(arguments):
        runs_if, takes = terms.TRUE if name != "then" or kind != BOOL else term, None
        if name in _TAKES_ELEMENT and index == len(arguments) - 1:
            takes = Type("?", None, (element, element if name == "sort_by" else None))
            runs_if = term if is_optional and name in _NEEDS_PRESENCE else runs_if
        elif is_optional and name in ("unwrap_or_else", "or_else", "map_or_else"):
            runs_if = terms.negate(term)
        value = walk.expression(argument, takes or (element if name in ("push", "unwrap_or") else None))
        with walk.only_if(runs_if, argument):
            given.append(walk.escape_functions(value, argument))
    if name in ("fetch_add", "fetch_sub"):
        walk.increment(receiver)
    elif name not in _READS:
        walk.escape(receiver)
    if name == "get_or_init" and given and f"static {text(at).partition('.')[0].strip()}:" in walk.code:
        return closure_result(given[0])  # No other function can set it.
    if setting := _setting(walk, name, given):
        return setting
    if name in _SAME or (name == "to_string" and kind == STR):
        # These names also convert, as `as_ref` does between a project's own types.
        may_convert = name != "clone" and kind and (kind.record or kind.name[0] == "?")
        return of() if may_convert else of(term, kind)
    if is_optional and kind:
        return _optional(walk, receiver, kind, name, given)
    return _collection(walk, receiver, name, given)


def _setting(walk: Walk, name: str, given: list[Value]) -> Value | None:
    first = given[0].term if given else UNKNOWN
    if (option := walk.program.options.get(terms.content_of(first) or "")) and option.is_absent:
        if name in ("get_flag", "is_present"):
            return of(terms.given(option.flag), BOOL)
        if name in ("get_count", "occurrences_of"):
            return of(Setting(option.flag, terms.ZERO), Type("u8"))
        if name in ("get_one", "get_many", "remove_one", "value_of", "values_of"):
            return of(Setting(option.flag, terms.NULL), Type("Option"))
    if flag := walk.flag_among(first):
        if name in ("contains", "starts_with", "eq"):
            return of(terms.given(flag), BOOL)
        if name == "strip_prefix":
            return of(Setting(flag, terms.NULL), Type("Option", None, (STR,)))
    return None


def _optional(walk: Walk, receiver: Value, kind: Type, name: str, given: list[Value]) -> Value:
    term, element = receiver.term, kind.argument()
    returned = closure_result(given[-1]) if given else of()
    if name in ("is_some", "is_ok", "is_none", "is_err"):
        return of(terms.truth(term) if name in ("is_some", "is_ok") else terms.negate(term), BOOL)
    if name in ("is_some_and", "is_ok_and"):
        return of(terms.all_of(term, returned.term), BOOL)
    if name in _KEEPS_PRESENCE:
        wrapper = "Option" if name == "ok" else kind.name if name in ("map", "inspect", "take") else "Result"
        return of(term, Type(wrapper, None, (returned.type if name == "map" else element,)))
    if name in ("and_then", "filter"):
        inner = element if name == "filter" else element_of(returned.type)
        return of(terms.choose(term, UNKNOWN, terms.NULL), Type(kind.name, None, (inner,)))
    if name in ("or", "or_else"):
        return of(terms.choose(term, OBJECT, (given[0] if name == "or" else returned).term), kind)
    fallback: Term = UNKNOWN
    if name in ("unwrap_or", "map_or") and given:
        fallback = given[0].term
    elif name in ("unwrap_or_else", "unwrap_or_default"):
        fallback = returned.term if given else default_of(element)
    if name in _UNWRAPS or name == "map_or":
        result = (None if name == "map_or" else element) or (
            given[0].type if name in ("unwrap_or", "map_or") and given else None
        )
        return of(terms.choose(term, UNKNOWN, fallback), result)
    return of(kind=Type("iter", None, (element,))) if name in ("iter", "into_iter", "iter_mut") else of()


def _collection(walk: Walk, receiver: Value, name: str, given: list[Value]) -> Value:
    kind, returned = receiver.type, closure_result(given[-1]) if given else of()
    element = element_of(kind)
    if name in ("any", "find", "position") and returned.term is not UNKNOWN:
        absent = terms.FALSE if name == "any" else terms.NULL
        result = BOOL if name == "any" else Type("Option", None, (element if name == "find" else None,))
        return of(terms.choose(returned.term, UNKNOWN, absent), result)
    if kind is None or kind.record:
        return of()
    if kind == BOOL and name in ("then", "then_some") and given:
        inner = returned.type if name == "then" else given[0].type
        return of(terms.choose(receiver.term, OBJECT, terms.NULL), Type("Option", None, (inner,)))
    if name == "is_empty":
        return of(terms.apply("==", receiver.term, terms.EMPTY), BOOL)
    if kind.name in CELLS:
        inner = kind.argument()
        locked = Type("Result", None, (inner,)) if name in ("lock", "read", "write") else None
        return of(kind=inner if name.startswith("borrow") else locked)
    if kind.name in MAPS and name in ("get", "get_mut", "remove", "values", "values_mut"):
        return of(kind=Type("iter" if name.startswith("values") else "Option", None, (kind.argument(1),)))
    if kind.name in SEQUENCES | MAPS:
        items = {"map": returned.type, "enumerate": Type("tuple", None, (None, element))}
        if name in _SAME_ELEMENTS or name in items:
            return of(kind=Type("iter", None, (items.get(name, element),)))
        if name in _ONE_ELEMENT:
            return of(kind=Type("Option", None, (element,)))
    return of()


def closure_result(value: Value) -> Value:
    """A closure's value carries the term and type of what it returns."""
    return of(value.result, value.type.argument()) if value.type and value.type.name == "?closure" else of()
