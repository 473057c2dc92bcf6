// The kernels' argument structs, and the function tables that each instruction set fills in.
#pragma once

#include "kernels/formats.h"

namespace livepath {

// A cache block is one panel of keys wide.
constexpr int kBlockTokens = kPanel;
// One head's consecutive blocks lie together in groups of this many, so reading them streams.
constexpr int kBlockGroup = 16;
constexpr int kMaxHeadDim = 512;
// The distance between a tile's queries. With a power of two, they would all compete for the same cache sets.
constexpr int kHeadStride = kMaxHeadDim + kChunk;
constexpr int kMaxLatentDim = 640;
constexpr int kMaxStateDim = 256;
constexpr int kMaxTaps = 8;

enum class Epilogue {
  kStore,
  kAdd,
  kSiluGate,  // each strip is 16 gates, then the 16 values that they gate
  kSiluOver,  // the product is the gates, and the values are in `out` already
  kGeluGate,
  kGeluOver,
  kClampedGate,
  kClampedOver,
};

static constexpr int outputs_per_strip(Epilogue epilogue) {
  return epilogue == Epilogue::kSiluGate || epilogue == Epilogue::kGeluGate || epilogue == Epilogue::kClampedGate ? kPanel : kStrip;
}

// gpt-oss's activation: (value + 1) * gate * sigmoid(alpha * gate), with both clamped by `limit`.
struct ClampedSwiglu {
  float limit, alpha;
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
  ClampedSwiglu clamp = {};

  LIVEPATH_INLINE const float* input(int row) const { return x[picks ? picks[row] / fan_out : row]; }
  LIVEPATH_INLINE float* output(int row) const { return out[picks ? picks[row] : row]; }
};

// What multiplies a value, given its gate. kGelu is exact, and kGeluTanh is the usual approximation.
enum class Activation { kSigmoid, kSilu, kGelu, kGeluTanh };

constexpr int kMaxRank = 1024;
constexpr int kRankStep = 4, kOutputStep = 64;  // of a LoRA update's packed matrices

// One LoRA adapter's change to a range of a product's outputs. `low_rank.h` has the layout.
struct LowRankUpdate {
  const uint16_t* weights;
  int rank, inputs, first_output, outputs;
  float scale;
};

enum class KvFormat { kBf16, kInt16, kQ8, kLatent };

// One layer's cache, in bytes. Each format's `kv_*.h` says what a block holds.
struct KvCache {
  uint8_t* data;
  KvFormat format;
  int blocks, heads, padded_dim, block_bytes;
  ptrdiff_t group_stride;

  LIVEPATH_INLINE uint8_t* block(int index, int head) const {
    return data + index / kBlockGroup * group_stride + (ptrdiff_t{head} * kBlockGroup + index % kBlockGroup) * block_bytes;
  }
};

// Each token's position and sequence, and the block tables. A negative sequence marks a padding row.
struct AttentionMetadata {
  const int32_t* positions;
  const int32_t* sequences;
  Matrix<const int32_t> block_tables;
};

struct StoreKvArgs {
  Matrix<const float> keys, values;
  KvCache cache;
  AttentionMetadata tokens;
  int head_dim;
};

struct AttentionArgs {
  Matrix<const float> queries;
  Matrix<float> out;
  KvCache cache;
  AttentionMetadata tokens;
  int head_dim, value_dim;
  // A query attends up to its own position, from the start of a window that ends at its anchor.
  const int32_t* anchors;
  int window;
  float scale;
  const float* sinks = nullptr;  // for each query head, a score that joins only the softmax's denominator
};

struct DeltaShape {
  int key_heads, value_heads, key_dim, value_dim, taps;
  bool is_tiled;  // value head j reads key head j % key_heads, and not j / (value_heads / key_heads)

  LIVEPATH_INLINE int heads() const { return 2 * key_heads + value_heads; }
  LIVEPATH_INLINE int channels() const { return 2 * key_heads * key_dim + value_heads * value_dim; }
  // A slot holds the convolution's last inputs, and then each value head's matrix.
  LIVEPATH_INLINE int history_floats() const { return round_up((taps - 1) * channels(), kPanel); }
  LIVEPATH_INLINE int matrix_floats() const { return key_dim * round_up(value_dim, kStrip); }
  LIVEPATH_INLINE int slot_floats() const { return history_floats() + value_heads * matrix_floats(); }
  // The number of floats that the convolution passes to the recurrence for one head of one token.
  LIVEPATH_INLINE int staged_floats() const { return round_up(larger(key_dim, value_dim), kStrip) + kPanel; }
};

// A sequence's state comes from one slot, or is zero if that is negative, and ends in another or the
// same. A row with a slot in `saves` leaves a copy there.
struct StateSlots {
  Matrix<float> slots;
  const int32_t *sequences, *sources, *targets, *saves;

  // Calls `body` with each sequence of the step and its rows.
  template <class Body>
  LIVEPATH_INLINE void for_each_sequence(int rows, Body body) const {
    for (int first = 0, end; first < rows; first = end) {
      const int sequence = sequences[first];
      for (end = first + 1; end < rows && sequences[end] == sequence;) ++end;
      if (sequence >= 0) body(sequence, Range{first, end});
    }
  }
};

struct DeltaArgs : StateSlots {
  DeltaShape shape;
  Matrix<const float> x;     // queries, keys and values, then each value head's beta, then its decay
  Matrix<const float> taps;  // [tap][channel], the oldest first
  const float *decay_rates, *decay_biases;
  Matrix<float> out;
};

constexpr int kConvolutionPiece = 256;  // channels

// A slot holds the convolution's last inputs, as [tap][channel].
struct ConvolutionArgs : StateSlots {
  Matrix<const float> x;     // the inputs' gates, the outputs' gates, and then the inputs
  Matrix<const float> taps;  // [tap][channel], the oldest first
  const float* bias;
  Matrix<float> out;
};

// A GEMM first packs each tile of its input rows, and then multiplies every strip of weights by them.
struct LinearKernels {
  int tile_rows;
  int chunk_bytes;  // of one packed row
  void (*pack_rows)(const LinearArgs& args, Range tiles, void* packed);
  void (*multiply)(const LinearArgs& args, const void* packed, Range strips);
};

struct AttentionKernels {
  int band_queries;  // how many queries share each pass over the cache
  void (*store_kv)(const StoreKvArgs& args, int head, int rows);
  void (*attend)(const AttentionArgs& args, int kv_head, Range members, Range rows);
};

struct FloatKernels {
  LinearKernels bf16_linear, f16_linear;
  AttentionKernels bf16_attention, q8_attention, latent_attention;

  // `staged` is [head][row][staged_floats].
  void (*convolve)(const DeltaArgs& args, int head, int rows, float* staged);
  void (*delta_rule)(const DeltaArgs& args, int value_head, int rows, const float* staged);
  void (*short_convolution)(const ConvolutionArgs& args, int first_channel, int rows);

  void (*rms_norm)(const float* x, const float* gain, float epsilon, int width, float* out);
  void (*layer_norm)(const float* x, const float* gain, const float* bias, float epsilon, int width, float* out);
  void (*gelu)(float* x, bool is_tanh, int width);
  void (*soft_cap)(float* x, float cap, int width);
  void (*rotate)(float* head, const float* cos_sin, int width);
  void (*gate)(const float* gates, bool is_shared, Activation activation, int width, float* out);
  void (*add_low_rank)(const LowRankUpdate& update, float scale, const float* const* x, float* const* out, int rows);
  void (*add_scaled)(const float* x, float scale, int width, float* out);

  // The first largest logit, or -1 if any is NaN or the largest is not finite.
  int (*argmax)(const float* logits, int count);
  // The sum of exp((logit - top) * inv_temp) over the logits that reach `floor`.
  float (*mass)(const float* logits, int count, float top, float inv_temp, float floor);
  // Samples from those same weights by Gumbel-max, with noise that depends only on `key` and the token.
  int (*draw)(const float* logits, int count, int top_token, float inv_temp, float floor, uint64_t key);
};

// Null in an instruction set that has no product of int16 pairs.
struct Int16Kernels {
  LinearKernels linear;
  AttentionKernels attention;
};

struct IntegerKernels {
  LinearKernels quantized_linear[kQuantizedFormats];
  Int16Kernels int16;
};

// What an instruction set with AMX uses in place of its vector kernels.
struct AmxKernels {
  LinearKernels bf16_linear, quantized_linear[kQuantizedFormats];
  AttentionKernels bf16_attention;
};

struct KernelSet : FloatKernels, IntegerKernels {
  // With fewer rows, too much of each AMX tile is empty for a quantised product to gain.
  static constexpr int kLeastAmxRows = 24;
  const AmxKernels* amx = nullptr;

  // The kernels of one format have the same `chunk_bytes`, whatever the rows.
  LIVEPATH_INLINE const LinearKernels& linear(Format format, int rows) const {
    if (format == Format::I16) return int16.linear;
    if (format == Format::F16) return f16_linear;
    if (format == Format::BF16) return amx ? amx->bf16_linear : bf16_linear;
    return (amx && rows >= kLeastAmxRows ? amx->quantized_linear : quantized_linear)[static_cast<int>(format)];
  }
  LIVEPATH_INLINE const AttentionKernels& attention(const KvCache& cache) const {
    if (cache.format == KvFormat::kBf16) return amx ? amx->bf16_attention : bf16_attention;
    if (cache.format == KvFormat::kInt16) return int16.attention;
    return cache.format == KvFormat::kQ8 ? q8_attention : latent_attention;
  }
};

}  // namespace livepath
