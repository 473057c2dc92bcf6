"""Patterns: the names that they bind, and the test under which they match."""

from livepath_audit.analysis.facts import UNKNOWN, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.rust.derives import tag
from livepath_audit.analysis.rust.model import Record, Value, only
from livepath_audit.analysis.rust.names import element_of
from livepath_audit.analysis.rust.program import is_tracked
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import literal, of
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, parts, text
from livepath_audit.syntax.rust.items import segments

# Wrappers of axum and actix whose one field has the type of their argument.
_EXTRACTORS = ("State", "Extension", "Json", "Form", "Path", "Query")


def matches(walk: Walk, pattern: Syntax | None, value: Value) -> Term:
    """Declare a pattern's names, and give the test under which it matches."""
    if pattern is None or pattern.type in ("_", "remaining_field_pattern", "mutable_specifier"):
        return terms.TRUE
    kind, inner = pattern.type, parts(pattern)
    if constant := literal(pattern):
        flag = walk.flag_among(constant.term)
        return terms.given(flag) if flag else terms.apply("==", value.term, constant.term)
    if kind in ("identifier", "scoped_identifier", "self", "shorthand_field_identifier"):
        return _name_pattern(walk, pattern, value)
    if kind == "or_pattern":
        before, tests = set(walk.locals[-1]), [matches(walk, each, value) for each in inner]
        for name in sorted(walk.locals[-1].keys() - before):
            walk.store(walk.locals[-1][name], UNKNOWN)
            walk.declare(name, None, UNKNOWN)
        return terms.any_of(*tests)
    if kind in ("reference_pattern", "mut_pattern", "ref_pattern", "captured_pattern"):
        walk.escape(value if "mut" in text(pattern)[:8] and kind == "ref_pattern" else of())
        return terms.all_of(*(matches(walk, each, value) for each in inner))
    if kind in ("tuple_struct_pattern", "struct_pattern"):
        return _record_pattern(walk, pattern, inner[1:], value)
    tests, whole = [], value.type
    is_positional = kind == "tuple_pattern" and ".." not in text(pattern)
    for index, each in enumerate(inner):
        held = whole.argument(index) if is_positional and whole and whole.name == "tuple" else None
        if kind == "slice_pattern" and each.type == "identifier":
            held = element_of(whole)
        tests.append(matches(walk, each, of(kind=held)))
    return terms.all_of(*tests) if kind == "tuple_pattern" else terms.all_of(UNKNOWN, *tests)


def _name_pattern(walk: Walk, pattern: Syntax, value: Value) -> Term:
    path = segments(pattern)
    if len(path) == 1 and not path[0][:1].isupper():
        walk.declare(path[0], value.type, value.term if is_tracked(value.type) else UNKNOWN)
        return terms.TRUE
    found = walk.names.lookup(path, walk.context)
    if len(found) == 1 and isinstance(found[0], Record) and found[0].enum:
        walk.reach(found[0].used, pattern)
        return terms.apply("==", value.term, tag(found[0]))
    return terms.negate(value.term) if path[-1] == "None" and not found else UNKNOWN


def _record_pattern(walk: Walk, pattern: Syntax, inner: list[Syntax], value: Value) -> Term:
    path = segments(field(pattern, "type"))
    found = only(Record, walk.names.lookup(path, walk.context))
    record, tests = found[0] if len(found) == 1 else None, []
    for each_record in found:
        walk.reach(each_record.used, pattern)
    is_plain = not found and path[-1] in ("Some", "Ok", "Err")
    if is_plain:
        tests.append(terms.negate(value.term) if path[-1] == "Err" else terms.truth(value.term))
    elif record is None or record.enum:
        tests.append(terms.apply("==", value.term, tag(record)) if record else UNKNOWN)
    for index, each in enumerate(inner):
        name, target = str(index) if ".." not in text(pattern) else "", each
        if each.type == "field_pattern":
            name = text(field(each, "name"))
            target = field(each, "pattern") or field(each, "name") or each
        if is_plain:
            wraps = value.type and value.type.name in ("Option", "Result") and not value.type.record
            held = value.type.argument(path[-1] == "Err") if wraps and value.type else None
            tests.append(matches(walk, target, of(kind=held)))
            continue
        if not found and path[-1] in _EXTRACTORS and value.type and value.type.name == "?wrapper":
            tests.append(matches(walk, target, of(kind=value.type.argument())))
            continue
        member = record.fields.get(name) if record else None
        variables = (member.variable,) if member else walk.program.fields_named(name)
        walk.read(variables, each)
        tests.append(
            matches(walk, target, of(member.variable.term, member.variable.type) if member else of())
        )
        # The name may be a mutable reference into the value.
        if not walk.changed_names.isdisjoint(WORD.findall(text(target)[:200])):
            walk.escape(graph.Value(variables=variables))
    return terms.all_of(*tests)
