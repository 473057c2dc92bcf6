"""What a path or a field access stands for: a local, a constant, a type or a function."""

from livepath_audit.analysis.facts import OBJECT, UNKNOWN
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import BY_NAME, Target
from livepath_audit.analysis.rust.derives import tag
from livepath_audit.analysis.rust.model import (
    Alias,
    Function,
    Global,
    Item,
    Record,
    Type,
    Value,
    implementations,
    only,
    trait_of,
)
from livepath_audit.analysis.rust.names import TRANSPARENT
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import of
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, text
from livepath_audit.syntax.rust.items import segments

PATHS = frozenset({"identifier", "scoped_identifier", "generic_function", "self"})
_STANDARD = ("std", "core", "alloc")


def resolve(walk: Walk, syntax: Syntax) -> tuple[list[Item], str]:
    """The items that a path means, and the doubt if they were only found by name."""
    plain = field(syntax, "function") if syntax.type == "generic_function" else syntax
    for argument in parts(field(syntax, "type_arguments")):
        walk.type_of(argument)
    path, prefix = segments(plain), field(plain, "path")
    holder = walk.type_of(prefix) if prefix else None
    found = walk.names.lookup(path, walk.context) or walk.names.members(holder, path[-1])
    if prefix and (trait := field(first_part(prefix), "alias")):
        named = segments(trait)[-1]
        found = [each for each in found if not isinstance(each, Function) or trait_of(each) == named]
        found = found or walk.names.members(walk.type_of(trait), path[-1])
    found = [each for each in found if isinstance(each, Function | Global | Record | Alias)]
    is_standard = path[0] in _STANDARD or (len(path) == 2 and path[0] in TRANSPARENT)
    if found or is_standard or path[-1] in ("Some", "None", "Ok", "Err"):
        return found, ""
    imported = walk.context.module.imports.get(path[0], [(path[0] if prefix else "self",)])[0]
    if prefix and (holder is None or holder.record or holder.name[0] in "?<" or holder.name[0].isupper()):
        is_outside = holder and holder.name[0] != "?" and path[0] not in ("crate", "super")
        is_outside = is_outside and not walk.program.records_named.get(path[-2])
        foreign = bool(imported[0] in _STANDARD or is_outside or (holder and holder.record))
        if methods := walk.program.methods_named(path[-1], walk.context, foreign):
            walk.reach(methods, syntax)
    is_own = imported[0] in ("crate", "self", "super") or bool(walk.names.lookup(imported[:1], walk.context))
    return walk.namesakes(path[-1]) if is_own and not (holder and holder.record) else [], BY_NAME


def path_value(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    if syntax.type in ("identifier", "self") and (local := walk.local(text(syntax).removeprefix("r#"))):
        walk.read([local], syntax)
        return graph.Value(local.term, local.type, (local,))
    found, doubt = resolve(walk, syntax)
    if constants := [each.variable for each in found if isinstance(each, Global)]:
        read_constant(walk, segments(syntax)[-1], found, syntax)
        in_trait = any(isinstance(each, Global) and "Self" in each.context.generics for each in found)
        term = UNKNOWN if in_trait else terms.either(each.term for each in constants)
        return graph.Value(term, constants[0].type if len(constants) == 1 else None, tuple(constants))
    records = only(Record, found)
    if len(records) == 1 and not records[0].fields and not doubt:
        walk.reach(records[0].built, syntax)
        return of(tag(records[0]) if records[0].enum else UNKNOWN, records[0].type)
    walk.assume_used(records, syntax, doubt)
    if not found and segments(syntax)[-1] == "None":
        return of(terms.NULL, Type("Option"))
    targets = tuple(Target(walk.program.address(each), doubt) for each in found if isinstance(each, Function))
    return graph.Value(OBJECT if targets else UNKNOWN, None, (), targets)


def read_constant(walk: Walk, name: str, found: list[Item], at: Syntax) -> None:
    """A trait's constant stands for that of each implementation."""
    for item in only(Global, found):
        walk.read([item.variable], at)
        own = item.context.generics.get("Self")
        for trait in own.traits if isinstance(own, Type) else ():
            members = (each for impl in trait.impls for each in impl.members.get(name, ()))
            walk.read([each.variable for each in members if isinstance(each, Global)], at)


def field_access(walk: Walk, syntax: Syntax, expected: Type | None, reads: bool = True) -> Value:
    kind, name = walk.value(field(syntax, "value")).type, text(field(syntax, "field"))
    if kind and kind.name == "tuple" and name.isdigit():
        return of(kind=kind.argument(int(name)))
    member = kind.record.fields.get(name) if kind and kind.record else None
    variables = (member.variable,) if member else walk.program.fields_named(name)
    walk.read(variables if reads else (), syntax)
    if member and kind:
        return graph.Value(member.variable.term, walk.names.field_type(member, kind), variables)
    return graph.Value(variables=variables)


def write_target(walk: Walk, syntax: Syntax | None) -> Value:
    if syntax and syntax.type == "field_expression":
        return field_access(walk, syntax, None, reads=False)
    is_path = syntax and syntax.type in PATHS and not walk.local(text(syntax))
    found = walk.names.lookup(segments(syntax), walk.context) if is_path else []
    statics = tuple(each.variable for each in only(Global, found))
    return graph.Value(UNKNOWN, statics[0].type, statics) if statics else walk.value(syntax)


def through_deref(walk: Walk, kind: Type | None) -> Type | None:
    for impl in implementations(kind, "Deref"):
        for target in only(Alias, impl.members.get("Target", ())):
            return walk.names.type_of(field(target.syntax, "type"), target.context)
    return None
