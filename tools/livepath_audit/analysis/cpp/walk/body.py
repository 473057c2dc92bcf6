"""Walking function bodies, and the initialisers of fields and globals."""

import weakref

from livepath_audit.analysis.cpp.model import Context, Data, Function, Scope, Type, Value
from livepath_audit.analysis.cpp.names import category, class_of
from livepath_audit.analysis.cpp.program import Program
from livepath_audit.analysis.cpp.walk import values
from livepath_audit.analysis.cpp.walk.bindings import Bindings
from livepath_audit.analysis.cpp.walk.calls import Calls
from livepath_audit.analysis.cpp.walk.expressions import Expressions
from livepath_audit.analysis.cpp.walk.library import Library
from livepath_audit.analysis.cpp.walk.local_variables import Locals
from livepath_audit.analysis.cpp.walk.objects import Objects
from livepath_audit.analysis.cpp.walk.state import Argument, Walk
from livepath_audit.analysis.cpp.walk.statements import Statements
from livepath_audit.analysis.facts import UNKNOWN, Const, Node, Setting, Slot, Term
from livepath_audit.analysis.native.flow import MOST_DEPTH
from livepath_audit.syntax.cpp.conventions import CASTS
from livepath_audit.syntax.cpp.declarators import segments, specifiers
from livepath_audit.syntax.cpp.grammar import parse_arguments
from livepath_audit.syntax.cpp.repair import BLOCK, USE, block_macro
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, part, parts, text

_RUNS_CODE = ("call_expression", "new_expression")


class Body:
    """Puts the parts of a walk together, and starts it on one function, field or global."""

    def __init__(self, program: Program, context: Context, node: Node) -> None:
        # The audit runs with the garbage collector off, so the way back must not close a reference cycle.
        self.walk = walk = Walk(program, context, node, weakref.proxy(self))
        self.objects = objects = Objects(walk)
        library = Library(walk, objects)
        calls = Calls(walk, objects, library, Bindings(walk, objects))
        self.expressions = Expressions(walk, objects, library, calls)
        self.statements = Statements(walk, objects, library, Locals(walk, objects))

    def expression(self, syntax: Syntax | None) -> Value:
        if syntax is None or not self._enter(syntax):
            return values.unknown()
        is_lambda = syntax.type == "lambda_expression"
        value = self.statements.lambda_expression(syntax) if is_lambda else self.expressions.visit(syntax)
        self.walk.depth -= 1
        return value

    def statement(self, syntax: Syntax | None) -> bool:
        if syntax is None or not self._enter(syntax):
            return False
        leaves = self.statements.visit(syntax)
        self.walk.depth -= 1
        return leaves

    def _enter(self, syntax: Syntax) -> bool:
        """Go one level down, unless the code is too deep or too broken for more than a search for names."""
        if self.walk.depth > MOST_DEPTH or syntax.is_error:
            self.walk.mention(syntax)
            return False
        for child in syntax.children if syntax.has_error else ():
            if child.is_error:
                self.walk.mention(child)
        self.walk.depth += 1
        return True

    def function(self, function: Function) -> None:
        walk = self.walk
        walk.body, walk.result, walk.returns = (function.syntax, function.result, function.returns)
        self.statements.returns_reference = function.declarator.is_reference and "const" not in specifiers(
            function.syntax
        )
        walk.locals[0].update((each.name, each) for each in function.parameters)
        for parameter in function.parameters:
            walk.use(parameter.type, function.syntax)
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
            if record := class_of(self.walk.names.named_type(name.split("::"), self.walk.context)):
                self.objects.construct(Type(name, record), [], function.syntax)
                self.walk.context = self.walk.context._replace(scope=record)

    def defaults(self, function: Function) -> None:
        for parameter, variable in zip(function.signature, function.parameters, strict=True):
            if parameter.default and parameter.omitted:
                body, given = (
                    Body(self.walk.program, parameter.default.context, parameter.omitted),
                    parameter.default.item,
                )
                value = body.walk.escape_functions(body.objects.initial(variable.type, given, given), given)
                self.walk.graph.store(variable, value.term, parameter.omitted, is_default=True)
                if isinstance(variable.term, Slot):
                    variable.term.default = value.term

    def members_of(self, record: Scope, initialisers: list[Syntax], at: Syntax) -> None:
        """Make the bases and fields of an object, as a constructor does before its body."""
        walk = self.walk
        done: set[Scope | Data] = set()
        for each in initialisers:
            if each.type != "field_initializer" or not parts(each):
                walk.mention(each)
                continue
            name, given = parts(each)[0], parts(each)[-1]
            fields = [data for data in record.fields if data.variable.name == record.qualify(text(name))]
            if fields:
                done.update(fields)
                if fields[0].declarator.is_reference:
                    for operand in parts(given):
                        walk.escape(walk.value(operand))
                else:
                    self.objects.assign(
                        fields[0].variable, self.objects.initial(fields[0].variable.type, given, each), each
                    )
                continue
            kind = walk.names.named_type(segments(name)[0], walk.context)
            self.objects.construct(kind, walk.arguments(given), each, as_base=True)
            if class_of(kind) is record:
                return
            done.update(filter(None, [class_of(kind)]))
        for base in record.base_syntax:
            kind = walk.names.type_of(base.item, base.context)
            if class_of(kind) not in done:
                self.objects.construct(kind, [], at, as_base=True)
        for data in record.fields:
            if data not in done and not data.declarator.is_reference:
                self._default_member(data, at)

    def _default_member(self, data: Data, at: Syntax) -> None:
        variable, given = data.variable, data.declarator.value
        if given is None:
            kind = variable.type and variable.type.pointer(
                -data.declarator.pointers * data.declarator.is_array
            )
            self.objects.construct(kind, [], at)
        else:
            self.walk.reach(self.walk.program.initialiser(data), at)

    def field(self, data: Data) -> None:
        """Give a field its default. Constants count from the first mention of the class, made or not."""
        variable, given, record = data.variable, data.declarator.value, data.context.scope
        value = (
            self.objects.initial(variable.type, given, data.syntax)
            if given
            else values.of(values.zero(variable.type), None)
        )
        if given:
            self.objects.assign(variable, value, data.syntax, holds=record.kind != "union")
        constructors = [each for each in record.constructors if not _copies(each, record)]
        always_set = constructors and all(
            _initialises(each, text(data.declarator.name)) for each in constructors
        )
        if not always_set and (isinstance(value.term, Const) or not given):
            self.walk.graph.store(variable, value.term, record.used, is_default=True)
        if given and isinstance(variable.term, Slot) and isinstance(value.term, Const):
            variable.term.default = value.term

    def global_variable(self, data: Data) -> None:
        """A constant initialiser runs no code. Anything else runs before `main`, used or not."""
        walk = self.walk
        variable, given, module = data.variable, data.declarator.value, data.context.file.module
        record = class_of(
            variable.type and variable.type.pointer(-data.declarator.pointers * data.declarator.is_array)
        )
        has_code = record and any(each.constructors or each.destructors for each in record.with_bases())
        runs = has_code or (given and _runs_code(given)) or (variable.type and variable.type.name == "?")
        if (runs and "constexpr" not in specifiers(data.syntax)) or variable.name.endswith(USE):
            walk.node = walk.place = module
        if given and given.type == "parameter_list":
            if (arguments := parse_arguments(text(given))) is None:
                walk.mention(given)
                return
            walk.first_row, given = given.start_point[0], arguments
        at = given or data.syntax
        if record and data.declarator.is_array:
            self.objects.construct(Type(record.short_name, record), [], at)
        if given and text(field(data.syntax, "type")) == "auto":
            value = self.expression(given)
            variable.type = variable.type or value.type
        else:
            value = self.objects.initial(variable.type, given, at)
        if (name := variable.name.rpartition("::")[2]).startswith("FLAGS_"):
            value.term = Setting("--" + name.removeprefix("FLAGS_"), value.term)
        if given or not data.is_field:
            walk.graph.store(variable, value.term if category(variable.type) else UNKNOWN, walk.graph.start)
        if walk.place is module and not variable.name.endswith(USE):
            walk.store_functions(variable, value, at)
        else:
            walk.escape_functions(value, at)

    def inline(self, function: Function, arguments: list[Argument]) -> Term | None:
        body = function.body
        if not self.walk.inlinable(body):
            return None
        if len(arguments) > len(function.parameters) or any(
            descendants(body, ("lambda_expression", "goto_statement"))
        ):
            return None
        inner = Body(self.walk.program, function.context, self.walk.node)
        inner.walk.inline_into(self.walk, function)
        inner.walk.body = function.syntax
        for index, parameter in enumerate(function.parameters):
            given = arguments[index].value if index < len(arguments) else None
            term = values.converted(given, parameter.type) if given else parameter.term
            is_name = isinstance(term, Const) and isinstance(term.value, str)
            inner.walk.declare(parameter.name, parameter.type, term, fixed=is_name)
        inner.statement(body)
        return inner.walk.result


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


def walk_bodies(program: Program) -> None:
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
            body = Body(program, function.context, function.node)
            body.defaults(function)
            if function.body or "default" in function.specifiers:
                body.function(function)
        for record in program.records[start[2] : done[2]]:
            if (
                record.is_class
                and record.context
                and not any(each.body or "default" in each.specifiers for each in record.constructors)
            ):
                Body(program, record.context._replace(scope=record), record.exists).members_of(
                    record, [], record.syntax
                )
