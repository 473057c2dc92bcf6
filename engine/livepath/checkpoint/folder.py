"""A model in Hugging Face's format: JSON files beside safetensors."""

from pathlib import Path

from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.files import read_object
from livepath.checkpoint.fp8 import is_fp8
from livepath.checkpoint.layouts import neutral_tensors
from livepath.checkpoint.safetensors import stored_tensors
from livepath.checkpoint.source import Source
from livepath.checkpoint.tokenizer_files import read_tokenizer_files
from livepath.checkpoint.weights import Stored
from livepath.checkpoint.wrappers import text_config
from livepath.errors import ModelError


class FolderCheckpoint(Checkpoint):
    config_name = "config.json"
    generation_config_name = "generation_config.json"

    def __init__(self, name: str, source: Source) -> None:
        self._source = source
        if not (source.folder / self.config_name).exists():
            hint = f" If it holds GGUF files, name one, as in {name}:Q4_K_M." if source.repository else ""
            raise ModelError(f"{name} has no config.json, so it is not a model in Hugging Face format.{hint}")
        config = read_object(source.folder / self.config_name)
        if inner := text_config(name, config):
            self.wrapper_config, config = config, inner
        self._fp8 = config.pop("quantization_config") if is_fp8(config.get("quantization_config")) else None
        super().__init__(name, config, read_object(source.folder / self.generation_config_name))

    def own_name(self, name: str) -> str:
        is_granite = self.config.get("model_type") == "granitemoe"
        return name if is_granite else name.replace(".mlp.router.", ".mlp.gate.")

    def files(self) -> list[Path]:
        return [file for file in self._source.folder.iterdir() if file.suffix.lower() != ".gguf"]

    def tokenizer_files(self) -> TokenizerFiles:
        return read_tokenizer_files(self.name, self._source.folder / "tokenizer.json")

    def stored_tensors(self) -> dict[str, Stored]:
        return neutral_tensors(stored_tensors(self._source, self._fp8), self.config)
