"""The request fields that every dialect shares. Null means unset, and unknown fields are ignored."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from livepath.errors import RequestError
from livepath.runtime.intake import Intake
from livepath.sampling.params import SamplingParams

# Constraints that the engine cannot enforce, each with the values that ask for nothing. Ignoring
# one would return an answer that only looks right.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "response_format": ({"type": "text"},),
    "structured_outputs": (),
    "guided_json": (),
    "guided_regex": (),
    "guided_choice": (),
    "guided_grammar": (),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "functions": ([],),
    "allowed_token_ids": (),
    "bad_words": ([],),
    "best_of": (1,),
    "use_beam_search": (False,),
    "truncate_prompt_tokens": (),
    "suffix": ("",),
    "chat_template": (),
    "continue_final_message": (False,),
    "cache_salt": (),
    "prompt_embeds": (),
}


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class SamplingFields(BaseModel):
    """These go to `SamplingParams` under the same names, and it checks their ranges."""

    n: int | None = None
    max_tokens: int | None = None
    min_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: Annotated[dict[int, float], Field(fail_fast=True)] | None = None
    stop: Annotated[list[str], Field(fail_fast=True)] | str | None = None
    stop_token_ids: Annotated[list[int], Field(fail_fast=True)] | None = None
    include_stop_str_in_output: bool | None = None
    ignore_eos: bool | None = None
    skip_special_tokens: bool | None = None
    prompt_logprobs: int | None = None


class GenerationRequest(SamplingFields, extra="allow"):
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    return_token_ids: bool | None = None
    return_tokens_as_token_ids: bool | None = None

    def sampling_params(self, intake: Intake, **overrides: Any) -> SamplingParams:
        for name, value in (self.model_extra or {}).items():
            if name in _UNSUPPORTED and value is not None and value not in _UNSUPPORTED[name]:
                raise RequestError(f"{name} is not supported by this server.", name)
        given = self.model_dump(include=set(SamplingFields.model_fields), exclude_none=True)
        return intake.params(**given | overrides)
