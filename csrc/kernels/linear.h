// Activations times a packed weight matrix, in any format.
//
// `Product` supplies kTileRows, kChunkBytes, passes(rows), pack_chunk and multiply_tile<Rows>.
#pragma once

#include "kernels/tile.h"

namespace livepath {

// Asks for a run of memory a little at a time, so that it arrives while a tile computes.
struct Prefetch {
  uintptr_t address;
  ptrdiff_t step;

  LIVEPATH_INLINE Prefetch in_steps(int count) const { return {address, step / count + (step % count > 0)}; }
  LIVEPATH_INLINE void next() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

template <class Isa, class Product>
class Linear {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;

 public:
  static constexpr LinearKernels kernels() { return {Product::kTileRows, Product::kChunkBytes, pack_rows, multiply}; }

 private:
  static constexpr ptrdiff_t kStreamLead = 4096;

  static void pack_rows(const LinearArgs& args, Range tiles, void* packed) {
    const int chunks = args.weight.depth / kChunk;
    for (int tile = tiles.begin; tile < tiles.end; ++tile) {
      const Range rows = share(args.rows, ceil_div(args.rows, Product::kTileRows), tile);
      const int height = rows.end - rows.begin;
      uint8_t* out = static_cast<uint8_t*>(packed) + ptrdiff_t{rows.begin} * chunks * Product::kChunkBytes;
      for (int row = 0; row < height; ++row) {
        const float* x = args.input(rows.begin + row);
        for (int chunk = 0; chunk < chunks; ++chunk) {
          Product::pack_chunk(x + chunk * kChunk, args.x.columns - chunk * kChunk,
                              out + (ptrdiff_t{chunk} * height + row) * Product::kChunkBytes);
        }
      }
    }
  }

  static void multiply(const LinearArgs& args, const void* packed, Range strips) {
    const int chunks = args.weight.depth / kChunk, tiles = ceil_div(args.rows, Product::kTileRows);
    const ptrdiff_t bytes = args.weight.strip_bytes, part = (bytes + tiles - 1) / tiles;
    // Only the first pass over a strip reads memory, so several share out fetching the next one.
    const ptrdiff_t lead = tiles == 1 && Product::passes(args.rows) == 1 ? kStreamLead : bytes;
    for (int strip = strips.begin; strip < strips.end; ++strip) {
      const uint8_t* weights = args.weight.strip(strip);
      for (int tile = 0; tile < tiles; ++tile) {
        const Range rows = share(args.rows, tiles, tile);
        const uint8_t* x = static_cast<const uint8_t*>(packed) + ptrdiff_t{rows.begin} * chunks * Product::kChunkBytes;
        const Prefetch ahead{reinterpret_cast<uintptr_t>(weights) + lead + tile * part, part};
        alignas(64) float sums[Product::kTileRows * kStrip];
        with_row_count<Product::kTileRows>(rows.end - rows.begin, [&](auto height) {
          Product::template multiply_tile<decltype(height)::value>(x, weights, chunks, ahead, sums);
        });
        for (int row = rows.begin; row < rows.end; ++row) {
          finish(args, strip, sums + (row - rows.begin) * kStrip, args.output(row));
        }
      }
    }
  }

  static LIVEPATH_INLINE void finish(const LinearArgs& args, int strip, const float* sums, float* out) {
    const auto total = [&](int i) {
      return (args.bias ? V::load(sums + i) + V::load(args.bias + strip * kStrip + i) : V::load(sums + i)) * args.scale;
    };
    const int width = args.epilogue == Epilogue::kSiluGate ? kPanel : kStrip;
    for (int i = 0; i < width; i += V::kLanes) {
      const int column = strip * width + i;
      const int left = args.out.columns - column;
      if (left <= 0) return;
      Floats value = total(i);
      if (args.epilogue == Epilogue::kSiluGate) value = V::silu(value) * total(kPanel + i);
      if (args.epilogue == Epilogue::kSiluOver) value = V::silu(value) * V::load_upto(out + column, left);
      if (args.epilogue == Epilogue::kAdd) value += V::load_upto(out + column, left);
      V::store_upto(out + column, left, value);
    }
  }
};

}  // namespace livepath
