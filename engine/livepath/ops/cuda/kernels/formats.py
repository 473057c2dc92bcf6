"""GGUF's types whose values are a scale times a code. `codebooks` has those that look their values up.

Each function is given the address of a row, and gives float32 values `16 * group + lane` of it.
"""

import triton
import triton.language as tl


@triton.jit
def half(address):
    return tl.load(address.to(tl.pointer_type(tl.float16))).to(tl.float32)


@triton.jit
def bits(address, shift, COUNT: tl.constexpr):
    return (tl.load(address).to(tl.int32) >> shift) & ((1 << COUNT) - 1)


@triton.jit
def _signed(address):
    return tl.load(address).to(tl.int8, bitcast=True).to(tl.float32)


@triton.jit
def q8_0(row, group, lane, table):
    block = row + group // 2 * 34
    return half(block) * _signed(block + 2 + group % 2 * 16 + lane)


@triton.jit
def q4_0(row, group, lane, table):
    block = row + group // 2 * 18
    return half(block) * (bits(block + 2 + lane, group % 2 * 4, 4) - 8)


@triton.jit
def q4_1(row, group, lane, table):
    block = row + group // 2 * 20
    return half(block) * bits(block + 4 + lane, group % 2 * 4, 4) + half(block + 2)


@triton.jit
def _five_bits(codes, group, lane):
    high = bits(codes + group % 2 * 2 + lane // 8, lane % 8, 1)
    return bits(codes + 4 + lane, group % 2 * 4, 4) + 16 * high


@triton.jit
def q5_0(row, group, lane, table):
    block = row + group // 2 * 22
    return half(block) * (_five_bits(block + 2, group, lane) - 16)


@triton.jit
def q5_1(row, group, lane, table):
    block = row + group // 2 * 24
    return half(block) * _five_bits(block + 4, group, lane) + half(block + 2)


@triton.jit
def _two_bits(codes, part, lane):
    return bits(codes + part // 8 * 32 + part % 2 * 16 + lane, part % 8 // 2 * 2, 2)


@triton.jit
def q2_k(row, group, lane, table):
    block, part = row + group // 16 * 84, group % 16
    scale, least = half(block + 80) * bits(block + part, 0, 4), half(block + 82) * bits(block + part, 4, 4)
    return scale * _two_bits(block + 16, part, lane) - least


@triton.jit
def q3_k(row, group, lane, table):
    block, part = row + group // 16 * 110, group % 16
    factor = bits(block + 96 + part % 8, part // 8 * 4, 4) + 16 * bits(
        block + 104 + part % 4, part // 4 * 2, 2
    )
    code = _two_bits(block + 32, part, lane) + 4 * bits(block + part % 2 * 16 + lane, part // 2, 1)
    return half(block + 108) * (factor - 32) * (code - 4)


@triton.jit
def _scaled_k(block, part, code):
    """Twelve bytes hold a scale and a minimum of six bits for each 32 values."""
    factors, is_whole = block + 4 + part // 2 % 4, part < 8
    scale, least, rest = bits(factors, 0, 8), bits(factors + 4, 0, 8), bits(factors + 8, 0, 8)
    scale = tl.where(is_whole, scale & 63, (rest & 15) + (scale >> 6) * 16)
    least = tl.where(is_whole, least & 63, (rest >> 4) + (least >> 6) * 16)
    return half(block) * scale * code - half(block + 2) * least


@triton.jit
def q4_k(row, group, lane, table):
    block, part = row + group // 16 * 144, group % 16
    return _scaled_k(
        block, part, bits(block + 16 + part // 4 * 32 + part % 2 * 16 + lane, part // 2 % 2 * 4, 4)
    )


@triton.jit
def q5_k(row, group, lane, table):
    block, part = row + group // 16 * 176, group % 16
    codes = block + 16 + part % 2 * 16 + lane
    low = bits(codes + 32 + part // 4 * 32, part // 2 % 2 * 4, 4)
    return _scaled_k(block, part, low + 16 * bits(codes, part // 2, 1))


@triton.jit
def q6_k(row, group, lane, table):
    block, part = row + group // 16 * 210, group % 16
    low = bits(block + part // 8 * 64 + part % 4 * 16 + lane, part % 8 // 4 * 4, 4)
    return (
        half(block + 208) * _signed(block + 192 + part) * (low + 16 * _two_bits(block + 128, part, lane) - 32)
    )


@triton.jit
def tq1_0(row, group, lane, table):
    """A byte is a fraction in base three. Its digits are 32 values apart, then 16, and at the end 4."""
    block, part = row + group // 16 * 54, group % 16
    byte = tl.where(part < 10, part % 2 * 16 + lane, tl.where(part < 15, 32 + lane, 48 + lane % 4))
    digit = tl.where(part < 10, part // 2, tl.where(part < 15, part - 10, lane // 4))
    power = tl.where(digit == 4, 81, (1 + digit % 2 * 2) * (1 + digit // 2 * 8))
    return half(block + 52) * (bits(block + byte, 0, 8) * power % 256 * 3 // 256 - 1)


@triton.jit
def tq2_0(row, group, lane, table):
    block = row + group // 16 * 66
    return half(block + 64) * (_two_bits(block, group % 16, lane) - 1)
