// Moves one output's weights into, and out of, the packed layout of `kernels/formats.h`.
#pragma once

#include "kernels/formats.h"

namespace livepath {

// A format with a codebook needs this before it is used. `values` are [entry][weight], for codes whose bit 3
// is clear. False if one of them is not in the format's table.
bool load_codebook(Format format, const int8_t* values);

// The number of inputs must be a multiple of this.
int input_step(Format format);
ptrdiff_t file_row_bytes(Format format, int inputs);
ptrdiff_t strip_bytes(Format format, int inputs);

// `row` is as a GGUF file holds it, and `column` is its place in the strip.
void pack_row(Format format, const uint8_t* row, int inputs, uint8_t* strip, int column);
// Packs this many rows with adjacent columns in one panel, which is several times as fast.
constexpr int kNeighbours = 4;
void pack_neighbours(Format format, const uint8_t* first, ptrdiff_t stride, int inputs, uint8_t* strip, int column);
void unpack_row(Format format, const uint8_t* strip, int column, int inputs, float* out);

}  // namespace livepath
