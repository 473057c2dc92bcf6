"""Python's syntax as the language-neutral tree that review's rules read."""

import ast
from collections.abc import Iterable, Iterator

from livepath_audit.syntax.assertions import interpret
from livepath_audit.syntax.tree import MODULE, Function, Node, call

_OPERATORS: dict[type, str] = {
    **{
        ast.Add: "+",
        ast.Sub: "-",
        ast.Mult: "*",
        ast.Div: "/",
        ast.Pow: "**",
        ast.BitAnd: "&",
        ast.BitOr: "|",
    },
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in", ast.And: "and", ast.Or: "or"},
}
_CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__", "__new__")
_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def _unchained(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """An assignment in the common tree has one target, so `a = b = 1` becomes `a = 1` and `b = a`."""
    for statement in statements:
        yield statement
        if isinstance(statement, ast.Assign):
            first, *others = statement.targets
            yield from (ast.copy_location(ast.Assign([each], first), statement) for each in others)


def functions(tree: ast.Module, text: str, in_tests: bool) -> list[Function]:
    """The code outside all functions, then each function."""
    reader = _Reader(in_tests)
    body = reader.scope(tree.body, "", [], collected=in_tests)
    module = Function(MODULE, 1, 1, text.count("\n") + 1, body, is_test_code=in_tests)
    return [module, *reader.functions]


def _operator(operator: ast.AST) -> str:
    return _OPERATORS.get(type(operator)) or type(operator).__name__


def _parameters(arguments: ast.arguments) -> list[ast.arg]:
    listed = (
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    )
    return [each for each in listed if each]


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


class _Reader:
    def __init__(self, in_tests: bool) -> None:
        self.functions: list[Function] = []
        self._in_tests = in_tests
        self._types: dict[str, str] = {}

    def scope(self, statements: list[ast.stmt], prefix: str, marks: list[Node], collected: bool) -> Node:
        """The body of a module or class. Its functions are taken out, and listed."""
        for statement in statements:
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "pytestmark":
                value = self._node(statement.value)
                marks = [*marks, *(value.children if value.kind == "list" else [value])]
        rest = []
        for statement in _unchained(statements):
            if isinstance(statement, _Definition):
                self._define(statement, prefix, marks, collected)
            elif isinstance(statement, ast.ClassDef):
                own = [*marks, *self._nodes(statement.decorator_list)]
                holds_tests = collected and ("Test" in statement.name or bool(statement.bases))
                body = self.scope(statement.body, f"{prefix}{statement.name}.", own, holds_tests)
                rest.append(Node("class", statement.name, statement.lineno, *body.children))
            elif isinstance(statement, ast.If) and any(isinstance(s, _Definition) for s in statement.body):
                arms = (
                    self.scope(arm, prefix, marks, collected) for arm in (statement.body, statement.orelse)
                )
                rest.append(Node("if", "", statement.lineno, self._node(statement.test), *arms))
            elif not _is_text(statement):
                rest.append(self._node(statement))
        return Node("block", "", 1, *rest)

    def _define(self, node: _Definition, prefix: str, marks: list[Node], collected: bool) -> None:
        parameters, arguments = _parameters(node.args), node.args
        annotations = [*((each.arg, each.annotation) for each in parameters), ("return", node.returns)]
        self._types = {name: ast.unparse(annotation) for name, annotation in annotations if annotation}
        defaults = [
            *zip([*arguments.posonlyargs, *arguments.args][::-1], arguments.defaults[::-1], strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        own = self._nodes(node.decorator_list)
        is_fixture = any("fixture" in mark.names for mark in own)
        function = Function(
            prefix + node.name,
            node.lineno,
            min(each.lineno for each in (node, *node.decorator_list)),
            node.end_lineno or node.lineno,
            self._block(node.body, node.lineno),
            [each.arg for each in parameters],
            {each.arg: self._node(value) for each, value in defaults if value},
            self._types,
            [*marks, *own],
            is_test=collected and node.name.startswith("test") and not is_fixture,
            is_test_code=self._in_tests,
            is_constructor=node.name in _CONSTRUCTORS,
        )
        self.functions.append(function)
        self._types = {}

    def _nodes(self, nodes: Iterable[ast.AST | None]) -> list[Node]:
        return [self._node(each) for each in nodes if each]

    def _block(self, statements: list[ast.stmt], line: int) -> Node:
        kept = (each for each in statements if not (_is_text(each) or isinstance(each, ast.Pass)))
        return Node("block", "", line, *self._nodes(_unchained(kept)))

    def _node(self, node: ast.AST) -> Node:
        line = getattr(node, "lineno", 0)
        known = self._statement(node, line) if isinstance(node, ast.stmt) else self._expression(node, line)
        if known:
            return known
        inner = (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr_context))
        return Node("other", type(node).__name__, line, *self._nodes(inner))

    def _statement(self, node: ast.stmt, line: int) -> Node | None:
        match node:
            case ast.Expr(value):
                return self._node(value)
            case ast.Assign(targets, value):
                return Node("assign", "=", line, *self._nodes([targets[0], value]))
            case ast.AnnAssign(target, annotation, assigned):
                self._types[ast.unparse(target)] = ast.unparse(annotation)
                return Node("assign" if assigned else "declare", "=", line, *self._nodes([target, assigned]))
            case ast.AugAssign(target, operator, value):
                return Node("assign", _operator(operator) + "=", line, *self._nodes([target, value]))
            case ast.Return(result) | ast.Raise(result):
                return Node(type(node).__name__.lower(), "", line, *self._nodes([result]))
            case ast.Assert(test):
                return Node("assert", "assert", line, self._node(test))
            case ast.If(test, body, otherwise):
                arms = (self._block(arm, line) for arm in (body, otherwise) if arm)
                return Node("if", "", line, self._node(test), *arms)
            case ast.Break() | ast.Continue():
                return Node("jump", type(node).__name__.lower(), line)
            case ast.Import(names) | ast.ImportFrom(_, names):
                module = getattr(node, "module", None) or ""
                return Node("import", module, line, *(Node("name", each.name, line) for each in names))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                inner = self._lambda(node.args, self._block(node.body, line))
                return Node("assign", "=", line, Node("name", node.name, line), inner)
        return self._compound(node, line)

    def _compound(self, node: ast.stmt, line: int) -> Node | None:
        match node:
            case ast.For() | ast.AsyncFor() | ast.While():
                head = [node.test] if isinstance(node, ast.While) else [node.target, node.iter]
                sort = "while" if isinstance(node, ast.While) else "for"
                loop = Node("loop", sort, line, *self._nodes(head), self._block(node.body, line))
                return (
                    Node("other", "else", line, loop, self._block(node.orelse, line)) if node.orelse else loop
                )
            case ast.With() | ast.AsyncWith():
                return Node("with", "", line, *map(self._item, node.items), self._block(node.body, line))
            case ast.Try() | ast.TryStar():
                after = (self._block(each, line) for each in (node.orelse, node.finalbody) if each)
                return Node(
                    "try", "", line, self._block(node.body, line), *self._nodes(node.handlers), *after
                )
            case ast.Match(subject, cases):
                arms = [
                    Node(
                        "case",
                        "",
                        each.pattern.lineno,
                        self._node(each.pattern),
                        self._block(each.body, line),
                    )
                    for each in cases
                ]
                return Node("match", "", line, self._node(subject), *arms)
        return None

    def _item(self, item: ast.withitem) -> Node:
        value = self._node(item.context_expr)
        if item.optional_vars is None:
            return value
        return Node("assign", "=", value.line, self._node(item.optional_vars), value)

    def _lambda(self, arguments: ast.arguments, body: Node) -> Node:
        names = (Node("name", each.arg, body.line) for each in _parameters(arguments))
        return Node("lambda", "", body.line, Node("list", "tuple", body.line, *names), body)

    def _expression(self, node: ast.AST, line: int) -> Node | None:
        match node:
            case ast.Name(name):
                return Node("name", name, line)
            case ast.Constant(value) if value is None or isinstance(value, bool):
                return Node("constant", str(value).lower(), line)
            case ast.Constant(value):
                is_number = isinstance(value, float) or (isinstance(value, int) and value < 2**256)
                return (
                    Node("number", repr(value), line) if is_number else Node("string", _string(value), line)
                )
            case ast.Attribute(inner, name):
                return Node("member", name, line, self._node(inner))
            case ast.Call(callee, arguments, keywords):
                return interpret(call(self._node(callee), self._nodes([*arguments, *keywords])))
            case ast.keyword(keyword, inner):
                return Node("keyword", keyword or "**", line, self._node(inner))
            case ast.Await(inner):
                return self._node(inner)
            case ast.Subscript(inner, position):
                return Node("index", "", line, *self._nodes([inner, position]))
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return Node("list", type(node).__name__.lower(), line, *self._nodes(items))
            case ast.Dict(keys, values):
                pairs = (each for pair in zip(keys, values, strict=True) for each in pair)
                return Node("list", "dict", line, *self._nodes(pairs))
            case ast.JoinedStr(values):
                shown = (each.value for each in values if isinstance(each, ast.FormattedValue))
                words = "".join(_string(each.value) for each in values if isinstance(each, ast.Constant))
                return Node("string", words, line, *self._nodes(shown))
            case ast.ExceptHandler(caught, bound, body):
                kind = self._node(caught) if caught else Node("name", "BaseException", line)
                return Node("handler", bound or "", line, kind, self._block(body, line))
        return self._operation(node, line)

    def _operation(self, node: ast.AST, line: int) -> Node | None:
        match node:
            case ast.BinOp(left, operator, right):
                return Node("binary", _operator(operator), line, *self._nodes([left, right]))
            case ast.BoolOp(operator, values):
                return Node("logic", _operator(operator), line, *self._nodes(values))
            case ast.UnaryOp(operator, operand):
                kind = "not" if isinstance(operator, ast.Not | ast.Invert) else "negative"
                return Node(kind, "", line, self._node(operand))
            case ast.Compare(left, operators, rights):
                links = [
                    Node("compare", _operator(operator), line, *self._nodes(sides))
                    for operator, *sides in zip(operators, [left, *rights], rights, strict=False)
                ]
                return links[0] if len(links) == 1 else Node("logic", "and", line, *links)
            case ast.IfExp(test, body, otherwise):
                return Node("if", "", line, *self._nodes([test, body, otherwise]))
            case ast.NamedExpr(target, value):
                return Node("assign", "=", line, *self._nodes([target, value]))
            case ast.Lambda(arguments, body):
                return self._lambda(arguments, self._node(body))
            case (
                ast.ListComp(element, sources)
                | ast.SetComp(element, sources)
                | ast.GeneratorExp(element, sources)
            ):
                sort = "lazy" if isinstance(node, ast.GeneratorExp) else ""
                return Node("each", sort, line, *self._nodes([element, *sources]))
            case ast.DictComp(key, value, sources):
                pair = Node("list", "dict", line, *self._nodes([key, value]))
                return Node("each", "", line, pair, *self._nodes(sources))
            case ast.comprehension(target, source, filters):
                return Node("generator", "", source.lineno, *self._nodes([target, source, *filters]))
        return None


def _string(value: object) -> str:
    if isinstance(value, int):
        return hex(value)  # Python refuses to print a huge one in decimal.
    return value if isinstance(value, str) else repr(value)
