"""The shell steps of CI jobs, and of any other YAML file that lists commands.

GitHub Actions, GitLab, CircleCI, Azure Pipelines, Buildkite and Travis differ in their layout, but all put
commands under a few keys. So one walk finds those keys at any depth, and hands each step the shell, the
folder and the condition of the mappings around it.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.shell import MAX_NESTING, Options, Script, joined_code
from livepath_audit.project.tables import paste_hint

MAX_ALIASED_NODES = 200_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_COMMAND_KEYS = re.compile(r"run|commands?|bash|(?:before_|after_)?script|CIBW_TEST_COMMAND\w*")
_VARIABLE_KEYS = ("env", "environment", "variables", "matrix", "with", "inputs", "parameters")
_EXPRESSION = re.compile(r"\$\{\{([^{}]*)\}\}|<< *((?:parameters|pipeline)\.[\w.-]+) *>>")
_FALSE = ("false", "0", "!true", "never", "null", "''")


def steps(path: str, text: str) -> list[Script]:
    """Raises SourceError for invalid YAML, and for YAML that is past a limit."""
    try:
        _check_limits(text)
        documents = list(yaml.compose_all(text, _LOADER))
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        message = f"invalid YAML{f' on line {mark.line + 1}' if mark else ''}: {problem}"
        raise SourceError(message + paste_hint(text, message)) from error
    # These two services turn pipefail on.
    options = Options(errexit=True, pipefail="gitlab" in path or ".circleci/" in path)
    outer = Script("", options=options, variables=defaultdict(list))
    found = (step for document in documents for step in _steps(document, outer))
    # A file with no command may still give values to a workflow that it calls.
    return list({(step.first_line, step.text, step.is_enabled): step for step in found}.values()) or [outer]


def _check_limits(text: str) -> None:
    """Measures the document as a stream of events, before any alias is followed."""
    # The number of nodes and the height of each anchor's value, and of each collection that is still open.
    anchors: dict[str | None, tuple[int, int]] = {}
    open_nodes: list[tuple[str | None, int, int]] = [(None, 0, 0)]
    aliased = 0
    for event in yaml.parse(text, _LOADER):
        anchor, size, height = getattr(event, "anchor", None), 1 + len(getattr(event, "value", "")) // 20, 0
        if isinstance(event, yaml.AliasEvent):
            if anchor not in anchors:
                raise SourceError(f"the alias *{anchor} is undefined, or lies inside its own anchor")
            size, height = anchors[anchor]
            aliased += size
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size, height = open_nodes.pop()
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(anchor, None)
            open_nodes.append((anchor, 1, 0))
        else:
            anchors[anchor] = size, height
            name, total, tallest = open_nodes[-1]
            open_nodes[-1] = name, total + size, max(tallest, height + 1)
        if len(open_nodes) + height > MAX_NESTING:
            raise SourceError(f"nested more than {MAX_NESTING} levels deep")
        if aliased > MAX_ALIASED_NODES:
            raise SourceError(f"its aliases expand to more than {MAX_ALIASED_NODES:,} nodes")


def _steps(node: Node, outer: Script, is_variable: bool = False) -> Iterator[Script]:
    """`outer` has the settings that the steps below this node inherit."""
    for item in node.value if isinstance(node, SequenceNode) else ():
        yield from _steps(item, outer, is_variable)
    if not (entries := _entries(node)):
        return
    ignored_before, outer = outer.ignored_at, outer if is_variable else _with_settings(entries, outer)
    if outer.ignored_at != ignored_before:  # The step may have no command, but use an action.
        yield replace(outer, first_line=outer.ignored_at or 1)
    unused = _unused_jobs(entries)
    for key, value in entries.items():
        scalars = _scalars(value) or _scalars(_entries(value).get("default"))
        if is_variable and outer.is_enabled:
            outer.variables[key.replace("-", "_")] += (_as_shell(each.value) for each in scalars)
        if scalars and _COMMAND_KEYS.fullmatch(key) and (not is_variable or key.startswith("CIBW")):
            code = joined_code([(_first_line(each), _as_shell(each.value)) for each in scalars])
            if key == "command" and isinstance(value, SequenceNode) and " " not in scalars[0].value:
                code = shlex.join(each.value for each in scalars)  # A program and its arguments.
            yield replace(outer, text=code, first_line=_first_line(scalars[0]))
        inner = replace(outer, is_enabled=False) if key in unused else outer
        yield from _steps(value, inner, is_variable or key in _VARIABLE_KEYS)
        if key == "with" and not is_variable:  # An action such as `retry` takes a command as an input.
            is_shell = "github-script" not in _text(entries.get("uses"))
            yield from _steps(value, replace(inner, is_shell=is_shell))


def _with_settings(entries: dict[str, Node], outer: Script) -> Script:
    settings = _entries(_entries(entries.get("defaults")).get("run")) | entries
    inner = replace(outer, is_enabled=outer.is_enabled and not _is_disabled(entries))
    if shell := _text(settings.get("shell")):
        # GitHub adds options to a bare `bash` or `sh`, and runs anything longer as it is written.
        inner.options = Options().after({"bash": "-eo pipefail", "sh": "-e"}.get(shell, shell).split())
        inner.is_shell = bool(re.search(r"\b(?:ba|z)?sh\b", shell))
        inner.is_enabled &= not shell.startswith(("python", "node", "perl", "ruby"))
    elif _text(entries.get("runs-on")).startswith("windows") and not outer.options.pipefail:
        inner.is_shell = False  # The default there is PowerShell, unless the workflow chose bash.
    inner.folder = _text(settings.get("working-directory")) or inner.folder
    for key in ("continue-on-error", "allow_failure"):
        if _text(entries.get(key)).lower() == "true":
            inner.ignored_at = entries[key].start_mark.line + 1
    return inner


def _is_disabled(entries: dict[str, Node]) -> bool:
    """Whether a job or step has a condition that never holds."""
    for key in ("if", "condition", "when", "enabled"):
        expression = "".join(_text(entries.get(key)).lower().split()).removeprefix("${{").removesuffix("}}")
        # A condition in brackets counts as unknown, unless the brackets hold only a constant.
        for _ in range(10):
            expression = re.sub(r"\(([^()]*)\)", lambda m: m[1] if m[1] in _FALSE else "?", expression)
        if all(any(term in _FALSE for term in each.split("&&")) for each in expression.split("||")):
            return True
    rules = entries.get("rules")
    return isinstance(rules, SequenceNode) and all(_is_disabled(_entries(each)) for each in rules.value)


def _unused_jobs(jobs: dict[str, Node]) -> set[str]:
    """Jobs that need a disabled job, and GitLab's `.templates` that no other job refers to."""
    settings = {name: _entries(job) for name, job in jobs.items()}
    referred = {
        each.value
        for entries in settings.values()
        for key in ("extends", "script", "before_script")
        for each in _scalars(entries.get(key))
    }
    dependents = defaultdict(list)
    for name, entries in settings.items():
        if not re.search(r"always|cancelled|failure", _text(entries.get("if"))):
            for needed in _scalars(entries.get("needs")):
                dependents[needed.value].append(name)
    unused = [name for name in dependents if _is_disabled(settings.get(name, {}))]
    for name in unused:
        unused += dependents.pop(name, ())
    return {*unused, *(name for name in jobs if name.startswith(".") and name not in referred)}


def _entries(node: Node | None) -> dict[str, Node]:
    """A mapping's values by key, with those that `<<` merges in."""
    pairs = node.value if isinstance(node, MappingNode) else []
    entries = {_text(key): value for key, value in pairs}
    if merged := entries.pop("<<", None):
        for each in merged.value if isinstance(merged, SequenceNode) else [merged]:
            entries = _entries(each) | entries
    return entries


def _scalars(node: Node | None) -> list[ScalarNode]:
    if isinstance(node, SequenceNode):
        return [scalar for item in node.value for scalar in _scalars(item)]
    return [node] if isinstance(node, ScalarNode) else []


def _text(node: Node | None) -> str:
    return node.value.strip() if isinstance(node, ScalarNode) else ""


def _first_line(node: ScalarNode) -> int:
    return node.start_mark.line + (2 if node.style in ("|", ">") else 1)


def _as_shell(code: str) -> str:
    """The service replaces `${{ matrix.suite }}` before any shell starts. It is written as `${suite}`."""

    def variable(found: re.Match[str]) -> str:
        name = (found[1] or found[2] or "").strip().rpartition(".")[2].replace("-", "_")
        return f"${{{name if name.isidentifier() else '_'}}}"

    return _EXPRESSION.sub(variable, code)
