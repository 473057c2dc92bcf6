// The cache of latent attention, where a token's value is the start of its key. A block holds that one
// vector as bf16, [token pair][dim][2], padded to whole panels.
#pragma once

#include "kernels/kv_bf16.h"

namespace livepath {

template <class Isa>
class LatentKv {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  static_assert(!Isa::kDotsPairs, "a word holds two tokens, whose scores are separate sums");

 public:
  static constexpr int kStride = kMaxLatentDim, kBandQueries = 38;

  static LIVEPATH_INLINE void store(const KvCache& cache, uint8_t* block, int slot, const float* key, const float*, int dim) {
    Bf16Kv<Isa>::store_values(cache, reinterpret_cast<bf16*>(block), slot, key, dim);
  }

  // The layout suits `mix`, so here the lanes are dimensions. A latent is so long that summing them costs little.
  template <int Rows, int Panels>
  static LIVEPATH_INLINE void score(const KvCache& cache, const uint8_t* const* blocks, const float* queries, float* scores) {
    for (int token = 0; token < Panels * kBlockTokens; token += 2) {
      const bf16* pair = reinterpret_cast<const bf16*>(blocks[token / kBlockTokens]) + token % kBlockTokens * cache.padded_dim;
      Floats even[Rows] = {}, odd[Rows] = {};
      for (int i = 0; i < cache.padded_dim; i += V::kLanes) {
        __builtin_prefetch(pair + (cache.padded_dim + i) * 2);
        const Words both = V::template load<Words>(pair + i * 2);
        LIVEPATH_UNROLL
        for (int row = 0; row < Rows; ++row) {
          const Floats query = V::load(queries + row * kStride + i);
          even[row] = Isa::fma((Floats)(both << 16), query, even[row]);
          odd[row] = Isa::fma((Floats)(both & 0xffff0000u), query, odd[row]);
        }
      }
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) {
        scores[row * kSpan + token] = V::sum_of(even[row]);
        scores[row * kSpan + token + 1] = V::sum_of(odd[row]);
      }
    }
  }

  template <int Rows, int Panels>
  static LIVEPATH_INLINE void mix(const KvCache& cache, const uint8_t* block, const uint8_t*, int tokens, int dim,
                                  const float* weights, Tile<Isa, Rows, Panels>& tile) {
    const bf16* panels[Panels];
    for (int panel = 0; panel < Panels; ++panel) panels[panel] = reinterpret_cast<const bf16*>(block) + (dim + panel * kPanel) * 2;
    for (int token = 0; token < tokens; token += 2) {
      const ptrdiff_t offset = token * cache.padded_dim;
      for (int panel = 0; panel < Panels; ++panel) __builtin_prefetch(panels[panel] + offset + Panels * kPanel * 2);
      tile.template add_pair<kSpan>(weights + token, panels, offset);
    }
  }
};

}  // namespace livepath
