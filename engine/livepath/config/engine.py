"""The engine's settings, which `LLM` takes as keywords. Each base class is one group of `--help`."""

from collections.abc import Iterator
from dataclasses import dataclass

from livepath.config.fields import Settings, setting, spellings
from livepath.config.images import ImageSettings
from livepath.config.model import IGNORED_STRUCTURED_KEYS, ChatSettings, ModelSettings
from livepath.config.parallel import ParallelSettings
from livepath.config.resources import DTYPES, CapacitySettings, ComputeSettings, ExpertSettings, LimitSettings
from livepath.config.speculation import SpeculationFlags
from livepath.config.tasks import AdapterSettings, PoolingSettings
from livepath.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class CompatibilitySettings(Settings):
    """The flags of vLLM whose values decide whether they need a warning. `ignored.py` has the others."""

    heading = "Accepted for compatibility with vLLM"

    trust_remote_code: bool = setting(False, "No effect: a repository's code is never run.")
    block_size: int | None = setting(None, "No effect: the kernels fix the block size.", bounds=(1, 1 << 20))
    cpu_offload_gb: float = setting(0, "No effect on a CPU, and refused on a GPU.", bounds=(0, 1e6))
    swap_space: float = setting(0, "No effect: a preempted sequence is recomputed.", bounds=(0, 1e6))
    enable_chunked_prefill: bool = setting(True, "No effect: prefill is always chunked.")


@dataclass(frozen=True, kw_only=True)
class EngineSettings(
    ComputeSettings,
    CapacitySettings,
    ModelSettings,
    ChatSettings,
    ImageSettings,
    PoolingSettings,
    AdapterSettings,
    SpeculationFlags,
    ExpertSettings,
    ParallelSettings,
    LimitSettings,
    CompatibilitySettings,
):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cpu_offload_gb and self.device == "cuda":
            raise SettingsError(f"{spellings('cpu_offload_gb')} is not supported with --device cuda.")
        speculation = self.speculation()
        refusal = f"{spellings('tensor_parallel_size')} of {self.tensor_parallel_size} cannot go with"
        if self.tensor_parallel_size > 1 and self.expert_cache_bytes:
            raise SettingsError(f"{refusal} --expert-cache: each rank holds its part of every expert.")
        if self.tensor_parallel_size > 1 and self.lora_modules:
            raise SettingsError(f"{refusal} --lora-modules. To merge one adapter, serve it as the model.")
        if self.tensor_parallel_size > 1 and speculation and speculation.method != "ngram":
            method = speculation.method or "a draft model"
            raise SettingsError(f"{refusal} speculation by {method}. Of the methods, only ngram can.")
        if self.prompt_cache_dir is not None:
            self._check_prompt_cache()

    def _check_prompt_cache(self) -> None:
        name = spellings("prompt_cache_dir")
        if not str(self.prompt_cache_dir).strip():
            raise SettingsError(f"{name} must name a folder.")
        native_only = "it needs the native CPU kernels, which give the same bits in any batch"
        for is_given, flag, reason in (
            (not self.enable_prefix_caching, "--no-enable-prefix-caching", "it stores the prefix cache"),
            (self.tensor_parallel_size > 1, "--tensor-parallel-size", "each rank holds part of a block"),
            (self.device not in ("auto", "cpu"), f"--device {self.device}", native_only),
            (DTYPES[self.dtype] != "bfloat16", f"--dtype {self.dtype}", native_only),
        ):
            if is_given:
                raise SettingsError(f"{name} cannot go with {flag}: {reason}.")

    def uses_async_scheduling(self, by_default: bool) -> bool:
        """Speculation and tensor parallelism rule it out: they need each token before the next step."""
        wanted = by_default if self.async_scheduling is None else self.async_scheduling
        return wanted and self.speculation() is None and self.tensor_parallel_size == 1

    @property
    def needs_cpu(self) -> bool:
        """Whether a setting was given that a GPU cannot honour."""
        is_native = self.kv_cache_dtype == "q8_0" or self.instruction_set != "auto"
        return is_native or bool(self.cpu_offload_gb or self.prompt_cache_dir)

    def no_effect_warnings(self, block_tokens: int) -> Iterator[str]:
        """A warning for each setting that was given and changes nothing."""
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
        for key in self.structured_outputs_config or ():
            if key in IGNORED_STRUCTURED_KEYS:
                yield f"--structured-outputs-config.{key} has no effect: llguidance enforces every grammar."
