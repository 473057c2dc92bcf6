"""A model in Hugging Face's format: JSON files beside safetensors."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from livepath.checkpoint.base import Checkpoint, TokenizerFiles
from livepath.checkpoint.family import FamilyFormat
from livepath.checkpoint.integer_config import config_in_own_file, stored_as
from livepath.checkpoint.layouts import canonical_tensors
from livepath.checkpoint.lora import Adapter
from livepath.checkpoint.pooling import PoolingSpec, read_pooling, transformer_folder
from livepath.checkpoint.safetensors import shard_files, stored_tensors
from livepath.checkpoint.source import Source
from livepath.checkpoint.tokenizer_files import has_tokenizer, read_tokenizer_files
from livepath.checkpoint.towers import TowerFiles, identity_of, tower_config
from livepath.checkpoint.weights import StoredTensor, Weights
from livepath.checkpoint.wrappers import HEADLESS_PREFIXES, is_in_tower, text_config, text_name, tower_name
from livepath.errors import ModelError


class FolderCheckpoint(Checkpoint):
    config_name = "config.json"
    generation_config_name = "generation_config.json"

    def __init__(
        self, name: str, source: Source, families: Sequence[FamilyFormat] = (), adapter: Adapter | None = None
    ) -> None:
        self._root, self._families, self._adapter = source, families, adapter
        self._source = source = transformer_folder(name, source)
        self._prefix = "model."  # as the files have it, once they are open
        if source.find(self.config_name) is None:
            raise ModelError(f"{name} has no config.json, so it is not a model in Hugging Face format.")
        config = source.read_object(self.config_name)
        wrapped = {
            family.model_type: wrapper
            for family in families
            for wrapper in family.wrappers
            if wrapper.model_type == config.get("model_type")
        }
        if wrapped:
            self.wrapper_config, (usual, wrapper) = config, next(iter(wrapped.items()))
            config = text_config(name, config, wrapper)
            if len(wrapped) == 1 or not config.get("model_type"):  # otherwise the text config chooses
                config["model_type"] = usual
        # `read_config` refuses a quantization_config that is left in.
        stored = config.get("quantization_config") or config_in_own_file(source)
        self.stored_as = stored_as(stored)
        if self.stored_as:
            config.pop("quantization_config", None)
            self.quantization_config = None if self.stored_as == ("mxfp4",) else stored
        generation_config = source.read_object(self.generation_config_name)
        if adapter:
            generation_config = adapter.source.read_object(self.generation_config_name) or generation_config
        super().__init__(name, config, generation_config)

    @property
    def _family(self) -> FamilyFormat:
        """Looked up each time, because --hf-overrides may change the model_type."""
        model_type = str(self.config.get("model_type"))
        known = (family for family in self._families if family.model_type == model_type)
        return next(known, FamilyFormat(model_type=model_type))

    def is_float16(self) -> bool:
        config = (self.wrapper_config or {}) | {key: value for key, value in self.config.items() if value}
        stated = config.get("dtype") or config.get("torch_dtype")
        return stated == "float16" and not self._family.overflows_float16

    def is_downloaded(self) -> bool:
        return any(self._source.fetch(self.config_name).parent.glob("*.safetensors"))

    def stored_name(self, name: str) -> str:
        name = name.replace(".mlp.router.", f".mlp.{self._family.router_name}.")
        return self._prefix + name.removeprefix("model.") if name.startswith("model.") else name

    def pooling(self) -> PoolingSpec:
        # sentence-transformers saves its own files beside an adapter.
        has_own = self._adapter is not None and self._adapter.source.has("modules.json")
        return read_pooling(
            self.name, self._adapter.source if self._adapter and has_own else self._root, self.config
        )

    def files(self) -> list[Path]:
        files = self._source.local_files() + (self._adapter.source.local_files() if self._adapter else [])
        return [file for file in files if file.suffix.lower() != ".gguf"]

    def weight_files(self) -> list[Path]:
        return shard_files(self._source, self._is_wanted) + (self._adapter.files() if self._adapter else [])

    def tokenizer_files(self) -> TokenizerFiles:
        if self._adapter and has_tokenizer(self._adapter.source):
            return read_tokenizer_files(self.name, self._adapter.source)
        return read_tokenizer_files(self.name, self._source)

    def stored_tensors(self) -> dict[str, StoredTensor]:
        family, is_wanted = self._family, self._is_wanted
        labelled = stored_tensors(self._source, is_wanted, self.quantization_config)
        self._prefix = next(
            (label.partition("layers.")[0] for label in labelled if "model.layers." in label), "model."
        )
        if family.tensor_name is not text_name:
            labelled = {family.tensor_name(label): stored for label, stored in labelled.items()}
        elif labelled and all(label.startswith(HEADLESS_PREFIXES) for label in labelled):
            labelled, self._prefix = {f"model.{label}": stored for label, stored in labelled.items()}, ""
        ignored = family.ignored_prefixes(labelled, self.config) if family.ignored_prefixes else ()
        if self._adapter:
            is_tied = self.config.get("tie_word_embeddings", family.ties_embeddings)
            labelled = self._adapter.merged_into(labelled, family, bool(is_tied), ignored=ignored)
        tensors = canonical_tensors(labelled, ignored)
        return dict(family.rearranged(tensors, self.config)) if family.rearranged else tensors

    def tower_files(self, modules: tuple[str, ...]) -> TowerFiles:
        def is_wanted(label: str) -> bool:
            return tower_name(label).partition(".")[0] in modules

        source, wrapper = self._source, self.wrapper_config or {}
        files = {path: identity_of(path) for path in shard_files(source, is_wanted)}
        labelled = stored_tensors(source, is_wanted, self.quantization_config)
        if not (tensors := {tower_name(label): stored for label, stored in labelled.items()}):
            raise ModelError("Its files hold no weights of its vision tower.")
        if self._adapter:
            family = replace(self._family, tensor_name=tower_name)
            tensors = self._adapter.merged_into(tensors, family, False, is_wanted)
        return TowerFiles(
            self.name, wrapper["model_type"], False, tower_config(source, wrapper), tensors, files
        )

    def _is_wanted(self, label: str) -> bool:
        return not is_in_tower(label, self._family.wrappers)


def module_weights(folder: Source) -> Weights:
    """The weights of one of a sentence-transformers folder's own modules."""
    return Weights(stored_tensors(folder, lambda label: True, None), "its module's config.json", str, None)
