#include <algorithm>
#include <cmath>

#include "bindings/ops.h"

namespace livepath {
namespace {

void rotate_neighbours(float* head, const float* cos_sin, int width) {
  for (int i = 0; i < width / 2; ++i) {
    const float cos = cos_sin[i], sin = cos_sin[width / 2 + i], low = head[2 * i], high = head[2 * i + 1];
    head[2 * i] = low * cos - high * sin;
    head[2 * i + 1] = high * cos + low * sin;
  }
}

void multiply_by(float factor, float* x, int width) {
  for (int i = 0; i < width; ++i) x[i] *= factor;
}

}  // namespace

Launch rms_norm(Array x_array, Array gain_array, float epsilon, Array out_array) {
  const auto x = checked_matrix<const float>(x_array, "x");
  const auto* gain = checked_vector<const float>(gain_array, gain_array.size(), "gain");
  const int width = gain_array.size();
  require(x.columns % width == 0, "gain", "has the wrong length");
  const auto out = checked_matrix<float>(out_array, x.rows, x.columns, "out");
  return for_each_row(x.rows, x.columns, hold({x_array, gain_array, out_array}), [=](const KernelSet& kernels, int row) {
    for (int i = 0; i < x.columns; i += width) kernels.rms_norm(x[row] + i, gain, epsilon, width, out[row] + i);
  });
}

Launch layer_norm(Array x_array, Array gain_array, Array bias_array, float epsilon, Array out_array) {
  const auto x = checked_matrix<const float>(x_array, "x");
  const auto* gain = checked_vector<const float>(gain_array, x.columns, "gain");
  const auto* bias = checked_vector<const float>(bias_array, x.columns, "bias");
  const auto out = checked_matrix<float>(out_array, x.rows, x.columns, "out");
  const auto body = [=](const KernelSet& kernels, int row) { kernels.layer_norm(x[row], gain, bias, epsilon, x.columns, out[row]); };
  return for_each_row(x.rows, x.columns, hold({x_array, gain_array, bias_array, out_array}), body);
}

Launch gelu(Array x_array, bool is_tanh) {
  const auto x = checked_matrix<float>(x_array, "x");
  return for_each_row(x.rows, x.columns, hold({x_array}), [=](const KernelSet& kernels, int row) { kernels.gelu(x[row], is_tanh, x.columns); });
}

Launch clamp(Array x_array, float low, float high, Array out_array) {
  const auto x = checked_matrix<const float>(x_array, "x");
  const auto out = checked_matrix<float>(out_array, x.rows, x.columns, "out");
  return for_each_row(x.rows, x.columns, hold({x_array, out_array}), [=](const KernelSet&, int row) {
    std::transform(x[row], x[row] + x.columns, out[row], [low, high](float value) { return std::min(std::max(value, low), high); });
  });
}

Launch rotary_angles(Array positions_array, Array frequencies_array, float scale, Array out_array) {
  const auto out = checked_matrix<float>(out_array, "out");
  require(out.columns % 2 == 0, "out", "has an odd width");
  const int half = out.columns / 2;
  const auto* positions = checked_vector<const int32_t>(positions_array, out.rows, "positions");
  const auto* frequencies = checked_vector<const float>(frequencies_array, half, "frequencies");
  return for_each_row(out.rows, out.columns, hold({positions_array, frequencies_array, out_array}),
                      [=](const KernelSet&, int row) {
                        for (int i = 0; i < half; ++i) {
                          const float angle = static_cast<float>(positions[row]) * frequencies[i];
                          out[row][i] = std::cos(angle) * scale;
                          out[row][half + i] = std::sin(angle) * scale;
                        }
                      });
}

Launch rotate(Array heads_array, Array cos_sin_array, bool pairs_neighbours) {
  const auto heads = checked_heads<float>(heads_array, "heads");
  const int width = heads.first.columns;
  const auto cos_sin = checked_matrix<const float>(cos_sin_array, heads.first.rows, width, "cos_sin");
  require(width % 2 == 0, "cos_sin", "has an odd width");
  const auto body = [=](const KernelSet& kernels, int row) {
    for (int head = 0; head < heads.count; ++head) {
      (pairs_neighbours ? rotate_neighbours : kernels.rotate)(heads[head][row], cos_sin[row], width);
    }
  };
  return for_each_row(cos_sin.rows, heads.count * width, hold({heads_array, cos_sin_array}), body);
}

Launch gate(Array gates_array, Activation activation, Array out_array) {
  const auto gates = checked_matrix<const float>(gates_array, "gates");
  const auto out = checked_matrix<float>(out_array, "out");
  require(gates.rows == out.rows && (gates.columns == out.columns || gates.columns == 1), "gates", "has the wrong shape");
  return for_each_row(out.rows, out.columns, hold({gates_array, out_array}), [=](const KernelSet& kernels, int row) {
    kernels.gate(gates[row], gates.columns == 1, activation, out.columns, out[row]);
  });
}

Launch soft_cap(Array x_array, float cap) {
  const auto x = checked_matrix<float>(x_array, "x");
  require(cap > 0, "the cap", "is not positive");
  return for_each_row(x.rows, x.columns, hold({x_array}), [=](const KernelSet& kernels, int row) { kernels.soft_cap(x[row], cap, x.columns); });
}

Launch scale(Array x_array, float factor) {
  const auto x = checked_matrix<float>(x_array, "x");
  return for_each_row(x.rows, x.columns, hold({x_array}), [=](const KernelSet&, int row) { multiply_by(factor, x[row], x.columns); });
}

Launch scale_by_position(Array x_array, Array positions_array, float strength, int period) {
  const auto x = checked_matrix<float>(x_array, "x");
  const auto* positions = checked_vector<const int32_t>(positions_array, x.rows, "positions");
  require(period > 0, "the period", "is not positive");
  return for_each_row(x.rows, x.columns, hold({x_array, positions_array}), [=](const KernelSet&, int row) {
    multiply_by(1 + strength * std::log1p(static_cast<float>(positions[row] / period)), x[row], x.columns);
  });
}

Launch clear(Array x_array) {
  const auto x = checked_matrix<float>(x_array, "x");
  return for_each_row(x.rows, x.columns, hold({x_array}), [=](const KernelSet&, int row) { std::fill_n(x[row], x.columns, 0.0f); });
}

Launch add(Array x_array, Array out_array) {
  const auto x = checked_matrix<const float>(x_array, "x");
  const auto out = checked_matrix<float>(out_array, x.rows, x.columns, "out");
  return for_each_row(x.rows, x.columns, hold({x_array, out_array}),
                      [=](const KernelSet& kernels, int row) { kernels.add_scaled(x[row], 1, x.columns, out[row]); });
}

Launch copy(Array x_array, Array out_array) {
  const auto x = checked_heads<const float>(x_array, "x");
  const auto out = checked_heads<float>(out_array, "out");
  require(std::equal(x_array.shape(), x_array.shape() + 3, out_array.shape()), "out", "has the wrong shape");
  return for_each_row(x.first.rows, x.count * x.first.columns, hold({x_array, out_array}), [=](const KernelSet&, int row) {
    for (int head = 0; head < x.count; ++head) std::copy_n(x[head][row], x.first.columns, out[head][row]);
  });
}

}  // namespace livepath
