#pragma once

#include <immintrin.h>

#include "isa/tables.h"
#include "kernels/instantiate.h"

namespace livepath {
namespace {

struct Avx2 {
  typedef float Floats __attribute__((vector_size(32)));
  typedef uint32_t Words __attribute__((vector_size(32)));
  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 16;
  static constexpr int kTileRows = 6;
  static constexpr int kStreamLead = 2048;
  static constexpr bool kDotsPairs = false;

  static LIVEPATH_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static LIVEPATH_INLINE bool any(Words mask) { return !_mm256_testz_si256((__m256i)mask, (__m256i)mask); }
  static LIVEPATH_INLINE Words load_bytes(const void* from) {
    return (Words)_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from)));
  }
  static LIVEPATH_INLINE void store_bytes(void* to, Words value) {
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value), _mm256_extracti128_si256((__m256i)value, 1));
    _mm_storel_epi64(static_cast<__m128i*>(to), _mm_packs_epi16(shorts, shorts));
  }

  static constexpr int kQuantizedRows = 5;
  static constexpr int kIntegerSums = 10;
  static constexpr int kSignedBias = 0;
  static constexpr int kPermutedBits = 0;
  static constexpr ByteProduct kByteProduct = ByteProduct::kPairs;

  static LIVEPATH_INLINE Floats load_halves(const void* from) { return _mm256_cvtph_ps(read<__m128i>(from)); }
  static LIVEPATH_INLINE Words look_up(const int8_t* table, Words codes) {
    return (Words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read<__m128i>(table)), (__m256i)codes);
  }
  static LIVEPATH_INLINE Words gather(const uint16_t* table, Words at) {
    return (Words)_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), (__m256i)at, 2);
  }
  static LIVEPATH_INLINE Words pairs(Words codes, Words x) { return (Words)_mm256_maddubs_epi16((__m256i)codes, (__m256i)x); }
  static LIVEPATH_INLINE Words add_pairs(Words a, Words b) { return in_turn((Words)_mm256_add_epi16((__m256i)a, (__m256i)b)); }
  static LIVEPATH_INLINE Words widen_pairs(Words sums) { return (Words)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1)); }
  // The weights' signs move to the inputs, which are never -128. So a pair stays below 2 * 128 * 127.
  static LIVEPATH_INLINE Words dot_bytes(Words sums, Words weights, Words x) {
    const __m256i signs = (__m256i)weights;
    return in_turn(sums + widen_pairs(pairs((Words)_mm256_abs_epi8(signs), (Words)_mm256_sign_epi8((__m256i)x, signs))));
  }
  static LIVEPATH_INLINE Words dot_shorts(Words sums, Words a, Words b) {
    return in_turn(sums + (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b));
  }

 private:
  // Left free to reorder integer sums, the compiler makes every product first and spills them.
  static LIVEPATH_INLINE Words in_turn(Words sum) {
    asm volatile("" : "+x"(sum));
    return sum;
  }
};

}  // namespace
}  // namespace livepath
