"""The kernels behind windows, latent attention, the delta net and routers, against the torch back end."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from livepath.checkpoint import matrix_spec
from livepath.ops import (
    BLOCK_TOKENS,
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
    RouterSpec,
    StateMetadata,
)
from tests.engine.ops.test_kernels import REFERENCE, assert_close, exact, integers, rounds_activations


def one_sequence(length):
    return AttentionMetadata(
        integers(range(length)),
        integers([0] * length),
        torch.randperm(length // BLOCK_TOKENS + 1).int()[None],
    )


def attend(ops, shape, queries, keys, values, tokens, window=None, sinks=None):
    cache = ops.cache(shape, tokens.block_tables.numel())[0]
    out = torch.zeros(len(queries), queries.shape[1] // shape.head_dim * (shape.latent_dim or shape.head_dim))
    cache.store(keys, values, tokens)
    cache.attend(queries, tokens, shape.head_dim**-0.5, out, window, sinks)
    return out


@given(length=st.integers(1, 80), window=st.integers(1, 90), group=st.sampled_from([1, 4]))
@example(length=700, window=256, group=1)
@example(length=600, window=3, group=1)
@example(length=800, window=300, group=4)
def test_a_window(ops, length, window, group):
    shape, tokens = CacheShape(1, 2, 24), one_sequence(length)
    inputs = [exact(length, heads * 24) for heads in (2 * group, 2, 2)]
    actual = attend(ops, shape, *inputs, tokens, window)
    tolerance = 2**-7 if rounds_activations(ops) else 2e-5
    assert_close(actual, attend(REFERENCE, shape, *inputs, tokens, window), tolerance)

    cache, last = ops.cache(shape, tokens.block_tables.numel())[0], torch.zeros_like(actual[-1:])
    cache.store(*inputs[1:], tokens)
    alone = AttentionMetadata(tokens.positions[-1:], tokens.sequences[-1:], tokens.block_tables)
    cache.attend(inputs[0][-1:], alone, 24**-0.5, last, window)
    assert torch.equal(last, actual[-1:])


@given(
    length=st.integers(1, 50),
    heads=st.sampled_from([1, 5, 20]),
    rank=st.integers(1, 90),
    rotary=st.integers(1, 20),
)
@example(length=300, heads=16, rank=512, rotary=64)
def test_latent_attention(ops, length, heads, rank, rotary):
    shape, tokens = CacheShape(1, 1, rank + rotary, rank), one_sequence(length)
    queries, keys = exact(length, heads * shape.head_dim), exact(length, shape.head_dim)
    inputs = (shape, queries, keys, keys[:, :rank], tokens)
    assert_close(attend(ops, *inputs), attend(REFERENCE, *inputs), 2e-5)


@pytest.mark.parametrize(("length", "head_dim", "window"), [(5, 24, None), (600, 64, 300), (270, 512, None)])
def test_sinks_and_wide_heads(ops, length, head_dim, window):
    shape, tokens, sinks = CacheShape(1, 2, head_dim), one_sequence(length), torch.randn(6) * 3 + 3
    inputs = [exact(length, heads * head_dim) for heads in (6, 2, 2)]
    actual = attend(ops, shape, *inputs, tokens, window, sinks)
    tolerance = 2**-7 if rounds_activations(ops) else 2e-5
    assert_close(actual, attend(REFERENCE, shape, *inputs, tokens, window, sinks), tolerance)


def test_a_latent_is_cached_once(ops):
    assert ops.cache_block_bytes(CacheShape(3, 1, 576, 512)) == 3 * BLOCK_TOKENS * 576 * 2


@given(
    rows=st.integers(1, 20), heads=st.integers(1, 5), inputs=st.integers(1, 70), outputs=st.integers(1, 70)
)
def test_a_matrix_for_each_head(ops, rows, heads, inputs, outputs):
    weight, x = exact(heads * outputs, inputs), exact(rows, heads, inputs + 2)[..., 2:]
    actual, expected = torch.zeros(2, rows, heads, outputs + 3)
    ops.head_linear(weight, heads)(x, actual[..., :outputs])
    REFERENCE.head_linear(weight, heads)(x, expected[..., :outputs])
    assert_close(actual, expected, 1e-4)


def advance(backend, shape, weights, x, steps):
    """Each step is its rows' sequences, each sequence's source and target, and each row's save."""
    state, out, start = (
        backend.states(shape, 4)[-1],
        torch.zeros(
            len(x),
            shape.channels if isinstance(shape, ConvolutionShape) else shape.value_heads * shape.value_dim,
        ),
        0,
    )
    for sequences, *slots in steps:
        rows, tokens = (
            slice(start, start + len(sequences)),
            AttentionMetadata(None, integers(sequences), None),
        )
        state.advance(x[rows], weights, tokens, StateMetadata(*map(integers, slots)), out[rows])
        start = rows.stop
    return out


@given(
    key_heads=st.integers(1, 3),
    sharing=st.integers(1, 3),
    key_dim=st.sampled_from([1, 20, 128]),
    value_dim=st.sampled_from([3, 32, 72, 256]),
    taps=st.sampled_from([1, 2, 4, 8]),
    is_tiled=st.booleans(),
)
def test_the_delta_net(ops, key_heads, sharing, key_dim, value_dim, taps, is_tiled):
    shape = DeltaShape(2, key_heads, key_heads * sharing, key_dim, value_dim, taps, is_tiled)
    weights = DeltaWeights(
        torch.randn(taps, shape.channels), torch.rand(shape.value_heads), torch.randn(shape.value_heads)
    )
    x = torch.randn(14, shape.channels + 2 * shape.value_heads)
    assert_advances_as_torch_does(ops, shape, weights, x)


@given(channels=st.sampled_from([1, 30, 256, 600]), taps=st.sampled_from([1, 3, 8]))
def test_the_short_convolution(ops, channels, taps):
    weights = ConvolutionWeights(torch.randn(taps, channels), torch.randn(channels))
    assert_advances_as_torch_does(
        ops, ConvolutionShape(2, channels, taps), weights, torch.randn(14, 3 * channels)
    )


def assert_advances_as_torch_does(ops, shape, weights, x):
    x[10:13] = x[2:5]
    steps = [
        ([0] * 5 + [1, PADDING], [NO_SLOT, NO_SLOT], [2, 0], [NO_SLOT, 3, *[NO_SLOT] * 5]),
        ([0, 0, 1], [0, 2], [0, 2], [NO_SLOT] * 3),
        ([0, 0, 0, 1], [3, 0], [1, 0], [NO_SLOT] * 4),
    ]
    actual = advance(ops, shape, weights, x, steps)
    assert_close(actual, advance(REFERENCE, shape, weights, x, steps), 1e-4)
    assert torch.equal(actual[10:13], actual[2:5])  # resumed from the copy saved after two tokens


@pytest.mark.parametrize(("source", "target", "save"), [(4, 0, 0), (0, 4, 0), (0, NO_SLOT, 0), (0, 0, 4)])
def test_a_slot_outside_the_states(ops, source, target, save):
    shape, weights = DeltaShape(1, 1, 1, 2, 2, 1, False), DeltaWeights(torch.ones(1, 6), *torch.ones(2, 1))
    with pytest.raises(IndexError, match="state slot"):
        advance(ops, shape, weights, torch.ones(1, 8), [([0], [source], [target], [save])])


@given(
    is_sigmoid=st.booleans(),
    renormalizes=st.booleans(),
    groups=st.sampled_from([(1, 1), (4, 2), (24, 9)]),
    count=st.integers(1, 8),
)
def test_routers(ops, is_sigmoid, renormalizes, groups, count):
    router = RouterSpec(
        is_sigmoid,
        renormalizes,
        *groups,
        bias=torch.randn(24) / 4 if is_sigmoid else None,
        scales=torch.rand(24),
    )
    logits = torch.randn(9, 24)
    actual, expected = (backend.route(logits, count, router) for backend in (ops, REFERENCE))
    assert torch.equal(actual.experts, expected.experts)
    assert_close(actual.weights, expected.weights, 1e-6)
    logits[0, 5] = torch.nan
    assert ops.route(logits, count, router).weights[0].isnan().all()


def test_gelu(ops):
    x = torch.cat([torch.linspace(-8, 8, 99), torch.tensor([-1e30, 1e30])])[:, None].bfloat16().float()
    gelu = ops.gelu_gated(torch.ones(1, 1), torch.zeros(1, 1), torch.tensor([0.0, 1.0]))
    assert_close(gelu(x), torch.nn.functional.gelu(x.double(), approximate="tanh").float(), 1e-6)


@pytest.mark.parametrize("activation", ["gelu_tanh", ClampedSwiglu(1.5, 1.702)], ids=str)
@pytest.mark.parametrize("up_type", [torch.bfloat16, torch.float16], ids=["fused", "apart"])
def test_experts_with_biases_and_other_activations(ops, activation, up_type):
    matrices = exact(5 * 40, 24), exact(5 * 40, 24).to(up_type), exact(5 * 24, 40) / 8
    biases, specs = (
        [torch.randn(5, rows) for rows in (40, 40, 24)],
        ExpertSpecs(*(matrix_spec(each, 5) for each in matrices)),
    )
    x, logits, (actual, expected) = exact(9, 24) / 4, torch.randn(9, 5), torch.zeros(2, 9, 24)
    for backend, out in ((ops, actual), (REFERENCE, expected)):
        options = ExpertOptions(activation, backend.expert_biases(specs, *biases))
        backend.experts(*matrices, 5, options).add_to(out, x, backend.route(logits, 2), 1.0)
    assert_close(actual, expected, 2**-7 if rounds_activations(ops) else 1e-4)


def test_scalings_of_rows(ops):
    x, positions = torch.randn(4, 37) * torch.tensor([[1e-3], [1], [30], [1e30]]), integers([0, 9, 10, 95])
    actual, expected = x.clone(), x.clone()
    for backend, out in ((ops, actual), (REFERENCE, expected)):
        backend.soft_cap(out, 20.0)
        backend.scale(out, torch.tensor([0.25]))
        backend.scale_by_position(out, positions, 0.3, 10)
    assert_close(actual, expected, 1e-6)
    actual[0, 3] = torch.nan
    ops.soft_cap(actual, 20.0)
    assert actual.isnan().sum() == 1
    assert not ops.zeros(4, 37).any()
