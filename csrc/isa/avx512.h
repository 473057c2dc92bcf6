#pragma once

#include <immintrin.h>

#include "isa/tables.h"
#include "kernels/instantiate.h"

namespace livepath {
namespace {

struct Avx512 {
  typedef float Floats __attribute__((vector_size(64)));
  typedef uint32_t Words __attribute__((vector_size(64)));
  static constexpr int kLanes = 16;
  static constexpr int kRegisters = 32;
  static constexpr int kTileRows = 12;
  static constexpr int kStreamLead = 4096;
  static constexpr bool kDotsPairs = false;
  // The unmasked intrinsics make GCC 12 warn of an uninitialised value in its own header.
  static constexpr __mmask16 kEveryLane = 0xffff;

  static LIVEPATH_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static LIVEPATH_INLINE bool any(Words mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
  static LIVEPATH_INLINE Floats load_halves(const void* from) { return _mm512_maskz_cvtph_ps(kEveryLane, read<__m256i>(from)); }
  static LIVEPATH_INLINE Words load_bytes(const void* from) {
    return (Words)_mm512_maskz_cvtepi8_epi32(kEveryLane, read<__m128i>(from));
  }
  static LIVEPATH_INLINE void store_bytes(void* to, Words value) { write(to, _mm512_maskz_cvtepi32_epi8(kEveryLane, (__m512i)value)); }
};

}  // namespace
}  // namespace livepath
