"""The settings of the engine, which `LLM` takes as keywords."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from livepath.config.checks import check_choice, check_range, parse_count, spellings
from livepath.config.parallel import ParallelSettings
from livepath.config.speculation import SpeculationSettings, speculation_error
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
DEVICES = ("auto", "cpu", "cuda", "triton-cpu")
INSTRUCTION_SETS = ("auto", "avx512_bf16", "avx512_vnni", "avx512", "avx2", "neon", "portable")
QUANTIZATIONS = ("q8_0", "q4_0")
KV_CACHE_DTYPES = ("auto", "bfloat16", "float16", "q8_0")
# vLLM's names.
TOOL_CALL_PARSERS = (
    "auto",
    "hermes",
    "qwen3_coder",
    "qwen3_xml",
    "llama3_json",
    "llama4_json",
    "mistral",
    "deepseek_v3",
    "deepseek_v31",
    "glm45",
    "glm47",
    "granite",
    "granite4",
)
REASONING_PARSERS = ("auto", "none", "qwen3", "deepseek_r1", "deepseek_v3", "glm45", "mistral", "granite")


@dataclass(frozen=True, kw_only=True)
class EngineSettings(ParallelSettings):
    revision: str | None = None
    tokenizer: str | Path | None = None
    hf_overrides: Mapping[str, Any] | None = None
    # Two of its keys, which older model cards give alone.
    rope_scaling: Mapping[str, Any] | None = None
    rope_theta: float | None = None
    generation_config: str | Path = "auto"
    override_generation_config: Mapping[str, Any] | None = None
    chat_template: str | Path | None = None
    default_chat_template_kwargs: Mapping[str, Any] | None = None
    enable_auto_tool_choice: bool = True
    tool_call_parser: str = "auto"
    reasoning_parser: str = "auto"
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
    state_cache_memory_bytes: int | None = None
    gpu_memory_utilization: float | None = None
    memory_share: float = 1
    expert_cache: int | str | None = None
    expert_prefetch: bool = True
    expert_direct_io: bool = True
    expert_log_steps: int = 16
    enable_prefix_caching: bool = True
    enforce_eager: bool = False
    async_scheduling: bool | None = None
    seed: int = 0
    speculative_config: Mapping[str, Any] | None = None
    # Three of its keys, which vLLM also takes alone.
    spec_method: str | None = None
    spec_model: str | Path | None = None
    spec_tokens: int | None = None

    # Limits on one request.
    max_logprobs: int = 20
    max_choices: int = 128
    max_stop_strings: int = 32
    max_stop_length: int = 1024
    max_stop_token_ids: int = 128
    max_grammar_bytes: int = 256 << 10
    max_grammar_seconds: float = 5
    max_template_seconds: float = 5
    max_audio_bytes: int = 25 << 20
    max_audio_seconds: float = 3600

    # Taken so that vLLM's command lines run.
    trust_remote_code: bool = False
    block_size: int | None = None
    cpu_offload_gb: float = 0
    swap_space: float = 0
    enable_chunked_prefill: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        check_choice("dtype", self.dtype, tuple(DTYPES))
        if self.quantization is not None:
            check_choice("quantization", str(self.quantization).lower(), QUANTIZATIONS)
        check_choice("kv_cache_dtype", str(self.kv_cache_dtype).lower(), KV_CACHE_DTYPES)
        check_choice("device", self.device, DEVICES)
        check_choice("instruction_set", self.instruction_set, INSTRUCTION_SETS)
        check_choice("tool_call_parser", self.tool_call_parser, TOOL_CALL_PARSERS)
        check_choice("reasoning_parser", self.reasoning_parser, REASONING_PARSERS)
        check_choice("enable_auto_tool_choice", self.enable_auto_tool_choice, (True, False))
        check_choice("enable_prefix_caching", self.enable_prefix_caching, (True, False))
        check_choice("enforce_eager", self.enforce_eager, (True, False))
        check_choice("async_scheduling", self.async_scheduling, (True, False, None))
        _check_object("hf_overrides", self.hf_overrides)
        self._merge_rope()
        _check_object("override_generation_config", self.override_generation_config)
        _check_object("default_chat_template_kwargs", self.default_chat_template_kwargs)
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
        if self.state_cache_memory_bytes is not None:
            check_range("state_cache_memory_bytes", self.state_cache_memory_bytes, 1, 1 << 46)
        if self.gpu_memory_utilization is not None:
            _check_number("gpu_memory_utilization", self.gpu_memory_utilization, 0.001, 1)
        _check_number("memory_share", self.memory_share, 0.001, 1)
        _check_object("speculative_config", self.speculative_config)
        self.speculation()
        self._check_limits()
        self._check_borrowed()
        self._check_streaming()
        self.check_ranks(self.speculation(), streams_experts=bool(self.expert_cache_bytes))

    def _merge_rope(self) -> None:
        _check_object("rope_scaling", self.rope_scaling)
        if self.rope_theta is not None:
            _check_number("rope_theta", self.rope_theta, 1, 1e30)
        for name, value in (("rope_scaling", self.rope_scaling), ("rope_theta", self.rope_theta)):
            if value is not None:
                overrides = {name: value, **(self.hf_overrides or {})}
                if overrides[name] != value:
                    raise SettingsError(f"{spellings(name)} and --hf-overrides disagree; give only one.")
                object.__setattr__(self, "hf_overrides", overrides)

    def speculation(self) -> SpeculationSettings | None:
        if not (self.speculative_config or self.spec_method or self.spec_model or self.spec_tokens):
            return None
        keys = dict(self.speculative_config or {})
        alone = {
            "method": self.spec_method,
            "model": self.spec_model,
            "num_speculative_tokens": self.spec_tokens,
        }
        for key, value in alone.items():
            if value is not None and keys.setdefault(key, value) != value:
                raise speculation_error(f"{key} is {keys[key]!r}, but a --spec flag says {value!r}")
        return SpeculationSettings.parse(keys)

    def uses_async_scheduling(self, by_default: bool) -> bool:
        """Proposers and other ranks need each token on the host before the next step."""
        wanted = by_default if self.async_scheduling is None else self.async_scheduling
        return wanted and self.speculation() is None and self.tensor_parallel_size == 1

    def _check_limits(self) -> None:
        check_range("max_choices", self.max_choices, 1, 1 << 20)
        check_range("max_stop_strings", self.max_stop_strings, 0, 1 << 20)
        check_range("max_stop_length", self.max_stop_length, 1, 1 << 20)
        check_range("max_stop_token_ids", self.max_stop_token_ids, 0, 1 << 20)
        check_range("max_grammar_bytes", self.max_grammar_bytes, 1, 1 << 30)
        _check_number("max_grammar_seconds", self.max_grammar_seconds, 0.001, 3600)
        check_range("max_audio_bytes", self.max_audio_bytes, 1, 1 << 40)
        _check_number("max_audio_seconds", self.max_audio_seconds, 0.001, 86_400)
        _check_number("max_template_seconds", self.max_template_seconds, 0.001, 3600)

    def _check_borrowed(self) -> None:
        check_choice("trust_remote_code", self.trust_remote_code, (True, False))
        check_choice("enable_chunked_prefill", self.enable_chunked_prefill, (True, False))
        _check_number("cpu_offload_gb", self.cpu_offload_gb, 0, 1e6)
        _check_number("swap_space", self.swap_space, 0, 1e6)
        if self.block_size is not None:
            check_range("block_size", self.block_size, 1, 1 << 20)
        if (cache := self.kv_cache_dtype.lower()) not in ("auto", "q8_0", DTYPES[self.dtype]):
            raise SettingsError(f"{spellings('kv_cache_dtype')} can be {cache} only if --dtype is too.")
        if self.cpu_offload_gb and self.device == "cuda":
            raise SettingsError(f"{spellings('cpu_offload_gb')} is not supported with --device cuda.")

    def _check_streaming(self) -> None:
        check_choice("expert_prefetch", self.expert_prefetch, (True, False))
        check_choice("expert_direct_io", self.expert_direct_io, (True, False))
        check_range("expert_log_steps", self.expert_log_steps, 0, 1 << 30)
        _ = self.expert_cache_bytes  # refuses what is not a size

    @property
    def needs_cpu(self) -> bool:
        """Whether a setting was given that a card cannot honour."""
        has_own_kernels = self.kv_cache_dtype.lower() == "q8_0" or self.instruction_set != "auto"
        return has_own_kernels or bool(self.cpu_offload_gb)

    @property
    def gpu_memory_fraction(self) -> float:
        return self.gpu_memory_utilization or 0.9

    @property
    def expert_cache_bytes(self) -> int | None:
        """None leaves it to the memory that is available."""
        size = parse_count("auto" if self.expert_cache is None else str(self.expert_cache))
        if size is None or size < -1:
            raise SettingsError(
                f"{spellings('expert_cache')} must be a size such as 1GiB; got {self.expert_cache!r:.80}"
            )
        return None if size == -1 else size

    def no_effect_warnings(self, block_tokens: int) -> Iterator[str]:
        """A warning for each setting that was given, and harmlessly changes nothing."""
        for is_given, flag, reason in (
            (self.trust_remote_code, "--trust-remote-code", "a repository's code is never run"),
            (self.block_size not in (None, block_tokens), "--block-size", f"it is always {block_tokens}"),
            (self.cpu_offload_gb, "--cpu-offload-gb", "the weights are in the CPU's memory already"),
            (
                self.async_scheduling and not self.uses_async_scheduling(True),
                "--async-scheduling",
                "speculation and tensor parallelism need each token on the host",
            ),
            (self.swap_space, "--swap-space", "a preempted sequence is computed again"),
            (not self.enable_chunked_prefill, "--no-enable-chunked-prefill", "long prompts are always split"),
            (
                self.gpu_memory_utilization and self.kv_cache_memory_bytes,
                "--gpu-memory-utilization",
                "--kv-cache-memory-bytes sets the cache's size",
            ),
        ):
            if is_given:
                yield f"{flag} has no effect: {reason}."


def _check_number(name: str, value: object, least: float, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise SettingsError(f"{spellings(name)} must be a number from {least:g} to {most:g}; got {value!r}")


def _check_object(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise SettingsError(f"{spellings(name)} must be a JSON object; got {value!r:.80}")
