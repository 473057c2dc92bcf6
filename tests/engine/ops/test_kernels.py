"""Each instruction set that this machine has, against the torch back end in float32."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from livepath import _native
from livepath.ops import BLOCK_TOKENS, PADDING, AttentionMetadata, CacheShape, LowRankUpdate, SamplingBatch
from livepath.ops.native import NativeOps
from livepath.ops.torch_ops import TorchOps

REFERENCE = TorchOps(torch.float32, torch.device("cpu"))


def exact(*shape):
    """Random values that bf16 holds exactly, which leaves only the order of sums to differ."""
    return torch.randn(*shape).bfloat16().float()


def integers(values):
    return torch.tensor(values, dtype=torch.int32)


def assert_close(actual, expected, tolerance):
    assert actual.isfinite().all()
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def rounds_activations(ops):
    """Whether its products take bfloat16 on both sides."""
    return "avx512_bf16" in ops.description or "amx" in ops.description


def test_the_instruction_sets_are_those_that_torch_detects():
    expected = {"AVX512": ["avx512", "avx2", "portable"], "AVX2": ["avx2", "portable"]}
    sets = _native.instruction_sets()
    assert [name for name in sets if name in ("avx512", "avx2", "portable")] == expected.get(
        torch.backends.cpu.get_cpu_capability(), ["portable"]
    )
    assert ("avx512_bf16" in sets) == torch.cpu._is_avx512_bf16_supported()
    assert ("avx512_vnni" in sets) == torch.cpu._is_vnni_supported()
    assert (sets[0] == "amx") == (torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx())
    assert sets[-2:] == ["portable", "amx_emulated"]


@given(rows=st.integers(1, 40), inputs=st.integers(1, 150), outputs=st.integers(1, 130), biased=st.booleans())
@example(rows=301, inputs=2560, outputs=200, biased=False)
def test_linear(ops, rows, inputs, outputs, biased):
    x, residual = exact(rows, inputs + 3)[:, :inputs], exact(rows, 2 * outputs)
    parts, bias = [exact(outputs, inputs), exact(outputs, inputs)], exact(2 * outputs) if biased else None
    native, reference = ops.linear(parts, bias), REFERENCE.linear(parts, bias)
    tolerance = 1e-6 * max(inputs, 10)
    assert_close(native(x), reference(x), tolerance)

    expected = residual + reference(x)
    native.add_to(residual, x)
    assert_close(residual, expected, tolerance)

    token_ids = torch.randint(2 * outputs, (rows,), dtype=torch.int32)
    assert torch.equal(native.embed(token_ids), reference.embed(token_ids))

    small = x / 16
    assert_close(ops.silu_gated(*parts, bias)(small), REFERENCE.silu_gated(*parts, bias)(small), tolerance)


def test_silu_at_the_extremes(ops):
    x = torch.tensor([[-3e38, -200, -88, -20, -1e-30, 0, 1e-30, 20, 88, 200, 3e38]]).T.bfloat16().float()
    gate, up, bias = torch.ones(1, 1), torch.zeros(1, 1), torch.tensor([0.0, 1.0])
    assert_close(ops.silu_gated(gate, up, bias)(x), torch.nn.functional.silu(x), 1e-6)
    assert ops.silu_gated(gate, up, bias)(torch.tensor([[torch.nan]])).isnan().all()


@given(rows=st.integers(1, 30), width=st.integers(1, 1000))
def test_rms_norm(ops, rows, width):
    x, gain = torch.randn(rows, width) * 30, torch.randn(width)
    assert_close(ops.rms_norm(x, gain, 0.01), REFERENCE.rms_norm(x, gain, 0.01), 1e-5)


@given(rows=st.integers(1, 30), width=st.integers(1, 1000))
def test_layer_norm(ops, rows, width):
    x, (gain, bias) = torch.randn(rows, width) * 30 + 9, torch.randn(2, width)
    assert_close(ops.layer_norm(x, gain, bias, 0.01), REFERENCE.layer_norm(x, gain, bias, 0.01), 1e-5)


@given(
    rows=st.integers(1, 70), inputs=st.integers(1, 150), outputs=st.integers(1, 130), rank=st.integers(1, 21)
)
def test_low_rank(ops, rows, inputs, outputs, rank):
    updates = [
        LowRankUpdate(adapter, first, torch.randn(rank, inputs) * 1e6, torch.randn(outputs, rank) * 1e-8)
        for adapter, first in ((0, 0), (0, outputs), (2, outputs))
    ]
    x, adapters = torch.randn(rows, inputs), torch.randint(-1, 3, (rows,), dtype=torch.int32)
    actual = torch.randn(rows, 2 * outputs)
    expected = actual.clone()
    ops.low_rank(updates)(actual, x, adapters, 0.5)
    REFERENCE.low_rank(updates)(expected, x, adapters, 0.5)
    assert_close(actual, expected, 2e-5 * (rank * inputs) ** 0.5)  # float16 has 11 bits


@pytest.mark.parametrize("activation", ["sigmoid", "silu", "gelu", "gelu_tanh"])
def test_gate(ops, activation):
    actual, gates = torch.randn(5, 37), torch.randn(5, 37) * 4
    expected = actual.clone()
    ops.gate(actual, gates, activation)
    REFERENCE.gate(expected, gates, activation)
    assert_close(actual, expected, 2e-6)


def test_clamp(ops):
    x = torch.randn(5, 37)
    x[1, 3] = torch.nan
    for low, high in ((-0.5, 0.25), (-torch.inf, 1.0)):
        torch.testing.assert_close(
            ops.clamp(x, low, high), x.clamp(low, high), rtol=0, atol=0, equal_nan=True
        )


def test_gelu_with_tanh(ops):
    actual = torch.linspace(-30, 30, 7 * 1001).view(7, -1)
    expected = torch.nn.functional.gelu(actual.double(), approximate="tanh").float()
    ops.gelu(actual, is_tanh=True)
    assert_close(actual, expected, 1e-6)


def test_gelu(ops):
    actual = torch.linspace(-30, 30, 7 * 1001).view(7, -1)
    expected = torch.nn.functional.gelu(actual.double())
    ops.gelu(actual)
    assert ((actual - expected).abs() <= 4e-7 * (1 + expected.abs())).all()


@given(rows=st.integers(1, 20), heads=st.integers(1, 4), half=st.integers(1, 70))
def test_rotary(ops, rows, heads, half):
    positions, frequencies = torch.randint(130_000, (rows,), dtype=torch.int32), torch.rand(half)
    cos_sin = ops.rope_cos_sin(positions, frequencies, 1.25)
    assert_close(cos_sin, REFERENCE.rope_cos_sin(positions, frequencies, 1.25), 1e-6)
    actual = torch.randn(rows, heads * 2 * half + 5)
    expected = actual.clone()
    ops.apply_rope(actual[:, :-5], cos_sin)
    REFERENCE.apply_rope(expected[:, :-5], cos_sin)
    assert_close(actual, expected, 1e-6)


def attend(ops, shape, queries, keys, values, tokens):
    cache = ops.cache(shape, tokens.block_tables.numel())[-1]
    out = torch.zeros_like(queries)
    # What the blocks held for their last owners must not matter.
    sequences, slots = tokens.block_tables.shape[0], tokens.block_tables.shape[1] * BLOCK_TOKENS
    everywhere = torch.arange(sequences * slots, dtype=torch.int32)
    poison = torch.full((len(everywhere), keys.shape[1]), torch.nan)
    cache.store(
        poison, poison, AttentionMetadata(everywhere % slots, everywhere // slots, tokens.block_tables)
    )
    cache.store(keys, values, tokens)
    cache.attend(queries, tokens, shape.head_dim**-0.5, out)
    return out


@given(
    lengths=st.lists(st.integers(1, 70), min_size=1, max_size=3),
    kv_heads=st.integers(1, 3),
    group=st.sampled_from([1, 3, 8, 13]),
    head_dim=st.sampled_from([2, 16, 24, 64, 80, 100, 128, 256]),
)
@example(lengths=[255, 256, 257, 700], kv_heads=2, group=3, head_dim=64)
def test_attention(ops, lengths, kv_heads, group, head_dim):
    positions = integers([position for length in lengths for position in range(length)] + [0])
    sequences = integers([index for index, length in enumerate(lengths) for _ in range(length)] + [PADDING])
    width = max(lengths) // BLOCK_TOKENS + 1
    tokens = AttentionMetadata(
        positions, sequences, torch.randperm(len(lengths) * width).int().view(-1, width)
    )
    shape = CacheShape(2, kv_heads, head_dim)
    inputs = [exact(len(positions), heads * head_dim) for heads in (kv_heads * group, kv_heads, kv_heads)]
    # Attention weights are rounded to bf16 (one part in 256) only where the hardware multiplies it.
    tolerance = 2**-7 if rounds_activations(ops) else 2e-5
    assert_close(attend(ops, shape, *inputs, tokens), attend(REFERENCE, shape, *inputs, tokens), tolerance)


def rounded_to_bytes(x, head_dim):
    """Each 32 values of a head, as bytes times a bf16 scale."""
    heads = torch.nn.functional.pad(x.unflatten(1, (-1, head_dim)), (0, -head_dim % 32))
    chunks = heads.unflatten(2, (-1, 32))
    scales = (chunks.abs().amax(3, keepdim=True) / 127).bfloat16().float()
    return ((chunks * (1 / scales)).round() * scales).flatten(2)[..., :head_dim].flatten(1)


@given(
    length=st.integers(1, 70),
    kv_heads=st.integers(1, 3),
    group=st.sampled_from([1, 3, 13]),
    head_dim=st.sampled_from([2, 24, 64, 80, 100, 256]),
)
@example(length=600, kv_heads=2, group=3, head_dim=64)
def test_attention_over_a_q8_cache(instruction_set, length, kv_heads, group, head_dim):
    ops, shape = NativeOps(3, instruction_set, "q8_0"), CacheShape(2, kv_heads, head_dim)
    table = torch.randperm(length // BLOCK_TOKENS + 1).int()[None]
    tokens = AttentionMetadata(integers(range(length)), integers([0] * length), table)
    queries, *stored = (
        torch.randn(length, heads * head_dim) for heads in (kv_heads * group, kv_heads, kv_heads)
    )
    expected = attend(REFERENCE, shape, queries, *(rounded_to_bytes(x, head_dim) for x in stored), tokens)
    assert_close(attend(ops, shape, queries, *stored, tokens), expected, 2e-5)


@pytest.fixture(
    scope="module", params=sorted({"avx512_vnni", "avx_vnni", "avx2"} & {*_native.instruction_sets()})
)
def int16_ops(request):
    ops = NativeOps(3, request.param)
    ops.round_weights_to_int16()
    assert "int16 cache" in ops.description
    return ops


@given(rows=st.integers(1, 40), inputs=st.integers(1, 150), outputs=st.integers(1, 130))
@example(rows=301, inputs=2560, outputs=200)
def test_int16_weights(int16_ops, rows, inputs, outputs):
    x, weight, bias = (
        torch.randn(rows, inputs) * torch.randn(rows, 1).exp(),
        exact(outputs, inputs),
        exact(outputs),
    )
    linear = int16_ops.linear([weight], bias)
    assert set(int16_ops.weight_bytes) == {"int16"}
    # A code is off by at most a half, and such errors add up like a random walk.
    bound = 6e-5 * x.norm(dim=1)[:, None] * weight.norm(dim=1) + 1e-6
    actual = linear(x).clone()
    assert ((actual - REFERENCE.linear([weight], bias)(x)).abs() < bound).all()
    assert torch.equal(linear(x[-1:]), actual[-1:])
    assert_close(linear.embed(integers(range(outputs))), weight, 2e-3)


def test_int16_weights_neither_overflow_nor_hide_a_nan(int16_ops):
    weight = torch.randn(8, 16_384).sign()
    torch.testing.assert_close(
        int16_ops.linear([weight])(-weight).diagonal(), torch.full([8], -16_384.0), atol=0, rtol=4e-3
    )
    x = torch.ones(3, 16_384)
    x[0, 5], x[1, 5], weight[2, 9] = torch.nan, torch.inf, torch.nan
    is_finite = int16_ops.linear([weight])(x).isfinite()
    assert not is_finite[:2].any() and is_finite[2].tolist() == [index != 2 for index in range(8)]


def one_sequence(length):
    table = torch.randperm(length // BLOCK_TOKENS + 1).int()[None]
    return AttentionMetadata(integers(range(length)), integers([0] * length), table)


@given(
    length=st.integers(2, 70),
    group=st.sampled_from([1, 3, 13]),
    head_dim=st.sampled_from([16, 24, 64, 80, 100, 256]),
    size=st.sampled_from([1e-6, 1, 1e6]),
)
@example(length=700, group=3, head_dim=64, size=1)
def test_an_int16_cache_is_nearer_to_float32_than_a_bfloat16_one(int16_ops, length, group, head_dim, size):
    shape, tokens = CacheShape(2, 2, head_dim), one_sequence(length)
    queries, keys, values = (torch.randn(length, heads * head_dim) for heads in (2 * group, 2, 2))
    queries, keys, values = 2 * queries / size, keys * size, values * size * torch.randn(length, 1).exp()
    expected = attend(REFERENCE, shape, queries, keys, values, tokens)
    rounded = attend(REFERENCE, shape, queries, keys.bfloat16().float(), values.bfloat16().float(), tokens)
    actual = attend(int16_ops, shape, queries, keys, values, tokens)
    assert actual.isfinite().all()
    assert (actual - expected).norm() < (rounded - expected).norm() / 2


@pytest.mark.parametrize("size", [1.0, 1.49, 1.5, 1.51, 1.99])
@pytest.mark.parametrize("head_dim", [2, 256])
def test_int16_sums_do_not_overflow_when_every_product_is_largest(int16_ops, size, head_dim):
    same = torch.full((600, head_dim), size)
    actual = attend(int16_ops, CacheShape(1, 1, head_dim), same, same, -4095 * same, one_sequence(600))
    torch.testing.assert_close(actual, -4095 * same, atol=0, rtol=5e-4)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("part", range(3), ids=["query", "key", "value"])
def test_an_int16_cache_does_not_hide_what_is_not_finite(int16_ops, part, bad):
    inputs = torch.randn(3, 40, 64)
    inputs[part, 20, 50] = bad
    actual = attend(int16_ops, CacheShape(1, 1, 64), *inputs, one_sequence(40))
    assert actual[:20].isfinite().all() and actual[20].isnan().all()


def draws(rows, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    return SamplingBatch(
        np.full(rows, temperature, np.float32),
        np.full(rows, top_k, np.int32),
        np.full(rows, top_p, np.float32),
        np.full(rows, min_p, np.float32),
        np.random.default_rng(0).integers(2**64, size=rows, dtype=np.uint64),
    )


@given(
    vocabulary=st.integers(1, 3000),
    temperature=st.sampled_from([0, 0.3, 1, 5]),
    top_k=st.sampled_from([0, 1, 7, 5000]),
    top_p=st.sampled_from([1e-6, 0.5, 0.9, 1]),
    min_p=st.sampled_from([0, 0.05, 1]),
)
def test_sample(ops, vocabulary, temperature, top_k, top_p, min_p):
    logits = torch.randn(8, vocabulary) * 3
    logits[:, 1::5] = -torch.inf
    how = draws(8, temperature, top_k, top_p, min_p)
    assert ops.sample_to_host(logits, how) == REFERENCE.sample_to_host(logits, how)


@pytest.mark.parametrize(
    ("how", "weights"),
    [
        ({}, [8, 4, 2, 1, 1]),
        ({"temperature": 0.5}, [64, 16, 4, 1, 1]),
        ({"top_k": 3}, [8, 4, 2, 0, 0]),
        ({"top_p": 0.7}, [8, 4, 0, 0, 0]),
        ({"min_p": 0.2}, [8, 4, 2, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [1, 0, 0, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(ops, how, weights):
    rows = 40_000
    logits = torch.tensor([8.0, 4, 2, 1, 1]).log().repeat(rows, 1)
    counts = np.bincount(ops.sample_to_host(logits, draws(rows, **how)), minlength=5)
    expected = rows * np.array(weights) / sum(weights)
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_row_that_is_not_finite_gives_no_token(ops, temperature):
    logits = torch.zeros(4, 37)
    logits[0, 36], logits[1, 3], logits[2], logits[3, 20] = torch.nan, torch.inf, -torch.inf, 99
    for backend in (ops, REFERENCE):
        assert backend.sample_to_host(logits, draws(4, temperature)) == [-1, -1, -1, 20]
