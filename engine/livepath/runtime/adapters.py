"""Opens the LoRA adapters of `--lora-modules`, and checks that the model can switch between them."""

from livepath.checkpoint import Checkpoint, PoolingSpec, SwitchableAdapter, open_adapter
from livepath.config import EngineSettings
from livepath.errors import ModelError, SettingsError
from livepath.models import ModelConfig, family_of
from livepath.ops import DeltaShape


def open_adapters(
    checkpoint: Checkpoint,
    config: ModelConfig,
    settings: EngineSettings,
    pooling: PoolingSpec,
    takes_audio: bool,
) -> list[SwitchableAdapter]:
    sources = settings.adapter_sources
    if sources and takes_audio:
        raise SettingsError("--lora-modules needs a text model. To merge one adapter, serve it as the model.")
    adapters = [
        open_adapter(name, source, checkpoint, family_of(checkpoint), config.with_defaults())
        for name, source in sources.items()
    ]
    for adapter in adapters:
        if pooling.answers_yes_or_no and "lm_head" in adapter.pairs:
            raise adapter.not_switchable("changes a reranker's lm_head")
    state = config.state_shape()
    for adapter in adapters if isinstance(state, DeltaShape) and state.key_heads != state.value_heads else ():
        if adapter.is_gguf != ("gguf" in checkpoint.stored_as) and any(
            ".linear_attn." in each for each in adapter.pairs
        ):
            raise ModelError(
                f"The adapter {adapter.source} changes layers whose heads GGUF puts in another order, "
                "so it and the model must both be GGUF files, or neither."
            )
    return adapters
