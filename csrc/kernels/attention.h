// Causal attention over the paged cache.
//
// Positions are taken in spans that start at multiples of kSpan. Each span has its own softmax, and
// spans merge in order, so a token's result is the same in a prefill chunk and in a decode step.
#pragma once

#include "kernels/tile.h"

namespace livepath {

template <class Isa>
class Attention {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Operand = typename V::Operand;

 public:
  static void store_kv(const StoreKvArgs& args, int head, int rows) {
    const int dim = args.head_dim;
    for (int row = 0; row < rows; ++row) {
      const int sequence = args.tokens.sequences[row], position = args.tokens.positions[row];
      if (sequence < 0) continue;
      const int slot = position % kBlockTokens;
      bf16* keys = args.cache.block(args.tokens.block_tables[sequence][position / kBlockTokens], head);
      bf16* values = keys + args.cache.values_offset() + slot / 2 * args.cache.padded_dim * 2;
      for (int i = 0; i < args.cache.padded_dim; i += V::kLanes) {
        const Words key = V::round_to_bf16(V::load_upto(args.keys[row] + head * dim + i, dim - i));
        for (int lane = 0; lane < V::kLanes; lane += 2) {
          V::store(keys + (i + lane) * kBlockTokens + slot * 2, uint32_t{key[lane] | key[lane + 1] << 16});
        }
        // An even token clears its partner: a NaN left by the block's last owner would survive a
        // weight of zero.
        const Words value = V::round_to_bf16(V::load_upto(args.values[row] + head * dim + i, dim - i));
        V::store(values + i * 2, slot % 2 ? (V::template load<Words>(values + i * 2) & 0xffff) | value << 16 : value);
      }
    }
  }

  // Queries of one sequence that share a KV head share a tile, and so each read of the cache.
  static void attend(const AttentionArgs& args, int kv_head, Range rows) {
    const int group = args.queries.columns / args.head_dim / args.cache.heads;
    for (int first = rows.begin, end; first < rows.end; first = end) {
      const int sequence = args.tokens.sequences[first];
      for (end = first + 1; end < rows.end && args.tokens.sequences[end] == sequence;) ++end;
      if (sequence < 0) continue;
      const int count = (end - first) * group, tiles = ceil_div(count, Isa::kTileRows);
      for (int tile = 0; tile < tiles; ++tile) {
        const Range members = share(count, tiles, tile);
        Query queries[Isa::kTileRows];
        for (int i = members.begin; i < members.end; ++i) {
          const int row = first + i / group, column = (kv_head * group + i % group) * args.head_dim;
          queries[i - members.begin] = {args.queries[row] + column, args.out[row] + column, args.tokens.positions[row] + 1};
        }
        attend_tile(args, kv_head, args.tokens.block_tables[sequence], queries, members.end - members.begin);
      }
    }
  }

 private:
  static constexpr int kSpan = 256;
  static constexpr int kSpanBlocks = kSpan / kBlockTokens;
  static constexpr int kWidestTile = 4;

  struct Query {
    const float* in;
    float* out;
    int length;
  };

  // A softmax over some positions: the top score, and the sum of exp(score - top).
  struct Softmax {
    float top, mass;
  };

  struct Span {
    // The span's blocks, then the next span's. The last block repeats to fill it.
    const bf16* blocks[2 * kSpanBlocks];
    int length;
  };

  static void attend_tile(const AttentionArgs& args, int kv_head, const int32_t* table, const Query* queries, int rows) {
    const int dim = args.cache.padded_dim;
    alignas(64) Operand packed[Isa::kTileRows][kMaxHeadDim], weights[Isa::kTileRows][kSpan];
    alignas(64) float scores[Isa::kTileRows][kSpan], mixed[Isa::kTileRows][kMaxHeadDim], sums[Isa::kTileRows][kMaxHeadDim];
    Softmax whole[Isa::kTileRows], part[Isa::kTileRows];

    int longest = 0;
    for (int row = 0; row < rows; ++row) {
      longest = larger(longest, queries[row].length);
      whole[row] = {-__builtin_inff(), 0.0f};
      for (int i = 0; i < dim; i += V::kLanes) {
        V::store_operands(packed[row] + i, V::load_upto(queries[row].in + i, args.head_dim - i));
        V::store(sums[row] + i, Floats{});
      }
    }
    for (int start = 0; start < longest; start += kSpan) {
      Span span;
      span.length = smaller(kSpan, longest - start);
      for (int i = 0; i < 2 * kSpanBlocks; ++i) {
        span.blocks[i] = args.cache.block(table[smaller(start / kBlockTokens + i, (longest - 1) / kBlockTokens)], kv_head);
      }
      with_row_count<Isa>(rows, [&](auto height) { score<decltype(height)::value>(args.cache, span, packed[0], scores[0]); });
      for (int row = 0; row < rows; ++row) {
        part[row] = weigh(scores[row], smaller(queries[row].length - start, kSpan), span.length, args.scale, weights[row]);
      }
      with_row_count<Isa>(rows, [&](auto height) { mix<decltype(height)::value>(args.cache, span, weights[0], mixed[0]); });
      for (int row = 0; row < rows; ++row) {
        if (queries[row].length > start) merge(whole[row], sums[row], part[row], mixed[row], dim);
      }
    }
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < args.head_dim; i += V::kLanes) {
        V::store_upto(queries[row].out + i, args.head_dim - i, V::load(sums[row] + i) / whole[row].mass);
      }
    }
  }

  template <int Rows>
  static __attribute__((noinline)) void score(const KvCache& cache, const Span& span, const Operand* queries, float* scores) {
    constexpr int kPanels = panels_for<Isa>(Rows, kWidestTile);
    const ptrdiff_t values = cache.values_offset();
    for (int block = 0; block * kBlockTokens < span.length; block += kPanels) {
      Tile<Isa, Rows, kPanels> tile;
      for (int i = 0; i < cache.padded_dim; i += 2) {
        for (int panel = 0; panel < kPanels; ++panel) __builtin_prefetch(span.blocks[block + panel] + values + i * kPanel, 0, 2);
        tile.template add_pair<kMaxHeadDim>(queries + i, span.blocks + block, i * kPanel);
      }
      tile.store(scores + block * kBlockTokens, kSpan);
    }
  }

  // Turns the first `visible` scores into weights, and gives the rest of the span a weight of zero.
  static LIVEPATH_INLINE Softmax weigh(float* scores, int visible, int span_length, float scale, Operand* weights) {
    const int end = round_up(larger(visible, 0), V::kLanes);
    for (int i = larger(visible, 0); i < end; ++i) scores[i] = -__builtin_inff();
    Floats tops = V::splat(-__builtin_inff()), mass{};
    for (int i = 0; i < end; i += V::kLanes) tops = V::max(tops, V::load(scores + i));
    const float top = V::max_of(tops);
    for (int i = 0; i < end; i += V::kLanes) {
      const Floats weight = V::exp((V::load(scores + i) - top) * scale);
      mass += weight;
      V::store_operands(weights + i, weight);
    }
    for (int i = end; i < span_length; i += V::kLanes) V::store_operands(weights + i, Floats{});
    return {top * scale, V::sum_of(mass)};
  }

  template <int Rows>
  static __attribute__((noinline)) void mix(const KvCache& cache, const Span& span, const Operand* weights, float* mixed) {
    constexpr int kPanels = panels_for<Isa>(Rows, kWidestTile);
    int dim = 0;
    for (; dim + kPanels * kPanel <= cache.padded_dim; dim += kPanels * kPanel) {
      mix_panels<Rows, kPanels>(cache, span, weights, dim, mixed);
    }
    for (; dim < cache.padded_dim; dim += kPanel) mix_panels<Rows, 1>(cache, span, weights, dim, mixed);
  }

  template <int Rows, int Panels>
  static LIVEPATH_INLINE void mix_panels(const KvCache& cache, const Span& span, const Operand* weights, int dim, float* mixed) {
    Tile<Isa, Rows, Panels> tile;
    for (int first = 0; first < span.length; first += kBlockTokens) {
      const bf16* values = span.blocks[first / kBlockTokens] + cache.values_offset() + dim * 2;
      const bf16* next_keys = span.blocks[first / kBlockTokens + kSpanBlocks] + dim * 2;
      const bf16* panels[Panels];
      for (int panel = 0; panel < Panels; ++panel) panels[panel] = values + panel * kPanel * 2;
      const int tokens = smaller(kBlockTokens, span.length - first);
      for (int token = 0; token < tokens; token += 2) {
        const ptrdiff_t offset = token * cache.padded_dim;
        for (int panel = 0; panel < Panels; ++panel) __builtin_prefetch(next_keys + offset + panel * kPanel * 2, 0, 2);
        tile.template add_pair<kSpan>(weights + first + token, panels, offset);
      }
    }
    tile.store(mixed + dim, kMaxHeadDim);
  }

  static LIVEPATH_INLINE void merge(Softmax& whole, float* sums, Softmax part, const float* mixed, int dim) {
    const float top = whole.top > part.top ? whole.top : part.top;
    const Floats keep = V::exp(V::splat(whole.top - top)), take = V::exp(V::splat(part.top - top));
    for (int i = 0; i < dim; i += V::kLanes) V::store(sums + i, Isa::fma(V::load(sums + i), keep, V::load(mixed + i) * take));
    whole = {top, whole.mass * keep[0] + part.mass * take[0]};
  }
};

}  // namespace livepath
