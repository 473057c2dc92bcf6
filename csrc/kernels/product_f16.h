// The GEMM microkernel for float16 weights, which are converted exactly as they are read.
#pragma once

#include "kernels/linear.h"

namespace livepath {

template <class Isa>
struct F16Product {
  using V = Vector<Isa>;
  static constexpr int kTileRows = Isa::kTileRows;
  static constexpr int kChunkBytes = kChunk * sizeof(float);

  static constexpr int passes(int rows) { return 2 / panels_for<Isa>(rows, 2); }

  static LIVEPATH_INLINE void pack_chunk(const float* x, int count, void* out) {
    for (int i = 0; i < kChunk; i += V::kLanes) V::store(static_cast<float*>(out) + i, V::load_upto(x + i, count - i));
  }

  template <int Rows>
  static __attribute__((noinline)) void multiply_tile(const void* packed, const void* strip, int chunks, Prefetch whole,
                                                      float* sums) {
    constexpr int kPanels = 2 / passes(Rows), kVectors = kPanels * kPanel / V::kLanes;
    Prefetch ahead = whole.in_steps(chunks * kChunk);
    for (int first = 0; first < 2; first += kPanels) {
      Tile<Isa, Rows, kPanels> tile;
      const float* x = static_cast<const float*>(packed);
      const uint8_t* line = static_cast<const uint8_t*>(strip) + first * kPanel * 2;
      for (int chunk = 0; chunk < chunks; ++chunk, x += Rows * kChunk) {
#pragma GCC unroll 2
        for (int pair = 0; pair < kChunk; pair += 2) {
          for (int panel = 0; panel < kPanels; ++panel) ahead.next();
          LIVEPATH_UNROLL
          for (int i = 0; i < 2; ++i, line += kStrip * 2) {
            typename V::Floats weights[kVectors];
            LIVEPATH_UNROLL
            for (int v = 0; v < kVectors; ++v) weights[v] = Isa::load_halves(line + v * V::kLanes * 2);
            tile.template add_one<kChunk>(x + pair + i, weights);
          }
        }
      }
      tile.store(sums + first * kPanel, kStrip);
    }
  }
};

}  // namespace livepath
