"""The one driver for every model: a shape runs cold once, is captured next, and replays after that."""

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
    """A step is captured whole if no sequence has more than `decode_tokens` in it. Embeddings run eagerly."""

    def __init__(
        self,
        ops: Ops,
        forward: Callable[[ForwardBatch], Tensor],
        capturer: GraphCapturer,
        max_tokens: int,
        max_sequences: int,
        max_blocks: int,
        decode_tokens: int = 1,
    ) -> None:
        self._decode_tokens = decode_tokens
        self._forward = forward
        self._capturer = capturer
        self._pads_eager_steps = ops.recorder is not None and not ops.recorder.skips_padding
        self._inputs = InputBuffers(ops, capturer, max_tokens, max_sequences, max_blocks)
        self._sizes = {
            GraphMode.FULL: capture_sizes(min(max_sequences * decode_tokens, max_tokens)),
            GraphMode.PIECEWISE: capture_sizes(min(_PIECEWISE_TOKENS, max_tokens)),
        }
        self._graphs: dict[tuple[GraphMode, int], Graph | None] = {}

    def run(self, spans: Sequence[SequenceInput]) -> Tensor:
        """The final hidden state of each token, valid until the next run."""
        lengths = [len(span.token_ids) for span in spans]
        rows, mode = (
            sum(lengths),
            GraphMode.FULL if max(lengths) <= self._decode_tokens else GraphMode.PIECEWISE,
        )
        sizes = self._sizes[mode]
        if rows <= sizes[-1] and not any(span.embeddings for span in spans):
            padded_rows = sizes[bisect_left(sizes, rows)]
            if graph := self._graph(mode, padded_rows):
                self._inputs.refresh(spans, padded_rows)
                with self._capturer.step():
                    return self._capturer.replay(graph, rows)
            if self._pads_eager_steps:
                return self.run_eagerly(spans, padded_rows - rows)
        return self.run_eagerly(spans)

    def run_eagerly(self, spans: Sequence[SequenceInput], padding: int = 0) -> Tensor:
        rows = 0
        embeddings: dict[int, Tensor] = {}
        for span in spans:
            embeddings |= {rows + first: given for first, given in span.embeddings.items()}
            rows += len(span.token_ids)
        self._inputs.refresh(spans, rows + padding)
        with self._capturer.step(rows):
            return self._forward(replace(self._inputs.step(rows + padding), embeddings=embeddings))[:rows]

    def _graph(self, mode: GraphMode, rows: int) -> Graph | None:
        """None when the step must run eagerly: the shape is new, or the capturer is inert."""
        key = (mode, rows)
        if key not in self._graphs:
            self._graphs[key] = None
        elif self._graphs[key] is None:
            step = self._inputs.step(rows)
            self._graphs[key] = self._capturer.capture(lambda: self._forward(step), mode)
        return self._graphs[key]
