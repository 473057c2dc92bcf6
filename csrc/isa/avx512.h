#pragma once

#include <immintrin.h>

#include "kernels/instantiate.h"

namespace livepath {
namespace {

struct Avx512 {
  typedef float Floats __attribute__((vector_size(64)));
  typedef uint32_t Words __attribute__((vector_size(64)));
  static constexpr int kLanes = 16;
  static constexpr int kAccumulators = 24;
  static constexpr int kTileRows = 12;
  static constexpr bool kDotsPairs = false;

  static LIVEPATH_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static LIVEPATH_INLINE bool any(Words mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
};

}  // namespace
}  // namespace livepath
