// Grouped GEMMs for mixtures of experts. Tokens are sorted by expert while the launch list runs, so one
// captured graph serves every routing.
#include <algorithm>

#include "bindings/weights.h"

namespace livepath {
namespace {

// A step's choices sorted by expert, at the start of the scratch memory. Packed rows follow them.
class Groups {
 public:
  Groups(Scratch* scratch, const int32_t* slots, int experts, int choices)
      : scratch_(scratch), slots_(slots), experts_(experts), choices_(choices) {}

  size_t bytes() const { return ((size_t{2} * experts_ + 2 + choices_) * sizeof(int32_t) / kLine + 1) * kLine; }

  // A choice out of range is clamped to the last expert, because a running list cannot report an error.
  void sort(const int32_t* chosen) const {
    const auto expert_of = [&](int choice) { return std::min<uint32_t>(chosen[choice], experts_ - 1); };
    std::fill_n(starts(), experts_ + 1, 0);
    for (int choice = 0; choice < choices_; ++choice) starts()[expert_of(choice)] += slots_[expert_of(choice)] >= 0;
    busy_count() = 0;
    for (int expert = 0; expert < experts_; ++expert) {
      if (starts()[expert]) busy()[busy_count()++] = expert;
    }
    for (int expert = 1; expert <= experts_; ++expert) starts()[expert] += starts()[expert - 1];
    for (int choice = choices_ - 1; choice >= 0; --choice) {
      if (slots_[expert_of(choice)] >= 0) picks()[--starts()[expert_of(choice)]] = choice;
    }
  }

  // Calls `body(args, packed rows)` for the `index`th expert that was chosen and has a slot, if there are so many.
  template <class Body>
  void with_expert(int index, LinearArgs args, size_t row_bytes, Body body) const {
    if (index >= busy_count()) return;
    const int expert = busy()[index], start = starts()[expert];
    args.weight.data += ptrdiff_t{slots_[expert]} * args.weight.strips * args.weight.strip_bytes;
    if (args.bias) args.bias += ptrdiff_t{expert} * args.weight.strips * kStrip;
    args.rows = starts()[expert + 1] - start;
    args.picks = picks() + start;
    body(args, static_cast<uint8_t*>(scratch_->data()) + bytes() + start * row_bytes);
  }

 private:
  int32_t& busy_count() const { return *static_cast<int32_t*>(scratch_->data()); }
  int32_t* busy() const { return &busy_count() + 1; }
  int32_t* starts() const { return busy() + experts_; }
  int32_t* picks() const { return starts() + experts_ + 1; }

  Scratch* scratch_;
  const int32_t* slots_;
  int experts_, choices_;
};

// [tokens][copies][width], as a row for each copy.
template <class T>
Matrix<T> checked_copies(Array array, int tokens, const char* name) {
  T* data = checked_data<T>(array, 3, 0, name);
  require(array.shape(0) == tokens && tokens * array.shape(1) <= kMaxExtent, name, "has the wrong shape");
  return {data, static_cast<int>(tokens * array.shape(1)), static_cast<int>(array.shape(2)), array.shape(2)};
}

}  // namespace

Launch expert_linear(Array x, Array packed, Format format, OptionalArray biases, Array chosen_array, Array slots_array,
                     Epilogue epilogue, float limit, float alpha, Array out) {
  const auto* slots = checked_data<const int32_t>(slots_array, 1, 0, "slots");
  const auto* chosen = checked_data<const int32_t>(chosen_array, 2, 0, "experts");
  const int tokens = chosen_array.shape(0), count = chosen_array.shape(1);
  LinearArgs whole{};
  whole.x = checked_copies<const float>(x, tokens, "x");
  whole.weight = checked_weight(packed, format, whole.x.columns);
  whole.bias = optional_vector(biases, slots_array.shape(0) * whole.weight.strips * kStrip, "biases");
  whole.scale = 1;
  whole.clamp = {limit, alpha};
  whole.out = checked_copies<float>(out, tokens, "out");
  whole.epilogue = epilogue;
  require(out.shape(1) == count && (x.shape(1) == count || x.shape(1) == 1), "x or out", "does not match the choices");
  whole.fan_out = count / x.shape(1);
  require_outputs(whole);

  const auto plan_rows = [=, experts = static_cast<int>(slots_array.shape(0)), matrices = static_cast<int>(packed.shape(0))](Plan& plan, int rows) {
    int placed = 0;
    for (int expert = 0; expert < experts; ++expert) {
      if (slots[expert] < 0) continue;
      require_index(slots[expert], matrices, "slot");
      ++placed;
    }
    if (placed == 0) return;
    const KernelSet* set = &plan.kernels;
    const size_t row_bytes = packed_row_bytes(set->linear(format, rows), whole.weight);
    const Groups groups(&plan.scratch, slots, experts, rows * count);
    plan.scratch.reserve(groups.bytes() + row_bytes * rows * count);
    plan.add(1, [=](int) { groups.sort(chosen); });

    const int most_busy = smaller(placed, rows * count);
    plan.add(most_busy, [=](int index) {
      groups.with_expert(index, whole, row_bytes, [&](const LinearArgs& args, void* rows_packed) {
        const LinearKernels& kernels = set->linear(format, args.rows);
        kernels.pack_rows(args, {0, ceil_div(args.rows, kernels.tile_rows)}, rows_packed);
      });
    });
    // Experts get unequal numbers of rows, so each thread should have several tasks to even that out.
    const int parts = smaller(whole.weight.strips, ceil_div(4 * plan.threads, smaller(placed, count)));
    plan.add(most_busy * parts, [=](int task) {
      groups.with_expert(task / parts, whole, row_bytes, [&](const LinearArgs& args, const void* rows_packed) {
        set->linear(format, args.rows).multiply(args, rows_packed, share(args.weight.strips, parts, task % parts));
      });
    });
  };
  return {tokens, plan_rows, hold({x, packed, py::cast(biases), chosen_array, slots_array, out})};
}

Launch add_weighted(Array parts_array, Array weights_array, float scale, Array residual_array) {
  const auto weights = checked_matrix<const float>(weights_array, "weights");
  const auto parts = checked_copies<const float>(parts_array, weights.rows, "parts");
  const auto residual = checked_matrix<float>(residual_array, weights.rows, parts.columns, "residual");
  require(parts_array.shape(1) == weights.columns, "parts", "does not match the weights");
  return for_each_row(weights.rows, parts.columns, hold({parts_array, weights_array, residual_array}),
                      [=](const KernelSet& kernels, int row) {
                        for (int i = 0; i < weights.columns; ++i) {
                          kernels.add_scaled(parts[row * weights.columns + i], weights[row][i] * scale, parts.columns, residual[row]);
                        }
                      });
}

}  // namespace livepath
