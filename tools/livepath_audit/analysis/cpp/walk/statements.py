"""Statements, with the branches and guards in them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from livepath_audit.analysis.cpp.model import Value
from livepath_audit.analysis.cpp.names import CALLABLE, category, class_of, element_of
from livepath_audit.analysis.cpp.walk import values
from livepath_audit.analysis.cpp.walk.library import Library
from livepath_audit.analysis.cpp.walk.local_variables import Locals, is_auto
from livepath_audit.analysis.cpp.walk.objects import Objects
from livepath_audit.analysis.cpp.walk.state import Walk
from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Place, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import Target
from livepath_audit.syntax.cpp.conventions import CHECK_MACRO, MAIN
from livepath_audit.syntax.cpp.declarations import ALIASES, RECORDS
from livepath_audit.syntax.cpp.declarators import template_parameters, unwrap
from livepath_audit.syntax.cpp.refusals import arms_of
from livepath_audit.syntax.cpp.source import condition_of
from livepath_audit.syntax.native.nodes import Syntax, field, is_misread, part, parts, text

_JUMPS = frozenset({"break_statement", "continue_statement", "goto_statement"})
_SIMPLE = frozenset({"declaration", "expression_statement", "return_statement"})
_LOCAL_TYPES = RECORDS | ALIASES


@dataclass(slots=True)
class _Switch:
    place: Place
    value: Value
    reads_options: bool
    # The test under which control falls in from the case above.
    falling: Term = terms.FALSE


@dataclass
class Statements:
    walk: Walk
    objects: Objects
    library: Library
    variables: Locals
    switch: _Switch | None = None
    returns_reference: bool = False
    # The last line that was searched for check macros.
    _checked_line: int = 0

    @cached_property
    def _has_goto(self) -> bool:
        return bool(re.search(r"\b(?:goto|setjmp)\b", self.walk.code))

    @cached_property
    def _calls_getopt(self) -> bool:
        return "getopt" in self.walk.code

    def visit(self, syntax: Syntax) -> bool:
        """Walk a statement, and say whether control never passes its end."""
        if self.walk.context.file.parsed.expanded.uses:
            self._note_macros(syntax)
        if syntax.type in _SIMPLE and is_misread(syntax, "compound_statement"):
            self.walk.mention(syntax)
        return _HANDLERS.get(syntax.type, Statements._plain)(self, syntax)

    def _note_macros(self, syntax: Syntax) -> None:
        """A check macro is a guard of the first statement on its line, whatever it expands to."""
        walk = self.walk
        line = walk.line(syntax)
        if line != self._checked_line and syntax != field(walk.body, "body"):
            self._checked_line = line
            for name in walk.context.file.parsed.expanded.uses.get(line, ()):
                if CHECK_MACRO.fullmatch(name):
                    walk.guard("refusal", syntax, walk.quoted(syntax, ""))
                if walk.graph.is_guard_call(name):
                    walk.guard("call", syntax, walk.quoted(syntax, ""))

    def _plain(self, syntax: Syntax) -> bool:
        walk = self.walk
        kind = syntax.type
        if kind in _LOCAL_TYPES:
            self.variables.local_type(syntax)
        elif kind == "expression_statement" or kind == "throw_statement":
            for child in parts(syntax):
                walk.value(child)
        elif kind.endswith(("_statement", "_clause")) and kind not in _JUMPS:
            for child in parts(syntax):
                with walk.inside(walk.place):
                    walk.visit.statement(child)
        elif kind == "function_definition":
            # A macro with a block, or a function that a syntax error has swallowed.
            for child in parts(syntax):
                (walk.visit.statement if child.type == "compound_statement" else walk.mention)(child)
        elif kind not in _JUMPS:
            walk.value(syntax)
        return kind in _JUMPS or kind == "throw_statement"

    def _block(self, syntax: Syntax) -> bool:
        self.walk.locals.append({})
        leaves = self._sequence(parts(syntax))
        self.walk.locals.pop()
        return leaves

    def _sequence(self, statements: list[Syntax]) -> bool:
        leaves = False
        for each in statements:
            leaves = self.walk.visit.statement(each) or (
                leaves and each.type not in ("labeled_statement", "case_statement")
            )
        return leaves

    def test(self, syntax: Syntax | None) -> Value:
        if syntax and syntax.type == "condition_clause":
            self.walk.visit.statement(next(iter(parts(field(syntax, "initializer"))), None))
            syntax = field(syntax, "value")
        if syntax and syntax.type == "declaration":
            self.variables.declaration(syntax)
            declared = self.walk.local(text(unwrap(field(syntax, "declarator")).name))
            return values.of(declared.term, declared.type) if declared else values.unknown()
        return self.walk.value(syntax)

    def _if(self, syntax: Syntax) -> bool:
        walk = self.walk
        walk.locals.append({})
        clause = field(syntax, "condition")
        test, arms = values.condition(self.test(clause)), arms_of(syntax)
        refusing = walk.program.refusals.refusing_arms(syntax, walk.node.name in MAIN)
        if any(refusing):
            walk.guard("refusal", clause or syntax, walk.quoted(syntax, f"if {text(clause)}"))
        ends, start = [], walk.place
        for arm, holds, refuses, other_refuses in zip(
            arms, (test, terms.negate(test)), refusing, refusing[::-1], strict=True
        ):
            # A run that is refused is no run, so what passes the refusal counts as the default.
            written = arm is not None and not refuses
            walk.place = start if other_refuses else walk.when(holds, arm or syntax, written)
            walk.locals.append({})
            ends.append(None if walk.visit.statement(arm) else walk.place)
            walk.locals.pop()
            walk.place = start
        walk.locals.pop()
        onward = [place for place in ends if place]
        if len(onward) == 1 and not self._has_goto:
            walk.place = onward[0]
        return not onward

    def _preprocessed(self, syntax: Syntax) -> bool:
        walk = self.walk
        test = walk.program.collector.build_condition(condition_of(text(field(syntax, "condition"))))
        alternative = field(syntax, "alternative")
        statements = [each for each in parts(syntax)[syntax.type != "preproc_else" :] if each != alternative]
        start, declared = walk.place, []
        for arm, holds in ((statements, test), ([alternative] if alternative else [], terms.negate(test))):
            with walk.inside(walk.when(holds, syntax, written=False)):
                self._sequence(arm)
                declared.append(walk.locals[-1])
        # Each arm may declare the same name in its own way.
        for name, variable in (declared[0] | declared[1]).items():
            twin = declared[0].get(name, variable)
            if twin is not variable:
                walk.read([twin, variable], syntax)
                variable = graph.Variable(name, variable.type if twin.type == variable.type else None)
            walk.locals[-1][name] = variable
        walk.place = self.switch.place if self.switch and "case " in text(syntax) else start
        return False

    def _loop(self, syntax: Syntax) -> bool:
        walk = self.walk
        with walk.inside(walk.place):
            walk.visit.statement(field(syntax, "initializer"))
            if syntax.type == "do_statement":
                with walk.inside(walk.place):
                    walk.visit.statement(field(syntax, "body"))
                self.test(field(syntax, "condition"))
                return False
            test = values.condition(self.test(field(syntax, "condition")))
            walk.place = walk.when(test, syntax, written=False)
            walk.value(field(syntax, "update"))
            walk.visit.statement(field(syntax, "body"))
        return False

    def _range_loop(self, syntax: Syntax) -> bool:
        walk = self.walk
        with walk.inside(walk.place):
            walk.visit.statement(next(iter(parts(field(syntax, "initializer"))), None))
            sequence, declarator = (walk.value(field(syntax, "right")), unwrap(field(syntax, "declarator")))
            if record := class_of(sequence.type):
                for name in ("begin", "end"):
                    for method in walk.members(record, name):
                        walk.reach(walk.program.address(method), syntax)
            if category(sequence.type) == "container":
                walk.place = walk.when(terms.apply("!=", sequence.term, terms.EMPTY), syntax, written=False)
            kind = walk.names.declared_type(syntax, declarator, walk.context)
            walk.use(kind, syntax)
            self.variables.bind_names(
                declarator, element_of(sequence.type) if is_auto(syntax) else kind, syntax
            )
            walk.visit.statement(field(syntax, "body"))
        return False

    def _switch(self, syntax: Syntax) -> bool:
        walk = self.walk
        with walk.inside(walk.place):
            clause = field(syntax, "condition")
            value, subject = self.test(clause), re.escape(text(clause).strip("() ")[:80])
            reads_options = self._calls_getopt and (
                "getopt" in subject or bool(re.search(rf"{subject}\s*=\s*\w*getopt", walk.code))
            )
            outer, self.switch = self.switch, _Switch(walk.place, value, reads_options)
            walk.visit.statement(field(syntax, "body"))
            self.switch = outer
        return False

    def _case(self, syntax: Syntax) -> bool:
        walk = self.walk
        label, switch = field(syntax, "value"), self.switch
        statements = [each for each in parts(syntax) if each != label]
        if switch is None:
            return self._sequence(statements)
        walk.place = switch.place
        test: Term = UNKNOWN
        if label and switch.reads_options and (flag := self.library.getopt_flag(label)):
            test = terms.given(flag)
        elif label and not syntax.has_error and isinstance((wanted := walk.value(label)).term, Const):
            test = values.compared("==", switch.value, wanted)
        if refuses := walk.program.refusals.refuses(syntax, walk.node.name in MAIN):
            walk.guard(
                "refusal",
                label or syntax.children[0],
                walk.quoted(syntax, f"case {text(label)}:" if label else "default:"),
            )
        test = UNKNOWN if UNKNOWN in (test, switch.falling) else terms.any_of(switch.falling, test)
        walk.place = walk.when(test, syntax, written=bool(statements) and not refuses)
        leaves = self._sequence(statements)
        switch.falling = (
            terms.FALSE if leaves else test if len(statements) == 0 or walk.depth < 50 else UNKNOWN
        )
        return leaves

    def _label(self, syntax: Syntax) -> bool:
        self.walk.place = self.walk.place if self.walk.inlined else self.walk.node
        return self._sequence(parts(syntax)[1:])

    def _return(self, syntax: Syntax) -> bool:
        walk = self.walk
        for result in parts(syntax)[:1]:
            if self.returns_reference or walk.returns is None:
                value = walk.value(result)
                walk.escape(value if self.returns_reference else values.unknown())
                walk.add_return(UNKNOWN)
            else:
                walk.add_return(
                    walk.escape_functions(self.objects.initial(walk.returns, result, syntax), syntax).term
                )
        return True

    def _catch(self, syntax: Syntax) -> bool:
        with self.walk.inside(self.walk.place):
            self.variables.declare_parameters(field(syntax, "parameters"))
            self.walk.visit.statement(field(syntax, "body"))
        return False

    def lambda_expression(self, syntax: Syntax) -> Value:
        walk = self.walk
        header, context = field(syntax, "declarator"), walk.context
        captured = {}
        for capture in parts(field(syntax, "captures")):
            if capture.type == "lambda_capture_initializer":
                captured[text(field(capture, "left"))] = value = walk.value(field(capture, "right"))
                walk.escape(value if text(capture).startswith("&") else values.unknown())
        outer = self.switch, self.returns_reference
        self.switch, self.returns_reference = None, "&" in text(part(header, "trailing_return_type"))
        with walk.closure(syntax) as node:
            generic = template_parameters(field(syntax, "template_parameters"))
            walk.context = context._replace(template_parameters=context.template_parameters.union(generic))
            walk.returns = walk.names.type_of(
                part(part(header, "trailing_return_type"), "type_descriptor"), context
            )
            for name, value in captured.items():
                walk.declare(name, value.type, value.term)
            self.variables.declare_parameters(field(header, "parameters"))
            walk.visit.statement(field(syntax, "body"))
        walk.context, (self.switch, self.returns_reference) = context, outer
        return graph.Value(OBJECT, CALLABLE, (), (Target(node),))


_HANDLERS: dict[str, Callable[[Statements, Syntax], bool]] = {
    "compound_statement": Statements._block,
    "declaration": lambda own, syntax: own.variables.declaration(syntax),
    "if_statement": Statements._if,
    **dict.fromkeys(("preproc_if", "preproc_elif", "preproc_else"), Statements._preprocessed),
    **dict.fromkeys(("while_statement", "for_statement", "do_statement"), Statements._loop),
    "for_range_loop": Statements._range_loop,
    "switch_statement": Statements._switch,
    "case_statement": Statements._case,
    "labeled_statement": Statements._label,
    "return_statement": Statements._return,
    "catch_clause": Statements._catch,
}
