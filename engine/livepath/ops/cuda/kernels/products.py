"""GEMMs that dequantise GGUF blocks as they load them. DECODE is a function of `formats`, or None."""

import triton
import triton.language as tl


@triton.jit
def _weights(
    rows, at, table, INPUTS: tl.constexpr, DECODE: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr
):
    """Loads DEPTH columns of each row, from `at`. Columns past the end hold finite garbage."""
    if DECODE is None:
        column = at + tl.arange(0, DEPTH)[None, :]
        values = tl.load(rows[:, None] + column, column < INPUTS, 0.0)
    else:
        group = tl.minimum(at // 16 + tl.arange(0, DEPTH // 16), INPUTS // 16 - 1)[None, :, None]
        lane = tl.arange(0, 16)[None, None, :]
        values = tl.reshape(DECODE(rows[:, None, None], group, lane, table), [ROWS, DEPTH])
    return values


@triton.jit
def _product(
    x_rows, live, rows, table, INPUTS: tl.constexpr, DECODE: tl.constexpr, DOT: tl.constexpr,
    TOKENS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    total = tl.full([TOKENS, ROWS], 0, tl.float32)
    for at in range(0, INPUTS, DEPTH):
        column = at + tl.arange(0, DEPTH)[None, :]
        x = tl.load(x_rows[:, None] + column, live[:, None] & (column < INPUTS), 0.0).to(DOT)
        weights = _weights(rows, at, table, INPUTS, DECODE, ROWS, DEPTH).to(DOT)
        total = tl.dot(x, tl.trans(weights), total, input_precision="ieee")
    return total


@triton.jit(do_not_specialize=["tokens"])
def multiply(
    x, x_stride, matrix, row_stride, table, out, out_stride, tokens, outputs,
    INPUTS: tl.constexpr, DECODE: tl.constexpr, DOT: tl.constexpr,
    TOKENS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    token = tl.program_id(1).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)
    rows, live = matrix + tl.minimum(row, outputs - 1) * row_stride, token < tokens
    total = _product(x + token * x_stride, live, rows, table, INPUTS, DECODE, DOT, TOKENS, ROWS, DEPTH)
    tl.store(
        out + token[:, None] * out_stride + row[None, :], total, live[:, None] & (row < outputs)[None, :]
    )


@triton.jit
def multiply_experts(
    x, x_stride, matrices, row_stride, table, out, order, bounds, slots, outputs, biases,
    CHOICES_PER_ROW: tl.constexpr, HAS_BIASES: tl.constexpr,
    INPUTS: tl.constexpr, DECODE: tl.constexpr, DOT: tl.constexpr,
    TOKENS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """Expert `e` takes the choices `order[bounds[e] : bounds[e + 1]]`, each of which has a row of `out`."""
    expert = tl.program_id(1)
    start, end, slot = tl.load(bounds + expert), tl.load(bounds + expert + 1), tl.load(slots + expert)
    if (slot >= 0) & (start < end):
        row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
        rows = matrices + (slot.to(tl.int64) * outputs + tl.minimum(row, outputs - 1)) * row_stride
        for first in range(start, end, TOKENS):
            index = first + tl.arange(0, TOKENS)
            choice = tl.load(order + index, index < end, 0)
            x_rows = x + choice // CHOICES_PER_ROW * x_stride
            total = _product(x_rows, index < end, rows, table, INPUTS, DECODE, DOT, TOKENS, ROWS, DEPTH)
            cells = out + choice[:, None] * outputs + row[None, :]
            is_cell = (index < end)[:, None] & (row < outputs)[None, :]
            if HAS_BIASES:
                total += tl.load(biases + expert * outputs + row, row < outputs, 0.0)[None, :]
            tl.store(cells, total, is_cell)


@triton.jit(do_not_specialize=["tokens"])
def embed(
    token_ids, matrix, row_stride, table, out, tokens,
    INPUTS: tl.constexpr, DECODE: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    at = tl.program_id(1) * DEPTH
    rows = matrix + tl.load(token_ids + token, token < tokens, 0).to(tl.int64) * row_stride
    column = at + tl.arange(0, DEPTH)[None, :]
    values = _weights(rows, at, table, INPUTS, DECODE, ROWS, DEPTH)
    tl.store(out + token[:, None] * INPUTS + column, values, (token < tokens)[:, None] & (column < INPUTS))
