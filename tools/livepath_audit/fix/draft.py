"""The tree as it would be after some edits. It is held in memory, and nothing is written."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from livepath_audit.errors import AuditError, SourceError, UsageError
from livepath_audit.mutation.edits.splicing import apply_splices
from livepath_audit.mutation.model import Edit
from livepath_audit.project.git import Repository
from livepath_audit.project.paths import parents
from livepath_audit.project.tree import Project, open_project
from livepath_audit.syntax.model import ParsedFile, Splice, TextFile
from livepath_audit.syntax.registry import language_of, open_file

WORD = re.compile(r"[^\W\d]\w*")
# A name in one of these files runs nothing.
_PROSE = re.compile(
    r"(?i)\.(md|markdown|rst|adoc|asciidoc|po|pot|css|scss|svg|map|lock|log|csv|tsv|patch|diff)$|(?<!lists)\.txt$"
    r"|[.-](min\.js|lock\.json)$|(^|/)(licen[cs]e|copying|notice|authors|change(s|log)|readme|\.git\w+)$"
)
_DOCUMENT = re.compile(r"(?i)\.(md|markdown|rst|adoc|txt)$")
# What does run in a document: template tags, doctests, imports in examples, and Sphinx's or MkDocs' listings.
_CODE_IN_PROSE = re.compile(
    r"\{[{%][^{}]*[%}]\}|^[ \t]*(?:>>> |\.\.\. |from \S+ import |\.\. auto\w+:: |::: ).*", re.MULTILINE
)
# Code that is too large to analyse is still searched for names. A notebook is large because of its pictures.
_MOST_SEARCHED_BYTES = 1 << 28


@dataclass
class _EditedProject(Project):
    edited: Mapping[str, bytes | None] = field(default_factory=dict)
    originals: "Originals | None" = None

    def _read(self, path: str) -> bytes:
        assert self.originals
        data = self.edited[path] if path in self.edited else self.originals.read(path)
        if data is None:
            raise SourceError("no such file")
        return data if len(data) <= self.config.max_file_bytes else super()._read(path)


class Originals:
    """The user's files as they were when first read. A later edit of theirs is noticed against these."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.contents: dict[str, bytes] = {}
        # Code that the audit is told to leave out can still call what looks dead.
        self.paths = self.list_again()
        self._unlimited = replace(
            project, config=replace(project.config, max_file_bytes=_MOST_SEARCHED_BYTES)
        )
        self._opened: dict[tuple[str, bytes], TextFile] = {}

    def list_again(self) -> list[str]:
        whole = open_project(self.project.root, replace(self.project.config, exclude=()), strict=False)
        hidden = (path for path in self._known_to_git() if re.search(r"(^|/)\.[^/]*/", path))
        files = (path for path in hidden if os.path.isfile(self.project.root / path))
        return list(dict.fromkeys([*whole.files, *whole.ci_files(), *files]))

    def _known_to_git(self) -> list[str]:
        """Unlike the project's listing, this has links and what lies in hidden folders."""
        with suppress(AuditError), Repository(self.project.root) as repository:
            return [
                *repository.tracked(),
                *(repository.touched("HEAD") if repository.commit_id("HEAD") else ()),
            ]
        return []

    @cached_property
    def links(self) -> dict[Path, str]:
        """A symbolic link for each place that one leads to."""
        root = self.project.root
        folders = {"", *(each for path in self.project.files for each in parents(path))}
        entries = (entry for folder in sorted(folders) for entry in os.scandir(root / folder))
        links = (entry.path for entry in entries if entry.is_symlink())
        return {Path(os.path.realpath(each)): os.path.relpath(each, root) for each in links}

    def read(self, path: str) -> bytes:
        if path not in self.contents:
            is_code = language_of(path) or path.endswith(".ipynb")
            self.contents[path] = (self._unlimited if is_code else self.project).read_bytes(path)
        return self.contents[path]

    def open(self, path: str, data: bytes) -> TextFile:
        if (path, data) not in self._opened:
            self._opened[path, data] = open_file(path, data, self.project)
        return self._opened[path, data]

    @cached_property
    def paths_by_word(self) -> Mapping[str, list[str]]:
        paths = defaultdict(list)
        for path in self.paths:
            for word in self.words_in(path):
                paths[word].append(path)
        return paths

    def words_in(self, path: str) -> set[str]:
        """The words of a file that may be names of code."""
        is_prose = _PROSE.search(path)
        if is_prose and not _DOCUMENT.search(path):
            return set()
        try:
            data = self.read(path)
        except SourceError:
            return set()
        is_binary = b"\0" in data[:2000] and not data.startswith((b"\xff\xfe", b"\xfe\xff"))
        if is_binary or "\0" in (text := self.open(path, data).text):
            return set()
        text = " ".join(_CODE_IN_PROSE.findall(text)) if is_prose else text
        return set(WORD.findall(text))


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
        file_path = project.root.resolve() / path
        if link := next(filter(None, map(self.originals.links.get, (file_path, *file_path.parents))), None):
            return f"{path} can be reached under another name, through the link {link}"
        if GitIgnoreSpec.from_lines(project.config.scratch_links).match_file(path):
            return f"{path} is under the scratch-links setting, so an edit to it cannot be tested"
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
