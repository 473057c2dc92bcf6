"""Finds a GGUF model: a file, a folder that holds only one, or `org/repo:TYPE` on the Hub."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from livepath.checkpoint.source import local_path
from livepath.errors import ModelError

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)


def locate_gguf(model: str, revision: str | None) -> Path | None:
    """The file, or the first of its parts. None if `model` does not name a GGUF model."""
    if path := local_path(model):
        if not path.is_dir():
            return path.with_name(part_names(path.name)[0])
        names = [] if (path / "config.json").exists() else _models(_files_in(path, "*"))
        return path / _chosen(model, names, "") if names else None
    place, colon, tag = model.rpartition(":")
    if colon and re.fullmatch(r"[\w.-]+", tag):
        if (folder := local_path(place)) and folder.is_dir():
            return folder / _chosen(place, _models(_files_in(folder, "**/*")), tag)
        return _download(place, tag, revision)
    if model.lower().endswith(".gguf"):
        raise ModelError(
            f"Model {model!r} was not found: there is no such file. On the Hub, use org/repo:Q4_K_M."
        )
    return None


def part_names(name: str) -> list[str]:
    """Every file of a model that is split as `NAME-00001-of-00003.gguf`."""
    count = int(found[2]) if (found := _PART.search(name)) else 0
    return [_PART.sub(rf"-{part:05}-of-\2", name) for part in range(1, count + 1)] or [name]


def _download(repository: str, tag: str, revision: str | None) -> Path:
    from livepath.checkpoint import hub

    first = _chosen(repository, _models(hub.list_files(repository, revision)), tag)
    paths = [hub.download(repository, name, revision) for name in part_names(first)]
    return paths[0]


def _files_in(folder: Path, pattern: str) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in folder.glob(pattern)]


def _models(files: Iterable[str]) -> list[str]:
    """An mmproj file is a model's vision part."""
    names = (name for name in files if name.lower().endswith(".gguf") and "mmproj" not in name.lower())
    return sorted({_PART.sub(r"-00001-of-\2", name) for name in names})


def _chosen(place: str, names: list[str], tag: str) -> str:
    """The shortest name that ends with the tag, so that Q4_K_M is not taken for UD-Q4_K_M."""
    ending = re.compile(rf"(^|[-._]){re.escape(tag)}(\.gguf)?$", re.IGNORECASE)
    stems = {name: PurePosixPath(_PART.sub("", name)).name for name in names}
    matches = [name for name in names if not tag or ending.search(stems[name])]
    shortest = [
        name for name in matches if not tag or len(stems[name]) == min(len(stems[each]) for each in matches)
    ]
    if len(shortest) == 1:
        return shortest[0]
    listed = ", ".join(shortest or names) or "none"
    if shortest:
        raise ModelError(f"{place} has several GGUF files; name one of them: {listed}.")
    raise ModelError(f"{place} has no GGUF file for {tag}. Its GGUF files are: {listed}.")
