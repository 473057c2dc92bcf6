"""Where a model's files come from: a folder, or the Hugging Face Hub."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from livepath.checkpoint.files import read_object
from livepath.errors import ModelError

if TYPE_CHECKING:
    from livepath.checkpoint.hub import Repository

_HUB_ADDRESS = re.compile(r"^(https?://)?(hf|huggingface)\.co/", re.IGNORECASE)
_hub_token: ContextVar[str | bool | None] = ContextVar("hub_token", default=None)


class Source(ABC):
    """A model's files, by their names within its folder or repository."""

    @abstractmethod
    def has(self, filename: str) -> bool:
        """Whether there is such a file. Nothing is downloaded."""

    @abstractmethod
    def find(self, filename: str) -> Path | None:
        """The path of an optional file, downloaded if need be."""

    @abstractmethod
    def fetch(self, filename: str) -> Path:
        """The path of a file that must exist, downloaded if need be."""

    @abstractmethod
    def subfolder(self, name: str) -> "Source": ...

    @abstractmethod
    def local_files(self) -> list[Path]:
        """The files of a local folder. A repository's are only ever asked for by name."""

    def read_object(self, filename: str) -> dict[str, Any]:
        """The JSON object in a file, or an empty one if there is no such file."""
        path = self.find(filename)
        return read_object(path) if path else {}


class Folder(Source):
    def __init__(self, path: Path) -> None:
        self.path = path

    def has(self, filename: str) -> bool:
        return (self.path / filename).exists()

    def find(self, filename: str) -> Path | None:
        return self.path / filename if self.has(filename) else None

    def fetch(self, filename: str) -> Path:
        if not (path := self.path / filename).is_file():
            raise ModelError(f"The file {path} is missing.")
        return path

    def subfolder(self, name: str) -> Source:
        return Folder(self.path / name)

    def local_files(self) -> list[Path]:
        return sorted(self.path.iterdir()) if self.path.is_dir() else []


class HubFolder(Source):
    def __init__(self, repository: "Repository", prefix: str = "") -> None:
        self.repository = repository
        self._prefix = prefix

    def has(self, filename: str) -> bool:
        return self.repository.has(self._prefix + filename)

    def find(self, filename: str) -> Path | None:
        return self.repository.find(self._prefix + filename)

    def fetch(self, filename: str) -> Path:
        return self.repository.fetch(self._prefix + filename)

    def subfolder(self, name: str) -> Source:
        return HubFolder(self.repository, f"{self._prefix}{name}/")

    def local_files(self) -> list[Path]:
        return []


def local_path(model: str) -> Path | None:
    path = Path(model).expanduser() if model.startswith("~/") else Path(model)
    try:
        return path if model and path.exists() else None
    except OSError as error:
        raise ModelError(f"Cannot open the model {model!r}: {error.strerror}") from error


def locate(model: str, revision: str | None) -> Folder | HubFolder:
    if path := local_path(model):
        return Folder(path)
    from livepath.checkpoint.hub import Repository

    return HubFolder(Repository(_HUB_ADDRESS.sub("", model), revision, _hub_token.get()))


@contextmanager
def using_hub_token(token: str | bool | None) -> Iterator[None]:
    """Every repository that is opened in the block uses `token`: a model's, its base's and its draft's."""
    previous = _hub_token.set(token)
    try:
        yield
    finally:
        _hub_token.reset(previous)
