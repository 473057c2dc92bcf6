"""The settings that say which files to load, and how to write and read a conversation."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livepath.config.fields import Settings, setting, spellings
from livepath.config.secrets import check_secret
from livepath.errors import SettingsError

# The parsers have vLLM's names.
TOOL_CALL_PARSERS = (
    *("auto", "hermes", "qwen3_coder", "qwen3_xml", "llama3_json", "llama4_json", "mistral"),
    *("deepseek_v3", "deepseek_v31", "glm45", "glm47", "granite", "granite4"),
    *("openai", "gemma4", "lfm2", "pythonic", "phi4_mini_json", "functionary", "minicpm5", "nemotron_json"),
    *("deepseek_v32", "deepseek_v4", "minimax", "minimax_m2", "jamba", "kimi_k2", "seed_oss", "step3p5"),
    *("cohere_command3", "cohere_command4"),
)
REASONING_PARSERS = (
    *("auto", "none", "qwen3", "deepseek_r1", "deepseek_v3", "glm45", "mistral", "granite", "openai_gptoss"),
    *(
        "gemma4",
        "apriel",
        "kimi_k2",
        "minimax_m2",
        "seed_oss",
        "step3p5",
        "cohere_command3",
        "cohere_command4",
    ),
)
# Keys of --structured-outputs-config that change nothing here, and keys that are refused unless they are off.
IGNORED_STRUCTURED_KEYS = ("backend", "disable_fallback", "disable_additional_properties")
_UNSUPPORTED_STRUCTURED_KEYS = ("enable_in_reasoning", "reasoning_parser_plugin")


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    heading = "Model files"

    revision: str | None = setting(None, "Branch, tag or commit of a Hub model.", shown_default="main")
    tokenizer: str | Path | None = setting(
        None, "Hub name, folder or file whose tokenizer and chat template replace the model's."
    )
    tokenizer_revision: str | None = setting(
        None, "Branch, tag or commit that the tokenizer is read from.", shown_default="the model's"
    )
    hf_token: str | bool | None = setting(
        None,
        "Hugging Face token for private and gated models.",
        shown_default="$HF_TOKEN, or the saved login",
        secret=True,
        changes_answers=False,
    )
    hf_overrides: Mapping[str, Any] | None = setting(None, "Values that replace those of config.json.")
    rope_scaling: Mapping[str, Any] | None = setting(None, "RoPE scaling that replaces the model's.")
    rope_theta: float | None = setting(None, "RoPE base that replaces the model's.", bounds=(1, 1e30))

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.hf_token, str):
            check_secret(self.hf_token, spellings("hf_token"))
        for name, value in (("rope_scaling", self.rope_scaling), ("rope_theta", self.rope_theta)):
            if value is not None:
                overrides = {name: value, **(self.hf_overrides or {})}
                if overrides[name] != value:
                    raise SettingsError(f"{spellings(name)} and --hf-overrides disagree; give only one.")
                self._replace("hf_overrides", overrides)


@dataclass(frozen=True, kw_only=True)
class ChatSettings(Settings):
    heading = "Chat, tools and sampling"

    chat_template: str | Path | None = setting(
        None, "Jinja file, or Jinja text, that replaces the model's chat template."
    )
    default_chat_template_kwargs: Mapping[str, Any] | None = setting(
        None, "Variables for the chat template. A request may replace them."
    )
    enable_auto_tool_choice: bool = setting(True, "Let the model decide whether to call a tool.")
    tool_call_parser: str = setting(
        "auto", "Format of the model's tool calls. auto follows the chat template.", choices=TOOL_CALL_PARSERS
    )
    reasoning_parser: str = setting(
        "auto", "Format of the model's reasoning. auto follows the chat template.", choices=REASONING_PARSERS
    )
    reasoning_budget: int = setting(
        -1,
        "Most tokens of reasoning in a request that sets no budget. -1 is no limit, and 0 ends it at once.",
        bounds=(-1, 1 << 30),
        metavar="TOKENS",
    )
    structured_outputs_config: Mapping[str, Any] | None = setting(
        None, "vLLM's options for structured output, such as disable_any_whitespace."
    )
    generation_config: str | Path = setting(
        "auto", "Source of the sampling defaults: auto for the model's, vllm for none, or a folder."
    )
    override_generation_config: Mapping[str, Any] | None = setting(
        None, "Sampling defaults that replace those of --generation-config."
    )
    seed: int = setting(0, "Random seed for requests that give none.", bounds=(-(1 << 63), (1 << 64) - 1))

    def __post_init__(self) -> None:
        options = self.structured_outputs_config
        parser = options.get("reasoning_parser") if isinstance(options, Mapping) else None
        if parser and self.reasoning_parser == "auto":
            self._replace("reasoning_parser", parser)
        super().__post_init__()
        name = spellings("structured_outputs_config")
        if parser and str(parser).lower() != self.reasoning_parser:
            raise SettingsError(f"{name} and --reasoning-parser disagree; give only one.")
        for key, value in (options or {}).items():
            if key == "disable_any_whitespace":
                if not isinstance(value, bool):
                    raise SettingsError(f"{name} takes true or false for {key}; got {value!r:.80}")
            elif key in _UNSUPPORTED_STRUCTURED_KEYS:
                if value:
                    raise SettingsError(f"{name} cannot set {key}, which is not supported.")
            elif key not in ("reasoning_parser", *IGNORED_STRUCTURED_KEYS):
                raise SettingsError(f"{name} has the unknown key {key!r:.80}.")

    @property
    def disable_any_whitespace(self) -> bool:
        """Whether JSON output is compact in every request."""
        return bool((self.structured_outputs_config or {}).get("disable_any_whitespace"))
