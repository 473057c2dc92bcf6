"""The whole walk: function bodies, and the initialisers of fields and globals."""

from livepath_audit.analysis.cpp import values
from livepath_audit.analysis.cpp.bindings import Bindings
from livepath_audit.analysis.cpp.model import Data, Function, Scope, Type
from livepath_audit.analysis.cpp.names import family
from livepath_audit.analysis.cpp.objects import Argument, class_of
from livepath_audit.analysis.cpp.program import Program
from livepath_audit.analysis.facts import UNKNOWN, Const, Setting, Slot, Term
from livepath_audit.syntax.cpp.conventions import CASTS
from livepath_audit.syntax.cpp.declarators import segments, specifiers
from livepath_audit.syntax.cpp.grammar import parse_arguments
from livepath_audit.syntax.cpp.repair import BLOCK, USE, block_macro
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, part, parts, text

_RUNS_CODE = ("call_expression", "new_expression")


class Body(Bindings):
    def function(self, function: Function) -> None:
        self.body, self.result, self.returns = function.syntax, function.result, function.returns
        self.returns_reference = function.declarator.is_reference and "const" not in specifiers(
            function.syntax
        )
        self.locals[0].update((each.name, each) for each in function.parameters)
        for parameter in function.parameters:
            self.use(parameter.type, function.syntax)
        if function.name.startswith(BLOCK):
            self._enter_block(function)
        if (record := function.record) and function in record.constructors:
            self.members_of(
                record,
                parts(
                    part(function.syntax, "field_initializer_list")
                    or part(function.body, "field_initializer_list")
                ),
                function.syntax,
            )
        self.statement(function.body)

    def _enter_block(self, function: Function) -> None:
        """The body of `TEST_F(Fixture, name)` is a method of the fixture."""
        for name in block_macro(function.name)[1]:
            if record := class_of(self.names.named_type(name.split("::"), self.context)):
                self.construct(Type(name, record), [], function.syntax)
                self.context = self.context._replace(scope=record)

    def defaults(self, function: Function) -> None:
        for parameter, variable in zip(function.signature, function.parameters, strict=True):
            if parameter.default and parameter.omitted:
                walk = Body(self.program, parameter.default.context, parameter.omitted)
                value = walk.release(
                    walk.initial(variable.type, parameter.default.item, parameter.default.item),
                    parameter.default.item,
                )
                self.graph.store(variable, value.term, parameter.omitted, is_default=True)
                if isinstance(variable.term, Slot):
                    variable.term.default = value.term

    def members_of(self, record: Scope, initialisers: list[Syntax], at: Syntax) -> None:
        """Make the bases and fields of an object, as a constructor does before its body."""
        done: set[Scope | Data] = set()
        for each in initialisers:
            if each.type != "field_initializer" or not parts(each):
                self.mention(each)
                continue
            name, given = parts(each)[0], parts(each)[-1]
            fields = [data for data in record.fields if data.variable.name == record.qualify(text(name))]
            if fields:
                done.update(fields)
                if fields[0].declarator.is_reference:
                    for operand in parts(given):
                        self.escape(self.value(operand))
                else:
                    self.assign(fields[0].variable, self.initial(fields[0].variable.type, given, each), each)
                continue
            kind = self.names.named_type(segments(name)[0], self.context)
            self.construct(kind, self.arguments(given), each, as_base=True)
            if class_of(kind) is record:
                return
            done.update(filter(None, [class_of(kind)]))
        for base in record.base_syntax:
            kind = self.names.type_of(base.item, base.context)
            if class_of(kind) not in done:
                self.construct(kind, [], at, as_base=True)
        for data in record.fields:
            if data not in done and not data.declarator.is_reference:
                self._default_member(data, at)

    def _default_member(self, data: Data, at: Syntax) -> None:
        variable, given = data.variable, data.declarator.value
        if given is None:
            kind = variable.type and variable.type.pointer(
                -data.declarator.pointers * data.declarator.is_array
            )
            self.construct(kind, [], at)
        else:
            self.reach(self.program.initialiser(data), at)

    def field(self, data: Data) -> None:
        """Give a field its default. Constants count from the first mention of the class, made or not."""
        variable, given, record = data.variable, data.declarator.value, data.context.scope
        value = (
            self.initial(variable.type, given, data.syntax)
            if given
            else values.of(values.zero(variable.type), None)
        )
        if given:
            self.assign(variable, value, data.syntax, holds=record.kind != "union")
        constructors = [each for each in record.constructors if not _copies(each, record)]
        always_set = constructors and all(
            _initialises(each, text(data.declarator.name)) for each in constructors
        )
        if not always_set and (isinstance(value.term, Const) or not given):
            self.graph.store(variable, value.term, record.used, is_default=True)
        if given and isinstance(variable.term, Slot) and isinstance(value.term, Const):
            variable.term.default = value.term

    def global_variable(self, data: Data) -> None:
        """A constant initialiser runs no code. Anything else runs before `main`, used or not."""
        variable, given, module = data.variable, data.declarator.value, data.context.file.module
        record = class_of(
            variable.type and variable.type.pointer(-data.declarator.pointers * data.declarator.is_array)
        )
        has_code = record and any(each.constructors or each.destructors for each in record.lineage())
        runs = has_code or (given and _runs_code(given)) or (variable.type and variable.type.name == "?")
        if (runs and "constexpr" not in specifiers(data.syntax)) or variable.name.endswith(USE):
            self.node = self.place = module
        if given and given.type == "parameter_list":
            if (arguments := parse_arguments(text(given))) is None:
                self.mention(given)
                return
            self.first_row, given = given.start_point[0], arguments
        at = given or data.syntax
        if record and data.declarator.is_array:
            self.construct(Type(record.short_name, record), [], at)
        if given and text(field(data.syntax, "type")) == "auto":
            value = self.expression(given)
            variable.type = variable.type or value.type
        else:
            value = self.initial(variable.type, given, at)
        if (name := variable.name.rpartition("::")[2]).startswith("FLAGS_"):
            value.term = Setting("--" + name.removeprefix("FLAGS_"), value.term)
        if given or not data.is_field:
            self.graph.store(variable, value.term if family(variable.type) else UNKNOWN, self.graph.start)
        if self.place is module and not variable.name.endswith(USE):
            self.hold(variable, value, at)
        else:
            self.release(value, at)

    def inline(self, function: Function, arguments: list[Argument]) -> Term | None:
        body = function.body
        if not self.inlinable(body):
            return None
        if len(arguments) > len(function.parameters) or any(
            descendants(body, ("lambda_expression", "goto_statement"))
        ):
            return None
        walk = Body(self.program, function.context, self.node)
        walk.inline_into(self, function)
        walk.body = function.syntax
        for index, parameter in enumerate(function.parameters):
            given = arguments[index].value if index < len(arguments) else None
            term = values.converted(given, parameter.type) if given else parameter.term
            is_name = isinstance(term, Const) and isinstance(term.value, str)
            walk.declare(parameter.name, parameter.type, term, fixed=is_name)
        walk.statement(body)
        return walk.result


def _runs_code(syntax: Syntax) -> bool:
    found = descendants(syntax, (*_RUNS_CODE, "lambda_expression"))
    return any(
        each.type in _RUNS_CODE and segments(field(each, "function") or each)[0][-1] not in CASTS
        for each in found
    )


def _copies(constructor: Function, record: Scope) -> bool:
    return len(constructor.parameters) == 1 and class_of(constructor.parameters[0].type) is record


def _initialises(constructor: Function, name: str) -> bool:
    return any(
        text(parts(each)[0]) == name for each in parts(part(constructor.syntax, "field_initializer_list"))
    )


def walk_everything(program: Program) -> None:
    """Local classes add to the lists while they are walked."""
    done = [0, 0, 0]
    while done != [len(program.data), len(program.functions), len(program.records)]:
        start, done = done, [len(program.data), len(program.functions), len(program.records)]
        for data in program.data[start[0] : done[0]]:
            if data.is_field and not data.is_static:
                Body(program, data.context, program.initialiser(data)).field(data)
            else:
                Body(program, data.context, program.graph.contents(data.variable)).global_variable(data)
        for function in program.functions[start[1] : done[1]]:
            walk = Body(program, function.context, function.node)
            walk.defaults(function)
            if function.body or "default" in function.specifiers:
                walk.function(function)
        for record in program.records[start[2] : done[2]]:
            if (
                record.is_class
                and record.context
                and not any(each.body or "default" in each.specifiers for each in record.constructors)
            ):
                Body(program, record.context._replace(scope=record), record.exists).members_of(
                    record, [], record.syntax
                )
