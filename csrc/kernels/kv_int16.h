// The 16-bit integer KV cache. x86 processors without a fast bf16 dot product multiply pairs of int16 at
// twice the rate of fp32, and int16 rounds a head more finely than bf16 does.
//
// Blocks have the size and layout of `kv_bf16.h`. Each token's key and value has a scale, 1.5 times a power
// of two, and the two exponents are kept in the lowest two bits of the key's first eight codes.
//
// No int32 sum can overflow, by the Cauchy-Schwarz inequality: queries, keys and a span's softmax weights
// are scaled to a Euclidean length under 2^15, and a span's 256 values of one dimension are each under 2^12.
#pragma once

#include "kernels/int16.h"
#include "kernels/kv_bf16.h"

namespace livepath {

template <class Isa>
class Int16Kv : public Bf16Kv<Int16Pairs<Isa>> {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Ints = typename V::Ints;
  static constexpr float kLargestValue = 4095;
  static constexpr int kExponentPairs = 4;
  static constexpr int kLeastExponent = 127 - 50;  // so that a scale's square does not underflow

 public:
  static LIVEPATH_INLINE void store(const KvCache& cache, uint8_t* block, int slot, const float* key, const float* value, int dim) {
    Ints tops{};  // as integers, which put a NaN above every number
    for (int i = 0; i < dim; i += V::kLanes) {
      const Ints sizes = (Ints)V::load_upto(value + i, dim - i) & 0x7fffffff;
      tops = tops > sizes ? tops : sizes;
    }
    const int32_t top = V::max_of(tops);
    const uint32_t exponents = exponent_for(Int16<Isa>::scale_for(key, dim)) | exponent_for(read<float>(&top) * (1 / kLargestValue)) << 16;
    const float key_inverse = 1 / scales_of(Words{} + exponents)[0], value_inverse = 1 / scales_of(Words{} + (exponents >> 16))[0];
    uint16_t* keys = reinterpret_cast<uint16_t*>(block);
    uint16_t* pair = keys + cache.padded_dim * kBlockTokens + slot / 2 * cache.padded_dim * 2;
    for (int i = 0; i < cache.padded_dim; i += V::kLanes) {
      // A code that carries two bits of the exponents is the nearest integer that ends in them.
      const Words dims = V::lane_numbers() + i;
      const auto carries = dims < 2 * kExponentPairs;
      const Words bits = (exponents >> ((dims & 1) * 16 + (dims & 6))) & 3;
      const Floats exact = V::load_upto(key + i, dim - i) * key_inverse;
      const Words codes = carries ? V::nearest((exact - V::to_floats(bits)) * 0.25f) * 4 + bits : V::nearest(exact);
      uint32_t pairs[V::kLanes / 2];
      V::store(pairs, __builtin_convertvector(codes, typename Half<uint16_t, sizeof(Words)>::Type));
      for (int lane = 0; lane < V::kLanes; lane += 2) write(keys + (i + lane) * kBlockTokens + slot * 2, pairs[lane / 2]);
      const Words own = V::nearest(V::load_upto(value + i, dim - i) * value_inverse);
      V::store(pair + i * 2, slot % 2 ? (V::template load<Words>(pair + i * 2) & 0xffff) | own << 16 : own & 0xffff);
    }
  }

  // The scales of a register of tokens, from `slot` on.
  static LIVEPATH_INLINE void read_scales(const uint8_t* block, int slot, float* of_keys, float* of_values) {
    Words exponents{};
    LIVEPATH_UNROLL
    for (int pair = 0; pair < kExponentPairs; ++pair) {
      exponents |= (V::template load<Words>(block + pair * kLine + slot * sizeof(uint32_t)) & 0x00030003) << 2 * pair;
    }
    V::store(of_keys, scales_of(exponents));
    V::store(of_values, scales_of(exponents >> 16));
  }

 private:
  // The highest exponent gives NaN, which is how a key or value that is not finite reaches the result.
  static LIVEPATH_INLINE Floats scales_of(Words exponents) { return (Floats)(exponents << 23 | 0x400000); }

  // The exponent of the smallest scale that is at least `least`.
  static LIVEPATH_INLINE uint32_t exponent_for(float least) {
    return larger(kLeastExponent, smaller(255, ((read<uint32_t>(&least) & 0x7fffffff) + 0x3fffff) >> 23));
  }
};

// `FloatSoftmax` for a tile whose scores and weighted sums are integers.
template <class Isa>
class Int16Softmax {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Kv = Int16Kv<Isa>;

 public:
  using Operand = uint16_t;

  static LIVEPATH_INLINE float pack_query(const float* query, int dim, int padded_dim, Operand* packed) {
    const float scale = Int16<Isa>::scale_for(query, dim);
    for (int i = 0; i < padded_dim; i += V::kLanes) Int16<Isa>::store_codes(packed + i, V::load_upto(query + i, dim - i), 1 / scale);
    return scale;
  }

  // Each stage goes through all the rows, so that one row's reductions overlap the next row's work.
  LIVEPATH_INLINE void weigh(const Span& span, int rows, SpanRow* parts, float (*scores)[kSpan], Operand (*weights)[kSpan]) {
    const Range all{span.first_block * kBlockTokens, round_up(span.length, V::kLanes)};
    alignas(64) float key_scales[kSpan], value_scales[kSpan];
    for (int i = all.begin; i < all.end; i += V::kLanes) {
      Kv::read_scales(span.blocks[i / kBlockTokens], i % kBlockTokens, key_scales + i, value_scales + i);
    }
    float tops[Isa::kTileRows], inverses[Isa::kTileRows];
    for (int row = 0; row < rows; ++row) tops[row] = to_floats(scores[row], all, parts[row].visible, key_scales);
    for (int row = 0; row < rows; ++row) {
      const Sums sums = exponentiate(scores[row], all, tops[row], parts[row].scale, value_scales);
      parts[row].softmax = {tops[row] * parts[row].scale, sums.mass};
      weight_scales_[row] = __builtin_sqrtf(sums.squares) * (1 / Int16<Isa>::kLongest);
      inverses[row] = 1 / weight_scales_[row];
    }
    for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 4
      for (int i = all.begin; i < all.end; i += V::kLanes) Int16<Isa>::store_codes(weights[row] + i, V::load(scores[row] + i), inverses[row]);
    }
  }

  LIVEPATH_INLINE Floats weighted_sum(int row, const float* mixed) const {
    return V::to_floats(V::template load<Words>(mixed)) * weight_scales_[row];
  }

 private:
  struct Sums {
    float mass, squares;
  };

  // Converts a row's integer scores in place, and returns the top one.
  static LIVEPATH_INLINE float to_floats(float* scores, Range all, Range visible, const float* key_scales) {
    Floats tops = V::splat(-__builtin_inff());
    const auto convert = [&](int i, bool is_masked) {
      Floats score = V::to_floats(V::template load<Words>(scores + i)) * V::load(key_scales + i);
      if (is_masked) score = masked(score, i, visible);
      V::store(scores + i, score);
      return score;
    };
    if (visible.end - visible.begin < kSpan) {
      for (int i = all.begin; i < all.end; i += V::kLanes) tops = V::max(tops, convert(i, true));
    } else {
      for (int i = 0; i < kSpan; i += 2 * V::kLanes) tops = V::max(tops, V::max(convert(i, false), convert(i + V::kLanes, false)));
    }
    return V::max_of(tops);
  }

  // Replaces each score with its weight times its value's scale. Returns the weights' sum, and the results' squares'.
  static LIVEPATH_INLINE Sums exponentiate(float* scores, Range all, float top, float scale, const float* value_scales) {
    const Floats to_base_two = V::splat(scale * 1.44269504f), shifter = V::splat(12583039.0f);
    Floats mass{}, squares{};
#pragma GCC unroll 2
    for (int i = all.begin; i < all.end; i += V::kLanes) {
      // exp(x) is 2^n times a polynomial in what is left of x / ln 2, good to 4e-6. Adding the shifter
      // leaves n + 127 in the low bits.
      const Floats below = V::load(scores + i) - top, shifted = Isa::fma(below, to_base_two, shifter), minus_n = shifter - shifted;
      const Floats r = Isa::fma(below, to_base_two, minus_n);
      Floats series = Isa::fma(V::splat(0.00958285f), r, V::splat(0.05590642f));
      series = Isa::fma(Isa::fma(Isa::fma(series, r, V::splat(0.24024099f)), r, V::splat(0.69312419f)), r, V::splat(1.0f));
      // Negligible weights are exactly zero, even beside a scale that a block's last owner left.
      const auto is_negligible = minus_n > 30.0f;
      const Floats weight = is_negligible ? Floats{} : series * (Floats)((Words)shifted << 23);
      const Floats scaled = is_negligible ? Floats{} : weight * V::load(value_scales + i);
      mass += weight;
      squares = Isa::fma(scaled, scaled, squares);
      V::store(scores + i, scaled);
    }
    return {V::sum_of(mass), V::sum_of(squares)};
  }

  static LIVEPATH_INLINE Floats masked(Floats scores, int first, Range visible) {
    const auto positions = (typename V::Ints)V::lane_numbers() + first;
    return (positions >= visible.begin) & (positions < visible.end) ? scores : V::splat(-__builtin_inff());
  }

  float weight_scales_[Isa::kTileRows];
};

}  // namespace livepath
