#include <cstring>

#include "bindings/ops.h"

namespace livepath {
namespace {

PackedWeight checked_weight(Array packed, int inputs) {
  const bf16* data = checked_data<const bf16>(packed, 4, 0, "packed weight");
  const int depth = round_up(inputs, kChunk);
  require(packed.shape(1) == depth / 2 && packed.shape(2) == kStrip && packed.shape(3) == 2 &&
              packed.shape(0) <= kMaxExtent / kStrip,
          "packed weight", "has the wrong shape");
  return {data, static_cast<int>(packed.shape(0)), depth};
}

ptrdiff_t column_offset(const PackedWeight& weight, int column) {
  return weight.strip(column / kStrip) - weight.data + column % kStrip * 2;
}

ptrdiff_t input_offset(int input) { return ptrdiff_t{input} / 2 * kStrip * 2 + input % 2; }

}  // namespace

Launch pack_weight(Array source_array, Array columns_array, Array packed) {
  const auto source = checked_matrix<const bf16>(source_array, "weight");
  const auto* columns = checked_vector<const int32_t>(columns_array, source.rows, "columns");
  const PackedWeight weight = checked_weight(packed, source.columns);
  bf16* destination = checked_data<bf16>(packed, 4, 0, "packed weight");
  const auto plan_rows = [=](Plan& plan, int rows) {
    for (int row = 0; row < rows; ++row) require_index(columns[row], weight.strips * kStrip, "column");
    plan.add_ranges(rows, plan.threads, [=](Range range) {
      for (int row = range.begin; row < range.end; ++row) {
        const bf16* from = source[row];
        bf16* to = destination + column_offset(weight, columns[row]);
        int i = 0;
        for (; i + 2 <= source.columns; i += 2) std::memcpy(to + input_offset(i), from + i, 2 * sizeof(bf16));
        if (i < source.columns) to[input_offset(i)] = from[i];
      }
    });
  };
  return {source.rows, plan_rows, hold({source_array, columns_array, packed})};
}

Launch embed(Array ids_array, Array packed, Array out_array) {
  const auto out = checked_matrix<float>(out_array, "out");
  const auto* ids = checked_vector<const int32_t>(ids_array, out.rows, "token_ids");
  const PackedWeight table = checked_weight(packed, out.columns);
  const auto plan_rows = [=](Plan& plan, int rows) {
    for (int row = 0; row < rows; ++row) require_index(ids[row], table.strips * kStrip, "token id");
    plan.add_ranges(rows, plan.threads, [=](Range range) {
      for (int row = range.begin; row < range.end; ++row) {
        const bf16* from = table.data + column_offset(table, ids[row]);
        for (int i = 0; i < out.columns; ++i) {
          const uint32_t bits = uint32_t{from[input_offset(i)]} << 16;
          std::memcpy(out[row] + i, &bits, sizeof bits);
        }
      }
    });
  };
  return {out.rows, plan_rows, hold({ids_array, packed, out_array})};
}

Launch linear(Array x, Array packed, const std::optional<py::array>& bias, Epilogue epilogue, Array out) {
  LinearArgs whole{};
  whole.x = checked_matrix<const float>(x, "x");
  whole.weight = checked_weight(packed, whole.x.columns);
  whole.bias = bias ? checked_vector<const float>(*bias, whole.weight.strips * kStrip, "bias") : nullptr;
  whole.out = checked_matrix<float>(out, "out");
  whole.epilogue = epilogue;
  const int per_strip = epilogue == Epilogue::kSiluGate ? kPanel : kStrip;
  require(whole.out.rows == whole.x.rows && ceil_div(whole.out.columns, per_strip) == whole.weight.strips, "out",
          "has the wrong shape");

  const auto plan_rows = [whole](Plan& plan, int rows) {
    const KernelSet* kernels = &plan.kernels;
    Scratch* scratch = &plan.scratch;
    LinearArgs args = whole;
    args.x.rows = rows;
    const int tiles = ceil_div(rows, kernels->tile_rows);
    scratch->reserve(size_t{1} * rows * args.weight.depth * kernels->operand_bytes);
    plan.add_ranges(tiles, plan.threads, [=](Range range) {
      for (int tile = range.begin; tile < range.end; ++tile) kernels->pack_rows(args, tiles, tile, scratch->data());
    });
    plan.add_ranges(args.weight.strips, plan.threads,
                    [=](Range strips) { kernels->multiply(args, tiles, scratch->data(), strips); });
  };
  return {whole.x.rows, plan_rows, hold({x, packed, bias ? py::object(*bias) : py::none(), out})};
}

}  // namespace livepath
