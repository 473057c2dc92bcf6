// Row-wise kernels: norms, activations and RoPE.
#pragma once

#include "kernels/vector.h"

namespace livepath {

template <class Isa>
class Rows {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;

 public:
  static void rms_norm(const float* x, const float* gain, float epsilon, int width, float* out) {
    Floats squares{};
    for (int i = 0; i < width; i += V::kLanes) {
      const Floats value = V::load_upto(x + i, width - i);
      squares = Isa::fma(value, value, squares);
    }
    const float scale = 1.0f / __builtin_sqrtf(V::sum_of(squares) / width + epsilon);
    for (int i = 0; i < width; i += V::kLanes) {
      const int left = width - i;
      V::store_upto(out + i, left, V::load_upto(x + i, left) * scale * V::load_upto(gain + i, left));
    }
  }

  static void layer_norm(const float* x, const float* gain, const float* bias, float epsilon, int width, float* out) {
    Floats sums{};
    for (int i = 0; i < width; i += V::kLanes) sums += V::load_upto(x + i, width - i);
    const float mean = V::sum_of(sums) / width;
    for (int i = 0; i < width; i += V::kLanes) V::store_upto(out + i, width - i, V::load_upto(x + i, width - i) - mean);
    rms_norm(out, gain, epsilon, width, out);
    add_scaled(bias, 1, width, out);
  }

  static void gelu(float* x, bool is_tanh, int width) {
    for (int i = 0; i < width; i += V::kLanes) {
      const Floats value = V::load_upto(x + i, width - i);
      V::store_upto(x + i, width - i, is_tanh ? V::gelu(value) : V::exact_gelu(value));
    }
  }

  // cap * tanh(x / cap), where tanh(y) is (1 - e^-2y) / (1 + e^-2y) and is odd.
  static void soft_cap(float* x, float cap, int width) {
    for (int i = 0; i < width; i += V::kLanes) {
      const Floats value = V::load_upto(x + i, width - i), decay = V::exp(V::max(value, -value) * (-2 / cap));
      const Floats size = (1.0f - decay) / (1.0f + decay) * cap;
      V::store_upto(x + i, width - i, value < 0.0f ? -size : size);
    }
  }

  static void add_scaled(const float* x, float scale, int width, float* out) {
    for (int i = 0; i < width; i += V::kLanes) {
      const int left = width - i;
      V::store_upto(out + i, left, Isa::fma(V::load_upto(x + i, left), V::splat(scale), V::load_upto(out + i, left)));
    }
  }

  // Multiplies `out` by the activation of its gates, or of one gate that all its values share. SiLU and
  // GELU give the bits of the products' own epilogues.
  static void gate(const float* gates, bool is_shared, Activation activation, int width, float* out) {
    for (int i = 0; i < width; i += V::kLanes) {
      const int left = width - i;
      const Floats own = is_shared ? V::splat(*gates) : V::load_upto(gates + i, left), value = V::load_upto(out + i, left);
      V::store_upto(out + i, left,
                    activation == Activation::kSigmoid ? V::times_sigmoid(value, own)
                    : activation == Activation::kSilu  ? V::silu(own) * value
                    : activation == Activation::kGelu  ? V::exact_gelu(own) * value
                                                       : V::gelu(own) * value);
    }
  }

  // RoPE: dimension i is rotated together with dimension i + width / 2.
  static void rotate(float* head, const float* cos_sin, int width) {
    const int half = width / 2;
    for (int i = 0; i < half; i += V::kLanes) {
      const int left = half - i;
      const Floats cos = V::load_upto(cos_sin + i, left), sin = V::load_upto(cos_sin + half + i, left);
      const Floats low = V::load_upto(head + i, left), high = V::load_upto(head + half + i, left);
      V::store_upto(head + i, left, low * cos - high * sin);
      V::store_upto(head + half + i, left, high * cos + low * sin);
    }
  }
};

}  // namespace livepath
