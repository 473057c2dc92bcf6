// What the kernels take, and the table of them that each instruction set fills in.
//
// Files built for a wider instruction set include this one, and the linker keeps an arbitrary copy
// of any function with external linkage. So everything that can emit code is static or always
// inlined here, and the kernels use no templates from the standard library.
#pragma once

#include <cstddef>
#include <cstdint>

#define LIVEPATH_INLINE inline __attribute__((always_inline))

namespace livepath {

using bf16 = uint16_t;

// A panel holds 16 outputs as [input pair][output][2], so each vector lane sums one output.
constexpr int kPanel = 16;
// A weight matrix is a run of strips, each two panels interleaved: [input pair][32 outputs][2].
constexpr int kStrip = 2 * kPanel;
// Packed activations are [chunk][row][kChunk inputs], and a weight's depth is whole chunks.
constexpr int kChunk = 32;
// A cache block is one panel of keys wide.
constexpr int kBlockTokens = kPanel;
// One head's consecutive blocks lie together in groups of this many, so reading them streams.
constexpr int kBlockGroup = 16;
constexpr int kMaxHeadDim = 256;

static constexpr int ceil_div(int value, int step) { return (value + step - 1) / step; }
static constexpr int round_up(int value, int step) { return ceil_div(value, step) * step; }
static constexpr int smaller(int a, int b) { return a < b ? a : b; }
static constexpr int larger(int a, int b) { return a > b ? a : b; }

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

struct PackedWeight {
  const bf16* data;
  int strips, depth;

  LIVEPATH_INLINE const bf16* strip(int index) const { return data + ptrdiff_t{index} * depth * kStrip; }
};

enum class Epilogue {
  kStore,
  kAdd,
  kSiluGate,  // each strip is 16 gates, then the 16 values that they gate
};

struct LinearArgs {
  Matrix<const float> x;
  PackedWeight weight;
  const float* bias;  // in the weight's column order, or null
  Matrix<float> out;
  Epilogue epilogue;
};

// One layer's cache. A block holds a panel of keys, [dim pair][token][2], then its values as
// [token pair][dim][2], with `padded_dim` the head size rounded up to whole panels.
struct KvCache {
  bf16* data;
  int blocks, heads, padded_dim;
  ptrdiff_t group_stride;

  LIVEPATH_INLINE ptrdiff_t values_offset() const { return padded_dim * kBlockTokens; }
  LIVEPATH_INLINE bf16* block(int index, int head) const {
    return data + index / kBlockGroup * group_stride + (head * kBlockGroup + index % kBlockGroup) * 2 * values_offset();
  }
};

// Where each token of a step belongs. A negative sequence marks a padding row.
struct TokenMap {
  const int32_t* positions;
  const int32_t* sequences;
  Matrix<const int32_t> block_tables;
};

struct StoreKvArgs {
  Matrix<const float> keys, values;
  KvCache cache;
  TokenMap tokens;
  int head_dim;
};

struct AttentionArgs {
  Matrix<const float> queries;
  Matrix<float> out;
  KvCache cache;
  TokenMap tokens;
  int head_dim;
  float scale;
};

struct KernelSet {
  int tile_rows;
  int operand_bytes;

  // A linear op first packs each of its `tiles` tiles of rows, then multiplies strips by them all.
  void (*pack_rows)(const LinearArgs& args, int tiles, int tile, void* packed);
  void (*multiply)(const LinearArgs& args, int tiles, const void* packed, Range strips);

  void (*rms_norm)(const float* x, const float* gain, float epsilon, int width, float* out);
  void (*rotate)(float* heads, const float* cos_sin, int head_dim, int width);

  void (*store_kv)(const StoreKvArgs& args, int head, int rows);
  void (*attend)(const AttentionArgs& args, int kv_head, Range rows);

  // The first largest logit, or -1 if any is NaN or the largest is not finite.
  int (*argmax)(const float* logits, int count);
  // The sum of exp((logit - top) * sharpness) over the logits that reach `floor`.
  float (*mass)(const float* logits, int count, float top, float sharpness, float floor);
  // Draws from those same weights, with noise that depends only on `key` and the token.
  int (*draw)(const float* logits, int count, int top_token, float sharpness, float floor, uint64_t key);
};

}  // namespace livepath
