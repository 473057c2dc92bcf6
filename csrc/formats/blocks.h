// GGUF's quantised blocks, as they lie in a file.
#pragma once

#include "kernels/formats.h"

namespace livepath {

// One block, taken apart into the terms of `kernels/formats.h`.
struct Group {
  uint16_t scale, minimum;  // fp16
  int8_t scale_factors[16], minimum_factors[16];
  uint8_t codes[kLargestGroup];
};

void read_block(Format format, const uint8_t* block, Group& group);

// Writes a chunk of floats as a Q8_0 or Q4_0 block, as llama.cpp would. False if a value is not
// finite, or is too large for an fp16 scale.
bool write_block(Format format, const float* values, uint8_t* block);

}  // namespace livepath
