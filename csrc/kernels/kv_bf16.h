// The bf16 KV cache. A block holds a panel of keys, [dim pair][token][2], and then its values as
// [token pair][dim][2]. The head size is padded to whole panels.
#pragma once

#include "kernels/attention.h"

namespace livepath {

template <class Isa>
class Bf16Kv {
  using V = Vector<Isa>;
  using Words = typename V::Words;
  using Operand = typename V::Operand;

 public:
  static constexpr int kStride = kHeadStride, kBandQueries = 96;

  static LIVEPATH_INLINE void store(const KvCache& cache, uint8_t* block, int slot, const float* key_in,
                                    const float* value_in, int dim) {
    bf16* keys = reinterpret_cast<bf16*>(block);
    for (int i = 0; i < cache.padded_dim; i += V::kLanes) {
      const Words key = V::round_to_bf16(V::load_upto(key_in + i, dim - i));
      for (int lane = 0; lane < V::kLanes; lane += 2) {
        write(keys + (i + lane) * kBlockTokens + slot * 2, uint32_t{key[lane] | key[lane + 1] << 16});
      }
    }
    store_values(cache, keys + cache.padded_dim * kBlockTokens, slot, value_in, dim);
  }

  static LIVEPATH_INLINE void store_values(const KvCache& cache, bf16* values, int slot, const float* value_in, int dim) {
    bf16* pair = values + slot / 2 * cache.padded_dim * 2;
    for (int i = 0; i < cache.padded_dim; i += V::kLanes) {
      // An even token clears its partner: a NaN left by the block's last owner would survive a
      // weight of zero.
      const Words value = V::round_to_bf16(V::load_upto(value_in + i, dim - i));
      V::store(pair + i * 2, slot % 2 ? (V::template load<Words>(pair + i * 2) & 0xffff) | value << 16 : value);
    }
  }

  template <int Rows, int Panels>
  static LIVEPATH_INLINE void score(const KvCache& cache, const uint8_t* const* blocks, const Operand* queries, float* scores) {
    Tile<Isa, Rows, Panels> tile;
    const bf16* keys[Panels];
    for (int panel = 0; panel < Panels; ++panel) keys[panel] = reinterpret_cast<const bf16*>(blocks[panel]);
    for (int i = 0; i < cache.padded_dim; i += 2) {
      for (int panel = 0; panel < Panels; ++panel) __builtin_prefetch(keys[panel] + (cache.padded_dim + i) * kPanel, 0, 2);
      tile.template add_pair<kStride>(queries + i, keys, i * kPanel);
    }
    tile.store(scores, kSpan);
  }

  template <int Rows, int Panels>
  static LIVEPATH_INLINE void mix(const KvCache& cache, const uint8_t* block, const uint8_t* later_block, int tokens, int dim,
                                  const Operand* weights, Tile<Isa, Rows, Panels>& tile) {
    const bf16* values = reinterpret_cast<const bf16*>(block) + cache.padded_dim * kBlockTokens + dim * 2;
    const bf16* later_keys = reinterpret_cast<const bf16*>(later_block) + dim * 2;
    const bf16* panels[Panels];
    for (int panel = 0; panel < Panels; ++panel) panels[panel] = values + panel * kPanel * 2;
    for (int token = 0; token < tokens; token += 2) {
      const ptrdiff_t offset = token * cache.padded_dim;
      for (int panel = 0; panel < Panels; ++panel) __builtin_prefetch(later_keys + offset + panel * kPanel * 2, 0, 2);
      tile.template add_pair<kSpan>(weights + token, panels, offset);
    }
  }
};

}  // namespace livepath
