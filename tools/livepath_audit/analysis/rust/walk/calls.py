"""Working out what a call calls, from its path or from its receiver's type."""

from livepath_audit.analysis.facts import UNKNOWN, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.rust.derives import tag
from livepath_audit.analysis.rust.model import Function, Record, Type, Value, only, trait_of
from livepath_audit.analysis.rust.program import is_tracked
from livepath_audit.analysis.rust.walk import library, paths
from livepath_audit.analysis.rust.walk.paths import PATHS
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import of
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text
from livepath_audit.syntax.rust.items import segments

_DERIVED_MAKERS = ("default", "parse", "parse_from", "from_args")
_ONE_OF_SEVERAL = "one of several implementations that fit"


def call(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    callee = field(syntax, "function")
    arguments = [each for each in parts(field(syntax, "arguments")) if each.type != "attribute_item"]
    inner = field(callee, "function") if callee and callee.type == "generic_function" else callee
    if callee and inner and inner.type == "field_expression":
        written = [walk.type_of(each) for each in parts(field(callee, "type_arguments"))]
        result, name = _method_call(walk, syntax, inner, arguments), text(field(inner, "field"))
        if written and result.type is None and name in ("parse", "collect"):
            result.type = written[0] if name == "collect" else Type("Result", None, (written[0],))
        return result
    if callee is None or callee.type not in PATHS or walk.local(text(callee)):
        walk.value(callee)
        for argument in arguments:
            walk.value(argument)
        return of()
    found, doubt = paths.resolve(walk, callee)
    functions = only(Function, found)
    walk.note_guard_call(syntax, "::".join(segments(callee)), *(each.node.name for each in functions))
    holder = walk.names.type_of(field(inner, "path"), walk.context)
    if functions:
        return _invoke(walk, functions, holder, [], arguments, syntax, doubt)
    paths.read_constant(walk, "", found, syntax)
    given = [walk.value(each) for each in arguments]
    records = only(Record, found)
    if len(records) == 1 and not doubt:
        walk.reach(records[0].built, syntax)
        for member, value in zip(records[0].fields.values(), given, strict=False):
            walk.store(member.variable, value.term)
        return of(tag(records[0]) if records[0].enum else UNKNOWN, records[0].type)
    walk.assume_used(records, syntax, doubt)
    if holder and holder.record and segments(callee)[-1] in _DERIVED_MAKERS:
        return of(kind=holder)
    return library.call(walk, segments(callee), given, expected)


def _invoke(
    walk: Walk,
    functions: list[Function],
    holder: Type | None,
    given: list[Value],
    arguments: list[Syntax],
    at: Syntax,
    doubt: str,
) -> Value:
    wanted = [each.type for each in functions[0].parameters[len(given) :]] if len(functions) == 1 else []
    given = given + [
        walk.value(each, wanted[i] if i < len(wanted) else None) for i, each in enumerate(arguments)
    ]
    if len(functions) > 1 and all(map(trait_of, functions)):
        fitting = [each for each in functions if _fits(each, given)]
        functions = fitting or functions
        if len({(trait_of(f), text(field(f.syntax, "parameters"))) for f in functions}) > 1:
            doubt = doubt or _ONE_OF_SEVERAL
    results: list[Term] = []
    for function in functions:
        # On a known type, a trait's own method is the default that the type left in force.
        through_trait = function.dispatch if not (holder and holder.record and function.body) else None
        walk.reach(through_trait or function.entry, at, doubt)
        walk.use(function.returns, at)
        for parameter, value in zip(function.parameters, given, strict=False):
            walk.store(parameter, value.term)
        if function.receiver == "&mut self" and given:
            walk.escape(given[0])
        followed = function.body and not through_trait and is_tracked(function.returns)
        named = followed and any(terms.names_setting(each.term) for each in given)
        results.append(
            (named and walk.visit.inline(walk, function, given)) or (function.result if followed else UNKNOWN)
        )
    passed = [each.type for each in given]
    kinds = {walk.names.result_type(each, holder, passed) for each in functions}
    kind = kinds.pop() if len(kinds) == 1 and not doubt else None
    returns_self = functions[0].dispatch and text(field(functions[0].syntax, "return_type")) == "Self"
    return of(terms.either(results) if kind else UNKNOWN, holder or kind if returns_self else kind)


def _method_call(walk: Walk, syntax: Syntax, callee: Syntax, arguments: list[Syntax]) -> Value:
    member = field(callee, "field") or callee
    name = text(member).removeprefix("r#")
    subject = field(callee, "value")
    receiver = paths.write_target(walk, subject) if name == "fetch_add" else walk.value(subject)
    kind = receiver.type
    methods = walk.names.methods(kind, name)
    if not methods and (target := paths.through_deref(walk, kind)):
        methods, kind = walk.names.methods(target, name), target
    walk.note_guard_call(syntax, name, *(each.node.name for each in methods))
    if methods:
        return _invoke(
            walk, methods, kind, [receiver if kind is receiver.type else of()], arguments, member, ""
        )
    kind = receiver.type
    is_known = kind and kind.name[0] != "?"
    is_foreign = bool(kind and is_known and not kind.record and kind.name not in walk.program.records_named)
    is_derived = bool(kind and kind.record and name in ("clone", "to_string", "eq", "cmp", "into", "fmt"))
    if junction := walk.program.methods_named(name, walk.context, is_foreign or is_derived, dotted=True):
        walk.reach(junction, member)
        if any(each.receiver == "&mut self" for each in walk.program.functions_named[name]):
            walk.escape(receiver)
    if name == "to_string":
        walk.call_display(receiver, member)
    return library.method(walk, receiver, name, arguments, syntax)


def _fits(function: Function, given: list[Value]) -> bool:
    pairs = zip(function.parameters, given, strict=False)
    return all(
        not (p.type and v.type and v.type.record) or p.type.record is v.type.record or p.type.name[0] == "?"
        for p, v in pairs
    )
