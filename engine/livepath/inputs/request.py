"""A prompt once it is tokenised, and a request once it is checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from livepath.multimodal import MultimodalItem
from livepath.sampling.params import SamplingParams
from livepath.sampling.sampler import SamplingState
from livepath.text import AnswerStyle


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    text: str | None = None
    style: AnswerStyle = field(default_factory=AnswerStyle)
    media: tuple[MultimodalItem, ...] = ()
    token_types: Sequence[int] = ()  # which text of a pair each token is in, if the model asks
    unpooled_tokens: int = 0  # at its start, which its embedding leaves out
    stop_ids: frozenset[int] = frozenset()  # they end its answer, beside the model's end tokens


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """One prompt and what to do with it. Every route and every Python call gives the engine these."""

    prompt: Prompt
    params: SamplingParams
    sampling_states: list[SamplingState]  # one for each of the `n` choices
    stop_ids: frozenset[int]
    max_tokens: int  # after the limits of the context and the generation config
    priority: int  # lower goes first
    cache_salt: bytes
    is_pooling: bool = False  # the result is an embedding or a score, and no token is generated
    adapter: int | None = None  # its place among the model's LoRA adapters
