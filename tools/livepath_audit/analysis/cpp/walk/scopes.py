"""Which classes are scope guards."""

import re

from livepath_audit.analysis.cpp.model import Function, Scope
from livepath_audit.syntax.native.nodes import field, parts, text

_GUARD_NAME = re.compile(r"Scope|Guard|Lock|Capture|Timer|RAII|Sentry|(?:^|_)(?:scope|guard|lock)")


def is_named_as_guard(record: Scope) -> bool:
    return bool(_GUARD_NAME.search(record.short_name))


def _does_something(function: Function) -> bool:
    return "default" not in function.specifiers and (function.body is None or bool(parts(function.body)))


def is_scope_guard(record: Scope) -> bool:
    """Whether the end of an object's scope means something. Many classes have a destructor out of habit."""
    with_bases = record.with_bases()
    destructors = [each for base in with_bases for each in base.destructors]
    if any(map(_does_something, destructors)):
        return True
    written = [each for each in destructors if each.body and "virtual" not in each.specifiers]
    if not is_named_as_guard(record):
        return bool(written) and any(map(_does_something, record.constructors))
    members = (text(field(each.syntax, "type")) for base in with_bases for each in base.fields)
    return bool(written) or any(map(_GUARD_NAME.search, members))
