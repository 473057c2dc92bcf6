#pragma once

#include "isa/avx512.h"

namespace livepath {
namespace {

struct Avx512Vnni : Avx512 {
  static constexpr int kQuantizedRows = 6;
  static constexpr int kIntegerSums = 12;
  static constexpr int kSignedBias = 128;
  static constexpr int kPermutedBits = 10;
  static constexpr ByteProduct kByteProduct = ByteProduct::kDots;

  static LIVEPATH_INLINE Words look_up(const int8_t* table, Words codes) {
    return (Words)_mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(kEveryLane, read<__m128i>(table)), (__m512i)codes);
  }
  static LIVEPATH_INLINE Words gather(const uint16_t* table, Words at) {
    return (Words)_mm512_mask_i32gather_epi32(_mm512_setzero_si512(), kEveryLane, (__m512i)at, table, 2);
  }
  // A permutation reads a table of 64, and each higher bit chooses between two results. Gathers are slower.
  template <int Bits>
  static LIVEPATH_INLINE Words permute(const uint16_t* table, Words at) {
    if constexpr (Bits == 6) {
      return (Words)_mm512_permutex2var_epi16(read<__m512i>(table), (__m512i)at, read<__m512i>(table + 32));
    } else {
      const __mmask32 is_upper = _mm512_movepi16_mask((__m512i)(at << (16 - Bits)));
      return (Words)_mm512_mask_blend_epi16(is_upper, (__m512i)permute<Bits - 1>(table, at),
                                            (__m512i)permute<Bits - 1>(table + (1 << (Bits - 1)), at));
    }
  }
  static LIVEPATH_INLINE Words dot_bytes(Words sums, Words weights, Words x) {
    return (Words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)x);
  }
  static LIVEPATH_INLINE Words dot_shorts(Words sums, Words a, Words b) {
    return (Words)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
  }
};

}  // namespace
}  // namespace livepath
