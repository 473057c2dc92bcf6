"""C, C++ and CUDA as the tree that review's rules read. Macros are not expanded, so one is read as a call."""

import re

from livepath_audit.syntax.cpp.conventions import CASTS, TEST_BLOCK
from livepath_audit.syntax.cpp.declarations import UNNAMED, Declaration, read_declarations
from livepath_audit.syntax.cpp.repair import BLOCK, block_macro, block_name
from livepath_audit.syntax.cpp.source import Unit, readable, unquote
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, first_part, part, parts, text
from livepath_audit.syntax.native.review_tree import NativeReader
from livepath_audit.syntax.tree import Function, Node, call

_NAMES = (
    "identifier",
    "field_identifier",
    "type_identifier",
    "qualified_identifier",
    "this",
    "primitive_type",
)
_DECLARED = (*_NAMES[:2], "qualified_identifier", "destructor_name", "operator_name", "operator_cast")
_TEMPLATE_ARGUMENTS = re.compile(r"<.*>|\s", re.DOTALL)
_DECORATOR = re.compile(r"doctest::(?:skip|may_fail|should_fail)\((?:true)?\)")
_NUMBER = re.compile(r"\(?\s*(-?[\d.]+(?:[eE][-+]?\d+)?[fFlLuU]*)\s*\)?")


def read_functions(root: Syntax, unit: Unit, in_tests: bool) -> list[Function]:
    reader = _Reader(in_tests)
    functions = reader.with_module(root, [*_numeric_macros(unit), *reader.scope(read_declarations(root), ())])
    if any(function.is_test for function in functions):
        for function in functions:
            function.is_test_code = True
    return functions


def _numeric_macros(unit: Unit) -> list[Node]:
    found = []
    for macro in (each for macros in unit.macros.values() for each in macros):
        if number := _NUMBER.fullmatch(macro.body):
            line = macro.line
            found.append(
                Node("assign", "=", line, Node("name", macro.name, line), Node("number", number[1], line))
            )
    return found


def _declared(declarator: Syntax | None) -> str:
    name = next(descendants(declarator, _DECLARED), None) if declarator else None
    return _TEMPLATE_ARGUMENTS.sub("", text(name))


class _Reader(NativeReader):
    def scope(self, declarations: list[Declaration], outer: tuple[str, ...]) -> list[Node]:
        """What a file, namespace or class holds besides its functions, which are listed."""
        rest = []
        # A statement that declares several names is converted once.
        for each in {each.syntax: each for each in declarations}.values():
            if each.kind == "namespace":
                rest += self.scope(each.members, outer)
            elif each.kind == "record" and each.syntax.type != "enum_specifier":
                name = "::".join(each.path).removesuffix(UNNAMED)
                members = self.scope(each.members, (*outer, name))
                rest.append(Node("class", name, self.line(each.syntax), *members))
            elif each.syntax.type == "function_definition" and field(each.syntax, "body"):
                self._define(each.syntax, outer)
            elif each.syntax.type in ("declaration", "field_declaration"):
                rest.append(self.node(each.syntax))
        return rest

    def _define(self, syntax: Syntax, outer: tuple[str, ...]) -> None:
        declarator, line = field(syntax, "declarator"), self.line(syntax)
        name, marks = _declared(declarator), []
        self.types = {"return": text(field(syntax, "type"))}
        path = [*outer, *name.split("::")]
        is_test = self.in_tests and not outer and bool(re.match(r"test[_A-Z]", name))
        if name.startswith(BLOCK):
            macro, arguments = block_macro(name)
            words = [unquote(each) or each for each in arguments]
            is_test = bool(TEST_BLOCK.fullmatch(macro))
            tags = [word for word in words if word.startswith("[") or "skip" in word]
            marks = [Node("string", tag, line) for tag in (*tags, *_DECORATOR.findall(" ".join(arguments)))]
            path = block_name(name)
        signature = next(descendants(declarator, ("parameter_list",)), None) if declarator else None
        initial = [self._initializer(each) for each in parts(part(syntax, "field_initializer_list"))]
        body = Node("block", "", line, *initial, *self.block(field(syntax, "body"), line).children)
        function = Function(
            ".".join(path), self.line(declarator or syntax), line, syntax.end_point[0] + 1, body
        )
        for parameter in parts(signature):
            function.parameters.append(self._parameter(parameter).text)
            if default := field(parameter, "default_value"):
                function.defaults[function.parameters[-1]] = self.node(default)
        function.types, function.marks, function.is_misread = self.types, marks, syntax.has_error
        function.is_test, function.is_test_code = is_test, self.in_tests
        function.is_constructor = len(path) > 1 and path[-1] == path[-2] and not is_test
        self.functions.append(function)
        self.types = {}

    def _initializer(self, syntax: Syntax) -> Node:
        line, (name, *_, values) = self.line(syntax), [parts(syntax)[0], *parts(syntax)]
        target = Node("member", text(name), line, Node("name", "this", line))
        return Node("assign", "=", line, target, self._initial_value(values))

    def _initial_value(self, syntax: Syntax) -> Node:
        is_wrapped = syntax.type in ("argument_list", "initializer_list") and len(parts(syntax)) == 1
        return self.node(parts(syntax)[0] if is_wrapped else syntax)

    def _parameter(self, syntax: Syntax) -> Node:
        name = _declared(field(syntax, "declarator"))
        self.types[name] = text(field(syntax, "type"))
        return Node("name", name, self.line(syntax))

    def _declaration(self, syntax: Syntax, line: int) -> Node:
        found = []
        for declarator in syntax.children_by_field_name("declarator"):
            if declarator.type == "function_declarator" and syntax.type == "field_declaration":
                continue
            target = self._target(field(declarator, "declarator") or declarator, syntax)
            value = field(declarator, "value") or field(syntax, "default_value") or field(syntax, "value")
            if declarator.type == "function_declarator":  # `Lock held(mutex);` parses as a prototype.
                value = field(declarator, "parameters")
            values = [self._initial_value(value)] if value else []
            found.append(Node("assign" if value else "declare", "=", line, target, *values))
        return found[0] if len(found) == 1 else Node("other", "declarations", line, *found)

    def _target(self, declarator: Syntax | None, declaration: Syntax) -> Node:
        line = self.line(declaration)
        if declarator and (
            binding := next(descendants(declarator, ("structured_binding_declarator",)), None)
        ):
            return Node("list", "tuple", line, *self.nodes(parts(binding)))
        self.types[_declared(declarator)] = text(field(declaration, "type"))
        return Node("name", _declared(declarator), line)

    def own(self, syntax: Syntax, line: int) -> Node | None:
        kind = syntax.type
        if kind in _NAMES or kind == "template_function":
            return Node("name", _TEMPLATE_ARGUMENTS.sub("", text(syntax)), line)
        if kind == "number_literal":
            return Node("number", text(syntax), line)
        if kind in ("string_literal", "char_literal", "concatenated_string"):
            return Node("string", readable(" ".join(text(syntax).split())).strip('"'), line)
        if kind in ("true", "false", "null"):
            return Node("constant", kind.replace("null", "none"), line)
        if kind in ("cast_expression", "pointer_expression", "condition_clause"):
            return self.node(parts(syntax)[-1]) if parts(syntax) else None
        if kind == "call_expression":
            callee, arguments = field(syntax, "function"), parts(field(syntax, "arguments"))
            is_cast = text(field(callee, "name")) in CASTS or (callee and callee.type == "primitive_type")
            return self.node(arguments[0]) if is_cast and arguments else None
        if kind == "subscript_expression":
            return Node(
                "index", "", line, *self.nodes([field(syntax, "argument"), *parts(field(syntax, "indices"))])
            )
        if kind == "conditional_expression":
            return Node("if", "", line, *self.fields(syntax, "condition", "consequence", "alternative"))
        if kind == "update_expression":
            operator = text(field(syntax, "operator"))[0] + "="
            return Node("assign", operator, line, *self.fields(syntax, "argument"), Node("number", "1", line))
        if kind == "initializer_list":
            return Node("list", "list", line, *self.nodes(parts(syntax)))
        if kind == "new_expression":
            return call(self.fields(syntax, "type")[0], self.nodes(parts(field(syntax, "arguments"))))
        if kind == "lambda_expression":
            names = map(self._parameter, parts(field(field(syntax, "declarator"), "parameters")))
            return Node("lambda", "", line, Node("list", "tuple", line, *names), *self.fields(syntax, "body"))
        return self._statement(syntax, line)

    def _statement(self, syntax: Syntax, line: int) -> Node | None:
        kind, body = syntax.type, field(syntax, "body")
        if kind == "compound_statement":
            return Node("block", "", line, *self.nodes(parts(syntax)))
        if kind in ("declaration", "field_declaration"):
            return self._declaration(syntax, line)
        if kind == "for_range_loop":
            target = self._target(field(syntax, "declarator"), syntax)
            return Node("loop", "for", line, target, *self.fields(syntax, "right"), self.block(body, line))
        if kind in ("for_statement", "while_statement", "do_statement"):
            head = self.fields(syntax, "initializer", "condition", "update")
            is_section = kind == "while_statement" and head[0].kind == "call" and head[0].text.isupper()
            return Node("with" if is_section else "loop", "while", line, *head, self.block(body, line))
        if kind == "throw_statement":
            return Node("raise", "", line, *self.nodes(parts(syntax)))
        if kind == "static_assert_declaration":
            return Node("assert", "static_assert", line, *self.fields(syntax, "condition"))
        if kind == "try_statement":
            return Node("try", "", line, *self.nodes(parts(syntax)))
        if kind == "catch_clause":
            caught = first_part(field(syntax, "parameters"))
            sort = Node("name", text(field(caught, "type")) or "...", line)
            return Node("handler", _declared(field(caught, "declarator")), line, sort, self.block(body, line))
        if kind == "switch_statement":
            return Node("match", "", line, *self.fields(syntax, "condition"), *self.nodes(parts(body)))
        if kind == "case_statement":
            label = [] if field(syntax, "value") else [Node("name", "_", line)]
            pattern, *statements = *label, *self.nodes(parts(syntax))
            return Node("case", "", line, pattern, Node("block", "", line, *statements))
        return None
