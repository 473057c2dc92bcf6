"""Statements: declarations, control flow, and the refusals in it."""

from functools import partial

from livepath_audit.analysis.facts import UNKNOWN, Const, Guard, Place, Term
from livepath_audit.analysis.javascript.flow.values import (
    ANYTHING,
    NOTHING,
    SOME_PRIMITIVE,
    Call,
    Level,
    Obj,
    Ref,
    Value,
    fixed,
    primitive,
)
from livepath_audit.analysis.javascript.walk.assignments import names_in
from livepath_audit.analysis.javascript.walk.definitions import Definitions
from livepath_audit.analysis.javascript.walk.state import Binding
from livepath_audit.analysis.native import terms
from livepath_audit.syntax.javascript import guards
from livepath_audit.syntax.javascript.grammar import CLASSES, DECLARATIONS, DECLARED_FUNCTIONS
from livepath_audit.syntax.javascript.names import key_of
from livepath_audit.syntax.native.nodes import (
    Syntax,
    arms_of,
    field,
    first_part,
    one_line,
    parts,
    statements,
    text,
)

_LEAVES = ("return_statement", "throw_statement", "break_statement", "continue_statement")


def declared_by(statement: Syntax) -> list[str]:
    """The names that a statement declares in its block."""
    inner = field(statement, "declaration") or statement
    inner = first_part(inner) or inner if inner.type == "expression_statement" else inner
    if inner.type in DECLARATIONS:
        return [name for each in parts(inner) for name in names_in(field(each, "name"))]
    is_named = inner.type in (*DECLARED_FUNCTIONS, *CLASSES[:2], "enum_declaration", "internal_module")
    return [text(field(inner, "name"))] if is_named else []


def leaves(arm: Syntax | None) -> bool:
    """Whether the code after an arm cannot run once the arm has."""
    last = next(reversed(statements(arm)), None)
    if last is not None and last.type == "if_statement":
        return all(map(leaves, arms_of(last)))
    return last is not None and (last.type in _LEAVES or text(last)[:13] == "process.exit(")


class Statements(Definitions):
    def run(self, steps: list[Syntax]) -> None:
        """Walk statements in the current scope, with their declarations hoisted."""
        for step in steps:
            inner = field(step, "declaration") or step
            for name in declared_by(step) if inner.type != "variable_declaration" else ():
                self.bind(name)
            if inner.type in DECLARED_FUNCTIONS:
                self._declare_function(inner)
        for step in steps:
            self.statement(step)

    def _declare_function(self, syntax: Syntax) -> None:
        binding, value = self.bind(text(field(syntax, "name"))), self.on_arrow_function(syntax)
        if binding.value is not None and binding.value.cell.is_fixed:  # It is declared twice.
            binding.value = self.program.union([binding.value, value], UNKNOWN)
        else:
            self.initialise(binding, value, syntax)
        # In a script, a function that is declared in a block can be called after it.
        if (
            not self.file.is_esm
            and syntax.parent
            and syntax.parent.parent
            and syntax.parent.parent.type == "if_statement"
        ):
            self.program.escape(value, self.at(syntax), Level.KEPT, "it is declared in a block")

    def do_statement_block(self, syntax: Syntax) -> None:
        outer, self.scope = self.scope, self.scope.new_child()
        with self.inside():
            self.run(parts(syntax))
        self.scope = outer

    def do_expression_statement(self, syntax: Syntax) -> None:
        inner = first_part(syntax)
        if inner and inner.type == "internal_module":
            self.statement(inner)
        elif disposed := guards.disposed_value(syntax):
            value = self.value(disposed)
            self.bind(text(field(disposed.parent, "left"))).value = value
            self._dispose(syntax, value)
        else:
            self.value(inner)

    def do_lexical_declaration(self, syntax: Syntax) -> None:
        keyword = text(syntax.child(0))
        for each in parts(syntax):
            name, initial = field(each, "name"), field(each, "value")
            value = self.value(initial)
            if keyword in ("let", "var"):
                self.assign_to(name, value)
            else:
                self.assign_to(name, value, self.bind)
            if (
                name
                and name.type == "identifier"
                and keyword == "const"
                and (binding := self.scope.get(text(name)))
            ):
                binding.syntax = initial
            if syntax.type == "using_declaration":
                self._dispose(syntax, value)

    def _dispose(self, syntax: Syntax, value: Value) -> None:
        program, place = self.program, self.place

        def dispose(ref: Ref) -> None:
            if isinstance(ref.thing, Obj):
                for name in ("Symbol.dispose", "Symbol.asyncDispose"):
                    call = Call(self.at(syntax)._replace(place=place), name, [], program.variable())
                    program.watch(program.field(ref.thing, name), partial(program.invoke, call, ref))
                self._scope_guard(syntax, place)

        program.watch(value, dispose)

    def _scope_guard(self, syntax: Syntax, place: Place) -> None:
        if self.lists_guards:
            lines = self.line(syntax), self.line(syntax, True)
            self.graph.facts.guards.append(Guard("scope", place, *lines, one_line(text(syntax))))

    def do_class_declaration(self, syntax: Syntax) -> None:
        self.initialise(self.bind(text(field(syntax, "name"))), self.on_class(syntax), syntax)

    def do_enum_declaration(self, syntax: Syntax) -> None:
        enum, term = self.program.new_object("module", self.at(syntax)), Const(-1)
        for each in parts(field(syntax, "body")):
            is_counted = isinstance(term, Const) and isinstance(term.value, int)
            following: Term = Const(term.value + 1) if is_counted else UNKNOWN  # type: ignore[operator]
            term = self.value(written).term if (written := field(each, "value")) else following  # type: ignore[assignment]
            enum.fields[key_of(field(each, "name") or each) or ""] = primitive(term)
        self.initialise(self.bind(text(field(syntax, "name"))), fixed(enum), syntax)

    def do_if_statement(self, syntax: Syntax) -> None:
        test, arms = self.value(field(syntax, "condition")).term, arms_of(syntax)
        if refusing := guards.refusing_arm(syntax):
            self.guard("refusal", syntax, guards.quote(syntax, refusing))
        for arm, _ in self.arms(syntax, test, [arm is not None and arm == refusing for arm in arms]):
            if arm:
                self.statement(arm)
        for arm, goes_on in zip(arms, (terms.negate(test), test), strict=True):
            if arm != refusing and leaves(arm):
                self.assume(goes_on, syntax)

    def do_switch_statement(self, syntax: Syntax) -> None:
        subject, cases = self.value(field(syntax, "value")).term, parts(field(syntax, "body"))
        labels = {
            each: self.equality(subject, self.value(label).term)
            for each in cases
            if (label := field(each, "value"))
        }
        outer, self.scope, falling = self.scope, self.scope.new_child(), terms.FALSE
        for name in (
            name
            for each in cases
            for step in statements(each)
            if step.type != "variable_declaration"
            for name in declared_by(step)
        ):
            self.bind(name)
        for each in cases:
            is_many = len(labels) > 40 or UNKNOWN in labels.values()
            own = labels.get(each) or (
                UNKNOWN if is_many else terms.all_of(*map(terms.negate, labels.values()))
            )
            test: Term = UNKNOWN if UNKNOWN in (own, falling) else terms.any_of(falling, own)
            if guards.refuses(each):
                self.guard("refusal", each, text(each).partition(":")[0])
            with self.inside(self.when(test, each, bool(statements(each)) and not guards.refuses(each))):
                self.run(statements(each))
            falling = terms.FALSE if any(map(leaves, statements(each)[-1:])) else test  # type: ignore[assignment]
        self.scope = outer

    def do_for_in_statement(self, syntax: Syntax) -> None:
        source, target = self.value(field(syntax, "right")), field(syntax, "left")
        outer, self.scope = self.scope, self.scope.new_child()
        for name in names_in(target) if text(field(syntax, "kind")) in ("const", "let") else ():
            self.bind(name)
        is_keys = text(field(syntax, "operator")) == "in"
        self.assign_to(target, SOME_PRIMITIVE if is_keys else self.program.elements(source, self.at(syntax)))
        self._repeat(field(syntax, "body"))
        self.scope = outer

    def do_for_statement(self, syntax: Syntax) -> None:
        outer, self.scope = self.scope, self.scope.new_child()
        self.run([each for each in parts(syntax) if each != field(syntax, "body")])
        self._repeat(field(syntax, "body"))
        self.scope = outer

    def _repeat(self, body: Syntax | None) -> None:
        with self.inside():
            if body:
                self.statement(body)

    def do_labeled_statement(self, syntax: Syntax) -> None:
        body = field(syntax, "body")
        assigned = _assigned_name(body) if text(field(syntax, "label")) == "$" else None
        if assigned and assigned not in self.scope:  # Svelte declares what a reactive statement assigns.
            self.bind(assigned)
        self._repeat(body)

    def do_catch_clause(self, syntax: Syntax) -> None:
        outer, self.scope = self.scope, self.scope.new_child()
        for name in names_in(field(syntax, "parameter")):
            self.scope[name] = Binding(False)
        self.assign_to(field(syntax, "parameter"), ANYTHING)
        self._repeat(field(syntax, "body"))
        self.scope = outer

    def do_try_statement(self, syntax: Syntax) -> None:
        for each in parts(syntax):
            self.statement(each)

    def do_return_statement(self, syntax: Syntax) -> None:
        self.give_back(self.value(first_part(syntax)) if parts(syntax) else NOTHING, syntax)
        self.assume(terms.FALSE, syntax)

    def give_back(self, value: Value, at: Syntax) -> None:
        if self.function and not self.yields:
            self.program.assign(self.function.result, value, self.at(at))
        else:
            self.program.escape(value, self.at(at), Level.KEPT)

    def do_throw_statement(self, syntax: Syntax) -> None:
        self.program.escape(self.value(first_part(syntax)), self.at(syntax), Level.KEPT)
        self.assume(terms.FALSE, syntax)

    def do_with_statement(self, syntax: Syntax) -> None:
        self.program.escape(self.value(field(syntax, "object")), self.at(syntax), Level.GIVEN)
        self._repeat(field(syntax, "body"))


def _assigned_name(statement: Syntax | None) -> str:
    """The variable that a statement assigns to, if that is all it does."""
    target = field(first_part(statement), "left")
    return text(target) if target and target.type == "identifier" else ""
