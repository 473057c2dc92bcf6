"""Converts a model to a GGUF file, which is written atomically."""

import math
import os
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from livepath.checkpoint import Checkpoint, Weights
from livepath.checkpoint.gguf.writer import write_gguf
from livepath.config import EngineSettings
from livepath.errors import ModelError, SettingsError
from livepath.inputs.text_config import load_text_config
from livepath.layers import Loader
from livepath.models import ModelConfig, family_of, open_checkpoint, read_config
from livepath.ops.torch_ops import TorchOps
from livepath.runtime.pooling import plan_pooling


def convert(
    model: str, revision: str | None, output: str, file_type: str, progress: Callable[[int, int], None]
) -> None:
    target = Path(os.path.realpath(output))  # a link keeps pointing at the file
    if output.endswith(os.sep) or (os.path.lexists(target) and not target.is_file()):
        raise SettingsError(f"-o {output!r} must name an ordinary file.")
    unfinished = target.with_name(f".{secrets.token_hex(4)}.gguf.part")
    try:
        unfinished.touch()  # before any download, so that a bad -o fails at once
        checkpoint = open_checkpoint(model, revision)
        if target.exists() and any(file.exists() and file.samefile(target) for file in checkpoint.files()):
            raise SettingsError(f"-o {output} is a file of the model itself, and would be lost.")
        config = read_config(checkpoint)
        advice = "Round its weights as they load, with --quantization."
        if plan_pooling(checkpoint, config, EngineSettings()).task:
            raise ModelError(f"{model} embeds or reranks, and such a model cannot be converted. {advice}")
        if not family_of(checkpoint).gguf:
            raise ModelError(f"{model} has no GGUF form. {advice}")
        load_text_config(checkpoint, EngineSettings(), config.vocab_size)
        _check_tensors(checkpoint, config)
        write_gguf(unfinished, checkpoint, family_of(checkpoint), config.with_defaults(), file_type, progress)
        with unfinished.open("rb+") as file:
            os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        cause = error.strerror or f"the disk may be full ({error})"
        raise SettingsError(f"Cannot write {output}: {cause}") from error
    finally:
        if os.path.exists(unfinished):
            unfinished.unlink()


def _check_tensors(checkpoint: Checkpoint, config: ModelConfig) -> None:
    """Checks the tensors' names and shapes by building the model on torch's meta device."""
    meta = torch.device("meta")
    shapes_only = {
        name: replace(
            each, read=partial(torch.empty, math.prod(each.shape[:-1]), *each.shape[-1:], device=meta)
        )
        for name, each in checkpoint.stored_tensors().items()
    }
    weights = Weights(shapes_only, checkpoint.config_name, checkpoint.stored_name, None)
    config.load(Loader(TorchOps(torch.float32, meta), weights))
    weights.reject_unused_tensors()
