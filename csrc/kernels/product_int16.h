// The GEMM microkernel for int16 weights, which x86 multiplies at twice the rate of fp32.
//
// A row of activations is scaled to a Euclidean length under 2^15, and a row of weights to one under 2^16.
// By the Cauchy-Schwarz inequality their product then fits an int32, so a whole row is one exact sum.
#pragma once

#include "kernels/int16.h"
#include "kernels/linear.h"

namespace livepath {

template <class Isa>
struct Int16Product {
  using V = Vector<Isa>;
  static constexpr int kTileRows = Isa::kTileRows;
  static constexpr int kChunkBytes = kChunk * sizeof(int16_t) + sizeof(float);  // the first has the row's scale
  static constexpr bool kPacksWholeRows = true;

  static constexpr int passes(int rows) { return 2 / panels_for<Isa>(rows, 2); }

  static LIVEPATH_INLINE void pack_row(const float* x, int count, uint8_t* out, int chunk_stride) {
    const float scale = Int16<Isa>::scale_for(x, count), inverse = 1 / scale;
    write(out + kChunk * sizeof(int16_t), scale);
    for (int first = 0; first < count; first += kChunk, out += chunk_stride) {
      for (int i = 0; i < kChunk; i += V::kLanes) {
        Int16<Isa>::store_codes(out + i * sizeof(int16_t), V::load_upto(x + first + i, count - first - i), inverse);
      }
    }
  }

  template <int Rows>
  static __attribute__((noinline)) void multiply_tile(const void* packed, const void* strip, int chunks, Prefetch whole,
                                                      float* sums) {
    constexpr int kPanels = 2 / passes(Rows), kStride = kChunkBytes / sizeof(int16_t);
    Prefetch ahead = whole.in_steps(chunks * kChunk);
    for (int first = 0; first < 2; first += kPanels) {
      Tile<Int16Pairs<Isa>, Rows, kPanels> tile;
      const uint16_t* x = static_cast<const uint16_t*>(packed);
      const uint16_t* pair = static_cast<const uint16_t*>(strip) + first * kPanel * 2;
      for (int chunk = 0; chunk < chunks; ++chunk, x += Rows * kStride) {
#pragma GCC unroll 2
        for (int i = 0; i < kChunk; i += 2, pair += kStrip * 2) {
          for (int panel = 0; panel < kPanels; ++panel) ahead.next();
          const uint16_t* const panels[] = {pair, pair + kPanel * 2};
          tile.template add_pair<kStride>(x + i, panels, 0);
        }
      }
      tile.store(sums + first * kPanel, kStrip);
    }
    for (int row = 0; row < Rows; ++row) {
      const float scale = read<float>(static_cast<const uint16_t*>(packed) + row * kStride + kChunk);
      for (int i = row * kStrip; i < (row + 1) * kStrip; i += V::kLanes) {
        V::store(sums + i, V::to_floats(V::template load<typename V::Words>(sums + i)) * scale);
      }
    }
  }
};

}  // namespace livepath
