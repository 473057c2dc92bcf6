"""The changed source that the audit cannot read, and so cannot pass."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from livepath_audit.analysis.model import Skipped
from livepath_audit.review.change import Change, File
from livepath_audit.syntax.registry import JAVASCRIPT, language_of

# Programming languages that the audit does not read. Shell, markup, styles and data are not among them.
_OTHER_LANGUAGES = {
    "Java": ".java",
    "Kotlin": ".kt",
    "Scala": ".scala",
    "Groovy": ".groovy",
    "Clojure": ".clj .cljs",
    "C#": ".cs",
    "F#": ".fs",
    "Swift": ".swift",
    "Objective-C": ".m .mm",
    "Ruby": ".rb",
    "PHP": ".php",
    "Perl": ".pl .pm",
    "Lua": ".lua",
    "R": ".r",
    "Julia": ".jl",
    "Dart": ".dart",
    "Elixir": ".ex .exs",
    "Erlang": ".erl",
    "Haskell": ".hs",
    "OCaml": ".ml",
    "Zig": ".zig",
    "Nim": ".nim",
    "Fortran": ".f .f90",
    "Cython": ".pyx",
    "Mojo": ".mojo",
    "Solidity": ".sol",
}
_BY_SUFFIX = {suffix: name for name, suffixes in _OTHER_LANGUAGES.items() for suffix in suffixes.split()}


def unread_source(change: Change) -> list[Skipped]:
    return sorted(_unread(change), key=lambda each: each.path)


def _unread(change: Change) -> Iterator[Skipped]:
    for each in change.skipped:
        if language_of(each.path) or other_language(each.path):
            yield each
    for file in change.files:
        if file.after and (name := other_language(file.path)):
            yield Skipped(file.path, f"the audit does not read {name}")
        elif file.new and file.new.language == JAVASCRIPT.name and _is_newly_broken(file):
            yield Skipped(file.path, "the change leaves a syntax error in it")
    # Source in an environment or a build tree is the project's own only if git tracks it.
    hidden = [path for path in change.unlisted if language_of(path) and not _is_tooling(path)]
    for path in set(hidden).intersection(change.repository.tracked() if hidden else ()):
        yield Skipped(path, "its folder is taken for an environment or a build tree")


def _is_newly_broken(file: File) -> bool:
    """An error that the base had too is more probably syntax that the parser does not know."""
    return bool(file.new and file.new.module.is_misread) and not (file.old and file.old.module.is_misread)


def other_language(path: str) -> str | None:
    return None if _is_tooling(path) else _BY_SUFFIX.get(PurePosixPath(path).suffix.lower())


def _is_tooling(path: str) -> bool:
    """Hidden files and folders configure tools, and are no part of the product."""
    return any(part.startswith(".") for part in path.split("/"))
