#include <immintrin.h>

#include "kernels/instantiate.h"

namespace livepath {
namespace {

struct Avx2 {
  typedef float Floats __attribute__((vector_size(32)));
  typedef uint32_t Words __attribute__((vector_size(32)));
  static constexpr int kLanes = 8;
  static constexpr int kAccumulators = 12;
  static constexpr int kTileRows = 6;
  static constexpr bool kDotsPairs = false;

  static LIVEPATH_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static LIVEPATH_INLINE bool any(Words mask) { return !_mm256_testz_si256((__m256i)mask, (__m256i)mask); }
};

}  // namespace

const KernelSet& avx2_kernels() {
  static constexpr KernelSet kernels = instantiate<Avx2>();
  return kernels;
}

}  // namespace livepath
