"""CMake scripts: the options that they declare, and the commands that they could run in any configuration.

The interpreter takes every arm of an `if`, and expands a variable that it does not know to `*`.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from livepath_audit.errors import CannotCheck, SourceError
from livepath_audit.project.paths import joined
from livepath_audit.project.tree import Project

_TOKEN = re.compile(
    r"""\#\[(=*)\[.*?(?:\]\1\]|\Z) | \#[^\n]* | \[(=*)\[.*?(?:\]\2\]|\Z) | "(?:[^"\\]|\\.)*+"? | [()]
    | (?:[^\s()"\\\#]|\\.)(?:[^\s()"\\\#]|\\.|"[^"\n]*")*+""",
    re.DOTALL | re.VERBOSE,
)
_VARIABLE = re.compile(r"\$(?:ENV)?\{([^${}]*)\}")
_CLOSERS = {
    "if": "endif",
    "foreach": "endforeach",
    "while": "endwhile",
    "function": "endfunction",
    "macro": "endmacro",
}
_SOURCE_FOLDERS = ("CMAKE_CURRENT_SOURCE_DIR", "CMAKE_CURRENT_LIST_DIR")
_MAX_STEPS = 2_000_000
_MAX_DEPTH = 100
_MAX_LENGTH = 2_000_000


@dataclass(slots=True)
class Statement:
    """A command as it is written. One that opens a block holds the block's commands in `body`."""

    name: str
    arguments: list[str]
    path: str
    line: int
    body: list["Statement"]


@dataclass(slots=True)
class Call:
    """A command with its arguments expanded. An absolute path starts at the audited root."""

    name: str
    arguments: list[str]
    folder: str
    path: str
    line: int
    # How many `if` blocks are around it.
    conditions: int


@dataclass(slots=True)
class _Frame:
    variables: dict[str, str]
    folder: str
    conditions: int = 0
    parent: "_Frame | None" = None
    # The outermost call of a function, which is the line that a reader would edit.
    caller: Statement | None = None


def options_off_by_default(project: Project) -> list[str]:
    """The options that every `option()` command of the project leaves off."""
    is_off: dict[str, bool] = {}
    pending: list[Statement] = []
    for path in (path for path in project.files if path.endswith(("CMakeLists.txt", ".cmake"))):
        with suppress(SourceError):
            if "option" in (text := project.read_text(path)).lower():
                pending += _statements(text, path)
    for statement in pending:
        pending += statement.body
        if statement.name == "option" and statement.arguments:
            name, default = statement.arguments[0], "".join(statement.arguments[2:]).strip('"')
            is_off[name] = is_off.get(name, True) and default.upper() in ("", "OFF", "FALSE", "NO", "0")
    return [name for name, off in is_off.items() if off and name.isidentifier()]


def _statements(text: str, path: str) -> list[Statement]:
    open_blocks = [Statement("", [], path, 0, [])]
    word, arguments, depth, line, counted = "", list[str](), 0, 1, 0
    for token in _TOKEN.finditer(text):
        found = token[0]
        if found[0] == "#":
            continue
        if found in "()":
            depth = max(0, depth + (1 if found == "(" else -1))
            if found == ")" and not depth:
                statement = Statement(word, arguments, path, line, [])
                if word == _CLOSERS.get(open_blocks[-1].name):
                    open_blocks.pop()
                else:
                    open_blocks[-1].body.append(statement)
                    open_blocks += [statement] if word in _CLOSERS else []
        elif depth:
            arguments.append(found)
        else:
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            word, arguments = found.lower(), []
    return open_blocks[0].body


class Interpreter:
    """Follows variables, functions, loops and includes, and collects every other command in `calls`."""

    def __init__(self, files: list[str], read: Callable[[str], str]) -> None:
        self._files, self._read = dict.fromkeys(files), read
        self._functions: dict[str, Statement] = {}
        self._active: list[str] = []
        self._steps = 0
        self.visited: set[str] = set()
        self.calls: list[Call] = []

    def configure(self, folder: str) -> None:
        top = "/" + folder
        self._subdirectory(folder, _Frame({"CMAKE_SOURCE_DIR": top, "PROJECT_SOURCE_DIR": top}, folder))

    def _subdirectory(self, folder: str, outer: _Frame) -> None:
        variables = {**outer.variables, **dict.fromkeys(_SOURCE_FOLDERS, "/" + folder)}
        self._run_file(joined(folder, "CMakeLists.txt"), _Frame(variables, folder, outer.conditions, outer))

    def _run_file(self, path: str, frame: _Frame) -> None:
        if path in self._files and path not in self._active:
            self.visited.add(path)
            self._nested(path, _statements(self._read(path), path), frame)

    def _nested(self, name: str, body: list[Statement], frame: _Frame) -> None:
        self._active.append(name)
        self._steps += 1
        for statement in body:
            if self._steps > _MAX_STEPS or len(self._active) > _MAX_DEPTH:
                limits = f"{_MAX_STEPS:,} steps or {_MAX_DEPTH} levels"
                raise CannotCheck(f"{statement.path}:{statement.line}: reading this takes more than {limits}")
            self._run(statement, frame)
        self._active.pop()

    def _expand(self, statement: Statement, frame: _Frame) -> list[str]:
        arguments: list[str] = []
        for written in statement.arguments:
            value, quoted = written.strip('"'), written.startswith('"')
            for _ in range(5):
                if "$" in value and len(value) < _MAX_LENGTH:
                    value = _VARIABLE.sub(lambda match: frame.variables.get(match[1], "*"), value)
            self._steps += 1 + len(value) // 200
            arguments += [value] if quoted else filter(None, value.split(";"))
        return arguments

    def _run(self, statement: Statement, frame: _Frame) -> None:
        name, arguments = statement.name, self._expand(statement, frame)
        first = arguments[0] if arguments else ""
        if name in ("function", "macro"):
            self._functions[first.lower()] = statement
        elif name in ("if", "while"):
            frame.conditions += 1
            self._nested(name, statement.body, frame)
            frame.conditions -= 1
        elif name == "foreach":
            for item in _loop_items(arguments[1:], frame):
                frame.variables[first] = item
                self._nested(name, statement.body, frame)
        elif name in self._functions and name not in self._active:
            self._call(self._functions[name], statement, arguments, frame)
        elif name == "add_subdirectory":
            for path in self._matching(locate(frame.folder, f"{first}/CMakeLists.txt"), False):
                self._subdirectory(posixpath.dirname(path), frame)
        elif name == "include":
            self._include(first, frame)
        elif not self._assigns(name, arguments, frame):
            where = frame.caller or statement
            words = [word for argument in arguments for word in argument.split(";")]
            self.calls.append(Call(name, words, frame.folder, where.path, where.line, frame.conditions))

    def _include(self, name: str, frame: _Frame) -> None:
        is_module = not name.endswith((".cmake", ".txt"))
        for path in self._matching(f"*{name}.cmake" if is_module else locate(frame.folder, name), True):
            before = frame.variables["CMAKE_CURRENT_LIST_DIR"]
            frame.variables["CMAKE_CURRENT_LIST_DIR"] = "/" + posixpath.dirname(path)
            self._run_file(path, frame)
            frame.variables["CMAKE_CURRENT_LIST_DIR"] = before

    def _call(self, function: Statement, call: Statement, arguments: list[str], frame: _Frame) -> None:
        parameters = function.arguments[1:]
        inner = _Frame(dict(frame.variables), frame.folder, frame.conditions, frame, frame.caller or call)
        bound = {f"ARGV{index}": value for index, value in enumerate(arguments)}
        bound |= {"ARGV": ";".join(arguments), "ARGN": ";".join(arguments[len(parameters) :])}
        bound |= dict(zip(parameters, arguments, strict=False))
        inner.variables.update(bound)
        self._nested(call.name, function.body, inner)
        if function.name == "macro":
            frame.variables.update({key: value for key, value in inner.variables.items() if key not in bound})

    def _matching(self, pattern: str, recurse: bool) -> list[str]:
        if not re.search(r"[*?\[]", pattern):
            return [pattern] if pattern in self._files else []
        self._steps += len(self._files) // 20
        found = (path for path in self._files if fnmatchcase(path, pattern))
        return [path for path in found if recurse or path.count("/") == pattern.count("/")]

    def _assigns(self, name: str, arguments: list[str], frame: _Frame) -> bool:
        """Carries out a command that only sets variables. False for any other."""
        variables = frame.variables
        match name, arguments:
            case "set", [key, *values]:
                target = frame.parent if values[-1:] == ["PARENT_SCOPE"] and frame.parent else frame
                values = values[
                    : next((at for at, v in enumerate(values) if v in ("CACHE", "PARENT_SCOPE")), None)
                ]
                if frame.conditions and not frame.caller and "." in target.variables.get(key, "")[-5:]:
                    values = [*target.variables[key].split(";"), *values]  # Each arm's sources may be built.
                target.variables[key] = ";".join(dict.fromkeys(values) if frame.conditions else values)
            case "list", ["APPEND" | "PREPEND", key, *values]:
                variables[key] = ";".join(filter(None, [variables.get(key, ""), *values]))
            case "list", ["REMOVE_ITEM" | "FILTER", key, *values] if (
                not frame.conditions and key in variables
            ):
                variables[key] = ";".join(_remaining(variables[key].split(";"), arguments[0], values))
            case "file", ["GLOB" | "GLOB_RECURSE" as kind, key, *patterns]:
                variables[key] = ";".join(self._glob(patterns, frame.folder, kind == "GLOB_RECURSE"))
            case "aux_source_directory", [folder, key]:
                found = self._glob([f"{folder}/*.c*"], frame.folder, False)
                variables[key] = ";".join([*filter(None, [variables.get(key)]), *found])
            case "get_filename_component", [key, value, part, *_]:
                tail = posixpath.basename(value)
                parts = {
                    "NAME": tail,
                    "NAME_WE": tail.partition(".")[0],
                    "NAME_WLE": posixpath.splitext(tail)[0],
                }
                variables[key] = (parts | {"ABSOLUTE": value, "DIRECTORY": posixpath.dirname(value)}).get(
                    part, "*"
                )
            case "string", ["REPLACE", old, new, key, *values]:
                variables[key] = ";".join(values).replace(old, new)[:_MAX_LENGTH] if old else "*"
            case "project", [title, *_]:
                variables["PROJECT_SOURCE_DIR"] = variables[f"{title}_SOURCE_DIR"] = "/" + frame.folder
                variables["PROJECT_NAME"] = title
            case "cmake_parse_arguments", ["PARSE_ARGV", skip, prefix, flags, single, multiple] if (
                skip.isdigit()
            ):
                values = variables.get("ARGV", "").split(";")[int(skip) :]
                variables.update(_keywords(prefix, flags, single, multiple, values))
            case "cmake_parse_arguments", [prefix, flags, single, multiple, *values]:
                variables.update(_keywords(prefix, flags, single, multiple, ";".join(values).split(";")))
            case "string" | "math" | "cmake_path", _:
                variables.update({word: "*" for word in arguments[1:] if word in variables})
            case _:
                return name in ("list", "message", "elseif", "else", "option")
        return True

    def _glob(self, patterns: list[str], folder: str, recurse: bool) -> Iterator[str]:
        base = (
            locate(folder, patterns[patterns.index("RELATIVE") - len(patterns) + 1])
            if "RELATIVE" in patterns
            else None
        )
        for pattern in patterns:
            for path in self._matching(locate(folder, pattern), recurse):
                yield "/" + path if base is None else posixpath.relpath(path, base or ".")


def locate(folder: str, argument: str) -> str:
    """The path from the root that an argument means. It stays a pattern if it starts with an unknown."""
    return (
        argument
        if argument.startswith("*/") and "*" not in argument[1:]
        else joined(folder, argument).lstrip("/")
    )


def _loop_items(arguments: list[str], frame: _Frame) -> list[str]:
    if arguments[:1] == ["RANGE"] or arguments[:2] == ["IN", "ZIP_LISTS"]:
        return ["*"]
    if arguments[:1] != ["IN"]:
        return arguments
    items, mode = list[str](), ""
    for word in arguments[1:]:
        if word in ("LISTS", "ITEMS"):
            mode = word
        else:
            items += filter(None, frame.variables.get(word, "*").split(";")) if mode == "LISTS" else [word]
    return items


def _remaining(items: list[str], operation: str, arguments: list[str]) -> list[str]:
    if operation == "REMOVE_ITEM":
        return [item for item in items if item not in arguments]
    try:
        return [item for item in items if bool(re.search(arguments[-1], item)) == (arguments[0] == "INCLUDE")]
    except (re.error, IndexError):
        return items


def _keywords(prefix: str, flags: str, single: str, multiple: str, values: list[str]) -> dict[str, str]:
    unparsed = "UNPARSED_ARGUMENTS"
    groups: dict[str, list[str]] = {
        key: [] for key in f"{flags};{single};{multiple};{unparsed}".split(";") if key
    }
    current = unparsed
    for value in filter(None, values):
        if value in groups:
            current = unparsed if value in flags.split(";") else value
        else:
            groups[current].append(value)
            current = unparsed if current in single.split(";") else current
    return {f"{prefix}_{key}": ";".join(found) for key, found in groups.items()}
