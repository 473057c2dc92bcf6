"""Converts a model to a GGUF file, which appears whole or not at all."""

import math
import os
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from livepath.checkpoint import Checkpoint, Weights, open_checkpoint
from livepath.checkpoint.gguf.writer import write_gguf
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.layers import Loader
from livepath.models import ModelConfig, family_of, read_config
from livepath.ops.torch_ops import TorchOps
from livepath.runtime.intake import load_text_side


def convert(
    model: str, revision: str | None, output: Path, file_type: str, progress: Callable[[int, int], None]
) -> None:
    if os.path.exists(model) and output.exists() and output.samefile(model):
        raise SettingsError(f"-o {output} is the model itself, and would be lost.")
    unfinished = output.with_name(f".{secrets.token_hex(4)}.gguf.part")
    try:
        unfinished.touch()  # before any download, so that a bad -o fails at once
        checkpoint = open_checkpoint(model, revision)
        config = read_config(checkpoint)
        load_text_side(checkpoint, EngineSettings(), config.vocab_size)
        _check_tensors(checkpoint, config)
        write_gguf(unfinished, checkpoint, family_of(checkpoint), config.spelled_out(), file_type, progress)
        with unfinished.open("rb+") as file:
            os.fsync(file.fileno())
        unfinished.replace(output)
    except OSError as error:
        raise SettingsError(f"Cannot write {output}: {error.strerror or error}") from error
    finally:
        if os.path.exists(unfinished):
            unfinished.unlink()


def _check_tensors(checkpoint: Checkpoint, config: ModelConfig) -> None:
    """Builds the model from tensors that have only shapes, which takes no memory."""
    nowhere = torch.device("meta")
    outlines = {
        name: replace(
            each, read=partial(torch.empty, math.prod(each.shape[:-1]), *each.shape[-1:], device=nowhere)
        )
        for name, each in checkpoint.stored_tensors().items()
    }
    weights = Weights(outlines, checkpoint.config_name, None)
    config.load(Loader(TorchOps(torch.float32, nowhere), weights))
    weights.refuse_leftovers()
