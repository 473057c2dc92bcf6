// Activations times a packed bf16 weight matrix.
#pragma once

#include "kernels/tile.h"

namespace livepath {

template <class Isa>
class Linear {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Operand = typename V::Operand;

 public:
  static void pack_rows(const LinearArgs& args, int tiles, int tile, void* packed) {
    const Range rows = share(args.x.rows, tiles, tile);
    const int height = rows.end - rows.begin;
    Operand* out = static_cast<Operand*>(packed) + ptrdiff_t{rows.begin} * args.weight.depth;
    for (int row = 0; row < height; ++row) {
      const float* x = args.x[rows.begin + row];
      for (int i = 0; i < args.weight.depth; i += V::kLanes) {
        V::store_operands(out + (i / kChunk * height + row) * kChunk + i % kChunk,
                          V::load_upto(x + i, args.x.columns - i));
      }
    }
  }

  static void multiply(const LinearArgs& args, int tiles, const void* packed, Range strips) {
    const int depth = args.weight.depth;
    for (int strip = strips.begin; strip < strips.end; ++strip) {
      const bf16* weights = args.weight.strip(strip);
      // With several tiles only the first reads memory, so they share out fetching the next strip.
      const ptrdiff_t lead = tiles == 1 ? kStreamLead : ptrdiff_t{depth} / 2 * kPairBytes;
      Prefetch ahead{reinterpret_cast<uintptr_t>(weights) + lead, ceil_div(kPairBytes / 2, tiles)};
      for (int tile = 0; tile < tiles; ++tile) {
        const Range rows = share(args.x.rows, tiles, tile);
        const Operand* x = static_cast<const Operand*>(packed) + ptrdiff_t{rows.begin} * depth;
        alignas(64) float sums[Isa::kTileRows * kStrip];
        with_row_count<Isa>(rows.end - rows.begin, [&](auto height) {
          multiply_tile<decltype(height)::value>(x, weights, depth, ahead, sums);
        });
        ahead.address += ptrdiff_t{depth} * ahead.step;
        for (int row = rows.begin; row < rows.end; ++row) {
          finish(args, strip, sums + (row - rows.begin) * kStrip, args.out[row]);
        }
      }
    }
  }

 private:
  static constexpr int kPairBytes = kStrip * 2 * sizeof(bf16);
  static constexpr ptrdiff_t kStreamLead = 4096;

  struct Prefetch {
    uintptr_t address;
    int step;

    LIVEPATH_INLINE void next() {
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
      address += step;
    }
  };

  template <int Rows>
  static __attribute__((noinline)) void multiply_tile(const Operand* x, const bf16* weights, int depth,
                                                      Prefetch ahead, float* sums) {
    constexpr int kPanels = panels_for<Isa>(Rows, 2);
    for (int first = 0; first < 2; first += kPanels) {
      Tile<Isa, Rows, kPanels> tile;
      const bf16* pair = weights + first * kPanel * 2;
      for (const Operand* chunk = x; chunk < x + ptrdiff_t{depth} * Rows; chunk += Rows * kChunk) {
#pragma GCC unroll 2
        for (int i = 0; i < kChunk; i += 2, pair += kStrip * 2) {
          for (int panel = 0; panel < kPanels; ++panel) ahead.next();
          const bf16* const panels[] = {pair, pair + kPanel * 2};
          tile.template add_pair<kChunk>(chunk + i, panels, 0);
        }
      }
      tile.store(sums + first * kPanel, kStrip);
    }
  }

  static LIVEPATH_INLINE void finish(const LinearArgs& args, int strip, const float* sums, float* out) {
    const auto total = [&](int i) {
      return args.bias ? V::load(sums + i) + V::load(args.bias + strip * kStrip + i) : V::load(sums + i);
    };
    const int width = args.epilogue == Epilogue::kSiluGate ? kPanel : kStrip;
    for (int i = 0; i < width; i += V::kLanes) {
      const int column = strip * width + i;
      const int left = args.out.columns - column;
      if (left <= 0) return;
      Floats value = total(i);
      if (args.epilogue == Epilogue::kSiluGate) value = V::silu(value) * total(kPanel + i);
      if (args.epilogue == Epilogue::kAdd) value += V::load_upto(out + column, left);
      V::store_upto(out + column, left, value);
    }
  }
};

}  // namespace livepath
