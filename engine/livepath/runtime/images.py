"""Decides whether a model takes images, and says why if it does not."""

import logging

from livepath.checkpoint import Checkpoint, PoolingSpec
from livepath.config import EngineSettings
from livepath.errors import ModelError, SettingsError
from livepath.inputs.images import ImageProcessor, ViewMaker
from livepath.models import ModelConfig
from livepath.models.llama import LlamaConfig
from livepath.ops import Ops
from livepath.text import Tokenizer
from livepath.vision import LazyTower, NoMmproj, open_vision

_log = logging.getLogger(__name__)
_NO_TOWER = "This model does not take images. SmolVLM, Qwen3-VL, Qwen3.5, Gemma 3 and Gemma 4 do."


def open_images(
    checkpoint: Checkpoint,
    config: ModelConfig,
    pooling: PoolingSpec,
    tokenizer: Tokenizer,
    ops: Ops,
    settings: EngineSettings,
) -> ImageProcessor | str:
    """Returns what a request with an image is told, if the model cannot take one. It still answers text."""
    if not settings.max_images:
        return "Images are turned off by --language-model-only or --limit-mm-per-prompt."
    if pooling.task or not isinstance(config, LlamaConfig):
        if settings.mmproj is not None:
            raise SettingsError(f"--mmproj cannot go with {checkpoint.name}, which is not a chat model.")
        return _NO_TOWER
    try:
        vision = open_vision(checkpoint, config.hidden_size, tokenizer.added_ids, settings)
    except NoMmproj:
        return "A GGUF model takes images only with its mmproj file. Put that beside it, or give --mmproj."
    except ModelError as error:
        if settings.mmproj is not None:
            raise
        # As text, since a handler that kept the error would keep the whole model alive through its traceback.
        _log.warning("%s will not take images: %s", checkpoint.name, str(error))
        return "This model's vision tower is missing or cannot be used. The server's log says why."
    if vision is None:
        return _NO_TOWER
    if settings.tensor_parallel_size > 1:
        return "Images cannot go with --tensor-parallel-size."
    # The tower's rows replace its embedding, so any token will do if the vocabulary lacks the usual one.
    placeholder = tokenizer.added_id(vision.tokens.placeholder) or 0
    return ImageProcessor(
        vision,
        LazyTower(vision, config.hidden_size, ops, settings),
        ViewMaker(settings.max_image_pixels),
        placeholder if placeholder < config.vocab_size else 0,
        vision.config.longest_view() if config.bidirectional_layer_types() else 0,
    )
