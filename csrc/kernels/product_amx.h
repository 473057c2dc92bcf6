// The GEMM microkernels for Intel's AMX, which multiplies whole tiles of 16 rows in eight tile registers.
//
// `Isa::Amx` supplies the instructions. Its configure(depth) gives the registers these shapes:
//   0 to 3: sums, 16 rows by 16 outputs
//   4, 5:   activations, 16 rows by `depth` bytes
//   6, 7:   weights, `depth` / 4 lines of a panel, which is how they are packed already
// A tile always has 16 rows. Those past the real ones read what follows in memory, and their sums are ignored.
#pragma once

#include "kernels/linear.h"
#include "kernels/quantized.h"

namespace livepath {

constexpr int kAmxRows = 16;

// The sums of up to 32 rows and two panels of outputs, for bf16 operands.
template <class Amx>
class AmxSums {
 public:
  LIVEPATH_INLINE explicit AmxSums(int rows) : is_tall_(rows > kAmxRows) {
    Amx::template zero<0>();
    Amx::template zero<1>();
    if (!is_tall_) return;
    Amx::template zero<2>();
    Amx::template zero<3>();
  }

  // Strides are in bytes.
  LIVEPATH_INLINE void add(const bf16* x, ptrdiff_t row_stride, const void* left, const void* right, ptrdiff_t line_stride) {
    Amx::template load<6>(left, line_stride);
    Amx::template load<4>(x, row_stride);
    Amx::template dot_bf16<0, 4, 6>();
    Amx::template load<7>(right, line_stride);
    Amx::template dot_bf16<1, 4, 7>();
    if (!is_tall_) return;
    Amx::template load<5>(x + kAmxRows * row_stride / sizeof(bf16), row_stride);
    Amx::template dot_bf16<2, 5, 6>();
    Amx::template dot_bf16<3, 5, 7>();
  }

  LIVEPATH_INLINE void store(float* out, int stride) const {
    Amx::template store<0>(out, stride * sizeof(float));
    Amx::template store<1>(out + kPanel, stride * sizeof(float));
    if (!is_tall_) return;
    Amx::template store<2>(out + kAmxRows * stride, stride * sizeof(float));
    Amx::template store<3>(out + kAmxRows * stride + kPanel, stride * sizeof(float));
  }

 private:
  const bool is_tall_;
};

// AMX rounds differently from the vector units, so for batch invariance even a single row must come here.
template <class Isa>
struct AmxBf16Product {
  using V = Vector<Isa>;
  static constexpr int kTileRows = 2 * kAmxRows;
  static constexpr int kChunkBytes = kChunk * sizeof(bf16);
  static constexpr int kAmxDepth = kChunkBytes;

  static constexpr int passes(int) { return 1; }

  static LIVEPATH_INLINE void pack_chunk(const float* x, int count, void* out) {
    for (int i = 0; i < kChunk; i += V::kLanes) V::store_operands(static_cast<bf16*>(out) + i, V::load_upto(x + i, count - i));
  }

  static void multiply_tile(int rows, const void* packed, const uint8_t* strip, int chunks, Prefetch whole, float* out) {
    const int fetches = ceil_div(whole.step, chunks * kLine);
    Prefetch ahead = whole.in_steps(chunks * fetches);
    AmxSums<typename Isa::Amx> sums(rows);
    const bf16* x = static_cast<const bf16*>(packed);
    for (int chunk = 0; chunk < chunks; ++chunk, x += rows * kChunk, strip += kStrip * kChunkBytes) {
      for (int fetch = 0; fetch < fetches; ++fetch) ahead.next();
      sums.add(x, kChunkBytes, strip, strip + kLine, 2 * kLine);
    }
    sums.store(out, kStrip);
  }
};

// Integer sums are exact, so this gives the bits of `QuantizedProduct`, and is used only for many rows.
//
// Each run has its own scale, so its sums must leave the tile. To hide that wait there are three stages, each
// a few chunks behind the last: weights are expanded to signed bytes, multiplied, and their sums scaled.
template <class Isa, Format F>
class AmxQuantizedProduct {
  using V = Vector<Isa>;
  using Amx = typename Isa::Amx;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Chunk = QuantizedChunk<Isa, F>;
  static constexpr Coding kCoding = coding_of(F);
  static constexpr int kRuns = Chunk::kRuns, kGroupChunks = kCoding.group / kChunk, kVectors = kPanel / V::kLanes;
  static constexpr int kLag = 2, kRing = 4;
  static constexpr bool kExpands = kCoding.bits < 8;
  static_assert(Isa::kSignedBias == 0);

 public:
  static constexpr int kTileRows = kAmxRows;
  static constexpr int kChunkBytes = sizeof(Chunk);
  static constexpr int kAmxDepth = kCoding.run;

  static constexpr int passes(int) { return 2; }

  static LIVEPATH_INLINE void pack_chunk(const float* x, int count, void* out) { static_cast<Chunk*>(out)->pack(x, count); }

  static void multiply_tile(int rows, const void* packed, const uint8_t* strip, int chunks, Prefetch whole, float* out) {
    const int fetches = ceil_div(whole.step, 2 * chunks * kLine);
    Prefetch ahead = whole.in_steps(2 * chunks * fetches);
    const auto x_of = [&](int chunk) { return static_cast<const Chunk*>(packed) + ptrdiff_t{chunk} * rows; };
    const auto group_of = [&](int chunk) { return strip + ptrdiff_t{chunk / kGroupChunks} * kCoding.group_bytes(); };
    alignas(64) uint8_t bytes[kRing][kQuads * kLine];
    alignas(64) int32_t dots[kRing][kRuns][kAmxRows][kPanel];
    for (int column = 0; column < kStrip; column += kPanel) {
      Floats sums[kAmxRows][kVectors] = {};
      for (int newest = 0; newest < chunks + 2 * kLag; ++newest) {
        const int middle = newest - kLag, oldest = middle - kLag;
        const bool multiplies = middle >= 0 && middle < chunks;
        if (kExpands && newest < chunks) expand(group_of(newest), newest % kGroupChunks, column, bytes[newest % kRing]);
        if (multiplies) {
          for (int fetch = 0; fetch < fetches; ++fetch) ahead.next();
          multiply(x_of(middle), kExpands ? bytes[middle % kRing] : group_of(middle) + kCoding.panel_at(0, column), middle);
        }
        if (oldest >= 0) scale(x_of(oldest), group_of(oldest), oldest % kGroupChunks, column, dots[oldest % kRing], sums);
        if (multiplies) store(middle, dots[middle % kRing]);
      }
      LIVEPATH_UNROLL
      for (int row = 0; row < kAmxRows; ++row) {
        for (int v = 0; v < kVectors; ++v) V::store(out + row * kStrip + column + v * V::kLanes, sums[row][v]);
      }
    }
  }

 private:
  static LIVEPATH_INLINE void expand(const uint8_t* group, int chunk, int column, uint8_t* out) {
    typedef int8_t Bytes __attribute__((vector_size(sizeof(Words))));
    for (int lane = 0; lane < kPanel; lane += V::kLanes) {
      WeightBytes<Isa, F> weights;
      weights.start(group, chunk, column + lane);
      LIVEPATH_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) V::store(out + quad * kLine + 4 * lane, (Bytes)weights.next(quad) - int8_t{kCoding.offset});
    }
  }

  // Runs take turns at two sets of registers.
  static LIVEPATH_INLINE void multiply(const Chunk* x, const uint8_t* weights, int chunk) {
    if (kRuns == 2 || chunk % 2 == 0) multiply_run<0>(x->codes, weights);
    if (kRuns == 2 || chunk % 2 == 1) multiply_run<1>(x->codes + kChunk - kCoding.run, weights + (kChunk - kCoding.run) * kPanel);
  }

  template <int Turn>
  static LIVEPATH_INLINE void multiply_run(const int8_t* x, const uint8_t* weights) {
    Amx::template zero<Turn>();
    Amx::template load<4 + Turn>(x, sizeof(Chunk));
    Amx::template load<6 + Turn>(weights, kLine);
    Amx::template dot_bytes<Turn, 4 + Turn, 6 + Turn>();
  }

  static LIVEPATH_INLINE void store(int chunk, int32_t (&dots)[kRuns][kAmxRows][kPanel]) {
    if (kRuns == 2 || chunk % 2 == 0) Amx::template store<0>(dots[0], kLine);
    if (kRuns == 2 || chunk % 2 == 1) Amx::template store<1>(dots[kRuns - 1], kLine);
  }

  static LIVEPATH_INLINE void scale(const Chunk* x, const uint8_t* group, int chunk, int column,
                                    const int32_t (&dots)[kRuns][kAmxRows][kPanel], Floats (&sums)[kAmxRows][kVectors]) {
    for (int run = 0; run < kRuns; ++run) {
      for (int v = 0; v < kVectors; ++v) {
        const WeightScales<Isa, F> scales(group, chunk * kRuns + run, column + v * V::kLanes);
        LIVEPATH_UNROLL
        for (int row = 0; row < kAmxRows; ++row) {
          sums[row][v] = scales.add(sums[row][v], V::template load<Words>(dots[run][row] + v * V::kLanes), x[row], run);
        }
      }
    }
  }
};

}  // namespace livepath
