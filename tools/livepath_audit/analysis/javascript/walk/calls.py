"""Calls, `new` and JSX elements, and the guards among them."""

import re
from functools import partial

from livepath_audit.analysis.facts import UNKNOWN, Const, Guard, GuardKind, Place, Setting, Term
from livepath_audit.analysis.javascript.flow.constants import constant_of
from livepath_audit.analysis.javascript.flow.settings import DECLARING
from livepath_audit.analysis.javascript.flow.values import (
    ANYTHING,
    NOTHING,
    SOME_PRIMITIVE,
    UNDEFINED,
    At,
    Call,
    Function,
    Level,
    Obj,
    Ref,
    Value,
    fixed,
    primitive,
    vague,
)
from livepath_audit.analysis.javascript.walk.assignments import Assignments
from livepath_audit.analysis.javascript.walk.paths import MAKES_A_PATH
from livepath_audit.analysis.javascript.walk.state import is_nullish
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.environment import VARIABLE_NAME
from livepath_audit.syntax.javascript import guards
from livepath_audit.syntax.javascript.grammar import INLINE_FUNCTIONS, arguments_of, unwrapped
from livepath_audit.syntax.javascript.names import naming
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, one_line, part, parts, text

_STRING_METHODS = {"toLowerCase": "lower", "toUpperCase": "upper", "trim": "strip"}
_LOADS_A_FOLDER = re.compile(
    r"(?i)autoload|(?:load|require|import|scan)-?(?:all|dir|folder|models|modules|routes)"
)
_INTEROP = re.compile(r"_interopRequire(?:Default|Wildcard)|__import(?:Default|Star)")
_MOCKS = re.compile(r"(?:jest|vi|mock)\.(?:\w*[mM]ock\w*|module)")
_READS_ENVIRONMENT = re.compile(r"\benv\s*\[")


def _among(callee: Syntax, call: Call) -> Term | None:
    """The term of `["1", "true"].includes(value)`."""
    listed = unwrapped(field(callee, "object")) if call.name == "includes" else None
    if listed is None or listed.type != "array":
        return None
    choices = [each.value for each in map(constant_of, parts(listed)) if isinstance(each, Const)]
    is_known = len(choices) == len(parts(listed))
    return terms.apply("in", call.argument(0).term, Const(tuple(choices))) if is_known else None


class Calls(Assignments):
    def on_call_expression(self, syntax: Syntax) -> Value:
        callee, at = unwrapped(field(syntax, "function") or field(syntax, "constructor")), self.at(syntax)
        if callee is None:
            return ANYTHING
        written, given = text(callee)[-200:], arguments_of(syntax)
        if written in ("require", "define", "requirejs") and (
            listed := part(field(syntax, "arguments"), "array")
        ):
            self.load_by_name(listed)
        elif written in ("require", "import") or written.endswith((".requireActual", ".importActual")):
            for each in given:
                self.value(each) if each.type != "string" else None
            return vague(self.imported(given[0] if given else None, at))
        if self.file.is_test and self._is_test_framework(written, given):
            return ANYTHING
        member = field(callee, "property")
        name = text(member) if member else written if callee.type == "identifier" else ""
        if name in DECLARING and not self.file.is_test:
            self.program.settings.declare(name, syntax, at)
        if name in MAKES_A_PATH or (name == "eval" and not member):
            self._note_names(name, syntax)
        elif given and (name == "fork" or (_LOADS_A_FOLDER.search(name) and given[0].type == "string")):
            self.note_path(given[0], may_be_folder=True)
        source = self._callee(callee)
        is_optional = (
            b"?." in (syntax.text or b"")[: callee.end_byte - syntax.start_byte + 2][-len(name) - 4 :]
        )
        with self.only_if(terms.negate(is_nullish(source.term)) if is_optional else UNKNOWN, syntax):
            call = self._new_call(syntax, name, member or syntax)
            self._note_guards(syntax, written, call)
            result = self._apply(callee, source, call)
        if _INTEROP.fullmatch(name):
            return self._as_es_module(call.argument(0), at)
        term = _among(callee, call) or self._known_result(written, name, source, call)
        if term is None and "?." in written + text(syntax)[len(written) : len(written) + 2]:
            term = terms.either([result.term, UNDEFINED])
        return result if term is None else Value(result.cell, term)

    def _as_es_module(self, module: Value, at: At) -> Value:
        """A compiler's helper is given every import of a file, so following its result would mix them up."""
        wrapper = self.program.new_object("module", at)
        self.program.define(wrapper, "default", module, at)
        return self.program.union([module, fixed(wrapper)], UNKNOWN)

    def _callee(self, callee: Syntax) -> Value:
        """The function, or for a method its receiver."""
        source = field(callee, "object") if callee.type == "member_expression" else callee
        if source is None or source.type != "super":
            return self.operand(source)
        bases = self.home[0].bases if self.home else None
        is_of_class = source == callee or (self.home and self.home[1])
        return (
            ANYTHING
            if not bases
            else bases
            if is_of_class
            else self.program.load(bases, "prototype", self.at(callee))
        )

    def on_super(self, syntax: Syntax) -> Value:
        bases = self.home[0].bases if self.home else None
        return self.program.load(bases, "prototype", self.at(syntax)) if bases else ANYTHING

    def _new_call(self, syntax: Syntax, name: str, at: Syntax) -> Call:
        listed = field(syntax, "arguments")
        if listed and listed.type == "template_string":
            inner = [first_part(each) for each in parts(listed) if each.type == "template_substitution"]
            return Call(self.at(at), name, [SOME_PRIMITIVE, *map(self.value, inner)], self.program.variable())
        given = parts(listed)
        values = list(map(self.value, given))
        plain = next((n for n, each in enumerate(given) if each.type == "spread_element"), len(given))
        more = self.program.union(values[plain:], UNKNOWN) if values[plain:] else None
        return Call(
            self.at(at), name, values[:plain], self.program.variable(), more, syntax.type == "new_expression"
        )

    def _apply(self, callee: Syntax, source: Value, call: Call) -> Value:
        program = self.program
        if callee.type == "super":
            program.watch(source, partial(program.run_constructor, call))
            return NOTHING
        holder = field(callee, "object")
        if callee.type == "subscript_expression" and holder and holder.type in ("identifier", "this"):
            program.watch(source, partial(self._give_this, self.operand(holder)))
        if callee.type != "member_expression":
            return program.call(source, call)
        if holder and holder.type == "super":  # The base's method may build a subclass with `new this()`.
            program.watch(program.load(source, call.name, call.at), partial(self._give_this, self.this))
        if call.is_new:
            return program.call(program.load(source, call.name, call.at), call)
        if call.name in ("then", "catch", "finally"):
            return self._continue(source, call)
        return program.call_method(source, call)

    def _give_this(self, receiver: Value, ref: Ref) -> None:
        if isinstance(ref.thing, Function) and not ref.thing.this.cell.is_fixed:
            self.program.watch(receiver, ref.thing.this.cell)

    def _continue(self, promise: Value, call: Call) -> Value:
        """A promise is treated as the value that it will have."""
        program, is_then = self.program, call.name == "then"
        results = [
            program.call_back(each, [promise if is_then and not position else ANYTHING], call.at)
            for position, each in enumerate(call.given)
        ]

        def call_own_method(ref: Ref) -> None:
            if isinstance(ref.thing, Obj) and ref.thing.kind in ("plain", "instance"):
                program.watch(program.field(ref.thing, call.name), partial(program.invoke, call, ref))

        program.watch(promise, call_own_method)
        passed = [] if is_then and call.argument(0).cell is not NOTHING.cell else [promise]
        return program.union([SOME_PRIMITIVE, call.result, *results, *passed], UNKNOWN)

    def _is_test_framework(self, callee: str, given: list[Syntax]) -> bool:
        """A test is a root of its own, and naming a module in order to mock it does not run it."""
        tests = [
            each for each in given[1:] if each.type in INLINE_FUNCTIONS and (n := naming(each)) and n.is_test
        ]
        if not (tests or _MOCKS.fullmatch(callee)):
            return False
        for each in (each for each in given if each.type != "string"):
            value = self.value(each)
            if each in tests:
                self.program.add_test(value)
            else:
                self.program.escape(value, self.at(each), Level.KEPT)
        return True

    def _note_names(self, name: str, call: Syntax) -> None:
        if name == "eval":
            self.give_up(call)
            return
        code = text(call)[:500]
        is_located = name not in ("join", "resolve", "URL") or re.search(
            r"require\.resolve|dirname|import\.meta|cwd\(|(?i:root|dir)", code
        )
        for each in (
            parts(first) if (first := first_part(field(call, "arguments"))) and first.type == "array" else ()
        ):
            self.note_path(each, may_be_folder=name not in ("join", "resolve"))
        self.note_path(call, may_be_folder=bool(is_located))

    def _known_result(self, callee: str, name: str, source: Value, call: Call) -> Term | None:
        """The term of a conversion, of a search among the arguments, or of a helper that reads a variable."""
        first = call.argument(0).term
        if (
            callee in ("Boolean", "Number", "parseInt", "parseFloat", "Number.parseInt")
            and name not in self.scope
        ):
            # Without a value these give NaN, which is false as zero is.
            number = terms.choose(first, terms.apply("float", first), terms.ZERO)
            return (
                terms.truth(first)
                if name == "Boolean"
                else number
                if name == "Number"
                else terms.choose(first, UNKNOWN, terms.ZERO)
            )
        if name in _STRING_METHODS and "." in callee:
            return terms.choose(source.term, terms.apply(_STRING_METHODS[name], source.term), source.term)
        if (
            name in ("includes", "has", "indexOf")
            and (flag := terms.flag_spelt(first))
            and re.search(r"(?i)arg|flag", callee)
        ):
            return Setting(flag, Const(-1)) if name == "indexOf" else terms.given(flag)
        if callee == "Symbol":
            return Const(f"Symbol({self.file.path}:{call.at.line}:{getattr(first, 'value', '')})")
        is_of_nest = re.search(r"(?i)(?:conf|cfg)\w*\.get$", callee) and "ConfigService" in self.file.code
        if is_of_nest and isinstance(first, Const) and VARIABLE_NAME.fullmatch(str(first.value)):
            return self.program.settings.checked_variable(str(first.value), call.argument(1).term)
        helper = source.cell.refs[0].thing if source.cell.is_fixed and source.cell.refs else None
        if (
            isinstance(first, Const)
            and VARIABLE_NAME.fullmatch(str(first.value))
            and isinstance(helper, Function)
        ):
            code = text(helper.syntax)
            if _READS_ENVIRONMENT.search(code) and not re.search(r"\bthrow\b|\.exit\(", code):
                return self.program.settings.variable(str(first.value), call.argument(1).term)
        return None

    def _note_guards(self, syntax: Syntax, callee: str, call: Call) -> None:
        if not self.lists_guards:
            return
        if (
            guards.ASSERTS.fullmatch(callee)
            and syntax.parent
            and syntax.parent.type == "expression_statement"
        ):
            self.guard("refusal", syntax, text(syntax))
        elif self.graph.project.config.guards and self.graph.is_guard_call(callee.replace("?.", ".")):
            self.guard("call", syntax, text(syntax))
        else:
            call.on_function = partial(self._note_callee, syntax, self.place)

    def _note_callee(self, call: Syntax, place: Place, function: Function) -> None:
        kind: GuardKind
        if self.graph.project.config.guards and self.graph.is_guard_call(function.node.name):
            kind = "call"
        elif function.scopes is not None and function.scopes < len(arguments_of(call)):
            kind = "scope"
        else:
            return
        code = one_line(text(call) if kind == "call" else f"{text(field(call, 'function'))}(...)")
        self.graph.facts.guards.append(Guard(kind, place, self.line(call), self.line(call, True), code))

    def on_jsx_element(self, syntax: Syntax) -> Value:
        program, tag, at = self.program, field(syntax, "open_tag") or syntax, self.at(syntax)
        name, props = field(tag, "name"), self.program.new_object("props", at)
        for each in tag.children_by_field_name("attribute"):
            key, *given = parts(each) or [each]
            if key.type == "spread_element":
                source = self.value(first_part(key))
                program.watch(source, partial(program.inherit, props, at=at, is_hidden=False))
            else:
                program.define(
                    props, text(key), self.value(given[0]) if given else primitive(terms.TRUE), self.at(each)
                )
        for child in parts(syntax)[1:-1] if tag != syntax else ():
            if not child.type.startswith(("jsx_text", "html_")):
                program.assign(program.field(props, "children"), vague(self.value(child)), at)
        call = Call(at, "", [fixed(props), ANYTHING], program.variable(), is_element=True)
        is_component = name is not None and not re.fullmatch(r"[a-z][\w:-]*", text(name))
        program.call(self.operand(name) if is_component else ANYTHING, call)
        return ANYTHING

    def on_jsx_expression(self, syntax: Syntax) -> Value:
        return self.value(first_part(syntax))
