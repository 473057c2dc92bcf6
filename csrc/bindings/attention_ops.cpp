#include "bindings/ops.h"

namespace livepath {
namespace {

int padded(int head_dim, KvFormat format) { return round_up(head_dim, format == KvFormat::kQ8 ? kChunk : kPanel); }

// Bytes as [group][head][block][block_bytes].
KvCache checked_cache(Array cache, KvFormat format, int head_dim) {
  uint8_t* data = checked_data<uint8_t>(cache, 4, 1, "cache");
  const int block_bytes = kv_block_bytes(head_dim, format);
  require(cache.shape(0) <= kMaxExtent / kBlockGroup && cache.shape(2) == kBlockGroup && cache.shape(3) == block_bytes,
          "cache", "has the wrong shape");
  require((reinterpret_cast<uintptr_t>(data) | cache.strides(0)) % alignof(bf16) == 0, "cache", "is misaligned");
  return {data, format, static_cast<int>(cache.shape(0)) * kBlockGroup, static_cast<int>(cache.shape(1)),
          padded(head_dim, format), block_bytes, cache.strides(0)};
}

AttentionMetadata checked_tokens(Array positions, Array sequences, Array block_tables, int rows) {
  return {checked_vector<const int32_t>(positions, rows, "positions"),
          checked_vector<const int32_t>(sequences, rows, "sequences"),
          checked_matrix<const int32_t>(block_tables, "block_tables")};
}

const AttentionKernels* kernels_for(const Plan& plan, const KvCache& cache) {
  const AttentionKernels& kernels = plan.kernels.attention(cache);
  require(kernels.attend != nullptr, "the cache's format", "has no kernel in this instruction set");
  return &kernels;
}

// Checks each row's own block and, with `history`, every block before it.
void require_blocks(const AttentionMetadata& tokens, int rows, const KvCache& cache, bool history) {
  int checked = 0;
  for (int row = 0; row < rows; ++row) {
    const int sequence = tokens.sequences[row];
    if (sequence < 0) continue;
    require_index(sequence, tokens.block_tables.rows, "sequence");
    require_index(tokens.positions[row], kMaxExtent, "position");
    const int last = tokens.positions[row] / kBlockTokens;
    require_index(last, tokens.block_tables.columns, "block table column");
    if (row > 0 && sequence != tokens.sequences[row - 1]) checked = 0;
    if (!history) checked = last;
    for (; checked <= last; ++checked) require_index(tokens.block_tables[sequence][checked], cache.blocks, "block");
  }
}

}  // namespace

int kv_block_bytes(int head_dim, KvFormat format) {
  const bool is_latent = format == KvFormat::kLatent;
  require_index(static_cast<int>(format), static_cast<int>(KvFormat::kLatent) + 1, "cache format");
  require(head_dim > 0 && head_dim <= (is_latent ? kMaxLatentDim : kMaxHeadDim), "the head size", "is out of range");
  const int values = (is_latent ? 1 : 2) * kBlockTokens * padded(head_dim, format);
  return format == KvFormat::kQ8 ? values + values / kChunk * sizeof(bf16) : values * sizeof(bf16);
}

Launch store_kv(Array keys, Array values, Array cache, KvFormat format, Array positions, Array sequences, Array block_tables) {
  StoreKvArgs args{};
  args.keys = checked_matrix<const float>(keys, "keys");
  args.values = format == KvFormat::kLatent ? args.keys : checked_matrix<const float>(values, args.keys.rows, args.keys.columns, "values");
  args.tokens = checked_tokens(positions, sequences, block_tables, args.keys.rows);
  require(cache.ndim() == 4 && cache.shape(1) > 0 && args.keys.columns % cache.shape(1) == 0, "keys",
          "do not divide into the cache's heads");
  args.head_dim = args.keys.columns / cache.shape(1);
  args.cache = checked_cache(cache, format, args.head_dim);

  const auto plan_rows = [args](Plan& plan, int rows) {
    require_blocks(args.tokens, rows, args.cache, false);
    // Neighbouring tokens share words of the cache, so threads divide the heads and not the rows.
    const AttentionKernels* kernels = kernels_for(plan, args.cache);
    plan.add_ranges(args.cache.heads, row_tasks(plan, rows, 4 * args.keys.columns), [=](Range heads) {
      for (int head = heads.begin; head < heads.end; ++head) kernels->store_kv(args, head, rows);
    });
  };
  return {args.keys.rows, plan_rows, hold({keys, values, cache, positions, sequences, block_tables})};
}

Launch attend(Array queries, Array cache, KvFormat format, Array positions, Array sequences, Array block_tables,
              Array anchors, int head_dim, int value_dim, int window, float scale, OptionalArray sinks, Array out) {
  AttentionArgs args{};
  args.queries = checked_matrix<const float>(queries, "queries");
  args.cache = checked_cache(cache, format, head_dim);
  require(value_dim > 0 && value_dim <= head_dim, "the values' size", "is out of range");
  args.out = checked_matrix<float>(out, args.queries.rows, args.queries.columns / head_dim * value_dim, "out");
  args.tokens = checked_tokens(positions, sequences, block_tables, args.queries.rows);
  args.head_dim = head_dim;
  args.value_dim = value_dim;
  args.anchors = checked_vector<const int32_t>(anchors, args.queries.rows, "anchors");
  args.window = window;
  args.scale = scale;
  args.sinks = optional_vector(sinks, args.queries.columns / head_dim, "sinks");
  require(args.queries.columns % (int64_t{head_dim} * args.cache.heads) == 0, "queries", "do not divide among the KV heads");
  require(scale > 0.0f && window > 0, "the scale or the window", "is not positive");

  const auto plan_rows = [args](Plan& plan, int rows) {
    require_blocks(args.tokens, rows, args.cache, true);
    for (int row = 0; row < rows; ++row) {
      if (args.tokens.sequences[row] >= 0) require_index(args.anchors[row], args.tokens.positions[row] + 1, "anchor");
    }
    // Enough tasks to even out unequal lengths, each with enough rows to fill its tiles.
    const AttentionKernels* kernels = kernels_for(plan, args.cache);
    const int heads = args.cache.heads, group = args.queries.columns / args.head_dim / heads;
    const int height = larger(1, smaller(kernels->band_queries / group, rows / ceil_div(8 * plan.threads, heads)));
    const int bands = ceil_div(rows, height);
    // With fewer of those than threads, the query heads that share a KV head are divided too.
    const int parts = larger(1, smaller(group, plan.threads / (heads * bands)));
    plan.add(heads * parts * bands, [=](int task) {
      const int first = (bands - 1 - task % bands) * height;  // a prompt's last rows cost most
      kernels->attend(args, task / bands / parts, share(group, parts, task / bands % parts), {first, smaller(first + height, rows)});
    });
  };
  return {args.queries.rows, plan_rows, hold({queries, cache, positions, sequences, block_tables, anchors, py::cast(sinks), out})};
}

}  // namespace livepath
