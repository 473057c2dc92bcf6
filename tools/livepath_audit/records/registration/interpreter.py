"""Follows scripts through their variables, `cd` commands, functions and calls of each other.

Nothing is run. Where a variable may have several values, the command is read once with each.
"""

import posixpath
import re
import shlex
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from typing import NamedTuple

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.commands import (
    ASSIGNMENT,
    MAX_INNER_SHELLS,
    SHELLS,
    inner_script,
    program,
    reachable,
)
from livepath_audit.project.manifests.shell import Block, Command, Script, Words

# Programs that run or compile the files among their arguments, and unknown variables that may name one.
_RUNS_FILES = re.compile(
    r"(?:i?python|pypy)[\d.]*(?:\.exe)?|py|pytest|unittest|nose2|nosetests|trial|tox|nox|coverage|.*\.py"
    r"|torchrun|torch\.distributed\.\w+|accelerate|deepspeed|mpirun|mpiexec|srun|valgrind|wine\w*|qemu-.*"
    r"|(?:.*-)?(?:g?cc|[gc]\+\+|clang|clang\+\+|nvcc|hipcc|cl)(?:-[\d.]+)?"
    r"|\$.*(?i:python|\bpy\b|test|run|launch|cc\b|cxx|compile|link).*"
)
# Programs that take options of their own, and then another command. An unknown variable may be one.
_FORWARDS = re.compile(
    r"docker(?:-compose)?|podman|ssh|xargs|parallel|retry|\w*(?:conda|mamba)|uvx?|pipx|\$.*"
)
_VARIABLE = re.compile(r'"\$(@)"|"\$\{(\w+)\[@\]\}"|\$(\w+|[@*])|\$\{(\w+|@)(?:\[.\]|:?[-=]([^{}]*))?\}')
_MAX_VALUES = 100
_MAX_CALLS = 100
_MAX_LENGTH = 100_000


class Run(NamedTuple):
    """A program that a script may start. It keeps its arguments only if it may run them."""

    words: Words
    folder: str


class ShellInterpreter:
    def __init__(self, resolve: Callable[[str, str], list[str]], test_names: set[str]) -> None:
        """`resolve` gives the paths that a word means in a folder. `test_names` are the words that matter."""
        self._resolve, self._test_names = resolve, {"pytest", "-m", *test_names}
        # The values that CI jobs and `make NAME=VALUE` hand to the scripts that they start.
        self.environment: dict[str, dict[str, None]] = defaultdict(dict)
        # Shell functions, and whole scripts under the names of their files.
        self.functions: dict[str, list[tuple[Block, Script]]] = defaultdict(list)
        # The arguments with which each function has been followed.
        self._calls: dict[str, set[str]] = defaultdict(set)

    def run(self, scripts: list[Script]) -> list[Run]:
        for script in scripts:
            for command in reachable(script.block):
                if command.words[:1] == ["function"] and command.branches:
                    self.functions[command.words[-1]].append((command.branches[0].body, script))
                elif program(command.words)[0] in ("make", "${MAKE}", "export"):
                    for found in filter(None, map(ASSIGNMENT.fullmatch, command.words)):
                        self.environment[found[1]][found[2]] = None
        return [each for script in scripts for each in self._block(script.block, script, 0)]

    def _block(self, block: Block, outer: Script, depth: int) -> Iterator[Run]:
        shell = replace(outer, variables=ChainMap({}, outer.variables))
        for command in reachable(block) if depth <= MAX_INNER_SHELLS else ():
            _assign(command.words, shell)
            name = program(command.words)[0]
            matters = self._runs_code(name) or _FORWARDS.fullmatch(name) or name in ("cd", "pushd")
            if not command.branches:
                for words in self._expanded(command, shell) if matters or "$" in name else [command.words]:
                    yield from self._start(words, shell, depth)

    def _runs_code(self, name: str) -> bool:
        return name in SHELLS or name in self.functions or bool(_RUNS_FILES.fullmatch(name))

    def _starts_command(self, word: str) -> bool:
        """Whether an argument of a program such as `docker` is where the command that it runs begins."""
        return not word.endswith(".py") and (
            word.startswith("./") or self._runs_code(posixpath.basename(word))
        )

    def _expanded(self, command: Command, shell: Script) -> Iterator[Words]:
        """The command with its known variables filled in, so often that each value of each one is used."""
        turn, turns, room = 0, 1, 0

        def fill(found: re.Match[str]) -> str:
            nonlocal turns, room
            name = found[1] or found[2] or found[3] or found[4]
            values = [*shell.variables.get(name, ()), *self.environment.get(name, ())]
            values += [found[5]] if found[5] else []
            turns = max(turns, len(values))
            room -= len(value := values[turn % len(values)] if values else found[0])
            return value if room > 0 else ""

        while turn < min(turns, _MAX_VALUES):
            code, room = command.code, _MAX_LENGTH
            for _ in range(5):  # A value may name further variables.
                code = _VARIABLE.sub(fill, code)
            if code == command.code:
                yield command.words
            elif not turn or self._names_tests(code):
                with suppress(SourceError):
                    yield from (each.words for each in reachable(Script(code).block))
            turn += 1

    def _names_tests(self, code: str) -> bool:
        """Whether another variant of a command is worth reading. Most differ only in flags."""
        return "*" in code or not self._test_names.isdisjoint(re.findall(r"[\w.+-]+", code))

    def _start(self, written: Words, shell: Script, depth: int) -> Iterator[Run]:
        words = program(written)
        if re.search(r"\$\{?[@*1]", words[0]):  # The caller picks one of this script's functions.
            for name in [name for name, found in self.functions.items() if found[0][1].text is shell.text]:
                yield from self._call(name, words[1:], shell, depth)
        if _FORWARDS.fullmatch(words[0]) and not _RUNS_FILES.fullmatch(words[0]):
            starts = (at for at, word in enumerate(words) if at and self._starts_command(word))
            words = program(written := words[next(starts, 0) :])
        if words[0] in ("cd", "pushd", "popd"):
            shell.folder = min(self._resolve(words[-1], shell.folder), default="")
        elif inner := inner_script(words):
            with suppress(SourceError):
                yield from self._block(inner.block, shell, depth + 1)
        else:
            path = next((word for word in written if word.endswith("/" + words[0])), words[0])
            yield Run([path, *words[1:]] if _RUNS_FILES.fullmatch(words[0]) else [path], shell.folder)
            if words[0] in (*SHELLS, "trap"):
                words = list(dropwhile(lambda word: word.startswith("-"), words[1:])) or words
            yield from self._call(posixpath.basename(words[0]), words[1:], shell, depth)

    def _call(self, name: str, arguments: Words, shell: Script, depth: int) -> Iterator[Run]:
        """Follows a function or a script once, and again for other arguments that may name tests."""
        calls, quoted = self._calls[name], shlex.join(arguments)
        if not calls or (quoted not in calls and len(calls) < _MAX_CALLS and self._names_tests(quoted)):
            calls.add(quoted)
            bound = {str(number): [word] for number, word in enumerate(arguments, 1)}
            variables = ChainMap(bound | {"@": [quoted], "*": [" ".join(arguments)]}, shell.variables)
            for body, home in self.functions.get(name, ()):
                yield from self._block(
                    body, replace(home, folder=shell.folder, variables=variables), depth + 1
                )


def _assign(words: Words, shell: Script) -> None:
    """Which assignment holds may depend on a condition, so a variable keeps its earlier values too."""
    if words[:1] == ["for"] and words[1:]:
        shell.variables[words[1]] = words[2:]
    is_declaration = words[:1] in (["export"], ["local"], ["readonly"], ["declare"])
    for found in map(ASSIGNMENT.fullmatch, words):
        if found:
            name, value = found[1], re.sub(rf"\$(?:{found[1]}\b|\{{{found[1]}\}})", "", found[2])
            value = value[1:-1].replace("\n", " ") if value.startswith("(") else value
            earlier = shell.variables.get(name, [])[-_MAX_VALUES:]
            shell.variables[name] = earlier if value in earlier else [*earlier, value]
        elif not is_declaration:
            break
