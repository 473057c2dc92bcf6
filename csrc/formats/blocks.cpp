#include "formats/blocks.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/half.h"

namespace livepath {
namespace {

// Adds `Bits` bits to each of `count` codes, at bit `At`. Every `Width` bytes hold the lowest field
// of as many codes, then the next field of as many more, and so on.
template <int Bits, int Width, int At = 0>
void spread(const uint8_t* __restrict from, int count, uint8_t* __restrict codes) {
  for (const uint8_t* end = codes + count; codes < end; from += Width) {
    for (int shift = 0; shift < 8; shift += Bits, codes += Width) {
      for (int i = 0; i < Width; ++i) codes[i] = (At ? codes[i] : 0) | (from[i] >> shift & ((1 << Bits) - 1)) << At;
    }
  }
}

// Six bits each for eight scales and eight minimums, in twelve bytes.
void read_six_bit_factors(const uint8_t* from, Group& group) {
  for (int i = 0; i < 4; ++i) {
    group.scale_factors[i] = from[i] & 63;
    group.minimum_factors[i] = from[4 + i] & 63;
    group.scale_factors[4 + i] = (from[8 + i] & 15) | (from[i] >> 6) << 4;
    group.minimum_factors[4 + i] = from[8 + i] >> 4 | (from[4 + i] >> 6) << 4;
  }
}

void set_factors_around_32(const uint8_t* factors, int count, Group& group) {
  for (int i = 0; i < count; ++i) group.scale_factors[i] = factors[i] - 32;
}

uint16_t negated(const uint8_t* half) { return read<uint16_t>(half) ^ 0x8000; }

}  // namespace

void read_block(Format format, const uint8_t* block, Group& group) {
  uint8_t factors[16];
  uint8_t* codes = group.codes;
  group.scale = read<uint16_t>(block);
  switch (format) {
    case Format::Q8_0:
      std::memcpy(codes, block + 2, 32);
      break;
    case Format::Q4_0:
    case Format::IQ4_NL:
      spread<4, 16>(block + 2, 32, codes);
      break;
    case Format::Q4_1:
      group.minimum = read<uint16_t>(block + 2);
      spread<4, 16>(block + 4, 32, codes);
      break;
    case Format::Q5_0:
      spread<4, 16>(block + 6, 32, codes);
      spread<1, 1, 4>(block + 2, 32, codes);
      break;
    case Format::Q5_1:
      group.minimum = read<uint16_t>(block + 2);
      spread<4, 16>(block + 8, 32, codes);
      spread<1, 1, 4>(block + 4, 32, codes);
      break;
    case Format::Q2_K:
      std::memcpy(group.scale_factors, block, 16);
      spread<2, 32>(block + 16, 256, codes);
      group.scale = read<uint16_t>(block + 80);
      group.minimum = negated(block + 82);
      break;
    case Format::Q3_K:
      spread<2, 32>(block + 32, 256, codes);
      spread<1, 32, 2>(block, 256, codes);
      spread<4, 8>(block + 96, 16, factors);
      spread<2, 4, 4>(block + 104, 16, factors);
      set_factors_around_32(factors, 16, group);
      group.scale = read<uint16_t>(block + 108);
      break;
    case Format::Q4_K:
    case Format::Q5_K:
      group.minimum = negated(block + 2);
      read_six_bit_factors(block + 4, group);
      spread<4, 32>(block + (format == Format::Q4_K ? 16 : 48), 256, codes);
      if (format == Format::Q5_K) spread<1, 32, 4>(block + 16, 256, codes);
      break;
    case Format::Q6_K:
      spread<4, 64>(block, 256, codes);
      spread<2, 32, 4>(block + 128, 256, codes);
      std::memcpy(group.scale_factors, block + 192, 16);
      group.scale = read<uint16_t>(block + 208);
      break;
    case Format::IQ4_XS:
      spread<4, 1>(block + 4, 8, factors);
      spread<2, 1, 4>(block + 2, 8, factors);
      set_factors_around_32(factors, 8, group);
      spread<4, 16>(block + 8, 256, codes);
      break;
    case Format::BF16:
      break;
  }
}

bool write_block(Format format, const float* values, uint8_t* block) {
  const auto magnitude = [](float value) { return read<int32_t>(&value) & 0x7fffffff; };
  int32_t top = 0;
  for (int i = 0; i < kChunk; ++i) top = std::max(top, magnitude(values[i]));
  const auto is_top = [&](float value) { return magnitude(value) == top; };
  const float scale = format == Format::Q8_0 ? read<float>(&top) / 127 : *std::find_if(values, values + kChunk, is_top) / -8;
  const uint16_t half = to_half(scale);
  if ((half & 0x7c00) == 0x7c00) return false;
  write(block, half);

  const float inverse = std::fabs(scale) > 1e-37f ? 1 / scale : 0;
  if (format == Format::Q8_0) {
    // Just under a half, so that truncating rounds ties away from zero and nothing else.
    for (int i = 0; i < kChunk; ++i) block[2 + i] = static_cast<int>(values[i] * inverse + std::copysign(0.49999997f, values[i]));
  } else {
    const auto code = [&](int i) { return std::min(15, static_cast<int>(values[i] * inverse + 8.5f)); };
    for (int i = 0; i < kChunk / 2; ++i) block[2 + i] = code(i) | code(kChunk / 2 + i) << 4;
  }
  return true;
}

}  // namespace livepath
