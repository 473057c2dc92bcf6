"""Blocks, branches and loops, with the guards in them."""

from livepath_audit.analysis.facts import UNKNOWN, Place, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.rust.attributes import Attribute, Build, with_attributes
from livepath_audit.analysis.rust.model import Type, Value, implementations
from livepath_audit.analysis.rust.names import SEQUENCES, element_of
from livepath_audit.analysis.rust.walk import patterns
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import NEVER, of
from livepath_audit.syntax.native.nodes import (
    Syntax,
    arms_of,
    field,
    first_part,
    is_misread,
    part,
    parts,
    text,
)
from livepath_audit.syntax.rust.guards import is_refusing_arm, refuses, value_source
from livepath_audit.syntax.rust.items import ITEMS, segments

_MAKERS = frozenset({"new", "default", "then", "then_some"})
_MOST_EARLIER_ARMS = 12


def _built_if(walk: Walk, attributes: list[Attribute]) -> Build | None:
    if not any(each.name == "cfg" for each in attributes):
        return None
    return walk.program.collector.configured(attributes, walk.context._replace(build=Build())).build


def block(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    start, context, result, leaves = walk.place, walk.context, of(), False
    statements = list(with_attributes(parts(syntax)))
    _declare_items(walk, syntax)
    walk.locals.append({})
    for index, (statement, attributes) in enumerate(statements):
        if statement.type in ITEMS or statement.type in ("label", "empty_statement"):
            continue
        if build := _built_if(walk, attributes):
            _conditional_statement(walk, statement, build)
            result = of()
            continue
        is_value = index == len(statements) - 1 and not any(e.type == ";" for e in statement.children[-1:])
        result = _statement(walk, statement, expected if is_value or not statement.child_count else None)
        leaves |= result.type == NEVER
        result = result if is_value else of()
    walk.locals.pop()
    walk.context = context
    if part(syntax, "label"):
        walk.place = start
        return of()
    return of(kind=NEVER) if leaves else of(result.term, result.type)


def _declare_items(walk: Walk, block: Syntax) -> None:
    items = [each for each in parts(block) if each.type in ITEMS or each.type == "attribute_item"]
    if any(each.type in ITEMS for each in items):
        outer = walk.context.module
        module = walk.program.collector.new_module(
            walk.node.name.removesuffix("::<lambda>"), outer, outer.target, is_block=True
        )
        walk.context = walk.context._replace(module=module)
        # An attribute belongs to an item only if the item comes next.
        own = [each for each in items if each.type in ITEMS or _decorates_item(each)]
        walk.program.collector.collect(own, walk.context._replace(generics={}, first_row=walk.first_row))
        walk.program.resolve_pending()


def _conditional_statement(walk: Walk, statement: Syntax, build: Build) -> None:
    lists_guards, walk.lists_guards = (walk.lists_guards, walk.lists_guards and not build.only_tests)
    with walk.only_if(build.condition, statement):
        result = _statement(walk, statement, None)
        if statement.type != "let_declaration" and not text(statement).endswith(";"):
            walk.add_return(UNKNOWN if result.type != NEVER else result.term)
        declared = walk.locals[-1]
    for name, variable in declared.items():
        # Another build declares the name in its own way.
        twin = walk.local(name)
        walk.read([variable], statement)
        walk.declare(name, variable.type if twin is None or twin.type == variable.type else None, UNKNOWN)
    walk.lists_guards = lists_guards


def _statement(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    if is_misread(syntax, "block"):
        walk.give_up(syntax)
    if syntax.type != "let_declaration":
        inner = parts(syntax) if syntax.type == "expression_statement" else [syntax]
        return walk.value(inner[0] if inner else None, expected)
    pattern, kind = field(syntax, "pattern"), walk.type_of(field(syntax, "type"))
    given, otherwise = field(syntax, "value"), field(syntax, "alternative")
    value = walk.expression(given, kind)
    value.type = kind or (None if value.type == NEVER else value.type)
    held = value.type.argument() if value.type and value.type.name == "Option" else value.type
    if implementations(held, "Drop") and text(pattern) != "_" and _makes_value(walk, given):
        walk.guard("scope", syntax, text(syntax))
    if otherwise:
        with walk.inside():
            test = patterns.matches(walk, pattern, value)
            walk.assume(terms.negate(test), otherwise)
            walk.value(otherwise)
        if refuses(otherwise):
            walk.guard("refusal", syntax, text(syntax).partition(" else")[0] + " else")
        else:
            walk.assume(test, syntax)
    patterns.matches(walk, pattern, value)
    if pattern and pattern.type == "identifier" and (local := walk.locals[-1].get(text(pattern))):
        walk.store_functions(local, value, syntax)
    else:
        walk.escape_functions(value, syntax)
    return of()


def _makes_value(walk: Walk, syntax: Syntax | None) -> bool:
    """Whether an expression gives a new value, and not a reference to one or one that is moved."""
    syntax = value_source(syntax)
    if syntax is None or syntax.type == "struct_expression":
        return syntax is not None
    if syntax.type.endswith("identifier"):
        return not walk.local(text(syntax)) and text(syntax) != "None"
    callee = field(syntax, "function")
    name = text(field(callee, "field")) or "".join(segments(callee)[-1:])
    if name in ("unwrap", "expect", "ok", "map_err", "context"):
        return _makes_value(walk, field(callee, "value"))
    if name == "Some":
        return _makes_value(walk, first_part(field(syntax, "arguments")))
    results = [text(field(f.syntax, "return_type")) for f in walk.program.functions_named.get(name, ())]
    return name[:1].isupper() or name in _MAKERS or any("&" not in each for each in results)


def _tested(walk: Walk, syntax: Syntax | None) -> Term:
    if syntax and syntax.type == "let_condition":
        return patterns.matches(walk, field(syntax, "pattern"), walk.value(field(syntax, "value")))
    if syntax is None or syntax.type != "let_chain":
        return walk.value(syntax).term if syntax else terms.TRUE
    start, tests = walk.place, []
    for each in parts(syntax):
        tests.append(_tested(walk, each))
        walk.assume(tests[-1], each)
    walk.place = start
    return terms.all_of(*tests)


def if_expression(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    condition, outcomes = field(syntax, "condition"), []
    refusing = [refuses(arm) for arm in arms_of(syntax)]
    with walk.inside():
        test = _tested(walk, condition)
        if any(refusing):
            walk.guard("refusal", condition or syntax, f"if {text(condition)}")
        bound = walk.locals[-1]
        for arm, holds in walk.arms(syntax, test, refusing):
            outcomes.append((holds, walk.value(arm, expected), walk.place))
            bound.clear()  # What `if let` binds is not in scope in the `else`.
    return _joined(walk, outcomes)


def match_expression(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    subject, start = walk.value(field(syntax, "value")), walk.place
    arms = [each for each in parts(field(syntax, "body")) if each.type == "match_arm"]
    refusing = [refuses(field(arm, "value")) for arm in arms]
    outcomes: list[tuple[Term, Value, Place]] = []
    earlier: list[Term] = []
    for arm, refused in zip(arms, refusing, strict=True):
        pattern, guard = field(arm, "pattern"), field(field(arm, "pattern"), "condition")
        walk.locals.append({})
        test = patterns.matches(walk, next((each for each in parts(pattern) if each != guard), None), subject)
        build = _built_if(walk, next(attributes for _, attributes in with_attributes(parts(arm))))
        if guard or build:
            with walk.only_if(test, arm):
                test = terms.all_of(test, _tested(walk, guard), build.condition if build else terms.TRUE)
                walk.locals[-2].update(walk.locals[-1])
        holds = terms.all_of(test, *map(terms.negate, earlier[:_MOST_EARLIER_ARMS]))
        earlier.append(test)
        if is_refusing_arm(arm):
            walk.guard("refusal", pattern or arm, text(arm))
        is_only_way = len(arms) > 1 and not refused and sum(refusing) == len(arms) - 1
        walk.place = start if is_only_way else walk.when(holds, arm, written=not refused)
        outcomes.append((holds, walk.value(field(arm, "value"), expected), walk.place))
        walk.place = start
        walk.locals.pop()
    return _joined(walk, outcomes)


def _joined(walk: Walk, outcomes: list[tuple[Term, Value, Place]]) -> Value:
    """The value of an `if` or `match`, from the (test, value, place at its end) of each arm."""
    onward = [each for each in outcomes if each[1].type != NEVER]
    if not onward:
        return of(kind=NEVER if outcomes else None)
    if len(onward) == 1:
        walk.place = onward[0][2]
    kinds = [value.type for _, value, _ in onward]
    # The arms agree on their type, but one may say more of it than another.
    kind = max(kinds, key=lambda each: (each is not None, bool(each and any(each.arguments))))
    if len({each.record for each in kinds if each}) > 1 or (kind and kind.record and None in kinds):
        kind = None  # They meet in a trait object.
    if len(onward) > _MOST_EARLIER_ARMS or any(
        value.term is UNKNOWN and holds is UNKNOWN for holds, value, _ in onward
    ):
        return of(kind=kind)
    term = onward[-1][1].term
    for holds, value, _ in reversed(onward[:-1]):
        term = terms.choose(holds, value.term, term)
    return of(term, kind)


def loop(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    with walk.inside():
        if syntax.type == "for_expression":
            sequence = walk.value(field(syntax, "value"))
            walk.assume_used(walk.names.methods(sequence.type, "next"), syntax, "")
            if sequence.type and sequence.type.name in SEQUENCES:
                walk.assume(terms.apply("!=", sequence.term, terms.EMPTY), syntax)
            patterns.matches(walk, field(syntax, "pattern"), of(kind=element_of(sequence.type)))
        elif condition := field(syntax, "condition"):
            walk.assume(_tested(walk, condition), syntax)
        walk.value(field(syntax, "body"))
    return of()


def _decorates_item(attribute: Syntax) -> bool:
    following = attribute.next_named_sibling
    while following and (following.type == "attribute_item" or following.is_extra):
        following = following.next_named_sibling
    return bool(following and following.type in ITEMS)
