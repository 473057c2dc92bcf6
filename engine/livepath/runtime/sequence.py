"""The engine's view of one choice of one request: its tokens and its cache blocks, and no text."""

import time
from dataclasses import dataclass, field
from typing import Literal, Self

from livepath.cache import WindowLease
from livepath.graph import PendingToken
from livepath.inputs.request import Request
from livepath.layers.pooling import Floats
from livepath.sampling.logprobs import TokenScore
from livepath.sampling.sampler import SamplingState
from livepath.speculation import DraftState

FinishReason = Literal["stop", "length", "abort", "error"]


class Sequence:
    """One choice's tokens and cache blocks. Only the engine's thread changes it; others get `Update`s."""

    def __init__(self, request: Request, sampling_state: SamplingState) -> None:
        self.request = request
        self.sampling_state = sampling_state
        self.prompt_ids = request.prompt.token_ids
        self.token_ids = list(self.prompt_ids)
        self.pending: PendingToken | None = None  # the next token, sampled but still on the device
        self.scored = 0  # prompt tokens whose log-probabilities have been reported
        self.finish_reason: FinishReason | None = None

        # The scheduler's bookkeeping.
        self.arrival = -1  # its place in the order of arrival
        self.computed = 0  # tokens whose keys and values are in the cache
        self.blocks: list[int] = []
        self.window: WindowLease | None = None  # its blocks in the sliding layers, if those have a pool
        self.block_hashes: list[bytes] = []
        self.cached_tokens: int | None = None  # how much of the prompt was a prefix hit
        self.scheduled_at: float | None = None
        self.drafting = DraftState()

    @classmethod
    def for_request(cls, request: Request) -> list[Self]:
        """Makes a sequence for each of the request's choices."""
        return [cls(request, state) for state in request.sampling_states]

    @property
    def generated(self) -> int:
        return len(self.token_ids) - len(self.prompt_ids)

    @property
    def length(self) -> int:
        return len(self.token_ids) + (self.pending is not None)

    @property
    def scores_prompt(self) -> bool:
        """Whether prompt positions still need a log-probability, and so cannot come from the prefix cache."""
        return self.request.params.prompt_logprobs is not None and self.scored < len(self.prompt_ids) - 1

    def append(self, token_id: int) -> None:
        self.token_ids.append(token_id)
        if token_id in self.request.stop_ids:
            self.finish_reason = "stop"
        elif self.generated >= self.request.max_tokens:
            self.finish_reason = "length"


@dataclass
class Update:
    """What one step gave one sequence. The last update of a sequence has a finish reason."""

    sequence: Sequence
    token_ids: list[int] = field(default_factory=list)
    scores: list[TokenScore] = field(default_factory=list)  # one for each token, if logprobs were asked for
    prompt_scores: list[TokenScore] = field(default_factory=list)
    pooled: Floats | None = None  # an embedding before it is normalised, or a reranker's logit
    finish_reason: FinishReason | None = None
    error: Exception | None = None
    made_at: float = field(default_factory=time.monotonic)
