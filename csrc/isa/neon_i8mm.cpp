#include "isa/neon.h"

namespace livepath {
namespace {

// With the int8 matrix multiply of Armv8.6, which takes two rows and two outputs of eight inputs each.
struct NeonI8mm : Neon {
  static constexpr int kQuantizedRows = 8;
  static constexpr ByteProduct kByteProduct = ByteProduct::kMatrices;

  // `first` and `second` are consecutive quads of four outputs. `low` sums two of those, and `high` the others.
  static LIVEPATH_INLINE void multiply_matrices(Words& low, Words& high, Words first, Words second, const int8_t* x, const int8_t* next_x) {
    const int8x16_t rows = vcombine_s8(vld1_s8(x), vld1_s8(next_x));
    low = (Words)vmmlaq_s32((int32x4_t)low, rows, (int8x16_t)vzip1q_u32(first, second));
    high = (Words)vmmlaq_s32((int32x4_t)high, rows, (int8x16_t)vzip2q_u32(first, second));
  }

  static LIVEPATH_INLINE void split_rows(Words& low, Words& high) {
    const uint64x2_t left = (uint64x2_t)low, right = (uint64x2_t)high;
    low = (Words)vzip1q_u64(left, right);
    high = (Words)vzip2q_u64(left, right);
  }
};

}  // namespace

const IntegerKernels kNeonI8mmIntegers = integer_kernels<NeonI8mm>(QuantizedFormats{});

}  // namespace livepath
