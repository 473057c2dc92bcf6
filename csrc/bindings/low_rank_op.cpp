// LoRA for a batch whose rows use different adapters. Rows are sorted by adapter each time that the launch
// is planned, so one captured graph serves every mixture.
#include <algorithm>
#include <memory>
#include <numeric>

#include "bindings/ops.h"

namespace livepath {

constexpr int kRowsInTask = 32;

Launch low_rank(Array x_array, Array adapters_array, const std::vector<LowRankPart>& parts, float scale, Array out_array) {
  const auto x = checked_matrix<const float>(x_array, "x");
  const auto out = checked_matrix<float>(out_array, "out");
  const auto* adapters = checked_vector<const int32_t>(adapters_array, x.rows, "adapters");
  require(out.rows == x.rows, "out", "has the wrong shape");

  std::vector<std::pair<int, LowRankUpdate>> updates;
  py::list held;
  for (const auto& [adapter, first_output, outputs, rank, own_scale, weights] : parts) {
    require(rank > 0 && rank <= kMaxRank && rank % kRankStep == 0, "the rank", "is out of range");
    require(first_output >= 0 && outputs > 0 && outputs <= out.columns - first_output, "an update", "does not fit out");
    const int64_t bytes = int64_t{rank} * (round_up(x.columns, kPanel) + round_up(outputs, kOutputStep)) * sizeof(uint16_t);
    const auto* data = checked_data<const uint8_t>(weights, 1, 0, "an update's weights");
    require(weights.shape(0) == bytes && reinterpret_cast<uintptr_t>(data) % 2 == 0, "an update's weights", "have the wrong shape");
    updates.push_back({adapter, {reinterpret_cast<const uint16_t*>(data), rank, x.columns, first_output, outputs, own_scale}});
    held.append(weights);
  }

  const auto plan_rows = [=](Plan& plan, int rows) {
    struct Task {
      LowRankUpdate update;
      Range rows;
    };
    std::vector<int> order(rows);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int a, int b) { return std::pair(adapters[a], a) < std::pair(adapters[b], b); });
    const auto rows_before = [&](int adapter) -> int {
      return std::partition_point(order.begin(), order.end(), [&](int row) { return adapters[row] < adapter; }) - order.begin();
    };
    std::vector<Task> tasks;
    for (const auto& [adapter, update] : updates) {
      for (int first = rows_before(adapter), end = rows_before(adapter + 1); first < end; first += kRowsInTask) {
        tasks.push_back({update, {first, smaller(first + kRowsInTask, end)}});
      }
    }
    if (tasks.empty()) return;
    const int count = tasks.size();
    plan.add(count, [x, out, scale, order = std::move(order), tasks = std::move(tasks), kernels = &plan.kernels](int index) {
      const Task& task = tasks[index];
      const float* inputs[kRowsInTask];
      float* outputs[kRowsInTask];
      for (int i = task.rows.begin; i < task.rows.end; ++i) {
        inputs[i - task.rows.begin] = x[order[i]];
        outputs[i - task.rows.begin] = out[order[i]];
      }
      kernels->add_low_rank(task.update, scale, inputs, outputs, task.rows.end - task.rows.begin);
    });
  };
  return {x.rows, plan_rows, hold({x_array, adapters_array, held, out_array})};
}

}  // namespace livepath
