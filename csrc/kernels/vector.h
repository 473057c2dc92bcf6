// Arithmetic on one register, written once over the compiler's vector types.
//
// `Isa` supplies: Floats and Words (float and uint32 vectors), kLanes, kAccumulators, kTileRows,
// fma and any. One with a bf16 dot product sets kDotsPairs and supplies dot and narrow.
#pragma once

#include <type_traits>

#include "kernels/kernel_set.h"

namespace livepath {

template <class Isa>
struct Vector {
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  // Activations are rounded to bf16 only where the hardware multiplies it faster than fp32.
  using Operand = std::conditional_t<Isa::kDotsPairs, bf16, float>;
  static constexpr int kLanes = Isa::kLanes;

  static LIVEPATH_INLINE Floats splat(float value) { return value - Floats{}; }

  template <class T = Floats>
  static LIVEPATH_INLINE T load(const void* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
  }

  template <class T>
  static LIVEPATH_INLINE void store(void* to, T value) {
    __builtin_memcpy(to, &value, sizeof value);
  }

  // Reads the first `count` floats, or a whole register if there are more. Other lanes get `fill`.
  static LIVEPATH_INLINE Floats load_upto(const float* from, int count, float fill = 0.0f) {
    if (__builtin_expect(count >= kLanes, 1)) return load(from);
    float lanes[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? from[lane] : fill;
    return load(lanes);
  }

  static LIVEPATH_INLINE void store_upto(float* to, int count, Floats value) {
    if (__builtin_expect(count >= kLanes, 1)) return store(to, value);
    float lanes[kLanes];
    store(lanes, value);
    for (int lane = 0; lane < count; ++lane) to[lane] = lanes[lane];
  }

  static LIVEPATH_INLINE void store_operands(Operand* to, Floats value) {
    if constexpr (Isa::kDotsPairs) {
      store(to, Isa::narrow(value));
    } else {
      store(to, value);
    }
  }

  // Each lane's nearest bf16, ties to even, in its low half.
  static LIVEPATH_INLINE Words round_to_bf16(Floats value) {
    const Words bits = (Words)value;
    const Words rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return value == value ? rounded : Words{} + 0x7fc0;
  }

  static LIVEPATH_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

  template <class Combine>
  static LIVEPATH_INLINE float fold(Floats value, Combine combine) {
    float lanes[kLanes];
    store(lanes, value);
#pragma GCC unroll 4
    for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
      for (int lane = 0; lane < half; ++lane) lanes[lane] = combine(lanes[lane], lanes[lane + half]);
    }
    return lanes[0];
  }

  static LIVEPATH_INLINE float sum_of(Floats value) {
    return fold(value, [](float a, float b) { return a + b; });
  }

  static LIVEPATH_INLINE float max_of(Floats value) {
    return fold(value, [](float a, float b) { return a > b ? a : b; });
  }

  // exp(x) for x <= 0, to about 2 ulp. It is exactly 1 at 0, 0 below -87, and keeps a NaN.
  static LIVEPATH_INLINE Floats exp(Floats x) {
    // Adding 1.5 * 2^23 leaves the nearest integer to x / ln 2 in the low bits.
    const Floats shifter = splat(12582912.0f);
    const Floats shifted = Isa::fma(x, splat(1.44269504f), shifter);
    const Floats n = shifted - shifter;
    const Floats r = Isa::fma(n, splat(2.12194440e-4f), Isa::fma(n, splat(-0.693359375f), x));
    Floats series = Isa::fma(splat(1.0f / 720), r, splat(1.0f / 120));
    series = Isa::fma(series, r, splat(1.0f / 24));
    series = Isa::fma(series, r, splat(1.0f / 6));
    series = Isa::fma(series, r, splat(0.5f));
    series = Isa::fma(series, r, splat(1.0f));
    series = Isa::fma(series, r, splat(1.0f));
    const Floats power = (Floats)(((Words)shifted + 127) << 23);
    return x < -87.0f ? Floats{} : series * power;
  }

  static LIVEPATH_INLINE Floats silu(Floats x) {
    const Floats decay = exp(x > 0.0f ? -x : x);
    return (x > 0.0f ? x : x * decay) / (decay + 1.0f);
  }
};

}  // namespace livepath
