// IEEE half precision, in which GGUF stores its scales.
#pragma once

#include "kernels/basics.h"

namespace livepath {

static inline float from_half(uint16_t half) {
  // Shifted into place it is a float 2^112 times too small, subnormals included.
  const uint32_t sign = (half & 0x8000u) << 16, magnitude = (half & 0x7fffu) << 13;
  const uint32_t bits = sign | magnitude | ((half & 0x7c00) == 0x7c00 ? 0x7f800000 : 0);
  return read<float>(&bits) * 0x1p112f;
}

// The nearest, ties to even.
static inline uint16_t to_half(float value) {
  const uint32_t bits = read<uint32_t>(&value), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return sign | 0x7e00;
  if (magnitude >= 0x47800000) return sign | 0x7c00;
  if (magnitude >= 0x38800000) return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats near a half are 2^-24 apart, as subnormal halves are.
  const float shifted = __builtin_fabsf(value) + 0.5f;
  return sign | (read<uint32_t>(&shifted) - 0x3f000000);
}

}  // namespace livepath
