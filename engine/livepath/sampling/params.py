"""What one request asks of generation, with vLLM's names and defaults."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from livepath.errors import RequestError

_INT32 = 2**31 - 1


@dataclass(kw_only=True)
class StructuredOutputsParams:
    """The form that the output must have. Exactly one of the first five is given."""

    json: str | Mapping[str, Any] | None = None  # a JSON schema
    json_object: bool | None = None
    regex: str | None = None
    choice: Sequence[str] | None = None
    grammar: str | None = None  # GBNF or Lark
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    whitespace_pattern: str | None = None
    structural_tag: str | None = None  # refused

    def __post_init__(self) -> None:
        forms = (self.json, self.json_object or None, self.regex, self.choice, self.grammar)
        choices = self.choice if isinstance(self.choice, list | tuple) else ()
        texts = (self.regex, self.grammar, self.whitespace_pattern)
        if self.structural_tag is not None:
            problem = "cannot enforce a structural_tag"
        elif sum(form is not None for form in forms) != 1:
            problem = "takes exactly one of json, json_object, regex, choice and grammar"
        elif self.choice is not None and not (choices and all(isinstance(entry, str) for entry in choices)):
            problem = "takes a list of at least one string for choice"
        elif not all(isinstance(text, str | None) for text in texts):
            problem = "takes a string for regex, grammar and whitespace_pattern"
        else:
            return
        raise RequestError(f"structured_outputs {problem}.", "structured_outputs")


@dataclass(kw_only=True)
class SamplingParams:
    n: int = 1
    max_tokens: int | None = 16  # None runs to the end of the context
    min_tokens: int = 0
    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0  # 0 or -1 keeps every token
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None  # -1 is the same as None, as in vLLM and llama.cpp
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    repeat_last_n: int = -1  # how many tokens the three penalties look back; -1 is no limit
    logit_bias: Mapping[int, float] | None = None
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    logprobs: int | None = None  # this many alternatives beside each token; -1 is the whole vocabulary
    prompt_logprobs: int | None = None
    structured_outputs: StructuredOutputsParams | None = None
    thinking_token_budget: int | None = None  # the most tokens of reasoning in a chat; -1 is no limit too

    def __post_init__(self) -> None:
        _check_integer("n", self.n, 1, _INT32)
        _check_integer("min_tokens", self.min_tokens, 0, _INT32)
        _check_integer("top_k", self.top_k, -1, _INT32)
        _check_number("temperature", self.temperature, 0, 1e30)
        _check_number("top_p", self.top_p, 0, 1)
        _check_number("min_p", self.min_p, 0, 1)
        _check_number("presence_penalty", self.presence_penalty, -2, 2)
        _check_number("frequency_penalty", self.frequency_penalty, -2, 2)
        _check_number("repetition_penalty", self.repetition_penalty, 1e-3, 1e3)
        if self.top_p == 0:
            raise RequestError("top_p must be above 0", "top_p")
        if self.max_tokens is not None:
            # A request for the prompt's scores alone need not generate.
            _check_integer("max_tokens", self.max_tokens, 1 if self.prompt_logprobs is None else 0, 2**63 - 1)
            if self.min_tokens > self.max_tokens:
                raise RequestError(f"min_tokens must be at most max_tokens ({self.max_tokens})", "min_tokens")
        if self.seed is not None:
            _check_integer("seed", self.seed, -(2**63), 2**64 - 1)
            self.seed = None if self.seed == -1 else self.seed
        _check_integer("repeat_last_n", self.repeat_last_n, -1, _INT32)
        if self.thinking_token_budget is not None:
            _check_integer("thinking_token_budget", self.thinking_token_budget, -1, _INT32)
        if self.logprobs is not None:
            _check_integer("logprobs", self.logprobs, -1, _INT32)
        if self.prompt_logprobs is not None:
            _check_integer("prompt_logprobs", self.prompt_logprobs, -1, _INT32)
        if self.logit_bias is not None:
            self.logit_bias = _checked_bias(self.logit_bias)
        if not isinstance(self.structured_outputs, StructuredOutputsParams | None):
            raise RequestError("structured_outputs must be a StructuredOutputsParams", "structured_outputs")
        self.stop = _checked_stop_strings(self.stop)
        self.stop_token_ids = _checked_stop_tokens(self.stop_token_ids)


def _check_integer(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most >= _INT32 and name != "seed" else f"from {least} to {most}"
        if isinstance(value, Integral) and int(value) > most:
            limits = f"of at most {most}"
        raise RequestError(f"{name} must be an integer {limits}; got {value!r:.40}", name)


def _check_number(name: str, value: object, least: float, most: float) -> None:
    if not isinstance(value, Real) or value < least or not value <= most:
        raise RequestError(f"{name} must be a number from {least:g} to {most:g}; got {value!r:.40}", name)


def _checked_bias(bias: object) -> dict[int, float]:
    if not isinstance(bias, Mapping):
        raise RequestError("logit_bias must map token ids to numbers", "logit_bias")
    for token, amount in bias.items():
        _check_integer("logit_bias", token, 0, _INT32)
        _check_number("logit_bias", amount, -100, 100)
    return dict(bias)


def _checked_stop_strings(stop: object) -> list[str]:
    strings: list[Any] = (
        [] if stop is None else list(stop) if isinstance(stop, list | tuple | set) else [stop]
    )
    if not all(isinstance(string, str) and string for string in strings):
        raise RequestError("each stop must be a string of at least one character", "stop")
    return strings


def _checked_stop_tokens(tokens: object) -> list[int]:
    ids = [] if tokens is None else list(tokens) if isinstance(tokens, Iterable) else None
    if ids is None:
        raise RequestError("stop_token_ids must be a list of ids", "stop_token_ids")
    for token in ids:
        _check_integer("stop_token_ids", token, 0, _INT32)
    return ids
