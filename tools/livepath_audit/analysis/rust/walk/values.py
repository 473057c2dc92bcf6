"""The values of literals, and the types that the walk knows by name."""

import re
from collections.abc import Sequence

from livepath_audit.analysis.facts import UNKNOWN, Const, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.rust.model import Type, Value
from livepath_audit.syntax.native.nodes import Syntax, text

BOOL, STR, NEVER = Type("bool"), Type("str"), Type("!")


def of(term: Term = UNKNOWN, kind: Type | None = None) -> Value:
    return graph.Value(term, kind)


def common_type(elements: Sequence[Value]) -> Type | None:
    """The type of a list's elements. Boxes are not seen, so one of them may stand for a trait object."""
    kinds = {each.type for each in elements}
    return kinds.pop() if len(kinds) == 1 else None


def literal(syntax: Syntax) -> Value | None:
    kind = syntax.type
    if not kind.endswith("_literal"):
        return None
    code = text(syntax)
    if kind == "boolean_literal":
        return of(Const(code == "true"), BOOL)
    if kind == "string_literal":
        return of(terms.string(code[1:-1]) if code[0] == '"' and "\\" not in code else UNKNOWN, STR)
    if kind in ("integer_literal", "negative_literal"):
        digits = re.sub(r"[iu](?:\d+|size)$|_", "", code)
        return of(terms.number(digits.lstrip("0") or "0" if digits.isdigit() else digits), Type("i64"))
    return of(kind=STR if kind == "raw_string_literal" else Type("char" if kind == "char_literal" else "f64"))
