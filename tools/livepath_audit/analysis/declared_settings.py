"""The flags, config fields and environment variables that one Python file accepts."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from livepath_audit.syntax.python.nodes import dotted_name, last_name

_SETTINGS_CLASS = re.compile(r"\w*(?:Config|Configuration|Settings|Options)")
_PLAIN_BASES = {"BaseSettings", "NamedTuple", "Struct", "object"}
_HOLDS_FLAGS = re.compile(r"(?i)(?:\w+_)?(?:args|arguments|opts?|options|flags|namespace|ns|parse_args)")
_HOLDS_FIELDS = re.compile(r"(?i)\w*(?:conf|config|cfg|settings|options|opts)")
READS_ALL = frozenset(
    {"vars", "asdict", "astuple", "fields", "model_dump", "model_dump_json", "dict", "_asdict", "__dict__"}
)
_ONLY_SHOWS = {"print", "debug", "info", "warning", "error", "repr", "str", "isinstance", "len", "hasattr"}
_PLAIN_ACTIONS = (None, "store", "store_true", "store_false", "store_const", "append", "count", "extend")
_KEPT_ON_PURPOSE = re.compile(
    r"(?i)suppress|deprecat|ignored|compatib|no effect|unused|no-?op|legacy|obsolete"
)

Kind = Literal["flag", "config field", "environment variable"]


class Declared(NamedTuple):
    kind: Kind
    # As the user spells it.
    name: str
    # The attribute or global through which code would read it. Empty if its own function shows it unread.
    read_as: str
    line: int
    # The class that has the field.
    owner: str = ""


def declared_in(statement: ast.stmt, nodes: list[ast.AST]) -> Iterator[Declared]:
    """`nodes` has the calls and definitions of a top-level statement."""
    if found := _from_environment(statement):
        yield Declared("environment variable", *found, statement.lineno)
    for node in nodes:
        if type(node) is ast.Call and last_name(node) == "add_argument":
            yield from _flag(node)
        elif type(node) is ast.ClassDef:
            yield from _fields(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.decorator_list:
            yield from _command_options(node)


def _strings(nodes: list[ast.expr]) -> list[str]:
    return [each.value for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str)]


def _spelling(call: ast.Call) -> tuple[str, str]:
    """An option's longest kind of flag, and the identifier that is made of it. Empty if it has no flag."""
    flags = [each.partition("/")[0].strip() for each in _strings(call.args) if each.startswith("-")]
    flag = next((each for each in flags if each.startswith("--")), "".join(flags[:1]))
    is_plain = len(_strings(call.args)) == len(call.args) and all(each.arg for each in call.keywords)
    said = " ".join(
        ast.unparse(each) for each in call.keywords if each.arg in ("help", "deprecated", "hidden")
    )
    if not is_plain or "hidden=" in said or _KEPT_ON_PURPOSE.search(said):
        return "", ""
    return flag, flag.lstrip("-").replace("-", "_")


def _flag(call: ast.Call) -> Iterator[Declared]:
    (flag, name), keywords = _spelling(call), {each.arg: each.value for each in call.keywords}
    action, dest = (keywords.get(key, ast.Constant(None)) for key in ("action", "dest"))
    is_plain = isinstance(action, ast.Constant) and action.value in _PLAIN_ACTIONS
    # A browser's options have a method of the same name, which takes a flag and nothing else.
    is_parser = bool(keywords) or re.search(r"(?i)pars|group", dotted_name(call.func))
    is_plain = is_plain or last_name(action) == "BooleanOptionalAction"
    if flag and is_parser and is_plain and isinstance(dest, ast.Constant):
        yield Declared("flag", flag, str(dest.value or name), call.lineno)


def _command_options(function: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[Declared]:
    """The options of a click or Typer command whose parameters it never uses."""
    marks = list(map(last_name, function.decorator_list))
    if not {"command", "group", "callback"} & set(marks) or "pass_context" in marks:
        return
    used = {each.id for s in function.body for each in ast.walk(s) if isinstance(each, ast.Name)}
    parameters = {each.arg: each for each in (*function.args.args, *function.args.kwonlyargs)}
    if used & {"locals", "vars"} or not set(marks) <= {"command", "group", "callback", "option", "argument"}:
        return
    options = [(each, "") for each in function.decorator_list if last_name(each) == "option"]
    defaults = zip(function.args.args[::-1], function.args.defaults[::-1], strict=False)
    options += [(value, each.arg) for each, value in defaults if last_name(value) == "Option"]
    for call, parameter in options:
        if isinstance(call, ast.Call) and not any(each.arg == "callback" for each in call.keywords):
            if parameter:
                flag = (
                    "" if _KEPT_ON_PURPOSE.search(ast.unparse(call)) else f"--{parameter.replace('_', '-')}"
                )
            else:
                flag, parameter = _spelling(call)
                parameter = next(filter(str.isidentifier, _strings(call.args)), parameter)
            if flag and parameter in parameters and parameter not in used and not parameter.startswith("_"):
                yield Declared("flag", flag, "", call.lineno)


def _fields(cls: ast.ClassDef) -> Iterator[Declared]:
    bases = set(map(last_name, cls.bases))
    is_record = bool(bases) or bool(cls.decorator_list)
    is_named = _SETTINGS_CLASS.fullmatch(cls.name) and is_record and bases <= _PLAIN_BASES | {"BaseModel"}
    dumps_of_itself = ("self" in map(last_name, read_whole(each)) for each in ast.walk(cls))
    if (is_named or "BaseSettings" in bases) and not any(dumps_of_itself):
        for field in (each for each in cls.body if isinstance(each, ast.AnnAssign)):
            name = dotted_name(field.target)
            is_field = "ClassVar" not in ast.unparse(field.annotation) and name != "model_config"
            if is_field and not name.startswith("_") and not _KEPT_ON_PURPOSE.search(ast.unparse(field)):
                yield Declared("config field", f"{cls.name}.{name}", name, field.lineno, cls.name)


def _from_environment(statement: ast.stmt) -> tuple[str, str] | None:
    """For `NAME = ... os.environ.get("VARIABLE") ...`, the variable and the name."""
    match statement:
        case ast.Assign(targets=[ast.Name(name)], value=value) | ast.AnnAssign(ast.Name(name), _, value) if (
            value
        ):
            for each in ast.walk(value):
                if isinstance(each, ast.Call) and dotted_name(each.func).endswith(("environ.get", "getenv")):
                    return next(((variable, name) for variable in _strings(each.args[:1])), None)
                if isinstance(each, ast.Subscript) and last_name(each.value) == "environ":
                    return next(((variable, name) for variable in _strings([each.slice])), None)
    return None


def read_whole(node: ast.AST) -> list[ast.expr]:
    """The objects of which an expression may read any attribute."""
    if type(node) is ast.Attribute:
        return [node.value] if node.attr in READS_ALL else []
    if type(node) is ast.Call and node.args:
        name = last_name(node)
        is_computed = name == "getattr" and not _strings(node.args[1:2])
        return node.args[:1] if is_computed or name in READS_ALL else []
    return []


def handed_over(nodes: list[ast.AST]) -> set[tuple[Kind, str]]:
    """Where parsed flags or a config object go whole: the callee's name, or "*" for reflection."""
    found: set[tuple[Kind, str]] = set()
    for node in nodes:
        for name in map(last_name, read_whole(node)):
            found.update([("flag", "*")] if _holds_flags(name) else [])
            found.update([("config field", "*")] if _HOLDS_FIELDS.fullmatch(name) else [])
        if type(node) is ast.Call:
            for given in (*node.args, *[each.value for each in node.keywords if each.arg]):
                if _holds_flags(last_name(given)):
                    found.add(("flag", last_name(node)))
    return {
        (kind, callee)
        for kind, callee in found
        if not (callee in _ONLY_SHOWS or callee == "getattr" or callee.startswith("parse_"))
    }


@lru_cache(maxsize=4096)
def _holds_flags(name: str) -> bool:
    return bool(_HOLDS_FLAGS.fullmatch(name))
