// The operand of AMX's `ldtilecfg`, for the shapes that `kernels/product_amx.h` lists.
#pragma once

#include "kernels/product_amx.h"

namespace livepath {

struct alignas(64) AmxConfig {
  uint8_t palette = 1, start_row = 0, reserved[14] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};

  LIVEPATH_INLINE explicit AmxConfig(int depth) {
    for (int tile = 0; tile < 8; ++tile) {
      row_bytes[tile] = tile == 4 || tile == 5 ? depth : kLine;
      rows[tile] = tile < 6 ? kAmxRows : depth / 4;
    }
  }
};
static_assert(sizeof(AmxConfig) == 64);

}  // namespace livepath
