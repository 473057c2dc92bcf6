// Each op checks its arrays and returns a launch. `engine/livepath/_native.pyi` describes them.
#pragma once

#include <optional>
#include <tuple>

#include "bindings/buffers.h"
#include "runtime/executor.h"

namespace livepath {

using Array = const py::array&;
using OptionalArray = const std::optional<py::array>&;

bool quantize(Array values, Format format, Array blocks);
void set_codebook(Format format, Array values);
Launch pack_weight(Array source, Format format, int inputs, Array columns, Array packed);
Launch embed(Array token_ids, Array packed, Format format, float scale, Array out);
Launch linear(Array x, Array packed, Format format, OptionalArray bias, float scale, Epilogue epilogue, Array out);
Launch head_linear(Array x, Array packed, Format format, Array out);
// An adapter's number, its first output and how many it has, its rank, its scale, and its packed matrices.
using LowRankPart = std::tuple<int, int, int, int, float, py::array>;
Launch low_rank(Array x, Array adapters, const std::vector<LowRankPart>& parts, float scale, Array out);

Launch route(Array logits, bool is_sigmoid, bool renormalizes, int groups, int kept_groups, OptionalArray bias,
             OptionalArray scales, Array chosen, Array weights);
Launch expert_linear(Array x, Array packed, Format format, OptionalArray biases, Array chosen, Array slots, Epilogue epilogue,
                     float limit, float alpha, Array out);
Launch add_weighted(Array parts, Array weights, float scale, Array residual);

Launch rms_norm(Array x, Array gain, float epsilon, Array out);
Launch layer_norm(Array x, Array gain, Array bias, float epsilon, Array out);
Launch gelu(Array x, bool is_tanh);
Launch clamp(Array x, float low, float high, Array out);
Launch rotary_angles(Array positions, Array frequencies, float scale, Array out);
Launch rotate(Array heads, Array cos_sin, bool pairs_neighbours);
Launch gate(Array gates, Activation activation, Array out);
Launch soft_cap(Array x, float cap);
Launch scale(Array x, float factor);
Launch scale_by_position(Array x, Array positions, float strength, int period);
Launch clear(Array x);
Launch add(Array x, Array out);
Launch copy(Array x, Array out);

int kv_block_bytes(int head_dim, KvFormat format);
Launch store_kv(Array keys, Array values, Array cache, KvFormat format, Array positions, Array sequences, Array block_tables);
Launch attend(Array queries, Array cache, KvFormat format, Array positions, Array sequences, Array block_tables,
              Array anchors, int head_dim, int value_dim, int window, float scale, OptionalArray sinks, Array out);

DeltaShape delta_shape(int key_heads, int value_heads, int key_dim, int value_dim, int taps, bool is_tiled);
Launch delta_net(const DeltaShape& shape, Array x, Array taps, Array decay_rates, Array decay_biases, Array slots,
                 Array sequences, Array sources, Array targets, Array saves, Array out);
Launch short_convolution(Array x, Array taps, Array bias, Array slots, Array sequences, Array sources, Array targets, Array saves,
                         Array out);

Launch sample(Array logits, Array temperature, Array top_k, Array top_p, Array min_p, Array keys, Array out);

// The number of tasks for rows of about `width` operations each, such that each task is worth scheduling.
inline int row_tasks(const Plan& plan, int rows, int width) {
  constexpr int kMinWorkPerTask = 8192;
  return larger(1, smaller(plan.threads, rows / ceil_div(kMinWorkPerTask, width)));
}

// A launch that calls `body(kernels, row)` for each live row.
template <class Body>
Launch for_each_row(int all_rows, int width, std::shared_ptr<void> buffers, Body body) {
  const auto plan_rows = [=](Plan& plan, int rows) {
    plan.add_ranges(rows, row_tasks(plan, rows, width), [body, kernels = &plan.kernels](Range range) {
      for (int row = range.begin; row < range.end; ++row) body(*kernels, row);
    });
  };
  return {all_rows, plan_rows, std::move(buffers)};
}

}  // namespace livepath
