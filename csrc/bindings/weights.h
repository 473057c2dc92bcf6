// Checks of packed weights, which are bytes as [matrix][strip][strip_bytes].
#pragma once

#include "bindings/ops.h"
#include "formats/packing.h"

namespace livepath {

inline void require_format(Format format, int inputs) {
  require_index(static_cast<int>(format), kFormats, "format");
  require(inputs > 0 && inputs <= kMaxExtent / kLine / 2 && inputs % input_step(format) == 0, "the number of inputs",
          "does not suit the format");
}

// The first of the array's matrices. The others follow it.
inline PackedWeight checked_weight(Array packed, Format format, int inputs) {
  require_format(format, inputs);
  const uint8_t* data = checked_data<const uint8_t>(packed, 3, 0, "packed weight");
  require(reinterpret_cast<uintptr_t>(data) % alignof(bf16) == 0, "packed weight", "is misaligned");
  require(packed.shape(2) == strip_bytes(format, inputs) && packed.shape(1) <= kMaxExtent / kStrip, "packed weight",
          "has the wrong shape");
  return {data, format, static_cast<int>(packed.shape(1)), round_up(inputs, kChunk), packed.shape(2)};
}

inline void require_outputs(const LinearArgs& args) {
  require(ceil_div(args.out.columns, outputs_per_strip(args.epilogue)) == args.weight.strips, "out", "has the wrong shape");
}

inline size_t packed_row_bytes(const LinearKernels& kernels, const PackedWeight& weight) {
  require(kernels.multiply != nullptr, "the weights' format", "has no kernel in this instruction set");
  return size_t{1} * weight.depth / kChunk * kernels.chunk_bytes;
}

}  // namespace livepath
