"""The one resolver of names, for `why`, `history`, `mutate`, anchors and Owed rows.

A name is a sequence of parts, however it is spelt: `shop::Till::ring`, `shop.Till.ring` and `shop:Till.ring`
are the same name. It may leave out outer scopes, as `Till.ring` does. Within one file it may also add the
scopes around that file, such as the package or the crate, which is how reports print it.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Generic, TypeAlias, TypeVar

from livepath_audit.syntax.model import Definition, Files, ParsedFile
from livepath_audit.syntax.tree import MODULE

T = TypeVar("T")
Parts: TypeAlias = tuple[str, ...]

_PLAIN = re.compile(r"\w++(?:(?:\.|::)\w++)*+")
_ANONYMOUS = re.compile(r"<(?:lambda\d*|unnamed|module)>")
# C++'s `operator<<`, `operator()` and `operator bool`, whose signs are neither brackets nor separators.
_OPERATOR = re.compile(
    r"\boperator\b\s*(\(\)|\[\]|(?!<lambda)[-+*/%^&|~!=<>,]+|\"\"\s*\w+|\w[^(.]*?(?=::|[(.]|$))"
)
_TYPE_ARGUMENTS = re.compile(r"<[^<>\0]*>")
# A test that a macro defines, such as `TEST_F(Suite, Case)`.
_TEST_MACRO = re.compile(r"\b[A-Z][A-Z0-9_]*\((\w+(?:, ?\w+)*)\)(?=$|::|\.)")
_SEPARATOR = re.compile(r"\s*(?:::?|\.|->)\s*(?:template\s+)?")
_MOST_CHARACTERS = 2000
_MOST_SUGGESTIONS_TRIED = 50


def name_parts(name: str) -> Parts:
    """The parts of a name, without type arguments, and without anonymous scopes before the last part."""
    if _PLAIN.fullmatch(name):
        return tuple(name.replace("::", ".").split("."))
    # Set aside the parts that hold signs, so that the steps below leave them whole.
    kept: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        kept.append(re.sub(r"(?<!operator)\s+|\s+(?=\W)", "", found[0]))
        return "\0"

    name = name[-_MOST_CHARACTERS:].replace("\0", "").strip()
    name = re.sub(f"{_ANONYMOUS.pattern}|{_OPERATOR.pattern}", set_aside, name)
    while (shorter := _TYPE_ARGUMENTS.sub("", name)) != name:
        name = shorter
    name = _TEST_MACRO.sub(lambda found: re.sub(", ?", ".", found[1]), name).rstrip("!")
    parts = [re.sub("\0", lambda _: kept.pop(0), part) for part in _SEPARATOR.split(name) if part]
    return (*(part for part in parts[:-1] if not is_anonymous(part)), *parts[-1:])


def is_anonymous(name: str) -> bool:
    """Whether a name ends in a part that the audit made up, such as `<lambda2>`."""
    return bool(_ANONYMOUS.fullmatch(name.rpartition(".")[2]))


def is_test_macro(name: str) -> bool:
    """Whether a name is that of a test which a macro defines, such as `TEST_F(Suite, Case)`."""
    return bool(_TEST_MACRO.search(name))


def last_part(name: str) -> str:
    return "".join(name_parts(name)[-1:])


def ends_with(parts: Parts, ending: Parts) -> bool:
    return bool(ending) and parts[-len(ending) :] == ending


def split_file(name: str) -> tuple[str, str]:
    """The two halves of `FILE::SYMBOL`. The file is empty for a name such as `Till::ring`, which has none."""
    file, separator, symbol = name.partition("::")
    return (file, symbol) if separator and re.search(r"[/\\]|\.[\w+]+$", file) else ("", name)


class NameIndex(Generic[T]):
    """Looks up things by their names."""

    def __init__(self, items: Iterable[T], name_of: Callable[[T], str]) -> None:
        self._by_last_part: dict[str, list[tuple[Parts, T]]] = defaultdict(list)
        for item in items:
            if parts := name_parts(name_of(item)):
                self._by_last_part[parts[-1]].append((parts, item))

    def find(self, name: str, is_outer_scope: Callable[[Parts], bool] = lambda _: False) -> list[T]:
        """The items with exactly this name, or else those whose names end with it.

        Failing that, `name` may start with more scopes than the items have, if `is_outer_scope` accepts them.
        """
        wanted = name_parts(name)
        namesakes = self._by_last_part.get(wanted[-1], []) if wanted else []
        exact = [item for parts, item in namesakes if parts == wanted]
        if found := exact or [item for parts, item in namesakes if ends_with(parts, wanted)]:
            return found
        shorter = {parts for parts, _ in namesakes if ends_with(wanted, parts)}
        for own in sorted(shorter, key=len, reverse=True):
            if is_outer_scope(wanted[: -len(own)]):
                return [item for parts, item in namesakes if parts == own]
        return []

    def closest(self, name: str) -> T | None:
        """The item to suggest for a name that was not found."""
        wanted = name_parts(name) or ("",)
        similar = self._by_start.get(wanted[-1][:2].lower(), [])[:_MOST_SUGGESTIONS_TRIED]
        for last in (wanted[-1], *difflib.get_close_matches(wanted[-1], similar, n=1)):
            if namesakes := self._by_last_part.get(last):
                return max(namesakes, key=lambda each: len(set(each[0]) & set(wanted)))[1]
        return None

    @cached_property
    def _by_start(self) -> dict[str, list[str]]:
        """Only names that start alike are compared, so that many bad names in a large file stay cheap."""
        groups = defaultdict(list)
        for last in self._by_last_part:
            groups[last[:2].lower()].append(last)
        return groups


class FileNames:
    """Looks up the definitions of one file."""

    def __init__(self, file: ParsedFile, project: Files, only: Callable[[Definition], bool] | None = None):
        self._file, self._project = file, project
        self._index = NameIndex(filter(only, file.definitions), lambda each: each.name)

    def find(self, name: str) -> list[Definition]:
        # `app.main.run` is the `run` of main.py, even if a function `main` there holds another `run`.
        return self._index.find(name, self._is_module_path) or self._index.find(name, self._are_outer)

    def closest(self, name: str) -> Definition | None:
        return self._index.closest(name)

    def is_module(self, name: str) -> bool:
        """Whether reports give this name to the file's code outside its functions."""
        parts = name_parts(name)
        return name in (self._file.path, MODULE) or bool(parts and self._are_outer(parts))

    def is_only_module(self, name: str) -> bool:
        """Whether this is the module's name, and fits no definition unless scopes are added to it."""
        return self._is_module_path(name_parts(name)) and not self._index.find(name)

    def _is_module_path(self, scopes: Parts) -> bool:
        return ends_with(self._file.module_path, scopes)

    def _are_outer(self, scopes: Parts) -> bool:
        # If the audited folder is itself a package, a module's name is longer than its path.
        return self._outer_scopes.issuperset(scopes) or ends_with(scopes, self._file.module_path)

    @cached_property
    def _outer_scopes(self) -> set[str]:
        return self._file.outer_scopes(self._project)
