"""Statements, and the guards among them."""

from livepath_audit.analysis.facts import UNKNOWN, Store, Term
from livepath_audit.analysis.go.model import ANY, BASIC, Container, Signature, Type, Value
from livepath_audit.analysis.go.program import element_of
from livepath_audit.analysis.go.walk.calls import Calls
from livepath_audit.analysis.go.walk.expressions import each_result, typed
from livepath_audit.analysis.native import terms
from livepath_audit.syntax.go import guards
from livepath_audit.syntax.go.grammar import CASES, names_of
from livepath_audit.syntax.native.nodes import (
    Syntax,
    arms_of,
    descendants,
    field,
    first_part,
    part,
    parts,
    statements,
    text,
)

_LEAVES = ("return_statement", "break_statement", "continue_statement")
_MOST_CASES = 40


class Statements(Calls):
    def values(self, written: list[Syntax], count: int) -> list[Value]:
        values = list(map(self.held, written))
        return (
            each_result(values[0], count) if len(values) == 1 else [*values, *[typed(None)] * count][:count]
        )

    def on_block(self, syntax: Syntax) -> None:
        with self.inside():
            start = self.place
            for each in statements(syntax):
                self.place = (
                    start if each.type == "labeled_statement" else self.place
                )  # A `goto` may lead here.
                self.value(each)

    def on_labeled_statement(self, syntax: Syntax) -> None:
        for each in parts(syntax)[1:]:
            self.value(each)

    def on_type_declaration(self, syntax: Syntax) -> None:
        for spec in parts(syntax):
            self.types[text(field(spec, "name"))] = self.program.written(spec, self.file, self.types)

    def on_var_declaration(self, syntax: Syntax) -> None:
        for spec in descendants(syntax, ("var_spec", "const_spec")):
            names, written, initial = names_of(spec), field(spec, "type"), parts(field(spec, "value"))
            values = self.values(initial, len(names)) if initial else []
            for position, name in enumerate(names):
                if not values:
                    variable = self.declare(text(name), self.type_of(written), None)
                    zero = (
                        self.program.zero(written, self.file, self.types, self.place) if written else UNKNOWN
                    )
                    self.program.start_with(variable, zero, self.place)
                elif text(name) != "_":
                    is_counted = spec.type == "const_spec" and "iota" in text(spec)
                    self._define(
                        name, typed(values[position].type) if is_counted else values[position], written
                    )

    def _define(self, name: Syntax, value: Value, written: Syntax | None = None) -> None:
        kind = self.type_of(written) if written else value.type
        self.convert(value.type, kind, name)
        self.escape_functions(value, name)
        self.keep(value.term, [self.declare(text(name), kind, self.term_as(value, kind))], name)

    def on_short_var_declaration(self, syntax: Syntax) -> None:
        targets, right, self.called_own = parts(field(syntax, "left")), field(syntax, "right"), False
        values = self.values(
            parts(right) if right and right.type == "expression_list" else [right] if right else [],
            len(targets),
        )
        self._bind(syntax, targets, values)
        if self.called_own:
            self.made_here.update(map(text, targets))

    def _bind(self, statement: Syntax, targets: list[Syntax], values: list[Value]) -> None:
        is_new, is_plain = part(statement, ":="), part(statement, "=")
        for target, value in zip(targets, values, strict=False):
            if text(target) == "_":
                continue
            if is_new and text(target) not in self.locals[-1]:
                self._define(target, value)
            elif is_new or is_plain:
                self.assign(self.target(target), value, target)
            else:
                self.increment(self.target(target))

    def on_inc_statement(self, syntax: Syntax) -> None:
        self.increment(self.target(parts(syntax)[0]))

    def on_send_statement(self, syntax: Syntax) -> None:
        channel, value = self.value(field(syntax, "channel")), self.value(field(syntax, "value"))
        self.convert(value.type, element_of(self.program.under(channel.type)), syntax)

    def on_return_statement(self, syntax: Syntax) -> None:
        given, wanted = parts(first_part(syntax)), self.signature.results
        values = self.values(given, len(wanted)) if given else []
        for value, kind in zip(values, wanted, strict=False):
            self.convert(self.escape_functions(value, syntax).type, kind, syntax)
        self.graph.facts.stores += (
            Store(slot, self.term_as(value, kind), self.place)
            for slot, value, kind in zip(self.results, values, wanted, strict=False)
        )

    def on_defer_statement(self, syntax: Syntax) -> None:
        """Deferring one of the tree's methods, or what one of its functions gave, ends a scope."""
        call = first_part(syntax)
        callee, self.called_own = field(call, "function"), False
        if callee and callee.type == "call_expression":
            ending = self.value(callee)
            is_scope = self.called_own
            self._call_value(ending, parts(field(call, "arguments")), syntax)
        else:
            self.value(call)
            is_method = (
                callee and callee.type == "selector_expression" and not self.package_named(first_part(callee))
            )
            is_scope = bool(is_method and self.called_own) or (
                text(callee) in self.made_here and "cancel" not in text(callee)
            )
        if is_scope:
            self.guard("scope", syntax, text(syntax))

    def on_if_statement(self, syntax: Syntax) -> None:
        condition, arms, refusing = field(syntax, "condition"), arms_of(syntax), guards.refusing_arm(syntax)
        with self.inside():
            self.value(field(syntax, "initializer"))
            test = self.value(condition).term
            if refusing:
                self.guard("refusal", syntax, guards.quote(syntax, refusing))
            # Any call may fail, whatever its callee returns today.
            test = UNKNOWN if guards.tests_an_error(condition) else test
            for arm, _ in self.arms(syntax, test, [arm is not None and arm == refusing for arm in arms]):
                self.value(arm)
        for arm, goes_on in zip(arms, (terms.negate(test), test), strict=True):
            if arm != refusing and any(
                each.type in _LEAVES or text(each) == "os.Exit(0)" for each in statements(arm)[-1:]
            ):
                self.assume(goes_on, syntax)

    def on_for_statement(self, syntax: Syntax) -> None:
        with self.inside():
            for each in parts(syntax):
                self.value(each)

    def on_range_clause(self, syntax: Syntax) -> None:
        source = self.core(self.value(field(syntax, "right")).type)
        kinds: list[Type] = [source, source]
        if isinstance(source, Container):
            kinds = [source.element] if source.is_channel else [source.key, source.element]
        elif isinstance(source, Signature):  # An iterator, which calls the loop's body.
            body = self.program.under(next(iter(source.parameters), None))
            kinds = list(body.parameters) if isinstance(body, Signature) else [None, None]
        self._bind(syntax, parts(field(syntax, "left")), [*map(typed, kinds), typed(None)])

    def on_expression_switch_statement(self, syntax: Syntax) -> None:
        with self.inside():
            self.value(field(syntax, "initializer"))
            subject = self.value(written) if (written := field(syntax, "value")) else typed(BASIC, terms.TRUE)
            cases, earlier = [each for each in parts(syntax) if each.type in CASES], list[Term]()
            is_exact = len(cases) <= _MOST_CASES and "fallthrough" not in text(syntax)
            for case in sorted(cases, key=lambda each: each.type == "default_case"):
                labels = [self.value(each) for each in parts(field(case, "value"))]
                tests = [
                    self.compare("==", subject.term, each.term) if written else each.term for each in labels
                ]
                own = terms.any_of(*tests) if labels else terms.TRUE
                is_refusal = guards.is_refusing_case(case)
                test = terms.all_of(own, *map(terms.negate, earlier)) if is_exact else UNKNOWN
                earlier += [own] if own is not UNKNOWN and not is_refusal else []
                self._case(case, test, is_refusal)

    def _case(self, case: Syntax, test: Term, is_refusal: bool) -> None:
        if is_refusal:
            self.guard("refusal", case, text(case).partition("\n")[0].rpartition(":")[0])
        with self.inside(self.when(test, case, not is_refusal)):
            self.value(part(case, "statement_list"))

    def on_type_switch_statement(self, syntax: Syntax) -> None:
        with self.inside():
            self.value(field(syntax, "initializer"))
            subject = self.value(field(syntax, "value"))
            for case in (each for each in parts(syntax) if each.type in CASES):
                kinds = [each for each in case.children_by_field_name("type") if each.is_named]
                with self.inside():
                    is_one = len(kinds) == 1 and text(kinds[0]) != "nil"
                    self.declare(
                        text(field(syntax, "alias")),
                        self.type_of(kinds[0]) if is_one else subject.type or ANY,
                        UNKNOWN,
                    )
                    self._case(case, UNKNOWN, guards.is_refusing_case(case))
