"""Shadows of the user's Python environments, so that what a command installs stays out of them.

A shadow is an empty virtual environment that sees the packages of the real one, and has its scripts. pip,
uv and the others install into the shadow, and they never remove a package that lies outside their own.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

_VARIABLES = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
_MOST_SCRIPT_BYTES = 1 << 16
_LINK = "zz-audit.pth"


def is_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg")


def outside_environments(root: Path, commands: Iterable[str]) -> list[Path]:
    """The environments outside the tree that a command may use: active, on the PATH, named by it, or ours."""
    commands = [re.sub(r"~/|\$\{?HOME\}?/", lambda _: os.path.expanduser("~/"), each) for each in commands]
    named = [each for command in commands for each in re.findall(r"(?<![\w.])(/[^\s'\":=]+)/bin\b", command)]
    on_path = (os.path.dirname(each.rstrip("/")) for each in os.environ.get("PATH", "").split(os.pathsep))
    paths = map(Path, (*(os.environ.get(name, "") for name in _VARIABLES), *on_path, *named, sys.prefix))
    found = [each for each in paths if each.is_absolute() and is_environment(each)]
    if conda := active_conda():
        found.append(conda)
    return [
        each for each in dict.fromkeys(found) if not (each.is_relative_to(root) or root.is_relative_to(each))
    ]


def active_conda() -> Path | None:
    prefix = Path(os.environ.get("CONDA_PREFIX", ""))
    return prefix if prefix.is_absolute() and (prefix / "bin" / "python").exists() else None


def make_shadow(real: Path, shadow: Path, hook: Path) -> None:
    (shadow / "bin").mkdir(parents=True)
    if is_environment(real):
        shutil.copyfile(real / "pyvenv.cfg", shadow / "pyvenv.cfg")
        for name in ("share", "etc", "include"):
            if (real / name).is_dir():
                shutil.copytree(real / name, shadow / name, symlinks=True, copy_function=os.symlink)
    else:
        (shadow / "pyvenv.cfg").write_text(f"home = {real / 'bin'}\ninclude-system-site-packages = true\n")
    for packages in real.glob("lib*/p*/site-packages"):
        own = shadow / packages.relative_to(real)
        if packages.parent.parent.is_symlink() or packages.parent.is_symlink():
            continue
        own.mkdir(parents=True)
        # The hook is put on the path here too, for a process that a test starts with an empty environment.
        (own / _LINK).write_text(
            f"import site, sys; sys.dont_write_bytecode = True; site.addsitedir({str(packages)!a}); "
            f"sys.flags.isolated or {str(hook)!a} in sys.path or sys.path.insert(0, {str(hook)!a})\n"
        )
    if not (shadow / "lib64").exists():
        (shadow / "lib64").symlink_to("lib")
    spellings = "|".join(re.escape(each) for each in sorted({str(real), str(real.resolve())}, key=len)[::-1])
    for program in (real / "bin").iterdir() if (real / "bin").is_dir() else ():
        if text := _script(program):
            moved = re.sub(rf"(?:{spellings})(?![\w.-])", lambda _: str(shadow), text)
            (shadow / "bin" / program.name).write_bytes(os.fsencode(moved))
            shutil.copymode(program, shadow / "bin" / program.name)
        elif program.is_file():
            (shadow / "bin" / program.name).symlink_to(program.resolve())


def _script(program: Path) -> str:
    if not (program.is_file() and os.access(program, os.R_OK)) or program.stat().st_size > _MOST_SCRIPT_BYTES:
        return ""
    data = program.read_bytes()
    is_ours = not program.is_symlink() or b"python" in data.partition(b"\n")[0]
    return os.fsdecode(data) if is_ours and b"\0" not in data else ""


def has_installs(shadow: Path) -> bool:
    return any(each.name not in (_LINK, "__pycache__") for each in shadow.glob("lib/p*/site-packages/*"))
