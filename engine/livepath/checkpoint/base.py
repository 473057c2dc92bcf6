"""The interface to a stored model, whatever its file format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from livepath.checkpoint.pooling import PoolingSpec
from livepath.checkpoint.towers import TowerFiles
from livepath.checkpoint.weights import StoredTensor, Weights
from livepath.config import STORED_FORMATS
from livepath.errors import ModelError, SettingsError

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class TokenizerFiles:
    definition: str
    chat_template: str | None
    special_tokens: dict[str, str]


class Checkpoint(ABC):
    """A stored model.

    Its configs use the keys of transformers' `config.json` and `generation_config.json`.
    """

    # What error messages call the two configs.
    config_name: str
    generation_config_name: str
    # The config of the multimodal model that holds this text model, if one does.
    wrapper_config: dict[str, Any] | None = None
    # The `quantization_config` that says how to read its safetensors.
    quantization_config: dict[str, Any] | None = None
    # The values of --quantization that describe how its files are stored.
    stored_as: tuple[str, ...] = ()

    def __init__(self, name: str, config: dict[str, Any], generation_config: dict[str, Any]) -> None:
        self.name = name
        self.config = config
        self.generation_config = generation_config

    def config_as(self, schema: type[Schema]) -> Schema:
        """Validates the config as `schema`. A null counts as a missing key, unless the field allows None."""
        optional = {
            key for key, field in schema.model_fields.items() if NoneType in get_args(field.annotation)
        }
        try:
            return schema.model_validate(
                {key: value for key, value in self.config.items() if value is not None or key in optional}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            key = self.stored_name(".".join(map(str, problem["loc"])))
            detail = f"{key}: {problem['msg']}" if key else problem["msg"].removeprefix("Value error, ")
            if key and problem["type"] != "missing":
                detail += f", not {problem['input']!r:.80}"
            raise ModelError(f"Cannot use the {self.config_name} of {self.name}: {detail}") from error

    def end_token_ids(self) -> set[int]:
        """Returns the end tokens of both configs. They often disagree, and a model may emit any of them."""
        listed = [config.get("eos_token_id") for config in (self.config, self.generation_config)]
        ids = [token for entry in listed for token in (entry if isinstance(entry, list) else [entry])]
        return {token for token in ids if isinstance(token, int)}

    def is_float16(self) -> bool:
        """Whether the model asks to be run in float16."""
        return False

    def is_downloaded(self) -> bool:
        """Whether the weights seem to be on this machine already, so that opening them is quick."""
        return True

    def open_weights(self, quantization: str | None) -> Weights:
        if quantization in self.stored_as:
            quantization = None
        elif quantization in STORED_FORMATS:
            raise SettingsError(
                f"--quantization {quantization} needs a checkpoint that is stored that way, and {self.name} "
                "is not. Leave the flag out, or quantise with q8_0 or q4_0."
            )
        return Weights(self.stored_tensors(), self.config_name, self.stored_name, quantization)

    def tower_files(self, modules: tuple[str, ...]) -> TowerFiles:
        """Opens the vision tower that is stored with the text model, as those modules."""
        raise ModelError(f"{self.name} holds no vision tower.")

    @abstractmethod
    def stored_name(self, name: str) -> str:
        """Returns what the checkpoint's own files call a setting or a tensor, for error messages."""

    @abstractmethod
    def pooling(self) -> PoolingSpec:
        """Returns what its files say about embedding or reranking."""

    @abstractmethod
    def files(self) -> list[Path]: ...

    @abstractmethod
    def weight_files(self) -> list[Path]:
        """Returns the files that, with the configs, decide every weight. They are downloaded if need be."""

    @abstractmethod
    def tokenizer_files(self) -> TokenizerFiles: ...

    @abstractmethod
    def stored_tensors(self) -> dict[str, StoredTensor]: ...
