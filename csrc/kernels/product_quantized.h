// The GEMM microkernel for quantised weights: one template for every format and instruction set.
//
// Activations are quantised to int8, a chunk at a time. Each run's products are summed exactly as integers,
// and runs are added in order. This gives batch invariance: a row's result never depends on the rows beside
// it.
//
// Beyond what `vector.h` lists, `Isa` supplies kQuantizedRows, kIntegerSums, look_up,
// and dot_bytes, which adds four products to each lane. One that cannot multiply signed bytes by
// signed bytes sets kSignedBias, which is added to them. One whose products are 16-bit pairs at
// first sets kSumsPairs, and supplies pairs, add_pairs and widen_pairs for small unsigned codes.
#pragma once

#include "kernels/linear.h"

namespace livepath {

template <class Isa, Format F>
class QuantizedProduct {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Ints = typename V::Ints;
  static constexpr Coding kCoding = coding_of(F);
  static constexpr int kRuns = kChunk / kCoding.run;
  static constexpr int kRunQuads = kQuads / kRuns;
  static constexpr int kOffset = kCoding.is_signed() ? Isa::kSignedBias : kCoding.offset;
  static constexpr int kStripVectors = kStrip / V::kLanes;

  struct Chunk {
    int8_t codes[kChunk];
    float scale;
    // What each run's sum of codes contributes, through the weights' offset or their minimum.
    union {
      int32_t start;
      float total;
    } runs[kRuns];
  };

 public:
  static constexpr int kTileRows = Isa::kQuantizedRows;
  static constexpr int kChunkBytes = sizeof(Chunk);

  static constexpr int passes(int rows) {
    int count = 1;
    while (count < kStripVectors && rows * kStripVectors > count * Isa::kIntegerSums) count *= 2;
    return count;
  }

  static LIVEPATH_INLINE void pack_chunk(const float* x, int count, void* out) {
    Chunk& chunk = *static_cast<Chunk*>(out);
    Floats values[kChunk / V::kLanes];
    chunk.scale = V::load_chunk(x, count, values) / 127;
    const float inverse = V::inverse_of(chunk.scale);
    for (int run = 0; run < kRuns; ++run) {
      Words sums{};
      for (int i = run * kCoding.run; i < (run + 1) * kCoding.run; i += V::kLanes) {
        const Words codes = V::nearest(values[i / V::kLanes] * inverse);
        Isa::store_bytes(chunk.codes + i, codes);
        sums += codes;
      }
      if constexpr (kCoding.has_minimum) {
        chunk.runs[run].total = chunk.scale * static_cast<int32_t>(V::sum_of(sums));
      } else if constexpr (kOffset != 0) {
        chunk.runs[run].start = static_cast<int32_t>(V::sum_of(sums) * -kOffset);
      }
    }
  }

  template <int Rows>
  static __attribute__((noinline)) void multiply_tile(const void* packed, const uint8_t* strip, int chunks, Prefetch whole,
                                                      float* out) {
    constexpr int kVectors = kStripVectors / passes(Rows), kGroupChunks = kCoding.group / kChunk;
    constexpr int kFetches = ceil_div(kCoding.group_bytes(), kLine * kGroupChunks * passes(Rows));
    Prefetch ahead = whole.in_steps(chunks * passes(Rows) * kFetches);
    for (int column = 0; column < kStrip; column += kVectors * V::kLanes) {
      Floats sums[Rows][kVectors] = {};
      const Chunk* x = static_cast<const Chunk*>(packed);
      const Chunk* end = x + ptrdiff_t{chunks} * Rows;
      for (const uint8_t* group = strip; x < end; group += kCoding.group_bytes()) {
#pragma GCC unroll 1
        for (int chunk = 0; chunk < kGroupChunks; ++chunk, x += Rows) {
          const uint8_t* lines = group + kCoding.chunk_at(chunk) + place_of(column);
          LIVEPATH_UNROLL
          for (int fetch = 0; fetch < kFetches; ++fetch) ahead.next();
          LIVEPATH_UNROLL
          for (int run = 0; run < kRuns; ++run) {
            Words dots[Rows][kVectors];
            dot_run(x, lines, run, dots);
            add_run(x, group, chunk * kRuns + run, column, dots, sums);
          }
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
  // How many quads' 16-bit pairs can be added without overflow, or 0 to add them as 32 bits.
  static constexpr int paired_quads() {
    if (!Isa::kSumsPairs || kCoding.is_signed()) return 0;
    return smaller(kRunQuads, 32767 / (2 * 127 * ((1 << kCoding.bits) - 1)));
  }

  static constexpr int place_of(int column) { return column / kPanel * kCoding.bits * kLine + column % kPanel * 4; }

  static LIVEPATH_INLINE Words codes_of(const uint8_t* lines, int quad) {
    constexpr int kLow = kCoding.low_bits(), kHigh = kCoding.high_bits();
    Words codes = V::template load<Words>(lines + line_of(quad, kLow) * kLine);
    if constexpr (kLow < 8) codes = codes >> shift_of(quad, kLow) & mask_of(kLow);
    if constexpr (kHigh > 0) {
      const Words high = V::template load<Words>(lines + (kLow + line_of(quad, kHigh)) * kLine);
      const int shift = shift_of(quad, kHigh) - kLow;
      codes |= (shift < 0 ? high << -shift : high >> shift) & mask_of(kHigh) << kLow;
    }
    if constexpr (kCoding.has_table) codes = Isa::look_up(kCodeTable, codes);
    return kCoding.is_signed() ? codes ^ Isa::kSignedBias * 0x01010101u : codes;
  }

  template <int Rows, int Vectors>
  static LIVEPATH_INLINE void dot_run(const Chunk* x, const uint8_t* lines, int run, Words (&dots)[Rows][Vectors]) {
    constexpr int kPaired = paired_quads();
    Words pairs[Rows][Vectors];
    LIVEPATH_UNROLL
    for (int step = 0; step < kRunQuads; ++step) {
      const int quad = run * kRunQuads + step;
      Words weights[Vectors];
      LIVEPATH_UNROLL
      for (int v = 0; v < Vectors; ++v) weights[v] = codes_of(lines + place_of(v * V::kLanes), quad);
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Words inputs = Words{} + read<uint32_t>(x[row].codes + 4 * quad);
        const Words start = Words{} + static_cast<uint32_t>(kOffset ? x[row].runs[run].start : 0);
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

  template <int Rows, int Vectors>
  static LIVEPATH_INLINE void add_run(const Chunk* x, const uint8_t* group, int run, int column,
                                      const Words (&dots)[Rows][Vectors], Floats (&sums)[Rows][Vectors]) {
    LIVEPATH_UNROLL
    for (int v = 0; v < Vectors; ++v, column += V::kLanes) {
      Floats scales = Isa::load_halves(group + 2 * column), minimums{};
      if constexpr (kCoding.has_minimum) minimums = Isa::load_halves(group + kLine + 2 * column);
      if constexpr (kCoding.has_factors()) {
        const uint8_t* factors = group + kCoding.factors_at(run) + column;
        const Words own = Isa::load_bytes(factors);
        scales *= V::to_floats(kCoding.has_nibble_factors() ? own & 15 : own);
        if constexpr (kCoding.has_minimum) {
          minimums *= V::to_floats(kCoding.has_nibble_factors() ? own >> 4 & 15 : Isa::load_bytes(factors + kStrip));
        }
      }
      LIVEPATH_UNROLL
      for (int row = 0; row < Rows; ++row) {
        sums[row][v] = Isa::fma(V::to_floats(dots[row][v]), scales * x[row].scale, sums[row][v]);
        if constexpr (kCoding.has_minimum) {
          sums[row][v] = Isa::fma(minimums, V::splat(x[row].runs[run % kRuns].total), sums[row][v]);
        }
      }
    }
  }
};

}  // namespace livepath
