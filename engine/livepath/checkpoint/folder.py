"""A model in Hugging Face's format: JSON files beside safetensors."""

from pathlib import Path
from typing import Any

from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.files import read_object, read_text
from livepath.checkpoint.fp8 import is_fp8
from livepath.checkpoint.layouts import neutral_tensors
from livepath.checkpoint.safetensors import stored_tensors
from livepath.checkpoint.source import Source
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
        folder = self._source.folder
        if not (folder / "tokenizer.json").exists():
            raise ModelError(
                f"{self.name} has no tokenizer.json. Save its tokenizer there with transformers."
            )
        config = read_object(folder / "special_tokens_map.json") | read_object(
            folder / "tokenizer_config.json"
        )
        template_file = folder / "chat_template.jinja"
        template = read_text(template_file) if template_file.exists() else _default_template(config)
        return TokenizerFiles(read_text(folder / "tokenizer.json"), template, _special_tokens(config))

    def stored_tensors(self) -> dict[str, Stored]:
        return neutral_tensors(stored_tensors(self._source, self._fp8), self.config)


def _default_template(config: dict[str, Any]) -> str | None:
    template = config.get("chat_template")
    if isinstance(template, list):
        named = {entry.get("name"): entry.get("template") for entry in template if isinstance(entry, dict)}
        template = named.get("default")
    return template if isinstance(template, str) else None


def _special_tokens(config: dict[str, Any]) -> dict[str, str]:
    texts = {key: entry.get("content") if isinstance(entry, dict) else entry for key, entry in config.items()}
    return {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}
