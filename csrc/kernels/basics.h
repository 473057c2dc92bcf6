// Files built for a wider instruction set include the kernels' headers, and the linker keeps an
// arbitrary copy of any function with external linkage. So everything in them that can emit code is
// static, always inlined or a template over an `Isa`, and they use no code from the standard library.
#pragma once

#include <cstddef>
#include <cstdint>

#define LIVEPATH_INLINE inline __attribute__((always_inline))
#define LIVEPATH_UNROLL _Pragma("GCC unroll 32")

namespace livepath {

using bf16 = uint16_t;

// A panel holds 16 outputs side by side, a word for each, so each vector lane sums one output.
constexpr int kPanel = 16;
constexpr int kLine = kPanel * sizeof(uint32_t);
// A weight matrix is a run of strips, each two panels wide.
constexpr int kStrip = 2 * kPanel;
// Packed activations are [chunk][row][kChunk inputs], and a weight's depth is whole chunks.
constexpr int kChunk = 32;

static constexpr int ceil_div(int value, int step) { return (value + step - 1) / step; }
static constexpr int round_up(int value, int step) { return ceil_div(value, step) * step; }
static constexpr int smaller(int a, int b) { return a < b ? a : b; }
static constexpr int larger(int a, int b) { return a > b ? a : b; }

template <class T>
static LIVEPATH_INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
static LIVEPATH_INLINE void write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

struct Range {
  int begin, end;
};

// The `index`th of `parts` nearly equal pieces of 0..count.
static constexpr Range share(int count, int parts, int index) {
  return {static_cast<int>(int64_t{count} * index / parts), static_cast<int>(int64_t{count} * (index + 1) / parts)};
}

template <class T>
struct Matrix {
  T* data;
  int rows, columns;
  ptrdiff_t stride;

  LIVEPATH_INLINE T* operator[](int row) const { return data + row * stride; }
};

}  // namespace livepath
