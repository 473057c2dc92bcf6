"""Each Triton kernel against the torch back end on the host, or the `gguf` package."""

import numpy as np
import pytest
import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from livepath.checkpoint import MatrixSpec, QuantizedMatrix
from livepath.checkpoint.blocks import is_readable
from livepath.config import EngineSettings
from livepath.ops import (
    NO_SLOT,
    PADDING,
    AttentionMetadata,
    CacheShape,
    ClampedSwiglu,
    ConvolutionShape,
    ConvolutionWeights,
    DeltaShape,
    DeltaWeights,
    ExpertOptions,
    ExpertSpecs,
    SamplingBatch,
    StateMetadata,
    choose_ops,
)
from livepath.ops.torch_ops import TorchOps

REFERENCE = TorchOps(torch.float32, torch.device("cpu"))
TYPES = [kind for kind in GGMLQuantizationType if GGML_QUANT_SIZES[kind][0] > 1 and is_readable(kind)]
# Of the largest value. The interpreter truncates to bfloat16, where a GPU rounds.
TOLERANCES = {"float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}


@pytest.fixture
def open_ops(device):
    """Under the interpreter too, tiles have a GPU's sizes, unless a test would take too long."""

    def opened(dtype="float32", programs=1, tile_growth=1):
        ops = choose_ops(EngineSettings(device=device, dtype=dtype))
        ops._device.programs = programs
        ops._device.tile_growth = min(tile_growth, ops._device.tile_growth)
        return ops

    torch.manual_seed(0)
    return opened


def assert_close(actual, expected, dtype="float32"):
    actual = actual.float().cpu()
    assert actual.shape == expected.shape and actual.isfinite().all() and expected.abs().max() > 0
    assert (actual - expected).abs().max() <= TOLERANCES[dtype] * expected.abs().max()


def noise(*shape):
    """Values that every dtype holds."""
    return torch.randn(shape).bfloat16().float()


def random_blocks(kind, rows, inputs):
    """Any bytes at all, as long as their values are of about one size."""
    values, size = GGML_QUANT_SIZES[kind]
    count = rows * inputs // values
    data = np.random.default_rng(kind).integers(256, size=(min(8 * count, 4000), size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        sizes = QuantizedMatrix(kind, data).expanded().abs().amax(1).numpy()
    usable = data[(sizes > 0.01) & (sizes < 100)]
    picks = np.random.default_rng(0).integers(len(usable), size=count)
    return QuantizedMatrix(kind, usable[picks].reshape(rows, -1))


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)
def test_every_type_that_loads_stays_quantised(open_ops, kind):
    ops, weight = open_ops(tile_growth=16), random_blocks(kind, 40, 512)
    linear, x = ops.linear([weight]), noise(3, 512)
    assert ops.weight_bytes == {kind.name: weight.data.nbytes}
    assert_close(linear.embed(ops.indices(np.arange(40)[::-1])), weight.expanded().flip(0))
    assert_close(linear(ops.activations(x)), x @ weight.expanded().T)


@pytest.mark.parametrize(("tokens", "dtype"), [(1, "float32"), (17, "bfloat16"), (70, "float32")])
def test_a_product_of_mixed_parts_with_ragged_tiles(open_ops, tokens, dtype):
    ops, x, bias = open_ops(dtype), noise(tokens, 200), noise(75)
    q8, q4 = GGMLQuantizationType.Q8_0, GGMLQuantizationType.Q4_0
    parts = [random_blocks(q8, 30, 160), random_blocks(q8, 37, 160), noise(5, 160), random_blocks(q4, 3, 160)]
    totals = []
    for each in (ops, REFERENCE):
        totals.append(each.activations(torch.ones(tokens, 75)))
        each.linear(parts, bias).add_to(totals[-1], each.activations(x)[:, 8:168], 0.5)
    assert_close(*totals, dtype)


@pytest.mark.parametrize(
    ("tokens", "kind", "dtype"), [(1, None, "bfloat16"), (20, "Q4_0", "float32"), (70, None, "float32")]
)
def test_grouped_experts(open_ops, tokens, kind, dtype):
    """Every token takes expert 3, nobody takes 4, and 1 has no slot."""
    ops, x, weights = open_ops(dtype), noise(tokens, 64), noise(tokens, 2)
    kind, width = kind and GGMLQuantizationType[kind], 32 if kind else 40
    gates = random_blocks(kind, 4 * width, 64) if kind else noise(4 * width, 64)
    matrices = gates, noise(4 * width, 64), noise(4 * 64, width)
    specs = ExpertSpecs(MatrixSpec(kind, width, 64), MatrixSpec(None, width, 64), MatrixSpec(None, 64, width))
    chosen, totals = [[3, token % 3][:: (-1) ** token] for token in range(tokens)], []
    biases = noise(5, width), noise(5, width), noise(5, 64)
    for each in (ops, REFERENCE):
        clamped = ExpertOptions(ClampedSwiglu(1.0, 1.7), each.expert_biases(specs, *biases))
        slots, outputs = each.expert_slots(specs, 4), each.activations(torch.ones(tokens, 128))
        for slot in range(4):
            slots.fill({slot: [m[slot * len(m) // 4 : (slot + 1) * len(m) // 4] for m in matrices]})
        slots.multiply(
            each.activations(x),
            each.indices(chosen),
            each.indices([2, NO_SLOT, 3, 0, 1]),
            outputs,
            clamped if tokens == 70 else ExpertOptions(),
        )
        totals.append(each.activations(x))
        slots.combine(totals[-1], outputs, each.activations(weights), 0.5)
    assert_close(*totals, dtype)


# Heads, the cache, a window, and each sequence's first position and tokens in the step.
ATTENTION = {
    "grouped-decode": (6, CacheShape(1, 2, 24), None, [(70, 1), (0, 1), (15, 1)]),
    "mixed-batch": (6, CacheShape(1, 2, 24), None, [(33, 1), (50, 21), (0, 3), (7, 1)]),
    "window": (2, CacheShape(1, 2, 80), 20, [(90, 1), (5, 70)]),
    "wide-heads": (2, CacheShape(1, 1, 256), None, [(20, 11)]),
    "latent": (20, CacheShape(1, 1, 576, 512), None, [(40, 2)]),
    "ragged-latent": (3, CacheShape(1, 1, 46, 40), None, [(3, 9), (17, 1)]),
    "long": (4, CacheShape(1, 1, 32), None, [(400, 2), (3, 1)]),
    "long-window": (4, CacheShape(1, 1, 32), 200, [(400, 2)]),
}


def attended(ops, case, anchored):
    heads, shape, window, spans = ATTENTION[case] if isinstance(case, str) else case
    torch.manual_seed(1)
    blocks = max(first + count for first, count in spans) // 16 + 2
    (cache,), width = ops.cache(shape, len(spans) * blocks), shape.kv_heads * shape.head_dim
    tables = ops.indices(torch.randperm(len(spans) * blocks).view(-1, blocks).numpy())[:, 1:]

    def tokens(ranges):
        places = [(position, index) for index, each in enumerate(ranges) for position in each]
        return AttentionMetadata(
            *map(ops.indices, zip(*places, (0, PADDING), (0, PADDING), strict=True)), tables
        )

    history = tokens(range(first + count) for first, count in spans)
    keys, values = ops.activations(noise(len(history.positions), 2 * width)).chunk(2, 1)
    cache.store(keys, keys[:, : shape.latent_dim] if shape.latent_dim else values, history)
    step = tokens(range(first, first + count) for first, count in spans)
    if anchored:
        step = AttentionMetadata(step.positions, step.sequences, tables, step.positions - 9)
    queries = ops.activations(noise(len(step.positions), heads * shape.head_dim + 8))[:, 8:]
    out = ops.empty(len(queries), heads * (shape.latent_dim or shape.head_dim)).fill_(torch.nan)
    sinks = ops.constant(noise(heads) * 3) if window else None
    cache.attend(queries, step, shape.head_dim**-0.5, out, window, sinks)
    return out[:-2]


@pytest.mark.parametrize(
    ("case", "dtype", "programs", "anchored"),
    [
        *((case, "float32", 1, False) for case in ATTENTION if "long" not in case),
        ("mixed-batch", "float16", 1, False),
        ("latent", "bfloat16", 16, False),
        ("long", "float32", 16, False),
        ("long-window", "float32", 8, True),
    ],
)
def test_paged_attention(open_ops, case, dtype, programs, anchored):
    ops = open_ops(dtype, programs, tile_growth=16 if "long" in case else 1)
    assert_close(attended(ops, case, anchored), attended(REFERENCE, case, anchored), dtype)


def test_a_long_context_is_divided_among_programs(open_ops, monkeypatch):
    ops, grids = open_ops(programs=16, tile_growth=16), {}
    monkeypatch.setattr(
        ops._device, "launch", lambda kernel, grid, *_, **__: grids.update({kernel.__name__: grid})
    )
    attended(ops, "long", anchored=False)
    assert np.prod(grids["attend"]) >= 16 and "merge" in grids


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        (DeltaShape(1, 2, 6, 12, 20, 4, is_tiled=False), "float32"),
        (DeltaShape(1, 2, 4, 16, 16, 3, is_tiled=True), "bfloat16"),
        (DeltaShape(1, 1, 1, 128, 40, 2, is_tiled=False), "float32"),
        (ConvolutionShape(1, 50, 3), "float32"),
    ],
)
def test_recurrent_layers_and_their_saved_states(open_ops, shape, dtype):
    def advanced(ops):
        torch.manual_seed(1)
        (state,), outs, taps = ops.states(shape, 5), [], ops.constant(noise(shape.channels, shape.taps).T)
        if isinstance(shape, ConvolutionShape):
            weights = ConvolutionWeights(taps, ops.constant(noise(shape.channels)))
            inputs, outputs = 3 * shape.channels, shape.channels
        else:
            heads = shape.value_heads
            weights = DeltaWeights(taps, ops.constant(noise(heads).exp() / 4), ops.constant(noise(heads)))
            inputs, outputs = shape.channels + 2 * heads, heads * shape.value_dim
        # The second step goes on in place, from a save in the middle, and from one after a first token.
        for sequences, *slots in (
            ([0, 0, 0, 0, 0, 1, 1, PADDING], [NO_SLOT] * 2, [0, 1], [-1, -1, 2, -1, -1, 3, -1, 0]),
            ([0, 1, 1, 2, PADDING], [0, 2, 3], [0, 4, 1], [NO_SLOT] * 5),
            ([0, 1, 2, PADDING], [0, 4, 2], [0, 4, 1], [NO_SLOT] * 4),
        ):
            x = ops.activations(noise(len(sequences), 8 + inputs))[:, 8:]
            out, rows = ops.empty(len(x), outputs), ops.indices(sequences)
            state.advance(
                x, weights, AttentionMetadata(rows, rows, rows), StateMetadata(*map(ops.indices, slots)), out
            )
            outs.append(out[:-1])
        return torch.cat(outs)

    assert_close(advanced(open_ops(dtype)), advanced(REFERENCE), dtype)


def test_draws_are_those_of_the_torch_back_end(open_ops):
    ops, random, rows = open_ops(), np.random.default_rng(0), 40
    logits = noise(rows, 5000)
    logits[0, 7], logits[1, 4500], logits[2], logits[3, 10:] = torch.nan, torch.inf, -torch.inf, -torch.inf
    logits[4, [4400, 304, 900]] = 50
    draws = SamplingBatch(
        np.where(np.arange(rows) % 8 == 4, 0, random.uniform(0.5, 1.5, rows)).astype(np.float32),
        random.choice([0, 0, 1, 5, 40, 9999], rows).astype(np.int32),
        random.choice([1, 1, 0.01, 0.5, 0.9], rows).astype(np.float32),
        random.choice([0, 0, 0.05, 1], rows).astype(np.float32),
        random.integers(1 << 64, size=rows, dtype=np.uint64),
    )
    expected = REFERENCE.sample_to_host(logits, draws)
    assert expected[:3] == [-1] * 3 and expected[4] == 304
    assert (torch.tensor(expected) != logits.argmax(1)).sum() > 10
    assert ops.sample_to_host(ops.activations(logits), draws) == expected
