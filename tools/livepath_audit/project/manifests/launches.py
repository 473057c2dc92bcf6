"""The Python code that a project's other files start: deployments, scripts, CI jobs and notebooks.

Shell scripts, makefiles and CI jobs are parsed, so what they never run does not count. Every other format,
from a Dockerfile to a Helm template, is only split into words. One scanner then looks through the words for
a program that runs Python, or for a setting that names a handler. It may well name things that are not in the
tree, and the caller drops those.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests import is_launcher, notebooks
from livepath_audit.project.manifests.commands import ASSIGNMENT, NEVER_FAILS, program, reachable
from livepath_audit.project.manifests.scripts import is_yaml, scripts_in
from livepath_audit.project.manifests.shell import Script, Words
from livepath_audit.project.paths import joined
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project

# These take a file or `-m MODULE`, and run it as `__main__`.
_INTERPRETER = re.compile(
    r"(?:i?python|pypy)[\d.]*(?:\.exe)?|py|torchrun|accelerate|deepspeed|spark-submit|coverage"
    r"|streamlit|chainlit|gradio|marimo|uv|poetry|pdm|pipenv|hatch|pipx|%run"
)
# These import a module, and take an application from it.
_SERVER = re.compile(
    r"uvicorn|gunicorn|hypercorn|daphne|granian|waitress-serve|uwsgi|fastapi|flask|quart|sanic|litestar"
    r"|celery|dramatiq|huey_consumer(?:\.py)?|arq|taskiq|faust|faststream|locust|modal|bentoml"
)
# The settings and options whose value is a module or an application, and those that name a function.
_APPLICATION_KEY = re.compile(r"(?i)(?:flask|quart|celery|uvicorn)_app|app_module|wsgi(?:-file)?")
_TARGET_OPTIONS = ("", "-A", "--app", "-c", "--config", "-f", "-w", "--file", "-k", "--worker-class")
_OBJECT_KEY = re.compile(
    r"(?i)app|entry|handler|factory|call|sgi|module|serv|script|run|agent|graph|predict|train|^use$"
)
_HANDLER_KEY = re.compile(r"(?i)handler|app_function|cmd|command")
_BEFORE_PROGRAM = re.compile(r"(?i)cmd|command|entry(?:point)?|run|exec\w*|script|web|worker|\w+_file|&&|\*")
_NAME = r"[^\W\d][\w.]*"
_OBJECT = re.compile(rf"([\w./*-]+):({_NAME})")
_MODULE = re.compile(rf"{_NAME}(?:\*[\w.*]*)?")
_WORD = re.compile(r"[^\s\"'`,=\[\]();\\]+")
# These stand between a program and its arguments.
_FILLERS = ("-", ":", "args:")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?[-=]([^{}]*))?\}|\$(\w+)")
_MAY_LAUNCH = re.compile(
    rf"(?i)python|\.py\b|\w:[a-z_]|handler|\.(?-i:[A-Z])|formatters|operationId|entry_point|_app\b|_module|{_SERVER.pattern}"
)
_CI_FILE = re.compile(r"(?i)(?:^|/)\.(?!platform|ebextensions)[\w-]+/|gitlab-ci|travis|pipelines")
_DEPLOYMENT = re.compile(r"(?i)(?:docker|container|proc)file|compose|\.service|supervisor|^(?:fly|app)\.")
# The entry points of pyproject.toml have a reader of their own, and its linters' settings start nothing.
_TASK_TABLE = re.compile(
    r"(?ms)^\[+tool\.(?:fastapi|poe|pdm|hatch|pixi|taskipy|rye|tox|vercel)\b.*?(?=^\[|\Z)"
)
_GUIDE = re.compile(r"(?i)(?:^|/)(?:readme[^/]*|docs?/.*\.(?:md|rst))$")
_PYTHON_TEMPLATE = re.compile(r"\.py[.-]\w+$")
_QUOTED_NAME = re.compile(r"""["'](\w+(?:\.\w+)+)["']""")
_LOGGING_CLASS = re.compile(r"""(?m)^[ \t"']*(?:\(\)|class)["' ]*[:=]["' ]*(\w+(?:\.\w+)+)""")
# An environment variable whose value is a class, as in `STORAGE_BACKEND=shop.stores.Bucket`.
_CLASS_SETTING = re.compile(
    r"""(?m)^[^#\n]{0,20}?\b[A-Z][A-Z\d_]++["' ]*[:=]["' ]*((?:\w+\.)+[A-Z]\w*)["' ]*\r?$"""
)
# A setting or a list's item whose whole value is a dotted name, as in `cleanup: shop.jobs.clean`.
_DOTTED_VALUE = re.compile(
    r"""(?m)^[ \t]*+(?:- ++)?(?:["']?[\w.-]++["']? *+[:=] *+)?"""
    r"""["']?((?:\w++\.)*\w++[.:]\w++)["']?,?[ \t\r]*+(?:#.*)?$"""
)
_CONFIGURATION = re.compile(r"(?i)(?:conf|cfg|setting|param|recipe).*\.(?:ya?ml|toml)$|\.(?:ini|cfg|conf)$")
# These name code only to document it, or to exempt it from a check.
_OF_DEVELOPERS = re.compile(
    r"(?i)(?:^|/)(?:\.|pyproject|setup\.|tox|mypy|ruff|pytest|mkdocs|_quarto)|baseline"
)
_CODE_BLOCK = re.compile(r"(?ms)^[ \t]*```.*?^[ \t]*```|^(?: {3,}|\t)[^\n]*|`[^`\n]+`")
# How far after a program its target may stand, and how many values of a variable are tried.
_MOST_ARGUMENTS, _MOST_VALUES = 40, 20


class Launch(NamedTuple):
    """`script` runs as `__main__`, a server takes an `application`, and a notebook `uses` a name.

    A name is `configured` if it is the value of a setting, whose reader is not known.
    """

    how: Literal["script", "application", "uses", "configured"]
    # A dotted name or the path of a file. `*` stands for a part that is computed.
    target: str
    attribute: str = ""
    # The folder in which it probably runs.
    folder: str = ""
    # Whether it is what a container or a host runs, and not a chore of the developers.
    is_deployed: bool = False


def find_launches(project: Project) -> list[Launch]:
    """A file that cannot be read starts nothing. What it would have started shows as a missing root."""
    found: dict[Launch, None] = {}
    for path in [*filter(is_launcher, project.files), *project.ci_files()]:
        folder, name = posixpath.split(path)
        role = project.role(posixpath.join(folder, "_"))
        if (
            role is Role.PRODUCTION or (role is Role.SUPPORT and _GUIDE.search(path))
        ) and ".agents/" not in path:
            is_deployed = bool(_DEPLOYMENT.search(name)) and not _CI_FILE.search(path)
            with suppress(SourceError):
                text = project.read_text(path)
                for each in (*_launches_in(path, text), *_configured(path, text)):
                    found[each._replace(folder=joined(folder, each.folder), is_deployed=is_deployed)] = None
    return list(found)


def _launches_in(path: str, text: str) -> Iterator[Launch]:
    if path.endswith(".ipynb") or re.match(r"#!.*python", text):
        code = notebooks.code_of(text) if path.endswith(".ipynb") else text
        yield from _uses(code)
        yield from _scan(_words("\n".join(re.findall(r"(?m)^\s*(?:!|(?=%run))(.*)", code))))
    elif _PYTHON_TEMPLATE.search(path):
        yield from _uses(text)
        yield from _named(_QUOTED_NAME.findall(text))
    elif path.endswith("config.json"):  # Transformers loads the classes of a model's `auto_map`.
        yield from _named(_QUOTED_NAME.findall("".join(re.findall(r'"auto_map"\s*:[^}]*', text))))
    elif not _MAY_LAUNCH.search(text) or "\0" in text:
        return
    elif _GUIDE.search(path):
        yield from (each for block in _CODE_BLOCK.findall(text) for each in _scan(_words(block)))
    elif (not is_yaml(path) or _CI_FILE.search(path)) and (scripts := scripts_in(path, text)):
        for script in (each for each in scripts if each.is_enabled and each.text):
            yield from _in_shell(script)
    else:
        if path.endswith("pyproject.toml"):
            text = "".join(_TASK_TABLE.findall(text))
        elif "uwsgi" in text.lower():
            text = re.sub(r"(?m)^\s*module\b", "wsgi", text)
        yield from _scan(_words(text))
        yield from _operations(text)
        yield from _named(_CLASS_SETTING.findall(text))
        yield from _named(_LOGGING_CLASS.findall(text) if "formatters" in text else [])
        for name in re.findall(r"""(?:\bentry_point\s*=\s*"|--entry-point[= ]|--target[= ])(\w+)""", text):
            yield Launch("application", "main", name)  # A Google Cloud function.


def _configured(path: str, text: str) -> Iterator[Launch]:
    names = _CLASS_SETTING.findall(text) if not _GUIDE.search(path) else []
    if _CONFIGURATION.search(path) and not _OF_DEVELOPERS.search(path):
        names += _DOTTED_VALUE.findall(text)
    parts = (each.replace(":", ".").rpartition(".") for each in names)
    return (Launch("configured", module, name) for module, _, name in parts)


def _uses(code: str) -> Iterator[Launch]:
    return (Launch("uses", module, name) for module, name in notebooks.imported_names(code))


def _named(dotted_names: list[str]) -> Iterator[Launch]:
    parts = (each.rpartition(".") for each in dotted_names)
    return (Launch("uses", module, name) for module, _, name in parts)


def _operations(specification: str) -> Iterator[Launch]:
    """The handlers that Connexion takes from an OpenAPI file. Any controller may hold any operation."""
    controllers = set(re.findall(r"router-controller\W+([\w.]+)", specification))
    for name in re.findall(r"operationId\W+([\w.]+)", specification):
        module, _, function = name.rpartition(".")
        for each in [module] if module else sorted(controllers)[:_MOST_VALUES]:
            yield Launch("application", each, function)


def _words(text: str) -> Words:
    """Without comments, and without the punctuation of YAML, JSON and TOML."""
    text = re.sub(r"(?m)(?:^[ \t]*;|(?:^|[ \t])#).*", "", text)
    text = _VARIABLE.sub(lambda found: found[2] or _unknown(found[1] or found[3]), text)
    return [word.removesuffix(":") for word in _WORD.findall(text) if word not in _FILLERS]


def _unknown(variable: str) -> str:
    return "python" if re.search(r"(?i)python|^py$", variable) and "path" not in variable.lower() else "*"


def _in_shell(script: Script) -> Iterator[Launch]:
    variables, folder = defaultdict(list, {name: [*each] for name, each in script.variables.items()}), ""
    functions = [script.block]
    for command in (command for block in functions for command in reachable(block)):
        words = command.words
        for assigned in filter(None, map(ASSIGNMENT.fullmatch, words)):
            variables[assigned[1]].append(assigned[2])
        if words[:1] == ["function"]:
            functions += (branch.body for branch in command.branches)
        elif words[:1] == ["for"] and words[1:]:
            variables[words[1]] = words[2:]
        elif words[:1] == ["cd"]:
            folder = words[-1]
        elif not command.branches and program(words)[0] not in NEVER_FAILS - {"export"}:
            found = list(_uses(command.code) if "import " in command.code else ())
            for line in _expanded(" ".join(words), variables):
                found += _scan(["command", *_words(line)])
            yield from (each._replace(folder=joined(script.folder, folder)) for each in found)


def _expanded(line: str, variables: dict[str, list[str]]) -> Iterator[str]:
    """The line with its variables filled in, so often that each value of each one is used."""
    turn, turns = 0, 1

    def fill(found: re.Match[str]) -> str:
        nonlocal turns
        values = [each[:200] for each in variables.get(found[1] or found[3], ())]
        values += [found[2]] if found[2] else []
        turns = max(turns, len(values))
        return values[turn % len(values)] if values and "$(" not in values[0] else found[0]

    while turn < min(turns, _MOST_VALUES):
        yield _VARIABLE.sub(fill, _VARIABLE.sub(fill, line))
        turn += 1


def _scan(words: Words) -> Iterator[Launch]:
    for at, word in enumerate(words):
        name, before = posixpath.basename(word), words[at - 1] if at else ""
        if _INTERPRETER.fullmatch(name):
            yield from _script(words[at + 1 : at + _MOST_ARGUMENTS])
        elif _SERVER.fullmatch(name):
            yield from _served(words[at + 1 : at + _MOST_ARGUMENTS])
        elif match := _OBJECT.fullmatch(word):
            if _OBJECT_KEY.search(before):
                yield Launch("application", match[1], match[2])
        elif _APPLICATION_KEY.fullmatch(before):
            yield Launch("application", word)
        elif word.endswith(".py"):
            if _BEFORE_PROGRAM.fullmatch(before):
                yield Launch("script", word)
        elif _HANDLER_KEY.fullmatch(before) and re.fullmatch(r"[\w./-]+\.\w+", word):
            module, _, function = word.rpartition(".")
            yield Launch("application", module.removeprefix("./").replace("/", "."), function)


def _script(arguments: Words) -> Iterator[Launch]:
    """What an interpreter runs: the first file or module after its options and their values."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        if before in ("-m", "--module"):
            yield Launch("script", word)
            if not re.fullmatch(r"torch\..*|cProfile|pdb|debugpy|coverage", word):
                return
        elif word.endswith(".py"):
            yield Launch("script", word)
            return
        elif word == "-c" or (word not in ("run", "launch", "CMD") and "-" not in (word[:1], before[:1])):
            return


def _served(arguments: Words) -> Iterator[Launch]:
    """A module that a server is given without an attribute, and its file of settings and hooks."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        name = word.removeprefix("python:")
        if match := _OBJECT.fullmatch(name):
            yield Launch("application", match[1], match[2])
        if name.endswith(".py"):
            is_target = before in _TARGET_OPTIONS or before in ("run", "dev", "deploy", "serve")
        else:
            is_target = bool(_MODULE.fullmatch(name)) and (before in _TARGET_OPTIONS or "." in name)
        if is_target:
            yield Launch("application", name)
