"""The interface of a proposer, which makes the drafts in speculative decoding.

A drafter's cache has the same blocks and slots as the target's, and a sequence uses the same numbers in both.
So each sequence has its own draft history, and preemption and prefix caching need nothing more.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from livepath.config import EngineSettings
from livepath.graph import ForwardBatch, GraphCapturer, GraphRunner, StateSlots
from livepath.ops import BLOCK_TOKENS, Caches, Ops
from livepath.sampling.sampler import SamplingState, sampling_batch

_DECAY = 0.8  # what each verification leaves of the counts before it


@dataclass
class DraftState:
    """What speculation keeps about one sequence while it runs."""

    tokens: list[int] = field(default_factory=list)  # for the next step to verify
    # Decayed counts of drafts, which start optimistic.
    accepted: float = 0.92
    tried: float = 1.0
    rest: int = 0  # steps since a draft was last verified
    seen: int | None = None  # how many of its tokens the proposer has taken in
    text: str = ""  # its tokens as characters, for searching

    def record(self, drafted: int, accepted: int) -> None:
        """Updates the acceptance rate. Drafts after the first rejected one do not count as tried."""
        self.tokens = []
        self.rest = 0 if drafted else self.rest + 1
        if drafted:
            self.accepted = self.accepted * _DECAY + accepted
            self.tried = self.tried * _DECAY + min(accepted + 1, drafted)


@dataclass
class DraftInput:
    """What a step did for one sequence: the target has now computed positions `start` to `end`."""

    drafting: DraftState
    sampling_state: SamplingState
    token_ids: Sequence[int]  # with any token that the step gave
    start: int
    end: int
    step_hidden: Tensor  # the target's, for the whole step; the next replay of any graph overwrites it
    first_row: int
    blocks: Sequence[int]
    slots: StateSlots | None
    wanted: int  # how many drafts to make, at most
    threshold: float  # how likely a draft must be to repay its cost

    @property
    def hidden(self) -> Tensor:
        """The rows of those positions. N-grams never ask, and so are spared a call to torch."""
        return self.step_hidden[self.first_row : self.first_row + self.end - self.start]


@dataclass(frozen=True)
class DraftContext:
    """What a proposer needs to run a model beside the target."""

    ops: Ops
    capturer: GraphCapturer
    settings: EngineSettings
    blocks: int
    slots: int
    max_model_len: int
    draft_tokens: int

    @property
    def max_rows(self) -> int:
        return self.settings.max_num_batched_tokens + self.settings.max_num_seqs * max(
            BLOCK_TOKENS, self.draft_tokens + 2
        )

    def graph_runner(self, forward: Callable[[ForwardBatch], Tensor]) -> GraphRunner:
        return GraphRunner(
            self.ops,
            forward,
            self.capturer,
            max_tokens=self.max_rows,
            max_sequences=self.settings.max_num_seqs,
            max_blocks=-(-self.max_model_len // BLOCK_TOKENS),
            decode_tokens=self.draft_tokens + 2,  # a verified step, and the token that it gave
        )


class Proposer(ABC):
    caches = Caches([])  # the drafter's own
    reads_hidden = False  # whether it needs the target's hidden state of every token

    @abstractmethod
    def propose(self, batch: Sequence[DraftInput]) -> None:
        """Takes in the step, and adds to each sequence's `drafting.tokens`."""

    def reach(self, wanted: int) -> int:
        """How many positions after the newest token it needs blocks for, in order to draft."""
        return wanted


def extend_drafts(ops: Ops, logits: Tensor, batch: Sequence[DraftInput]) -> list[int]:
    """Adds a draft to each sequence, and returns the indices in `batch` of those that want another.

    It samples with the noise that the target will use at that position, so the two tend to agree even when
    they are not greedy.
    """
    params = sampling_batch([each.sampling_state for each in batch], ahead=len(batch[0].drafting.tokens))
    unfinished = []
    for index, token in enumerate(ops.sample_to_host(logits, params)):
        if token >= 0:  # logits that are not finite end the draft, and not the request
            batch[index].drafting.tokens.append(token)
            if len(batch[index].drafting.tokens) < batch[index].wanted:
                unfinished.append(index)
    return unfinished


class FeatureBuffer:
    """Rows of floats at a fixed address, for a captured forward pass to read."""

    def __init__(self, ops: Ops, rows: int, width: int) -> None:
        self._ops = ops
        self._rows = ops.empty(rows, width)

    def fill(self, parts: Sequence[Tensor]) -> None:
        row = 0
        for part in parts:
            self._ops.copy(part[:, None], self._rows[row : row + len(part), None])
            row += len(part)

    def rows_for(self, step: ForwardBatch) -> Tensor:
        return self._rows[: step.token_ids.shape[0]]
