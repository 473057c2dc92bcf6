"""Walking function bodies, and the initialisers of fields and globals."""

from livepath_audit.analysis.cpp.model import Context, Data, Function, Scope, Type
from livepath_audit.analysis.cpp.names import category, class_of
from livepath_audit.analysis.cpp.program import Program, is_copy_or_move
from livepath_audit.analysis.cpp.walk import expressions, objects, statements, values
from livepath_audit.analysis.cpp.walk.state import Argument, Visitors, Walk
from livepath_audit.analysis.facts import UNKNOWN, Const, Node, Setting, Slot, Term
from livepath_audit.syntax.cpp.conventions import CASTS
from livepath_audit.syntax.cpp.declarators import segments, specifiers
from livepath_audit.syntax.cpp.grammar import parse_arguments
from livepath_audit.syntax.cpp.repair import BLOCK, USE, block_macro
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, part, parts, text

_INITIALISERS = "field_initializer_list"
_RUNS_CODE = ("call_expression", "new_expression")


def new_walk(program: Program, context: Context, node: Node) -> Walk:
    return Walk(program, context, node, Visitors(expressions.visit, statements.visit, _inline))


def _function(walk: Walk, function: Function) -> None:
    walk.begin(function)
    walk.returns_reference = function.declarator.is_reference and "const" not in specifiers(function.syntax)
    walk.locals[0].update((each.name, each) for each in function.parameters)
    for parameter in function.parameters:
        walk.use(parameter.type, function.syntax)
    if function.name.startswith(BLOCK):
        _enter_block(walk, function)
    if function.record and function.is_constructor:
        listed = part(function.syntax, _INITIALISERS) or part(function.body, _INITIALISERS)
        _members_of(walk, function.record, parts(listed), function.syntax)
    walk.statement(function.body)


def _enter_block(walk: Walk, function: Function) -> None:
    """The body of `TEST_F(Fixture, name)` is a method of the fixture."""
    for name in block_macro(function.name)[1]:
        if record := class_of(walk.names.named_type(name.split("::"), walk.context)):
            objects.construct(walk, Type(name, record), [], function.syntax)
            walk.context = walk.context._replace(scope=record)


def _defaults(walk: Walk, function: Function) -> None:
    for parameter, variable in zip(function.signature, function.parameters, strict=True):
        if parameter.default and parameter.omitted:
            given = parameter.default.item
            inner = new_walk(walk.program, parameter.default.context, parameter.omitted)
            value = inner.escape_functions(objects.initial(inner, variable.type, given, given), given)
            walk.graph.store(variable, value.term, parameter.omitted, is_default=True)
            if isinstance(variable.term, Slot):
                variable.term.default = value.term


def _members_of(walk: Walk, record: Scope, initialisers: list[Syntax], at: Syntax) -> None:
    """Make the bases and fields of an object, as a constructor does before its body."""
    done: set[Scope | Data] = set()
    for each in initialisers:
        if each.type != "field_initializer" or not parts(each):
            walk.give_up(each)
            continue
        name, given = parts(each)[0], parts(each)[-1]
        fields = [data for data in record.fields if data.variable.name == record.qualify(text(name))]
        if fields:
            done.update(fields)
            if fields[0].declarator.is_reference:
                for operand in parts(given):
                    walk.escape(walk.value(operand))
            else:
                objects.assign(
                    walk,
                    fields[0].variable,
                    objects.initial(walk, fields[0].variable.type, given, each),
                    each,
                )
            continue
        kind = walk.names.named_type(segments(name)[0], walk.context)
        objects.construct(walk, kind, walk.arguments(given), each, as_base=True)
        if class_of(kind) is record:
            return
        done.update(filter(None, [class_of(kind)]))
    for base in record.base_syntax:
        kind = walk.names.type_of(base.item, base.context)
        if class_of(kind) not in done:
            objects.construct(walk, kind, [], at, as_base=True)
    for data in record.fields:
        if data not in done and not data.declarator.is_reference:
            _default_member(walk, data, at)


def _default_member(walk: Walk, data: Data, at: Syntax) -> None:
    if data.declarator.value:
        walk.reach(walk.program.initialiser(data), at)
    else:
        objects.construct(walk, _without_arrays(data), [], at)


def _field(walk: Walk, data: Data) -> None:
    """Give a field its default. Constants count from the first mention of the class, made or not."""
    variable, given, record = data.variable, data.declarator.value, data.context.scope
    value = values.of(values.zero(variable.type), None)
    if given:
        value = objects.initial(walk, variable.type, given, data.syntax)
        objects.assign(walk, variable, value, data.syntax, holds=record.kind != "union")
    constructors = [each for each in record.constructors if not is_copy_or_move(each)]
    always_set = constructors and all(_initialises(each, text(data.declarator.name)) for each in constructors)
    if not always_set and (isinstance(value.term, Const) or not given):
        walk.graph.store(variable, value.term, record.used, is_default=True)
    if given and isinstance(variable.term, Slot) and isinstance(value.term, Const):
        variable.term.default = value.term


def _global_variable(walk: Walk, data: Data) -> None:
    """A constant initialiser runs no code. Anything else runs before `main`, used or not."""
    variable, given, module = data.variable, data.declarator.value, data.context.file.module
    record = class_of(_without_arrays(data))
    has_code = record and any(each.constructors or each.destructors for each in record.with_bases())
    runs = has_code or (given and _runs_code(given)) or (variable.type and variable.type.name == "?")
    if (runs and "constexpr" not in specifiers(data.syntax)) or variable.name.endswith(USE):
        walk.node = walk.place = module
    if given and given.type == "parameter_list":
        if (arguments := parse_arguments(text(given))) is None:
            walk.give_up(given)
            return
        walk.first_row, given = given.start_point[0], arguments
    at = given or data.syntax
    if record and data.declarator.is_array:
        objects.construct(walk, Type(record.short_name, record), [], at)
    if given and text(field(data.syntax, "type")) == "auto":
        value = walk.expression(given)
        variable.type = variable.type or value.type
    else:
        value = objects.initial(walk, variable.type, given, at)
    if (name := variable.name.rpartition("::")[2]).startswith("FLAGS_"):
        value.term = Setting("--" + name.removeprefix("FLAGS_"), value.term)
    if given or not data.is_field:
        walk.graph.store(variable, value.term if category(variable.type) else UNKNOWN, walk.graph.start)
    if walk.place is module and not variable.name.endswith(USE):
        walk.store_functions(variable, value, at)
    else:
        walk.escape_functions(value, at)


def _inline(walk: Walk, function: Function, arguments: list[Argument]) -> Term | None:
    """The result of a short function for these arguments in particular."""
    body = function.body
    if not walk.inlinable(body):
        return None
    if len(arguments) > len(function.parameters) or any(
        descendants(body, ("lambda_expression", "goto_statement"))
    ):
        return None
    inner = new_walk(walk.program, function.context, walk.node)
    inner.inline_into(walk, function)

    for index, parameter in enumerate(function.parameters):
        given = arguments[index].value if index < len(arguments) else None
        term = values.converted(given, parameter.type) if given else parameter.term
        is_name = isinstance(term, Const) and isinstance(term.value, str)
        inner.declare(parameter.name, parameter.type, term, fixed=is_name)
    inner.statement(body)
    return inner.result


def _runs_code(syntax: Syntax) -> bool:
    found = descendants(syntax, (*_RUNS_CODE, "lambda_expression"))
    return any(
        each.type in _RUNS_CODE and segments(field(each, "function") or each)[0][-1] not in CASTS
        for each in found
    )


def _without_arrays(data: Data) -> Type | None:
    """The type of a variable, or that of its elements if it is an array."""
    kind = data.variable.type
    return kind.pointer(-data.declarator.pointers) if kind and data.declarator.is_array else kind


def _initialises(constructor: Function, name: str) -> bool:
    return any(text(parts(each)[0]) == name for each in parts(part(constructor.syntax, _INITIALISERS)))


def walk_bodies(program: Program) -> None:
    """Local classes add to the lists while they are walked."""
    done = [0, 0, 0]
    while done != [len(program.data), len(program.functions), len(program.records)]:
        start, done = done, [len(program.data), len(program.functions), len(program.records)]
        for data in program.data[start[0] : done[0]]:
            if data.is_field and not data.is_static:
                _field(new_walk(program, data.context, program.initialiser(data)), data)
            else:
                _global_variable(new_walk(program, data.context, program.graph.contents(data.variable)), data)
        for function in program.functions[start[1] : done[1]]:
            walk = new_walk(program, function.context, function.node)
            _defaults(walk, function)
            if function.is_defined:
                _function(walk, function)
        for record in program.records[start[2] : done[2]]:
            if (
                record.is_class
                and record.context
                and not any(each.is_defined for each in record.constructors)
            ):
                walk = new_walk(program, record.context._replace(scope=record), record.exists)
                _members_of(walk, record, [], record.syntax)
