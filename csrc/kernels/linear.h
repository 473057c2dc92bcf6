// The GEMM driver: activations times a packed weight matrix, in any format.
//
// `Product` supplies kTileRows, kChunkBytes, passes(rows), pack_chunk and multiply_tile<Rows>. One for AMX
// takes the rows as an argument instead, and supplies kAmxDepth. One whose weights are slow to decode sets
// kExpandsStrips, and supplies expand_strip and multiply_expanded. One that scales each row as a whole
// sets kPacksWholeRows, and supplies pack_row in place of pack_chunk.
#pragma once

#include "kernels/tile.h"

namespace livepath {

// Prefetches a range of memory a little at a time, so that it arrives while a tile computes.
struct Prefetch {
  uintptr_t address;
  int step;

  LIVEPATH_INLINE Prefetch in_steps(int count) const { return {address, ceil_div(step, count)}; }
  LIVEPATH_INLINE void next() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

template <class Product, class = void>
constexpr bool kExpandsStrips = false;
template <class Product>
constexpr bool kExpandsStrips<Product, std::enable_if_t<Product::kExpandsStrips>> = true;

template <class Product, class = void>
constexpr bool kPacksWholeRows = false;
template <class Product>
constexpr bool kPacksWholeRows<Product, std::enable_if_t<Product::kPacksWholeRows>> = true;

// The epilogue, which turns a tile's sums into outputs. Every format shares it.
template <class Isa>
class Finish {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;

 public:
  static __attribute__((noinline)) void scale_outputs(const uint8_t* scales, float* sums, int rows) {
    for (int i = 0; i < rows * kStrip; i += V::kLanes) V::store(sums + i, V::load(sums + i) * V::load(scales + i % kStrip * sizeof(float)));
  }

  static __attribute__((noinline)) void tile(const LinearArgs& args, int strip, const float* sums, float* const* out, int rows) {
    if (args.epilogue == Epilogue::kStore) columns<Epilogue::kStore>(args, strip, sums, out, rows);
    if (args.epilogue == Epilogue::kAdd) columns<Epilogue::kAdd>(args, strip, sums, out, rows);
    if (args.epilogue == Epilogue::kSiluGate) columns<Epilogue::kSiluGate>(args, strip, sums, out, rows);
    if (args.epilogue == Epilogue::kSiluOver) columns<Epilogue::kSiluOver>(args, strip, sums, out, rows);
    if (args.epilogue == Epilogue::kGeluGate) columns<Epilogue::kGeluGate>(args, strip, sums, out, rows);
    if (args.epilogue == Epilogue::kGeluOver) columns<Epilogue::kGeluOver>(args, strip, sums, out, rows);
    if (args.epilogue == Epilogue::kClampedGate) columns<Epilogue::kClampedGate>(args, strip, sums, out, rows);
    if (args.epilogue == Epilogue::kClampedOver) columns<Epilogue::kClampedOver>(args, strip, sums, out, rows);
  }

 private:
  template <Epilogue E>
  static LIVEPATH_INLINE void columns(const LinearArgs& args, int strip, const float* sums, float* const* out, int rows) {
    constexpr int kWidth = outputs_per_strip(E);
    const int count = smaller(kWidth, args.out.columns - strip * kWidth);
    const Floats scale = V::splat(args.scale);
    const auto bias_at = [&](int i) { return args.bias ? V::load(args.bias + strip * kStrip + i) : Floats{}; };
    for (int i = 0; i < count; i += V::kLanes) {
      const Floats bias = bias_at(i), gated_bias = kWidth == kPanel ? bias_at(kPanel + i) : Floats{};
      for (int row = 0; row < rows; ++row) {
        const float* own = sums + row * kStrip + i;
        Floats value = (V::load(own) + bias) * scale;
        if constexpr (E != Epilogue::kStore) {
          const Floats other = kWidth == kPanel ? (V::load(own + kPanel) + gated_bias) * scale : V::load_upto(out[row] + i, count - i);
          if constexpr (E == Epilogue::kAdd) value += other;
          if constexpr (E == Epilogue::kSiluGate || E == Epilogue::kSiluOver) value = V::silu(value) * other;
          if constexpr (E == Epilogue::kGeluGate || E == Epilogue::kGeluOver) value = V::gelu(value) * other;
          if constexpr (E == Epilogue::kClampedGate || E == Epilogue::kClampedOver) value = clamped_swiglu(args.clamp, value, other);
        }
        V::store_upto(out[row] + i, count - i, value);
      }
    }
  }

  // The comparisons are written so that a NaN passes through.
  static LIVEPATH_INLINE Floats clamped_swiglu(ClampedSwiglu clamp, Floats gate, Floats value) {
    const Floats limit = V::splat(clamp.limit);
    gate = gate > limit ? limit : gate;
    value = V::max(-limit, value > limit ? limit : value);
    return V::times_sigmoid(gate, gate * clamp.alpha) * (value + 1.0f);
  }
};

template <class Isa, class Product>
class Linear {
 public:
  static constexpr LinearKernels kernels() { return {Product::kTileRows, Product::kChunkBytes, pack_rows, multiply}; }

 private:
  // The rows, in tiles whose heights differ by one at most.
  struct Tiles {
    int count, height, taller;

    LIVEPATH_INLINE explicit Tiles(int rows)
        : count(ceil_div(rows, Product::kTileRows)), height(rows / count), taller(rows % count) {}
    LIVEPATH_INLINE Range operator[](int tile) const {
      return {tile * height + smaller(tile, taller), (tile + 1) * height + smaller(tile + 1, taller)};
    }
  };

  static void pack_rows(const LinearArgs& args, Range own, void* packed) {
    const int chunks = args.weight.depth / kChunk, inputs = args.x.columns;
    const Tiles tiles(args.rows);
    for (int tile = own.begin; tile < own.end; ++tile) {
      const Range rows = tiles[tile];
      const int height = rows.end - rows.begin;
      uint8_t* out = static_cast<uint8_t*>(packed) + ptrdiff_t{rows.begin} * chunks * Product::kChunkBytes;
      for (int row = 0; row < height; ++row) {
        const float* x = args.input(rows.begin + row);
        if constexpr (kPacksWholeRows<Product>) {
          Product::pack_row(x, inputs, out + row * Product::kChunkBytes, height * Product::kChunkBytes);
        } else {
          for (int chunk = 0; chunk < chunks; ++chunk) {
            Product::pack_chunk(x + chunk * kChunk, inputs - chunk * kChunk,
                                out + (ptrdiff_t{chunk} * height + row) * Product::kChunkBytes);
          }
        }
      }
    }
  }

  // Packed rows that overflow the L2 cache are multiplied by several strips at a time, and so read less often.
  static LIVEPATH_INLINE int strips_together(const LinearArgs& args) {
    constexpr ptrdiff_t kCacheShare = kHasAmx<Isa> ? 512 << 10 : 256 << 10;
    const ptrdiff_t packed_bytes = ptrdiff_t{args.rows} * args.weight.depth / kChunk * Product::kChunkBytes;
    return packed_bytes > 2 * kCacheShare ? larger(1, smaller(4, kCacheShare / args.weight.strip_bytes)) : 1;
  }

  static void multiply(const LinearArgs& shared, const void* packed, Range strips) {
    const LinearArgs args = shared;  // a copy, so the compiler knows that `out` does not alias it
    const Tiles tiles(args.rows);
    // From this many rows, no tile is more than one row short.
    const bool expands = kExpandsStrips<Product> && args.rows >= Product::kTileRows * Product::kTileRows;
    uint8_t* expanded = expands ? thread_buffer(size_t{kStrip} * args.weight.depth) : nullptr;
    const int bytes = args.weight.strip_bytes, part = ceil_div(bytes, tiles.count), together = expands ? 1 : strips_together(args);
    // Only the first pass over a strip reads memory, so the passes share the prefetching of a later strip.
    const int lead = tiles.count == 1 && Product::passes(args.rows) == 1 ? Isa::kStreamLead : together * bytes;
    for (int at = 0; at < Isa::kStreamLead; at += kLine) __builtin_prefetch(args.weight.strip(strips.begin) + at, 0, 2);
    if constexpr (kHasAmx<Isa>) Isa::Amx::configure(Product::kAmxDepth);
    for (int first = strips.begin; first < strips.end; first += together) {
      if constexpr (kExpandsStrips<Product>) {
        if (expands) Product::expand_strip(args.weight.strip(first), args.weight.depth / kChunk, expanded);
      }
      for (int tile = 0; tile < tiles.count; ++tile) {
        for (int strip = first; strip < smaller(first + together, strips.end); ++strip) {
          const Prefetch ahead{reinterpret_cast<uintptr_t>(args.weight.strip(strip)) + lead + ptrdiff_t{tile} * part, part};
          multiply_tile(args, packed, tiles[tile], strip, expanded, ahead);
        }
      }
    }
    if constexpr (kHasAmx<Isa>) Isa::Amx::release();
  }

  static LIVEPATH_INLINE void multiply_tile(const LinearArgs& args, const void* packed, Range rows, int strip,
                                            const uint8_t* expanded, Prefetch ahead) {
    const int chunks = args.weight.depth / kChunk, width = outputs_per_strip(args.epilogue), height = rows.end - rows.begin;
    float* out[Product::kTileRows];
    for (int row = 0; row < height; ++row) {
      out[row] = args.output(rows.begin + row) + strip * width;
      __builtin_prefetch(out[row], 1);
      __builtin_prefetch(out[row] + width - 1, 1);
    }
    const uint8_t* x = static_cast<const uint8_t*>(packed) + ptrdiff_t{rows.begin} * chunks * Product::kChunkBytes;
    const uint8_t* weights = args.weight.strip(strip);
    alignas(64) float sums[Product::kTileRows * kStrip];
    if constexpr (kHasAmx<Isa>) {
      Product::multiply_tile(height, x, weights, chunks, ahead, sums);
    } else if (expanded) {
      if constexpr (kExpandsStrips<Product>) Product::multiply_expanded(height, x, weights, expanded, chunks, ahead, sums);
    } else {
      with_row_count<Product::kTileRows>(height, [&](auto count) {
        Product::template multiply_tile<decltype(count)::value>(x, weights, chunks, ahead, sums);
      });
    }
    if (output_scale_bytes(args.weight.format)) Finish<Isa>::scale_outputs(args.weight.output_scales(strip), sums, height);
    Finish<Isa>::tile(args, strip, sums, out, height);
  }
};

}  // namespace livepath
