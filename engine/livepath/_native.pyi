"""The C++ kernels. An op checks its arrays and returns a launch; an executor runs lists of them.

Activations are float32 `[rows, width]` with contiguous rows. Weights and caches travel as bytes. A
packed weight is `[matrix, outputs / STRIP, strip_bytes]`, zero-padded to whole strips.
"""

from enum import Enum
from typing import Any, Final, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]

PANEL: Final[int]
STRIP: Final[int]
BLOCK_GROUP: Final[int]
MAX_HEAD_DIM: Final[int]
MAX_LATENT_DIM: Final[int]

class Epilogue(Enum):
    STORE = 0
    ADD = 1
    SILU_GATE = 2
    SILU_OVER = 3
    GELU_GATE = 4
    GELU_OVER = 5
    CLAMPED_GATE = 6
    CLAMPED_OVER = 7

class Activation(Enum):
    SIGMOID = 0
    SILU = 1
    GELU = 2
    GELU_TANH = 3

class KvFormat(Enum):
    BF16 = 0
    INT16 = 1
    Q8 = 2
    LATENT = 3

class DeltaShape:
    def __init__(
        self, key_heads: int, value_heads: int, key_dim: int, value_dim: int, taps: int, is_tiled: bool, /
    ) -> None: ...
    def slot_floats(self) -> int: ...

class Format(Enum):
    """The others have the names of their GGUF types."""

    NVFP4 = 13
    BF16 = 21
    F16 = 22
    I16 = 23

class Launch: ...

class LaunchList:
    def __init__(self, launches: list[Launch], /) -> None: ...

class Executor:
    def __init__(self, threads: int, instruction_set: str, /) -> None: ...
    def run(self, launches: LaunchList, live_rows: int, /) -> None: ...

class Reader:
    """Reads files into the rows of `buffers`, on threads of its own. `csrc/bindings/reader.h` says how."""

    def __init__(self, threads: int, buffers: _Array, /) -> None: ...
    def start(self, lane: int, pieces: list[tuple[int, int, int, int, int]], /) -> None: ...
    def is_done(self, lane: int, /) -> bool: ...
    def wait(self, lane: int, /) -> list[int]: ...
    def cancel(self, lane: int, /) -> None: ...

def instruction_sets() -> list[str]: ...
def strip_bytes(format: Format, inputs: int, /) -> int: ...
def kv_block_bytes(head_dim: int, format: KvFormat, /) -> int: ...
def quantize(values: _Array, format: Format, blocks: _Array, /) -> bool: ...
def set_codebook(format: Format, values: _Array, /) -> None: ...
def pack_weight(
    source: _Array, format: Format, inputs: int, columns: _Array, packed: _Array, /
) -> Launch: ...
def embed(token_ids: _Array, packed: _Array, format: Format, scale: float, out: _Array, /) -> Launch: ...
def linear(
    x: _Array,
    packed: _Array,
    format: Format,
    bias: _Array | None,
    scale: float,
    epilogue: Epilogue,
    out: _Array,
    /,
) -> Launch: ...
def head_linear(x: _Array, packed: _Array, format: Format, out: _Array, /) -> Launch: ...
def low_rank(
    x: NDArray[Any],
    adapters: NDArray[Any],
    parts: list[tuple[int, int, int, int, float, NDArray[Any]]],
    scale: float,
    out: NDArray[Any],
    /,
) -> Launch:
    """Adds each row's LoRA updates. A part is an adapter, first output, outputs, rank, scale and weights."""

def route(
    logits: _Array,
    is_sigmoid: bool,
    renormalizes: bool,
    groups: int,
    kept_groups: int,
    bias: _Array | None,
    scales: _Array | None,
    experts: _Array,
    weights: _Array,
    /,
) -> Launch: ...
def expert_linear(
    x: _Array,
    packed: _Array,
    format: Format,
    biases: _Array | None,
    experts: _Array,
    slots: _Array,
    epilogue: Epilogue,
    limit: float,
    alpha: float,
    out: _Array,
    /,
) -> Launch: ...
def add_weighted(parts: _Array, weights: _Array, scale: float, residual: _Array, /) -> Launch: ...
def rms_norm(x: _Array, gain: _Array, epsilon: float, out: _Array, /) -> Launch: ...
def layer_norm(x: _Array, gain: _Array, bias: _Array, epsilon: float, out: _Array, /) -> Launch: ...
def gelu(x: _Array, is_tanh: bool, /) -> Launch: ...
def clamp(x: _Array, low: float, high: float, out: _Array, /) -> Launch: ...
def rotary_angles(positions: _Array, frequencies: _Array, scale: float, out: _Array, /) -> Launch: ...
def rotate(heads: _Array, cos_sin: _Array, pairs_neighbours: bool, /) -> Launch: ...
def gate(gates: _Array, activation: Activation, out: _Array, /) -> Launch: ...
def soft_cap(x: _Array, cap: float, /) -> Launch: ...
def scale(x: _Array, factor: float, /) -> Launch: ...
def scale_by_position(x: _Array, positions: _Array, strength: float, period: int, /) -> Launch: ...
def clear(x: _Array, /) -> Launch: ...
def add(x: _Array, out: _Array, /) -> Launch: ...
def copy(x: _Array, out: _Array, /) -> Launch: ...
def store_kv(
    keys: _Array,
    values: _Array,
    cache: _Array,
    format: KvFormat,
    positions: _Array,
    sequences: _Array,
    tables: _Array,
    /,
) -> Launch: ...
def attend(
    queries: _Array,
    cache: _Array,
    format: KvFormat,
    positions: _Array,
    sequences: _Array,
    tables: _Array,
    anchors: _Array,
    head_dim: int,
    value_dim: int,
    window: int,
    scale: float,
    sinks: _Array | None,
    out: _Array,
    /,
) -> Launch: ...
def delta_net(
    shape: DeltaShape,
    x: _Array,
    taps: _Array,
    decay_rates: _Array,
    decay_biases: _Array,
    slots: _Array,
    sequences: _Array,
    sources: _Array,
    targets: _Array,
    saves: _Array,
    out: _Array,
    /,
) -> Launch: ...
def short_convolution(
    x: _Array,
    taps: _Array,
    bias: _Array,
    slots: _Array,
    sequences: _Array,
    sources: _Array,
    targets: _Array,
    saves: _Array,
    out: _Array,
    /,
) -> Launch: ...
def sample(
    logits: _Array,
    temperature: _Array,
    top_k: _Array,
    top_p: _Array,
    min_p: _Array,
    keys: _Array,
    out: _Array,
    /,
) -> Launch: ...
