#include <cmath>

#include "bindings/ops.h"

namespace livepath {

Launch rms_norm(Array x_array, Array gain_array, float epsilon, Array out_array) {
  const auto x = checked_matrix<const float>(x_array, "x");
  const auto* gain = checked_vector<const float>(gain_array, x.columns, "gain");
  const auto out = checked_matrix<float>(out_array, x.rows, x.columns, "out");
  return for_each_row(x.rows, x.columns, hold({x_array, gain_array, out_array}), [=](const KernelSet& kernels, int row) {
    kernels.rms_norm(x[row], gain, epsilon, x.columns, out[row]);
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

Launch rotate(Array heads_array, Array cos_sin_array) {
  const auto heads = checked_matrix<float>(heads_array, "heads");
  const auto cos_sin = checked_matrix<const float>(cos_sin_array, "cos_sin");
  require(cos_sin.rows == heads.rows && cos_sin.columns % 2 == 0 && heads.columns % cos_sin.columns == 0, "cos_sin",
          "has the wrong shape");
  return for_each_row(heads.rows, heads.columns, hold({heads_array, cos_sin_array}), [=](const KernelSet& kernels, int row) {
    kernels.rotate(heads[row], cos_sin[row], cos_sin.columns, heads.columns);
  });
}

}  // namespace livepath
