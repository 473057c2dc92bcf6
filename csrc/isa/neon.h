#pragma once

#include <arm_neon.h>

#include "isa/tables.h"
#include "kernels/instantiate.h"

namespace livepath {
namespace {

// With the dot product extension of Armv8.2.
struct Neon {
  typedef float Floats __attribute__((vector_size(16)));
  typedef uint32_t Words __attribute__((vector_size(16)));
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 32;
  static constexpr int kTileRows = 5;
  static constexpr int kStreamLead = 2048;
  static constexpr bool kDotsPairs = false;

  static LIVEPATH_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static LIVEPATH_INLINE bool any(Words mask) { return vmaxvq_u32(mask); }
  static LIVEPATH_INLINE Words load_bytes(const void* from) {
    return (Words)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_u32(read<uint32_t>(from)))));
  }
  static LIVEPATH_INLINE void store_bytes(void* to, Words value) {
    const uint16x4_t shorts = vmovn_u32(value);
    write(to, vget_lane_u32((uint32x2_t)vmovn_u16(vcombine_u16(shorts, shorts)), 0));
  }

  static constexpr int kQuantizedRows = 4;
  static constexpr int kIntegerSums = 16;
  static constexpr int kSignedBias = 0;
  static constexpr int kPermutedBits = 0;
  static constexpr ByteProduct kByteProduct = ByteProduct::kDots;

  static LIVEPATH_INLINE Floats load_halves(const void* from) { return vcvt_f32_f16(read<float16x4_t>(from)); }
  static LIVEPATH_INLINE Words look_up(const int8_t* table, Words codes) {
    return (Words)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)codes);
  }
  static LIVEPATH_INLINE Words gather(const uint16_t* table, Words at) { return Words{table[at[0]], table[at[1]], table[at[2]], table[at[3]]}; }
  static LIVEPATH_INLINE Words dot_bytes(Words sums, Words weights, Words x) {
    return (Words)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)x);
  }
};

}  // namespace
}  // namespace livepath
