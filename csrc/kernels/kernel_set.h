// What the kernels take, and the tables of them that each instruction set fills in.
#pragma once

#include "kernels/formats.h"

namespace livepath {

// A cache block is one panel of keys wide.
constexpr int kBlockTokens = kPanel;
// One head's consecutive blocks lie together in groups of this many, so reading them streams.
constexpr int kBlockGroup = 16;
constexpr int kMaxHeadDim = 256;

enum class Epilogue {
  kStore,
  kAdd,
  kSiluGate,  // each strip is 16 gates, then the 16 values that they gate
  kSiluOver,  // the product is the gates, and the values are in `out` already
};

struct LinearArgs {
  Matrix<const float> x;
  PackedWeight weight;
  const float* bias;  // in the weight's column order, or null
  float scale;
  Matrix<float> out;
  Epilogue epilogue;
  // The rows of `out` to compute: the first `rows`, or those in `picks`. Every `fan_out` of them in
  // turn share a row of `x`.
  int rows;
  const int32_t* picks;
  int fan_out;

  LIVEPATH_INLINE const float* input(int row) const { return x[picks ? picks[row] / fan_out : row]; }
  LIVEPATH_INLINE float* output(int row) const { return out[picks ? picks[row] : row]; }
};

// One layer's cache, in bytes. `kv_bf16.h` and `kv_q8.h` say what a block holds.
struct KvCache {
  uint8_t* data;
  bool is_quantized;
  int blocks, heads, padded_dim, block_bytes;
  ptrdiff_t group_stride;

  LIVEPATH_INLINE uint8_t* block(int index, int head) const {
    return data + index / kBlockGroup * group_stride + (ptrdiff_t{head} * kBlockGroup + index % kBlockGroup) * block_bytes;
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

// A product first packs each tile of its rows, and then multiplies strips by them all.
struct LinearKernels {
  int tile_rows;
  int chunk_bytes;  // of one packed row
  void (*pack_rows)(const LinearArgs& args, Range tiles, void* packed);
  void (*multiply)(const LinearArgs& args, const void* packed, Range strips);
};

struct AttentionKernels {
  int tile_rows;
  void (*store_kv)(const StoreKvArgs& args, int head, int rows);
  void (*attend)(const AttentionArgs& args, int kv_head, Range rows);
};

struct FloatKernels {
  LinearKernels bf16_linear;
  AttentionKernels bf16_attention, q8_attention;

  void (*rms_norm)(const float* x, const float* gain, float epsilon, int width, float* out);
  void (*rotate)(float* heads, const float* cos_sin, int head_dim, int width);
  void (*add_scaled)(const float* x, float scale, int width, float* out);

  // The first largest logit, or -1 if any is NaN or the largest is not finite.
  int (*argmax)(const float* logits, int count);
  // The sum of exp((logit - top) * sharpness) over the logits that reach `floor`.
  float (*mass)(const float* logits, int count, float top, float sharpness, float floor);
  // Draws from those same weights, with noise that depends only on `key` and the token.
  int (*draw)(const float* logits, int count, int top_token, float sharpness, float floor, uint64_t key);
};

struct IntegerKernels {
  LinearKernels quantized_linear[kQuantizedFormats];
};

struct KernelSet : FloatKernels, IntegerKernels {
  LIVEPATH_INLINE const LinearKernels& linear(Format format) const {
    return format == Format::BF16 ? bf16_linear : quantized_linear[static_cast<int>(format)];
  }
  LIVEPATH_INLINE const AttentionKernels& attention(const KvCache& cache) const {
    return cache.is_quantized ? q8_attention : bf16_attention;
  }
};

}  // namespace livepath
