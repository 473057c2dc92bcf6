// The register tile of every floating-point GEMM: bf16 layers, attention scores and attention values.
//
// Each lane sums one output over its inputs in order, and the tile's shape decides only which sums are in
// flight together. This gives batch invariance: a row's result never depends on the rows beside it.
#pragma once

#include "kernels/vector.h"

namespace livepath {

// The most panels, up to `limit`, whose weights and sums for `rows` rows leave two registers spare.
template <class Isa>
constexpr int panels_for(int rows, int limit) {
  while (limit > 1 && (rows + 1) * limit * (kPanel / Isa::kLanes) + 2 > Isa::kRegisters) limit /= 2;
  return limit;
}

// Calls `body` with `rows`, which is at most Rows, as a compile-time constant.
template <int Rows, class Body>
LIVEPATH_INLINE void with_row_count(int rows, Body body) {
  if (rows == Rows) return body(std::integral_constant<int, Rows>{});
  if constexpr (Rows > 1) with_row_count<Rows - 1>(rows, body);
}

template <class Isa, int Rows, int Panels>
class Tile {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Operand = typename V::Operand;
  static constexpr int kPerPanel = kPanel / V::kLanes;
  static constexpr int kVectors = Panels * kPerPanel;

 public:
  // Adds one pair of inputs: x[row * RowStride + {0, 1}] times the panels' entries at `offset`.
  template <int RowStride>
  LIVEPATH_INLINE void add_pair(const Operand* x, const bf16* const* panels, ptrdiff_t offset) {
#pragma GCC unroll 2
    for (int half = 0; half < (Isa::kDotsPairs ? 1 : 2); ++half) {
      Words weights[kVectors];
      LIVEPATH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        weights[v] = V::template load<Words>(panels[v / kPerPanel] + offset + v % kPerPanel * V::kLanes * 2);
        if constexpr (!Isa::kDotsPairs) weights[v] = half ? weights[v] & 0xffff0000u : weights[v] << 16;
      }
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) add_to_row(sums_[row], x + row * RowStride + half, weights);
    }
  }

  // Adds one input: x[row * RowStride] times `weights`.
  template <int RowStride>
  LIVEPATH_INLINE void add_one(const float* x, const Floats* weights) {
    LIVEPATH_UNROLL
    for (int row = 0; row < Rows; ++row) {
      LIVEPATH_UNROLL
      for (int v = 0; v < kVectors; ++v) sums_[row][v] = Isa::fma(weights[v], V::splat(x[row * RowStride]), sums_[row][v]);
    }
  }

  LIVEPATH_INLINE void store(float* out, int stride) const {
    LIVEPATH_UNROLL
    for (int row = 0; row < Rows; ++row) {
      LIVEPATH_UNROLL
      for (int v = 0; v < kVectors; ++v) V::store(out + row * stride + v * V::kLanes, sums_[row][v]);
    }
  }

 private:
  static LIVEPATH_INLINE void add_to_row(Floats* sums, const Operand* x, const Words* weights) {
    LIVEPATH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (Isa::kDotsPairs) {
        sums[v] = Isa::dot(weights[v], Words{} + V::template load<uint32_t>(x), sums[v]);
      } else {
        sums[v] = Isa::fma((Floats)weights[v], V::splat(*x), sums[v]);
      }
    }
  }

  Floats sums_[Rows][kVectors] = {};
};

}  // namespace livepath
