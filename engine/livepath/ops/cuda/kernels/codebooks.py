"""Dequantises the GGUF types whose codes index a table, which the `gguf` package supplies. See `formats`."""

import triton
import triton.language as tl

from livepath.ops.cuda.kernels.formats import bits, half


@triton.jit
def _word(address):
    return tl.load(address.to(tl.pointer_type(tl.uint16))).to(tl.int32)


@triton.jit
def iq4_nl(row, group, lane, table):
    block = row + group // 2 * 18
    return half(block) * tl.load(table + bits(block + 2 + lane, group % 2 * 4, 4))


@triton.jit
def iq4_xs(row, group, lane, table):
    block, pair = row + group // 16 * 136, group % 16 // 2
    factor = bits(block + 4 + pair // 2, pair % 2 * 4, 4) + 16 * bits(block + 2 + pair // 4, pair % 4 * 2, 2)
    return half(block) * (factor - 32) * tl.load(table + bits(block + 8 + pair * 16 + lane, group % 2 * 4, 4))


@triton.jit
def mxfp4(row, group, lane, table):
    block = row + group // 2 * 17
    exponent = bits(block, 0, 8)
    scale = tl.where(exponent < 2, 0x200000 * (exponent + 1), (exponent - 1) << 23).to(
        tl.float32, bitcast=True
    )
    return scale * tl.load(table + bits(block + 1 + lane, group % 2 * 4, 4))


@triton.jit
def nvfp4(row, group, lane, table):
    block, part = row + group // 4 * 36, group % 4
    byte = bits(block + part, 0, 8)
    exponent, fraction = byte // 8 % 16, byte % 8
    scale = tl.where(exponent == 0, 2 * fraction, (8 + fraction) << exponent) * (0.5**11)
    value = tl.load(table + bits(block + 4 + part * 8 + lane % 8, lane // 8 * 4, 4))
    return tl.where(byte == 0x7F, 0.0, scale) * value


@triton.jit
def _sign(seven, lane):
    """Seven bits are the signs of eight values, of which an even number are negative."""
    parity = seven ^ (seven >> 4)
    parity ^= parity >> 2
    parity ^= parity >> 1
    return 1 - 2 * (((seven + parity % 2 * 128) >> (lane % 8)) & 1)


@triton.jit
def _signed_factor(address, group, lane):
    """Four bytes hold the signs of 32 values, and then their factor."""
    low, high = _word(address), _word(address + 2)
    fourteen = tl.where(group % 2 == 0, low, (low >> 14) + high * 4)
    return (0.5 + (high >> 12)) * _sign((fourteen >> (lane // 8 * 7)) & 127, lane)


@triton.jit
def iq2_xxs(row, group, lane, table):
    block = row + group // 16 * 66
    codes = block + 2 + group % 16 // 2 * 8
    value = tl.load(table + bits(codes + group % 2 * 2 + lane // 8, 0, 8) * 8 + lane % 8)
    return half(block) * 0.25 * _signed_factor(codes + 4, group, lane) * value


@triton.jit
def iq3_xxs(row, group, lane, table):
    block, part = row + group // 16 * 98, group % 16
    value = tl.load(table + bits(block + 2 + part * 4 + lane // 4, 0, 8) * 4 + lane % 4)
    return half(block) * 0.5 * _signed_factor(block + 66 + part // 2 * 4, group, lane) * value


@triton.jit
def iq2_xs(row, group, lane, table):
    block, part = row + group // 16 * 74, group % 16
    code = _word(block + 2 + part * 4 + lane // 8 * 2)
    scale = half(block) * 0.25 * (0.5 + bits(block + 66 + part // 2, part % 2 * 4, 4))
    return scale * _sign(code >> 9, lane) * tl.load(table + code % 512 * 8 + lane % 8)


@triton.jit
def iq2_s(row, group, lane, table):
    block, part = row + group // 16 * 82, group % 16
    eight = part * 2 + lane // 8
    code = bits(block + 2 + eight, 0, 8) + 256 * bits(block + 66 + eight // 4, eight % 4 * 2, 2)
    scale = half(block) * 0.25 * (0.5 + bits(block + 74 + part // 2, part % 2 * 4, 4))
    return scale * (1 - 2 * bits(block + 34 + eight, lane % 8, 1)) * tl.load(table + code * 8 + lane % 8)


@triton.jit
def iq3_s(row, group, lane, table):
    block, part = row + group // 16 * 110, group % 16
    four = part * 4 + lane // 4
    code = bits(block + 2 + four, 0, 8) + 256 * bits(block + 66 + four // 8, four % 8, 1)
    scale = half(block) * (1 + 2 * bits(block + 106 + part // 4, part // 2 % 2 * 4, 4))
    return scale * (1 - 2 * bits(block + 74 + four // 2, lane % 8, 1)) * tl.load(table + code * 4 + lane % 4)


@triton.jit
def iq1_s(row, group, lane, table):
    block, part = row + group // 16 * 50, group % 16
    eight, shared = part * 2 + lane // 8, _word(block + 34 + part // 2 * 2)
    code = bits(block + 2 + eight, 0, 8) + 256 * ((shared >> (eight % 4 * 3)) & 7)
    value = tl.load(table + code * 8 + lane % 8) + (0.125 - 0.25 * (shared >> 15))
    return half(block) * (1 + 2 * ((shared >> 12) & 7)) * value


@triton.jit
def iq1_m(row, group, lane, table):
    """The block's scale is in pieces, at the top of its four words of factors."""
    block, part = row + group // 16 * 56, group % 16
    scale_bits = bits(block + 49, 4, 4) + 16 * bits(block + 51, 4, 4) + 256 * bits(block + 53, 4, 4)
    scale = (
        (scale_bits + 4096 * bits(block + 55, 4, 4)).to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)
    )
    factor = (_word(block + 48 + part // 4 * 2) >> (part % 4 * 3)) & 7
    high = bits(block + 32 + part, lane // 8 * 4, 4)
    code = bits(block + part * 2 + lane // 8, 0, 8) + 256 * (high % 8)
    return scale * (1 + 2 * factor) * (tl.load(table + code * 8 + lane % 8) + (0.125 - 0.25 * (high // 8)))
