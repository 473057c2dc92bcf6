"""The second layer of the walk: working out what a call calls."""

import re
from abc import abstractmethod
from collections.abc import Sequence

from livepath_audit.analysis.cpp import conventions, overloads, values
from livepath_audit.analysis.cpp.library import Library
from livepath_audit.analysis.cpp.model import Function, Scope, Type, Value
from livepath_audit.analysis.cpp.names import closest_definitions, family, is_known, pointee
from livepath_audit.analysis.cpp.objects import Argument, choose, class_of
from livepath_audit.analysis.cpp.program import is_followed, records_in
from livepath_audit.analysis.cpp.templates import field_type, result_type
from livepath_audit.analysis.facts import UNKNOWN, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import BY_NAME
from livepath_audit.syntax.cpp.conventions import CASTS, CHECK_MACRO
from livepath_audit.syntax.cpp.declarators import segments
from livepath_audit.syntax.cpp.source import readable
from livepath_audit.syntax.native.nodes import Syntax, field, part, parts, text

NAMES = frozenset({"identifier", "qualified_identifier", "template_function", "operator_name"})
_ENVIRONMENT_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}")


class Calls(Library):
    @abstractmethod
    def inline(self, function: Function, arguments: list[Argument]) -> Term | None:
        """The result of a short function for these arguments in particular."""

    @abstractmethod
    def bind(self, call: Syntax, receiver: Value, method: str) -> Value | None:
        """Handle a call that makes a function visible to Python."""

    def template_arguments(self, lists: list[Syntax]) -> list[Type | None]:
        found: list[Type | None] = []
        for argument in (each for arguments in lists for each in parts(arguments)):
            kind = self.names.type_of(argument, self.context) if argument.type == "type_descriptor" else None
            found.append(kind)
            # The grammar cannot tell a type from the name of a function or constant.
            name = field(argument, "type") if argument.type == "type_descriptor" else argument
            if name and not is_known(kind) and not name.type.endswith(("_specifier", "primitive_type")):
                self.value(name)
        return found

    def call(self, syntax: Syntax) -> Value:
        callee, listed = field(syntax, "function"), field(syntax, "arguments")
        for launch in parts(part(syntax, "kernel_call_syntax")):
            self.value(launch)
        while callee and callee.type == "parenthesized_expression" and len(inner := parts(callee)) == 1:
            callee = inner[0]
        if callee is None:
            return values.unknown()
        if callee.type == "field_expression":
            return self._method_call(syntax, callee, listed)
        if callee.type == "primitive_type":
            return self.construct(Type(text(callee)), self.arguments(listed), syntax)
        if callee.type in NAMES:
            return self._named_call(syntax, callee, listed)
        called, first = self.value(callee), next(iter(parts(listed)), None)
        is_option = first and first.type == "string_literal" and self.context.file.listed_options
        flag = self.listed_option(self.value(first).term) if is_option else None
        with self.inside(self.when(terms.given(flag), syntax, written=False) if flag else self.place):
            return self._call_value(called, self.arguments(listed), syntax)

    def _call_value(self, callee: Value, arguments: list[Argument], at: Syntax) -> Value:
        if (record := class_of(callee.type)) and (found := self.members(record, "operator()")):
            return self.call_one_of(found, arguments, at)
        self.hand_over(arguments, at, writes=True)
        return values.unknown()

    def members(self, record: Scope, name: str) -> list[Function]:
        return self.names.member(record.lineage(), name, self.context.file)[0]

    def _note_guard(self, at: Syntax, written: str, functions: list[Function]) -> None:
        names = (each.node.name for each in functions)
        if self.graph.project.config.guards and self.graph.is_guard_call(written, *names):
            self.guard("call", at, readable(text(at)))

    def _named_call(self, syntax: Syntax, callee: Syntax, listed: Syntax | None) -> Value:
        path, lists = segments(callee)
        name, file = path[-1], self.context.file
        if name in CASTS and name not in self.names.functions and lists and (operands := parts(listed)):
            return self.cast(self.names.type_of(next(iter(parts(lists[0])), None), self.context), operands[0])
        if len(path) == 1 and self.local(name):
            return self._call_value(self.value(callee), self.arguments(listed), syntax)
        functions, data = self.names.lookup(path, self.context)
        if data and not functions:
            return self._call_value(self.value(callee), self.arguments(listed), syntax)
        types, arguments = self.template_arguments(lists), self.arguments(listed)
        if not functions or (functions[0].record and functions[0] in functions[0].record.constructors):
            kind = self.names.type_of(callee, self.context)
            if kind and (kind.record or family(kind) or kind.name in conventions.STANDARD_TYPES):
                return self.construct(kind, arguments, syntax)
        if conventions.SYMBOL_LOOKUP.search(name):
            for spelt in filter(
                None, (terms.content_of(each.value.term) for each in arguments if each.value)
            ):
                for function in self.names.free_functions(spelt, file):
                    self.reach(self.graph.opaque(function), syntax, "looked up by its name at run time")
        doubt = ""
        if not any(each.record for each in functions[:1]) and path[0] != "std":
            functions, doubt = self._with_other_namespaces(path, functions, arguments)
        self._note_guard(syntax, "::".join(path), functions)
        if functions:
            self.instantiate(types, syntax)
            return self.call_one_of(functions, arguments, syntax, doubt, len(path) > 1, types=types)
        scope = self.context.scope
        inherited = len(path) == 1 and any(each.foreign_bases for each in scope.lineage())
        if (inherited or (len(path) > 1 and path[0] not in ("std", ""))) and self._by_name(
            name, arguments, syntax
        ):
            self.instantiate(types, syntax)
            return values.unknown()
        if name.isupper():
            self.give_back(UNKNOWN)  # A macro from outside the tree may hide a `return`.
        if CHECK_MACRO.fullmatch(name) and file.parsed.expanded.uses.get(self.line(syntax)) is None:
            self.guard("refusal", syntax, readable(text(syntax)))
        return self.library_call(name, types, arguments, syntax)

    def _with_other_namespaces(
        self, path: list[str], found: list[Function], arguments: list[Argument]
    ) -> tuple[list[Function], str]:
        """Add what argument-dependent lookup finds, and the definitions behind a bare prototype."""
        known = set(found)
        others = [
            each for each in self.names.free_functions(path[-1], self.context.file) if each not in known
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
        dependent = self.context.template_parameters and not all(is_known(each.type) for each in arguments)
        return (found + others, BY_NAME) if dependent or not found else (found, "")

    def _by_name(self, name: str, arguments: list[Argument], at: Syntax) -> bool:
        junction = self.program.methods_named(name)
        if junction is None:
            return False
        self.reach(junction, at)
        for index, argument in enumerate(arguments):
            for kind, is_output in self.program.method_parameters(name, index):
                if argument.value and is_output:
                    self.escape(argument.value)
                if not argument.value or is_known(argument.type):
                    source = class_of(argument.type)
                    self.instantiate([] if source and class_of(kind) in source.lineage() else [kind], at)
        self.hand_over(arguments, at, writes=not conventions.READERS.fullmatch(name))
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
        passed = [each.type for each in arguments]
        functions = closest_definitions(overloads.narrowed(functions, passed), self.context.file)
        chosen, ambiguity = choose(functions, arguments)
        results: list[Term] = []
        for function in chosen:
            virtual = not qualified and self.program.is_virtual(function)
            self.invoke(function, arguments, at, doubt or ambiguity, virtual)
            followed = function.body and not virtual and is_followed(function.returns)
            results.append(self._result(function, arguments) if followed else UNKNOWN)
            if not function.body and not virtual and "default" not in function.specifiers:
                self.library_call(function.name, [], [each for each in arguments if each.value], at)
        kinds = {result_type(self.names, each, receiver, types, passed) for each in chosen}
        return values.of(terms.either(results), kinds.pop()) if len(kinds) == 1 else values.unknown()

    def _result(self, function: Function, arguments: list[Argument]) -> Term:
        """A helper that is given the name of a flag or environment variable is read for that name."""
        for argument in arguments:
            term = argument.value.term if argument.value else UNKNOWN
            if terms.flag_in(term) or _ENVIRONMENT_NAME.fullmatch(terms.content_of(term) or ""):
                return self.inline(function, arguments) or function.result
        return function.result

    def through_arrow(self, receiver: Value, at: Syntax) -> Type | None:
        if record := class_of(receiver.type):
            arrows = self.members(record, "operator->")
            return pointee(self.call_one_of(arrows, [], at, receiver=receiver.type).type) if arrows else None
        return pointee(receiver.type)

    def _method_call(self, syntax: Syntax, callee: Syntax, listed: Syntax | None) -> Value:
        receiver, member = self.value(field(callee, "argument")), field(callee, "field")
        path, lists = segments(member) if member else ([""], [])
        name, at = path[-1], member or syntax
        if bound := self.bind(syntax, receiver, name):
            return bound
        is_arrow = text(field(callee, "operator")) == "->"
        kind = self.through_arrow(receiver, at) if is_arrow else receiver.type
        self.instantiate(types := self.template_arguments(lists), at)
        arguments = self.arguments(listed)
        record = self.names.scope(path[:-1], self.context) if len(path) > 1 else class_of(kind)
        functions, data = self.names.member(record.lineage(), name, self.context.file) if record else ([], [])
        self._note_guard(syntax, name, functions)
        if functions:
            if not is_arrow and "static" not in functions[0].specifiers and record and class_of(kind):
                self.reach(record.used, at)
            return self.call_one_of(functions, arguments, at, "", len(path) > 1, kind, types)
        if data:
            self.read([each.variable for each in data], at)
            return self._call_value(values.unknown(field_type(self.names, data[0], kind)), arguments, at)
        if record or not is_known(kind) or (kind and kind.pointers):
            self.read(self.program.fields_named(name), at)
            if self._by_name(name, arguments, at):
                self.escape(
                    receiver if not is_arrow and name not in conventions.OBSERVERS else values.unknown()
                )
                return values.unknown()
        return self.library_method(values.unknown(kind) if is_arrow else receiver, name, arguments, syntax)

    def operator(self, symbol: str, operands: list[Argument], at: Syntax) -> Value | None:
        """Call a project's overload of an operator, if the operands' types select one."""
        if (
            not any(class_of(each.type) for each in operands)
            or (name := "operator" + symbol) not in self.names.functions
        ):
            return None
        record = class_of(operands[0].type)
        if record and (methods := self.members(record, name)):
            free = any(not each.record for each in self.names.functions[name])
            result = self.call_one_of(methods, operands[1:], at, receiver=operands[0].type)
            return values.unknown() if free and len(operands) > 1 else result
        given = {base for each in operands if (own := class_of(each.type)) for base in own.lineage()}
        functions = self.names.free_functions(name, self.context.file)
        functions = [f for f in functions if any(class_of(each.type) in given for each in f.parameters)]
        return self.call_one_of(functions, operands, at) if functions else None

    def cast(self, kind: Type | None, operand: Syntax) -> Value:
        value = self.expression(operand)
        if kind == Type("void"):
            unused = operand.type in NAMES  # `(void)name;` silences a warning, and calls nothing.
            return values.unknown() if unused else self.release(value, operand)
        self.use(kind, operand)
        source, target = (each.record if each else None for each in (value.type, kind))
        related = source and target and (source in target.lineage() or target in source.lineage())
        if family(kind) == "pointer" and not related and "alloc" not in text(operand)[:40]:
            self.overwrite(kind, operand)
            self.overwrite(value.type, operand)
        result = self.convert(value, kind, operand)
        if related or family(kind) != family(value.type):
            result.term = result.term if family(kind) in ("bool", "integer", "float") else UNKNOWN
        result.variables = value.variables
        return result
