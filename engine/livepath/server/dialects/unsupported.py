"""Fields of other servers and dialects that would change the answer, and that a route cannot honour.

An answer that ignored one would only look right, so it is refused. Clients often send such a field with a
value that asks for nothing, so each is listed with those neutral values. A route that has a field of the same
name honours it instead.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass

Unsupported = Mapping[str, Container[object]]


@dataclass(frozen=True)
class _AtMost:
    most: float

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and value <= self.most


class _UsualSamplers:
    """llama-server's clients send its default list of samplers with every request."""

    def __contains__(self, value: object) -> bool:
        usual = ["top_k", "top_p", "min_p", "temperature"]
        if isinstance(value, str):
            value = value.split(";") if ";" in value else [_SAMPLER_LETTERS.get(letter) for letter in value]
        return isinstance(value, list) and (not value or [name for name in value if name in usual] == usual)


_SAMPLER_LETTERS = {"k": "top_k", "p": "top_p", "m": "min_p", "t": "temperature"}
_EMPTY: tuple[object, ...] = ("", [], {})
_OFF = (0, *_EMPTY)  # which includes false

_VLLM: Unsupported = {
    **dict.fromkeys(["bad_words", "logits_processors", "logprob_token_ids", "vllm_xargs"], _EMPTY),
    **dict.fromkeys(["allowed_token_ids", "prompt_embeds", "prompt_token_ids", "structural_tag"], _EMPTY),
    **dict.fromkeys(["use_beam_search", "repetition_detection", "watermarking", "lora_request"], _OFF),
    "best_of": (1,),
    "truncate_prompt_tokens": (),
}
_LLAMA_SERVER: Unsupported = {
    **dict.fromkeys(["typical_p", "typ_p", "typical", "tfs_z", "tfs"], (1,)),
    **dict.fromkeys(
        ["mirostat", "mirostat_mode", "dry_multiplier", "xtc_probability", "dynatemp_range"], _OFF
    ),
    **dict.fromkeys(["n_indent", "n_probs", "post_sampling_probs", "grammar_lazy", "lora"], _OFF),
    **dict.fromkeys(["image_data", "multimodal_data", "input_prefix", "input_suffix", "input_extra"], _EMPTY),
    **dict.fromkeys(["system_prompt", "generation_prompt", "reasoning_budget_message"], _EMPTY),
    **dict.fromkeys(["top_n_sigma", "t_max_predict_ms", "adaptive_target"], _AtMost(0)),
    "min_keep": _AtMost(1),
    "samplers": _UsualSamplers(),
}
_SGLANG: Unsupported = {
    **dict.fromkeys(["stop_regex", "lora_path", "custom_logit_processor", "custom_params"], _EMPTY),
    **dict.fromkeys(["input_ids", "session_params", "task", "return_hidden_states"], _OFF),
    "watermark": (*_OFF, {"enabled": False}),
}
_OLLAMA: Unsupported = dict.fromkeys(["images", "template", "raw"], _OFF)
# The names of transformers and text-generation-webui, which several front ends pass on.
_TRANSFORMERS: Unsupported = {
    **dict.fromkeys(["no_repeat_ngram_size", "penalty_alpha", "epsilon_cutoff", "eta_cutoff"], _OFF),
    **dict.fromkeys(["top_a", "smoothing_factor", "dynamic_temperature", "ban_eos_token"], _OFF),
    **dict.fromkeys(["bad_words_ids", "suppress_tokens", "banned_strings", "banned_tokens"], _EMPTY),
    **dict.fromkeys(["num_beams", "guidance_scale", "encoder_repetition_penalty"], (1,)),
}
_OPENAI: Unsupported = {
    **dict.fromkeys(["messages", "prompt", "input", "instructions", "suffix", "documents"], _EMPTY),
    **dict.fromkeys(["tools", "functions", "previous_response_id", "conversation", "moderation"], _EMPTY),
    **dict.fromkeys(["echo", "logprobs", "top_logprobs", "background", "continue_final_message"], _OFF),
    **dict.fromkeys(["tool_choice", "function_call"], ("none", "auto")),
    **dict.fromkeys(["audio", "web_search_options", "prompt_logprobs"], ()),
    "n": (1,),
    "include_reasoning": (True,),
    "modalities": (["text"], []),
    "text": (*_EMPTY, {"format": {"type": "text"}}),
}
_ANTHROPIC: Unsupported = dict.fromkeys(
    ["system", "output_config", "output_format", "mcp_servers", "thread", "resumption"], _EMPTY
)
# llama-server and SGLang can leave reasoning in the content. To a model that has none, that changes nothing.
SEPARATE_REASONING_FIELDS: Unsupported = {
    "reasoning_format": ("auto", "deepseek", "parsed"),
    "separate_reasoning": (True,),
}

UNSUPPORTED: Unsupported = {
    **_VLLM,
    **_LLAMA_SERVER,
    **_SGLANG,
    **_OLLAMA,
    **_TRANSFORMERS,
    **_OPENAI,
    **_ANTHROPIC,
    **SEPARATE_REASONING_FIELDS,
}
