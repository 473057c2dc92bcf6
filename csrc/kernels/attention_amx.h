// Attention's two products on AMX, over the bf16 cache of `kv_bf16.h`. Tiles load from its blocks as they are.
#pragma once

#include "kernels/attention.h"
#include "kernels/product_amx.h"

namespace livepath {

template <class Isa>
struct AmxAttentionProducts {
  using Sums = AmxSums<typename Isa::Amx>;
  // A block has 16 tokens, and a head is padded to a multiple of 16 dimensions.
  static constexpr int kAmxDepth = kPanel * sizeof(bf16);
  static constexpr int kLines = kBlockTokens / 2;

  static void score(int rows, const KvCache& cache, const Span& span, const bf16* queries, float* scores) {
    const int key_bytes = cache.block_bytes / 2;
    for (int block = span.first_block / 2 * 2; block * kBlockTokens < span.length; block += 2) {
      const uint8_t *left = span.blocks[block], *right = span.blocks[block + 1];
      Sums sums(rows);
      for (int dim = 0, at = 0; dim < cache.padded_dim; dim += kPanel, at += kLines * kLine) {
        prefetch(left + key_bytes + at);
        prefetch(right + key_bytes + at);
        sums.add(queries + dim, kHeadStride * sizeof(bf16), left + at, right + at, kLine);
      }
      sums.store(scores + block * kBlockTokens, kSpan);
    }
  }

  static void mix(int rows, const KvCache& cache, const Span& span, const bf16* weights, int width, float* mixed) {
    const int pair_bytes = cache.padded_dim * 2 * sizeof(bf16);
    for (int dim = 0; dim < width; dim += kStrip) {
      const int to_right = dim + kPanel < width ? kLine : 0;  // a last, single panel is computed twice
      Sums sums(rows);
      for (int block = span.first_block; block * kBlockTokens < span.length; ++block) {
        const uint8_t* values = span.blocks[block] + cache.block_bytes / 2 + dim * 2 * sizeof(bf16);
        const bf16* x = weights + block * kBlockTokens;
        const uint8_t* later_keys = span.blocks[kSpanBlocks + block] + dim * kBlockTokens * sizeof(bf16);
        prefetch(later_keys);
        prefetch(later_keys + to_right * kLines);
        const int pairs = ceil_div(span.length - block * kBlockTokens, 2);
        if (pairs >= kLines) {
          sums.add(x, kSpan * sizeof(bf16), values, values + to_right, pair_bytes);
          continue;
        }
        // The rest of the block is from its last owner, and a NaN there would survive a weight of zero.
        alignas(64) uint8_t written[2][kLines][kLine] = {};
        for (int pair = 0; pair < pairs; ++pair) {
          __builtin_memcpy(written[0][pair], values + pair * pair_bytes, kLine);
          __builtin_memcpy(written[1][pair], values + pair * pair_bytes + to_right, kLine);
        }
        sums.add(x, kSpan * sizeof(bf16), written[0], written[1], kLine);
      }
      sums.store(mixed + dim, kHeadStride);
    }
  }

 private:
  static LIVEPATH_INLINE void prefetch(const uint8_t* tile) {
    for (int line = 0; line < kLines; ++line) __builtin_prefetch(tile + line * kLine, 0, 2);
  }
};

}  // namespace livepath
