"""Decides whether a name refers to a GGUF file, a safetensors model or a LoRA adapter, and opens it."""

from collections.abc import Sequence
from pathlib import Path

from livepath.checkpoint.base import Checkpoint, TokenizerFiles
from livepath.checkpoint.family import FamilyFormat
from livepath.checkpoint.folder import FolderCheckpoint
from livepath.checkpoint.gguf.adapter import GgufAdapter
from livepath.checkpoint.gguf.location import default_gguf, named_gguf
from livepath.checkpoint.gguf.reader import GgufCheckpoint, IsAnAdapter, gguf_tokenizer
from livepath.checkpoint.lora import ADAPTER_CONFIG, Adapter, with_pairs_merged
from livepath.checkpoint.safetensors import has_weights
from livepath.checkpoint.source import Folder, HubFolder, Source, local_path, locate
from livepath.checkpoint.tokenizer_files import has_tokenizer, read_tokenizer_files
from livepath.checkpoint.weights import StoredTensor
from livepath.errors import ModelError


def read_checkpoint(model: str, revision: str | None, families: Sequence[FamilyFormat]) -> Checkpoint:
    if file := named_gguf(model, revision):
        return _read_gguf(model, file, families)
    source = locate(model, revision)
    has_config = source.find("config.json") is not None
    is_whole = has_config and has_weights(source)
    # Repositories of GGUF files often keep the original's config.json.
    if not is_whole and (file := default_gguf(source)):
        return _read_gguf(model, file, families)
    if source.find(ADAPTER_CONFIG):
        adapter = Adapter(model, source)
        return FolderCheckpoint(model, _base_of(adapter, is_whole), families, adapter)
    if not has_config and isinstance(source, HubFolder) and source.repository.listing() is None:
        raise source.repository.not_found()
    return FolderCheckpoint(model, source, families)


def _read_gguf(model: str, file: Path, families: Sequence[FamilyFormat]) -> Checkpoint:
    try:
        return GgufCheckpoint(model, file, families)
    except IsAnAdapter:
        adapter = GgufAdapter(model, file)
    return _WithGgufAdapter(adapter, locate(adapter.base_model(), None), families)


class _WithGgufAdapter(FolderCheckpoint):
    """A safetensors model, with a GGUF adapter merged into it."""

    def __init__(self, adapter: GgufAdapter, base: Source, families: Sequence[FamilyFormat]) -> None:
        super().__init__(adapter.name, base, families)
        self._gguf_adapter = adapter

    def files(self) -> list[Path]:
        return [*super().files(), self._gguf_adapter.file]

    def weight_files(self) -> list[Path]:
        return [*super().weight_files(), self._gguf_adapter.file]

    def stored_tensors(self) -> dict[str, StoredTensor]:
        head_dim = (
            self.config.get("head_dim") or self.config["hidden_size"] // self.config["num_attention_heads"]
        )
        pairs = self._gguf_adapter.pairs(self._family, self.config | {"head_dim": head_dim})
        if any(".linear_attn." in module for module in pairs):  # GGUF orders those heads differently
            raise ModelError(f"Serve the adapter {self.name} with --lora-modules, over a GGUF model.")
        return with_pairs_merged(self.name, super().stored_tensors(), pairs)


def _base_of(adapter: Adapter, has_own_weights: bool) -> Source:
    """Finds an adapter's base model. As in transformers, a folder's own weights come first.

    A repository's own weights come last, since those published beside an adapter often have it merged in.
    """
    name = adapter.config.base_model_name_or_path
    if has_own_weights and (isinstance(adapter.source, Folder) or name in (None, "", adapter.name)):
        return adapter.source
    if not name:
        raise ModelError(f"{adapter.name} holds only an adapter, with no base_model_name_or_path.")
    try:
        base = locate(name, adapter.config.revision)
        base.fetch("config.json")
    except ModelError as error:
        raise ModelError(
            f"Cannot open {name}, the base model of the adapter {adapter.name}: {error}"
        ) from error
    if base.find(ADAPTER_CONFIG):
        raise ModelError(f"{name}, the base model of the adapter {adapter.name}, has an adapter too.")
    return base


def open_tokenizer(name: str, revision: str | None) -> TokenizerFiles:
    """Opens the tokenizer of a model, of a folder or repository that holds only one, or of a JSON file."""
    if (path := local_path(name)) and path.suffix.lower() == ".json" and not path.is_dir():
        return read_tokenizer_files(name, Folder(path.parent), path.name)
    if file := named_gguf(name, revision):
        return gguf_tokenizer(name, file)
    source = locate(name, revision)
    if not has_tokenizer(source) and (file := default_gguf(source)):
        return gguf_tokenizer(name, file)
    return read_tokenizer_files(name, source)
