// The GEMM microkernel for quantised weights: one template for every format and vector instruction set.
//
// Activations are quantised to int8, a chunk at a time. Each run's products are summed exactly as integers,
// and runs are added in order. This gives batch invariance: a row's result never depends on the rows beside
// it.
//
// Beyond what `quantized.h` lists, `Isa` supplies kQuantizedRows, kIntegerSums and kByteProduct.
#pragma once

#include "kernels/linear.h"
#include "kernels/quantized.h"

namespace livepath {

// How an instruction set multiplies bytes. Each has dot_bytes, which adds four products to each lane.
enum class ByteProduct {
  kDots,
  kPairs,     // for small unsigned codes, it is quicker to use pairs, add_pairs and widen_pairs on 16-bit sums
  kMatrices,  // it also has multiply_matrices and split_rows, for two rows of eight inputs at once
};

template <class Isa, Format F>
class QuantizedProduct {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Chunk = QuantizedChunk<Isa, F>;
  static constexpr Coding kCoding = coding_of(F);
  static constexpr int kRunQuads = kQuads / Chunk::kRuns;
  static constexpr int kGroupChunks = kCoding.group / kChunk;
  static constexpr int kStripVectors = kStrip / V::kLanes;

 public:
  static constexpr int kTileRows = Isa::kQuantizedRows;
  static constexpr int kChunkBytes = sizeof(Chunk);
  static constexpr bool kExpandsStrips = kCoding.codebook.width > 0;

  static constexpr int passes(int rows) {
    int count = 1;
    while (count < kStripVectors && rows * kStripVectors > count * Isa::kIntegerSums) count *= 2;
    return count;
  }

  static LIVEPATH_INLINE void pack_chunk(const float* x, int count, void* out) { static_cast<Chunk*>(out)->pack(x, count); }

  // Decodes a strip once for many tiles, as [quad][32 outputs][4 inputs].
  static void expand_strip(const uint8_t* strip, int chunks, uint8_t* out) {
    for (int chunk = 0; chunk < chunks; ++chunk, out += kChunk * kStrip) {
      for (int column = 0; column < kStrip; column += V::kLanes) {
        WeightBytes<Isa, F> weights;
        weights.start(strip + chunk / kGroupChunks * kCoding.group_bytes(), chunk % kGroupChunks, column);
        LIVEPATH_UNROLL
        for (int quad = 0; quad < kQuads; ++quad) V::store(out + 4 * (quad * kStrip + column), weights.next(quad));
      }
    }
  }

  // `rows` is kTileRows, or one fewer.
  static LIVEPATH_INLINE void multiply_expanded(int rows, const void* packed, const uint8_t* strip, const uint8_t* expanded,
                                                int chunks, Prefetch whole, float* out) {
    if (rows == kTileRows) return multiply_tile<kTileRows, true>(packed, strip, chunks, whole, out, expanded);
    multiply_tile<kTileRows - 1, true>(packed, strip, chunks, whole, out, expanded);
  }

  template <int Rows, bool IsExpanded = false>
  static __attribute__((noinline)) void multiply_tile(const void* packed, const uint8_t* strip, int chunks, Prefetch whole,
                                                      float* out, const uint8_t* expanded = nullptr) {
    constexpr int kVectors = kStripVectors / passes(Rows);
    constexpr int kFetches = ceil_div(kCoding.group_bytes(), kLine * kGroupChunks * passes(Rows));
    Prefetch ahead = whole.in_steps(chunks * passes(Rows) * kFetches);
    for (int column = 0; column < kStrip; column += kVectors * V::kLanes) {
      Floats sums[Rows][kVectors] = {};
      const Chunk* x = static_cast<const Chunk*>(packed);
      const Chunk* end = x + ptrdiff_t{chunks} * Rows;
      const uint8_t* bytes = expanded;
      for (const uint8_t* group = strip; x < end; group += kCoding.group_bytes()) {
#pragma GCC unroll 1
        for (int chunk = 0; chunk < kGroupChunks; ++chunk, x += Rows) {
          LIVEPATH_UNROLL
          for (int fetch = 0; fetch < kFetches; ++fetch) ahead.next();
          std::conditional_t<IsExpanded, ExpandedBytes, WeightBytes<Isa, F>> weights[kVectors];
          LIVEPATH_UNROLL
          for (int v = 0; v < kVectors; ++v) weights[v].start(IsExpanded ? bytes : group, chunk, column + v * V::kLanes);
          LIVEPATH_UNROLL
          for (int run = 0; run < Chunk::kRuns; ++run) add_run(x, weights, group, chunk, run, column, sums);
          if constexpr (IsExpanded) bytes += kChunk * kStrip;
        }
      }
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) {
        LIVEPATH_UNROLL
        for (int v = 0; v < kVectors; ++v) V::store(out + row * kStrip + column + v * V::kLanes, sums[row][v]);
      }
    }
  }

 private:
  // Reads a chunk of what `expand_strip` wrote.
  struct ExpandedBytes {
    const uint8_t* first;

    LIVEPATH_INLINE void start(const uint8_t* chunk, int, int column) { first = chunk + 4 * column; }
    LIVEPATH_INLINE Words next(int quad) const { return V::template load<Words>(first + 4 * quad * kStrip); }
  };

  // How many quads' 16-bit pairs can be added without overflow, or 0 to add them as 32 bits.
  static constexpr int paired_quads() {
    if (Isa::kByteProduct != ByteProduct::kPairs || kCoding.is_signed()) return 0;
    return smaller(kRunQuads, 32767 / (2 * 127 * ((1 << kCoding.bits) - 1)));
  }

  static LIVEPATH_INLINE Words start_of(const Chunk& x, int run) {
    return Words{} + static_cast<uint32_t>(Chunk::kOffset ? x.runs[run].start : 0);
  }

  template <int Rows, int Vectors, class Weights>
  static LIVEPATH_INLINE void add_run(const Chunk* x, Weights* weights, const uint8_t* group, int chunk, int run, int column,
                                      Floats (&sums)[Rows][Vectors]) {
    Words dots[Rows][Vectors];
    if constexpr (Isa::kByteProduct == ByteProduct::kMatrices && Rows % 2 == 0) {
      dot_by_matrices(x, weights, run, dots);
    } else {
      dot_by_quads(x, weights, run, dots);
    }
    LIVEPATH_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const WeightScales<Isa, F> scales(group, chunk * Chunk::kRuns + run, column + v * V::kLanes);
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) sums[row][v] = scales.add(sums[row][v], dots[row][v], x[row], run);
    }
  }

  template <int Rows, int Vectors, class Weights>
  static LIVEPATH_INLINE void dot_by_quads(const Chunk* x, Weights* reader, int run, Words (&dots)[Rows][Vectors]) {
    constexpr int kPaired = paired_quads();
    Words pairs[Rows][Vectors];
    LIVEPATH_UNROLL
    for (int step = 0; step < kRunQuads; ++step) {
      const int quad = run * kRunQuads + step;
      Words weights[Vectors];
      LIVEPATH_UNROLL
      for (int v = 0; v < Vectors; ++v) weights[v] = reader[v].next(quad);
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Words inputs = Words{} + read<uint32_t>(x[row].codes + 4 * quad), start = start_of(x[row], run);
        LIVEPATH_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          Words &dot = dots[row][v], &pair = pairs[row][v];
          if constexpr (kPaired == 0) {
            dot = Isa::dot_bytes(step ? dot : start, weights[v], inputs);
          } else {
            pair = step % kPaired ? Isa::add_pairs(pair, Isa::pairs(weights[v], inputs)) : Isa::pairs(weights[v], inputs);
            if ((step + 1) % kPaired == 0) dot = (step >= kPaired ? dot : start) + Isa::widen_pairs(pair);
          }
        }
      }
    }
  }

  // Until `split_rows`, each of two rows' registers holds half of the outputs for both.
  template <int Rows, int Vectors, class Weights>
  static LIVEPATH_INLINE void dot_by_matrices(const Chunk* x, Weights* reader, int run, Words (&dots)[Rows][Vectors]) {
    LIVEPATH_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) dots[row][v] = Words{};
      LIVEPATH_UNROLL
      for (int quad = run * kRunQuads; quad < (run + 1) * kRunQuads; quad += 2) {
        const Words first = reader[v].next(quad), second = reader[v].next(quad + 1);
        LIVEPATH_UNROLL
        for (int row = 0; row < Rows; row += 2) {
          Isa::multiply_matrices(dots[row][v], dots[row + 1][v], first, second, x[row].codes + 4 * quad, x[row + 1].codes + 4 * quad);
        }
      }
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) {
        if (row % 2 == 0) Isa::split_rows(dots[row][v], dots[row + 1][v]);
        dots[row][v] += start_of(x[row], run);
      }
    }
  }
};

}  // namespace livepath
