// A LoRA update: out += scale * B (A x), where A and B are thin float16 matrices.
//
// The GEMM kernels would pad a rank of 8 to 32, and so read four times the memory. Here A and then B are
// each one stream: A as [rank / 4][input / 16][4][16], and B as [output / 64][rank][64].
#pragma once

#include "kernels/tile.h"

namespace livepath {

template <class Isa>
class LowRank {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  static constexpr int kRows = Isa::kRegisters / 8;
  static constexpr int kVectors = 4;

 public:
  static void add(const LowRankUpdate& update, float scale, const float* const* x, float* const* out, int rows) {
    for (int first = 0; first < rows; first += kRows) {
      with_row_count<kRows>(smaller(kRows, rows - first), [&](auto count) {
        constexpr int kCount = decltype(count)::value;
        float hidden[kCount][kMaxRank];
        shrink<kCount>(update, scale * update.scale, x + first, hidden);
        expand<kCount>(update, hidden, out + first);
      });
    }
  }

 private:
  template <int Rows>
  static LIVEPATH_INLINE void shrink(const LowRankUpdate& update, float scale, const float* const* x, float (*hidden)[kMaxRank]) {
    const uint16_t* a = update.weights;
    for (int rank = 0; rank < update.rank; rank += kRankStep) {
      Floats sums[Rows][kRankStep] = {};
      for (int input = 0; input < update.inputs; input += kPanel, a += kRankStep * kPanel) {
        fetch_ahead(a);
        LIVEPATH_UNROLL
        for (int lane = 0; lane < kPanel; lane += V::kLanes) {
          Floats weights[kRankStep];
          LIVEPATH_UNROLL
          for (int i = 0; i < kRankStep; ++i) weights[i] = Isa::load_halves(a + i * kPanel + lane);
          LIVEPATH_UNROLL
          for (int row = 0; row < Rows; ++row) {
            const Floats own = V::load_upto(x[row] + input + lane, update.inputs - input - lane);
            LIVEPATH_UNROLL
            for (int i = 0; i < kRankStep; ++i) sums[row][i] = Isa::fma(weights[i], own, sums[row][i]);
          }
        }
      }
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) {
        LIVEPATH_UNROLL
        for (int i = 0; i < kRankStep; ++i) hidden[row][rank + i] = V::sum_of(sums[row][i]) * scale;
      }
    }
  }

  template <int Rows>
  static LIVEPATH_INLINE void expand(const LowRankUpdate& update, const float (*hidden)[kMaxRank], float* const* out) {
    const uint16_t* all = update.weights + ptrdiff_t{update.rank} * round_up(update.inputs, kPanel);
    for (int first = 0; first < update.outputs; first += kVectors * V::kLanes) {
      const uint16_t* b = all + ptrdiff_t{first} / kOutputStep * kOutputStep * update.rank + first % kOutputStep;
      Floats sums[Rows][kVectors] = {};
      for (int rank = 0; rank < update.rank; ++rank, b += kOutputStep) {
        fetch_ahead(b);
        Floats weights[kVectors];
        LIVEPATH_UNROLL
        for (int v = 0; v < kVectors; ++v) weights[v] = Isa::load_halves(b + v * V::kLanes);
        LIVEPATH_UNROLL
        for (int row = 0; row < Rows; ++row) {
          LIVEPATH_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[row][v] = Isa::fma(weights[v], V::splat(hidden[row][rank]), sums[row][v]);
        }
      }
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) {
        LIVEPATH_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int output = first + v * V::kLanes, left = update.outputs - output;
          float* own = out[row] + update.first_output + output;
          V::store_upto(own, left, V::load_upto(own, left) + sums[row][v]);
        }
      }
    }
  }

  // Each step of either loop reads two lines.
  static LIVEPATH_INLINE void fetch_ahead(const uint16_t* weights) {
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(weights) + Isa::kStreamLead;
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    __builtin_prefetch(reinterpret_cast<const void*>(ahead + kLine), 0, 2);
  }
};

}  // namespace livepath
