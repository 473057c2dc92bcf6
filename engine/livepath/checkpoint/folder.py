"""A model in Hugging Face's format: JSON files beside safetensors."""

from pathlib import Path

from livepath.checkpoint.base import Checkpoint, TokenizerFiles
from livepath.checkpoint.fp8 import is_fp8
from livepath.checkpoint.layouts import canonical_tensors
from livepath.checkpoint.lora import Adapter
from livepath.checkpoint.safetensors import stored_tensors
from livepath.checkpoint.source import Source
from livepath.checkpoint.tokenizer_files import has_tokenizer, read_tokenizer_files
from livepath.checkpoint.weights import StoredTensor
from livepath.checkpoint.wrappers import is_in_tower, text_config
from livepath.errors import ModelError


class FolderCheckpoint(Checkpoint):
    config_name = "config.json"
    generation_config_name = "generation_config.json"

    def __init__(self, name: str, source: Source, adapter: Adapter | None = None) -> None:
        self._source, self._adapter = source, adapter
        self._prefix = "model."  # as the files have it, once they are open
        if source.find(self.config_name) is None:
            raise ModelError(f"{name} has no config.json, so it is not a model in Hugging Face format.")
        config = source.read_object(self.config_name)
        if inner := text_config(name, config):
            self.wrapper_config, config = config, inner
        self._fp8 = config.pop("quantization_config") if is_fp8(config.get("quantization_config")) else None
        if self._fp8:
            self.stored_as = ("fp8", str(self._fp8["quant_method"]).lower())
        generation_config = source.read_object(self.generation_config_name)
        if adapter:
            generation_config = adapter.source.read_object(self.generation_config_name) or generation_config
        super().__init__(name, config, generation_config)

    def stored_name(self, name: str) -> str:
        if self.config.get("model_type") != "granitemoe":
            name = name.replace(".mlp.router.", ".mlp.gate.")
        return self._prefix + name.removeprefix("model.") if name.startswith("model.") else name

    def files(self) -> list[Path]:
        files = self._source.local_files() + (self._adapter.source.local_files() if self._adapter else [])
        return [file for file in files if file.suffix.lower() != ".gguf"]

    def tokenizer_files(self) -> TokenizerFiles:
        if self._adapter and has_tokenizer(self._adapter.source):
            return read_tokenizer_files(self.name, self._adapter.source)
        return read_tokenizer_files(self.name, self._source)

    def stored_tensors(self) -> dict[str, StoredTensor]:
        def is_wanted(label: str) -> bool:
            return not is_in_tower(label, self.config.get("model_type"))

        labelled = stored_tensors(self._source, is_wanted, self._fp8)
        self._prefix = next(
            (label.partition("layers.")[0] for label in labelled if "model.layers." in label), "model."
        )
        if self._adapter:
            is_tied = self.config.get("tie_word_embeddings", self.config.get("model_type") == "gemma3_text")
            labelled = self._adapter.merged_into(labelled, is_wanted, bool(is_tied))
        return canonical_tensors(labelled, self.config)
