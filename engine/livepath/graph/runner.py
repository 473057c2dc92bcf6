"""Runs a model's forward pass, from a captured graph where that is faster.

The token count is padded to one of a few sizes. Each size runs eagerly the first time, is captured the second
time, and is replayed after that. On a GPU the graphs are CUDA graphs; on the CPU they are lists of kernel
launches. Every model and every drafter runs through this class.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from livepath.graph.capture import Graph, GraphCapturer, GraphMode
from livepath.graph.inputs import ForwardBatch, InputBuffers, SequenceInput
from livepath.ops import Ops

# Above this many tokens the kernels take so long that Python's share no longer repays a capture.
_PIECEWISE_TOKENS = 64


def capture_sizes(largest: int) -> list[int]:
    return [size for size in (1, 2, 4, *range(8, largest, 8)) if size < largest] + [largest]


class GraphRunner:
    """Chooses between a full graph, a piecewise graph and an eager run for each step.

    A step gets a full graph if no sequence has more than `decode_tokens` in it. A step with given embeddings
    always runs eagerly.
    """

    def __init__(
        self,
        ops: Ops,
        forward: Callable[[ForwardBatch], Tensor],
        capturer: GraphCapturer,
        max_tokens: int,
        max_sequences: int,
        max_blocks: int,
        decode_tokens: int = 1,
        has_window_pool: bool = False,
        has_mrope: bool = False,
    ) -> None:
        self._decode_tokens = decode_tokens
        self._forward = forward
        self._capturer = capturer
        self._pads_eager_steps = ops.recorder is not None and not ops.recorder.skips_padding
        self._inputs = InputBuffers(
            ops, capturer, max_tokens, max_sequences, max_blocks, has_window_pool, has_mrope
        )
        self._sizes = {
            GraphMode.FULL: capture_sizes(min(max_sequences * decode_tokens, max_tokens)),
            GraphMode.PIECEWISE: capture_sizes(min(_PIECEWISE_TOKENS, max_tokens)),
        }
        self._graphs: dict[tuple[GraphMode, int], Graph | None] = {}

    def run(self, inputs: Sequence[SequenceInput]) -> Tensor:
        """Returns the final hidden state of each needed token. The tensor is valid until the next run."""
        lengths = [len(each.token_ids) for each in inputs]
        rows, mode = (
            sum(lengths),
            GraphMode.FULL if max(lengths) <= self._decode_tokens else GraphMode.PIECEWISE,
        )
        sizes = self._sizes[mode]
        if rows <= sizes[-1] and not any(each.embeddings for each in inputs):
            padded_rows = sizes[bisect_left(sizes, rows)]
            if graph := self._graph(mode, padded_rows):
                self._inputs.refresh(inputs, padded_rows)
                with self._capturer.step():
                    return self._capturer.replay(graph, rows)
            if self._pads_eager_steps:
                return self.run_eagerly(inputs, padded_rows - rows)
        return self.run_eagerly(inputs, may_skip_rows=not any(each.needs_embedded_rows for each in inputs))

    def run_eagerly(
        self, inputs: Sequence[SequenceInput], padding: int = 0, may_skip_rows: bool = False
    ) -> Tensor:
        rows = 0
        embeddings: dict[int, Tensor] = {}
        for each in inputs:
            embeddings |= {rows + first: values for first, values in each.embeddings.items()}
            rows += len(each.token_ids)
        self._inputs.refresh(inputs, rows + padding)
        with self._capturer.step(rows):
            batch = replace(
                self._inputs.step(rows + padding, bool(embeddings)),
                embeddings=embeddings,
                sequences=inputs,
                may_skip_rows=may_skip_rows,
            )
            return self._forward(batch)[:rows]

    def _graph(self, mode: GraphMode, rows: int) -> Graph | None:
        """Returns None if the step must run eagerly: its size is new, or nothing can be captured."""
        key = (mode, rows)
        if key not in self._graphs:
            self._graphs[key] = None
        elif self._graphs[key] is None:
            step = self._inputs.step(rows)
            self._graphs[key] = self._capturer.capture(lambda: self._forward(step), mode)
        return self._graphs[key]
