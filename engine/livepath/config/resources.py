"""The settings that say where a model runs, and how much memory and work it takes on."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from livepath.config.fields import Settings, parse_size, setting, spellings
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
INSTRUCTION_SETS = (
    *("auto", "amx", "avx512_bf16", "avx512_vnni", "avx512", "avx_vnni", "avx2"),
    *("neon_i8mm", "neon", "portable", "amx_emulated"),
)
QUANTIZATIONS = ("q8_0", "q4_0")
# With one of these, --quantization only states how the checkpoint is stored.
STORED_FORMATS = (
    *("fp8", "compressed-tensors", "mxfp4", "gguf"),
    *("awq", "awq_marlin", "gptq", "gptq_marlin", "moe_wna16"),
)

# A setting that changes speed or memory, and no answer.
_tuning = partial(setting, changes_answers=False)


@dataclass(frozen=True, kw_only=True)
class ComputeSettings(Settings):
    heading = "Device and precision"

    device: str = setting(
        "auto",
        "Where the model runs. auto takes a CUDA GPU if there is one; triton-cpu is for testing.",
        choices=("auto", "cpu", "cuda", "triton-cpu"),
        common=True,
    )
    threads: int | None = _tuning(
        None, "Number of compute threads.", bounds=(1, 1024), shown_default="the physical cores", common=True
    )
    quantization: str | None = setting(
        None,
        "Quantise the weights to q8_0 or q4_0 as they load. The other values only confirm how the "
        "checkpoint is stored.",
        choices=(*QUANTIZATIONS, *STORED_FORMATS),
        aliases=("-q",),
        common=True,
    )
    dtype: str = setting(
        "auto",
        "Type of the weights. On a CPU, auto and bfloat16 use the native kernels, and the others use torch.",
        choices=tuple(DTYPES),
    )
    kv_cache_dtype: str = setting(
        "auto",
        "Type of the KV cache. auto is the fastest as fine as --dtype; q8_0 holds nearly twice the tokens.",
        choices=("auto", "bfloat16", "float16", "q8_0"),
    )
    instruction_set: str = setting(
        "auto", "Native kernels to use. auto takes the fastest that the CPU has.", choices=INSTRUCTION_SETS
    )
    enforce_eager: bool = _tuning(False, "Run every step eagerly, without graph capture and replay.")

    def __post_init__(self) -> None:
        self._replace("dtype", str(self.dtype).removeprefix("torch."))  # Python users pass a torch.dtype too
        super().__post_init__()
        if (cache := self.kv_cache_dtype) not in ("auto", "q8_0", DTYPES[self.dtype]):
            raise SettingsError(f"{spellings('kv_cache_dtype')} can be {cache} only if --dtype is too.")


@dataclass(frozen=True, kw_only=True)
class CapacitySettings(Settings):
    heading = "Batching and memory"

    max_model_len: int | None = setting(
        None,
        "Context length: the most tokens in a prompt and its answer together.",
        bounds=(2, 1 << 30),
        shown_default="the model's, reduced to fit the KV cache",
        metavar="TOKENS",
        size=True,
        common=True,
    )
    max_num_seqs: int = _tuning(128, "Most sequences in one batch.", bounds=(1, 4096))
    max_num_batched_tokens: int = _tuning(
        512,
        "Most tokens in one step. A longer prompt is prefilled in chunks.",
        bounds=(1, 1 << 20),
        metavar="TOKENS",
        size=True,
    )
    kv_cache_memory_bytes: int | None = _tuning(
        None,
        "Size of the KV cache, in bytes.",
        bounds=(1, 1 << 46),
        shown_default="a quarter of available memory",
        size=True,
    )
    state_cache_memory_bytes: int | None = _tuning(
        None,
        "Size of the cache of recurrent states, in bytes.",
        bounds=(1, 1 << 46),
        shown_default="an eighth of available memory",
        size=True,
    )
    gpu_memory_utilization: float | None = _tuning(
        None,
        "Fraction of total memory that the model and its caches may take. It applies on a CPU too.",
        bounds=(0.001, 1),
        shown_default="0.9 on a GPU",
    )
    memory_share: float = _tuning(
        1,
        "Fraction of available memory on which the default cache sizes are based. Lower it when servers "
        "share a machine.",
        bounds=(0.001, 1),
    )
    enable_prefix_caching: bool = _tuning(True, "Reuse the KV cache of prompts that share a prefix.")
    prompt_cache_dir: str | Path | None = setting(
        None,
        "Private folder that keeps the prefix cache on disk, so that it outlasts a restart.",
        metavar="DIR",
        changes_answers=False,
    )
    prompt_cache_max_bytes: int = _tuning(
        10 << 30,
        "Size limit of --prompt-cache-dir, in bytes.",
        bounds=(1, 1 << 50),
        shown_default="10GiB",
        size=True,
    )
    async_scheduling: bool | None = _tuning(
        None, "Schedule the next step while the current one runs.", shown_default="on with a GPU"
    )

    def __post_init__(self) -> None:
        if self.max_model_len == -1:  # vLLM's spelling of the default
            self._replace("max_model_len", None)
        super().__post_init__()

    @property
    def gpu_memory_fraction(self) -> float:
        return self.gpu_memory_utilization or 0.9


@dataclass(frozen=True, kw_only=True)
class ExpertSettings(Settings):
    heading = "Streaming experts from disk"

    expert_cache: int | str | None = _tuning(
        None,
        "Bytes of routed experts to keep in memory; the rest are read from disk. 0 turns streaming off.",
        shown_default="stream only if the weights do not fit",
        size=True,
    )
    expert_prefetch: bool = _tuning(True, "Predict the next layer's experts, and read them early.")
    expert_direct_io: bool = _tuning(True, "Read experts with direct I/O, bypassing the page cache.")
    expert_log_steps: int = _tuning(
        16, "Steps between log lines of the expert cache's counters. 0 logs none.", bounds=(0, 1 << 30)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.expert_cache_bytes  # refuses what is not a size

    @property
    def expert_cache_bytes(self) -> int | None:
        """None means that the size follows from the available memory."""
        size = parse_size("auto" if self.expert_cache is None else str(self.expert_cache))
        if size is None or size < -1:
            raise SettingsError(
                f"{spellings('expert_cache')} must be a size such as 1GiB; got {self.expert_cache!r:.80}"
            )
        return None if size == -1 else size


@dataclass(frozen=True, kw_only=True)
class LimitSettings(Settings):
    heading = "Limits on one request"

    max_logprobs: int = setting(20, "Most top logprobs for each token. -1 is no limit.", bounds=(-1, 1 << 30))
    max_choices: int = setting(128, "Most choices (n) for one prompt.", bounds=(1, 1 << 20))
    max_stop_strings: int = setting(32, "Most stop strings.", bounds=(0, 1 << 20))
    max_stop_length: int = setting(
        1024, "Longest stop string, in characters.", bounds=(1, 1 << 20), size=True
    )
    max_stop_token_ids: int = setting(128, "Most stop token ids.", bounds=(0, 1 << 20))
    max_grammar_bytes: int = setting(
        256 << 10, "Largest JSON schema, regex or grammar, in bytes.", bounds=(1, 1 << 30), size=True
    )
    max_grammar_seconds: float = setting(5, "Most CPU seconds to compile a grammar.", bounds=(0.001, 3600))
    max_template_seconds: float = setting(
        5, "Most CPU seconds to render the chat template.", bounds=(0.001, 3600)
    )
    max_audio_bytes: int = setting(25 << 20, "Largest audio file, in bytes.", bounds=(1, 1 << 40), size=True)
    max_audio_seconds: float = setting(3600, "Most seconds of audio.", bounds=(0.001, 86_400))
