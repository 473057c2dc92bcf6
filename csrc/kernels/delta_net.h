// The gated delta net: a short causal convolution, and then a recurrence on a matrix for each value head.
//
// Prompts and decode steps run the same token-by-token recurrence, so chunking changes no bit.
#pragma once

#include "kernels/vector.h"

namespace livepath {

template <class Isa>
class DeltaNet {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;

 public:
  // Stages a head of queries or keys at unit length, or a head of values with its beta and decay.
  static void convolve(const DeltaArgs& args, int head, int rows, float* staged) {
    const DeltaShape shape = args.shape;
    const int value_head = head - 2 * shape.key_heads, past = shape.taps - 1;
    const int dim = value_head < 0 ? shape.key_dim : shape.value_dim;
    const int column = value_head < 0 ? head * dim : 2 * shape.key_heads * shape.key_dim + value_head * dim;
    args.for_each_sequence(rows, [&](int sequence, Range own) {
      float history[kMaxTaps - 1][kMaxStateDim];
      for (int tap = 0; tap < past; ++tap) load_or_zero(args, sequence, tap * shape.channels() + column, dim, history[tap]);
      for (int row = own.begin; row < own.end; ++row) {
        const float* inputs[kMaxTaps];
        for (int tap = 0; tap <= past; ++tap) {
          inputs[tap] = row - past + tap < own.begin ? history[row - own.begin + tap] : args.x[row - past + tap] + column;
        }
        float* out = staged + (ptrdiff_t{head} * rows + row) * shape.staged_floats();
        const float squares = filter(args, inputs, column, dim, out);
        if (value_head < 0) {
          scale(out, dim, 1 / __builtin_sqrtf((squares + 1e-6f) * (head < shape.key_heads ? dim : 1)));
        } else {
          stage_gates(args, row, value_head, out + round_up(dim, kStrip));
        }
        const int slots[] = {args.saves[row], row + 1 == own.end ? args.targets[sequence] : -1};
        for (int slot : slots) {
          for (int tap = 0; tap < past && slot >= 0; ++tap) {
            __builtin_memcpy(args.slots[slot] + tap * shape.channels() + column, inputs[tap + 1], dim * sizeof(float));
          }
        }
      }
    });
  }

  // A matrix's columns are independent, so it is kept as strips that each stay in the first-level cache.
  static void delta_rule(const DeltaArgs& args, int head, int rows, const float* staged) {
    const DeltaShape shape = args.shape;
    const int key_head = shape.is_tiled ? head % shape.key_heads : head / (shape.value_heads / shape.key_heads);
    const int strip_floats = shape.key_dim * kStrip;
    const auto at = [&](int index, int row) { return staged + (ptrdiff_t{index} * rows + row) * shape.staged_floats(); };
    args.for_each_sequence(rows, [&](int sequence, Range own) {
      for (int column = 0; column < shape.value_dim; column += kStrip) {
        alignas(64) float working[kMaxStateDim * kStrip];
        const int offset = shape.history_floats() + head * shape.matrix_floats() + column * shape.key_dim;
        const float* from = args.sources[sequence] < 0 ? working : args.slots[args.sources[sequence]] + offset;
        if (from == working) __builtin_memset(working, 0, strip_floats * sizeof(float));
        for (int row = own.begin; row < own.end; ++row) {
          float* to = row + 1 == own.end ? args.slots[args.targets[sequence]] + offset : working;
          const float *values = at(2 * shape.key_heads + head, row), *gates = values + round_up(shape.value_dim, kStrip);
          const Token token{at(key_head, row), at(shape.key_heads + key_head, row), values + column, gates[0], gates[1]};
          advance(from, to, token, shape.key_dim, shape.value_dim - column, args.out[row] + head * shape.value_dim + column);
          if (args.saves[row] >= 0) __builtin_memmove(args.slots[args.saves[row]] + offset, to, strip_floats * sizeof(float));
          from = to;
        }
      }
    });
  }

 private:
  static constexpr int kVectors = kStrip / V::kLanes;

  struct Token {
    const float *query, *key, *value;
    float beta, decay;
  };

  static LIVEPATH_INLINE void load_or_zero(const DeltaArgs& args, int sequence, int offset, int count, float* out) {
    const int slot = args.sources[sequence];
    for (int i = 0; i < count; ++i) out[i] = slot < 0 ? 0 : args.slots[slot][offset + i];
  }

  // Writes whole strips, with zeros after `dim`, and returns the sum of their squares.
  static LIVEPATH_INLINE float filter(const DeltaArgs& args, const float* const* inputs, int column, int dim, float* out) {
    Floats squares{};
    for (int i = 0; i < round_up(dim, kStrip); i += V::kLanes) {
      Floats sum{};
      for (int tap = 0; tap < args.shape.taps; ++tap) {
        sum = Isa::fma(V::load_upto(inputs[tap] + i, dim - i), V::load_upto(args.taps[tap] + column + i, dim - i), sum);
      }
      sum = V::silu(sum);
      squares = Isa::fma(sum, sum, squares);
      V::store(out + i, sum);
    }
    return V::sum_of(squares);
  }

  static LIVEPATH_INLINE void scale(float* values, int count, float factor) {
    for (int i = 0; i < count; i += V::kLanes) V::store(values + i, V::load(values + i) * factor);
  }

  static LIVEPATH_INLINE void stage_gates(const DeltaArgs& args, int row, int head, float* out) {
    const float* gates = args.x[row] + args.shape.channels() + head;
    const float time = gates[args.shape.value_heads] + args.decay_biases[head];
    out[0] = 1 / (1 + __builtin_expf(-gates[0]));
    out[1] = __builtin_expf(-args.decay_rates[head] * (time > 20 ? time : __builtin_log1pf(__builtin_expf(time))));
  }

  // The delta rule: the state decays, its prediction for the key moves towards the value, and it is then
  // applied to the query.
  static LIVEPATH_INLINE void advance(const float* from, float* to, Token token, int key_dim, int outputs, float* out) {
    Floats change[kVectors] = {}, answer[kVectors] = {};
    for (int i = 0; i < key_dim; ++i) {
      LIVEPATH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        change[v] = Isa::fma(V::load(from + i * kStrip + v * V::kLanes), V::splat(token.key[i]), change[v]);
      }
    }
    LIVEPATH_UNROLL
    for (int v = 0; v < kVectors; ++v) change[v] = (V::load(token.value + v * V::kLanes) - change[v] * token.decay) * token.beta;
    for (int i = 0; i < key_dim; ++i) {
      const Floats key = V::splat(token.key[i]), query = V::splat(token.query[i]);
      // Prefetches the next strip meanwhile.
      for (int line = 0; line < kStrip; line += kPanel) __builtin_prefetch(from + (key_dim + i) * kStrip + line, 0, 2);
      LIVEPATH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats state = Isa::fma(change[v], key, V::load(from + i * kStrip + v * V::kLanes) * token.decay);
        V::store(to + i * kStrip + v * V::kLanes, state);
        answer[v] = Isa::fma(state, query, answer[v]);
      }
    }
    LIVEPATH_UNROLL
    for (int v = 0; v < kVectors; ++v) V::store_upto(out + v * V::kLanes, outputs - v * V::kLanes, answer[v]);
  }
};

}  // namespace livepath
