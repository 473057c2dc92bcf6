// What the kernels that multiply pairs of int16 share. `Isa` supplies dot_shorts.
#pragma once

#include "kernels/vector.h"

namespace livepath {

// Lets `Tile` multiply pairs of int16. Its sums are then int32.
template <class Isa>
struct Int16Pairs : Isa {
  using Words = typename Isa::Words;
  using Floats = Words;
  static constexpr bool kDotsPairs = true;

  static LIVEPATH_INLINE Words dot(Words a, Words b, Words sums) { return Isa::dot_shorts(sums, a, b); }
};

template <class Isa>
struct Int16 {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  static constexpr float kLongest = 32600;  // a vector of codes may have this length, with room for rounding

  // What a vector is divided by, to give it that length. It is not finite if any of the values is not.
  static LIVEPATH_INLINE float scale_for(const float* x, int count) {
    Floats squares[2] = {};
    for (int i = 0; i < count; i += 2 * V::kLanes) {
      for (int half = 0; half < 2; ++half) {
        const Floats value = V::load_upto(x + i + half * V::kLanes, count - i - half * V::kLanes);
        squares[half] = Isa::fma(value, value, squares[half]);
      }
    }
    return (__builtin_sqrtf(V::sum_of(squares[0] + squares[1])) + 1e-15f) * (1 / kLongest);
  }

  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  static LIVEPATH_INLINE void store_codes(void* to, Floats x, float inverse) {
    using Shorts = typename Half<uint16_t, sizeof(Floats)>::Type;
    V::store(to, __builtin_convertvector((typename V::Words)Isa::fma(x, V::splat(inverse), V::splat(12582912.0f)), Shorts));
  }
};

}  // namespace livepath
