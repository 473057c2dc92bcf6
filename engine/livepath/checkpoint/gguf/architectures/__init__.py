"""The architectures of llama.cpp that are families of ours."""

from livepath.checkpoint.gguf.architectures.base import Architecture
from livepath.checkpoint.gguf.architectures.deepseek import Deepseek2
from livepath.checkpoint.gguf.architectures.gemma import Gemma3
from livepath.checkpoint.gguf.architectures.llama import Llama
from livepath.checkpoint.gguf.architectures.qwen import Qwen2, Qwen3Moe, Qwen35

__all__ = ["ARCHITECTURES", "Architecture"]

# A family is written as the first that lists it.
ARCHITECTURES = (
    Llama("llama", ("llama", "mistral")),
    Llama("granite", ("granite",)),
    Llama("granitemoe", ("granitemoe",)),
    Qwen2("qwen2", ("qwen2",)),
    Architecture("qwen3", ("qwen3",)),
    Qwen3Moe("qwen3moe", ("qwen3_moe", "qwen3_omni_moe_text")),
    Qwen3Moe("qwen3vlmoe", ("qwen3_omni_moe_text",)),
    Gemma3("gemma3", ("gemma3_text",)),
    Qwen35("qwen35", ("qwen3_5_text",)),
    Qwen35("qwen35moe", ("qwen3_5_moe_text",)),
    Deepseek2("deepseek2", ("deepseek_v2", "glm4_moe_lite")),
)
