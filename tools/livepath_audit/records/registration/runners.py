"""What the scripts, makefiles, CI jobs and gates of a project really run.

A test counts only as an argument of a command that can be reached and that runs or compiles its arguments.
A comment, an `echo`, a here-document, a linter's argument and a disabled step run nothing.
"""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import dropwhile, takewhile

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.commands import (
    ASSIGNMENT,
    MAX_INNER_SHELLS,
    SHELLS,
    inner_script,
    program,
    reachable,
)
from livepath_audit.project.manifests.scripts import is_makefile, is_yaml, scripts_in
from livepath_audit.project.manifests.shell import Block, Command, Script, Words
from livepath_audit.project.manifests.tasks import TASK_FILE, tasks_in
from livepath_audit.project.paths import joined, parents
from livepath_audit.project.roles import Role
from livepath_audit.records.library import Library
from livepath_audit.records.registration.exit_status import idle_option
from livepath_audit.records.registration.suite import is_fixture

# A project's list of files leaves out hidden folders.
_CI_FILES = (
    *(".git*/workflows/*.y*ml", ".github/actions/**/*.y*ml", ".github/**/*.sh", ".gitlab/**/*"),
    *(".circleci/*", ".buildkite/**/*", ".azure*/**/*", ".ci/**/*"),
)
_MAY_HOLD_SHELL = re.compile(r"(?i)(?:^|/)(?:[^/.]+|(?:gnu)?makefile\.\w+)$|\.(?:sh|bash|mk|ya?ml)$")
_OTHER_BUILD_FILE = re.compile(r"(?:^|/)(?:meson\.build|BUILD(?:\.\w+)?|SCons\w+|Makefile\.am)$")
# Programs that run or compile the files among their arguments. An unknown variable or a script may too.
_RUNS_FILES = re.compile(
    r"(?:i?python|pypy)[\d.]*(?:\.exe)?|py|(?:ba|z|da)?sh|pytest|unittest|nose2|nosetests|trial|tox|nox|coverage"
    r"|torchrun|torch\.distributed\.\w+|accelerate|deepspeed|mpirun|mpiexec|srun|valgrind|wine\w*|qemu-.*"
    r"|(?:.*-)?(?:g?cc|[gc]\+\+|clang|clang\+\+|nvcc|hipcc|cl)(?:-[\d.]+)?|\$.*|.*\.py"
)
# Programs that take options of their own, and then another command.
_FORWARDS = re.compile(r"docker(?:-compose)?|podman|ssh|xargs|parallel|retry|\w*conda|\w*mamba|uvx?|pipx|nix")
_VARIABLE = re.compile(r'"\$(@)"|"\$\{(\w+)\[@\]\}"|\$(\w+|[@*])|\$\{(\w+|@)(?:\[.\]|:?[-=]([^{}]*))?\}')
_PATH = re.compile(r"[\w.*?+/-]+")
_MAX_VALUES = 100
_MAX_CALLS = 100
_MAX_LENGTH = 100_000


class Runners:
    """Reads every file that may run a test, which is put off until some test seems never to run."""

    def __init__(self, library: Library, gate_commands: Iterable[str]) -> None:
        self._library, self._gate_commands = library, gate_commands
        # The values that CI jobs and `make NAME=VALUE` hand to the scripts that they start.
        self._environment: dict[str, dict[str, None]] = defaultdict(dict)
        # Shell functions, and whole scripts under the names of their files.
        self._functions: dict[str, list[tuple[Block, Script]]] = defaultdict(list)
        # The arguments with which each has been followed.
        self._calls: dict[str, set[str]] = defaultdict(set)
        self.resolve = cache(self._resolve)

    @cached_property
    def pytest_commands(self) -> list[tuple[Words, str]]:
        """The arguments of each run of pytest, and the folder in which it starts."""
        found = []
        for words, folder in self._commands:
            start = next((at for at, word in enumerate(words) if _is_pytest(word)), None)
            if start is None and words[0] in ("tox", "nox") and "--" in words:
                start = words.index("--")
            if start is not None and not idle_option(["pytest", *words[start + 1 :]]):
                found.append((words[start + 1 :], folder))
        return found + [(options.split(), "") for options in self._environment["PYTEST_ADDOPTS"]]

    def runs_file(self, path: str) -> bool:
        """Whether a program other than pytest runs or compiles a file."""
        return path in self._files_run or posixpath.basename(path) in self._in_other_builds

    def runs_program(self, name: str) -> bool:
        return name in self._programs_run or name in self._in_other_builds

    def _resolve(self, word: str, folder: str) -> list[str]:
        """The files and folders that an argument may mean.

        A script may be started from anywhere, so if there is no such path, any that ends alike will do.
        """
        word = re.split(r"\$\w+/|[})]/", word.partition("::")[0])[-1]
        if (exact := joined(folder, word)) in self._paths_by_name.get(posixpath.basename(exact), ()):
            return [exact]
        tail = "/".join(part for part in word.split("/") if part not in ("", ".", ".."))
        if re.search(r"[*?]", tail):
            paths = (path for paths in self._paths_by_name.values() for path in paths)
            matches = (path for path in paths if fnmatchcase("/" + path, "*/" + tail) and tail.strip("*"))
            return [
                p for p in matches if "**" in tail or fnmatchcase(posixpath.basename(p), tail.split("/")[-1])
            ]
        namesakes = self._paths_by_name.get(posixpath.basename(tail), ()) if tail else ()
        is_absolute = word.startswith("/")
        return [
            p for p in namesakes if f"/{p}".endswith(f"/{tail}") or (is_absolute and word.endswith(f"/{p}"))
        ]

    @cached_property
    def _paths_by_name(self) -> dict[str, set[str]]:
        paths = defaultdict(set)
        for path in {each for file in self._library.project.files for each in (file, *parents(file))}:
            paths[posixpath.basename(path)].add(path)
        return paths

    @cached_property
    def _files_run(self) -> set[str]:
        commands = (each for each in self._commands if not any(map(_is_pytest, each[0])))
        named = {(path, folder) for words, folder in commands for path in _PATH.findall(" ".join(words))}
        return {path for word, folder in named if "." in word for path in self.resolve(word, folder)}

    @cached_property
    def _programs_run(self) -> set[str]:
        words = (word for words, _ in self._commands for word in _PATH.findall(" ".join(words)))
        return {posixpath.basename(word).removesuffix(".exe") for word in words}

    @cached_property
    def _in_other_builds(self) -> set[str]:
        """The names in build files that are not understood, any of which may be a test that they run."""
        texts = map(self._library.read, filter(_OTHER_BUILD_FILE.search, self._library.project.files))
        code = (line.partition("#")[0] for text in texts for line in text.split("\n"))
        return {posixpath.basename(word) for line in code for word in _PATH.findall(line)}

    @cached_property
    def _commands(self) -> list[tuple[Words, str]]:
        """Each program that may run, with its folder. Its arguments are kept if it may run them."""
        scripts = [script for script in self._scripts() if script.is_enabled]
        # A first pass learns the functions, and the variables that one file sets for another.
        for script in scripts:
            for command in reachable(script.block):
                self._learn(command, script)
        return [each for script in scripts for each in self._run(script.block, script, 0)]

    def _scripts(self) -> Iterator[Script]:
        project = self._library.project
        files = (file for pattern in _CI_FILES for file in project.root.glob(pattern) if file.is_file())
        hidden = sorted({file.relative_to(project.root).as_posix() for file in files} - set(project.files))
        for path in [*(path for path in project.files if not is_fixture(path)), *hidden]:
            read = (
                tasks_in if TASK_FILE.search(path) else scripts_in if _MAY_HOLD_SHELL.search(path) else None
            )
            try:
                scripts = [each for each in read(path, project.read_text(path)) if each.block] if read else []
            except SourceError as error:
                # Other YAML is often a template, and a file with no suffix is often data.
                if path in hidden or path.startswith(".") or path.endswith((".sh", "akefile")):
                    self._library.skipped[path] = str(error)
                continue
            for name, values in scripts[0].variables.items() if scripts and is_yaml(path) else ():
                self._environment[name] |= dict.fromkeys(values)
            for script in scripts:
                if is_makefile(path) or read is tasks_in:
                    script.folder = posixpath.dirname(path)
                elif not is_yaml(path):
                    self._functions[posixpath.basename(path)].append((script.block, script))
                yield script
        for command in self._gate_commands:
            with suppress(SourceError):  # The check of the gates reports it.
                yield from [script] if (script := Script(command)).block else []

    def _learn(self, command: Command, script: Script) -> None:
        if command.words[:1] == ["function"] and command.branches:
            self._functions[command.words[-1]].append((command.branches[0].body, script))
        elif program(command.words)[0] in ("make", "${MAKE}", "export"):
            for found in filter(None, map(ASSIGNMENT.fullmatch, command.words)):
                self._environment[found[1]][found[2]] = None

    def _run(self, block: Block, outer: Script, depth: int) -> Iterator[tuple[Words, str]]:
        """Follows the assignments and the `cd` commands of a block, in a copy of the state around it."""
        shell = replace(outer, variables=dict(outer.variables))
        for command in reachable(block) if depth <= MAX_INNER_SHELLS else ():
            if command.words[:1] == ["for"] and command.words[1:]:
                shell.variables[command.words[1]] = command.words[2:]
            for name, value in _assignments(command):
                # Which assignment holds may depend on a condition, so the earlier values stay.
                earlier = shell.variables.get(name, [])[-_MAX_VALUES:]
                value = re.sub(rf"\$(?:{name}\b|\{{{name}\}})", "", value)
                shell.variables[name] = earlier if value in earlier else [*earlier, value]
            name = program(command.words)[0]
            matters = name in ("cd", "pushd") or _FORWARDS.fullmatch(name) or name in self._functions
            if not command.branches:
                is_expanded = matters or _RUNS_FILES.fullmatch(name) or "$" in name
                for words in self._expanded(command, shell) if is_expanded else [command.words]:
                    yield from self._start(words, shell, depth)

    def _expanded(self, command: Command, shell: Script) -> Iterator[Words]:
        """The command with its known variables filled in, so often that each value of each one is used."""
        turn, turns, room = 0, 1, 0

        def fill(found: re.Match[str]) -> str:
            nonlocal turns, room
            name = found[1] or found[2] or found[3] or found[4]
            values = [
                *shell.variables.get(name, ()),
                *self._environment.get(name, ()),
                *filter(None, [found[5]]),
            ]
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
        words = set(re.findall(r"[\w.*+-]+", code))
        return not self._test_names.isdisjoint(words) or any("*" in word for word in words)

    @cached_property
    def _test_names(self) -> set[str]:
        project = self._library.project
        tests = (path for path in project.files if project.role(path) is Role.TEST)
        names = {part for path in tests for part in path.split("/")}
        return {"pytest", "-m", *names, *(posixpath.splitext(name)[0] for name in names)}

    def _start(self, written: Words, shell: Script, depth: int) -> Iterator[tuple[Words, str]]:
        words = program(written)
        if _FORWARDS.fullmatch(words[0]):
            names = (posixpath.basename(word) for word in words)
            starts = (at for at, name in enumerate(names) if "$" not in name and self._can_run(name))
            words = program(words[next(starts, len(words)) :])
        if words[0] in ("cd", "pushd", "popd"):
            shell.folder = min(self.resolve(words[-1], shell.folder), default="")
        elif inner := inner_script(words):
            with suppress(SourceError):
                yield from self._run(inner.block, shell, depth + 1)
        else:
            path = next((word for word in written if word.endswith("/" + words[0])), words[0])
            yield [path, *words[1:]] if _RUNS_FILES.fullmatch(words[0]) else [path], shell.folder
            yield from self._call(words, shell, depth)

    def _can_run(self, name: str) -> bool:
        return bool(_RUNS_FILES.fullmatch(name)) or (name.endswith(".sh") and name in self._functions)

    def _call(self, words: Words, shell: Script, depth: int) -> Iterator[tuple[Words, str]]:
        """Runs the function or the script that a command names, with its arguments."""
        if words[0] in (*SHELLS, "trap"):
            words = list(dropwhile(lambda word: word.startswith("-"), words[1:])) or [""]
        names, arguments = [posixpath.basename(words[0])], words[1:]
        if re.search(r"\$\{?[@*1]", words[0]):  # The caller picks one of this script's functions.
            names = [name for name, found in self._functions.items() if found[0][1].text is shell.text]
        bound = {str(number): [word] for number, word in enumerate(arguments, 1)}
        bound |= {"@": [shlex.join(arguments)], "*": [" ".join(arguments)]}
        for name in names:
            calls = self._calls[name]
            is_new = not calls or (bound["@"][0] not in calls and self._names_tests(bound["@"][0]))
            if not is_new or len(calls) == _MAX_CALLS:
                continue
            calls.add(bound["@"][0])
            for body, home in self._functions.get(name, ()):
                callee = replace(home, folder=shell.folder, variables=shell.variables | bound)
                yield from self._run(body, callee, depth + 1)


def _assignments(command: Command) -> Iterator[tuple[str, str]]:
    words = command.words[command.words[:1] in (["export"], ["local"], ["readonly"], ["declare"]) :]
    for found in takewhile(bool, (ASSIGNMENT.fullmatch(word) for word in words if not word.startswith("-"))):
        assert found
        yield found[1], found[2][1:-1].replace("\n", " ") if found[2].startswith("(") else found[2]


def _is_pytest(word: str) -> bool:
    """True for an unknown variable too, if it is named like `$PYTEST`."""
    return posixpath.basename(word) in ("pytest", "py.test") or bool(
        re.fullmatch(r"(?i)\$\{?pytest\}?", word)
    )
