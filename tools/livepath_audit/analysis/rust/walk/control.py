"""Blocks, branches and loops, with the guards in them."""

from dataclasses import dataclass

from livepath_audit.analysis.facts import UNKNOWN, Place, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.rust.attributes import Attribute, Build, with_attributes
from livepath_audit.analysis.rust.model import Type, Value
from livepath_audit.analysis.rust.names import SEQUENCES, element_of
from livepath_audit.analysis.rust.walk.patterns import Patterns
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import NEVER, of
from livepath_audit.syntax.native.nodes import Syntax, field, is_misread, part, parts, text
from livepath_audit.syntax.rust.guards import arms_of, is_refusing_arm, refuses, value_source
from livepath_audit.syntax.rust.items import ITEMS, segments

_MAKERS = frozenset({"new", "default", "then", "then_some"})
_MOST_EARLIER_ARMS = 12


@dataclass
class Control:
    walk: Walk
    patterns: Patterns

    def built_if(self, attributes: list[Attribute]) -> Build | None:
        if not any(each.name == "cfg" for each in attributes):
            return None
        return self.walk.program.collector.configured(
            attributes, self.walk.context._replace(build=Build())
        ).build

    def block(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        start, context, result, leaves = walk.place, walk.context, of(), False
        statements = list(with_attributes(parts(syntax)))
        self._declare_items(syntax)
        walk.locals.append({})
        for index, (statement, attributes) in enumerate(statements):
            if statement.type in ITEMS or statement.type in ("label", "empty_statement"):
                continue
            if build := self.built_if(attributes):
                self._conditional_statement(statement, build)
                result = of()
                continue
            is_last = (
                index == len(statements) - 1
                and statement.children[-1:]
                and statement.children[-1].type != ";"
            )
            result = self._statement(statement, expected if is_last or not statement.child_count else None)
            leaves |= result.type == NEVER
            result = (
                result if is_last or (index == len(statements) - 1 and not statement.child_count) else of()
            )
        walk.locals.pop()
        walk.context = context
        if part(syntax, "label"):
            walk.place = start
            return of()
        return of(kind=NEVER) if leaves else of(result.term, result.type)

    def _declare_items(self, block: Syntax) -> None:
        walk = self.walk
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

    def _conditional_statement(self, statement: Syntax, build: Build) -> None:
        walk = self.walk
        lists_guards, walk.lists_guards = (walk.lists_guards, walk.lists_guards and not build.only_tests)
        with walk.inside(walk.when(build.condition, statement, written=False)):
            result = self._statement(statement, None)
            if statement.type != "let_declaration" and not text(statement).endswith(";"):
                walk.add_return(UNKNOWN if result.type != NEVER else result.term)
            declared = walk.locals[-1]
        for name, variable in declared.items():
            # Another build declares the name in its own way.
            twin = walk.local(name)
            walk.read([variable], statement)
            walk.declare(name, variable.type if twin is None or twin.type == variable.type else None, UNKNOWN)
        walk.lists_guards = lists_guards

    def _statement(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        if is_misread(syntax, "block"):
            walk.mention(text(syntax), syntax)
            walk.add_return(UNKNOWN)
        if syntax.type != "let_declaration":
            inner = parts(syntax) if syntax.type == "expression_statement" else [syntax]
            return walk.value(inner[0] if inner else None, expected)
        pattern, kind = field(syntax, "pattern"), walk.type_of(field(syntax, "type"))
        given, otherwise = field(syntax, "value"), field(syntax, "alternative")
        value = walk.visit.expression(given, kind)
        value.type = kind or (None if value.type == NEVER else value.type)
        held = value.type.argument() if value.type and value.type.name == "Option" else value.type
        drops = held and held.record and any(impl.trait_name == "Drop" for impl in held.record.impls)
        if drops and text(pattern) != "_" and self._makes_value(given):
            walk.guard("scope", syntax, text(syntax))
        if otherwise:
            with walk.inside(walk.place):
                test = self.patterns.matches(pattern, value)
                walk.place = walk.when(terms.negate(test), otherwise, written=False)
                walk.value(otherwise)
            if refuses(otherwise):
                walk.guard("refusal", syntax, text(syntax).partition(" else")[0] + " else")
            else:
                walk.place = walk.when(test, syntax, written=False)
        self.patterns.matches(pattern, value)
        if pattern and pattern.type == "identifier" and (local := walk.locals[-1].get(text(pattern))):
            walk.store_functions(local, value, syntax)
        else:
            walk.escape_functions(value, syntax)
        return of()

    def _makes_value(self, syntax: Syntax | None) -> bool:
        """Whether an expression gives a new value, and not a reference to one or one that is moved."""
        syntax = value_source(syntax)
        if syntax is None or syntax.type == "struct_expression":
            return syntax is not None
        if syntax.type.endswith("identifier"):
            return not self.walk.local(text(syntax)) and text(syntax) != "None"
        callee = field(syntax, "function")
        name = text(field(callee, "field")) or "".join(segments(callee)[-1:])
        if name in ("unwrap", "expect", "ok", "map_err", "context"):
            return self._makes_value(field(callee, "value"))
        if name == "Some":
            return self._makes_value(next(iter(parts(field(syntax, "arguments"))), None))
        results = [
            text(field(f.syntax, "return_type")) for f in self.walk.program.functions_named.get(name, ())
        ]
        return name[:1].isupper() or name in _MAKERS or any("&" not in each for each in results)

    def test(self, syntax: Syntax | None) -> Term:
        walk = self.walk
        if syntax and syntax.type == "let_condition":
            return self.patterns.matches(field(syntax, "pattern"), walk.value(field(syntax, "value")))
        if syntax is None or syntax.type != "let_chain":
            return walk.value(syntax).term if syntax else terms.TRUE
        start, tests = walk.place, []
        for each in parts(syntax):
            tests.append(self.test(each))
            walk.place = walk.when(tests[-1], each, written=False)
        walk.place = start
        return terms.all_of(*tests)

    def if_expression(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        condition, start = field(syntax, "condition"), walk.place
        arms = arms_of(syntax)
        refusing = [refuses(arm) for arm in arms]
        walk.locals.append({})
        test = self.test(condition)
        if any(refusing):
            walk.guard("refusal", condition or syntax, f"if {text(condition)}")
        outcomes = []
        for arm, holds, refused, other_refuses in zip(
            arms, (test, terms.negate(test)), refusing, refusing[::-1], strict=True
        ):
            # A run that is refused is no run, so what passes the refusal counts as the default.
            walk.place = (
                start if other_refuses else walk.when(holds, arm or syntax, written=bool(arm) and not refused)
            )
            outcomes.append((holds, walk.value(arm, expected), walk.place))
            walk.place, walk.locals[-1] = start, {}
        walk.locals.pop()
        return self._joined(outcomes)

    def match_expression(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        subject, start = walk.value(field(syntax, "value")), walk.place
        arms = [each for each in parts(field(syntax, "body")) if each.type == "match_arm"]
        refusing = [refuses(field(arm, "value")) for arm in arms]
        outcomes: list[tuple[Term, Value, Place]] = []
        earlier: list[Term] = []
        for arm, refused in zip(arms, refusing, strict=True):
            pattern, guard = field(arm, "pattern"), field(field(arm, "pattern"), "condition")
            walk.locals.append({})
            test = self.patterns.matches(
                next((each for each in parts(pattern) if each != guard), None), subject
            )
            build = self.built_if(next(attributes for _, attributes in with_attributes(parts(arm))))
            if guard or build:
                with walk.inside(walk.when(test, arm, written=False)):
                    test = terms.all_of(test, self.test(guard), build.condition if build else terms.TRUE)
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
        return self._joined(outcomes)

    def _joined(self, outcomes: list[tuple[Term, Value, Place]]) -> Value:
        """The value of an `if` or `match`, from the (test, value, place at its end) of each arm."""
        onward = [each for each in outcomes if each[1].type != NEVER]
        if not onward:
            return of(kind=NEVER if outcomes else None)
        if len(onward) == 1:
            self.walk.place = onward[0][2]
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

    def loop(self, syntax: Syntax, expected: Type | None) -> Value:
        walk = self.walk
        with walk.inside(walk.place):
            if syntax.type == "for_expression":
                sequence = walk.value(field(syntax, "value"))
                walk.assume_used(walk.names.methods(sequence.type, "next"), syntax, "")
                if sequence.type and sequence.type.name in SEQUENCES:
                    walk.place = walk.when(
                        terms.apply("!=", sequence.term, terms.EMPTY), syntax, written=False
                    )
                self.patterns.matches(field(syntax, "pattern"), of(kind=element_of(sequence.type)))
            elif condition := field(syntax, "condition"):
                walk.place = walk.when(self.test(condition), syntax, written=False)
            walk.value(field(syntax, "body"))
        return of()


def _decorates_item(attribute: Syntax) -> bool:
    following = attribute.next_named_sibling
    while following and (following.type == "attribute_item" or following.is_extra):
        following = following.next_named_sibling
    return bool(following and following.type in ITEMS)
