"""Functions, classes and object literals."""

import re
from abc import abstractmethod
from functools import partial

from livepath_audit.analysis.facts import UNKNOWN, Const, Node, Slot, Stage
from livepath_audit.analysis.javascript.flow.calls import PROTOCOL
from livepath_audit.analysis.javascript.flow.constants import constant_of
from livepath_audit.analysis.javascript.flow.escapes import CALLED_BY_OUTSIDE
from livepath_audit.analysis.javascript.flow.schemas import default_in
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    ANYTHING,
    NOTHING,
    At,
    Call,
    Cell,
    Function,
    Level,
    Obj,
    Outside,
    Ref,
    Value,
    fixed,
)
from livepath_audit.analysis.javascript.models import Model
from livepath_audit.analysis.javascript.walk.calls import Calls
from livepath_audit.analysis.javascript.walk.state import Scope
from livepath_audit.syntax.javascript import guards
from livepath_audit.syntax.javascript.grammar import (
    FIELDS,
    INLINE_FUNCTIONS,
    decorators_of,
    parameter_name,
    parameters_of,
    unwrapped,
)
from livepath_audit.syntax.javascript.names import member_key, naming, scope_of
from livepath_audit.syntax.javascript.results import returned_parameters
from livepath_audit.syntax.native.file import LAMBDA
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, part, parts, statements, text

_DECORATED = "a decorator may call it"


class Definitions(Calls):
    @abstractmethod
    def walk_function(
        self, function: Function, scope: Scope, this: Value, home: tuple[Function, bool] | None
    ) -> None:
        """Walk a body, in a walk of its own."""

    def new_function(
        self, syntax: Syntax, this: Value | None = None, home: tuple[Function, bool] | None = None
    ) -> Function:
        """`this` and `home` are given for a member of a class. The body waits until something calls it."""
        program, found, file = self.program, naming(syntax), self.file
        name = f"{file.node.name}.{scope_of(syntax)}{found.name if found else LAMBDA}"
        line, is_class = self.line(found.at if found else syntax), "class" in syntax.type
        is_symbol = found and file.is_listed and not is_class
        node = Node(
            name,
            file.path,
            line,
            self.line(syntax, True),
            file.node.language,
            "function" if is_symbol else "lambda",
        )
        inner = self.this if syntax.type == "arrow_function" else this or program.variable()
        if syntax.type == "arrow_function":  # It keeps the `this` around it, whatever it is called on.
            this, home = NOTHING, self.home
        function = Function(
            "function",
            name,
            file.path,
            line,
            node=node,
            syntax=syntax,
            this=this or inner,
            result=program.variable(),
            is_member=this is not None,
        )
        function.walk = partial(self.walk_function, function, self.scope, inner, home)
        file.functions.append(function)
        if not is_class:
            self._add_parameters(function)
        return function

    def _add_parameters(self, function: Function) -> None:
        syntax, at = function.syntax, At(function.node, function.line)
        for position, each in enumerate(parameters_of(syntax)):
            if (field(each, "pattern") or each).type == "rest_pattern":
                function.rests.append((position, self.program.new_object("array", at)))
                continue
            slot = Slot(
                f"{function.name}.{parameter_name(each)}", "parameter", function.path, self.line(each)
            )
            written = field(each, "value") or field(each, "right")
            default = constant_of(written) if written or each.type == "optional_parameter" else UNKNOWN
            if isinstance(default, Const) and function.node.kind == "function" and self.lists_guards:
                slot.default, slot.function = default, function.node
                self.program.wanted.append(slot)
            function.parameters.append(Value(Cell(), slot))
        code, steps = syntax.text or b"", statements(field(syntax, "body"))
        if syntax.type != "arrow_function" and re.search(rb"\barguments\b", code):
            function.rests.append((0, self.program.new_object("array", at)))
        only = (
            unwrapped(first_part(steps[0]) if steps[0].type == "return_statement" else steps[0])
            if steps
            else None
        )
        function.only_wraps = len(steps) == 1 and only is not None and only.type in INLINE_FUNCTIONS
        function.returned = returned_parameters(syntax)
        function.scopes = guards.scoped_parameter(syntax) if b"finally" in code else None

    def on_arrow_function(self, syntax: Syntax) -> Value:
        return fixed(self.new_function(syntax), self.place)

    def on_object(self, syntax: Syntax) -> Value:
        program, at = self.program, self.at(syntax)
        obj, members = program.new_object("plain", at), parts(syntax)
        whole, hiding, sources = fixed(obj, self.place), set[str](), []
        for each in members:
            if each.type == "spread_element":
                sources.append(self.value(first_part(each)))
                hiding.clear()
                continue
            name = self._member_name(each)
            value = (
                self.on_arrow_function(each)
                if each.type == "method_definition"
                else self.value(field(each, "value") or each)
            )
            program.define(obj, name, value, self.at(each))
            hiding.add(name)
            if each.type == "pair" and self.graph.stage is Stage.PRODUCTION:
                self._note_setting(obj, name, field(each, "value") or each)
            for ref in (
                value.cell.refs
                if each.type != "shorthand_property_identifier" and value.cell.is_fixed
                else ()
            ):
                if isinstance(ref.thing, Function) and not ref.thing.is_member:
                    program.add(ref.thing.this.cell, whole.cell.refs[0])
            if name in PROTOCOL or name.startswith(("get ", "Symbol.")):
                program.escape(value, at, Level.KEPT, CALLED_BY_OUTSIDE)
        obj.hiding = hiding - {ANY_KEY}
        for source in sources:
            program.watch(source, partial(program.inherit, obj, at=at))
        return whole

    def _note_setting(self, obj: Obj, name: str, value: Syntax) -> None:
        if name.isupper() and (default := default_in(value)) is not None:
            self.program.settings.declare_variable(name, default)
        if value.end_byte - value.start_byte < 300 and b".env" in (value.text or b""):
            self.program.from_environment.append((obj, name, value, self.at(value)))

    def _member_name(self, member: Syntax) -> str:
        """A getter is kept as `get name`, and a setter as `set name`."""
        key = member_key(member) or member
        name = self.property_name(key)
        accessor = next(
            (each.type for each in member.children if each.type in ("get", "set") and each != key), ""
        )
        return f"{accessor} {name}" if accessor and name != ANY_KEY else name

    def on_class(self, syntax: Syntax) -> Value:
        program, at, outer = self.program, self.at(syntax), (self.scope, self.this, self.home)
        self.scope = self.scope.new_child()
        own, heritage = self.new_function(syntax), part(syntax, "class_heritage")
        whole = fixed(own, self.place)
        if name := field(syntax, "name"):
            self.bind(text(name)).value = whole
        clause = part(heritage, "extends_clause")
        base = (
            field(clause, "value")
            if clause
            else None
            if part(heritage, "implements_clause")
            else first_part(heritage)
        )
        own.bases = self.operand(base) if base else NOTHING
        prototype = program.field(own, "prototype").cell.refs[0].thing
        assert isinstance(prototype, Obj)
        statics = program.variable()
        program.assign(statics, whole, at)
        self.this, self.home = statics, (own, True)
        members = [each for each in parts(field(syntax, "body")) if each.type != "decorator"]
        for each in sorted(members, key=lambda each: each.type != "method_definition"):
            self._add_member(each, own, prototype, statics)
        self.scope, self.this, self.home = outer
        program.watch(own.bases, partial(program.inherit, own, at=at))
        program.watch(program.load(own.bases, "prototype", at), partial(program.inherit, prototype, at=at))
        self._decorate_class(syntax, own, whole)
        return whole

    def _add_member(self, member: Syntax, own: Function, prototype: Obj, statics: Value) -> None:
        program, at, is_static = self.program, self.at(member), bool(part(member, "static"))
        if member.type == "class_static_block" and (body := field(member, "body")):
            self.statement(body)
        elif member.type in FIELDS:
            name = self._member_name(member)
            if is_static:
                program.define(own, name, self.value(field(member, "value")), at)
            self._decorate_member(member, own, None if is_static else name)
        elif member.type == "method_definition":
            name = self._member_name(member)
            method = self.new_function(member, statics if is_static else own.this, (own, is_static))
            method.is_private = text(part(member, "accessibility_modifier")) == "private"
            if name == "constructor":
                own.constructor, own.injected = method, list(map(self._declared_class, parameters_of(member)))
            else:
                program.define(own if is_static else prototype, name, fixed(method), at)
            if name == ANY_KEY or (name.startswith("Symbol.") and name not in PROTOCOL):
                program.escape(fixed(method), at, Level.KEPT, CALLED_BY_OUTSIDE)
            self._decorate_member(member, own, None if is_static or name == "constructor" else name)
        elif member.is_error:
            self.give_up(member)

    def _declared_class(self, parameter: Syntax) -> Value | None:
        """The class that a container would pass, unless a decorator or a provider says otherwise."""
        name = text(first_part(field(parameter, "type"))).partition("<")[0]
        is_plain = name in self.scope and name not in self.program.replaced and not decorators_of(parameter)
        return self.named(name) if is_plain else None

    def _decorators(self, decorated: Syntax) -> list[tuple[Syntax, Model | None]]:
        """Each decorator's expression, with the model of the package that it comes from."""
        found = []
        for expression in filter(None, map(first_part, decorators_of(decorated))):
            name = text(field(expression, "function") or expression).partition(".")[0]
            cell = self.named(name).cell
            source = cell.refs[0].thing if cell.is_fixed and cell.refs else None
            found.append((expression, source.model if isinstance(source, Outside) else None))
        return found

    def _decorate_member(self, member: Syntax, own: Function, name: str | None) -> None:
        """A decorated method is called, and a decorated field written, once the class has instances."""
        program, at = self.program, self.at(member)
        decorators = self._decorators(member)
        for expression, _ in [*decorators, *(e for p in parameters_of(member) for e in self._decorators(p))]:
            self._apply_decorator(expression, [ANYTHING])
        if not decorators:
            return
        doubt = "" if any(model for _, model in decorators) else _DECORATED

        def use(instance: Ref) -> None:
            assert isinstance(instance.thing, Obj) and instance.need
            program.escape_ref(At(instance.need, at.line), Level.KEPT, "", instance)
            program.call_hooks(instance.thing, [name] if name else [], instance.need, doubt)
            if name and member.type in FIELDS:
                program.assign(program.field(instance.thing, name), ANYTHING, at)

        own.on_instance.append(use)
        if name is None:
            program.escape(program.field(own, self._member_name(member)), at, Level.KEPT, _DECORATED)
        # A framework may build the class that a parameter is declared to have, as for a request's body.
        for each in parameters_of(member):
            if (declared := text(first_part(field(each, "type")))) in self.scope and decorators_of(each):
                program.escape(self.named(declared), at, Level.KEPT, _DECORATED)

    def _apply_decorator(self, expression: Syntax, given: list[Value]) -> None:
        call = Call(self.at(expression), "", given, self.program.variable(), more=ANYTHING)
        self.program.escape(self.program.call(self.value(expression), call), call.at, Level.GIVEN, _DECORATED)

    def _decorate_class(self, syntax: Syntax, own: Function, whole: Value) -> None:
        """A modelled decorator only describes the class. What it is given counts once the class is used."""
        program = self.program
        for expression, model in self._decorators(syntax):
            if not (model and model.manages):
                self._apply_decorator(expression, [whole])
                continue
            own.model, used = own.model or model, program.junction(own)
            with self.inside(used):
                self.value(expression)
            own.on_instance.append(partial(self._manage, model, used))
            if model.hooks is None:  # It builds instances of its own, as an ORM does from rows.
                program.escape(whole, self.at(expression), Level.KEPT)
        for name in parts(part(part(syntax, "class_heritage"), "implements_clause")):
            source = self.named(re.split(r"[.<]", text(name))[0]).cell.refs[:1]
            if (
                source
                and isinstance(outside := source[0].thing, Outside)
                and not (outside.model and outside.model.hooks)
            ):
                own.model = None  # The framework may call whatever an interface from elsewhere declares.

    def _manage(self, model: Model, used: Node, instance: Ref) -> None:
        assert isinstance(instance.thing, Obj) and instance.need
        self.program.edge(At(instance.need, instance.thing.line), used, "")
        self.program.call_hooks(instance.thing, model.hooks or [], instance.need, "")

    def initialise_fields(self, own: Function) -> None:
        """The body of a class: what runs before the constructor of each instance."""
        for member in parts(field(own.syntax, "body")):
            if member.type in FIELDS and not part(member, "static") and (value := field(member, "value")):
                self.program.put(
                    self.this, self._member_name(member), self.value(value), self.at(member), True
                )
