"""Building the solver's terms, with what is plainly unknown folded away."""

import re
from collections.abc import Iterable

from livepath_audit.analysis.facts import UNKNOWN, Apply, Const, Setting, Term

TRUE, FALSE, NULL, ZERO = Const(True), Const(False), Const(None), Const(0)
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_ENVIRONMENT_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}")
_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)=?(%\w+)?")


def string(content: str) -> Const:
    """The terminator keeps an empty string true, as a pointer to one is."""
    return Const(content + "\0")


EMPTY = string("")


def content_of(term: Term) -> str | None:
    """The text of a term that `string` made, or None for any other."""
    is_string = isinstance(term, Const) and isinstance(term.value, str) and term.value.endswith("\0")
    return str(term.value)[:-1] if is_string and isinstance(term, Const) else None


def flag_in(term: Term) -> str | None:
    """The command-line flag that a string such as "--draft=" spells."""
    match = _FLAG.fullmatch(content_of(term) or "")
    return match[1] if match else None


def flag_spelt(term: Term) -> str | None:
    """As `flag_in`, for a language whose strings are plain constants, and false when they are empty."""
    return flag_in(string(term.value)) if isinstance(term, Const) and isinstance(term.value, str) else None


def names_setting(term: Term) -> bool:
    """Whether a string reads like the name of a flag or of an environment variable."""
    return bool(flag_in(term) or _ENVIRONMENT_NAME.fullmatch(content_of(term) or ""))


def given(flag: str) -> Setting:
    """A setting that is false until the user gives the flag."""
    return Setting(flag, FALSE)


def number(literal: str) -> Term:
    try:
        return Const(int(literal, 8 if re.fullmatch(r"0\d+", literal) else 0))
    except ValueError:
        try:
            return Const(float(literal))
        except ValueError:
            return UNKNOWN


def apply(operator: str, *operands: Term) -> Term:
    return UNKNOWN if any(each is UNKNOWN for each in operands) else Apply(operator, operands)


def truth(term: Term) -> Term:
    return Const(bool(term.value)) if isinstance(term, Const) else apply("bool", term)


def negate(term: Term) -> Term:
    return Const(not term.value) if isinstance(term, Const) else apply("not", term)


def all_of(*terms: Term) -> Term:
    return _connect("and", [term for term in terms if term != TRUE]) or TRUE


def any_of(*terms: Term) -> Term:
    # In `-d || --draft`, the two spell one setting.
    has_long = any(_flag_tested(term).startswith("--") for term in terms)
    kept = [term for term in terms if term != FALSE and not (has_long and len(_flag_tested(term)) == 2)]
    return _connect("or", kept) or FALSE


def are_flags(*terms: Term) -> bool:
    return all(map(_flag_tested, terms))


def _flag_tested(term: Term) -> str:
    """The flag, if the term is true only when it is given. `strcmp` says so with a zero."""
    absent = FALSE
    if isinstance(term, Apply) and (term.operator, term.operands[1:]) in (("not", ()), ("==", (ZERO,))):
        term, absent = term.operands[0], TRUE
    return term.name if isinstance(term, Setting) and term.default == absent and term.name[0] == "-" else ""


def _connect(operator: str, terms: list[Term]) -> Term | None:
    if len(terms) <= 1:
        return truth(terms[0]) if terms else None
    if all(term is UNKNOWN for term in terms):
        return UNKNOWN
    # The solver names the settings behind `not`, `and` and `or` operand by operand.
    return Apply(operator, tuple(negate(negate(term)) for term in terms))


def either(terms: Iterable[Term]) -> Term:
    """Any one of the terms."""
    options = tuple(terms)
    if not options:
        return UNKNOWN
    return options[0] if len(options) == 1 else apply("either", *options)


def choose(test: Term, then: Term, otherwise: Term) -> Term:
    """The value of `test ? then : otherwise`."""
    return either((then, otherwise)) if test is UNKNOWN else Apply("if", (test, then, otherwise))
