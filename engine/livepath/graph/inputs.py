"""The inputs of a forward pass, in buffers at fixed addresses so that one graph serves every step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livepath.graph.capture import GraphCapturer
from livepath.ops import NO_SLOT, PADDING, AttentionMetadata, Ops, StateMetadata


class PendingToken(NamedTuple):
    """A token that the last step sampled as `sampled[row]`, on the device. The host has not read it yet."""

    sampled: Tensor
    row: int


class StateSlots(NamedTuple):
    """Where a sequence's recurrent state comes from and goes, and where copies of it go, by length."""

    source: int
    target: int
    saves: Mapping[int, int]


class SequenceInput(NamedTuple):
    """One sequence's part of a step."""

    token_ids: Sequence[int]
    first_position: int
    blocks: Sequence[int]
    slots: StateSlots | None = None
    embeddings: Mapping[int, Tensor] = {}  # rows that replace its tokens' own, by the first that they replace
    pending: PendingToken | None = None  # replaces the last token id, which is then only a placeholder
    token_types: Sequence[int] = ()  # for an encoder: which text of a pair each token is in
    window_blocks: Sequence[int] = ()  # those of the sliding layers, if they have a pool of their own
    needed_rows: int | None = None  # how many of its last tokens' hidden states will be read, if not all
    rotary_positions: NDArray[np.int32] | None = None  # M-RoPE's three rows, if the sequence has an image

    @property
    def needs_embedded_rows(self) -> bool:
        """Whether a hidden state that will be read is that of one of `embeddings`."""
        first_needed = 0 if self.needed_rows is None else len(self.token_ids) - self.needed_rows
        return any(first + len(rows) > first_needed for first, rows in self.embeddings.items())


@dataclass(frozen=True)
class ForwardBatch:
    """The inputs of one forward pass."""

    token_ids: Tensor
    attention_metadata: AttentionMetadata
    window_metadata: AttentionMetadata  # for sliding layers
    capturer: GraphCapturer
    state_metadata: StateMetadata
    embeddings: Mapping[int, Tensor] = field(default_factory=dict)  # as in a SequenceInput
    sequences: Sequence[SequenceInput] = ()  # only in an eager step
    may_skip_rows: bool = False  # whether the model may leave out the hidden states that are not needed
    # With M-RoPE, each token's time. Its height and width follow only in a step that has an image's tokens.
    rotary_positions: Sequence[Tensor] = ()

    def needed_runs(self) -> list[range]:
        """The rows of each sequence whose hidden states will be read."""
        ends = accumulate(len(each.token_ids) for each in self.sequences)
        counts = (
            len(each.token_ids) if each.needed_rows is None else each.needed_rows for each in self.sequences
        )
        return [range(end - count, end) for end, count in zip(ends, counts, strict=True)]

    def narrowed(self, ops: Ops) -> "ForwardBatch":
        """The batch of only the needed rows, for attention layers that have nothing to add to the cache."""
        places = [
            (each.first_position + len(each.token_ids) - run.stop + row, index)
            for index, (each, run) in enumerate(zip(self.sequences, self.needed_runs(), strict=True))
            for row in run
        ]
        positions, sequences = (ops.indices(each) for each in zip(*places, strict=True))
        full, sliding = (
            replace(each, positions=positions, sequences=sequences)
            for each in (self.attention_metadata, self.window_metadata)
        )
        rows = [row for run in self.needed_runs() for row in run]
        times = [ops.indices(_rotary_positions(self.sequences)[0, rows])] if self.rotary_positions else []
        return replace(self, attention_metadata=full, window_metadata=sliding, rotary_positions=times)

    def seeing_whole_images(self, ops: Ops, causal: AttentionMetadata) -> AttentionMetadata:
        """Lets each of `embeddings`' tokens see to the end of its image, which must be in this step."""
        ends = np.concatenate([_positions(each) for each in self.sequences])
        for first, rows in self.embeddings.items():
            ends[first : first + len(rows)] = ends[first + len(rows) - 1]
        return replace(causal, positions=ops.indices(ends), anchors=causal.positions)


def _positions(each: SequenceInput) -> NDArray[np.int32]:
    return np.arange(each.first_position, each.first_position + len(each.token_ids), dtype=np.int32)


def _rotary_positions(inputs: Sequence[SequenceInput]) -> NDArray[np.int32]:
    return np.hstack(
        [
            np.tile(_positions(each), (3, 1)) if each.rotary_positions is None else each.rotary_positions
            for each in inputs
        ]
    )


class InputBuffers:
    """Flattens the sequences of a step into the token ids, positions and block tables that kernels read."""

    def __init__(
        self,
        ops: Ops,
        capturer: GraphCapturer,
        max_tokens: int,
        max_sequences: int,
        max_blocks: int,
        has_window_pool: bool,
        has_mrope: bool,
    ) -> None:
        self._ops, self._capturer = ops, capturer
        self._window_tables = ops.inputs(max_sequences, max_blocks) if has_window_pool else None
        self._rotary_axes = [ops.inputs(max_tokens) for _ in range(3 * has_mrope)]
        self._by_token = [ops.inputs(max_tokens) for _ in range(4)]
        self._by_sequence = [
            ops.inputs(max_sequences, max_blocks),
            ops.inputs(max_sequences),
            ops.inputs(max_sequences),
        ]

    def refresh(self, inputs: Sequence[SequenceInput], padded_rows: int) -> None:
        self._refresh_from_host(inputs, padded_rows)
        self._refresh_from_device(inputs)

    def _refresh_from_host(self, inputs: Sequence[SequenceInput], padded_rows: int) -> None:
        ids, positions, sequences, saves = (buffer.host for buffer in self._by_token)
        block_tables, sources, targets = (buffer.host for buffer in self._by_sequence)
        row = 0
        for index, (token_ids, first_position, blocks, slots, *_) in enumerate(inputs):
            end = row + len(token_ids)
            ids[row:end] = token_ids
            positions[row:end] = range(first_position, first_position + len(token_ids))
            sequences[row:end] = index
            block_tables[index, : len(blocks)] = blocks
            if slots is not None:
                sources[index], targets[index] = slots.source, slots.target
                saves[row:end] = NO_SLOT
                for length, slot in slots.saves.items():
                    saves[row + length - 1 - first_position] = slot
            row = end
        sequences[row:padded_rows] = PADDING
        for buffer in self._by_token:
            buffer.send(padded_rows)
        for buffer in self._by_sequence:
            buffer.send(len(inputs))
        if self._window_tables is not None:
            for index, each in enumerate(inputs):
                self._window_tables.host[index, : len(each.window_blocks)] = each.window_blocks
            self._window_tables.send(len(inputs))
        if self._rotary_axes:
            for buffer, values in zip(self._rotary_axes, _rotary_positions(inputs), strict=True):
                buffer.host[:row] = values
                buffer.send(padded_rows)
        self._capturer.counters.host_refreshes += 1

    def _refresh_from_device(self, inputs: Sequence[SequenceInput]) -> None:
        """Overwrites the ids that the host could not know. They were all sampled by the last step."""
        ends = accumulate(len(each.token_ids) for each in inputs)
        pending = {end - 1: each.pending for each, end in zip(inputs, ends, strict=True) if each.pending}
        if pending:
            sampled, rows = next(iter(pending.values())).sampled, [token.row for token in pending.values()]
            self._ops.copy_token_ids(sampled, rows, self._by_token[0].device, list(pending))
            self._capturer.counters.device_refreshes += 1

    def step(self, rows: int, has_embeddings: bool = False) -> ForwardBatch:
        token_ids, positions, sequences, saves = (buffer.device[:rows] for buffer in self._by_token)
        tables, sources, targets = (buffer.device for buffer in self._by_sequence)
        attention = AttentionMetadata(positions, sequences, tables)
        sliding = (
            replace(attention, block_tables=self._window_tables.device) if self._window_tables else attention
        )
        rotary = [buffer.device[:rows] for buffer in self._rotary_axes[: 3 if has_embeddings else 1]]
        states = StateMetadata(sources, targets, saves)
        return ForwardBatch(token_ids, attention, sliding, self._capturer, states, rotary_positions=rotary)
