"""The fields that every dialect accepts, and what each must provide to be run."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt
from livepath.server.dialects.base import Body, FailFastList, RequestModel
from livepath.server.dialects.constraints import ConstraintFields
from livepath.server.dialects.synonyms import Fields, read_sampling, read_token_limit
from livepath.server.dialects.unsupported import UNSUPPORTED, Unsupported
from livepath.server.dialects.writer import Generation, ReplyWriter
from livepath.server.wire import Json


def function_tool(name: str, description: str | None, parameters: Json | None, strict: bool = False) -> Json:
    function = {"name": name, "description": description, "parameters": parameters, "strict": strict or None}
    return {
        "type": "function",
        "function": {key: value for key, value in function.items() if value is not None},
    }


def function_call(call_id: str, name: str, arguments: str | Json) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


class SamplingFields(RequestModel):
    """These go to `SamplingParams` under the same names, and it checks their ranges."""

    temperature: float | None = Field(None, description="0 is greedy. Unset means the model's default.")
    top_k: int | None = Field(None, description="0 or -1 keeps every token.")
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = Field(None, description="-1 is the same as none.")
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    repeat_last_n: int | None = Field(None, description="Penalties look back this far; -1 is no limit.")
    logit_bias: Annotated[dict[int, float], Field(fail_fast=True)] | None = Field(
        None, description="From token id to an amount from -100 to 100."
    )
    min_tokens: int | None = None
    stop: str | FailFastList[str] | None = None
    stop_token_ids: FailFastList[int] | None = None
    include_stop_str_in_output: bool | None = None
    ignore_eos: bool | None = None
    skip_special_tokens: bool | None = None
    thinking_token_budget: int | None = Field(None, description="Most tokens of reasoning; -1 is no limit.")


class GenerationBody(SamplingFields, ConstraintFields, Body):
    """The body of a route that generates. A dialect gives its `prompts`, `sampling` and `writer`."""

    unsupported: ClassVar[Unsupported] = UNSUPPORTED
    # The dialect's name for each of the engine's fields, where they differ.
    field_names: ClassVar[Mapping[str, str]] = {}

    stop_sequences: FailFastList[str] = Field([], description="More stop strings.")
    stream: bool = Field(False, description="Answer with server-sent events.")
    priority: int = Field(0, ge=-(2**63), lt=2**63, description="Lower runs first.")
    cache_salt: str | None = Field(
        None, description="Only requests with the same salt share cached prefixes."
    )

    @classmethod
    def read_synonyms(cls, fields: Fields) -> None:
        super().read_synonyms(fields)
        read_sampling(fields)
        read_token_limit(fields, cls.field_names.get("max_tokens", "max_tokens"))

    @abstractmethod
    def prompts(self, processor: InputProcessor) -> list[Prompt]: ...

    def prompt_count(self) -> int:
        return 1

    @abstractmethod
    def sampling_kwargs(self) -> Json:
        """Returns the arguments of `SamplingParams`. Build them with `_sampling_with`."""

    @abstractmethod
    def writer(self, generation: Generation) -> ReplyWriter: ...

    def _sampling_with(self, **own: Any) -> Json:
        """Adds the sampling fields and constraints that all dialects share to the dialect's own."""
        given = self.model_dump(include=set(SamplingFields.model_fields), exclude_none=True)
        if self.stop_sequences:
            stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
            given["stop"] = list(dict.fromkeys([*stops, *self.stop_sequences]))
        return given | own | {"structured_outputs": self.constraint()}

    def client_field_name(self, param: str | None) -> str | None:
        """Returns the client's name for the parameter that an engine error is about."""
        if param == "structured_outputs":
            return next(iter(self.constraints()), param)
        name = self.field_names.get(param or "", param)
        return self._origins.get(name or "", name)
