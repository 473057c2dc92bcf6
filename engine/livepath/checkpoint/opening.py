"""Tells the two kinds of checkpoint apart."""

from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.folder import FolderCheckpoint
from livepath.checkpoint.gguf.location import default_gguf, named_gguf
from livepath.checkpoint.gguf.reader import GgufCheckpoint
from livepath.checkpoint.safetensors import has_weights
from livepath.checkpoint.source import Folder, HubFolder, local_path, locate
from livepath.checkpoint.tokenizer_files import has_tokenizer, read_tokenizer_files


def open_checkpoint(model: str, revision: str | None) -> Checkpoint:
    if file := named_gguf(model, revision):
        return GgufCheckpoint(model, file)
    source = locate(model, revision)
    has_config = source.find("config.json") is not None
    # Repositories of GGUF files often keep the original's config.json.
    if not (has_config and has_weights(source)) and (file := default_gguf(source)):
        return GgufCheckpoint(model, file)
    if not has_config and isinstance(source, HubFolder) and source.repository.listing() is None:
        raise source.repository.not_found()
    return FolderCheckpoint(model, source)


def open_tokenizer(name: str) -> TokenizerFiles:
    """From a model, a folder or repository that holds only a tokenizer, or the tokenizer's JSON file."""
    if (path := local_path(name)) and path.suffix.lower() == ".json" and not path.is_dir():
        return read_tokenizer_files(name, Folder(path.parent), path.name)
    if file := named_gguf(name, None):
        return GgufCheckpoint(name, file).tokenizer_files()
    source = locate(name, None)
    if not has_tokenizer(source) and (file := default_gguf(source)):
        return GgufCheckpoint(name, file).tokenizer_files()
    return read_tokenizer_files(name, source)
