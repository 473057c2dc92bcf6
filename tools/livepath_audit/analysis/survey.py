"""What the findings need to know of a Python file besides its call graph. The front end parses it."""

import ast
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from livepath_audit.analysis.declared_settings import READS_ALL, Declared, Kind, declared_in, handed_over
from livepath_audit.syntax.python.nodes import COMPOUND, dotted_name, last_name, nested_statements

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# Deriving from one of these, or being decorated by one, registers a class nowhere.
_INERT = re.compile(
    r"object|\w*(Error|Exception|Warning|Enum)|NamedTuple|TypedDict|BaseModel|Generic|str|int"
    r"|dataclass|define|frozen|final|unique"
)
_APPLICATIONS = frozenset(
    {"FastAPI", "Starlette", "Flask", "Quart", "Sanic", "Litestar", "Chalice", "Bottle", "Celery"}
    | {"get_wsgi_application", "get_asgi_application", "FunctionApp", "FastMCP", "Dash", "Mangum"}
)
# The fields that hold no node, or only a context or an operator.
_FLAT_FIELDS = {"ctx", "op", "ops", "type_comment", "conversion", "simple", "is_async", "level", "arg"}
_STATEMENTS = frozenset({ast.AugAssign, ast.MatchClass, ast.Import, ast.ImportFrom})
_DEFINITIONS = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef})


class ClassOutline(NamedTuple):
    name: str
    line: int
    end_line: int
    # Whether only code that spells its name can use it.
    is_inert: bool


@dataclass(slots=True)
class Survey:
    classes: list[ClassOutline] = field(default_factory=list)
    # The lines of functions that only declare an interface, and of other methods that do nothing.
    declarations: set[int] = field(default_factory=set)
    empty_methods: set[int] = field(default_factory=set)
    # The names of the methods that it only declares, and the lines of subclasses' methods that only raise.
    abstract_names: set[str] = field(default_factory=set)
    refusing_methods: set[int] = field(default_factory=set)
    # The first part of each absolute import.
    packages: set[str] = field(default_factory=set)
    # The globals and functions that hold or make a framework's application object.
    applications: list[str] = field(default_factory=list)
    is_script: bool = False
    # The attributes that it loads and the words of its short strings; then its other names and imports.
    attributes: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    # What it takes with `from`. That uses a file, but not yet a class.
    imported: set[str] = field(default_factory=set)
    settings: list[Declared] = field(default_factory=list)
    handed_over: set[tuple[Kind, str]] = field(default_factory=set)


def survey(tree: ast.Module) -> Survey:
    found, strings = Survey(), set[str]()
    _add_definitions(found, tree, None, "", False)
    for statement in tree.body:
        found.is_script |= _runs_something(statement)
        nodes = _scan(found, statement, strings)
        found.settings += declared_in(statement, nodes)
        found.handed_over.update(handed_over(nodes))
        if any(type(each) is ast.Call and last_name(each) in _APPLICATIONS for each in nodes):
            found.applications.append(_bound_name(statement))
    found.attributes.update(word for text in strings for word in _words_in(text))
    return found


def _scan(found: Survey, statement: ast.stmt, strings: set[str]) -> list[ast.AST]:
    """Notes what a statement mentions, and returns its calls, definitions and reads of whole objects.

    This visits every node of the tree, so the commonest kinds are spelled out.
    """
    nodes: list[Any] = [statement]
    notable: list[ast.AST] = []
    # The strings that declare an option are no mention of the attribute that it fills.
    declaring: set[ast.AST] = set()
    for node in nodes:
        if (kind := type(node)) is ast.Name:
            if type(node.ctx) is ast.Load:
                found.names.add(node.id)
        elif kind is ast.Attribute:
            nodes.append(node.value)
            if type(node.ctx) is ast.Load:
                found.attributes.add(node.attr)
            if node.attr in READS_ALL:
                notable.append(node)
        elif kind is ast.Constant:
            if type(node.value) is str and len(node.value) < 200 and node not in declaring:
                strings.add(node.value)
        elif kind is ast.Call:
            notable.append(node)
            nodes += (node.func, *node.args, *[each.value for each in node.keywords])
            if last_name(node) == "add_argument":
                declaring.update(ast.walk(node))
        else:
            if kind in _DEFINITIONS:
                notable.append(node)
            elif kind in _STATEMENTS:
                _add_mentions(found, node)
            for name in _child_fields(node.__class__):
                if type(value := getattr(node, name)) is list:
                    nodes += value
                elif value is not None:
                    nodes.append(value)
    return notable


@cache
def _child_fields(kind: Any) -> list[str]:
    return [name for name in getattr(kind, "_fields", ()) if name not in _FLAT_FIELDS]


def _add_definitions(
    found: Survey, scope: ast.AST, owner: ast.ClassDef | None, prefix: str, is_typing: bool
) -> None:
    for node in nested_statements(scope):
        if isinstance(node, ast.ClassDef):
            used = [*map(_unsubscripted, node.bases), *map(last_name, node.decorator_list)]
            is_inert = all(map(_INERT.fullmatch, used)) and not (node.keywords or owner or is_typing)
            end = node.end_lineno or node.lineno
            found.classes.append(ClassOutline(prefix + node.name, node.lineno, end, is_inert))
            _add_definitions(found, node, node, f"{prefix}{node.name}.", is_typing)
        elif isinstance(node, _Function):
            if is_typing or _is_declaration(node, owner):
                found.declarations.add(node.lineno)
                found.abstract_names.update([node.name] if owner else [])
            elif owner and owner.bases and [type(each) for each in _code(node)] == [ast.Raise]:
                found.refusing_methods.add(node.lineno)
            elif owner and all(isinstance(each, ast.Pass | ast.Return) for each in _code(node)):
                found.empty_methods.add(node.lineno)
            _add_definitions(found, node, None, f"{prefix}{node.name}.", is_typing)
        elif isinstance(node, ast.If) and last_name(node.test) == "TYPE_CHECKING":
            _add_definitions(found, ast.Module(node.body, []), owner, prefix, True)
            _add_definitions(found, ast.Module(node.orelse, []), owner, prefix, is_typing)
        elif type(node) in COMPOUND:
            _add_definitions(found, node, owner, prefix, is_typing)


def _unsubscripted(base: ast.expr) -> str:
    return last_name(base.value if isinstance(base, ast.Subscript) else base)


def _code(function: _Function) -> list[ast.stmt]:
    """Its statements, without the docstring and `...`. A `return` of something computed does not count."""
    code = [s for s in function.body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
    return [
        ast.Expr(s.value)
        if isinstance(s, ast.Return) and s.value and type(s.value) is not ast.Constant
        else s
        for s in code
    ]


def _is_declaration(function: _Function, owner: ast.ClassDef | None) -> bool:
    marks = map(last_name, function.decorator_list)
    if any(each == "overload" or each.startswith("abstract") for each in marks):
        return True
    match _code(function):
        case [] if owner:
            return True
        case [ast.Pass()] if owner:
            return "Protocol" in map(_unsubscripted, owner.bases)
        case [ast.Raise(exc=error)] if owner and error:
            return last_name(error) == "NotImplementedError"
    return False


def _runs_something(statement: ast.stmt) -> bool:
    """Whether a top-level statement is a `__main__` test, a call or a loop."""
    if isinstance(statement, ast.If):
        return isinstance(statement.test, ast.Compare) and dotted_name(statement.test.left) == "__name__"
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return is_call or isinstance(statement, ast.For | ast.While | ast.With)


def _bound_name(statement: ast.stmt) -> str:
    match statement:
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            return name
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
            return name
    return ""


def _words_in(text: str) -> list[str]:
    """The names that a string may stand for: a key, a dotted path or a flag, or the fields of a format."""
    if " " in text.strip():
        return re.findall(r"(?<=[{.\[(])\w+", text)
    return re.findall(r"\w+", text.lstrip("-").replace("-", "_"))


def _add_mentions(found: Survey, node: ast.AST) -> None:
    if type(node) is ast.AugAssign:
        found.attributes.add(last_name(node.target))
    elif type(node) is ast.MatchClass:
        found.attributes.update(node.kwd_attrs)
    elif type(node) is ast.Import:
        found.packages.update(each.name.partition(".")[0] for each in node.names)
        found.names.update(part for each in node.names for part in each.name.split("."))
    elif type(node) is ast.ImportFrom:
        parts = (node.module or "").split(".")
        found.packages.update(() if node.level else parts[:1])
        found.names.update(parts, (each.name for each in node.names if each.asname))
        found.imported.update(each.name for each in node.names)
