"""Each language's builds and test runners. A language that has no row here gets the defaults."""

from collections.abc import Sequence

from livepath_audit.mutation.toolchains.base import Toolchain
from livepath_audit.mutation.toolchains.cpp import CppToolchain
from livepath_audit.mutation.toolchains.go import GoToolchain
from livepath_audit.mutation.toolchains.javascript import JavaScriptToolchain
from livepath_audit.mutation.toolchains.python import PythonToolchain
from livepath_audit.mutation.toolchains.rust import RustToolchain
from livepath_audit.syntax.registry import language_of

TOOLCHAINS = {
    "python": PythonToolchain(),
    "rust": RustToolchain(),
    "cpp": CppToolchain(),
    "javascript": JavaScriptToolchain(),
    "go": GoToolchain(),
}


def toolchain_of(path: str) -> Toolchain:
    language = language_of(path, fragments=True)
    return TOOLCHAINS.get(language.name if language else "", Toolchain())


def narrowed(command: str, tests: Sequence[str]) -> str | None:
    """A command that runs only these of a command's tests, if its runner is one that can be told so."""
    return next((found for each in TOOLCHAINS.values() if (found := each.narrowed(command, tests))), None)
