"""Other servers' and dialects' names for the fields that a route honours."""

from livepath.errors import RequestError
from livepath.server.wire import Json

# Objects whose keys are read as top-level fields: Ollama's options, and the SDKs' `extra_body`.
_WRAPPERS = ("extra_body", "options", "sampling_params")
_SAMPLING = {
    "repetition_penalty": ("repeat_penalty", "rep_pen"),
    "seed": ("random_seed", "sampling_seed"),
    "n": ("n_cmpl", "num_return_sequences"),
    "min_tokens": ("min_new_tokens",),
    "include_stop_str_in_output": ("no_stop_trim",),
}
_BUDGETS = ("reasoning_budget_tokens", "reasoning_budget", "thinking_budget_tokens", "thinking_budget")
_TOKEN_LIMITS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "max_tokens_to_sample",
)
_OPEN_TOKEN_LIMITS = ("n_predict", "num_predict")  # in these, -1 and -2 mean the rest of the context
_WHOLE_CONTEXT = 2**31 - 1
_BANNED = -100


class Fields:
    """A body's fields, while synonyms are replaced. `origins` has the name that the client gave each."""

    def __init__(self, data: Json) -> None:
        self.data = {name: value for name, value in data.items() if value is not None}
        self.origins: dict[str, str] = {}

    def give(self, name: str, value: object, origin: str) -> None:
        if value is None:
            return
        if name not in self.data:
            self.data[name], self.origins[name] = value, origin
        elif self.data[name] != value:
            other = self.origins.get(name, name)
            raise RequestError(f"{origin:.100} and {other:.100} disagree; give only one.", origin[:100])

    def unwrap(self) -> None:
        for wrapper in _WRAPPERS:
            for name, value in self.object(wrapper).items():
                self.give(name, value, f"{wrapper}.{name}")

    def object(self, name: str) -> Json:
        value = self.data.get(name)
        return value if isinstance(value, dict) else {}


def read_sampling(fields: Fields) -> None:
    data = fields.data
    for name, synonyms in _SAMPLING.items():
        for synonym in synonyms:
            fields.give(name, data.get(synonym), synonym)
    if data.get("do_sample") is False:  # as in transformers, whatever the temperature
        data["temperature"] = 0
    data["logit_bias"] = _logit_bias(data.get("logit_bias"))


def _logit_bias(bias: object) -> object:
    """llama-server also takes a list of pairs, and false to ban a token."""
    if isinstance(bias, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in bias):
        if any(isinstance(token, str) for token, _ in bias):
            raise RequestError("logit_bias takes token ids, and not text.", "logit_bias")
        bias = {str(token): amount for token, amount in bias}
    if isinstance(bias, dict):
        return {token: _BANNED if amount is False else amount for token, amount in bias.items()}
    return bias


def read_token_limit(fields: Fields, own_name: str) -> None:
    """Uses the lowest token limit, if several are given."""
    limits = {
        name: fields.data[name] for name in (*_TOKEN_LIMITS, *_OPEN_TOKEN_LIMITS) if name in fields.data
    }
    limits |= {name: _WHOLE_CONTEXT for name in _OPEN_TOKEN_LIMITS if limits.get(name) in (-1, -2)}
    if limits:
        # One that is no number comes first, so that validation sees it.
        name = min(limits, key=lambda name: limits[name] if isinstance(limits[name], int | float) else -1)
        fields.data[own_name], fields.origins[own_name] = limits[name], fields.origins.get(name, name)


def read_reasoning(fields: Fields) -> None:
    """Servers agree on no name for turning reasoning on and off, or for its effort and budget."""
    data, reasoning, thinking = fields.data, fields.object("reasoning"), fields.object("thinking")
    fields.give("reasoning_effort", reasoning.get("effort"), "reasoning.effort")
    if isinstance(data.get("think"), str):
        fields.give("reasoning_effort", data["think"], "think")
    if reasoning.get("exclude") is True:
        fields.give("include_reasoning", False, "reasoning.exclude")

    switches = {name: data.get(name) for name in ("think", "thinking", "reasoning")}
    switches["reasoning.enabled"] = reasoning.get("enabled")
    switches["thinking.type"] = thinking["type"] != "disabled" if "type" in thinking else None
    for origin, is_on in switches.items():
        fields.give("enable_thinking", is_on if isinstance(is_on, bool) else None, origin)

    budgets = {name: data.get(name) for name in _BUDGETS}
    budgets["reasoning.max_tokens"] = reasoning.get("max_tokens")
    budgets["thinking.budget_tokens"] = thinking.get("budget_tokens")
    for origin, budget in budgets.items():
        fields.give("thinking_token_budget", budget, origin)
