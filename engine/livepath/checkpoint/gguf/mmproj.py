"""Finds and opens mmproj files, in which llama.cpp keeps a model's vision tower."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from livepath.checkpoint.gguf.header import read_header
from livepath.checkpoint.gguf.location import model_source
from livepath.checkpoint.gguf.reader import stored_tensor
from livepath.checkpoint.source import Folder, HubFolder
from livepath.checkpoint.towers import TowerFiles, identity_of
from livepath.errors import ModelError

_PREFERRED_TYPES = ("f16", "bf16", "f32", "q8")
_NOT_OF_A_NAME = re.compile(r"mmproj|gguf|model|b?fp?(16|32)|i?q\d\w*")
_AUDIO_TENSORS = ("a.", "mm.a.")


def open_mmproj(path: Path) -> TowerFiles:
    header = read_header(path)
    keys = header.metadata
    kind = keys.get("clip.vision.projector_type") or keys.get("clip.projector_type")
    if keys.get("general.architecture") != "clip" or not isinstance(kind, str):
        raise ModelError(f"{path.name} is not an mmproj file with a vision tower.")
    tensors = {
        label: stored_tensor(label, info)
        for label, info in header.tensors.items()
        if not label.startswith(_AUDIO_TENSORS)
    }
    config = {key.removeprefix("clip.vision."): value for key, value in keys.items()}
    return TowerFiles(path.name, kind, True, config, tensors, {path: identity_of(path)})


def mmproj_files(model: str, revision: str | None, file: Path) -> list[Path]:
    """The files that may belong to the model in `file`, the likeliest first. One at most is downloaded."""
    source = model_source(model, revision)
    if isinstance(source, HubFolder):
        return [source.fetch(name) for name in _ranked(_on_the_hub(source), file.name)[:1]]
    folders = {file.parent, *([source.path] if isinstance(source, Folder) else [])}
    paths = (path.as_posix() for folder in folders for path in folder.glob("*"))
    return [Path(name) for name in _ranked(paths, file.name)]


def _on_the_hub(source: HubFolder) -> list[str]:
    repository = source.repository
    if names := repository.listing() or _ranked(repository.cached_files(), ""):
        return names
    # Without a listing, it tries the names that the usual publishers give.
    model = re.sub(r"(?i)[-_.]gguf$", "", repository.name.rpartition("/")[2])
    usual = ["F16", "model-f16", *(f"{model}-{kind}" for kind in ("f16", "F16", "Q8_0"))]
    found = next(filter(repository.has, (f"mmproj-{each}.gguf" for each in usual)), None)
    return [found] if found else []


def _ranked(names: Iterable[str], model: str) -> list[str]:
    """The name that is most like the model's comes first, and then the best type."""

    def rank(name: str) -> tuple[int, int, int, str]:
        words = _words(name)
        own = {word for word in words if not _NOT_OF_A_NAME.fullmatch(word)}
        kind = next((index for index, each in enumerate(_PREFERRED_TYPES) if each in words), 9)
        return len(own - _words(model)), -len(own), kind, name

    return sorted((name for name in names if re.search(r"(?i)mmproj[^/]*\.gguf$", name)), key=rank)


def _words(name: str) -> set[str]:
    stem = re.sub(r"(?<=q8)_0", "", PurePosixPath(name).name.lower())
    return set(re.findall(r"[a-z0-9]+", stem))
