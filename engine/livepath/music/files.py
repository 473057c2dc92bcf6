"""A MiniMax-Music3 checkpoint in diffusers' layout. Its configs are checked before any weight is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel

from livepath.checkpoint import Checkpoint
from livepath.checkpoint.folder import FolderCheckpoint
from livepath.checkpoint.source import Folder, Source, locate
from livepath.checkpoint.tokenizer_files import read_tokenizer_files
from livepath.errors import ModelError
from livepath.layers import Loader
from livepath.models import read_config
from livepath.models.llama import LlamaConfig
from livepath.music.condition import ConditionConfig
from livepath.music.depth import DepthConfig
from livepath.music.dit import DitConfig
from livepath.music.frames import CODE_IDS
from livepath.music.vocoder import VocoderConfig
from livepath.ops import Ops
from livepath.text import Tokenizer

Config = TypeVar("Config", bound=BaseModel)
Stage = TypeVar("Stage")

_INDEX = "modular_model_index.json"
_FOLDERS = (
    "tokenizer",
    "scheduler",
    "language_model",
    "rvq_depth_decoder",
    "condition_encoder",
    "transformer",
    "vocoder",
)
# With these, and only these, its steps are evenly spaced from noise at 0 to music at 1.
_SCHEDULE = {"num_train_timesteps": 1, "shift": 1, "invert_sigmas": True}


@dataclass(frozen=True)
class Component(Generic[Config]):
    checkpoint: Checkpoint
    config: Config

    def load(self, stage: Callable[[Config, Loader], Stage], quantization: str | None, ops: Ops) -> Stage:
        weights = self.checkpoint.open_weights(quantization)
        try:
            loaded = stage(self.config, Loader(ops, weights))
            weights.reject_unused_tensors()
        except ModelError as error:
            raise ModelError(f"Cannot load {self.checkpoint.name}: {error}") from error
        return loaded


class MusicFiles:
    def __init__(self, model: str, revision: str | None) -> None:
        self._model = model
        self._source = source = _locate(model, revision)
        self.tokenizer = Tokenizer(read_tokenizer_files(f"{model}/tokenizer", source.subfolder("tokenizer")))
        language = self._checkpoint("language_model")
        if not isinstance(config := read_config(language), LlamaConfig) or config.state_shape():
            raise ModelError(f"{language.name} must be a Qwen3 model.")
        self.language = Component(language, config)
        self.depth = self._component("rvq_depth_decoder", DepthConfig)
        self.condition = self._component("condition_encoder", ConditionConfig)
        self.dit = self._component("transformer", DitConfig)
        self.vocoder = self._component("vocoder", VocoderConfig)
        self._check_fit()

    def _checkpoint(self, name: str) -> Checkpoint:
        return FolderCheckpoint(f"{self._model}/{name}", self._source.subfolder(name))

    def _component(self, name: str, schema: type[Config]) -> Component[Config]:
        checkpoint = self._checkpoint(name)
        return Component(checkpoint, checkpoint.config_as(schema))

    def _check_fit(self) -> None:
        language, depth, condition = self.language.config, self.depth.config, self.condition.config
        dit, vocoder = self.dit.config, self.vocoder.config
        schedule = self._source.read_object("scheduler/scheduler_config.json")
        for holds, requirement in (
            (language.vocab_size >= CODE_IDS.stop, f"a language model with at least {CODE_IDS.stop} tokens"),
            (
                self.tokenizer.size <= language.vocab_size,
                "a tokenizer within the language model's vocabulary",
            ),
            (
                language.hidden_size == depth.hidden_size == condition.condition_hidden_dim,
                "one hidden size in the language model, the depth decoder and the condition encoder",
            ),
            (depth.num_codebooks == condition.num_condition_layers, "a condition layer for each codebook"),
            (condition.out_dim == dit.condition_dim, "an out_dim that is the transformer's condition_dim"),
            (
                dit.in_channels == vocoder.latent_channels,
                "latent_channels that are the transformer's in_channels",
            ),
            (
                all(schedule.get(key, value) == value for key, value in _SCHEDULE.items()),
                f"a scheduler with {_SCHEDULE}",
            ),
        ):
            if not holds:
                raise ModelError(f"The parts of {self._model} do not fit together: it needs {requirement}.")


def _locate(model: str, revision: str | None) -> Source:
    source = locate(model, revision)
    if source.find("language_model/config.json"):
        return source
    if isinstance(source, Folder) and source.has("qwen_7B"):
        raise ModelError(
            f"{model} has MiniMax-Music3 as qwen_7B/ and .pth files, which are pickles and are not read. "
            f"Use the diffusers layout, with {_INDEX}."
        )
    raise ModelError(
        f"{model} is not a MiniMax-Music3 checkpoint, which has the folders {', '.join(_FOLDERS)}."
    )
