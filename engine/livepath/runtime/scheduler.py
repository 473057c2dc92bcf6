"""Decides which tokens each step computes. It counts tokens and blocks, and sees no tensors.

This is continuous batching with chunked prefill. Every decoding sequence gets its next token first. The rest
of the step's token budget goes to prompts, in three rounds, each of which hands on what it does not use:

1. Half goes to the requests in the order of their turns, so that a long prompt always advances.
2. Three eighths go to the shortest prompts of the most urgent requests, so that no long one delays them.
3. An eighth goes to the shortest prompts of any priority.

Prompts of one length are thus computed one after another, which gives earlier first tokens than an equal
split would. Anything left starts more choices of running prompts. A waiting sequence starts only when it
is given tokens, so it finds all that is cached by then.

Running a multimodal encoder is costly however few of an item's tokens the step takes. So a step has an
encoder budget too, as large as its token budget. Each item that is not in the encoder cache uses up its own
length, or its patches if it is an image. Once the budget is spent, prompts stop before their next such item.

The tokens of one of Gemma's images attend to each other both ways, so a step that takes some of them takes
all the rest, even past its budget. A prefix hit may still end among them, since each cached one saw them all.

`fairness` says whose turn it is, and who is preempted when the batch or the cache is full. `sequence_memory`
finds each sequence's blocks.
"""

import heapq
import math
import time
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from livepath.config import EngineSettings
from livepath.graph import StateSlots
from livepath.inputs.encoder_cache import EncoderCache
from livepath.multimodal import whole_item_across
from livepath.ops import BLOCK_TOKENS
from livepath.runtime.fairness import PATIENCE, GroupQueue, SequenceGroup
from livepath.runtime.sequence import Sequence
from livepath.runtime.sequence_memory import SequenceMemory


class ScheduledChunk(NamedTuple):
    """Positions `start` to `end` of a sequence in one step: a new token, or a chunk of a prompt.

    Any drafts follow the newest token, and are verified in the same step. `is_final` says that the chunk
    reaches the sequence's last token.
    """

    sequence: Sequence
    start: int
    end: int
    is_final: bool
    drafts: list[int]
    slots: StateSlots | None

    @property
    def rows(self) -> int:
        return self.end - self.start + len(self.drafts)

    def slots_for(self, kept: int) -> StateSlots | None:
        """Rolls back rejected drafts: returns the slots as if the step had stopped after `kept` tokens.

        Keys and values need no rollback, since later steps write over them.
        """
        if self.slots is None or kept == self.end + len(self.drafts):
            return self.slots
        source, _, saves = self.slots
        return StateSlots(
            source, saves[kept], {length: slot for length, slot in saves.items() if length < kept}
        )


@dataclass
class SchedulerCounters:
    preemptions: int = 0
    prefix_queries: int = 0
    prefix_hits: int = 0
    prefilled_tokens: int = 0


@dataclass
class _Plan:
    """A step while it is being planned."""

    budget: int  # the tokens that are left to give out
    encoder_budget: int
    encoding: set[Hashable] = field(default_factory=set)
    stalled: set[SequenceGroup] = field(default_factory=set)  # waiting for the encoder, or for window blocks
    tokens: dict[Sequence, int] = field(default_factory=dict)
    started: set[SequenceGroup] = field(default_factory=set)
    # Once a sequence has found no room, those that come after it may be kept from taking what it waits for.
    may_start_up_to: float = math.inf  # a priority

    def give(self, sequence: Sequence, tokens: int) -> None:
        self.tokens[sequence] = self.tokens.get(sequence, 0) + tokens
        self.budget -= tokens


class Scheduler:
    """`plan` chooses the next step, and `complete` records what a step computed."""

    def __init__(self, settings: EngineSettings, memory: SequenceMemory, encoder_cache: EncoderCache) -> None:
        self._settings = settings
        self.memory = memory
        self.encoder_cache = encoder_cache
        self._blocks_found: dict[Sequence, int] = {}  # cached blocks of each waiting prompt, so far
        # Each running sequence needs a token of every step, and a newcomer needs one too.
        self._batch_size = max(1, min(settings.max_num_seqs, settings.max_num_batched_tokens - 1))
        self._queue = GroupQueue(self._batch_size)
        self.waiting: Collection[Sequence] = self._queue.waiting
        self.running: Collection[Sequence] = self._queue.running
        self.counters = SchedulerCounters()

    def add(self, sequences: Iterable[Sequence]) -> None:
        """Queues one request. Steps are shared between requests, however many sequences each has."""
        self._queue.add(sequences)

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self.memory.release(sequence)
        self._blocks_found.pop(sequence, None)
        self._queue.remove(sequence)

    def plan(self) -> list[ScheduledChunk]:
        self.memory.save_progress(self.running)
        plan = _Plan(self._settings.max_num_batched_tokens, self._settings.max_num_batched_tokens)
        self._plan_decodes(plan)
        for_prompts = plan.budget
        self._plan_prompts(plan, self._by_turn, leave=for_prompts // 2)
        self._plan_prompts(plan, self._by_priority_and_length, leave=for_prompts // 8)
        self._plan_prompts(plan, self._by_length, leave=0)
        self._start_other_choices(plan)
        self._queue.record_step(plan.started, {self._queue.running[sequence] for sequence in plan.tokens})
        return [self._chunk(sequence, tokens) for sequence, tokens in plan.tokens.items()]

    def complete(self, chunk: ScheduledChunk, kept: int) -> None:
        """Records that `kept` tokens are in the cache."""
        sequence = chunk.sequence
        self.counters.prefilled_tokens += max(0, min(kept, len(sequence.prompt_ids)) - chunk.start)
        if chunk.is_final:
            self._queue.running[sequence].overtaken = 0
        self.memory.complete(sequence, chunk.start, kept, chunk.slots_for(kept))

    def draft_allowance(self, sequence: Sequence) -> int:
        """The most drafts that a sequence could use while leaving a token for each of the others."""
        share = self._settings.max_num_batched_tokens // len(self.running)
        return min(share, sequence.request.max_tokens - sequence.generated) - 1

    def _plan_decodes(self, plan: _Plan) -> None:
        share = max(1, plan.budget // max(1, len(self.running) + bool(self.waiting)))
        for sequence, group in list(self._queue.running.items()):
            # If all of it is computed, a step in flight will end it.
            if (
                sequence.computed < sequence.length
                and self._grow(sequence, plan)
                and sequence is not group.prefilling
            ):
                drafts = min(share - 1, len(sequence.drafting.tokens))
                plan.give(sequence, 1)
                if drafts and self.memory.extend(sequence, drafts):
                    plan.give(sequence, self._within_window_pool(sequence, drafts, plan))

    def _grow(self, sequence: Sequence, plan: _Plan) -> bool:
        """Finds blocks for the next token, or whole image. False if the sequence itself was preempted."""
        least = self._without_cutting(sequence, 1, plan)
        while sequence in self.running and not (
            self.memory.extend(sequence, 0) and self._within_window_pool(sequence, least, plan)
        ):
            self._preempt(self._queue.weakest(), plan)
        return sequence in self.running

    def _plan_prompts(
        self, plan: _Plan, order: Callable[[SequenceGroup, _Plan], tuple[float, ...]], leave: int
    ) -> None:
        """One round: gives tokens to prompts in this order, until the budget is down to `leave`."""
        if plan.budget <= leave:
            return
        groups = list(self._queue.groups)
        line = [(order(each, plan), place) for place, each in enumerate(groups) if self._may_run(each, plan)]
        heapq.heapify(line)
        has_room = True
        while line and plan.budget > leave:
            _, place = heapq.heappop(line)
            group = groups[place]
            if group.prefilling is None and has_room and self._may_run(group, plan):
                has_room = self._admit(group, plan)
            if group.prefilling:
                self._give_to_prompt(group, plan, plan.budget - leave)
                if self._may_run(group, plan):
                    heapq.heappush(line, (order(group, plan), place))

    def _start_other_choices(self, plan: _Plan) -> None:
        """A choice whose prompt is in the cache already needs few blocks, so nothing holds it back."""
        for group in dict.fromkeys(self._queue.running.values()):
            while plan.budget > 0 and len(self.running) < self._batch_size and group.shares_a_prompt:
                if not self._admit(group, plan) or group.prefilling is None:
                    break
                self._give_to_prompt(group, plan, plan.budget)

    def _give_to_prompt(self, group: SequenceGroup, plan: _Plan, most: int) -> None:
        if sequence := group.prefilling:
            wanted = self._without_cutting(sequence, min(self._tokens_left(group, plan), most), plan)
            has_blocks = self._within_window_pool(sequence, wanted, plan)
            if tokens := self._within_encoder_budget(sequence, has_blocks, plan):
                plan.give(sequence, tokens)
            if tokens < wanted:
                plan.stalled.add(group)
            if self._tokens_left(group, plan) == 0:
                self._queue.end_prefill(group)

    def _without_cutting(self, sequence: Sequence, tokens: int, plan: _Plan) -> int:
        """Its next `tokens`, and the rest of any image that must be computed whole."""
        start = sequence.computed + plan.tokens.get(sequence, 0)
        item = whole_item_across(sequence.request.prompt.media, start + tokens)
        return item.end - start if item else tokens

    def _within_window_pool(self, sequence: Sequence, tokens: int, plan: _Plan) -> int:
        """How many of its next `tokens` can be computed. It takes blocks for them in the sliding layers."""
        if not (self.memory.windows and sequence.window):
            return tokens
        start = sequence.computed + plan.tokens.get(sequence, 0)
        end = self.memory.windows.cover(sequence.window, start + tokens)
        item = whole_item_across(sequence.request.prompt.media, end)
        return max(item.start - start, 0) if item else end - start

    def _within_encoder_budget(self, sequence: Sequence, tokens: int, plan: _Plan) -> int:
        """How many of its next `tokens` can be computed. It reserves the encoder for their items."""
        start = sequence.computed + plan.tokens.get(sequence, 0)
        for item in sequence.request.prompt.media:
            if item.overlaps(start, start + tokens) and not (
                item in self.encoder_cache or item.cache_key in plan.encoding
            ):
                if plan.encoder_budget <= 0:
                    return max(item.start - start, 0)
                plan.encoding.add(item.cache_key)
                plan.encoder_budget -= item.encoder_cost
        return tokens

    def _by_turn(self, group: SequenceGroup, plan: _Plan) -> tuple[float, ...]:
        return *self._queue.next_claim(group), group.turn

    def _by_priority_and_length(self, group: SequenceGroup, plan: _Plan) -> tuple[float, ...]:
        return *self._queue.next_claim(group), self._tokens_left(group, plan), group.turn

    def _by_length(self, group: SequenceGroup, plan: _Plan) -> tuple[float, ...]:
        return self._queue.next_claim(group).siblings, self._tokens_left(group, plan), group.turn

    def _may_run(self, group: SequenceGroup, plan: _Plan) -> bool:
        """Whether it has a prompt that is running, or one that may try to start."""
        if group.prefilling or not group.waiting:
            return group.prefilling is not None and group not in plan.stalled
        return self._queue.next_claim(group).priority <= plan.may_start_up_to

    def _tokens_left(self, group: SequenceGroup, plan: _Plan) -> int:
        """What its next prompt will still have to compute after this step. A cached prefix is not counted."""
        if sequence := group.prefilling:
            return sequence.length - sequence.computed - plan.tokens.get(sequence, 0)
        sequence = group.waiting[0]
        found = self._blocks_found.get(sequence, 0)
        found += len(self.memory.pool.cached_prefix(self.memory.reusable_hashes(sequence)[found:]))
        self._blocks_found[sequence] = found
        return sequence.length - found * BLOCK_TOKENS

    def _admit(self, group: SequenceGroup, plan: _Plan) -> bool:
        """Starts its first waiting sequence, unless that had better wait. False if there is no room."""
        sequence = group.waiting[0]
        if sequence.pending is not None:  # it was preempted just now, and its prefix has no hash yet
            return False
        hashes = self.memory.reusable_hashes(sequence)
        cached = self.memory.pool.cached_prefix(hashes)
        if len(cached) < len(hashes) and self._is_being_computed(len(cached), hashes[len(cached)], plan):
            return True
        if not (self._reserve(sequence, cached) or self._make_room(group, cached, plan)):
            self._hold_back_others(group, plan)
            return False
        self._start(sequence, group, plan)
        return True

    def _start(self, sequence: Sequence, group: SequenceGroup, plan: _Plan) -> None:
        self._queue.start(sequence)
        self._blocks_found.pop(sequence, None)
        plan.started.add(group)
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
            sequence.scheduled_at = time.monotonic()
            self.counters.prefix_queries += len(sequence.token_ids) if self.memory.reuses(sequence) else 0
            self.counters.prefix_hits += sequence.computed

    def _hold_back_others(self, group: SequenceGroup, plan: _Plan) -> None:
        """Keeps less urgent requests from taking the room that this one waits for.

        Smaller prompts of its own priority may use blocks that are too few for it. That stops when it has
        waited long, or if it was preempted, which shows that the running sequences need those blocks.
        """
        lets_equals_by = (
            len(self.running) < self._batch_size
            and group.overtaken < PATIENCE
            and group.waiting[0].scheduled_at is None
        )
        priority = max(group.priority, self._queue.next_claim(group).priority)
        plan.may_start_up_to = min(plan.may_start_up_to, priority if lets_equals_by else priority - 1)

    def _is_being_computed(self, block: int, digest: bytes, plan: _Plan) -> bool:
        """Whether a long prompt in this step has yet to cache the block. Waiting for it saves the work."""
        return any(
            sequence is self._queue.running[sequence].prefilling
            and sequence.computed < (block + 1) * BLOCK_TOKENS
            and sequence.block_hashes[block : block + 1] == [digest]
            for sequence in plan.tokens
        )

    def _make_room(self, group: SequenceGroup, cached: list[int], plan: _Plan) -> bool:
        """Preempts sequences until its next one is reserved, or none if that would not be enough."""
        sequence, weaker = group.waiting[0], self._queue.preemptible_for(group)
        if not weaker:
            return False
        reused = self.memory.reusable_blocks(sequence, cached)
        demands = self.memory.demands(sequence, cached[:reused])
        if short := next((each for each in demands if not each.fits()), None):
            weaker = self._queue.preemptible_for_blocks(group, weaker, short.pool.capacity, short.held_by)
        staying = set(self.running).difference(weaker)
        if not all(each.would_fit_beside(staying) for each in demands):
            return False
        # It needs a slot of its own, and one for the saved state that it resumes from.
        if (states := self.memory.states) and not states.pool.fits(1 + bool(reused) - len(weaker), ()):
            return False
        for victim in weaker:
            self._preempt(victim, plan)
            if self._reserve(sequence, cached):
                return True
        return False

    def _reserve(self, sequence: Sequence, cached: list[int]) -> bool:
        return len(self.running) < self._batch_size and self.memory.reserve(sequence, cached)

    def _preempt(self, sequence: Sequence, plan: _Plan) -> None:
        plan.budget += plan.tokens.pop(sequence, 0)
        self.memory.release(sequence)
        self._queue.preempt(sequence)
        self.counters.preemptions += 1

    def _chunk(self, sequence: Sequence, budget: int) -> ScheduledChunk:
        start, end = sequence.computed, min(sequence.length, sequence.computed + budget)
        drafts = sequence.drafting.tokens[: budget - (end - start)]
        leave = 1 if self.waiting else 0  # the next sequence's own slot comes before any copy
        slots, count = self.memory.plan_states(sequence, start, end, len(drafts), leave)
        return ScheduledChunk(sequence, start, end, end == sequence.length, drafts[:count], slots)


class WholePromptScheduler(Scheduler):
    """For a model that must read a prompt in one step, as an encoder must. It has nothing to decode.

    Requests take turns, one prompt at a time. A prompt that is longer than the budget has a step to itself.
    """

    def plan(self) -> list[ScheduledChunk]:
        plan, groups = _Plan(self._settings.max_num_batched_tokens, 0), list(self._queue.groups)
        line = [(self._by_turn(group, plan), place) for place, group in enumerate(groups) if group.waiting]
        heapq.heapify(line)
        while line:
            _, place = heapq.heappop(line)
            group, sequence = groups[place], groups[place].waiting[0]
            if (plan.tokens and sequence.length > plan.budget) or not self._reserve(sequence, []):
                break
            self._start(sequence, group, plan)
            plan.give(sequence, sequence.length)
            self._queue.end_prefill(group)
            if group.waiting:
                heapq.heappush(line, (self._by_turn(group, plan), place))
        self._queue.record_step(plan.started, plan.started)
        return [self._chunk(sequence, tokens) for sequence, tokens in plan.tokens.items()]
