"""Go as the tree that review's rules read. A refusal and `t.Fatal` are read as a `raise`."""

import re

from livepath_audit.syntax.assertions import NEAR
from livepath_audit.syntax.go import guards
from livepath_audit.syntax.go.grammar import CASES, DECLARED, TEST, listed, names_of, own_name, string_of
from livepath_audit.syntax.go.platforms import constraint_of
from livepath_audit.syntax.native.nodes import (
    WORD,
    Syntax,
    arms_of,
    field,
    first_part,
    parts,
    statements,
    text,
)
from livepath_audit.syntax.native.review_tree import NativeReader
from livepath_audit.syntax.tree import Function, Node, call

_CONSTANTS = {"true": "true", "false": "false", "nil": "none"}
_TRANSPARENT = (
    "literal_element",
    "variadic_argument",
    "go_statement",
    "var_declaration",
    "const_declaration",
)
_RETURN_NIL = Node("return", "", 0, Node("constant", "none", 0)).key
_ENDS = re.compile(r"panic|log\.(?:Fatal|Panic)\w*|os\.Exit")
_FAILS = re.compile(r"(?:Error|Fatal)f?|Fail(?:Now)?")
_TEST_VARIABLE = re.compile(r"(\w+) +\*?testing\.(?:TB|[TBF])\b")
# The checks of testify's suites, gocheck, quicktest, Gomega and GoConvey.
_LIBRARY_CHECK = re.compile(
    r"(?:s|suite|is|assert|require)\.[A-Z]\w*|\w+\.(?:Assert|Check|Expect)|Expect|So|Convey|RunSpecs|TestingT"
)
_RELATIONS = {
    "Equal": "==",
    "EqualValues": "==",
    "Exactly": "==",
    "NotEqual": "!=",
    "Less": "<",
    "Greater": ">",
}
_RELATIONS |= {"LessOrEqual": "<=", "GreaterOrEqual": ">="}


def read_functions(root: Syntax, in_tests: bool) -> list[Function]:
    reader = _Reader(in_tests)
    reader.test_variables = {"t", *_TEST_VARIABLE.findall(text(root))}
    rest = [
        each for each in parts(root) if each.type not in (*DECLARED, "package_clause", "import_declaration")
    ]
    outside = reader.nodes(rest)
    for each in parts(root):
        if each.type in DECLARED and field(each, "body"):
            reader.define(each)
    # A build tag can keep a file's tests from running.
    if constraint := constraint_of(text(root)):
        line = next(each.start_point[0] + 1 for each in root.children if "build " in text(each))
        for test in (each for each in reader.functions if each.is_test):
            test.marks = [Node("attribute", f"go:build {constraint}", line)]
    return reader.with_module(root, outside)


class _Reader(NativeReader):
    # What the file calls its `*testing.T`.
    test_variables: set[str]

    def define(self, syntax: Syntax) -> None:
        name, at = own_name(syntax) or ("", syntax)
        inputs = [*listed(field(syntax, "receiver")), *listed(field(syntax, "parameters"))]
        self.types = {text(each): text(kind) for each, kind in inputs if each} | {
            "return": text(field(syntax, "result"))
        }
        body = self.block(field(syntax, "body"), self.line(at))
        # A function that returns only an error has no result, so its last `return nil` says nothing.
        if self.types["return"] == "error" and body.children[1:] and body.children[-1].key == _RETURN_NIL:
            body = Node("block", "", body.line, *body.children[:-1])
        function = Function(
            name,
            self.line(at),
            self.line(syntax),
            syntax.end_point[0] + 1,
            body,
            [text(each) for each, _ in inputs if each],
            types=self.types,
            is_test=self.in_tests and bool(TEST.fullmatch(text(at))),
            is_test_code=self.in_tests,
            is_constructor=name.startswith(("New", "new")),
            is_misread=syntax.has_error,
        )
        self.functions.append(function)

    def own(self, syntax: Syntax, line: int) -> Node | None:
        kind = syntax.type
        if kind.endswith("identifier") or kind == "iota":
            return Node("name", text(syntax), line)
        if kind in _CONSTANTS:
            return Node("constant", _CONSTANTS[kind], line)
        if kind in ("int_literal", "float_literal"):
            return Node("number", text(syntax).replace("_", ""), line)
        if (content := text(syntax) if kind == "rune_literal" else string_of(syntax)) is not None:
            return Node("string", content, line)
        if kind in (*_TRANSPARENT, "expression_list"):
            inner = self.nodes(parts(syntax))
            return inner[0] if len(inner) == 1 else Node("list", "tuple", line, *inner)
        if kind == "call_expression":
            return self._call(syntax, line)
        if kind == "index_expression":
            return Node("index", "", line, *self.nodes(parts(syntax)))
        if kind == "func_literal":
            names = self.nodes(each for each, _ in listed(field(syntax, "parameters")))
            return Node("lambda", "", line, Node("list", "tuple", line, *names), *self.fields(syntax, "body"))
        if kind in ("composite_literal", "literal_value"):
            items = self.nodes(parts(field(syntax, "body") or syntax))
            is_record = any(each.kind == "keyword" for each in items)
            return Node(
                "record" if is_record else "list",
                text(field(syntax, "type")) if is_record else "list",
                line,
                *items,
            )
        if kind == "keyed_element":
            return Node("keyword", text(parts(syntax)[0]), line, self.node(parts(syntax)[-1]))
        return self._statement(syntax, line)

    def _statement(self, syntax: Syntax, line: int) -> Node | None:
        kind, body = syntax.type, field(syntax, "body")
        if kind in ("block", "statement_list"):
            return Node(
                "block", "", line, *(node for each in statements(syntax) for node in self._steps(each))
            )
        if kind in ("short_var_declaration", "assignment_statement"):
            return Node(
                "assign", text(field(syntax, "operator")) or "=", line, *self.fields(syntax, "left", "right")
            )
        if kind in ("var_spec", "const_spec") and (names := self.nodes(names_of(syntax))):
            self.types[names[0].text] = text(field(syntax, "type"))
            values = self.fields(syntax, "value")
            return Node("assign" if values else "declare", "=", line, names[0], *values)
        if kind == "if_statement":
            return self._conditional(syntax, line)
        if kind == "for_statement" and (head := first_part(syntax)):
            if head.type == "range_clause":
                target = self.fields(head, "left") or [Node("name", "_", line)]
                return Node("loop", "for", line, *target, *self.fields(head, "right"), self.block(body, line))
            return Node(
                "loop", "while", line, *self.nodes([head] if head != body else []), self.block(body, line)
            )
        if kind in CASES:
            inner = parts(syntax)
            steps = inner.pop() if inner and inner[-1].type == "statement_list" else None
            return Node(
                "case", "", line, Node("list", "tuple", line, *self.nodes(inner)), self.block(steps, line)
            )
        return None

    def _steps(self, statement: Syntax) -> list[Node]:
        """What an `if` declares before its condition is read as a statement of its own."""
        start = field(statement, "initializer") if statement.type == "if_statement" else None
        # Outside tests, `if err := check(); err != nil { return err }` is the call that may raise.
        called = field(start, "right") if start and len(parts(field(start, "left"))) == 1 else None
        steps = statements(field(statement, "consequence"))
        is_passed_on = (
            len(steps) == 1 and steps[0].type == "return_statement" and not field(statement, "alternative")
        )
        if (
            called
            and is_passed_on
            and not self.in_tests
            and guards.tests_an_error(field(statement, "condition"))
            and text(field(start, "left")) in WORD.findall(text(steps[0]))
        ):
            return self.nodes([called])
        return self.nodes([start, statement])

    def _conditional(self, syntax: Syntax, line: int) -> Node:
        refusing, arms = guards.refusing_arm(syntax), []
        for arm in filter(None, arms_of(syntax)):
            steps = [node for each in statements(arm) for node in self._steps(each)]
            if arm == refusing and steps[-1].kind != "raise":
                steps[-1] = Node("raise", "", steps[-1].line, *(steps[-1].children or [steps[-1]]))
            arms.append(Node("block", "", self.line(arm), *steps))
        return Node("if", "", line, *self.fields(syntax, "condition"), *arms)

    def _call(self, syntax: Syntax, line: int) -> Node:
        node = call(self.fields(syntax, "function")[0], self.nodes(parts(field(syntax, "arguments"))))
        callee, given = node.children[0].dotted, node.arguments
        holder = text(field(field(syntax, "function"), "operand"))
        is_of_test = holder.rpartition(".")[2] in (*self.test_variables, "T()")
        is_success = callee == "os.Exit" and given and given[0].text == "0"
        if (is_of_test and _FAILS.fullmatch(node.text)) or (_ENDS.fullmatch(callee) and not is_success):
            return Node("raise", "", line, node)
        # One that runs a function with the test, as `synctest.Test` does, leaves the checks to that.
        runs_body = any(e.kind == "lambda" and self.test_variables & {*e.children[0].names} for e in given)
        takes_test = any(each.matches("name", *self.test_variables) for each in given) and not runs_body
        is_subtest = is_of_test and node.text == "Run" and given and given[-1].kind != "lambda"
        is_suite = _LIBRARY_CHECK.fullmatch(callee) or "Require" in node.children[0].names
        if not (self.in_tests and ((takes_test and node.receiver) or is_subtest or is_suite)):
            return node
        # A package that is given the test, such as testify, is there to fail it.
        operands, name = given[takes_test:], node.text.removesuffix("f")
        if name in _RELATIONS and len(operands) > 1:
            return Node("assert", name, line, Node("compare", _RELATIONS[name], line, *operands[:2]))
        if name in ("InDelta", "InEpsilon"):
            return Node("assert", name, line, call(Node("name", NEAR, line), operands))
        return Node("assert", name, line, operands[0] if name == "True" and operands else node)
