"""The tree as it would be after some edits. It is held in memory, and nothing is written."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from livepath_audit.errors import SourceError, UsageError
from livepath_audit.mutation.edits.splicing import apply_splices
from livepath_audit.mutation.model import Edit
from livepath_audit.project.tree import Project, open_project
from livepath_audit.syntax.model import ParsedFile, Splice, TextFile
from livepath_audit.syntax.registry import open_file

WORD = re.compile(r"[^\W\d]\w*")
# A name in one of these files runs nothing.
_PROSE = re.compile(
    r"(?i)\.(md|markdown|rst|adoc|asciidoc|po|pot|css|scss|svg|map|lock|log|csv|tsv|patch|diff)$|(?<!lists)\.txt$"
    r"|[.-](min\.js|lock\.json)$|(^|/)(licen[cs]e|copying|notice|authors|change(s|log)|readme|\.git\w+)$"
)


@dataclass
class _EditedProject(Project):
    edited: Mapping[str, bytes | None] = field(default_factory=dict)
    originals: "Originals | None" = None

    def _read(self, path: str) -> bytes:
        assert self.originals
        data = self.edited[path] if path in self.edited else self.originals.read(path)
        if data is None:
            raise SourceError("no such file")
        return data


class Originals:
    """The user's files as they were when first read. A later edit of theirs is noticed against these."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.contents: dict[str, bytes] = {}
        # Code that the audit is told to leave out can still call what looks dead.
        self.paths = self.list_again()
        self._opened: dict[tuple[str, bytes], TextFile] = {}

    def list_again(self) -> list[str]:
        whole = open_project(self.project.root, replace(self.project.config, exclude=()), strict=False)
        return [*whole.files, *whole.ci_files()]

    def read(self, path: str) -> bytes:
        if path not in self.contents:
            self.contents[path] = self.project.read_bytes(path)
        return self.contents[path]

    def open(self, path: str, data: bytes) -> TextFile:
        if (path, data) not in self._opened:
            self._opened[path, data] = open_file(path, data, self.project)
        return self._opened[path, data]

    @cached_property
    def paths_by_word(self) -> Mapping[str, list[str]]:
        paths = defaultdict(list)
        for path in self.paths:
            with suppress(SourceError):
                if not _PROSE.search(path) and "\0" not in (text := self._text(path)):
                    for word in set(WORD.findall(text)):
                        paths[word].append(path)
        return paths

    def _text(self, path: str) -> str:
        data = self.read(path)
        is_binary = b"\0" in data[:2000] and not data.startswith((b"\xff\xfe", b"\xfe\xff"))
        return "\0" if is_binary else self.open(path, data).text


class Draft:
    def __init__(self, originals: Originals, edited: Mapping[str, bytes | None] | None = None) -> None:
        self.originals = originals
        # The new content of each file that differs. None stands for a deleted file.
        self.edited = dict(edited or {})

    def copy(self) -> "Draft":
        return Draft(self.originals, self.edited)

    @property
    def files(self) -> list[str]:
        return [path for path in self.originals.paths if self.exists(path)]

    def exists(self, path: str) -> bool:
        return self.edited.get(path, b"") is not None

    def read_bytes(self, path: str) -> bytes:
        data = self.edited[path] if path in self.edited else self.originals.read(path)
        if data is None:
            raise SourceError("no such file")
        return data

    def open(self, path: str) -> TextFile:
        return self.originals.open(path, self.read_bytes(path))

    def parsed(self, path: str) -> ParsedFile:
        file = self.open(path)
        assert isinstance(file, ParsedFile)
        return file

    def having(self, word: str) -> list[str]:
        """The code and configuration files in which a word stands."""
        paths = filter(self.exists, self.originals.paths_by_word.get(word, ()))
        return [p for p in paths if p not in self.edited or lines_with(word, self.open(p).text)]

    def why_not_editable(self, path: str) -> str:
        project = self.originals.project
        if (project.root / path).is_symlink():
            return f"{path} is a link to a file outside the tree"
        if path not in self._audited or project.is_in_submodule(path):
            return f"{path} is not among the audited files"
        file = self.open(path)
        with suppress(UsageError):
            if apply_splices(file, []).after == file.data:
                return ""
        return f"{path} cannot be written back in its own encoding"

    @cached_property
    def _audited(self) -> frozenset[str]:
        return frozenset(self.originals.project.files)

    def splice(self, path: str, splices: Iterable[Splice]) -> None:
        if splices := list(splices):
            self.edited[path] = apply_splices(self.open(path), splices).after

    def delete(self, path: str) -> None:
        self.edited[path] = None

    def project(self) -> Project:
        """A project to analyse. Its results are stored apart from those of the working tree."""
        real = self.originals.project
        return _EditedProject(
            real.root,
            real.config,
            list(filter(self.exists, real.files)),
            list(real.skipped),
            real.library,
            dict(real._roles),
            copy_of=real.root if self.edited else None,
            edited=dict(self.edited),
            originals=self.originals,
        )

    def edits(self) -> tuple[Edit, ...]:
        edits = (Edit(path, self.originals.read(path), after) for path, after in sorted(self.edited.items()))
        return tuple(each for each in edits if each.before != each.after)


def lines_with(word: str, text: str) -> list[int]:
    lines, line, counted = [], 1, 0
    for found in re.finditer(rf"(?<!\w){re.escape(word)}(?!\w)", text):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        lines.append(line)
    return lines


def without_file_names(text: str) -> str:
    """A build that lists `old.cpp` does not name the function `old`."""
    return re.sub(r"\b\w++\.(?:c|cc|cpp|cxx|cu|h|hpp|rs|o)\b", "", text)


def module_name(path: str) -> str:
    """The last part of the name by which a Python or Rust file is imported."""
    folder, name = posixpath.split(path)
    stem = name.partition(".")[0]
    return posixpath.basename(folder) if stem == "__init__" or name == "mod.rs" else stem
