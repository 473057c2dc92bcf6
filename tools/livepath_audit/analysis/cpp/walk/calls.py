"""Working out what a call or an operator calls: name lookup, then overload resolution."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from livepath_audit.analysis.cpp import conventions, overloads
from livepath_audit.analysis.cpp.model import Function, Type, Value
from livepath_audit.analysis.cpp.names import category, class_of, closest_definitions, is_known, pointee
from livepath_audit.analysis.cpp.program import is_tracked, records_in
from livepath_audit.analysis.cpp.templates import field_type, result_type
from livepath_audit.analysis.cpp.walk import values
from livepath_audit.analysis.cpp.walk.bindings import Bindings
from livepath_audit.analysis.cpp.walk.library import Library
from livepath_audit.analysis.cpp.walk.objects import Objects, choose
from livepath_audit.analysis.cpp.walk.state import Argument, Walk
from livepath_audit.analysis.facts import UNKNOWN, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import BY_NAME
from livepath_audit.syntax.cpp.conventions import CASTS, CHECK_MACRO
from livepath_audit.syntax.cpp.declarators import segments
from livepath_audit.syntax.cpp.source import readable
from livepath_audit.syntax.native.nodes import Syntax, field, part, parts, text

NAMES = frozenset({"identifier", "qualified_identifier", "template_function", "operator_name"})
_ENVIRONMENT_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}")


@dataclass
class Calls:
    walk: Walk
    objects: Objects
    library: Library
    bindings: Bindings

    def call(self, syntax: Syntax) -> Value:
        walk = self.walk
        callee, listed = field(syntax, "function"), field(syntax, "arguments")
        for launch in parts(part(syntax, "kernel_call_syntax")):
            walk.value(launch)
        while callee and callee.type == "parenthesized_expression" and len(inner := parts(callee)) == 1:
            callee = inner[0]
        if callee is None:
            return values.unknown()
        if callee.type == "field_expression":
            return self._method_call(syntax, callee, listed)
        if callee.type == "primitive_type":
            return self.objects.construct(Type(text(callee)), walk.arguments(listed), syntax)
        if callee.type in NAMES:
            return self._named_call(syntax, callee, listed)
        called, first = walk.value(callee), next(iter(parts(listed)), None)
        is_option = first and first.type == "string_literal" and walk.context.file.listed_options
        flag = self.library.listed_option(walk.value(first).term) if is_option else None
        with walk.inside(walk.when(terms.given(flag), syntax, written=False) if flag else walk.place):
            return self._call_value(called, walk.arguments(listed), syntax)

    def _call_value(self, callee: Value, arguments: list[Argument], at: Syntax) -> Value:
        if (record := class_of(callee.type)) and (found := self.walk.members(record, "operator()")):
            return self.call_one_of(found, arguments, at)
        self.objects.pass_to_library(arguments, at, writes=True)
        return values.unknown()

    def _note_guard(self, at: Syntax, written: str, functions: list[Function]) -> None:
        names = (each.node.name for each in functions)
        if self.walk.graph.project.config.guards and self.walk.graph.is_guard_call(written, *names):
            self.walk.guard("call", at, readable(text(at)))

    def _named_call(self, syntax: Syntax, callee: Syntax, listed: Syntax | None) -> Value:
        """`name(...)`, which may be a cast, a variable, a constructor, a function or an outside macro."""
        walk = self.walk
        path, lists = segments(callee)
        name, file = path[-1], walk.context.file
        if name in CASTS and name not in walk.names.functions and lists and (operands := parts(listed)):
            return self.cast(walk.names.type_of(next(iter(parts(lists[0])), None), walk.context), operands[0])
        if len(path) == 1 and walk.local(name):
            return self._call_value(walk.value(callee), walk.arguments(listed), syntax)
        functions, data = walk.names.lookup(path, walk.context)
        if data and not functions:
            return self._call_value(walk.value(callee), walk.arguments(listed), syntax)
        types, arguments = walk.template_arguments(lists), walk.arguments(listed)
        if not functions or (functions[0].record and functions[0] in functions[0].record.constructors):
            kind = walk.names.type_of(callee, walk.context)
            if kind and (kind.record or category(kind) or kind.name in conventions.STANDARD_TYPES):
                return self.objects.construct(kind, arguments, syntax)
        if conventions.SYMBOL_LOOKUP.search(name):
            for spelt in filter(
                None, (terms.content_of(each.value.term) for each in arguments if each.value)
            ):
                for function in walk.names.free_functions(spelt, file):
                    walk.reach(walk.graph.unknown_call(function), syntax, "looked up by its name at run time")
        doubt = ""
        if not any(each.record for each in functions[:1]) and path[0] != "std":
            functions, doubt = self._with_other_namespaces(path, functions, arguments)
        self._note_guard(syntax, "::".join(path), functions)
        if functions:
            walk.instantiate(types, syntax)
            return self.call_one_of(functions, arguments, syntax, doubt, len(path) > 1, types=types)
        scope = walk.context.scope
        inherited = len(path) == 1 and any(each.foreign_bases for each in scope.with_bases())
        if (inherited or (len(path) > 1 and path[0] not in ("std", ""))) and self._by_name(
            name, arguments, syntax
        ):
            walk.instantiate(types, syntax)
            return values.unknown()
        if name.isupper():
            walk.add_return(UNKNOWN)  # A macro from outside the tree may hide a `return`.
        if CHECK_MACRO.fullmatch(name) and file.parsed.expanded.uses.get(walk.line(syntax)) is None:
            walk.guard("refusal", syntax, readable(text(syntax)))
        return self.library.library_call(name, types, arguments, syntax)

    def _with_other_namespaces(
        self, path: list[str], found: list[Function], arguments: list[Argument]
    ) -> tuple[list[Function], str]:
        """Add what argument-dependent lookup finds, and the definitions behind a bare prototype."""
        known = set(found)
        others = [
            each
            for each in self.walk.names.free_functions(path[-1], self.walk.context.file)
            if each not in known
        ]
        if not others:
            return found, ""
        if not any(each.body for each in found):
            if found:
                return [each for each in others if each.body] or found, ""
            if path[0] == "":
                return [], ""
        elif len(path) > 1:
            return found, ""
        homes = {each.parent for argument in arguments for each in records_in(argument.type)}
        homes |= {home.parent for home in homes if home and home.is_class}
        related = [
            each for each in others if each.context.scope in homes or each.context.scope.parent in homes
        ]
        if len(path) == 1 and related:
            return found + related, ""
        dependent = self.walk.context.template_parameters and not all(
            is_known(each.type) for each in arguments
        )
        return (found + others, BY_NAME) if dependent or not found else (found, "")

    def _by_name(self, name: str, arguments: list[Argument], at: Syntax) -> bool:
        """Call every method of a name, because the receiver's type is unknown. False if there is none."""
        walk = self.walk
        junction = walk.program.methods_named(name)
        if junction is None:
            return False
        walk.reach(junction, at)
        for index, argument in enumerate(arguments):
            for kind, is_output in walk.program.method_parameters(name, index):
                if argument.value and is_output:
                    walk.escape(argument.value)
                if not argument.value or is_known(argument.type):
                    source = class_of(argument.type)
                    walk.instantiate([] if source and class_of(kind) in source.with_bases() else [kind], at)
        self.objects.pass_to_library(arguments, at, writes=not conventions.READERS.fullmatch(name))
        return True

    def call_one_of(
        self,
        functions: list[Function],
        arguments: list[Argument],
        at: Syntax,
        doubt: str = "",
        qualified: bool = False,
        receiver: Type | None = None,
        types: Sequence[Type | None] = (),
    ) -> Value:
        """Resolve overloads among these functions, and call those that remain."""
        passed = [each.type for each in arguments]
        functions = closest_definitions(overloads.narrowed(functions, passed), self.walk.context.file)
        chosen, ambiguity = choose(functions, arguments)
        results: list[Term] = []
        for function in chosen:
            virtual = not qualified and self.walk.program.is_virtual(function)
            self.objects.invoke(function, arguments, at, doubt or ambiguity, virtual)
            followed = function.body and not virtual and is_tracked(function.returns)
            results.append(self._result(function, arguments) if followed else UNKNOWN)
            if not function.body and not virtual and "default" not in function.specifiers:
                self.library.library_call(function.name, [], [each for each in arguments if each.value], at)
        kinds = {result_type(self.walk.names, each, receiver, types, passed) for each in chosen}
        return values.of(terms.either(results), kinds.pop()) if len(kinds) == 1 else values.unknown()

    def _result(self, function: Function, arguments: list[Argument]) -> Term:
        """A helper that is given the name of a flag or environment variable is read for that name."""
        for argument in arguments:
            term = argument.value.term if argument.value else UNKNOWN
            if terms.flag_in(term) or _ENVIRONMENT_NAME.fullmatch(terms.content_of(term) or ""):
                return self.walk.visit.inline(function, arguments) or function.result
        return function.result

    def through_arrow(self, receiver: Value, at: Syntax) -> Type | None:
        """The type whose member `receiver->member` names."""
        if record := class_of(receiver.type):
            arrows = self.walk.members(record, "operator->")
            return pointee(self.call_one_of(arrows, [], at, receiver=receiver.type).type) if arrows else None
        return pointee(receiver.type)

    def _method_call(self, syntax: Syntax, callee: Syntax, listed: Syntax | None) -> Value:
        walk = self.walk
        receiver, member = walk.value(field(callee, "argument")), field(callee, "field")
        path, lists = segments(member) if member else ([""], [])
        name, at = path[-1], member or syntax
        if bound := self.bindings.bind(syntax, receiver, name):
            return bound
        is_arrow = text(field(callee, "operator")) == "->"
        kind = self.through_arrow(receiver, at) if is_arrow else receiver.type
        walk.instantiate(types := walk.template_arguments(lists), at)
        arguments = walk.arguments(listed)
        record = walk.names.scope(path[:-1], walk.context) if len(path) > 1 else class_of(kind)
        functions, data = (
            walk.names.member(record.with_bases(), name, walk.context.file) if record else ([], [])
        )
        self._note_guard(syntax, name, functions)
        if functions:
            if not is_arrow and "static" not in functions[0].specifiers and record and class_of(kind):
                walk.reach(record.used, at)
            return self.call_one_of(functions, arguments, at, "", len(path) > 1, kind, types)
        if data:
            walk.read([each.variable for each in data], at)
            return self._call_value(values.unknown(field_type(walk.names, data[0], kind)), arguments, at)
        if record or not is_known(kind) or (kind and kind.pointers):
            walk.read(walk.program.fields_named(name), at)
            if self._by_name(name, arguments, at):
                walk.escape(
                    receiver if not is_arrow and name not in conventions.OBSERVERS else values.unknown()
                )
                return values.unknown()
        return self.library.library_method(
            values.unknown(kind) if is_arrow else receiver, name, arguments, syntax
        )

    def operator(self, symbol: str, operands: list[Argument], at: Syntax) -> Value | None:
        """Call a project's overload of an operator, if the operands' types select one."""
        walk = self.walk
        if (
            not any(class_of(each.type) for each in operands)
            or (name := "operator" + symbol) not in walk.names.functions
        ):
            return None
        record = class_of(operands[0].type)
        if record and (methods := walk.members(record, name)):
            free = any(not each.record for each in walk.names.functions[name])
            result = self.call_one_of(methods, operands[1:], at, receiver=operands[0].type)
            return values.unknown() if free and len(operands) > 1 else result
        given = {base for each in operands if (own := class_of(each.type)) for base in own.with_bases()}
        functions = walk.names.free_functions(name, walk.context.file)
        functions = [f for f in functions if any(class_of(each.type) in given for each in f.parameters)]
        return self.call_one_of(functions, operands, at) if functions else None

    def cast(self, kind: Type | None, operand: Syntax) -> Value:
        value = self.walk.visit.expression(operand)
        if kind == Type("void"):
            unused = operand.type in NAMES  # `(void)name;` silences a warning, and calls nothing.
            return values.unknown() if unused else self.walk.escape_functions(value, operand)
        self.walk.use(kind, operand)
        source, target = (each.record if each else None for each in (value.type, kind))
        related = source and target and (source in target.with_bases() or target in source.with_bases())
        if category(kind) == "pointer" and not related and "alloc" not in text(operand)[:40]:
            self.objects.overwrite(kind, operand)
            self.objects.overwrite(value.type, operand)
        result = self.objects.convert(value, kind, operand)
        if related or category(kind) != category(value.type):
            result.term = result.term if category(kind) in ("bool", "integer", "float") else UNKNOWN
        result.variables = value.variables
        return result
