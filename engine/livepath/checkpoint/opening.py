"""Tells the two kinds of checkpoint apart."""

from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.folder import FolderCheckpoint
from livepath.checkpoint.gguf.location import locate_gguf
from livepath.checkpoint.gguf.reader import GgufCheckpoint
from livepath.checkpoint.source import local_path, locate
from livepath.checkpoint.tokenizer_files import read_tokenizer_files


def open_checkpoint(model: str, revision: str | None) -> Checkpoint:
    if file := locate_gguf(model, revision):
        return GgufCheckpoint(model, file)
    return FolderCheckpoint(model, locate(model, revision))


def open_tokenizer(name: str) -> TokenizerFiles:
    """From a model, a folder or repository that holds only a tokenizer, or the tokenizer's JSON file."""
    if (path := local_path(name)) and path.suffix.lower() == ".json" and not path.is_dir():
        return read_tokenizer_files(name, path)
    if not (path and (path / "tokenizer.json").exists()) and (file := locate_gguf(name, None)):
        return GgufCheckpoint(name, file).tokenizer_files()
    return read_tokenizer_files(name, locate(name, None).folder / "tokenizer.json")
