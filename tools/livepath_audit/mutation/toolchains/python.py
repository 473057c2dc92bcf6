"""pytest, unittest and Django's runner, and the installers that a command may start."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from livepath_audit.mutation.toolchains.base import (
    Suite,
    Toolchain,
    folders_above,
    in_folder,
    only_program,
    text_of,
)
from livepath_audit.project.roles import Role, conventional_role

_SETTINGS = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_SKIPPED_FOLDERS = re.compile(r"\..*|node_modules|venv|site-packages|__pycache__")
_EXCEPTION = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception|Iteration))\b", re.MULTILINE)
# Each keeps environments or programs under the user's home.
_HOMES = (
    *("POETRY_VIRTUALENVS_PATH", "WORKON_HOME", "PDM_VENV_LOCATION", "HATCH_DATA_DIR"),
    *("PIPX_HOME", "UV_TOOL_DIR"),
)


class PythonToolchain(Toolchain):
    RUNNER_FILES = (*_SETTINGS, "conftest.py", "noxfile.py", "tox.toml")
    RUNNERS = ("pytest", "tox", "nox")
    INSTALLS_TO = (
        *((name, name.lower()) for name in _HOMES),
        ("PIPX_BIN_DIR", "bin"),
        ("UV_TOOL_BIN_DIR", "bin"),
    )

    def find_suite(self, root: Path, path: str) -> Suite | None:
        markers = (*_SETTINGS, "setup.py", "manage.py")
        projects = [e for e in folders_above(path) if not e or any((root / e / n).is_file() for n in markers)]
        for folder in projects:
            if tests := _test_files(root / folder):
                return Suite(in_folder(folder, _command(root, root / folder, tests)))
        return super().find_suite(root, path)

    def crashed(self, output: str, test: str) -> bool:
        # unittest heads an assertion with FAIL, and any other exception with ERROR.
        if test and (
            heading := re.search(rf"^(FAIL|ERROR): \w+ \({re.escape(test)}\)", output, re.MULTILINE)
        ):
            return heading[1] == "ERROR"
        return bool(set(_EXCEPTION.findall(output)) - {"AssertionError"})

    def variables(self, root: Path, copy: Path, private: Path) -> Mapping[str, str | None]:
        variables = dict(super().variables(root, copy, private))
        variables |= dict.fromkeys(
            ("PYTHONPYCACHEPREFIX", "TOX_WORK_DIR", "PIP_PREFIX", "PIP_USER", "PIP_TARGET")
        )
        return variables | {"PYTHONDONTWRITEBYTECODE": "1"}


def is_plain_pytest(command: str) -> bool:
    """Whether the command is one run of pytest and nothing else, so that a fork of it can stand for it."""
    return only_program(command)[:1] == ["pytest"]


def _test_files(project: Path) -> list[Path]:
    found = []
    for folder, folders, names in os.walk(project):
        folders[:] = (
            [] if "pyvenv.cfg" in names else [e for e in folders if not _SKIPPED_FOLDERS.fullmatch(e)]
        )
        files = (Path(folder, name).relative_to(project) for name in names if name.endswith(".py"))
        found += [each for each in files if conventional_role(each.as_posix()) is Role.TEST]
    return sorted(found)


def _command(root: Path, project: Path, tests: list[Path]) -> str:
    settings = "\n".join(text_of(project / name) for name in _SETTINGS)
    own = _own_interpreter(root, project)
    others = filter(None, [shutil.which("python"), shutil.which("python3"), sys.executable])
    with_pytest = next((each for each in ([own] if own else others) if _has_pytest(project / each)), None)
    python = shlex.quote(with_pytest or own or shutil.which("python3") or sys.executable)
    # Otherwise the tests import an installed copy, or nothing. But a compiled part must be installed.
    sources = [each.suffix for each in (project / "src").rglob("*")]
    if ".py" in sources and not {".c", ".cpp", ".pyx", ".rs", ".cc"} & set(sources):
        search_path = os.pathsep.join(filter(None, ["src", os.environ.get("PYTHONPATH")]))
        python = f"PYTHONPATH={shlex.quote(search_path)} {python}"
    uses_pytest = "pytest" in settings or any(each.name == "conftest.py" for each in tests)
    if (project / "manage.py").is_file() and not uses_pytest:
        return f"{python} manage.py test"
    # pytest does not collect `tests.py`, which unittest does.
    if with_pytest and (uses_pytest or any(re.match(r"test_|.*_test\.py", each.name) for each in tests)):
        return f"{python} -m pytest -q"
    if not any("unittest" in text_of(project / each) for each in tests[:50]):
        return f"{python} -m pytest -q"
    top = tests[0].parts[0]
    is_loose = (project / top).is_dir() and not (project / top / "__init__.py").exists()
    return f"{python} -m unittest" + f" discover -s {shlex.quote(top)}" * is_loose


def _own_interpreter(root: Path, project: Path) -> str | None:
    """That of the project's own environment, or else of the active one."""
    names = [folder / name for folder in (project, root) for name in (".venv", "venv", "env")]
    for environment in (*names, *map(Path, filter(None, [os.environ.get("VIRTUAL_ENV")]))):
        if (python := environment / "bin" / "python").exists():
            return os.path.relpath(python, project) if python.is_relative_to(root) else str(python)
    return None


@cache
def _has_pytest(python: Path) -> bool:
    code = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pytest'))"
    try:
        return subprocess.run([python, "-B", "-c", code], capture_output=True, cwd="/").returncode == 0
    except OSError:
        return False
