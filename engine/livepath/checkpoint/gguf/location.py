"""Finds a GGUF model: a file, one in a folder, or `org/repo:TYPE` on the Hub."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from livepath.checkpoint.source import Folder, HubFolder, local_path, locate
from livepath.errors import ModelError

if TYPE_CHECKING:
    from livepath.checkpoint.hub import Repository

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_TAGGED = re.compile(r"(.+):(\w[\w./+-]*)")
# llama.cpp's marks of a draft or an importance matrix, which lie beside a model and often carry a type too.
_SIDECAR = re.compile(r"(?i:imatrix)|mtp-|eagle3-|dflash-|dspark-")
# What llama.cpp takes, in this order, when no type is named.
_DEFAULT_TYPES = ("Q4_K_M", "Q8_0")


def named_gguf(model: str, revision: str | None) -> Path | None:
    """The file, or the first of its parts, if `model` is a file's path or ends with `:TYPE`."""
    if path := local_path(model):
        return None if path.is_dir() else path.with_name(part_names(path.name)[0])
    if tagged := _TAGGED.fullmatch(model):
        source, tag = locate(tagged[1], revision), tagged[2]
        if isinstance(source, Folder):
            return _in_folder(source.path, _files_in(source.path, "**/*"), tag)
        return default_gguf(source) if tag == "latest" else _download(source.repository, tag)
    if model.lower().endswith(".gguf"):
        raise ModelError(
            f"Model {model!r} was not found: there is no such file. On the Hub, use org/repo:Q4_K_M."
        )
    return None


def model_source(model: str, revision: str | None) -> Folder | HubFolder | None:
    """The folder or repository that `model` names, with or without a type. None if it names a file."""
    if path := local_path(model):
        return Folder(path) if path.is_dir() else None
    return locate(tagged[1] if (tagged := _TAGGED.fullmatch(model)) else model, revision)


def default_gguf(source: Folder | HubFolder) -> Path | None:
    """A folder's only GGUF model, or the one that llama.cpp would take from a repository."""
    if isinstance(source, Folder):
        files = _files_in(source.path, "*")
        return _in_folder(source.path, files, None) if _models(files) else None
    repository = source.repository
    listing = repository.listing()
    names = _models(listing or repository.cached_files())
    preferred = [name for tag in _DEFAULT_TYPES for name in _matches(names, tag)]
    first = next(iter(preferred or names), None)
    if first is None and listing is None:
        first = _by_convention(repository, _DEFAULT_TYPES)
    return None if first is None else _fetch_parts(repository, first)


def part_names(name: str) -> list[str]:
    """Every file of a model that is split as `NAME-00001-of-00003.gguf`."""
    count = int(found[2]) if (found := _PART.search(name)) else 0
    return [_PART.sub(rf"-{part:05}-of-\2", name) for part in range(1, count + 1)] or [name]


def _in_folder(folder: Path, files: list[str], tag: str | None) -> Path:
    """A folder may hold unrelated models, so a tie between different names is refused."""
    matches = _models(files) if tag is None else _chosen(files, tag)
    if not matches:
        raise _no_match(str(folder), files, tag)
    if len({_PART.sub("", name) for name in matches}) > 1:
        raise ModelError(f"{folder} has several GGUF files; name one of them: {', '.join(matches)}.")
    return folder / matches[0]


def _download(repository: "Repository", tag: str) -> Path:
    listing = repository.listing()
    files = listing or repository.cached_files()
    if matches := _chosen(files, tag):
        return _fetch_parts(repository, matches[0])
    if listing is not None:
        raise _no_match(repository.name, listing, tag)
    if first := _by_convention(repository, [tag]):
        return _fetch_parts(repository, first)
    raise ModelError(
        f"No GGUF file for {tag} was found in {repository.name}, whose files could not be listed. "
        f"Check the name and the network, or give the file's whole name, as in {repository.name}:NAME.gguf."
    )


def _by_convention(repository: "Repository", tags: Iterable[str]) -> str | None:
    """Without a listing, tries the tag as a file's name, and the names that the usual publishers give."""
    model = re.sub(r"[-_.]gguf$", "", repository.name.rpartition("/")[2], flags=re.IGNORECASE)
    for tag in tags:
        usual = [f"{model}-{tag.upper()}", f"{model}.{tag.upper()}", f"{model.lower()}.{tag.upper()}"]
        stems = dict.fromkeys([*usual, f"{model}-{tag.lower()}", f"{model}-{tag}".lower(), tag])
        names = [tag] if tag.lower().endswith(".gguf") else [f"{stem}.gguf" for stem in stems]
        if found := next(filter(repository.has, names), None):
            return found
    return None


def _fetch_parts(repository: "Repository", name: str) -> Path:
    paths = [repository.fetch(part) for part in part_names(name)]
    return paths[0]


def _files_in(folder: Path, pattern: str) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in folder.glob(pattern)]


def _first_parts(files: Iterable[str]) -> list[str]:
    """One name for each GGUF file, whole or split, in the Hub's order. Any that lack a part come last."""
    present = {name for name in files if name.lower().endswith(".gguf")}
    firsts = {_PART.sub(r"-00001-of-\2", name) for name in present}
    return sorted(firsts, key=lambda name: (not present.issuperset(part_names(name)), name))


def _models(files: Iterable[str]) -> list[str]:
    names = [name for name in _first_parts(files) if "mmproj" not in PurePosixPath(name).name.lower()]
    # Some publishers put a sidecar's mark in every model's name.
    return [name for name in names if not _SIDECAR.search(PurePosixPath(name).name)] or names


def _chosen(files: list[str], tag: str) -> list[str]:
    """The file that has exactly that name, or else the models that carry the type."""
    wanted = tag.removesuffix(".gguf")
    for shorten in (str, lambda name: PurePosixPath(name).name):
        exact = [name for name in _first_parts(files) if f"{wanted}.gguf" in map(shorten, part_names(name))]
        if exact:
            return exact
    return _matches(_models(files), wanted)


def _matches(names: list[str], tag: str) -> list[str]:
    """Returns the names that match the type best: by their last word, by any word, or by a word's ending.

    llama.cpp takes the first match of any kind. The ranking avoids taking BF16 for F16 when both exist. Among
    equals the shortest name wins, so that UD-Q4_K_M is not taken for Q4_K_M.
    """
    word = re.escape(tag)
    stems = {name: _PART.sub("", name) for name in names}
    for pattern in (rf"(^|[-._/]){word}\.gguf$", rf"(^|[-._/]){word}[-./]", rf"{word}[-.]"):
        found = [name for name in names if re.search(pattern, stems[name], re.IGNORECASE)]
        if lengths := {name: len(PurePosixPath(stems[name]).name) for name in found}:
            return [name for name in found if lengths[name] == min(lengths.values())]
    return []


def _no_match(place: str, files: list[str], tag: str | None) -> ModelError:
    listed = ", ".join(_models(files)) or "none"
    return ModelError(f"{place} has no GGUF file for {tag}. Its GGUF files are: {listed}.")
