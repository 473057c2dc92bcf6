// The two operands of a quantised GEMM: activations rounded to int8, and packed weights read into registers.
//
// Beyond what `vector.h` lists, `Isa` supplies look_up, which replaces each byte with one of 16, and gather,
// which reads 16 bits or more for each lane. With kPermutedBits, `permute` does that for both halves of a lane.
// One that cannot multiply signed bytes by signed bytes sets kSignedBias, which is added to the weights.
#pragma once

#include "kernels/vector.h"

namespace livepath {

// One chunk of one row of activations.
template <class Isa, Format F>
struct QuantizedChunk {
  using V = Vector<Isa>;
  static constexpr Coding kCoding = coding_of(F);
  static constexpr int kRuns = kChunk / kCoding.run;
  // How much larger than the weights their bytes are.
  static constexpr int kOffset = kCoding.is_signed() ? Isa::kSignedBias : kCoding.offset;

  int8_t codes[kChunk];
  float scale;
  // What each run's sum of codes contributes, through the weights' offset or their minimum.
  union {
    int32_t start;
    float total;
  } runs[kRuns];

  LIVEPATH_INLINE void pack(const float* x, int count) {
    typename V::Floats values[kChunk / V::kLanes];
    scale = V::load_chunk(x, count, values) / 127;
    const float inverse = V::inverse_of(scale);
    for (int run = 0; run < kRuns; ++run) {
      typename V::Words sums{};
      for (int i = run * kCoding.run; i < (run + 1) * kCoding.run; i += V::kLanes) {
        const typename V::Words rounded = V::nearest(values[i / V::kLanes] * inverse);
        Isa::store_bytes(codes + i, rounded);
        sums += rounded;
      }
      if constexpr (kCoding.has_minimum) {
        runs[run].total = scale * static_cast<int32_t>(V::sum_of(sums));
      } else if constexpr (kOffset != 0) {
        runs[run].start = static_cast<int32_t>(V::sum_of(sums) * -kOffset);
      }
    }
    if constexpr (kCoding.codebook.width) {
      int8_t in_order[kChunk];
      __builtin_memcpy(in_order, codes, kChunk);
      LIVEPATH_UNROLL
      for (int i = 0; i < kChunk; ++i) codes[kCoding.codebook.place_of(i)] = in_order[i];
    }
  }
};

// Reads one chunk's weights for a register of outputs, as a byte for each weight.
template <class Isa, Format F>
class WeightBytes {
  using V = Vector<Isa>;
  using Words = typename V::Words;
  static constexpr Coding kCoding = coding_of(F);
  static constexpr Codebook kCodebook = kCoding.codebook;

 public:
  LIVEPATH_INLINE void start(const uint8_t* group, int chunk, int column) {
    panel_ = group + kCoding.panel_at(chunk, column);
    lane_ = column % kPanel;
  }

  // Quads must be read in order, since several share a pair of a codebook's entries.
  LIVEPATH_INLINE Words next(int quad) {
    Words codes;
    if constexpr (kCodebook.width) {
      codes = from_codebook(quad);
    } else {
      codes = from_planes(quad);
    }
    if constexpr (kCoding.has_table()) return Isa::look_up(kBiasedTable.of, codes);
    return kCoding.is_signed() ? codes ^ Isa::kSignedBias * 0x01010101u : codes;
  }

 private:
  static constexpr CodeValues kBiasedTable = [] {
    CodeValues values = kTables[static_cast<int>(kCoding.table)];
    for (int8_t& value : values.of) value ^= Isa::kSignedBias;
    return values;
  }();

  LIVEPATH_INLINE Words line(int at) const { return V::template load<Words>(panel_ + at + 4 * lane_); }
  static LIVEPATH_INLINE Words moved_down(Words bits, int shift) { return shift < 0 ? bits << -shift : bits >> shift; }

  LIVEPATH_INLINE Words from_planes(int quad) const {
    constexpr int kLow = kCoding.low_bits(), kHigh = kCoding.high_bits();
    Words codes = line(line_of(quad, kLow) * kLine);
    if constexpr (kLow < 8) codes = codes >> shift_of(quad, kLow) & mask_of(kLow);
    if constexpr (kHigh > 0) {
      codes |= moved_down(line((kLow + line_of(quad, kHigh)) * kLine), shift_of(quad, kHigh) - kLow) & mask_of(kHigh) << kLow;
    }
    return codes;
  }

  LIVEPATH_INLINE Words from_codebook(int quad) {
    if (quad % kCodebook.pair_quads() == 0) look_up_pair(quad / kCodebook.pair_quads());
    const Words codes = entries_ >> quad % kCodebook.pair_quads() * kCodebook.code_bits() & mask_of(kCodebook.code_bits());
    return codes | ((kCodebook.has_signs ? moved_down(line(kCodebook.signs_at()), quad - 3) : shifts_) & mask_of(1) << 3);
  }

  LIVEPATH_INLINE void look_up_pair(int pair) {
    constexpr uint32_t kBoth = 0x10001, kHalf = (1 << kCodebook.half_of_high_bits()) - 1;
    Words indices = line(pair / 2 * kLine) >> pair % 2 * 8 & 0xff * kBoth;
    if constexpr (kCodebook.high_bits() > 0) {
      const uint8_t* bytes = panel_ + kCodebook.high_at() + lane_;
      const Words even = Isa::load_bytes(bytes);
      const Words odd = kCodebook.high_bytes() == 2 ? Isa::load_bytes(bytes + kPanel) : even >> kCodebook.half_of_high_bits();
      const Words high = ((even & kHalf) | (odd & kHalf) << 16) << (8 - pair * kCodebook.high_bits());
      indices |= high & ((1 << kCodebook.index_bits) - 0x100) * kBoth;
      if constexpr (!kCodebook.has_signs) shifts_ = (high & 0x0800 * kBoth) | (high & 0x0800 * kBoth) >> 8;
    }
    const uint16_t* table = codebook_entries[static_cast<int>(F)];
    if constexpr (kCodebook.index_bits <= Isa::kPermutedBits) {
      entries_ = Isa::template permute<kCodebook.index_bits>(table, indices);
    } else {
      entries_ = (Isa::gather(table, indices & 0xffff) & 0xffff) | Isa::gather(table, indices >> 16) << 16;
    }
  }

  const uint8_t* panel_;
  int lane_;
  Words entries_, shifts_;
};

// One run's scales and minimums for a register of outputs.
template <class Isa, Format F>
class WeightScales {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  static constexpr Coding kCoding = coding_of(F);

 public:
  // `run` counts from the start of the group.
  LIVEPATH_INLINE WeightScales(const uint8_t* group, int run, int column) {
    if constexpr (kCoding.has_halves()) scales_ = Isa::load_halves(group + 2 * column);
    if constexpr (kCoding.has_minimum) minimums_ = Isa::load_halves(group + kLine + 2 * column);
    if constexpr (kCoding.scaling != Scaling::kHalf) apply_factors(group + kCoding.factors_at(run) + column, run);
  }

  // Adds the run's integer sums for one row. Every kernel scales them in this way, and so gets the same bits.
  LIVEPATH_INLINE Floats add(Floats sums, Words dots, const QuantizedChunk<Isa, F>& x, int run_in_chunk) const {
    sums = Isa::fma(V::to_floats(dots), scales_ * x.scale, sums);
    return kCoding.has_minimum ? Isa::fma(minimums_, V::splat(x.runs[run_in_chunk].total), sums) : sums;
  }

 private:
  LIVEPATH_INLINE void apply_factors(const uint8_t* factors, int run) {
    const Words own = Isa::load_bytes(factors);
    if constexpr (kCoding.scaling == Scaling::kBytes) {
      scales_ *= V::to_floats(own);
      if constexpr (kCoding.has_minimum) minimums_ *= V::to_floats(Isa::load_bytes(factors + kStrip));
    } else if constexpr (kCoding.scaling == Scaling::kNibbles) {
      scales_ *= V::to_floats(own & 15);
      minimums_ *= V::to_floats(own >> 4 & 15);
    } else if constexpr (kCoding.scaling == Scaling::kOdd) {
      constexpr float kUnit = kCoding.codebook.unit;
      scales_ *= Isa::fma(V::to_floats(own >> run % 2 * 4 & 15), V::splat(2 * kUnit), V::splat(kUnit));
    } else if constexpr (kCoding.scaling == Scaling::kE8M0) {
      // Half of 2^(e - 127), since the table holds doubled values. The two that would be subnormal become zero.
      const Words exponent = own & 0xff;
      scales_ = (Floats)((exponent == 0 ? exponent : exponent - 1) << 23);
    } else {
      // Also halved. Packing has cleared the sign.
      scales_ = own < 8 ? V::to_floats(own) * 0x1p-10f : (Floats)((own << 20) + (119 << 23));
    }
  }

  Floats scales_{}, minimums_{};
};

}  // namespace livepath
