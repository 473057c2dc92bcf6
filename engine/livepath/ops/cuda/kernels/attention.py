"""Flash attention over the paged cache, which is `[blocks * PAGE, kv_heads * head_dim]`.

A program walks the keys a tile at a time with an online softmax, so the scores are never stored. When there
are few queries, the positions are also split between programs and `merge` combines their results, as in flash
decoding.
"""

import triton
import triton.language as tl

from livepath.ops.cache import BLOCK_TOKENS

PAGE = tl.constexpr(BLOCK_TOKENS)


@triton.jit(do_not_specialize=["rows"])
def store(
    keys, key_stride, values, value_stride, key_cache, value_cache,
    positions, sequences, tables, table_stride, rows,
    WIDTH: tl.constexpr, HAS_VALUES: tl.constexpr, TOKENS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    sequence = tl.load(sequences + token, token < rows, -1).to(tl.int64)
    position = tl.load(positions + token, sequence >= 0, 0)
    block = tl.load(tables + sequence * table_stride + position // PAGE, sequence >= 0, 0)
    offset = (block.to(tl.int64) * PAGE + position % PAGE) * WIDTH + column
    live = (sequence >= 0) & (column < WIDTH)
    tl.store(key_cache + offset, tl.load(keys + token * key_stride + column, live), live)
    if HAS_VALUES:
        tl.store(value_cache + offset, tl.load(values + token * value_stride + column, live), live)


@triton.jit(do_not_specialize=["rows", "window"])
def attend(
    queries, query_stride, key_cache, value_cache, out, out_stride, log_totals,
    positions, window_ends, sequences, tables, table_stride, rows, window, scale, sinks,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, KEY_DIM: tl.constexpr, VALUE_DIM: tl.constexpr,
    IS_LATENT: tl.constexpr, IS_SPLIT: tl.constexpr, SHORTEST_SPLIT: tl.constexpr, DOT: tl.constexpr,
    TOKENS: tl.constexpr, HEADS: tl.constexpr, SPAN: tl.constexpr, DIMS: tl.constexpr, EXTRA: tl.constexpr,
    HAS_SINKS: tl.constexpr,
):  # fmt: skip
    """A program takes HEADS heads that share keys, for up to TOKENS neighbours of one sequence.

    Of the programs for those tokens only the first works. When IS_SPLIT, each takes a share of the positions
    and `out` is `[rows, heads, splits, VALUE_DIM]`, for `merge`. A key is DIMS dimensions and then EXTRA.
    """
    first, split, splits = tl.program_id(0), tl.program_id(2), tl.num_programs(2)
    sequence = tl.load(sequences + first)
    if (first % TOKENS == 0) | (tl.load(sequences + tl.maximum(first - 1, 0)) != sequence):
        lane, dim = tl.arange(0, TOKENS * HEADS), tl.arange(0, DIMS)[None, :]
        kv_head = tl.program_id(1) % KV_HEADS
        member = tl.program_id(1) // KV_HEADS * HEADS + lane % HEADS
        head, token = kv_head * GROUP + member, (first - first % TOKENS + lane // HEADS).to(tl.int64)
        owner = tl.load(sequences + token, token < rows, -2)
        mine = (owner == sequence) & (member < GROUP)
        live = mine & (owner >= 0)
        latest = tl.load(positions + token, live, -1)
        earliest = tl.maximum(tl.load(window_ends + token, live, 0) + 1 - window, 0)
        start, end = tl.min(tl.where(live, earliest, 1 << 30)), tl.max(latest) + 1
        if IS_SPLIT:
            share = tl.maximum((end - start + splits * SPAN - 1) // (splits * SPAN) * SPAN, SHORTEST_SPLIT)
            start += split * share
            end = tl.minimum(end, start + share)

        query_rows = (queries + token * query_stride + head * KEY_DIM)[:, None]
        query = tl.load(query_rows + dim, live[:, None] & (dim < VALUE_DIM), 0.0).to(DOT)
        if IS_LATENT:
            extra = VALUE_DIM + tl.arange(0, EXTRA)[None, :]
            query_extra = tl.load(query_rows + extra, live[:, None] & (extra < KEY_DIM), 0.0).to(DOT)
        table = tables + sequence.to(tl.int64) * table_stride
        top = tl.full([TOKENS * HEADS], -1e30, tl.float32)
        total = tl.full([TOKENS * HEADS], 0, tl.float32)
        if HAS_SINKS:  # only the first split counts them
            top = tl.where(split == 0, tl.load(sinks + head, live, -1e30), top)
            total = tl.where(top > -1e30, 1.0, total)
        accumulator = tl.full([TOKENS * HEADS, DIMS], 0, tl.float32)
        for at in range(start, end, SPAN):
            position = at + tl.arange(0, SPAN)
            block = tl.load(table + position // PAGE, position < end, 0).to(tl.int64)
            offset = (((block * PAGE + position % PAGE) * KV_HEADS + kv_head) * KEY_DIM)[:, None]
            exists = (position < end)[:, None]
            key = tl.load(key_cache + offset + dim, exists & (dim < VALUE_DIM), 0.0).to(DOT)
            scores = tl.dot(query, tl.trans(key), input_precision="ieee")
            if IS_LATENT:
                key_extra = tl.load(key_cache + offset + extra, exists & (extra < KEY_DIM), 0.0).to(DOT)
                scores = tl.dot(query_extra, tl.trans(key_extra), scores, input_precision="ieee")
                value = key
            else:
                value = tl.load(value_cache + offset + dim, exists & (dim < VALUE_DIM), 0.0).to(DOT)
            seen = (earliest[:, None] <= position[None, :]) & (position[None, :] <= latest[:, None])
            scores = tl.where(seen, scores * scale, float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights, rescale = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
            accumulator = tl.dot(
                weights.to(DOT), value, accumulator * rescale[:, None], input_precision="ieee"
            )
            top, total = new_top, total * rescale + tl.sum(weights, 1)

        total = tl.where(total == 0, 1.0, total)  # padding, or a split with no visible keys
        if IS_SPLIT:
            part = (token * KV_HEADS * GROUP + head) * splits + split
            tl.store(log_totals + part, top + tl.log(total), mine)
            out_rows = out + part * VALUE_DIM
        else:
            out_rows = out + token * out_stride + head * VALUE_DIM
        tl.store(out_rows[:, None] + dim, accumulator / total[:, None], mine[:, None] & (dim < VALUE_DIM))


@triton.jit
def merge(
    parts, log_totals, out, out_stride, VALUE_DIM: tl.constexpr, SPLITS: tl.constexpr, DIMS: tl.constexpr
):
    token, head, dim = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, DIMS)
    part = (token * tl.num_programs(1) + head) * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(log_totals + part)
    weights = tl.exp(logs - tl.max(logs))
    values = tl.load(parts + part[:, None] * VALUE_DIM + dim[None, :], dim[None, :] < VALUE_DIM, 0.0)
    accumulator = tl.sum(values * weights[:, None], 0) / tl.sum(weights)
    tl.store(out + token * out_stride + head * VALUE_DIM + dim, accumulator, dim < VALUE_DIM)
