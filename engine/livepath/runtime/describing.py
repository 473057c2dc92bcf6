"""Works out what a model can do and the memory that it needs, from the shapes of its weights."""

from collections import Counter

from livepath.cache import blocks_for, context_bytes
from livepath.checkpoint import Weights, using_hub_token
from livepath.config import EngineSettings
from livepath.inputs.infill import find_infill
from livepath.models import family_of
from livepath.ops import weight_sizes
from livepath.runtime.model_info import Capability, ModelInfo
from livepath.runtime.opened_model import OpenedModel

_FLOAT_NAMES = {"bfloat16": "BF16", "float16": "F16", "half": "F16", "float32": "F32", "float": "F32"}
_ACTIVATIONS_PER_WIDTH = 64  # bytes for each token and each hidden dimension, in a step


def describe_model(model_name: str, settings: EngineSettings) -> ModelInfo:
    """Makes the checks that need no weights. It downloads the weights, but reads only their shapes."""
    with using_hub_token(settings.hf_token):
        model = OpenedModel(model_name, settings, leader=None, will_load=False)
        return model_info(model, model.open_weights())


def model_info(model: OpenedModel, weights: Weights) -> ModelInfo:
    checkpoint, template, sizes = model.checkpoint, model.text.template, weight_sizes(model.ops, weights)
    floats = _FLOAT_NAMES.get(model.settings.dtype, "F16" if checkpoint.is_float16() else "BF16")
    by_type: Counter[str] = Counter()
    for spec in map(weights.spec, sizes):
        by_type[spec.type.name if spec.type else floats] += spec.outputs * spec.inputs
    blocks = model.allocator.block_sizes
    return ModelInfo(
        capabilities=_capabilities(model),
        architecture=family_of(checkpoint).model_type,
        file_format="gguf" if "gguf" in checkpoint.stored_as else "safetensors",
        weight_type=max(by_type, key=by_type.__getitem__, default=floats),
        parameters=by_type.total(),
        hidden_size=getattr(model.config, "hidden_size", None),
        chat_template=template.source if template else None,
        is_on_gpu=model.ops.device_memory_left() is not None,
        context=model.context,
        own_context=model.own_context,
        vocab_size=model.config.vocab_size,
        weight_bytes=sum(sizes.values()) + 2 * sum(each.parameters for each in model.adapters),
        expert_bytes=sum(size for name, size in sizes.items() if ".experts." in name),
        tower_bytes=model.image_processor.tower.expected_bytes() if model.image_processor else 0,
        block_bytes=0 if model.reads_whole_prompts else blocks.total,
        context_bytes=0
        if model.reads_whole_prompts
        else context_bytes(model.settings, blocks, model.context),
        step_bytes=_longest_step_bytes(model) if model.reads_whole_prompts else 0,
        slot_bytes=model.allocator.slot_bytes,
    )


def _capabilities(model: OpenedModel) -> tuple[Capability, ...]:
    task, template = model.pooling.task, model.text.template
    generates = not (task or model.config.preamble_tokens())  # an encoder-decoder model takes only audio
    capabilities: dict[Capability, object] = {
        "completion": generates,
        "chat": generates and template,
        "tools": generates and template,
        "thinking": generates and template and template.has_reasoning,
        "vision": model.image_processor,
        "insert": generates and find_infill(model.text.tokenizer, model.context),
        "transcription": model.audio_processor,
        "embedding": task == "embedding",
        "rerank": task == "rerank",
    }
    return tuple(name for name, has in capabilities.items() if has)


def _longest_step_bytes(model: OpenedModel) -> int:
    """An estimate of its activations and its cache."""
    activations = _ACTIVATIONS_PER_WIDTH * getattr(model.config, "hidden_size", 0) * model.step_tokens
    return activations + blocks_for(model.step_tokens) * model.allocator.block_sizes.total
