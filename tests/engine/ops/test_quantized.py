"""Quantised products and experts on each instruction set. The oracle is the `gguf` package."""

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from livepath.checkpoint.blocks import QuantizedMatrix, quantize
from livepath.ops import Routing
from tests.engine.blocks import NATIVE_TYPES, random_blocks
from tests.engine.ops.test_kernels import REFERENCE, assert_close, exact, integers

Type = gguf.GGMLQuantizationType


def weight(name, rows, inputs, **options):
    if name == "BF16":
        return exact(rows, inputs) / 8
    return QuantizedMatrix(Type[name], random_blocks(name, rows, inputs, **options))


def floats(blocks):
    return torch.from_numpy(gguf.dequantize(blocks.data, blocks.type)).double()


def whole_bytes(rows, inputs):
    """Activations that rounding to bytes leaves as they are."""
    codes = torch.randint(-127, 128, (rows, inputs // 32, 32))
    codes[..., 7] = 127
    return (codes * 2.0 ** torch.randint(-9, -5, (rows, inputs // 32, 1))).flatten(1)


def assert_product(actual, x, matrix, tolerance=1e-6):
    """The tolerance is relative to the largest sum that these magnitudes could make."""
    assert actual.isfinite().all()
    worst = x.double().abs().sum(1, keepdim=True) * matrix.abs().amax(1)
    assert ((actual - x.double() @ matrix.T).abs() <= tolerance * worst).all()


@pytest.mark.parametrize("name", NATIVE_TYPES)
@settings(max_examples=12)
@given(rows=st.integers(1, 40), blocks=st.integers(1, 3), outputs=st.integers(1, 100))
def test_a_product_equals_that_of_the_dequantised_weights(ops, name, rows, blocks, outputs):
    inputs = blocks * gguf.GGML_QUANT_SIZES[Type[name]][0]
    matrix, x = weight(name, outputs, inputs, seed=rows), whole_bytes(rows, inputs)
    linear = ops.linear([matrix])
    assert_product(linear(x), x, floats(matrix))
    assert torch.equal(linear.embed(integers(range(outputs))), floats(matrix).float())


@pytest.mark.parametrize("name", NATIVE_TYPES)
def test_a_row_is_the_same_in_every_tile(ops, name):
    linear, x = ops.linear([weight(name, 70, 512)]), torch.randn(65, 512)
    alone = torch.cat([linear(row[None]) for row in x])
    assert alone.isfinite().all()
    for rows in (*range(2, 15), 24, 25, 26, 33, 36, 37, 65):  # Other kernels take over at 24, 25 and 36.
        assert torch.equal(linear(x[:rows]), alone[:rows])


@pytest.mark.parametrize("name", NATIVE_TYPES)
def test_the_largest_codes_do_not_saturate(ops, name):
    x = torch.tensor([[127.0] * 256, [-127.0] * 256, [127.0, -127.0] * 128]).repeat(8, 1)
    for fill in (0x00, 0x7F, 0x80, 0xFF):
        matrix = weight(name, 33, 256, fill=fill)
        assert_product(ops.linear([matrix])(x), x, floats(matrix))


@pytest.mark.parametrize("name", NATIVE_TYPES)
def test_activations_at_the_extremes(ops, name):
    matrix = weight(name, 5, 256)
    linear, x = ops.linear([matrix]), torch.randn(4, 256) * torch.tensor([[1], [1e30], [1e-25], [0]])
    assert_product(linear(x), x, floats(matrix), tolerance=1e-3)
    assert (linear(torch.full((1, 256), 1e-44)).abs() < 1e-37).all()
    x[0, 200], x[1, 3] = torch.nan, -torch.inf
    assert linear(x).isfinite().sum(1).tolist() == [0, 0, 5, 5]


@given(
    names=st.lists(st.sampled_from(["Q4_K", "Q6_K", "BF16"]), min_size=2, max_size=2),
    outputs=st.integers(1, 50),
)
@settings(max_examples=20)
def test_parts_may_differ_in_type(ops, names, outputs):
    parts = [weight(name, outputs, 256, seed=index) for index, name in enumerate(names)]
    x, bias, residual = whole_bytes(7, 256), torch.randn(2 * outputs), torch.randn(7, 2 * outputs)
    expected = residual + REFERENCE.linear(parts, bias)(x, 0.3)
    ops.linear(parts, bias).add_to(residual, x, 0.3)
    assert_close(residual, expected, 2e-5)
    assert_close(ops.silu_gated(*parts, bias)(x), REFERENCE.silu_gated(*parts, bias)(x), 5e-5)


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q4_0])
def test_quantising_gives_the_bytes_that_gguf_does(kind):
    matrix = torch.randn(3000, 256) * 10.0 ** torch.randint(-9, 5, (3000, 1))
    matrix[:1000] = matrix[:1000].bfloat16()
    matrix[0], matrix[1, :32] = 0, torch.tensor([-127, 127, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997] * 4)
    assert np.array_equal(quantize(matrix, kind).data, gguf.quantize(matrix.numpy(), kind))
    for bad in (torch.nan, torch.inf, 1e7):
        matrix[2999, 255] = bad
        assert quantize(matrix, kind) is None


@given(rows=st.integers(1, 9), experts=st.integers(1, 40), share=st.floats(0, 1))
def test_route(ops, rows, experts, share):
    logits, count = torch.randint(-4, 4, (rows, experts)) / 2, max(1, round(share * experts))
    actual, expected = ops.route(logits, count), REFERENCE.route(logits, count)
    assert torch.equal(actual.experts, expected.experts)
    assert_close(actual.weights, expected.weights, 1e-6)


def test_a_nan_among_the_router_s_logits_is_not_lost(ops):
    routing = ops.route(torch.tensor([[3.0, 2.0, torch.nan], [torch.nan] * 3]), 2)
    assert routing.weights.isnan().all()
    assert routing.experts.tolist() == [[0, 1], [0, 1]]


@given(
    rows=st.integers(1, 30),
    experts=st.integers(1, 9),
    chosen=st.integers(1, 4),
    names=st.sampled_from([("BF16",) * 3, ("Q4_0", "Q4_0", "Q8_0"), ("Q5_1", "IQ4_NL", "BF16")]),
    hidden=st.sampled_from([32, 96]),
)
@settings(max_examples=25)
def test_experts_equal_each_one_s_own_mlp(ops, rows, experts, chosen, names, hidden):
    width = 64 if names[2] != "BF16" else 37
    shapes = [(width, hidden), (width, hidden), (hidden, width)]
    gate, up, down = (
        weight(name, experts * n, inputs, seed=n) for name, (n, inputs) in zip(names, shapes, strict=True)
    )
    x, residual = torch.randn(rows, hidden), torch.randn(rows, hidden)
    routing = Routing(torch.randint(experts, (rows, chosen), dtype=torch.int32), torch.rand(rows, chosen))

    expected = residual.clone()
    for expert in range(experts):
        inner, outer = (slice(expert * n, (expert + 1) * n) for n in (width, hidden))
        own = ops.linear([down[outer]])(ops.silu_gated(gate[inner], up[inner])(x))
        expected += own * 0.5 * (routing.weights * (routing.experts == expert)).sum(1, keepdim=True)
    ops.experts(gate, up, down, experts).add_to(residual, x, routing, 0.5)
    assert_close(residual, expected, 2e-6)
