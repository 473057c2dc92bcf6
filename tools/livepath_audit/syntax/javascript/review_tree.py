"""JavaScript as the tree that review's rules read. `expect(a).toBe(b)` is read as an assertion."""

import re

from livepath_audit.syntax.assertions import NEAR, interpret
from livepath_audit.syntax.javascript import guards
from livepath_audit.syntax.javascript.grammar import (
    CLASSES,
    DECLARATIONS,
    FIELDS,
    FUNCTIONS,
    TRANSPARENT,
    arguments_of,
    decorators_of,
    parameters_of,
    string_of,
    unwrapped,
)
from livepath_audit.syntax.javascript.names import Naming, key_of, member_key, naming, scope_of, suite_call
from livepath_audit.syntax.native.nodes import Syntax, arms_of, field, first_part, parts, statements, text
from livepath_audit.syntax.native.review_tree import NativeReader
from livepath_audit.syntax.tree import Function, Node, call

_NAMES = (
    "identifier",
    "this",
    "super",
    "shorthand_property_identifier",
    "shorthand_property_identifier_pattern",
)
_CONSTANTS = {"true": "true", "false": "false", "null": "none", "undefined": "none"}
_TYPES = ("type_annotation", "type_arguments", "interface_declaration", "type_alias_declaration")
_RELATIONS = {
    "==": r"toBe|to(?:Strict)?Equal|(?:deep)?(?:strict)?Equals?|eql?|is|same",
    "!=": r"not(?:deep)?(?:strict)?Equal|not",
    "<": r"toBeLessThan|below|lessThan",
    "<=": r"toBeLessThanOrEqual|most",
    ">": r"toBeGreaterThan|above|greaterThan",
    ">=": r"toBeGreaterThanOrEqual|least",
}
_ASSERT = re.compile(
    r"(?:\w+\.)?assert(?:\.strict)?(?:\.\w+)?|invariant|t\.(?:is|not|ok|true|\w*(?i:equal|throws|same))"
)
# What a test may import from `node:assert` by name.
_BARE_ASSERT = re.compile(r"(?i)(?:not)?(?:deep)?(?:strict)?equal|ok|(?:doesNot)?(?:throws?|rejects?|match)")
# Testing Library's queries throw when they find nothing.
_QUERY = re.compile(r"(?:get|find)(?:All)?By[A-Z]\w+|waitFor(?:Selector|URL|Function|Response)")
_SKIPS = re.compile(r"^x(?:it|test|describe)\b|\.(?:skip|todo|fixme|fail\w*)\b")


def read_functions(root: Syntax, in_tests: bool) -> list[Function]:
    reader = _Reader(in_tests)
    functions = reader.with_module(root, reader.nodes(parts(root)))
    # `it.only` skips every other test of the file.
    for line in reader.focused:
        for each in functions:
            if each.is_test and not any(a <= each.line <= b for a, b in reader.focused.values()):
                each.marks.append(Node("name", "skip", line))
    return functions


class _Reader(NativeReader):
    def __init__(self, in_tests: bool) -> None:
        super().__init__(in_tests)
        self.focused: dict[int, tuple[int, int]] = {}
        self._is_in_function = False
        self._marks: list[Node] = []

    def own(self, syntax: Syntax, line: int) -> Node | None:
        kind = syntax.type
        if kind in _NAMES:
            return Node("name", text(syntax), line)
        if kind in _CONSTANTS:
            return Node("constant", _CONSTANTS[kind], line)
        if kind == "number":
            return Node("number", text(syntax).replace("_", ""), line)
        if (content := text(syntax) if kind in ("regex", "jsx_text") else string_of(syntax)) is not None:
            return Node("string", content, line)
        if kind in ("string_fragment", "property_identifier", *_TYPES):
            return Node("other", " ".join(text(syntax).split()), line)
        if kind in TRANSPARENT or kind == "await_expression":
            inner = first_part(syntax) if kind == "await_expression" else unwrapped(syntax)
            return self.node(inner) if inner and inner != syntax else None
        if kind in FUNCTIONS:
            return self._function(syntax, line)
        if kind == "call_expression":
            return self._call(syntax, line)
        if kind == "new_expression":
            return call(self.fields(syntax, "constructor")[0], self.nodes(arguments_of(syntax)))
        if kind == "update_expression":
            step = text(field(syntax, "operator"))[0] + "="
            return Node("assign", step, line, *self.fields(syntax, "argument"), Node("number", "1", line))
        if kind == "subscript_expression":
            return Node("index", "", line, *self.fields(syntax, "object", "index"))
        if kind in ("array", "object"):
            return Node(
                "list" if kind == "array" else "record",
                kind.replace("array", "list"),
                line,
                *self.nodes(parts(syntax)),
            )
        if kind == "pair" and (value := field(syntax, "value")):
            return Node("keyword", key_of(member_key(syntax)) or "", line, self.node(value))
        return self._statement(syntax, line)

    def _statement(self, syntax: Syntax, line: int) -> Node | None:
        kind, body = syntax.type, field(syntax, "body")
        if kind == "statement_block":
            return Node("block", "", line, *self._steps(syntax))
        if kind in (*DECLARATIONS, "export_statement") and len(inner := parts(syntax)) == 1:
            return self.node(inner[0])
        if kind in ("variable_declarator", *FIELDS) and (name := member_key(syntax)):
            target = Node("name", text(name), line) if kind in FIELDS else self.node(name)
            values = self.fields(syntax, "value")
            return Node("assign" if values else "declare", "=", line, target, *values)
        if kind in CLASSES:
            return Node("class", text(field(syntax, "name")), line, *self.nodes(parts(body)))
        if kind == "throw_statement":
            return Node("raise", "", line, *self.nodes(parts(syntax)))
        if kind == "if_statement" and not self.in_tests and (refusing := guards.refusing_arm(syntax)):
            arms = (self._arm(each, each == refusing) for each in arms_of(syntax) if each)
            return Node("if", "", line, *self.fields(syntax, "condition"), *arms)
        if kind == "for_in_statement":
            return Node("loop", "for", line, *self.fields(syntax, "left", "right"), self.block(body, line))
        if kind in ("while_statement", "do_statement", "for_statement"):
            heads = self.fields(syntax, "initializer", "condition", "increment")
            return Node("loop", "while", line, *heads, self.block(body, line))
        if kind == "try_statement":
            return Node("try", "", line, *self.fields(syntax, "body", "handler", "finalizer"))
        if kind == "catch_clause":
            return Node("handler", "", line, Node("name", "Exception", line), self.block(body, line))
        if kind == "switch_statement":
            return Node("match", "", line, *self.fields(syntax, "value"), *self.nodes(parts(body)))
        if kind in ("switch_case", "switch_default"):
            label = self.fields(syntax, "value") or [Node("name", "_", line)]
            return Node("case", "", line, *label, Node("block", "", line, *self._steps(syntax)))
        return None

    def _steps(self, block: Syntax) -> list[Node]:
        steps = self.nodes(statements(block))
        for at, step in enumerate(steps if self.in_tests else ()):
            if step.kind == "member" and step.names & {"to", "should"}:  # Chai's `expect(x).to.be.true`.
                steps[at] = Node("assert", step.text, step.line, step)
            elif step.matches("call", "expect") and not step.receiver:  # With no matcher it checks nothing.
                steps[at] = Node("other", "expect", step.line, *step.arguments)
        return steps

    def _arm(self, arm: Syntax, is_refusal: bool) -> Node:
        """However an arm refuses, the rules know it as a `raise`."""
        line, steps = self.line(arm), self._steps(arm)
        if is_refusal and steps[-1].kind != "raise":
            steps[-1] = Node("raise", "", steps[-1].line, steps[-1])
        return Node("block", "", line, *steps)

    def _function(self, syntax: Syntax, line: int) -> Node:
        found, outer = naming(syntax), (self._is_in_function, self._marks)
        is_listed = found is not None and not self._is_in_function
        around = found.at if found and found.is_test else suite_call(syntax)
        self._marks = [*self._marks, *(self._test_marks(around) if around else ())]
        self._is_in_function |= is_listed
        marks, body, inputs = self._marks, field(syntax, "body"), parameters_of(syntax)
        names = [self.node(field(e, "pattern") or field(e, "left") or e) for e in inputs]
        code = self.node(body) if body else Node("block", "", line)
        defaults = [self.fields(each, "value", "right") for each in inputs]
        self._is_in_function, self._marks = outer
        if not (found and is_listed):
            return Node("lambda", "", line, Node("list", "tuple", line, *names), code)
        if code.kind != "block":
            code = Node("block", "", line, code if found.is_test else Node("return", "", code.line, code))
        function = self._listed(syntax, found, code)
        function.parameters = [each.text for name in names for each in name.find("name")]
        function.defaults = {
            name.text: given[0] for name, given in zip(names, defaults, strict=True) if given
        }
        function.marks += marks
        return Node("other", "function", line)

    def _listed(self, syntax: Syntax, found: Naming, code: Node) -> Function:
        decorators = decorators_of(found.whole)
        function = Function(
            scope_of(syntax) + found.name,
            self.line(found.at),
            self.line(next(iter(decorators), found.whole)),
            found.whole.end_point[0] + 1,
            code,
            marks=self.nodes(map(first_part, decorators)),
            is_test=found.is_test and self.in_tests,
            is_test_code=self.in_tests,
            is_constructor=found.name == "constructor",
            is_misread=syntax.has_error,
        )
        self.functions.append(function)
        return function

    def _test_marks(self, test: Syntax) -> list[Node]:
        """What the call of `it` or `describe` says about skipping, as the marks that the rules know."""
        callee, line = field(test, "function"), self.line(test)
        name = text(field(callee, "function") or callee)
        if re.search(r"\.only\b|^f(?:it|describe)\b", name):
            self.focused[line] = (line, test.end_point[0] + 1)
        if callee and name.endswith((".skipIf", ".runIf")):
            return [call(Node("name", "skipIf", line), self.nodes(arguments_of(callee)))]
        options = (pair for each in arguments_of(test) if each.type == "object" for pair in parts(each))
        for pair in (each for each in options if text(member_key(each)) in ("skip", "todo")):
            given = self.fields(pair, "value")
            if given and not given[0].matches("constant", "false"):
                return [call(Node("name", "skipIf", line), given)]
        return [Node("name", "skip", line)] if _SKIPS.search(name) else []

    def _call(self, syntax: Syntax, line: int) -> Node:
        node = call(self.fields(syntax, "function")[0], self.nodes(arguments_of(syntax)))
        callee, given = node.children[0], node.arguments
        if subject := _expected(callee):
            claim = _claim(node, [*subject.arguments[:1], *given])
            is_negated = any(each.matches("member", "not") for each in callee.walk())
            return Node("assert", node.text, line, Node("not", "", line, claim) if is_negated else claim)
        is_imported = self.in_tests and _BARE_ASSERT.fullmatch(callee.dotted) and _is_statement(syntax)
        if is_imported or (_ASSERT.fullmatch(callee.dotted) and node.text != "fail"):
            return Node("assert", node.text, line, _claim(node, given))
        if self.in_tests and (_QUERY.fullmatch(node.text) or callee.names & {"should", "cy"}):
            return Node("assert", node.text, line, node)
        return Node("raise", "", line, node) if callee.dotted == "assert.fail" else interpret(node)


def _is_statement(call: Syntax) -> bool:
    return call.parent is not None and call.parent.type in (
        "expression_statement",
        "await_expression",
        "arrow_function",
    )


def _expected(chain: Node) -> Node | None:
    """The `expect(x)` at the start of a chain of members."""
    if chain.kind != "member":
        return None
    while chain.kind == "member":
        chain = chain.children[0]
    is_expect = chain.kind == "call" and re.fullmatch(
        r"expect(?:\.soft|\.poll|TypeOf)?", chain.children[0].dotted
    )
    return chain if is_expect else None


def _claim(check: Node, operands: list[Node]) -> Node:
    name, line = check.text, check.line
    relation = next((sign for sign, names in _RELATIONS.items() if re.fullmatch(names, name, re.I)), "")
    if relation and len(operands) > 1:
        return Node("compare", relation, line, *operands[:2])
    if name in ("assert", "invariant", "ok", "true", "toBeTruthy") and operands:
        return operands[0]
    if name == "toBeDefined" and operands:
        return Node("compare", "is not", line, operands[0], Node("constant", "none", line))
    if name == "toBeCloseTo" and len(operands) > 1:
        digits = operands[2].text if operands[2:] and re.fullmatch(r"\d\d?", operands[2].text) else "2"
        return call(Node("name", NEAR, line), [*operands[:2], Node("number", f"5e-{int(digits) + 1}", line)])
    return call(Node("name", NEAR if name == "closeTo" else name, line), operands)
