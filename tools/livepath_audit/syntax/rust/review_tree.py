"""Rust as the tree that review's rules read. A macro is read as a call, if its arguments parse."""

import re

from livepath_audit.syntax.assertions import interpret
from livepath_audit.syntax.native.nodes import WORD, Syntax, descendants, field, parts, text
from livepath_audit.syntax.native.review_tree import NativeReader
from livepath_audit.syntax.rust.grammar import bare, parse_block
from livepath_audit.syntax.tree import Function, Node, call

_NAMES = ("identifier", "self", "scoped_identifier", "shorthand_field_identifier", "type_identifier")
_TRANSPARENT = ("reference_expression", "type_cast_expression", "generic_function", "await_expression")
_WRAPPERS = ("reference_pattern", "mut_pattern", "ref_pattern", "unsafe_block")
_TEST = re.compile(r"(?:\w+::)*(?:\w*_?test|test_case|quickcheck)\b(?!::)")
_FOR_TESTS = re.compile(r"cfg\((?:all\()?test\b")
_GENERICS = re.compile(r"(?:::)?<.*>|\s", re.DOTALL)
_MOST_MACRO_DEPTH = 8


def read_functions(root: Syntax, in_tests: bool) -> list[Function]:
    reader = _Reader(in_tests)
    return reader.with_module(root, reader.scope(root, "", []))


def _returning(node: Node) -> Node:
    """The same code, with its last expression written as a return."""
    if node.kind in ("block", "case") and node.children:
        return Node(node.kind, "", node.line, *node.children[:-1], _returning(node.children[-1]))
    if node.kind in ("if", "match"):
        return Node(node.kind, "", node.line, node.children[0], *map(_returning, node.children[1:]))
    is_value = node.kind not in ("block", "return", "raise", "assert", "loop", "assign", "jump")
    return Node("return", "", node.line, node) if is_value else node


class _Reader(NativeReader):
    _depth = 0

    def scope(self, syntax: Syntax | None, prefix: str, inherited: list[Node]) -> list[Node]:
        """What a file, module or impl holds besides its functions, which are listed."""
        rest: list[Node] = []
        own: list[Node] = []
        for item in parts(syntax):
            line, body = self.line(item), field(item, "body")
            if item.type.endswith("attribute_item"):
                mark = Node("attribute", " ".join(text(parts(item)[0]).split()), line)
                inherited, own = (
                    ([*inherited, mark], own) if "inner" in item.type else (inherited, [*own, mark])
                )
                continue
            if item.type == "function_item":
                self._define(item, prefix, inherited, own)
            elif item.type in ("mod_item", "impl_item", "trait_item"):
                name = _GENERICS.sub("", text(field(item, "name") or field(item, "type")))
                rest += self.scope(body, f"{prefix}{name}.", [*inherited, *own])
            elif item.type == "struct_item":
                names = (field(each, "name") for each in parts(body))
                fields = [Node("declare", "", self.line(n), Node("name", text(n), line)) for n in names if n]
                rest.append(Node("class", text(field(item, "name")), line, *own, *fields))
            elif item.type in ("const_item", "static_item"):
                rest.append(self.node(item))
            own = []
        return rest

    def _define(self, syntax: Syntax, prefix: str, inherited: list[Node], own: list[Node]) -> None:
        line, result = self.line(field(syntax, "name") or syntax), text(field(syntax, "return_type"))
        self.types = {"return": result}
        inputs = [self._parameter(each) for each in parts(field(syntax, "parameters"))]
        body = self.block(field(syntax, "body"), line)
        is_test, marks = any(_TEST.match(mark.text) for mark in own), [*inherited, *own]
        parameters = [name.text for each in inputs for name in each.find("name")]
        builds = not {"Self", prefix.rstrip(".").rpartition(".")[2]}.isdisjoint(WORD.findall(result))
        function = Function(
            prefix + text(field(syntax, "name")),
            line,
            own[0].line if own else self.line(syntax),
            syntax.end_point[0] + 1,
            _returning(body) if result else body,
            parameters,
            types=self.types,
            marks=marks,
            is_test=is_test,
            is_test_code=is_test or self.in_tests or any(_FOR_TESTS.match(mark.text) for mark in marks),
            is_constructor=builds and "self" not in parameters,
            is_misread=syntax.has_error,
        )
        self.functions.append(function)
        self.types = {}

    def _parameter(self, syntax: Syntax) -> Node:
        if syntax.type == "self_parameter":
            return Node("name", "self", self.line(syntax))
        pattern = self.node(field(syntax, "pattern") or field(syntax, "name") or syntax)
        if declared := field(syntax, "type"):
            self.types[pattern.text] = text(declared)
        return pattern

    def _macro(self, syntax: Syntax, line: int) -> Node:
        name = Node("name", text(field(syntax, "macro")) + "!", line)
        tokens = parts(syntax)[-1]
        inside, arguments = text(tokens)[1:-1], None
        if self._depth < _MOST_MACRO_DEPTH:
            block = parse_block(f"f({inside}\n)") or parse_block(f"f([{inside}\n])")
            arguments = block and next(descendants(block, ("arguments",)), None)
        if arguments is None:
            words = (Node("name", word, line) for word in WORD.findall(bare(inside)))
            return interpret(call(name, [Node("other", "tokens", line, *words)]))
        outer, self.offset, self._depth = self.offset, self.line(tokens) - 1, self._depth + 1
        values = [
            Node("keyword", each.children[0].text, each.line, each.children[1])
            if each.kind == "assign"
            else each
            for each in self.nodes(parts(arguments))
        ]
        self.offset, self._depth = outer, self._depth - 1
        return interpret(call(name, values))

    def own(self, syntax: Syntax, line: int) -> Node | None:
        kind = syntax.type
        if kind in _NAMES or kind == "scoped_type_identifier":
            return Node("name", _GENERICS.sub("", text(syntax)), line)
        if kind in ("integer_literal", "float_literal"):
            return Node("number", text(syntax), line)
        if kind in ("string_literal", "raw_string_literal", "char_literal"):
            return Node("string", text(syntax).strip('"'), line)
        if kind == "boolean_literal":
            return Node("constant", text(syntax), line)
        if kind in _TRANSPARENT or kind in _WRAPPERS:
            return self.node(field(syntax, "value") or parts(syntax)[-(kind in _WRAPPERS)])
        if kind == "macro_invocation":
            return self._macro(syntax, line)
        if kind == "index_expression":
            return Node("index", "", line, *self.nodes(parts(syntax)))
        if kind in ("tuple_expression", "tuple_pattern", "array_expression"):
            return Node("list", "tuple" if "tuple" in kind else "list", line, *self.nodes(parts(syntax)))
        if kind == "closure_expression":
            names = Node("list", "tuple", line, *map(self._parameter, parts(field(syntax, "parameters"))))
            return Node("lambda", "", line, names, *self.fields(syntax, "body"))
        if kind == "struct_expression":
            return Node(
                "record", text(field(syntax, "name")), line, *self.nodes(parts(field(syntax, "body")))
            )
        if kind in ("field_initializer", "shorthand_field_initializer"):
            return Node("keyword", text(parts(syntax)[0]), line, self.node(parts(syntax)[-1]))
        if kind == "field_pattern":
            return Node("member", text(field(syntax, "name")), line, self.node(parts(syntax)[-1]))
        return self._statement(syntax, line)

    def _statement(self, syntax: Syntax, line: int) -> Node | None:
        kind, body = syntax.type, field(syntax, "body")
        if kind == "block":
            return Node("block", "", line, *self.nodes(parts(syntax)))
        if kind in ("let_declaration", "let_condition", "const_item", "static_item"):
            values = self.fields(syntax, "value")
            binding = Node("assign" if values else "declare", "=", line, self._parameter(syntax), *values)
            otherwise = self.fields(syntax, "alternative")
            return Node("if", "", line, Node("not", "", line, binding), *otherwise) if otherwise else binding
        if kind == "for_expression":
            return Node("loop", "for", line, *self.fields(syntax, "pattern", "value"), self.block(body, line))
        if kind in ("while_expression", "loop_expression"):
            return Node("loop", "while", line, *self.fields(syntax, "condition"), self.block(body, line))
        if kind == "match_expression":
            return Node("match", "", line, *self.fields(syntax, "value"), *self.nodes(parts(body)))
        if kind == "match_arm":
            return Node(
                "case", "", line, *self.fields(syntax, "pattern"), self.block(field(syntax, "value"), line)
            )
        return None
