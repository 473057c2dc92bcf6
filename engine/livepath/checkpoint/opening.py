"""Tells the two kinds of checkpoint apart."""

from livepath.checkpoint.description import Checkpoint
from livepath.checkpoint.folder import FolderCheckpoint
from livepath.checkpoint.gguf.location import locate_gguf
from livepath.checkpoint.gguf.reader import GgufCheckpoint
from livepath.checkpoint.source import locate


def open_checkpoint(model: str, revision: str | None) -> Checkpoint:
    if file := locate_gguf(model, revision):
        return GgufCheckpoint(model, file)
    return FolderCheckpoint(model, locate(model, revision))
