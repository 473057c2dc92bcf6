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
        start, context, result, leaves = self.walk.place, self.walk.context, of(), False
        statements = list(with_attributes(parts(syntax)))
        self._declare_items(syntax)
        self.walk.locals.append({})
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
        self.walk.locals.pop()
        self.walk.context = context
        if part(syntax, "label"):
            self.walk.place = start
            return of()
        return of(kind=NEVER) if leaves else of(result.term, result.type)

    def _declare_items(self, block: Syntax) -> None:
        items = [each for each in parts(block) if each.type in ITEMS or each.type == "attribute_item"]
        if any(each.type in ITEMS for each in items):
            outer = self.walk.context.module
            module = self.walk.program.collector.new_module(
                self.walk.node.name.removesuffix("::<lambda>"), outer, outer.target, is_block=True
            )
            self.walk.context = self.walk.context._replace(module=module)
            # An attribute belongs to an item only if the item comes next.
            own = [each for each in items if each.type in ITEMS or _decorates_item(each)]
            self.walk.program.collector.collect(
                own, self.walk.context._replace(generics={}, first_row=self.walk.first_row)
            )
            self.walk.program.resolve_pending()

    def _conditional_statement(self, statement: Syntax, build: Build) -> None:
        lists_guards, self.walk.lists_guards = (
            self.walk.lists_guards,
            self.walk.lists_guards and not build.only_tests,
        )
        with self.walk.inside(self.walk.when(build.condition, statement, written=False)):
            result = self._statement(statement, None)
            if statement.type != "let_declaration" and not text(statement).endswith(";"):
                self.walk.add_return(UNKNOWN if result.type != NEVER else result.term)
            declared = self.walk.locals[-1]
        for name, variable in declared.items():
            # Another build declares the name in its own way.
            twin = self.walk.local(name)
            self.walk.read([variable], statement)
            self.walk.declare(
                name, variable.type if twin is None or twin.type == variable.type else None, UNKNOWN
            )
        self.walk.lists_guards = lists_guards

    def _statement(self, syntax: Syntax, expected: Type | None) -> Value:
        if is_misread(syntax, "block"):
            self.walk.mention(text(syntax), syntax)
            self.walk.add_return(UNKNOWN)
        if syntax.type != "let_declaration":
            inner = parts(syntax) if syntax.type == "expression_statement" else [syntax]
            return self.walk.value(inner[0] if inner else None, expected)
        pattern, kind = field(syntax, "pattern"), self.walk.type_of(field(syntax, "type"))
        given, otherwise = field(syntax, "value"), field(syntax, "alternative")
        value = self.walk.visit.expression(given, kind)
        value.type = kind or (None if value.type == NEVER else value.type)
        held = value.type.argument() if value.type and value.type.name == "Option" else value.type
        drops = held and held.record and any(impl.trait_name == "Drop" for impl in held.record.impls)
        if drops and text(pattern) != "_" and self._makes_value(given):
            self.walk.guard("scope", syntax, text(syntax))
        if otherwise:
            with self.walk.inside(self.walk.place):
                test = self.patterns.matches(pattern, value)
                self.walk.place = self.walk.when(terms.negate(test), otherwise, written=False)
                self.walk.value(otherwise)
            if refuses(otherwise):
                self.walk.guard("refusal", syntax, text(syntax).partition(" else")[0] + " else")
            else:
                self.walk.place = self.walk.when(test, syntax, written=False)
        self.patterns.matches(pattern, value)
        if pattern and pattern.type == "identifier" and (local := self.walk.locals[-1].get(text(pattern))):
            self.walk.store_functions(local, value, syntax)
        else:
            self.walk.escape_functions(value, syntax)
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
        if syntax and syntax.type == "let_condition":
            return self.patterns.matches(field(syntax, "pattern"), self.walk.value(field(syntax, "value")))
        if syntax is None or syntax.type != "let_chain":
            return self.walk.value(syntax).term if syntax else terms.TRUE
        start, tests = self.walk.place, []
        for each in parts(syntax):
            tests.append(self.test(each))
            self.walk.place = self.walk.when(tests[-1], each, written=False)
        self.walk.place = start
        return terms.all_of(*tests)

    def if_expression(self, syntax: Syntax, expected: Type | None) -> Value:
        condition, start = field(syntax, "condition"), self.walk.place
        arms = arms_of(syntax)
        refusing = [refuses(arm) for arm in arms]
        self.walk.locals.append({})
        test = self.test(condition)
        if any(refusing):
            self.walk.guard("refusal", condition or syntax, f"if {text(condition)}")
        outcomes = []
        for arm, holds, refused, other_refuses in zip(
            arms, (test, terms.negate(test)), refusing, refusing[::-1], strict=True
        ):
            # A run that is refused is no run, so what passes the refusal counts as the default.
            self.walk.place = (
                start
                if other_refuses
                else self.walk.when(holds, arm or syntax, written=bool(arm) and not refused)
            )
            outcomes.append((holds, self.walk.value(arm, expected), self.walk.place))
            self.walk.place, self.walk.locals[-1] = start, {}
        self.walk.locals.pop()
        return self._joined(outcomes)

    def match_expression(self, syntax: Syntax, expected: Type | None) -> Value:
        subject, start = self.walk.value(field(syntax, "value")), self.walk.place
        arms = [each for each in parts(field(syntax, "body")) if each.type == "match_arm"]
        refusing = [refuses(field(arm, "value")) for arm in arms]
        outcomes: list[tuple[Term, Value, Place]] = []
        earlier: list[Term] = []
        for arm, refused in zip(arms, refusing, strict=True):
            pattern, guard = field(arm, "pattern"), field(field(arm, "pattern"), "condition")
            self.walk.locals.append({})
            test = self.patterns.matches(
                next((each for each in parts(pattern) if each != guard), None), subject
            )
            build = self.built_if(next(attributes for _, attributes in with_attributes(parts(arm))))
            if guard or build:
                with self.walk.inside(self.walk.when(test, arm, written=False)):
                    test = terms.all_of(test, self.test(guard), build.condition if build else terms.TRUE)
                    self.walk.locals[-2].update(self.walk.locals[-1])
            holds = terms.all_of(test, *map(terms.negate, earlier[:_MOST_EARLIER_ARMS]))
            earlier.append(test)
            if is_refusing_arm(arm):
                self.walk.guard("refusal", pattern or arm, text(arm))
            is_only_way = len(arms) > 1 and not refused and sum(refusing) == len(arms) - 1
            self.walk.place = start if is_only_way else self.walk.when(holds, arm, written=not refused)
            outcomes.append((holds, self.walk.value(field(arm, "value"), expected), self.walk.place))
            self.walk.place = start
            self.walk.locals.pop()
        return self._joined(outcomes)

    def _joined(self, outcomes: list[tuple[Term, Value, Place]]) -> Value:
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
        with self.walk.inside(self.walk.place):
            if syntax.type == "for_expression":
                sequence = self.walk.value(field(syntax, "value"))
                self.walk.assume_used(self.walk.names.methods(sequence.type, "next"), syntax, "")
                if sequence.type and sequence.type.name in SEQUENCES:
                    self.walk.place = self.walk.when(
                        terms.apply("!=", sequence.term, terms.EMPTY), syntax, written=False
                    )
                self.patterns.matches(field(syntax, "pattern"), of(kind=element_of(sequence.type)))
            elif condition := field(syntax, "condition"):
                self.walk.place = self.walk.when(self.test(condition), syntax, written=False)
            self.walk.value(field(syntax, "body"))
        return of()


def _decorates_item(attribute: Syntax) -> bool:
    following = attribute.next_named_sibling
    while following and (following.type == "attribute_item" or following.is_extra):
        following = following.next_named_sibling
    return bool(following and following.type in ITEMS)
