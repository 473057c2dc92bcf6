"""The gated delta net. The programs of a sequence's first row process all its rows; the others exit."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows"])
def convolve(
    x, x_stride, taps, states, out, sequences, sources, targets, saves, rows,
    CHANNELS: tl.constexpr, TAPS: tl.constexpr, RING: tl.constexpr, COLUMNS: tl.constexpr,
    HAS_SILU: tl.constexpr,
):  # fmt: skip
    """Runs the causal convolution. Its state is the last TAPS - 1 inputs, kept in a ring buffer."""
    row = tl.program_id(0).to(tl.int64)
    sequence = tl.load(sequences + row)
    if (sequence >= 0) & (tl.load(sequences + row - 1, row > 0, -1) != sequence):
        channel = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        tap = tl.arange(0, RING)[:, None]
        exists = (tap < TAPS) & (channel < CHANNELS)
        source = tl.load(sources + sequence).to(tl.int64)
        size = (TAPS - 1) * CHANNELS
        before = source * size + tap * CHANNELS + channel  # negative if there is no source
        ring = tl.load(states + before, exists & (tap < TAPS - 1) & (before >= 0), 0.0)
        tl.debug_barrier()  # the target may be the source
        following = sequence
        while following == sequence:
            fresh = tl.load(x + row * x_stride + channel, channel < CHANNELS, 0.0).to(tl.float32)
            ring = tl.where(tap == TAPS - 1, fresh, ring)
            summed = tl.sum(ring * tl.load(taps + tap * CHANNELS + channel, exists, 0.0), 0)[None, :]
            if HAS_SILU:
                summed /= 1 + tl.exp(-summed)
            tl.store(out + row * CHANNELS + channel, summed, channel < CHANNELS)
            tap = (tap + TAPS - 1) % TAPS
            save = tl.load(saves + row).to(tl.int64)
            if save >= 0:
                tl.store(states + save * size + tap * CHANNELS + channel, ring, exists & (tap < TAPS - 1))
            row += 1
            following = tl.load(sequences + row, row < rows, -1)
        target = tl.load(targets + sequence).to(tl.int64)
        tl.store(states + target * size + tap * CHANNELS + channel, ring, exists & (tap < TAPS - 1))


@triton.jit(do_not_specialize=["rows"])
def recur(
    x, x_stride, convolved, decay_rates, decay_biases, states, out, out_stride,
    sequences, sources, targets, saves, rows, query_scale,
    KEY_HEADS: tl.constexpr, VALUE_HEADS: tl.constexpr, KEY_DIM: tl.constexpr, VALUE_DIM: tl.constexpr,
    IS_TILED: tl.constexpr, HEADS: tl.constexpr, KEYS: tl.constexpr, VALUES: tl.constexpr,
):  # fmt: skip
    """Runs the delta rule. Each program holds VALUES columns of the state matrices of HEADS heads."""
    row = tl.program_id(0).to(tl.int64)
    sequence = tl.load(sequences + row)
    if (sequence >= 0) & (tl.load(sequences + row - 1, row > 0, -1) != sequence):
        head = tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None, None]
        key_dim = tl.arange(0, KEYS)[None, :, None]
        value_dim = tl.program_id(2) * VALUES + tl.arange(0, VALUES)[None, None, :]
        is_head = head < VALUE_HEADS
        is_key, is_value = is_head & (key_dim < KEY_DIM), is_head & (value_dim < VALUE_DIM)
        shared = head % KEY_HEADS if IS_TILED else head * KEY_HEADS // VALUE_HEADS
        key_column, value_column = shared * KEY_DIM + key_dim, head * VALUE_DIM + value_dim
        key_width = KEY_HEADS * KEY_DIM
        channels, size = 2 * key_width + VALUE_HEADS * VALUE_DIM, VALUE_HEADS * KEY_DIM * VALUE_DIM
        cell, is_cell = (head * KEY_DIM + key_dim) * VALUE_DIM + value_dim, is_key & is_value
        rate, bias = tl.load(decay_rates + head, is_head, 0.0), tl.load(decay_biases + head, is_head, 0.0)
        source = tl.load(sources + sequence).to(tl.int64)
        matrix = tl.load(states + source * size + cell, is_cell & (source * size + cell >= 0), 0.0)
        tl.debug_barrier()  # the target may be the source
        following = sequence
        while following == sequence:
            inputs, gates = convolved + row * channels, x + row * x_stride + channels + head
            query = tl.load(inputs + key_column, is_key, 0.0)
            key = tl.load(inputs + key_width + key_column, is_key, 0.0)
            value = tl.load(inputs + 2 * key_width + value_column, is_value, 0.0)
            query *= tl.rsqrt(tl.sum(query * query, 1, keep_dims=True) + 1e-6) * query_scale
            key *= tl.rsqrt(tl.sum(key * key, 1, keep_dims=True) + 1e-6)
            beta = 1 / (1 + tl.exp(-tl.load(gates, is_head, 0.0).to(tl.float32)))
            decay = tl.load(gates + VALUE_HEADS, is_head, 0.0).to(tl.float32) + bias
            matrix *= tl.exp(-rate * (tl.maximum(decay, 0.0) + tl.log(1 + tl.exp(-tl.abs(decay)))))
            matrix += key * (beta * (value - tl.sum(key * matrix, 1, keep_dims=True)))
            tl.store(
                out + row * out_stride + value_column, tl.sum(query * matrix, 1, keep_dims=True), is_value
            )
            save = tl.load(saves + row).to(tl.int64)
            if save >= 0:
                tl.store(states + save * size + cell, matrix, is_cell)
            row += 1
            following = tl.load(sequences + row, row < rows, -1)
        tl.store(states + tl.load(targets + sequence).to(tl.int64) * size + cell, matrix, is_cell)
