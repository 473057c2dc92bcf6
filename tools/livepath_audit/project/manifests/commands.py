"""Which programs a piece of shell code really starts."""

import posixpath
import re
from collections.abc import Generator, Iterator

from livepath_audit.project.manifests.shell import Block, Command, Options, Pipeline, Script, Words

ASSIGNMENT = re.compile(r"(\w+)\+?=(.*)", re.DOTALL)
SHELLS = ("sh", "bash", "zsh", "dash")
TEST_RUNNERS = frozenset(
    {
        "pytest",
        "ctest",
        "cargo",
        "make",
        "tox",
        "nox",
        "unittest",
        "go",
        "npm",
        "npx",
        "vitest",
        "jest",
        "mocha",
    }
)
NEVER_FAILS = frozenset(
    {"true", ":", "echo", "printf", "pwd", "date", "sleep", "export", "set", "cd", "ls", "cat", "tee"}
    | {"head", "tail", "sort", "wc", "tr", "cut", "sed", "less"}
)
MAX_INNER_SHELLS = 10
_WRAPPERS = ("env", "time", "nice", "exec", "command", "xvfb-run", "timeout", "flock", "sudo")
_LAUNCHERS = ("uv", "poetry", "pdm", "hatch", "pipenv", "pixi")
_WRAPPER_ARGUMENT = re.compile(r"-.*|[\d.]+[smh]?")


def program(words: Words) -> Words:
    """A command without what only launches it: `X=1 uv run python -m pytest -q` is `pytest -q`."""
    start = 0
    while start < len(words):
        # A variable before the name, as in `${Q}pytest`, is a prefix or a folder.
        name = re.sub(r"^\$\{\w+\}(?=[a-z])", "", posixpath.basename(words[start]))
        following = words[start + 1 : start + 2]
        if ASSIGNMENT.fullmatch(words[start]) or (start and _WRAPPER_ARGUMENT.fullmatch(words[start])):
            start += 2 if words[start] in ("--with", "--group", "--extra", "--python") else 1
        elif name in _WRAPPERS:
            start += 2 if name == "flock" else 1
        elif (name in _LAUNCHERS and following == ["run"]) or (
            "python" in name.lower() and following == ["-m"]
        ):
            start += 2
        else:
            return ["pytest" if name == "py.test" else name, *words[start + 1 :]]
    return [":"]


def inner_script(words: Words) -> Script | None:
    """What a program such as `bash -ec CODE` is given to run."""
    flags = (at for at, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c", word))
    if words[0] not in SHELLS or (flag := next(flags, None)) is None:
        return None
    return Script(words[flag + 1], options=Options().after(words[1 : flag + 1]))


def programs(script: Script, depth: int = 0) -> Iterator[Words]:
    """The programs that a script may start, with their arguments. Inner shells are looked into."""
    for words in (program(command.words) for command in reachable(script.block)):
        inner = inner_script(words) if depth < MAX_INNER_SHELLS else None
        yield from programs(inner, depth + 1) if inner else [words]


def reachable(block: Block) -> Generator[Command, None, bool]:
    """The commands that may run, in order. Returns whether the block surely ends in `exit` or `return`.

    It leaves out what follows those, and what `if false` or `false &&` skips. A function is yielded as
    its definition, without its body.
    """
    # The status so far, where it is certain, and the operator before the next pipeline.
    succeeded, joiner = None, ";"
    for pipeline in block:
        is_certain = joiner in (";", "&") or succeeded == (joiner == "&&")
        if is_certain or succeeded is None:
            for command in pipeline.stages:
                leaves = yield from _reachable_in(command)
                if leaves and is_certain and len(pipeline.stages) == 1 and pipeline.operator != "&":
                    return True
            succeeded = _constant_status(pipeline) if is_certain else None
        joiner = pipeline.operator
    return False


def _reachable_in(command: Command) -> Generator[Command, None, bool]:
    for substitution in command.substitutions:
        yield from reachable(substitution)
    yield command
    keyword, is_certain = "".join(command.words[:1]), True
    for branch in command.branches if keyword != "function" else ():
        yield from reachable(branch.condition)
        holds = _constant_status(branch.condition[0]) if len(branch.condition) == 1 else None
        if holds is not False:
            leaves = yield from reachable(branch.body)
            if holds or keyword == "{":
                return leaves and is_certain
            is_certain = False
    return keyword in ("exit", "return")


def _constant_status(pipeline: Pipeline) -> bool | None:
    """Whether `true`, `false` or their negation succeeds. None for any other pipeline."""
    status = {"true": True, ":": True, "false": False}.get("".join(pipeline.stages[-1].words[:1]))
    return None if status is None else status != pipeline.is_negated
