"""The commands in the files of task runners: tox, nox, invoke, hatch, just, Jenkins and Windows shells.

Each is turned into a line of shell code, which is near enough to tell what it runs.
"""

import ast
import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.python import assigned_values
from livepath_audit.project.manifests.shell import Script
from livepath_audit.project.tables import parse_ini, parse_toml

TASK_FILE = re.compile(
    r"(?:^|/)(?:tox\.ini|(?:pyproject|tox|hatch|pixi)\.toml|noxfile\.py|[Jj]ustfile|Jenkinsfile|[^/]+\.(?:bat|ps1))$"
    r"|^tasks\.py$"
)
_TASK_KEYS = ("commands", "scripts", "tasks", "test-command")
_PLACEHOLDER = re.compile(r"\{(?:(?:posargs|args|env:\w+):?([^{}]*)|\{? *(\w+) *\}?)\}")


def tasks_in(path: str, text: str, parse: Callable[[str], ast.Module]) -> list[Script]:
    """`parse` gives the tree of a Python file from its path."""
    try:
        if path.endswith(".py"):
            code = "\n".join(_python_tasks(parse(path)))
        elif path.endswith((".ini", ".toml")):
            code = "\n".join(_declared_tasks(parse_ini(text) if path.endswith(".ini") else parse_toml(text)))
            code = re.sub(r"(?m)^[\w!,{} -]+: ", "", code)  # A condition of tox, such as `py312:`.
        elif path.endswith((".bat", ".ps1")):
            code = re.sub(r"[`^]\n", " ", text).replace("\\", "/")
        else:  # Jenkins hands a string to `sh`.
            code = re.sub(r"(?m)^[ \t]*(?:sh|bat)\b[^'\"\n]*['\"]+(.*?)['\")]{0,4}$", r"\1", text)
    except RecursionError as error:
        raise SourceError("nested too deeply") from error
    for _ in range(3):  # `{posargs:tests}` leaves its default, and `{toxinidir}` becomes a variable.
        code = _PLACEHOLDER.sub(lambda found: f"${found[2]}" if found[2] else found[1], code)
    lines = code.replace("$$", "$").replace("\\\n", " ").split("\n")
    return [Script(line.strip().lstrip("@&-")) for line in lines if line.strip()]


def _declared_tasks(value: Any, is_task: bool = False, in_list: bool = False) -> Iterator[str]:
    """A command is a string, or a list of words inside a list of commands."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _declared_tasks(
                inner, (is_task or key in _TASK_KEYS) and key not in ("help", "description")
            )
    elif isinstance(value, list) and is_task and in_list:
        yield shlex.join(word for word in value if isinstance(word, str))
    elif isinstance(value, list):
        yield from (command for item in value for command in _declared_tasks(item, is_task, True))
    elif isinstance(value, str) and is_task:
        yield value


def _python_tasks(tree: ast.Module) -> Iterator[str]:
    """The strings in each call of `run`, with those in the variables that it is given."""
    assigned = assigned_values(tree)

    def strings(node: ast.AST, follow: bool) -> list[str]:
        if isinstance(node, ast.Name):
            return strings(assigned[node.id], False) if follow and node.id in assigned else []
        if isinstance(node, ast.Constant):
            return [node.value] if isinstance(node.value, str) else []
        return [each for child in ast.iter_child_nodes(node) for each in strings(child, follow)]

    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if getattr(call.func, "attr", getattr(call.func, "id", "")) == "run":
            words = [word for argument in call.args for word in strings(argument, True)]
            # Invoke takes a whole command line, and nox takes its words.
            yield " ".join(words) if words and " " in words[0] else shlex.join(words)
