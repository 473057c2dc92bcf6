"""Lets `--device auto` take a GPU only if it computes the same logits as the torch back end on the CPU.

The model is a tiny random Qwen3.5-MoE, which has attention, a recurrent layer, routed experts, and both
quantised and float matrices. It runs a prompt and a few decode steps, so a graph is captured and replayed.
"""

import logging
import math
import zlib
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from livepath.checkpoint import Weights
from livepath.checkpoint.weights import StoredTensor
from livepath.config import EngineSettings
from livepath.graph import GraphCapturer, GraphRunner, SequenceInput, StateSlots
from livepath.layers import Loader
from livepath.models.qwen3_5 import Qwen35MoeConfig
from livepath.ops import NO_SLOT, Caches, Ops, choose_ops, chosen_device
from livepath.ops.torch_ops import TorchOps

_log = logging.getLogger(__name__)
# Of the largest logit. bfloat16's rounding gives about 0.01, and a wrong kernel about 1.
_TOLERANCE = 0.1
_CONFIG = {
    "vocab_size": 64,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    # Every expert is chosen, so rounding cannot change the choice.
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 48,  # not whole blocks, so its down projection stays in floats
    "shared_expert_intermediate_size": 32,
}
_STEPS = (18, 1, 1, 1)  # tokens in each; the prompt crosses into a second block of the cache


def with_checked_device(settings: EngineSettings) -> EngineSettings:
    """Returns the settings, with the device `auto` replaced by `cpu` if the GPU fails the check."""
    if settings.device != "auto" or not torch.cuda.is_available():
        return settings
    if chosen_device(settings) == "cuda" and (ops := choose_ops(settings)).device.type == "cuda":
        if (problem := logits_problem(ops, settings)) is None:
            return settings
        _log.warning("The CUDA device is left unused, because %s. --device cuda skips this check.", problem)
    return replace(settings, device="cpu")


def logits_problem(ops: Ops, settings: EngineSettings) -> str | None:
    expected = _logits(TorchOps(torch.float32, torch.device("cpu")), settings)
    try:
        actual = _logits(ops, settings)
    except Exception as error:  # the driver, torch and Triton's compilers each have their own kinds
        return f"it cannot run a test model: {error}"
    difference = float((actual - expected).abs().max() / expected.abs().max())
    if math.isnan(difference):
        return "its logits for a test model are not numbers"
    if difference > _TOLERANCE:
        return f"its logits for a test model differ from the torch back end's by {difference:.0%}"
    return None


def _logits(ops: Ops, settings: EngineSettings) -> Tensor:
    config = Qwen35MoeConfig.model_validate(_CONFIG)
    model = config.load(Loader(ops, _RandomWeights({}, "", str, "q4_0")))
    state_shape = config.state_shape()
    assert state_shape is not None
    caches = Caches(ops.cache(config.cache_shape(), 2), ops.states(state_shape, 1))
    capturer = GraphCapturer(None if settings.enforce_eager else ops.recorder)
    graph_runner = GraphRunner(ops, partial(model.forward, caches=caches), capturer, max(_STEPS), 1, 2)
    logits, position = [], 0
    for tokens in _STEPS:
        ids = [(7 * index + 3) % config.vocab_size for index in range(position, position + tokens)]
        hidden = graph_runner.run(
            [SequenceInput(ids, position, [1, 0], StateSlots(0 if position else NO_SLOT, 0, {}))]
        )
        logits.append(model.logits(hidden).float().cpu())
        position += tokens
    return torch.cat(logits)


class _RandomWeights(Weights):
    """Has every tensor that a model asks for, with values that depend only on its name."""

    def _take(self, name: str, shape: tuple[int, ...]) -> StoredTensor:
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        values = torch.randn(math.prod(shape[:-1]), shape[-1], generator=generator) / 8
        return StoredTensor(name, shape, lambda: values + name.endswith("linear_attn.norm.weight"))
