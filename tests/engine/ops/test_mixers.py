"""The kernels behind windows, latent attention, the delta net and routers, against the torch back end."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from livepath.ops import (
    BLOCK_TOKENS,
    NO_SLOT,
    PADDING,
    AttentionMetadata,
    CacheShape,
    DeltaWeights,
    RouterSpec,
    StateMetadata,
    StateShape,
)
from tests.engine.ops.test_kernels import REFERENCE, assert_close, exact, integers, rounds_activations


def one_sequence(length):
    return AttentionMetadata(
        integers(range(length)),
        integers([0] * length),
        torch.randperm(length // BLOCK_TOKENS + 1).int()[None],
    )


def attend(ops, shape, queries, keys, values, tokens, window=None):
    cache = ops.cache(shape, tokens.block_tables.numel())[0]
    out = torch.zeros(len(queries), queries.shape[1] // shape.head_dim * (shape.latent_dim or shape.head_dim))
    cache.store(keys, values, tokens)
    cache.attend(queries, tokens, shape.head_dim**-0.5, out, window)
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
        torch.zeros(len(x), shape.value_heads * shape.value_dim),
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
    shape = StateShape(2, key_heads, key_heads * sharing, key_dim, value_dim, taps, is_tiled)
    weights = DeltaWeights(
        torch.randn(taps, shape.channels), torch.rand(shape.value_heads), torch.randn(shape.value_heads)
    )
    x = torch.randn(14, shape.channels + 2 * shape.value_heads)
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
    shape, weights = StateShape(1, 1, 1, 2, 2, 1, False), DeltaWeights(torch.ones(1, 6), *torch.ones(2, 1))
    with pytest.raises(IndexError, match="state slot"):
        advance(ops, shape, weights, torch.ones(1, 8), [([0], [source], [target], [save])])


@given(
    is_sigmoid=st.booleans(),
    renormalizes=st.booleans(),
    groups=st.sampled_from([(1, 1), (4, 2), (24, 9)]),
    count=st.integers(1, 8),
)
def test_routers(ops, is_sigmoid, renormalizes, groups, count):
    router = RouterSpec(is_sigmoid, renormalizes, *groups, bias=torch.randn(24) / 4 if is_sigmoid else None)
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
