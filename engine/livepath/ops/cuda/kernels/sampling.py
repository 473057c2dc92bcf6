"""Gumbel-max sampling, with the same noise as the other back ends.

Adding independent Gumbel noise to the scaled logits and taking the argmax samples from their softmax. The
noise is a hash of the row's key and the token, so a row's token does not depend on the rest of the batch.
"""

import triton
import triton.language as tl


@triton.jit
def gumbel_argmax(logits, stride, floors, temperatures, keys, out, vocabulary, TOKENS: tl.constexpr):
    """Samples among the tokens whose logits reach the row's floor. The lowest id wins a tie."""
    row = tl.program_id(0).to(tl.int64)
    floor, temperature = tl.load(floors + row), tl.load(temperatures + row)
    best, winners = tl.full([TOKENS], float("-inf"), tl.float32), tl.full([TOKENS], 0, tl.int32)
    for at in range(0, vocabulary, TOKENS):
        token = at + tl.arange(0, TOKENS)
        score = tl.load(logits + row * stride + token, token < vocabulary, float("-inf"))
        if temperature > 0:
            bits = token.to(tl.uint32)
            for word in tl.static_range(2):
                bits ^= tl.load(keys + 2 * row + word).to(tl.uint32, bitcast=True)
                bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
                bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
                bits ^= bits >> 16
            uniform = ((bits >> 1).to(tl.float32) + 0.5) * (0.5**31)
            # The Gumbel noise is -log(delay). Small delays decide the result, and for those 1 - uniform would
            # round the noise away.
            series = uniform * (1 + uniform * (1 / 2 + uniform * (1 / 3 + uniform / 4)))
            delay = tl.where(uniform < 0.03, series, -tl.log(tl.maximum(1 - uniform, 0.5**32)))
            score = tl.where(score >= floor, score / temperature - tl.log(delay), float("-inf"))
        winners = tl.where(score > best, token, winners)
        best = tl.where(score > best, score, best)
    tl.store(out + row, tl.min(tl.where(best == tl.max(best), winners, vocabulary)))
