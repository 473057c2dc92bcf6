#include "formats/blocks.h"

#include <algorithm>
#include <cmath>

#include "formats/half.h"

namespace livepath {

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
