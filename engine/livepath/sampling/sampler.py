"""Turns logits into tokens.

Logit processors run first, on the host: bias, penalties, grammars and minimum length. They are in
`SamplingState.process_logits`. The back end then applies temperature, top-k, top-p and min-p, and samples
with the Gumbel-max trick: it adds Gumbel noise to the logits and takes the largest. The noise is a hash of
the seed, the position and the token, so a sample never depends on the batch.
"""

import hashlib
from collections import Counter, deque
from collections.abc import Sequence, Set
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath.errors import GenerationError
from livepath.ops import Ops, SamplingBatch
from livepath.sampling.constraint import TokenFilter
from livepath.sampling.logprobs import TokenScore, score_token
from livepath.sampling.params import SamplingParams
from livepath.sampling.thinking import ThinkingBudget

# Below this a temperature is greedy for every purpose, and dividing by it could overflow.
_MIN_TEMPERATURE = 1e-5


class SamplingState:
    """One sequence's parameters, and the history that its penalties and its grammar depend on."""

    def __init__(
        self,
        params: SamplingParams,
        seed: int,
        prompt_ids: Sequence[int],
        stop_ids: Set[int],
        constraint: TokenFilter | None,
        budget: ThinkingBudget | None = None,
    ) -> None:
        self.params = params
        self._seed = seed
        self._constraint = constraint
        self._stop_ids = list(stop_ids)
        self._prompt_length = len(prompt_ids)
        self._generated = 0
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt_ids) if params.repetition_penalty != 1 else set()
        self._recent = deque(prompt_ids, params.repeat_last_n) if params.repeat_last_n >= 0 else None
        self._budget = budget

    def accept(self, token: int) -> None:
        self._generated += 1
        self._counts[token] += 1
        self._seen.add(token)
        if self._constraint is not None:
            self._constraint.accept(token)
        if self._recent is not None:
            self._recent.append(token)
        if self._budget is not None:
            self._budget.accept(token)
            self._budget = None if self._budget.is_over else self._budget

    def noise_key(self, ahead: int) -> int:
        message = f"{self._seed} {self._prompt_length + self._generated + ahead}".encode()
        return int.from_bytes(hashlib.blake2b(message, digest_size=8).digest(), "little")

    def has_logit_processors(self) -> bool:
        """Whether `process_logits` must be called. If not, the logits stay on the device."""
        params = self.params
        penalised = params.repetition_penalty != 1 or params.presence_penalty or params.frequency_penalty
        is_steered = self._constraint or self._budget
        return bool(penalised or is_steered or params.logit_bias or self._generated < params.min_tokens)

    def process_logits(self, logits: NDArray[np.float32]) -> None:
        """Applies the logit processors to one row, in place."""
        params = self.params
        if params.logit_bias:
            logits[list(params.logit_bias)] += np.array(list(params.logit_bias.values()), np.float32)
        self._penalise(logits)
        if self._constraint is not None:
            self._mask(logits, self._constraint.allowed(logits))
        elif self._generated < params.min_tokens:
            logits[self._stop_ids] = -np.inf
        forced = self._budget.forced_token if self._budget else None
        if forced is not None and logits[forced] > -np.inf:  # a grammar may have to finish a character first
            logits[:forced] = logits[forced + 1 :] = -np.inf

    def _penalise(self, logits: NDArray[np.float32]) -> None:
        params, recent = self.params, self._recent
        if params.repetition_penalty != 1:
            seen = list(self._seen if recent is None else set(recent))
            logits[seen] *= np.where(
                logits[seen] > 0, 1 / params.repetition_penalty, params.repetition_penalty
            )
        if params.presence_penalty or params.frequency_penalty:
            counts = self._counts if recent is None else Counter(islice(reversed(recent), self._generated))
            times = np.array(list(counts.values()), np.float32)
            logits[list(counts)] -= params.presence_penalty + params.frequency_penalty * times

    def _mask(self, logits: NDArray[np.float32], allowed: NDArray[np.bool_]) -> None:
        # A grammar that can only end does so, whatever min_tokens says.
        if self._generated < self.params.min_tokens and allowed.sum() > allowed[self._stop_ids].sum():
            allowed[self._stop_ids] = False
        # The mask is added, so that a NaN logit survives and is reported.
        logits += np.where(allowed, np.float32(0), np.float32(-np.inf))


def host_row(logits: Tensor, row: int) -> NDArray[np.float32]:
    return logits[row].to("cpu", torch.float32).numpy()


def sampling_batch(states: Sequence[SamplingState], ahead: int = 0) -> SamplingBatch:
    """The parameters for each sequence's next token, or for the one `ahead` positions later."""
    params = [state.params for state in states]
    return SamplingBatch(
        temperature=np.array(
            [p.temperature if p.temperature >= _MIN_TEMPERATURE else 0 for p in params], np.float32
        ),
        top_k=np.array([max(p.top_k, 0) for p in params], np.int32),
        top_p=np.array([p.top_p for p in params], np.float32),
        min_p=np.array([p.min_p for p in params], np.float32),
        keys=np.array([state.noise_key(ahead) for state in states], np.uint64),
    )


class PendingSamples:
    """Samples a token from each row of `logits`, which it may overwrite. `ids` stays on the device."""

    def __init__(self, ops: Ops, logits: Tensor, states: Sequence[SamplingState]) -> None:
        self._states = states
        self._raw: dict[int, NDArray[np.float32]] = {}
        self._failures: dict[int, GenerationError] = {}
        if rows := [row for row, state in enumerate(states) if state.has_logit_processors()]:
            logits = ops.edit_on_host(logits, rows, self._process_logits)
        self._logits = logits
        self.ids = ops.sample(logits, sampling_batch(states))
        self._wait_for_ids = ops.fetch(self.ids)

    def results(self) -> list[tuple[int, TokenScore | None] | GenerationError]:
        """Waits for each row's token and score, or why that row alone failed."""
        return [
            self._failures.get(row) or self._scored(row, token)
            for row, token in enumerate(self._wait_for_ids())
        ]

    def _process_logits(self, row: int, logits: NDArray[np.float32]) -> None:
        if self._states[row].params.logprobs is not None:
            self._raw[row] = logits.copy()
        try:
            self._states[row].process_logits(logits)
        except GenerationError as error:
            self._failures[row] = error

    def _scored(self, row: int, token: int) -> tuple[int, TokenScore | None] | GenerationError:
        if token < 0:
            return GenerationError("The model produced logits that are not finite.")
        if (alternatives := self._states[row].params.logprobs) is None:
            return token, None
        logits = self._raw[row] if row in self._raw else host_row(self._logits, row)
        try:
            return token, score_token(logits, token, alternatives)
        except GenerationError as error:
            return error
