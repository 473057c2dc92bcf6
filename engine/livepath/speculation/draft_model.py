"""Drafts with a smaller model that has the same vocabulary."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from livepath.graph import SequenceInput, StateSlots
from livepath.models import Model, ModelConfig
from livepath.ops import BLOCK_TOKENS
from livepath.speculation.proposer import DraftContext, DraftInput, Proposer, extend_drafts


class DraftModelProposer(Proposer):
    def __init__(
        self, context: DraftContext, config: ModelConfig, model: Model, target_vocabulary: int
    ) -> None:
        self._ops = context.ops
        self._model = model
        # The two tables may be padded to different lengths.
        self._vocabulary = min(config.vocab_size, target_vocabulary)
        self._first_scratch_slot = context.slots
        shape = config.state_shape()
        states = (
            context.ops.states(shape, context.slots + min(context.slots, context.settings.max_num_seqs))
            if shape
            else []
        )
        self._is_recurrent = bool(states)
        self.caches = replace(context.ops.caches(config.cache_layout(), context.blocks), recurrent=states)
        self._graph_runner = context.graph_runner(partial(model.forward, caches=self.caches))

    def propose(self, batch: Sequence[DraftInput]) -> None:
        for progress in batch:
            if progress.drafting.seen is None:
                progress.drafting.seen = progress.start
        if self._is_recurrent:
            self._graph_runner.run([self._unseen(each, each.end, each.slots) for each in batch])
        # It may lag while it is not wanted, but a full block is offered to other prompts.
        behind = [each for each in batch if not each.wanted and _lags_a_block(each)]
        active = [each for each in batch if each.wanted]
        scratch = range(self._first_scratch_slot, self._first_scratch_slot + len(active))
        spans = [
            self._unseen(each, each.end + 1, StateSlots(each.slots.target, slot, {}) if each.slots else None)
            for each, slot in zip(active, scratch, strict=True)
        ]
        spans += [self._unseen(each, each.end, None) for each in behind]
        while spans:
            hidden = self._graph_runner.run(spans)
            if not active:
                return
            last_rows = [end - 1 for end in accumulate(len(span.token_ids) for span in spans[: len(active)])]
            logits = self._model.logits(self._ops.take_rows(hidden, last_rows))[:, : self._vocabulary]
            unfinished = extend_drafts(self._ops, logits, active)
            spans = [_next_span(active[index], spans[index].slots) for index in unfinished]
            active = [active[index] for index in unfinished]

    def _unseen(self, progress: DraftInput, end: int, slots: StateSlots | None) -> SequenceInput:
        start, progress.drafting.seen = progress.drafting.seen or 0, progress.end
        token_ids = [min(token, self._vocabulary - 1) for token in progress.token_ids[start:end]]
        return SequenceInput(token_ids, start, progress.blocks, slots)


def _lags_a_block(progress: DraftInput) -> bool:
    return (progress.drafting.seen or 0) // BLOCK_TOKENS < progress.end // BLOCK_TOKENS


def _next_span(progress: DraftInput, slots: StateSlots | None) -> SequenceInput:
    drafts = progress.drafting.tokens
    in_place = StateSlots(slots.target, slots.target, {}) if slots else None
    return SequenceInput(drafts[-1:], progress.end + len(drafts), progress.blocks, in_place)
