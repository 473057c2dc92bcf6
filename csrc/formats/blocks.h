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
    case Format::MXFP4: return {{1, 16}};
    case Format::NVFP4: return {{4, 8}};
    default: return {};
  }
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
  } else if constexpr (F == Format::MXFP4) {
    scales.scale_factors[0] = block[0];
  } else if constexpr (F == Format::NVFP4) {
    for (int i = 0; i < 4; ++i) scales.scale_factors[i] = block[i] == 0x7f ? 0 : block[i] & 0x7f;  // NaN counts as zero
  } else if constexpr (F == Format::IQ1_M) {
    // Its scale is in pieces, at the top of its four words of factors.
    scales.scale = block[49] >> 4 | (block[51] & 0xf0) | block[53] >> 4 << 8 | block[55] >> 4 << 12;
  }
  return scales;
}

// One chunk of a block whose codes are in a codebook.
struct IndexedChunk {
  uint8_t low[8];    // each index's low byte
  uint32_t high;     // their other bits, side by side
  uint32_t signs;    // bit i is set if weight i is negative
  uint32_t factors;  // four bits for each run
};

// Seven bits give the signs of eight weights, of which an even number are negative.
LIVEPATH_INLINE uint32_t with_parity(uint32_t bits) { return (bits & 0x7f) | __builtin_parity(bits & 0x7f) << 7; }

template <Format F>
LIVEPATH_INLINE IndexedChunk read_indexed(const uint8_t* block, int chunk) {
  constexpr int kEntries = coding_of(F).codebook.entries_in_chunk();
  IndexedChunk out{};
  const uint8_t* low = block + (F == Format::IQ1_M ? 0 : 2) + chunk * (F == Format::IQ2_XXS || F == Format::IQ2_XS ? 8 : kEntries);
  std::memcpy(out.low, low, kEntries);
  if constexpr (F == Format::IQ2_XXS || F == Format::IQ3_XXS) {
    const auto rest = read<uint32_t>(F == Format::IQ2_XXS ? low + 4 : block + 66 + 4 * chunk);
    for (int i = 0; i < 4; ++i) out.signs |= with_parity(rest >> 7 * i) << 8 * i;
    out.factors = rest >> 28;
  } else if constexpr (F == Format::IQ2_XS) {
    for (int i = 0; i < 4; ++i) {
      out.low[i] = low[2 * i];
      out.high |= (low[2 * i + 1] & 1) << i;
      out.signs |= with_parity(low[2 * i + 1] >> 1) << 8 * i;
    }
    out.factors = block[66 + chunk];
  } else if constexpr (F == Format::IQ2_S || F == Format::IQ3_S) {
    out.high = block[66 + chunk];
    out.signs = read<uint32_t>(block + (F == Format::IQ2_S ? 34 : 74) + 4 * chunk);
    out.factors = F == Format::IQ2_S ? block[74 + chunk] : block[106 + chunk / 2] >> chunk % 2 * 4 & 15;
  } else if constexpr (F == Format::IQ1_S) {
    // The bit that shifts all of the chunk's weights up or down becomes the top bit of each index, as in IQ1_M.
    const auto rest = read<uint16_t>(block + 34 + 2 * chunk);
    for (int i = 0; i < 4; ++i) out.high |= ((rest >> 3 * i & 7) | rest >> 15 << 3) << 4 * i;
    out.factors = rest >> 12 & 7;
  } else {
    static_assert(F == Format::IQ1_M);
    const int both = read<uint16_t>(block + 48 + chunk / 2 * 2) >> chunk % 2 * 6;
    out.high = read<uint16_t>(block + 32 + 2 * chunk);
    out.factors = (both & 7) | (both >> 3 & 7) << 4;
  }
  return out;
}

// Writes a chunk of floats as a Q8_0 or Q4_0 block, as llama.cpp would. False if a value is not
// finite, or is too large for an fp16 scale.
bool write_block(Format format, const float* values, uint8_t* block);

}  // namespace livepath
