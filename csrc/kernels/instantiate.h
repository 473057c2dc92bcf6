// An `Isa` must be declared in an anonymous namespace, which keeps its kernels out of other files.
#pragma once

#include <utility>

#include "kernels/attention_amx.h"
#include "kernels/delta_net.h"
#include "kernels/kv_bf16.h"
#include "kernels/kv_int16.h"
#include "kernels/kv_latent.h"
#include "kernels/kv_q8.h"
#include "kernels/low_rank.h"
#include "kernels/product_bf16.h"
#include "kernels/product_f16.h"
#include "kernels/product_int16.h"
#include "kernels/product_quantized.h"
#include "kernels/rows.h"
#include "kernels/sampling.h"
#include "kernels/short_convolution.h"

namespace livepath {

// `Unrounded` is the same instruction set without its bf16 dot product.
template <class Isa, class Unrounded = Isa>
constexpr FloatKernels float_kernels() {
  FloatKernels set{};
  set.bf16_linear = Linear<Isa, Bf16Product<Isa>>::kernels();
  set.f16_linear = Linear<Unrounded, F16Product<Unrounded>>::kernels();
  set.bf16_attention = Attention<Isa, Bf16Kv<Isa>>::kernels();
  set.q8_attention = Attention<Unrounded, Q8Kv<Unrounded>>::kernels();
  set.latent_attention = Attention<Unrounded, LatentKv<Unrounded>>::kernels();
  set.convolve = DeltaNet<Isa>::convolve;
  set.delta_rule = DeltaNet<Isa>::delta_rule;
  set.short_convolution = ShortConvolution<Isa>::run;
  set.rms_norm = Rows<Isa>::rms_norm;
  set.layer_norm = Rows<Isa>::layer_norm;
  set.gelu = Rows<Isa>::gelu;
  set.soft_cap = Rows<Isa>::soft_cap;
  set.rotate = Rows<Isa>::rotate;
  set.gate = Rows<Isa>::gate;
  set.add_low_rank = LowRank<Isa>::add;
  set.add_scaled = Rows<Isa>::add_scaled;
  set.argmax = Sampling<Isa>::argmax;
  set.mass = Sampling<Isa>::mass;
  set.draw = Sampling<Isa>::draw;
  return set;
}

using QuantizedFormats = std::make_integer_sequence<int, kQuantizedFormats>;

template <class Isa>
constexpr Int16Kernels int16_kernels() {
  return {Linear<Isa, Int16Product<Isa>>::kernels(),
          Attention<Isa, Int16Kv<Isa>, AttentionProducts<Int16Pairs<Isa>, Int16Kv<Isa>>, Int16Softmax<Isa>>::kernels()};
}

template <class Isa, int... Formats>
constexpr IntegerKernels integer_kernels(std::integer_sequence<int, Formats...>, Int16Kernels int16 = {}) {
  return {{Linear<Isa, QuantizedProduct<Isa, static_cast<Format>(Formats)>>::kernels()...}, int16};
}

template <class Isa, int... Formats>
constexpr AmxKernels amx_kernels(std::integer_sequence<int, Formats...>) {
  return {Linear<Isa, AmxBf16Product<Isa>>::kernels(),
          {Linear<Isa, AmxQuantizedProduct<Isa, static_cast<Format>(Formats)>>::kernels()...},
          Attention<Isa, Bf16Kv<Isa>, AmxAttentionProducts<Isa>>::kernels()};
}

}  // namespace livepath
