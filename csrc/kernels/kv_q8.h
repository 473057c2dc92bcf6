// The 8-bit KV cache. Each chunk of a token's key or value is bytes times a bf16 scale. A block holds
// keys as [dim][token] and values as [token][dim], then the scales of each as [chunk][token]. The
// head size is padded to whole chunks.
#pragma once

#include "kernels/attention.h"

namespace livepath {

template <class Isa>
class Q8Kv {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  static constexpr int kPerPanel = kPanel / V::kLanes;
  static_assert(!Isa::kDotsPairs, "a byte times its scale is not a bf16");

 public:
  static constexpr int kStride = kHeadStride, kBandQueries = 96;

  static LIVEPATH_INLINE void store(const KvCache& cache, uint8_t* block, int slot, const float* key, const float* value,
                                    int dim) {
    for (int first = 0; first < cache.padded_dim; first += kChunk) {
      uint8_t codes[kChunk];
      write(block + scales_at(cache, false, first) + slot * sizeof(bf16), quantize(key + first, dim - first, codes));
      for (int i = 0; i < kChunk; ++i) block[(first + i) * kBlockTokens + slot] = codes[i];
      write(block + scales_at(cache, true, first) + slot * sizeof(bf16),
            quantize(value + first, dim - first, block + (kBlockTokens + slot) * cache.padded_dim + first));
    }
  }

  template <int Rows, int Panels>
  static LIVEPATH_INLINE void score(const KvCache& cache, const uint8_t* const* blocks, const float* queries, float* scores) {
    Tile<Isa, Rows, Panels> tile;
    for (int panel = 0; panel < Panels; ++panel) {
      fetch(blocks[panel], kBlockTokens * cache.padded_dim, scales_at(cache, false, 0));
    }
    for (int first = 0; first < cache.padded_dim; first += kChunk) {
      float scales[Panels * kPanel];
      for (int i = 0; i < Panels * kPanel; ++i) scales[i] = scale_of(blocks[i / kPanel] + scales_at(cache, false, first), i % kPanel);
      for (int i = first; i < first + kChunk; ++i) {
        Floats keys[Panels * kPerPanel];
        LIVEPATH_UNROLL
        for (int v = 0; v < Panels * kPerPanel; ++v) {
          const Words codes = Isa::load_bytes(blocks[v / kPerPanel] + i * kBlockTokens + v % kPerPanel * V::kLanes);
          keys[v] = V::to_floats(codes) * V::load(scales + v * V::kLanes);
        }
        tile.template add_one<kStride>(queries + i, keys);
      }
    }
    tile.store(scores, kSpan);
  }

  template <int Rows, int Panels>
  static LIVEPATH_INLINE void mix(const KvCache& cache, const uint8_t* block, const uint8_t* later_block, int tokens, int dim,
                                  const float* weights, Tile<Isa, Rows, Panels>& tile) {
    fetch(later_block, dim * kBlockTokens, (dim + Panels * kPanel) * kBlockTokens);
    fetch(later_block, scales_at(cache, false, dim), scales_at(cache, false, dim) + 1);
    fetch(later_block, scales_at(cache, true, dim), scales_at(cache, true, dim) + 1);
    for (int token = 0; token < tokens; ++token) {
      const uint8_t* codes = block + (kBlockTokens + token) * cache.padded_dim + dim;
      Floats values[Panels * kPerPanel];
      LIVEPATH_UNROLL
      for (int v = 0; v < Panels * kPerPanel; ++v) {
        const float scale = scale_of(block + scales_at(cache, true, dim + v * V::kLanes / kChunk * kChunk), token);
        values[v] = V::to_floats(Isa::load_bytes(codes + v * V::kLanes)) * scale;
      }
      tile.template add_one<kSpan>(weights + token, values);
    }
  }

 private:
  static LIVEPATH_INLINE int scales_at(const KvCache& cache, bool of_values, int dim) {
    const int chunk = (of_values * cache.padded_dim + dim) / kChunk;
    return 2 * kBlockTokens * cache.padded_dim + chunk * kBlockTokens * sizeof(bf16);
  }

  static LIVEPATH_INLINE float scale_of(const uint8_t* scales, int token) {
    const uint32_t bits = uint32_t{read<bf16>(scales + token * sizeof(bf16))} << 16;
    return read<float>(&bits);
  }

  static LIVEPATH_INLINE void fetch(const uint8_t* block, int begin, int end) {
    for (int at = begin; at < end; at += kLine) __builtin_prefetch(block + at, 0, 2);
  }

  static LIVEPATH_INLINE bf16 quantize(const float* x, int count, uint8_t* codes) {
    Floats values[kChunk / V::kLanes];
    // Rounding the scale moves the largest code by less than a half, so it stays within a byte.
    const bf16 scale = V::round_to_bf16(V::splat(V::load_chunk(x, count, values) / 127))[0];
    const float inverse = V::inverse_of(scale_of(reinterpret_cast<const uint8_t*>(&scale), 0));
    for (int i = 0; i < kChunk; i += V::kLanes) Isa::store_bytes(codes + i, V::nearest(values[i / V::kLanes] * inverse));
    return scale;
  }
};

}  // namespace livepath
