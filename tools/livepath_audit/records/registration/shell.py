"""Whether a shell command is able to fail."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import TypeAlias

Words: TypeAlias = list[str]

_TOKEN = re.compile(
    r"""(?<!\S)\#[^\n]* | \d?[<>]+&?[ \t]*[^\s;&|()]* | &>>?[ \t]*[^\s;&|()]* | && | \|[|&]? | [;&\n()]
    | (?:\$\([^()]*\)|[^\s;&|()<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")++ | ['"]""",
    re.DOTALL | re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_WRAPPERS = re.compile(r"env|time|nice|exec|command|xvfb-run|timeout|flock|sudo")
_LAUNCHERS = ("uv", "poetry", "pdm", "hatch", "pipenv", "pixi")
_CONTROL = frozenset({"if", "for", "while", "until", "case", "{", "(", "trap", "!"})
NEVER_FAILS = frozenset(
    {"true", ":", "echo", "printf", "pwd", "date", "sleep", "export", "set", "cd", "ls", "cat", "tee"}
    | {"head", "tail", "sort", "wc", "tr", "cut", "sed", "less"}
)
RUNNERS = frozenset({"pytest", "py.test", "ctest", "cargo", "make", "tox", "nox", "unittest"})
_ONLY_LISTS = {
    "pytest": {"--collect-only", "--co", "--fixtures"},
    "ctest": {"-N", "--show-only"},
    "cargo": {"--no-run", "--list"},
    "make": {"-n", "--dry-run", "-i", "--ignore-errors"},
}


def parse_script(command: str) -> list[tuple[str, list[Words]]]:
    """Pipelines, each with the operator that follows it. Raises ValueError on an unclosed quote."""
    pipelines: list[tuple[str, list[Words]]] = []
    stages: list[Words] = [[]]
    for token in [*_TOKEN.findall(command.replace("\\\n", " ")), ";"]:
        if token in ("|", "|&"):
            stages.append([])
        elif token in ("&&", "||", ";", "&", "\n"):
            if stages[-1]:
                pipelines.append((token.replace("\n", ";"), stages))
                stages = [[]]
        elif not re.match(r"#|\d?[<>]|&>", token):
            stages[-1].append(" ".join(shlex.split(token)))
    return pipelines


def program(words: Words) -> Words:
    """A command without what only launches it: `X=1 uv run python -m pytest -q` is `pytest -q`."""
    words = [word for word in words if word not in ("(", ")")]
    start = 0
    while start < len(words):
        name, following = posixpath.basename(words[start]), words[start + 1 : start + 2]
        if _ASSIGNMENT.fullmatch(words[start]) or (start and re.fullmatch(r"-.*|[\d.]+[smh]?", words[start])):
            start += 1
        elif _WRAPPERS.fullmatch(name):
            start += 2 if name == "flock" else 1
        elif (name in _LAUNCHERS and following == ["run"]) or (
            re.search(r"(?i)python", name) and following == ["-m"]
        ):
            start += 2
        else:
            return ["pytest" if name == "py.test" else name, *words[start + 1 :]]
    return [":"]


def programs(command: str, depth: int = 0) -> Iterator[Words]:
    for _, stages in parse_script(command):
        for words in map(program, stages):
            script = _inner_script(words)
            yield from [words] if script is None or depth > 10 else programs(script, depth + 1)


def _inner_script(words: Words) -> str | None:
    flags = [at for at, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c", word)]
    if words[0] not in ("sh", "bash", "zsh", "dash") or not flags:
        return None
    options = " ".join(words[1 : flags[0] + 1])
    return f"set {options}\n{words[flags[0] + 1]}"


def why_it_cannot_fail(command: str, depth: int = 0) -> str:
    """Empty if a failure could reach the exit status, or if the script is too involved to tell."""
    pipelines = parse_script(command)
    if depth > 10 or any(stages[0][0] in _CONTROL for _, stages in pipelines if stages[0]):
        return ""
    stops_on_error = pipefail = False
    # Why the status so far is certain to be zero, and how the next pipeline joins it.
    reason, joiner, hidden = "it runs nothing", ";", False
    for operator, stages in pipelines:
        words = program(stages[-1])
        if words[0] == "set":
            stops_on_error |= any(re.fullmatch(r"-[a-z]*e[a-z]*|errexit", word) for word in words)
            pipefail |= "pipefail" in words
        if words[0] == "exit" and words[1:] != ["0"]:
            return ""
        own = _why_pipeline_cannot_fail(stages, pipefail, depth)
        hidden |= not reason
        if joiner == "||":
            reason = reason or (own and f"`|| {words[0]}` hides every failure")
        elif joiner == "&&":
            reason = reason and own
        else:
            reason = own and (f"its exit status is that of the last command, `{words[0]}`" if hidden else own)
        if operator == "&":
            reason = "it runs in the background, so its exit status is lost"
        if operator == ";" and stops_on_error and not reason:
            return ""
        joiner = operator
    return reason


def _why_pipeline_cannot_fail(stages: list[Words], pipefail: bool, depth: int) -> str:
    commands = list(map(program, stages))
    reasons = [_why_program_cannot_fail(words, depth) for words in commands]
    if pipefail or len(stages) == 1:
        return reasons[-1] if all(reasons) else ""
    if reasons[-1] or any(words[0] in RUNNERS for words in commands[:-1]):
        return f"the pipe loses the exit status of `{commands[0][0]}`; start with `set -o pipefail`"
    return ""


def _why_program_cannot_fail(words: Words, depth: int) -> str:
    name, options = words[0], set(words[1:])
    if (script := _inner_script(words)) is not None:
        return why_it_cannot_fail(script, depth + 1)
    if name in NEVER_FAILS or name == "exit":
        return f"`{name}` tests nothing"
    if (
        name == "git"
        and options & {"diff", "status", "log", "show"}
        and not options & {"--exit-code", "--quiet", "--check"}
    ):
        return "this git command only prints"
    if (
        name.startswith("python")
        and words[1:2] == ["-c"]
        and re.fullmatch(r"pass|print\([^()]*\)|", "".join(words[2:3]))
    ):
        return "this Python program tests nothing"
    idle = options & (_ONLY_LISTS.get(name, set()) | ({"--help", "--version"} if name in RUNNERS else set()))
    return f"with {min(idle)}, {name} reports no failing test" if idle else ""
