"""Every setting. Each has a flag of the same name, and `docs/engine/settings.md` explains it."""

from dataclasses import dataclass
from pathlib import Path

from livepath.errors import SettingsError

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
        _check_choice("dtype", self.dtype_name, tuple(DTYPES))
        if self.quantization is not None:
            _check_choice("quantization", str(self.quantization).lower(), QUANTIZATIONS)
        _check_choice("kv_cache_dtype", str(self.kv_cache_dtype).lower(), KV_CACHE_DTYPES)
        _check_choice("device", self.device, DEVICES)
        _check_choice("instruction_set", self.instruction_set, INSTRUCTION_SETS)
        _check_choice("enable_prefix_caching", self.enable_prefix_caching, (True, False))
        _check_choice("enforce_eager", self.enforce_eager, (True, False))
        _check_range("max_num_seqs", self.max_num_seqs, 1, 4096)
        _check_range("max_num_batched_tokens", self.max_num_batched_tokens, 1, 1 << 20)
        _check_range("max_logprobs", self.max_logprobs, -1, 1 << 30)
        _check_range("seed", self.seed, -(1 << 63), (1 << 64) - 1)
        if self.threads is not None:
            _check_range("threads", self.threads, 1, 1024)
        if self.max_model_len not in (None, -1):
            _check_range("max_model_len", self.max_model_len, 2, 1 << 30)
        if self.kv_cache_memory_bytes is not None:
            _check_range("kv_cache_memory_bytes", self.kv_cache_memory_bytes, 1, 1 << 46)

    @property
    def dtype_name(self) -> str:
        """`dtype` as text: vLLM's users also pass a `torch.dtype`."""
        return str(self.dtype).removeprefix("torch.")


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    served_model_name: tuple[str, ...] = ()
    max_request_bytes: int = 32 << 20

    def __post_init__(self) -> None:
        _check_range("port", self.port, 0, 65535)
        _check_range("max_request_bytes", self.max_request_bytes, 1, 1 << 40)


def _spellings(name: str) -> str:
    return f"{name} (--{name.replace('_', '-')})"


def _check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise SettingsError(f"{_spellings(name)} must be one of {listed}; got {value!r}")


def _check_range(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise SettingsError(f"{_spellings(name)} must be an integer from {least} to {most}; got {value!r}")
