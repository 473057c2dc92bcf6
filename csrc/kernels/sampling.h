// The passes over a whole row of logits that sampling needs.
#pragma once

#include "kernels/vector.h"

namespace livepath {

template <class Isa>
class Sampling {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;

 public:
  static int argmax(const float* logits, int count) {
    Floats tops = V::splat(kMinusInf);
    Words invalid{};
    for (int i = 0; i < count; i += V::kLanes) {
      const Floats value = V::load_upto(logits + i, count - i, kMinusInf);
      invalid |= (Words)(value != value);
      tops = V::max(tops, value);
    }
    const float top = V::max_of(tops);
    if (Isa::any(invalid) || !__builtin_isfinite(top)) return -1;
    int token = 0;
    while (token + V::kLanes < count && !Isa::any((Words)(V::load(logits + token) == top))) token += V::kLanes;
    while (token + 1 < count && logits[token] != top) ++token;
    return token;
  }

  static float mass(const float* logits, int count, float top, float inv_temp, float floor) {
    Floats sum{};
    for (int i = 0; i < count; i += V::kLanes) sum += weights(logits + i, count - i, top, inv_temp, floor);
    return V::sum_of(sum);
  }

  // Gumbel-max sampling, without its outer logarithm: the token with the largest weight / -log(1 - u) wins.
  // That divisor is at least u, which rules out nearly every token before any logarithm is taken.
  static int draw(const float* logits, int count, int top_token, float inv_temp, float floor, uint64_t key) {
    Words tokens;
    for (int lane = 0; lane < V::kLanes; ++lane) tokens[lane] = lane;
    int winner = top_token;
    float best = 0.0f;
    for (int i = 0; i < count; i += V::kLanes, tokens += V::kLanes) {
      const Floats weight = weights(logits + i, count - i, logits[top_token], inv_temp, floor);
      const Floats u = uniform(tokens, key);
      if (!Isa::any((Words)(weight > u * best))) continue;
      for (int lane = 0; lane < V::kLanes; ++lane) {
        const float score = weight[lane] / -__builtin_log1pf(-u[lane]);
        if (score > best) best = score, winner = i + lane;
      }
    }
    return winner;
  }

 private:
  static constexpr float kMinusInf = -__builtin_inff();

  static LIVEPATH_INLINE Floats weights(const float* logits, int left, float top, float inv_temp, float floor) {
    const Floats value = V::load_upto(logits, left, kMinusInf);
    return value >= floor ? V::exp((value - top) * inv_temp) : Floats{};
  }

  // MurmurHash3's finaliser.
  static LIVEPATH_INLINE Words mix_bits(Words x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
  }

  // Uniform noise in (0, 1). It is finest near 0, which is where an unlikely token must land to win.
  static LIVEPATH_INLINE Floats uniform(Words tokens, uint64_t key) {
    const Words bits = mix_bits(mix_bits(tokens ^ static_cast<uint32_t>(key)) ^ static_cast<uint32_t>(key >> 32));
    using Ints = decltype(Floats{} < Floats{});
    return (__builtin_convertvector((Ints)(bits >> 1), Floats) + 0.5f) * 0x1.fffffep-32f;
  }
};

}  // namespace livepath
