"""What is known of a model before its weights are read."""

from dataclasses import dataclass
from typing import Literal

# Ollama's words, where it has one. A model with `completion` generates text, and with `chat` has a template.
# One with `insert` fills in the middle.
Capability = Literal[
    "completion", "chat", "tools", "thinking", "vision", "insert", "transcription", "embedding", "rerank"
]


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    capabilities: tuple[Capability, ...]
    architecture: str
    file_format: str
    weight_type: str  # the one that holds the most weights, as GGUF names it
    parameters: int
    hidden_size: int | None
    chat_template: str | None
    is_on_gpu: bool
    context: int  # as the settings leave it, with any positions that hold an encoder's output
    own_context: int  # the most that --max-model-len may be
    vocab_size: int
    weight_bytes: int  # in memory
    expert_bytes: int  # the part of them that can be streamed from disk
    tower_bytes: int  # of a vision tower, which is loaded beside them when an image comes
    block_bytes: int  # of the KV cache
    context_bytes: int  # of a KV cache that holds one whole context
    step_bytes: int  # what a model that reads whole prompts needs for its longest, in place of a cache
    slot_bytes: int  # of one recurrent state, or 0 if it has none

    def serves(self, capability: Capability) -> bool:
        """An embedding model can rerank too, by the cosine of two embeddings."""
        return capability in self.capabilities or (
            capability == "rerank" and "embedding" in self.capabilities
        )
