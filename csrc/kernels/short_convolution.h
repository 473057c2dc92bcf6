// LFM2's gated short convolution: out = C * conv(B * x), for each channel by itself.
#pragma once

#include "kernels/vector.h"

namespace livepath {

template <class Isa>
class ShortConvolution {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;

 public:
  static void run(const ConvolutionArgs& args, int first_channel, int rows) {
    const int channels = args.out.columns, count = smaller(kConvolutionPiece, channels - first_channel), past = args.taps.rows - 1;
    args.for_each_sequence(rows, [&](int sequence, Range own) {
      alignas(64) float inputs[kMaxTaps][kConvolutionPiece] = {};  // the oldest first
      for (int tap = 0, source = args.sources[sequence]; tap < past && source >= 0; ++tap) {
        __builtin_memcpy(inputs[tap], args.slots[source] + tap * channels + first_channel, count * sizeof(float));
      }
      for (int row = own.begin; row < own.end; ++row) {
        for (int i = 0; i < count; i += V::kLanes) {
          const auto of = [&](const float* all) { return V::load_upto(all + first_channel + i, count - i); };
          V::store(inputs[past] + i, of(args.x[row]) * of(args.x[row] + 2 * channels));
          Floats sum = of(args.bias);
          for (int tap = 0; tap <= past; ++tap) {
            const Floats input = V::load(inputs[tap] + i);
            sum = Isa::fma(input, of(args.taps[tap]), sum);
            if (tap > 0) V::store(inputs[tap - 1] + i, input);
          }
          V::store_upto(args.out[row] + first_channel + i, count - i, sum * of(args.x[row] + channels));
        }
        const int slots[] = {args.saves[row], row + 1 == own.end ? args.targets[sequence] : -1};
        for (int slot : slots) {
          for (int tap = 0; tap < past && slot >= 0; ++tap) {
            __builtin_memcpy(args.slots[slot] + tap * channels + first_channel, inputs[tap], count * sizeof(float));
          }
        }
      }
    });
  }
};

}  // namespace livepath
