"""A model in Hugging Face's format: JSON files beside safetensors."""

from pathlib import Path

from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.fp8 import is_fp8
from livepath.checkpoint.layouts import neutral_tensors
from livepath.checkpoint.safetensors import stored_tensors
from livepath.checkpoint.source import Source
from livepath.checkpoint.tokenizer_files import read_tokenizer_files
from livepath.checkpoint.weights import Stored
from livepath.checkpoint.wrappers import is_in_tower, text_config
from livepath.errors import ModelError


class FolderCheckpoint(Checkpoint):
    config_name = "config.json"
    generation_config_name = "generation_config.json"

    def __init__(self, name: str, source: Source) -> None:
        self._source = source
        self._prefix = "model."  # as the files have it, once they are open
        if source.find(self.config_name) is None:
            raise ModelError(f"{name} has no config.json, so it is not a model in Hugging Face format.")
        config = source.read_object(self.config_name)
        if inner := text_config(name, config):
            self.wrapper_config, config = config, inner
        self._fp8 = config.pop("quantization_config") if is_fp8(config.get("quantization_config")) else None
        super().__init__(name, config, source.read_object(self.generation_config_name))

    def own_name(self, name: str) -> str:
        if self.config.get("model_type") != "granitemoe":
            name = name.replace(".mlp.router.", ".mlp.gate.")
        return self._prefix + name.removeprefix("model.") if name.startswith("model.") else name

    def files(self) -> list[Path]:
        return [file for file in self._source.local_files() if file.suffix.lower() != ".gguf"]

    def tokenizer_files(self) -> TokenizerFiles:
        return read_tokenizer_files(self.name, self._source)

    def stored_tensors(self) -> dict[str, Stored]:
        family = self.config.get("model_type")
        labelled = stored_tensors(self._source, lambda label: not is_in_tower(label, family), self._fp8)
        self._prefix = next(
            (label.partition("layers.")[0] for label in labelled if "model.layers." in label), "model."
        )
        return neutral_tensors(labelled, self.config)
