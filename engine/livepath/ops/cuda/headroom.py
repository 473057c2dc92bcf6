"""Estimates the peak memory of a step's activations from the weights' shapes, with no profiling run."""

from livepath.checkpoint import MatrixSpec
from livepath.config import EngineSettings
from livepath.ops.cuda.sampling import SORTED_ROWS

_FIXED = 256 << 20  # cuBLAS's workspaces, compiled kernels, the graphs themselves and the inputs
_AUDIO_ROWS = 1500  # an encoder takes a whole window, however small a step is
_SCORED_ROWS = 48
# Tensors of the widest kind that are alive at once, eagerly and in the graphs' pool together.
_COPIES = 6
_MAX_TOP_K = 16
_BYTES_TO_SORT = 48  # for each logit


class ActivationReserve:
    def __init__(self, settings: EngineSettings, itemsize: int) -> None:
        self._itemsize = itemsize
        self._tokens = settings.max_num_batched_tokens
        self._sampled = self._tokens if settings.speculation() else min(self._tokens, settings.max_num_seqs)
        self._outputs = {0}
        self._widest = 0

    def note_width(self, width: int) -> None:
        self._widest = max(self._widest, width)

    def note_matrix(self, outputs: int, inputs: int) -> None:
        self._outputs.add(outputs)
        self.note_width(2 * inputs)  # a gate and its value, before they became the input

    def note_experts(self, gate: MatrixSpec, count: int) -> None:
        self.note_width(min(count, _MAX_TOP_K) * (gate.inputs + gate.outputs) // 2)

    @property
    def bytes(self) -> int:
        # The matrix with most outputs is the head, which only the rows that are sampled go through.
        *others, vocabulary = sorted(self._outputs)
        layers = max(self._tokens, _AUDIO_ROWS) * max([self._widest, *others]) * self._itemsize * _COPIES
        # Logits, those of one position, and three float32 copies.
        logits = max(self._sampled, _SCORED_ROWS) * vocabulary * (2 * self._itemsize + 12)
        return _FIXED + layers + logits + SORTED_ROWS * vocabulary * _BYTES_TO_SORT
