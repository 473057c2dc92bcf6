"""What literals, conversions and comparisons do to the solver's terms."""

import re

from livepath_audit.analysis.cpp.model import Type, Value
from livepath_audit.analysis.cpp.names import category
from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Setting, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.syntax.cpp.source import unquote

BOOL, INT, TEXT, NULL_TYPE = Type("bool"), Type("int"), Type("char", pointers=1), Type("nullptr")
# Stands for `npos` and `end()`: what a search for a flag gives when the flag is absent.
NOT_FOUND = Const("not found")
_NUMBERS = frozenset({"bool", "char", "integer", "float", "enum"})
_NULLABLE = frozenset({"pointer", "handle", "optional", "nullptr"})
_ESCAPES = {r"\0": 0, r"\t": 9, r"\n": 10, r"\r": 13, "\\\\": 92, r"\'": 39}


def unknown(kind: Type | None = None) -> Value:
    return graph.Value(UNKNOWN, kind)


def of(term: Term, kind: Type | None) -> Value:
    return graph.Value(term, kind)


def number(literal: str) -> Value:
    digits = re.sub(r"(?i)[ulz]+$" if "x" in literal.lower() else r"(?i)[ulzf]+$", "", literal)
    term = terms.number(digits)
    if not isinstance(term, Const):
        return unknown()
    if isinstance(term.value, float):
        # Single and double precision disagree on most fractions, so only their exact values are kept.
        exact = (term.value * 1024).is_integer()
        return of(term if exact else OBJECT, Type("float" if literal[-1] in "fF" else "double"))
    return of(term, INT if digits == literal else Type("signed number"))


def character(literal: str) -> Value:
    content = unquote(literal) or ""
    code = ord(content) if len(content) == 1 and content.isascii() else _ESCAPES.get(content)
    return of(UNKNOWN if code is None else Const(code), Type("char"))


def string(literal: str) -> Value:
    content = unquote(literal)
    return of(OBJECT if content is None or "\\" in content else terms.string(content), TEXT)


def zero(kind: Type | None) -> Term:
    """The value of a variable that is initialised with nothing."""
    sort = category(kind)
    if sort in _NULLABLE:
        return terms.NULL
    return terms.EMPTY if sort in ("string", "container") else terms.ZERO if sort in _NUMBERS else UNKNOWN


def condition(value: Value) -> Term:
    return value.term if category(value.type) in _NUMBERS | _NULLABLE else UNKNOWN


def converted(value: Value, kind: Type | None) -> Term:
    want, have, term = category(kind), category(value.type), value.term
    if want == "optional" and have not in ("optional", "nullptr", "", "class"):
        return OBJECT
    if term is UNKNOWN or not have or kind is None:
        return UNKNOWN
    if want == "bool":
        return term if have == "bool" else terms.truth(condition(value))
    if want in _NULLABLE:
        return terms.NULL if term == terms.ZERO else term if have in _NULLABLE else UNKNOWN
    if want in _NUMBERS:
        negative = isinstance(term, Const) and isinstance(term.value, int) and term.value < 0
        wraps = negative and kind.name.startswith(("u", "size"))
        return term if have in _NUMBERS and not wraps and (have != "float" or want == "float") else UNKNOWN
    return term if have == want != "class" or (want, have) == ("string", "pointer") else UNKNOWN


def compared(operator: str, left: Value, right: Value) -> Term:
    sorts = {category(left.type), category(right.type)}
    if operator in ("==", "!="):
        for one, other in ((left, right), (right, left)):
            searched = isinstance(one.term, Setting) and one.term.default == NOT_FOUND
            if other.term == NOT_FOUND or (searched and not isinstance(other.term, Const)):
                return terms.apply(operator, one.term, NOT_FOUND)
            is_null = category(other.type) == "nullptr" or (other.term == terms.ZERO and "pointer" in sorts)
            if is_null and category(one.type) in _NULLABLE | {"integer"}:
                return terms.negate(one.term) if operator == "==" else terms.truth(one.term)
        if sorts in ({"string"}, {"string", "pointer"}):
            return terms.apply(operator, left.term, right.term)
    return terms.apply(operator, left.term, right.term) if sorts <= _NUMBERS else UNKNOWN


def arithmetic_type(left: Type | None, right: Type | None) -> Type | None:
    sorts = category(left), category(right)
    if sorts[0] == "string" or (sorts[0] == "pointer" and sorts[1] == "integer"):
        return left
    if not set(sorts) <= _NUMBERS:
        return None
    if "float" in sorts:
        return Type("double") if Type("double") in (left, right) else left if sorts[0] == "float" else right
    return left if left == right == INT else Type("signed number")


def common_type(first: Type | None, second: Type | None) -> Type | None:
    """The type of `test ? first : second`."""
    kinds = {first, second} - {NULL_TYPE}
    if len(kinds) == 1:
        return kinds.pop()
    if category(first) == category(second) and category(first) in ("integer", "float"):
        return arithmetic_type(first, second)
    return Type("string") if kinds == {Type("string"), TEXT} else None
