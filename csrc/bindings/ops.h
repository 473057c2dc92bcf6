// Each op checks its arrays and returns a launch. `engine/livepath/_native.pyi` describes them.
#pragma once

#include <optional>

#include "bindings/buffers.h"
#include "runtime/executor.h"

namespace livepath {

using Array = const py::array&;

Launch pack_weight(Array source, Array columns, Array packed);
Launch embed(Array token_ids, Array packed, Array out);
Launch linear(Array x, Array packed, const std::optional<py::array>& bias, Epilogue epilogue, Array out);

Launch rms_norm(Array x, Array gain, float epsilon, Array out);
Launch rotary_angles(Array positions, Array frequencies, float scale, Array out);
Launch rotate(Array heads, Array cos_sin);

Launch store_kv(Array keys, Array values, Array cache, Array positions, Array sequences, Array block_tables);
Launch attend(Array queries, Array cache, Array positions, Array sequences, Array block_tables, int head_dim,
              float scale, Array out);

Launch sample(Array logits, Array temperature, Array top_k, Array top_p, Array min_p, Array keys, Array out);

// Tasks for rows that each cost about `width` operations: none too small to repay a hand-over.
inline int row_tasks(const Plan& plan, int rows, int width) {
  constexpr int kWorthATask = 8192;
  return larger(1, smaller(plan.threads, rows / ceil_div(kWorthATask, width)));
}

}  // namespace livepath
