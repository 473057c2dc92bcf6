"""What the languages share on their way from tree-sitter to the tree that review's rules read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from livepath_audit.syntax.assertions import interpret
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text
from livepath_audit.syntax.tree import MODULE, Function, Node, call

_LOGIC = {"&&": "and", "and": "and", "||": "or", "or": "or", "??": "or"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_SPELLINGS = {**_LOGIC, "===": "==", "!==": "!="}
_WRAPPERS = ("expression_statement", "parenthesized_expression", "else_clause")


class NativeReader(ABC):
    """Converts the syntax that they all have. A subclass converts the rest, in `own`."""

    def __init__(self, in_tests: bool) -> None:
        self.in_tests = in_tests
        self.functions: list[Function] = []
        self.types: dict[str, str] = {}
        # The lines above a fragment that was parsed on its own.
        self.offset = 0

    def with_module(self, root: Syntax, rest: list[Node]) -> list[Function]:
        """The functions that were read, after one that holds the code outside them."""
        module = Function(MODULE, 1, 1, root.end_point[0] + 1, Node("block", "", 1, *rest))
        module.is_test_code, module.is_misread = self.in_tests, root.has_error
        return [module, *self.functions]

    def line(self, syntax: Syntax) -> int:
        return self.offset + syntax.start_point[0] + 1

    @abstractmethod
    def own(self, syntax: Syntax, line: int) -> Node | None: ...

    def nodes(self, items: Iterable[Syntax | None]) -> list[Node]:
        return [self.node(each) for each in items if each and each.type != "empty_statement"]

    def fields(self, syntax: Syntax, *names: str) -> list[Node]:
        return self.nodes(field(syntax, name) for name in names)

    def node(self, syntax: Syntax) -> Node:
        line = self.line(syntax)
        known = self.own(syntax, line) or self._shared(syntax, line)
        return known or Node("other", syntax.type, line, *self.nodes(parts(syntax)))

    def block(self, syntax: Syntax | None, line: int) -> Node:
        """One statement reads the same with braces and without."""
        found = self.nodes([syntax])
        return found[0] if found and found[0].kind == "block" else Node("block", "", line, *found)

    def _shared(self, syntax: Syntax, line: int) -> Node | None:
        kind, operator = syntax.type, text(field(syntax, "operator"))
        if kind in _WRAPPERS:
            inner = self.nodes(parts(syntax))
            return inner[0] if inner else Node("block", "", line)
        if kind == "call_expression":
            return interpret(
                call(self.fields(syntax, "function")[0], self.nodes(parts(field(syntax, "arguments"))))
            )
        if kind == "binary_expression":
            spelt = _SPELLINGS.get(operator, operator)
            sort = "logic" if operator in _LOGIC else "compare" if spelt in _COMPARISONS else "binary"
            return Node(sort, spelt, line, *self.fields(syntax, "left", "right"))
        if kind in ("assignment_expression", "compound_assignment_expr", "augmented_assignment_expression"):
            return Node("assign", operator or "=", line, *self.fields(syntax, "left", "right"))
        if kind == "unary_expression":
            sort = {"!": "not", "not": "not", "-": "negative", "~": "not"}.get(syntax.children[0].type, "")
            operand = self.node(parts(syntax)[-1])
            return Node(sort, "", line, operand) if sort else operand
        if kind in ("field_expression", "member_expression", "selector_expression"):
            name = field(syntax, "field") or field(syntax, "property")
            return Node("member", text(field(name, "name") or name), line, self.node(parts(syntax)[0]))
        if kind in ("if_statement", "if_expression"):
            arms = (field(syntax, name) for name in ("consequence", "alternative"))
            return Node(
                "if", "", line, *self.fields(syntax, "condition"), *(self.block(a, line) for a in arms if a)
            )
        if kind in ("return_statement", "return_expression"):
            return Node("return", "", line, *self.nodes(parts(syntax)))
        if kind.startswith(("break_", "continue_")):
            return Node("jump", kind.partition("_")[0], line)
        return None
