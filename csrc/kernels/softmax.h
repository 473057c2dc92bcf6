// The softmax of a tile of queries over one span of positions, for attention whose products are in floating point.
#pragma once

#include "kernels/vector.h"

namespace livepath {

constexpr int kSpan = 256;
constexpr int kSpanBlocks = kSpan / kBlockTokens;

struct Span {
  // The span's blocks, then the next span's. The last block repeats to fill it.
  const uint8_t* blocks[2 * kSpanBlocks];
  int first_block, length;  // no query of the tile attends outside these
};

// The top score of some positions, and the sum of exp(score - top).
struct Softmax {
  float top, mass;
};

// One query's part in one span.
struct SpanRow {
  Range visible;  // {0, 0} if none of the span is
  float scale;
  Softmax softmax;
};

template <class Isa>
class FloatSoftmax {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;

 public:
  using Operand = typename V::Operand;

  // Returns what the query's scores must be multiplied by.
  static LIVEPATH_INLINE float pack_query(const float* query, int dim, int padded_dim, Operand* packed) {
    for (int i = 0; i < padded_dim; i += V::kLanes) V::store_operands(packed + i, V::load_upto(query + i, dim - i));
    return 1;
  }

  // Turns each row's `visible` scores into weights, and gives the rest of the span a weight of zero.
  LIVEPATH_INLINE void weigh(const Span& span, int rows, SpanRow* parts, float (*scores)[kSpan], Operand (*weights)[kSpan]) {
    const int length = kHasAmx<Isa> ? round_up(span.length, kBlockTokens) : span.length;
    for (int row = 0; row < rows; ++row) parts[row].softmax = weigh_row(scores[row], parts[row].visible, length, parts[row].scale, weights[row]);
  }

  // Reads part of a row's weighted sum of values.
  LIVEPATH_INLINE Floats weighted_sum(int, const float* mixed) const { return V::load(mixed); }

 private:
  static LIVEPATH_INLINE Softmax weigh_row(float* scores, Range visible, int length, float scale, Operand* weights) {
    const int end = round_up(visible.end, V::kLanes);
    for (int i = 0; i < visible.begin; ++i) scores[i] = -__builtin_inff();
    for (int i = visible.end; i < end; ++i) scores[i] = -__builtin_inff();
    Floats tops = V::splat(-__builtin_inff()), mass{};
    for (int i = 0; i < end; i += V::kLanes) tops = V::max(tops, V::load(scores + i));
    const float top = V::max_of(tops);
    for (int i = 0; i < end; i += V::kLanes) {
      const Floats weight = V::exp((V::load(scores + i) - top) * scale);
      mass += weight;
      V::store_operands(weights + i, weight);
    }
    for (int i = end; i < length; i += V::kLanes) V::store_operands(weights + i, Floats{});
    return {top * scale, V::sum_of(mass)};
  }
};

}  // namespace livepath
