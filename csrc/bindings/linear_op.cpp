#include "bindings/weights.h"

namespace livepath {

Launch linear(Array x, Array packed, Format format, OptionalArray bias, float scale, Epilogue epilogue,
              Array out) {
  LinearArgs whole{};
  whole.x = checked_matrix<const float>(x, "x");
  whole.weight = checked_weight(packed, format, whole.x.columns);
  whole.bias = optional_vector(bias, whole.weight.strips * kStrip, "bias");
  whole.scale = scale;
  whole.out = checked_matrix<float>(out, "out");
  whole.epilogue = epilogue;
  require(whole.out.rows == whole.x.rows, "out", "has the wrong shape");
  require_outputs(whole);

  const auto plan_rows = [whole](Plan& plan, int rows) {
    const LinearKernels* kernels = &plan.kernels.linear(whole.weight.format, rows);
    Scratch* scratch = &plan.scratch;
    LinearArgs args = whole;
    args.rows = rows;
    scratch->reserve(rows * packed_row_bytes(*kernels, args.weight));
    plan.add_ranges(ceil_div(rows, kernels->tile_rows), plan.threads,
                    [=](Range tiles) { kernels->pack_rows(args, tiles, scratch->data()); });
    // One task for each thread streams memory best. With many rows, more let a quick thread help a slow one.
    const int tasks = plan.threads * smaller(8, ceil_div(rows, 16));
    plan.add_ranges(args.weight.strips, tasks, [=](Range strips) { kernels->multiply(args, scratch->data(), strips); });
  };
  return {whole.x.rows, plan_rows, hold({x, packed, py::cast(bias), out})};
}

Launch head_linear(Array x_array, Array packed, Format format, Array out_array) {
  const auto x = checked_heads<const float>(x_array, "x");
  const auto out = checked_heads<float>(out_array, "out");
  const LinearArgs first{x.first, checked_weight(packed, format, x.first.columns), nullptr, 1, out.first, Epilogue::kStore, 0, nullptr, 1};
  require(out.first.rows == x.first.rows && out.count == x.count && packed.shape(0) == x.count, "out", "has the wrong shape");
  require_outputs(first);

  const auto plan_rows = [=](Plan& plan, int rows) {
    const LinearKernels* kernels = &plan.kernels.linear(format, rows);
    Scratch* scratch = &plan.scratch;
    const size_t head_bytes = rows * packed_row_bytes(*kernels, first.weight);
    scratch->reserve(x.count * head_bytes);
    plan.add(x.count, [=](int head) {
      LinearArgs args = first;
      args.x = x[head];
      args.out = out[head];
      args.rows = rows;
      args.weight.data += ptrdiff_t{head} * args.weight.strips * args.weight.strip_bytes;
      void* own = static_cast<uint8_t*>(scratch->data()) + head * head_bytes;
      kernels->pack_rows(args, {0, ceil_div(rows, kernels->tile_rows)}, own);
      kernels->multiply(args, own, {0, args.weight.strips});
    });
  };
  return {x.first.rows, plan_rows, hold({x_array, packed, out_array})};
}

}  // namespace livepath
