#include "isa/avx2.h"

namespace livepath {
namespace {

// VNNI on 256-bit registers, as in Intel's client processors since Alder Lake.
struct AvxVnni : Avx2 {
  static constexpr int kSignedBias = 128;
  static constexpr ByteProduct kByteProduct = ByteProduct::kDots;

  static LIVEPATH_INLINE Words dot_bytes(Words sums, Words weights, Words x) {
    return (Words)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights, (__m256i)x);
  }
  static LIVEPATH_INLINE Words dot_shorts(Words sums, Words a, Words b) {
    return (Words)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
  }
};

}  // namespace

const IntegerKernels kAvxVnniIntegers = integer_kernels<AvxVnni>(QuantizedFormats{}, int16_kernels<AvxVnni>());

}  // namespace livepath
