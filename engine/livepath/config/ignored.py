"""vLLM's settings that change nothing here. Model cards give them, so they are accepted with a warning."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from livepath.config.fields import flag_of, spellings
from livepath.errors import SettingsError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ignored:
    reason: str
    is_switch: bool = False
    is_list: bool = False
    harmless: tuple[str, ...] = ()  # if there are any, every other value would change the answers
    aliases: tuple[str, ...] = ()


def _group(reason: str, values: str = "", switches: str = "") -> dict[str, Ignored]:
    return dict.fromkeys(values.split(), Ignored(reason)) | dict.fromkeys(
        switches.split(), Ignored(reason, is_switch=True)
    )


_FILES = "the model's own config, tokenizer and weights are always read"
_KERNELS = "it tunes vLLM's own kernels"
_GRAPH_SIZES = Ignored("it tunes vLLM's own CUDA graphs", is_list=True)
_ONE_STAGE = Ignored("a model is shared only with --tensor-parallel-size", harmless=("1",))
_STATES = Ignored("recurrent states are always float32", harmless=("auto", "float32"))

IGNORED: Mapping[str, Ignored] = {
    **_group(
        _KERNELS,
        "attention_backend moe_backend all2all_backend model_impl "
        "max_seq_len_to_capture max_cudagraph_capture_size mamba_cache_mode mamba_backend "
        "attention_config kernel_config gdn_prefill_backend performance_mode",
        "disable_custom_all_reduce disable_cascade_attn enable_flashinfer_autotune "
        "enable_eplb disable_hybrid_kv_cache_manager",
    ),
    **_group(
        "it tunes vLLM's own processes",
        "api_server_count num_scheduler_steps stream_interval max_parallel_loading_workers "
        "safetensors_load_strategy model_loader_extra_config prefix_caching_hash_algo max_log_len",
        "disable_frontend_multiprocessing use_v2_block_manager enable_sleep_mode use_tqdm_on_load",
    ),
    **_group(
        "it tunes vLLM's own handling of images",
        "mm_processor_cache_gb mm_processor_cache_type mm_encoder_tp_mode",
        "skip_mm_profiling disable_mm_preprocessor_cache",
    ),
    **_group(
        "video is not read, and no URL or file is fetched",
        "media_io_kwargs allowed_local_media_path allowed_media_domains",
    ),
    **_group("reasoning is always parsed, as --reasoning-parser says", switches="enable_reasoning"),
    **_group("llguidance enforces every grammar", "guided_decoding_backend"),
    **_group("a template is given content in the form that it shows", "chat_template_content_format"),
    **_group("requests run by priority, and then in turn", "scheduling_policy"),
    **_group(
        "prefills always share a step",
        "long_prefill_token_threshold max_num_partial_prefills max_long_partial_prefills",
    ),
    **_group(
        "every adapter stays in memory, and any of them may share a batch",
        "max_loras max_lora_rank max_cpu_loras lora_dtype",
        "fully_sharded_loras",
    ),
    **_group("a repository's code is never run", "code_revision"),
    **_group("models are kept in the Hub's cache, which HF_HUB_CACHE moves", "download_dir"),
    "compilation_config": Ignored(_KERNELS, aliases=("-cc",)),
    "optimization_level": Ignored(_KERNELS, aliases=("-O",)),
    "enable_expert_parallel": Ignored(_KERNELS, is_switch=True, aliases=("-ep",)),
    "cuda_graph_sizes": _GRAPH_SIZES,
    "cudagraph_capture_sizes": _GRAPH_SIZES,
    "ignore_patterns": Ignored("only the files that the model needs are downloaded", is_list=True),
    "tokenizer_mode": Ignored(_FILES, harmless=("auto", "hf", "slow", "mistral")),
    "config_format": Ignored(_FILES, harmless=("auto", "hf", "mistral")),
    "load_format": Ignored(
        _FILES, harmless=("auto", "hf", "safetensors", "fastsafetensors", "gguf", "mistral")
    ),
    "pipeline_parallel_size": replace(_ONE_STAGE, aliases=("-pp",)),
    "decode_context_parallel_size": replace(_ONE_STAGE, aliases=("-dcp",)),
    "mamba_ssm_cache_dtype": _STATES,
    "mamba_cache_dtype": _STATES,
    "logprobs_mode": Ignored("logprobs are those of the raw logits", harmless=("raw_logprobs",)),
}
IGNORED_BY_SERVER: Mapping[str, Ignored] = {
    **_group("requests are logged only with --enable-log-requests", switches="disable_log_requests"),
    **_group("there is no access log", switches="disable_uvicorn_access_log"),
    **_group("uvicorn logs only warnings and errors", "uvicorn_log_level"),
    **_group("/tokenizer_info is always served", switches="enable_tokenizer_info_endpoint"),
}


def ignore(name: str, setting: Ignored, value: object) -> None:
    """Warns that a setting has no effect, or refuses a value that would change the answers."""
    if setting.harmless and str(value).lower() not in setting.harmless:
        allowed = " or ".join(setting.harmless)
        raise SettingsError(
            f"{spellings(name)} can only be {allowed}, as {setting.reason}; got {value!r:.80}"
        )
    _log.warning("%s has no effect: %s.", flag_of(name), setting.reason)


def without_ignored(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """`LLM`'s keywords less the ignored ones. vLLM's `LLM` also takes the server's `disable_log_stats`."""
    for name, value in keywords.items():
        if name in IGNORED and value is not None:
            ignore(name, IGNORED[name], value)
    return {name: value for name, value in keywords.items() if name not in (*IGNORED, "disable_log_stats")}
