// GGUF's quantised blocks, as they lie in a file.
#pragma once

#include <cstring>

#include "kernels/formats.h"

namespace livepath {

// The low or the high bits of a block's codes, from byte `at`. Every `width` bytes hold the lowest field
// of as many codes, then the next field of as many more, and so on.
struct Plane {
  int at, width;
};

struct Planes {
  Plane low, high{};
};

constexpr Planes planes_of(Format format) {
  switch (format) {
    case Format::Q8_0: return {{2, 32}};
    case Format::Q4_0:
    case Format::IQ4_NL: return {{2, 16}};
    case Format::Q4_1: return {{4, 16}};
    case Format::Q5_0: return {{6, 16}, {2, 1}};
    case Format::Q5_1: return {{8, 16}, {4, 1}};
    case Format::Q2_K: return {{16, 32}};
    case Format::Q3_K: return {{32, 32}, {0, 32}};
    case Format::Q4_K: return {{16, 32}};
    case Format::Q5_K: return {{48, 32}, {16, 32}};
    case Format::Q6_K: return {{0, 64}, {128, 32}};
    case Format::IQ4_XS: return {{8, 16}};
    case Format::BF16:
    case Format::F16: break;
  }
  return {};
}

// The rest of a block, in the terms of `kernels/formats.h`.
struct Scales {
  uint16_t scale, minimum;  // fp16
  int8_t scale_factors[16], minimum_factors[16];
};

template <Format F>
LIVEPATH_INLINE Scales read_scales(const uint8_t* block) {
  const auto negated = [&](int at) -> uint16_t { return read<uint16_t>(block + at) ^ 0x8000; };
  Scales scales{read<uint16_t>(block), 0, {}, {}};
  if constexpr (F == Format::Q4_1 || F == Format::Q5_1) {
    scales.minimum = read<uint16_t>(block + 2);
  } else if constexpr (F == Format::Q2_K) {
    std::memcpy(scales.scale_factors, block, 16);
    scales.scale = read<uint16_t>(block + 80);
    scales.minimum = negated(82);
  } else if constexpr (F == Format::Q3_K) {
    LIVEPATH_UNROLL
    for (int i = 0; i < 16; ++i) {
      scales.scale_factors[i] = ((block[96 + i % 8] >> i / 8 * 4 & 15) | (block[104 + i % 4] >> i / 4 * 2 & 3) << 4) - 32;
    }
    scales.scale = read<uint16_t>(block + 108);
  } else if constexpr (F == Format::Q4_K || F == Format::Q5_K) {
    // Six bits each for eight scales and eight minimums, in twelve bytes.
    const auto first = read<uint32_t>(block + 4), second = read<uint32_t>(block + 8), rest = read<uint32_t>(block + 12);
    write(scales.scale_factors, first & mask_of(6));
    write(scales.minimum_factors, second & mask_of(6));
    write(scales.scale_factors + 4, (rest & mask_of(4)) | (first >> 6 & mask_of(2)) << 4);
    write(scales.minimum_factors + 4, (rest >> 4 & mask_of(4)) | (second >> 6 & mask_of(2)) << 4);
    scales.minimum = negated(2);
  } else if constexpr (F == Format::Q6_K) {
    std::memcpy(scales.scale_factors, block + 192, 16);
    scales.scale = read<uint16_t>(block + 208);
  } else if constexpr (F == Format::IQ4_XS) {
    LIVEPATH_UNROLL
    for (int i = 0; i < 8; ++i) {
      scales.scale_factors[i] = ((block[4 + i / 2] >> i % 2 * 4 & 15) | (block[2 + i / 4] >> i % 4 * 2 & 3) << 4) - 32;
    }
  }
  return scales;
}

// Writes a chunk of floats as a Q8_0 or Q4_0 block, as llama.cpp would. False if a value is not
// finite, or is too large for an fp16 scale.
bool write_block(Format format, const float* values, uint8_t* block);

}  // namespace livepath
