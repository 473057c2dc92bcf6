#include "bindings/ops.h"

namespace livepath {
namespace {

StateSlots checked_slots(Array slots, int slot_floats, Array sequences, Array sources, Array targets, Array saves, int rows) {
  const auto memory = checked_matrix<float>(slots, "slots");
  require(memory.columns == slot_floats, "slots", "has the wrong shape");
  return {memory,
          checked_vector<const int32_t>(sequences, rows, "sequences"),
          checked_vector<const int32_t>(sources, sources.size(), "sources"),
          checked_vector<const int32_t>(targets, sources.size(), "targets"),
          checked_vector<const int32_t>(saves, rows, "saves")};
}

void require_slots(const StateSlots& args, int rows, int sequences) {
  for (int row = 0; row < rows; ++row) {
    const int sequence = args.sequences[row];
    if (sequence < 0) continue;
    require_index(sequence, sequences, "sequence");
    require_index(args.targets[sequence], args.slots.rows, "state slot");
    require_index(larger(larger(args.sources[sequence], args.saves[row]), 0), args.slots.rows, "state slot");
  }
}

}  // namespace

DeltaShape delta_shape(int key_heads, int value_heads, int key_dim, int value_dim, int taps, bool is_tiled) {
  constexpr int kMaxHeads = 4096;
  require(key_heads > 0 && value_heads > 0 && value_heads <= kMaxHeads && value_heads % key_heads == 0, "the value heads",
          "do not divide among the key heads, or are too many");
  require(smaller(key_dim, value_dim) > 0 && larger(key_dim, value_dim) <= kMaxStateDim, "the head size", "is out of range");
  require(taps > 0 && taps <= kMaxTaps, "the convolution's length", "is out of range");
  return {key_heads, value_heads, key_dim, value_dim, taps, is_tiled};
}

Launch delta_net(const DeltaShape& shape, Array x, Array taps, Array decay_rates, Array decay_biases, Array slots,
                 Array sequences, Array sources, Array targets, Array saves, Array out) {
  DeltaArgs args{};
  args.shape = shape;
  args.out = checked_matrix<float>(out, "out");
  require(args.out.columns == shape.value_heads * shape.value_dim, "out", "has the wrong shape");
  args.x = checked_matrix<const float>(x, args.out.rows, shape.channels() + 2 * shape.value_heads, "x");
  args.taps = checked_matrix<const float>(taps, shape.taps, shape.channels(), "taps");
  args.decay_rates = checked_vector<const float>(decay_rates, shape.value_heads, "decay_rates");
  args.decay_biases = checked_vector<const float>(decay_biases, shape.value_heads, "decay_biases");
  static_cast<StateSlots&>(args) = checked_slots(slots, shape.slot_floats(), sequences, sources, targets, saves, args.out.rows);

  const auto plan_rows = [args, count = static_cast<int>(sources.size())](Plan& plan, int rows) {
    require_slots(args, rows, count);
    const KernelSet* kernels = &plan.kernels;
    Scratch* scratch = &plan.scratch;
    scratch->reserve(sizeof(float) * args.shape.heads() * rows * args.shape.staged_floats());
    const int tasks = plan.threads * smaller(4, rows);
    plan.add_ranges(args.shape.heads(), tasks, [=](Range heads) {
      for (int head = heads.begin; head < heads.end; ++head) kernels->convolve(args, head, rows, static_cast<float*>(scratch->data()));
    });
    plan.add_ranges(args.shape.value_heads, tasks, [=](Range heads) {
      for (int head = heads.begin; head < heads.end; ++head) kernels->delta_rule(args, head, rows, static_cast<float*>(scratch->data()));
    });
  };
  return {args.out.rows, plan_rows, hold({x, taps, decay_rates, decay_biases, slots, sequences, sources, targets, saves, out})};
}

Launch short_convolution(Array x, Array taps, Array bias, Array slots, Array sequences, Array sources, Array targets, Array saves,
                         Array out) {
  ConvolutionArgs args{};
  args.out = checked_matrix<float>(out, "out");
  const int channels = args.out.columns;
  require(channels <= kMaxExtent / kMaxTaps, "out", "is too wide");
  args.x = checked_matrix<const float>(x, args.out.rows, 3 * channels, "x");
  args.taps = checked_matrix<const float>(taps, "taps");
  require(args.taps.rows <= kMaxTaps && args.taps.columns == channels, "taps", "has the wrong shape");
  args.bias = checked_vector<const float>(bias, channels, "bias");
  const int slot_floats = larger(1, args.taps.rows - 1) * channels;
  static_cast<StateSlots&>(args) = checked_slots(slots, slot_floats, sequences, sources, targets, saves, args.out.rows);

  const auto plan_rows = [args, count = static_cast<int>(sources.size())](Plan& plan, int rows) {
    require_slots(args, rows, count);
    const int pieces = ceil_div(args.out.columns, kConvolutionPiece);
    plan.add_ranges(pieces, row_tasks(plan, rows, args.taps.rows * args.out.columns), [=, kernels = &plan.kernels](Range own) {
      for (int piece = own.begin; piece < own.end; ++piece) kernels->short_convolution(args, piece * kConvolutionPiece, rows);
    });
  };
  return {args.out.rows, plan_rows, hold({x, taps, bias, slots, sequences, sources, targets, saves, out})};
}

}  // namespace livepath
