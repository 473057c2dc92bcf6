"""The fourth layer of the walk: statements, with the branches and guards in them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from livepath_audit.analysis.cpp import values
from livepath_audit.analysis.cpp.expressions import Expressions
from livepath_audit.analysis.cpp.model import Scope, Type, Value, signature
from livepath_audit.analysis.cpp.names import CALLABLE, element_of, family, pointee
from livepath_audit.analysis.cpp.objects import class_of
from livepath_audit.analysis.cpp.program import is_followed
from livepath_audit.analysis.cpp.scopes import is_named_as_guard, is_scope_guard
from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Const, Place, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.flow import MOST_DEPTH
from livepath_audit.analysis.native.graph import Target
from livepath_audit.syntax.cpp.conventions import CHECK_MACRO, MAIN
from livepath_audit.syntax.cpp.declarations import ALIASES, RECORDS, read_declarations
from livepath_audit.syntax.cpp.declarators import Declarator, specifiers, template_parameters, unwrap
from livepath_audit.syntax.cpp.grammar import parse_arguments
from livepath_audit.syntax.cpp.refusals import arms_of
from livepath_audit.syntax.cpp.source import condition_of, readable
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, is_misread, part, parts, text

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


class Statements(Expressions):
    switch: _Switch | None = None
    returns_reference = False
    # The last line that was searched for check macros.
    _checked_line = 0

    @cached_property
    def _has_goto(self) -> bool:
        return bool(re.search(r"\b(?:goto|setjmp)\b", self.code))

    @cached_property
    def _calls_getopt(self) -> bool:
        return "getopt" in self.code

    def statement(self, syntax: Syntax | None) -> bool:
        if syntax is None:
            return False
        kind = syntax.type
        if self.depth > MOST_DEPTH or kind == "ERROR":
            self.mention(syntax)
            return False
        if self.context.file.parsed.expanded.uses:
            self._note_macros(syntax)
        if syntax.has_error:
            self.mention_errors(syntax)
            if kind in _SIMPLE and is_misread(syntax, "compound_statement"):
                self.mention(syntax)
        self.depth += 1
        handler = _HANDLERS.get(kind)
        leaves: bool = handler(self, syntax) if handler else self._plain(syntax)
        self.depth -= 1
        return leaves

    def _note_macros(self, syntax: Syntax) -> None:
        line = self.line(syntax)
        if line != self._checked_line and syntax != self.body:
            self._checked_line = line
            for name in self.context.file.parsed.expanded.uses.get(line, ()):
                if CHECK_MACRO.fullmatch(name):
                    self.guard("refusal", syntax, self.quoted(syntax, ""))
                if self.graph.is_guard_call(name):
                    self.guard("call", syntax, self.quoted(syntax, ""))

    def quoted(self, at: Syntax, code: str) -> str:
        """The code as it was written, which is the whole line if a macro was expanded there."""
        expanded, line = self.context.file.parsed.expanded, self.line(at)
        return readable(
            (expanded.original[line - 1].rstrip("{ \t") if line in expanded.uses else code)[:2000]
        )

    def _plain(self, syntax: Syntax) -> bool:
        kind = syntax.type
        if kind in _LOCAL_TYPES:
            self._local_type(syntax)
        elif kind == "expression_statement" or kind == "throw_statement":
            for child in parts(syntax):
                self.value(child)
        elif kind.endswith(("_statement", "_clause")) and kind not in _JUMPS:
            for child in parts(syntax):
                with self.inside(self.place):
                    self.statement(child)
        elif kind == "function_definition":
            # A macro with a block, or a function that a syntax error has swallowed.
            for child in parts(syntax):
                (self.statement if child.type == "compound_statement" else self.mention)(child)
        elif kind not in _JUMPS:
            self.value(syntax)
        return kind in _JUMPS or kind == "throw_statement"

    def _local_type(self, syntax: Syntax) -> None:
        if self.inlined:
            return
        if self.context.scope.kind != "local":
            self.context = self.context._replace(scope=Scope(self.node.name, self.context.scope, "local"))
        self.program.collector.collect(read_declarations(syntax), self.context)
        self.program.settle()

    def _block(self, syntax: Syntax) -> bool:
        self.locals.append({})
        leaves = self._sequence(parts(syntax))
        self.locals.pop()
        return leaves

    def _sequence(self, statements: list[Syntax]) -> bool:
        leaves = False
        for each in statements:
            leaves = self.statement(each) or (
                leaves and each.type not in ("labeled_statement", "case_statement")
            )
        return leaves

    def test(self, syntax: Syntax | None) -> Value:
        if syntax and syntax.type == "condition_clause":
            self.statement(next(iter(parts(field(syntax, "initializer"))), None))
            syntax = field(syntax, "value")
        if syntax and syntax.type == "declaration":
            self._declaration(syntax)
            declared = self.local(text(unwrap(field(syntax, "declarator")).name))
            return values.of(declared.term, declared.type) if declared else values.unknown()
        return self.value(syntax)

    def _if(self, syntax: Syntax) -> bool:
        self.locals.append({})
        clause = field(syntax, "condition")
        test, arms = values.condition(self.test(clause)), arms_of(syntax)
        refusing = self.program.refusals.refusing_arms(syntax, self.node.name in MAIN)
        if any(refusing):
            self.guard("refusal", clause or syntax, self.quoted(syntax, f"if {text(clause)}"))
        ends, start = [], self.place
        for arm, holds, refuses, other_refuses in zip(
            arms, (test, terms.negate(test)), refusing, refusing[::-1], strict=True
        ):
            # A run that is refused is no run, so what passes the refusal counts as the default.
            written = arm is not None and not refuses
            self.place = start if other_refuses else self.when(holds, arm or syntax, written)
            self.locals.append({})
            ends.append(None if self.statement(arm) else self.place)
            self.locals.pop()
            self.place = start
        self.locals.pop()
        onward = [place for place in ends if place]
        if len(onward) == 1 and not self._has_goto:
            self.place = onward[0]
        return not onward

    def _preprocessed(self, syntax: Syntax) -> bool:
        test = self.program.collector.build_condition(condition_of(text(field(syntax, "condition"))))
        alternative = field(syntax, "alternative")
        statements = [each for each in parts(syntax)[syntax.type != "preproc_else" :] if each != alternative]
        start, declared = self.place, []
        for arm, holds in ((statements, test), ([alternative] if alternative else [], terms.negate(test))):
            with self.inside(self.when(holds, syntax, written=False)):
                self._sequence(arm)
                declared.append(self.locals[-1])
        # Each arm may declare the same name in its own way.
        for name, variable in (declared[0] | declared[1]).items():
            twin = declared[0].get(name, variable)
            if twin is not variable:
                self.read([twin, variable], syntax)
                variable = graph.Variable(name, variable.type if twin.type == variable.type else None)
            self.locals[-1][name] = variable
        self.place = self.switch.place if self.switch and "case " in text(syntax) else start
        return False

    def _loop(self, syntax: Syntax) -> bool:
        with self.inside(self.place):
            self.statement(field(syntax, "initializer"))
            if syntax.type == "do_statement":
                with self.inside(self.place):
                    self.statement(field(syntax, "body"))
                self.test(field(syntax, "condition"))
                return False
            test = values.condition(self.test(field(syntax, "condition")))
            self.place = self.when(test, syntax, written=False)
            self.value(field(syntax, "update"))
            self.statement(field(syntax, "body"))
        return False

    def _range_loop(self, syntax: Syntax) -> bool:
        with self.inside(self.place):
            self.statement(next(iter(parts(field(syntax, "initializer"))), None))
            sequence, declarator = self.value(field(syntax, "right")), unwrap(field(syntax, "declarator"))
            if record := class_of(sequence.type):
                for name in ("begin", "end"):
                    for method in self.members(record, name):
                        self.reach(self.program.address(method), syntax)
            if family(sequence.type) == "container":
                self.place = self.when(terms.apply("!=", sequence.term, terms.EMPTY), syntax, written=False)
            kind = self.names.declared_type(syntax, declarator, self.context)
            self.use(kind, syntax)
            self._bind_names(declarator, element_of(sequence.type) if _is_auto(syntax) else kind, syntax)
            self.statement(field(syntax, "body"))
        return False

    def _bind_names(self, declarator: Declarator, kind: Type | None, at: Syntax) -> None:
        if declarator.name is None or declarator.name.type != "structured_binding_declarator":
            self.declare(text(declarator.name), kind, UNKNOWN)
            return
        kinds = list(kind.arguments) if kind and kind.name in ("pair", "tuple") else []
        if record := class_of(kind):
            self.read([each.variable for each in record.fields], at)
            self.overwrite(kind, at)
        for index, name in enumerate(parts(declarator.name)):
            self.declare(text(name), kinds[index] if index < len(kinds) else None, UNKNOWN)

    def _switch(self, syntax: Syntax) -> bool:
        with self.inside(self.place):
            clause = field(syntax, "condition")
            value, subject = self.test(clause), re.escape(text(clause).strip("() ")[:80])
            reads_options = self._calls_getopt and (
                "getopt" in subject or bool(re.search(rf"{subject}\s*=\s*\w*getopt", self.code))
            )
            outer, self.switch = self.switch, _Switch(self.place, value, reads_options)
            self.statement(field(syntax, "body"))
            self.switch = outer
        return False

    def _case(self, syntax: Syntax) -> bool:
        label, switch = field(syntax, "value"), self.switch
        statements = [each for each in parts(syntax) if each != label]
        if switch is None:
            return self._sequence(statements)
        self.place = switch.place
        test: Term = UNKNOWN
        if label and switch.reads_options and (flag := self.getopt_flag(label)):
            test = terms.given(flag)
        elif label and not syntax.has_error and isinstance((wanted := self.value(label)).term, Const):
            test = values.compared("==", switch.value, wanted)
        if refuses := self.program.refusals.refuses(syntax, self.node.name in MAIN):
            self.guard(
                "refusal",
                label or syntax.children[0],
                self.quoted(syntax, f"case {text(label)}:" if label else "default:"),
            )
        test = UNKNOWN if UNKNOWN in (test, switch.falling) else terms.any_of(switch.falling, test)
        self.place = self.when(test, syntax, written=bool(statements) and not refuses)
        leaves = self._sequence(statements)
        switch.falling = (
            terms.FALSE if leaves else test if len(statements) == 0 or self.depth < 50 else UNKNOWN
        )
        return leaves

    def _label(self, syntax: Syntax) -> bool:
        self.place = self.place if self.inlined else self.node
        return self._sequence(parts(syntax)[1:])

    def _return(self, syntax: Syntax) -> bool:
        for result in parts(syntax)[:1]:
            if self.returns_reference or self.returns is None:
                value = self.value(result)
                self.escape(value if self.returns_reference else values.unknown())
                self.give_back(UNKNOWN)
            else:
                self.give_back(self.release(self.initial(self.returns, result, syntax), syntax).term)
        return True

    def _catch(self, syntax: Syntax) -> bool:
        with self.inside(self.place):
            self.declare_parameters(field(syntax, "parameters"))
            self.statement(field(syntax, "body"))
        return False

    def declare_parameters(self, parameters: Syntax | None) -> None:
        for each in signature(parameters, self.context)[0]:
            kind = self.names.declared_type(each.syntax, each.declarator, self.context)
            self.use(kind, each.syntax)
            self.value(each.default.item if each.default else None)
            self.declare(text(each.declarator.name), kind, UNKNOWN)

    def lambda_expression(self, syntax: Syntax) -> Value:
        header, context = field(syntax, "declarator"), self.context
        captured = {}
        for capture in parts(field(syntax, "captures")):
            if capture.type == "lambda_capture_initializer":
                captured[text(field(capture, "left"))] = value = self.value(field(capture, "right"))
                self.escape(value if text(capture).startswith("&") else values.unknown())
        outer = self.switch, self.returns_reference
        self.switch, self.returns_reference = None, "&" in text(part(header, "trailing_return_type"))
        with self.closure(syntax) as node:
            generic = template_parameters(field(syntax, "template_parameters"))
            self.context = context._replace(template_parameters=context.template_parameters.union(generic))
            self.returns = self.names.type_of(
                part(part(header, "trailing_return_type"), "type_descriptor"), context
            )
            for name, value in captured.items():
                self.declare(name, value.type, value.term)
            self.declare_parameters(field(header, "parameters"))
            self.statement(field(syntax, "body"))
        self.context, (self.switch, self.returns_reference) = context, outer
        return graph.Value(OBJECT, CALLABLE, (), (Target(node),))

    def _declaration(self, syntax: Syntax) -> bool:
        spelt, words = field(syntax, "type"), specifiers(syntax)
        if spelt and spelt.type in RECORDS and field(spelt, "body"):
            self._local_type(spelt)
        if "extern" in words:
            return False
        if spelt and (
            lists := [
                each for each in (field(spelt, "arguments"), field(field(spelt, "name"), "arguments")) if each
            ]
        ):
            self.template_arguments(lists)
        for each in syntax.children_by_field_name("declarator"):
            declarator = unwrap(each)
            declarator.value = declarator.value or field(syntax, "value")
            self._local_variable(syntax, declarator, words)
            for array in descendants(each, ("array_declarator",)) if declarator.is_array else ():
                self.value(field(array, "size"))
        return False

    def _local_variable(self, syntax: Syntax, declarator: Declarator, words: set[str]) -> None:
        kind, given = self.names.declared_type(syntax, declarator, self.context), declarator.value
        self.use(kind, syntax)
        if declarator.function:
            # `Scope scope(state);` reads like the declaration of a function.
            arguments = parse_arguments(text(declarator.function))
            if arguments is None or (self.names.functions.get(text(declarator.name)) and not class_of(kind)):
                self.mention(declarator.function)
                return
            with self.fragment(declarator.function):
                value = self.initial(kind, arguments, arguments)
                self.release(value, arguments)
        elif given and (_is_auto(syntax) or declarator.is_reference) and given.type != "initializer_list":
            value = self.expression(
                parts(given)[0] if given.type == "argument_list" and parts(given) else given
            )
            if declarator.is_reference and "const" not in words:
                self.escape(value)
            if not _is_auto(syntax):
                value = self.convert(value, kind, syntax)
            kind = value.type
        elif declarator.is_array and kind:
            self.construct(kind.pointer(-declarator.pointers), [], syntax)
            value = self.initial(kind, given, syntax)
        else:
            value = self.initial(kind, given, syntax)
        if given and family(kind) == "pointer" and "mmap" in text(given)[:40]:
            self.overwrite(kind, syntax)
        self._keep(declarator, kind, value, words, syntax)
        record = class_of(kind)
        if (
            given
            and family(kind) in ("handle", "optional")
            and re.search(r"make_|new |in_place", text(given))
        ):
            held = class_of(pointee(kind))
            record = held if held and (family(kind) == "optional" or is_named_as_guard(held)) else None
        if record and "static" not in words and not declarator.is_reference and is_scope_guard(record):
            self.guard("scope", syntax, self.quoted(syntax, text(syntax)))

    def _keep(
        self, declarator: Declarator, kind: Type | None, value: Value, words: set[str], at: Syntax
    ) -> None:
        if declarator.name and declarator.name.type == "structured_binding_declarator":
            self._bind_names(declarator, self.release(value, at).type, at)
            return
        initial: Term | None = value.term
        is_hidden = "volatile" in words or text(declarator.name) in self.context.file.unparsed_writes
        if not is_followed(kind) or declarator.is_array or is_hidden:
            initial = UNKNOWN
        elif not (
            declarator.value or declarator.function or "static" in words or family(kind) in _SELF_INITIALISING
        ):
            initial = None
        fixed = bool(words & {"const", "constexpr"}) and not declarator.pointers
        self.hold(self.declare(text(declarator.name), kind, initial, fixed), value, at)


_SELF_INITIALISING = frozenset({"string", "container", "optional", "handle"})


def _is_auto(declaration: Syntax) -> bool:
    kind = field(declaration, "type")
    return bool(kind and kind.type in ("placeholder_type_specifier", "decltype"))


_HANDLERS: dict[str, Callable[[Any, Syntax], bool]] = {
    "compound_statement": Statements._block,
    "declaration": Statements._declaration,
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
