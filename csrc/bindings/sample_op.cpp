#include <algorithm>
#include <cmath>
#include <functional>

#include "bindings/ops.h"

namespace livepath {
namespace {

struct Distribution {
  const float* logits;
  int count;
  float top, inv_temp;

  // The logit whose probability is `ratio` times the top token's.
  float logit_at(float ratio) const { return top + std::log(ratio) / inv_temp; }
};

float top_k_floor(const Distribution& row, int k, float* work) {
  std::partial_sort_copy(row.logits, row.logits + row.count, work, work + k, std::greater<float>());
  return work[k - 1];
}

// The least logit of the likeliest tokens that together hold `top_p` of the mass above `floor`.
float top_p_floor(const KernelSet& kernels, const Distribution& row, float top_p, float floor, float* work) {
  const float mass = kernels.mass(row.logits, row.count, row.top, row.inv_temp, floor);
  // Tokens below this are outside the top-p set: all of them together could not fill the tail.
  const float negligible = std::max(floor, row.logit_at((1.0f - top_p) * mass / row.count));
  float* end = std::copy_if(row.logits, row.logits + row.count, work, [=](float logit) { return logit >= negligible; });
  std::make_heap(work, end);
  float least = row.top;
  for (double held = 0.0; end != work && held < double{top_p} * mass; std::pop_heap(work, end--)) {
    least = work[0];
    held += std::exp((least - row.top) * row.inv_temp);
  }
  return least;
}

int sample_row(const KernelSet& kernels, const float* logits, int count, float temperature, int top_k, float top_p,
               float min_p, uint64_t key, float* work) {
  const int top_token = kernels.argmax(logits, count);
  if (top_token < 0 || !(temperature > 0.0f)) return top_token;
  const Distribution row{logits, count, logits[top_token], 1.0f / temperature};
  float floor = row.logit_at(min_p);
  if (top_k > 0 && top_k < count) floor = std::max(floor, top_k_floor(row, top_k, work));
  if (top_p < 1.0f) floor = top_p_floor(kernels, row, top_p, floor, work);
  return kernels.draw(logits, count, top_token, row.inv_temp, floor, key);
}

}  // namespace

Launch sample(Array logits_array, Array temperature_array, Array top_k_array, Array top_p_array, Array min_p_array,
              Array keys_array, Array out_array) {
  const auto logits = checked_matrix<const float>(logits_array, "logits");
  const auto* temperature = checked_vector<const float>(temperature_array, logits.rows, "temperature");
  const auto* top_k = checked_vector<const int32_t>(top_k_array, logits.rows, "top_k");
  const auto* top_p = checked_vector<const float>(top_p_array, logits.rows, "top_p");
  const auto* min_p = checked_vector<const float>(min_p_array, logits.rows, "min_p");
  const auto* keys = checked_vector<const uint64_t>(keys_array, logits.rows, "keys");
  auto* out = checked_vector<int32_t>(out_array, logits.rows, "out");

  const auto plan_rows = [=](Plan& plan, int rows) {
    const int tasks = smaller(rows, plan.threads);
    plan.scratch.reserve(sizeof(float) * tasks * logits.columns);
    plan.add(tasks, [=, kernels = &plan.kernels, scratch = &plan.scratch](int task) {
      float* work = static_cast<float*>(scratch->data()) + ptrdiff_t{task} * logits.columns;
      for (int row = task; row < rows; row += tasks) {
        out[row] = sample_row(*kernels, logits[row], logits.columns, temperature[row], top_k[row], top_p[row],
                              min_p[row], keys[row], work);
      }
    });
  };
  return {logits.rows, plan_rows,
          hold({logits_array, temperature_array, top_k_array, top_p_array, min_p_array, keys_array, out_array})};
}

}  // namespace livepath
