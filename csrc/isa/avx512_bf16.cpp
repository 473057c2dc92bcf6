#include "isa/avx512.h"

namespace livepath {
namespace {

struct Avx512Bf16 : Avx512 {
  static constexpr bool kDotsPairs = true;

  static LIVEPATH_INLINE Floats dot(Words a, Words b, Floats sums) {
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
  }
  static LIVEPATH_INLINE __m256i narrow(Floats value) { return (__m256i)_mm512_cvtneps_pbh(value); }
};

}  // namespace

const FloatKernels kAvx512Bf16Floats = float_kernels<Avx512Bf16, Avx512>();

}  // namespace livepath
