// Arithmetic on one register, written once over the compiler's vector types.
//
// `Isa` supplies: Floats and Words (float and uint32 vectors), kLanes, kRegisters, kTileRows,
// kStreamLead (how many bytes ahead to fetch weights), fma, any, load_halves, which widens a float16
// for each lane, and load_bytes and store_bytes, which widen and narrow a signed byte for each lane.
// One with a bf16 dot product sets kDotsPairs and supplies narrow, and either dot or Amx.
#pragma once

#include <type_traits>

#include "kernels/kernel_set.h"

namespace livepath {

template <class Lane, size_t Bytes>
struct Half {
  typedef Lane Type __attribute__((vector_size(Bytes / 2)));
};

template <class Isa, class = void>
constexpr bool kHasAmx = false;
template <class Isa>
constexpr bool kHasAmx<Isa, std::void_t<typename Isa::Amx>> = true;

template <class Isa>
struct Vector {
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;
  using Ints = decltype(Floats{} > Floats{});
  // Activations are rounded to bf16 only where the hardware multiplies it faster than fp32.
  using Operand = std::conditional_t<Isa::kDotsPairs, bf16, float>;
  static constexpr int kLanes = Isa::kLanes;

  static LIVEPATH_INLINE Floats splat(float value) { return value - Floats{}; }

  static LIVEPATH_INLINE Words lane_numbers() {
    static constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return read<Words>(kNumbers);
  }

  template <class T = Floats>
  static LIVEPATH_INLINE T load(const void* from) {
    return read<T>(from);
  }

  template <class T>
  static LIVEPATH_INLINE void store(void* to, T value) {
    write(to, value);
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

  // Combines the lanes by halves.
  template <class Lanes, class Combine>
  static LIVEPATH_INLINE auto fold(Lanes value, Combine combine) {
    using Lane = std::decay_t<decltype(value[0])>;
    if constexpr (sizeof value == 4 * sizeof(Lane)) {
      value = combine(value, Lanes{value[2], value[3], value[0], value[1]});
      return Lane{combine(value, Lanes{value[1], value[0], value[3], value[2]})[0]};
    } else {
      typename Half<Lane, sizeof value>::Type halves[2];
      write(halves, value);
      return fold(combine(halves[0], halves[1]), combine);
    }
  }

  template <class Lanes>
  static LIVEPATH_INLINE auto sum_of(Lanes value) {
    return fold(value, [](auto a, auto b) { return a + b; });
  }

  template <class Lanes>
  static LIVEPATH_INLINE auto max_of(Lanes value) {
    return fold(value, [](auto a, auto b) { return a > b ? a : b; });
  }

  static LIVEPATH_INLINE Floats to_floats(Words integers) { return __builtin_convertvector((Ints)integers, Floats); }

  // Each lane's nearest integer, ties to even: adding 1.5 * 2^23 leaves it in the low bits.
  static LIVEPATH_INLINE Words nearest(Floats value) { return (Words)(value + 12582912.0f) - 0x4b400000; }

  // Reads a chunk, with zeros after the first `count`. Returns its largest magnitude, or any NaN.
  static LIVEPATH_INLINE float load_chunk(const float* from, int count, Floats* values) {
    Ints tops{};
    LIVEPATH_UNROLL
    for (int i = 0; i < kChunk; i += kLanes) {
      values[i / kLanes] = load_upto(from + i, count - i);
      const Ints magnitudes = (Ints)values[i / kLanes] & 0x7fffffff;
      tops = tops > magnitudes ? tops : magnitudes;
    }
    const int32_t top = max_of(tops);
    return read<float>(&top);
  }

  // Zero for a scale so small that its inverse could overflow.
  static LIVEPATH_INLINE float inverse_of(float scale) { return scale > 1e-37f ? 1 / scale : 0; }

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

  static LIVEPATH_INLINE Floats times_sigmoid(Floats value, Floats x) {
    const Floats decay = exp(x > 0.0f ? -x : x);
    return (x > 0.0f ? value : value * decay) / (decay + 1.0f);
  }

  static LIVEPATH_INLINE Floats silu(Floats x) { return times_sigmoid(x, x); }

  // The normal distribution's tail is Abramowitz and Stegun's 26.2.17, good to 1e-7.
  static LIVEPATH_INLINE Floats exact_gelu(Floats x) {
    const Floats size = max(x, -x), t = 1.0f / Isa::fma(size, splat(0.2316419f), splat(1.0f));
    Floats series = Isa::fma(t, splat(1.330274429f), splat(-1.821255978f));
    series = Isa::fma(t, series, splat(1.781477937f));
    series = Isa::fma(t, series, splat(-0.356563782f));
    series = Isa::fma(t, series, splat(0.319381530f));
    return max(x, Floats{}) - size * (exp(x * x * -0.5f) * series * (t * 0.3989422804f));
  }

  // The tanh approximation, since (1 + tanh(y)) / 2 is sigmoid(2y).
  static LIVEPATH_INLINE Floats gelu(Floats x) {
    return times_sigmoid(x, x * Isa::fma(x * x, splat(0.0713548163f), splat(1.5957691216f)));
  }
};

}  // namespace livepath
