"""What the scripts, makefiles, CI jobs and gates of a project really run.

A test counts only as an argument of a command that can be reached and that runs or compiles its arguments.
A comment, an `echo`, a here-document, a linter's argument and a disabled step run nothing.
"""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.scripts import (
    dockerfile_scripts,
    is_dockerfile,
    is_makefile,
    is_yaml,
    scripts_in,
)
from livepath_audit.project.manifests.shell import Script
from livepath_audit.project.manifests.tasks import TASK_FILE, tasks_in
from livepath_audit.project.paths import joined, parents
from livepath_audit.project.roles import Role
from livepath_audit.records.library import Library
from livepath_audit.records.registration.arguments import Arguments
from livepath_audit.records.registration.exit_status import idle_option
from livepath_audit.records.registration.interpreter import Run, ShellInterpreter
from livepath_audit.records.registration.suite import is_fixture
from livepath_audit.syntax.comments import without_comments

# A project's list of files leaves out hidden folders.
_CI_FILES = (
    *(".git?*/workflows/*.y*ml", ".github/actions/**/*.y*ml", ".github/**/*.sh", ".gitlab/**/*"),
    *(".circleci/*", ".buildkite/**/*", ".azure*/**/*", ".ci/**/*"),
)
_MAY_HOLD_SHELL = re.compile(r"(?i)(?:^|/)(?:[^/.]+|(?:gnu)?makefile\.\w+)$|\.(?:sh|bash|mk|ya?ml)$")
_OTHER_BUILD_FILE = re.compile(r"(?:^|/)(?:meson\.build|BUILD(?:\.\w+)?|SCons\w+|Makefile\.am)$")
_PYTEST = re.compile(r"(?:.*/)?py\.?test|(?i:\$\{?pytest\}?)")
_PATH = re.compile(r"[\w.*?+/-]+")


class Runners:
    """Reads every file that may run a test, which is put off until some test seems never to run."""

    def __init__(self, library: Library, gate_commands: Iterable[str]) -> None:
        self._library, self._gate_commands = library, gate_commands
        self.resolve = cache(self._resolve)

    @cached_property
    def pytest_runs(self) -> list[Run]:
        """Each different run of pytest, with only pytest's arguments as its words."""
        found = {}
        for words, folder in self._runs:
            starts = [at for at, word in enumerate(words) if _PYTEST.fullmatch(word)]
            starts += [words.index("--")] if "--" in words and words[0].endswith(("tox", "nox")) else []
            if starts and not idle_option(["pytest", *(arguments := words[starts[0] + 1 :])]):
                found[folder, *arguments] = Run(arguments, folder)
        return list(found.values())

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
        parts = [part for part in word.split("/") if part not in ("", ".", "..")] or ["/"]
        if "*" in parts[-1]:
            # A pattern with no folder would match all over the project, so it stays where it is.
            pattern = "*/" + "/".join(parts) if parts[1:] else f"/{exact}"
            names = fnmatch.filter(self._paths_by_name, parts[-1])
            paths = [
                p for name in names for p in self._paths_by_name[name] if parts[1:] or parents(p)[0] == folder
            ]
        else:
            pattern, paths = "*/" + "/".join(parts), list(self._paths_by_name.get(parts[-1], ()))
        pattern, absolute = pattern.replace("/**", "*"), word if word.startswith("/") else ""
        return [
            path
            for path in paths
            if fnmatch.fnmatchcase(f"/{path}", pattern) or absolute.endswith(f"/{path}")
        ]

    @cached_property
    def _paths_by_name(self) -> dict[str, set[str]]:
        paths = defaultdict(set)
        for path in {each for file in self._library.project.files for each in (file, *parents(file))}:
            paths[posixpath.basename(path)].add(path)
        return paths

    @cached_property
    def _files_run(self) -> set[str]:
        runs = (run for run in self._runs if not any(map(_PYTEST.fullmatch, run.words)))
        named = {(word, run.folder) for run in runs for word in _PATH.findall(" ".join(run.words))}
        for run in (run for run in self._runs if run.words[:2] == ["unittest", "discover"]):
            given = Arguments(run.words[2:], lambda flag: flag in ("-s", "-p", "-t"))
            start = given.last("-s", "".join(given.positional[:1]) or ".")
            named.add((f"{joined(run.folder, start)}/**/{given.last('-p', 'test*.py')}", ""))
        return {path for word, folder in named if "." in word for path in self.resolve(word, folder)}

    @cached_property
    def _programs_run(self) -> set[str]:
        words = (word for run in self._runs for word in _PATH.findall(" ".join(run.words)))
        return {posixpath.basename(word).removesuffix(".exe") for word in words}

    @cached_property
    def _in_other_builds(self) -> set[str]:
        """The names in build files that are not understood, any of which may be a test that they run."""
        paths = filter(_OTHER_BUILD_FILE.search, self._library.project.files)
        texts = (without_comments(self._library.read(path), path) for path in paths)
        return {posixpath.basename(word) for text in texts for word in _PATH.findall(text)}

    @cached_property
    def _runs(self) -> list[Run]:
        project = self._library.project
        names = {
            name for path in project.files if project.role(path) is Role.TEST for name in path.split("/")
        }
        shell = ShellInterpreter(self.resolve, names | {posixpath.splitext(name)[0] for name in names})
        scripts = []
        for path, found in self._scripts():
            for name, values in found[0].variables.items() if is_yaml(path) else ():
                shell.environment[name] |= dict.fromkeys(values)
            for script in (each for each in found if each.is_enabled):
                if is_makefile(path) or TASK_FILE.search(path):
                    script.folder = posixpath.dirname(path)
                elif not is_yaml(path):
                    shell.functions[posixpath.basename(path)].append((script.block, script))
                scripts.append(script)
        for command in self._gate_commands:
            with suppress(SourceError):  # The check of the gates reports it.
                scripts += [script] if (script := Script(command)).block else []
        runs = shell.run(scripts)
        return runs + [Run(["pytest", *each.split()], "") for each in shell.environment["PYTEST_ADDOPTS"]]

    def _scripts(self) -> Iterator[tuple[str, list[Script]]]:
        project = self._library.project
        files = (file for pattern in _CI_FILES for file in project.root.glob(pattern) if file.is_file())
        hidden = {file.relative_to(project.root).as_posix() for file in files}
        for path in sorted(hidden.union(path for path in project.files if not is_fixture(path))):
            if not (TASK_FILE.search(path) or _MAY_HOLD_SHELL.search(path) or is_dockerfile(path)):
                continue
            try:
                text, parse = project.read_text(path), self._library.python_tree
                scripts = tasks_in(path, text, parse) if TASK_FILE.search(path) else scripts_in(path, text)
                scripts += dockerfile_scripts(text) if is_dockerfile(path) else []
                if [script.block for script in scripts]:
                    yield path, scripts
            except SourceError as error:
                # Other YAML is often a template, and a file with no suffix is often data.
                if path.startswith(".") or path.endswith(".sh") or is_makefile(path):
                    self._library.skipped[path] = str(error)
