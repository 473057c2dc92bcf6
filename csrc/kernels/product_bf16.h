// The GEMM microkernel for bf16 weights: a tile of activations times a strip of weights.
#pragma once

#include "kernels/linear.h"

namespace livepath {

template <class Isa>
struct Bf16Product {
  using V = Vector<Isa>;
  using Operand = typename V::Operand;
  static constexpr int kTileRows = Isa::kTileRows;
  static constexpr int kChunkBytes = kChunk * sizeof(Operand);

  static constexpr int passes(int rows) { return 2 / panels_for<Isa>(rows, 2); }

  static LIVEPATH_INLINE void pack_chunk(const float* x, int count, void* out) {
    for (int i = 0; i < kChunk; i += V::kLanes) V::store_operands(static_cast<Operand*>(out) + i, V::load_upto(x + i, count - i));
  }

  template <int Rows>
  static __attribute__((noinline)) void multiply_tile(const void* packed, const void* strip, int chunks, Prefetch whole,
                                                      float* sums) {
    constexpr int kPanels = 2 / passes(Rows);
    Prefetch ahead = whole.in_steps(chunks * kChunk);
    for (int first = 0; first < 2; first += kPanels) {
      Tile<Isa, Rows, kPanels> tile;
      const Operand* x = static_cast<const Operand*>(packed);
      const bf16* pair = static_cast<const bf16*>(strip) + first * kPanel * 2;
      for (int chunk = 0; chunk < chunks; ++chunk, x += Rows * kChunk) {
#pragma GCC unroll 2
        for (int i = 0; i < kChunk; i += 2, pair += kStrip * 2) {
          for (int panel = 0; panel < kPanels; ++panel) ahead.next();
          const bf16* const panels[] = {pair, pair + kPanel * 2};
          tile.template add_pair<kChunk>(x + i, panels, 0);
        }
      }
      tile.store(sums + first * kPanel, kStrip);
    }
  }
};

}  // namespace livepath
