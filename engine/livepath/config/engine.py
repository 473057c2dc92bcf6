"""The settings of the engine, which `LLM` takes as keywords."""

from dataclasses import dataclass
from pathlib import Path

from livepath.config.checks import check_choice, check_range

# vLLM's spellings, and the torch dtype that each means.
DTYPES = {
    "auto": "bfloat16",
    "bfloat16": "bfloat16",
    "float16": "float16",
    "half": "float16",
    "float32": "float32",
    "float": "float32",
}
DEVICES = ("auto", "cpu", "cuda")
INSTRUCTION_SETS = ("auto", "avx512_bf16", "avx512_vnni", "avx512", "avx2", "neon", "portable")
QUANTIZATIONS = ("q8_0", "q4_0")
KV_CACHE_DTYPES = ("auto", "q8_0")


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    revision: str | None = None
    chat_template: str | Path | None = None
    dtype: str = "auto"
    quantization: str | None = None
    kv_cache_dtype: str = "auto"
    device: str = "auto"
    threads: int | None = None
    instruction_set: str = "auto"
    max_model_len: int | None = None
    max_num_seqs: int = 128
    max_num_batched_tokens: int = 512
    kv_cache_memory_bytes: int | None = None
    enable_prefix_caching: bool = True
    enforce_eager: bool = False
    max_logprobs: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("dtype", self.dtype_name, tuple(DTYPES))
        if self.quantization is not None:
            check_choice("quantization", str(self.quantization).lower(), QUANTIZATIONS)
        check_choice("kv_cache_dtype", str(self.kv_cache_dtype).lower(), KV_CACHE_DTYPES)
        check_choice("device", self.device, DEVICES)
        check_choice("instruction_set", self.instruction_set, INSTRUCTION_SETS)
        check_choice("enable_prefix_caching", self.enable_prefix_caching, (True, False))
        check_choice("enforce_eager", self.enforce_eager, (True, False))
        check_range("max_num_seqs", self.max_num_seqs, 1, 4096)
        check_range("max_num_batched_tokens", self.max_num_batched_tokens, 1, 1 << 20)
        check_range("max_logprobs", self.max_logprobs, -1, 1 << 30)
        check_range("seed", self.seed, -(1 << 63), (1 << 64) - 1)
        if self.threads is not None:
            check_range("threads", self.threads, 1, 1024)
        if self.max_model_len not in (None, -1):
            check_range("max_model_len", self.max_model_len, 2, 1 << 30)
        if self.kv_cache_memory_bytes is not None:
            check_range("kv_cache_memory_bytes", self.kv_cache_memory_bytes, 1, 1 << 46)

    @property
    def dtype_name(self) -> str:
        """`dtype` as text: vLLM's users also pass a `torch.dtype`."""
        return str(self.dtype).removeprefix("torch.")
