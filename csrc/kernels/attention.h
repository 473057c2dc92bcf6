// Causal flash attention over the paged KV cache.
//
// Positions are processed in spans that start at multiples of kSpan. Each span has its own softmax, and the
// spans are merged in order (an online softmax), so the full row of scores is never stored. Fixed span
// boundaries give batch invariance: a token's result is the same in a prefill chunk and in a decode step.
//
// Queries go through each span in a band of several tiles, so that a long context is read from memory once
// for the band. `Kv` is the cache's format, and supplies kStride, kBandQueries, store, score and mix.
#pragma once

#include "kernels/softmax.h"
#include "kernels/tile.h"

namespace livepath {

// A tile's two products on the vector units: queries times keys, and weights times values.
template <class Isa, class Kv>
class AttentionProducts {
  using Operand = typename Vector<Isa>::Operand;
  static constexpr int kWidestTile = 4;

 public:
  static LIVEPATH_INLINE void score(int rows, const KvCache& cache, const Span& span, const Operand* queries, float* scores) {
    with_row_count<Isa::kTileRows>(rows, [&](auto height) { score_rows<decltype(height)::value>(cache, span, queries, scores); });
  }

  static LIVEPATH_INLINE void mix(int rows, const KvCache& cache, const Span& span, const Operand* weights, int width, float* mixed) {
    with_row_count<Isa::kTileRows>(rows, [&](auto height) { mix_rows<decltype(height)::value>(cache, span, weights, width, mixed); });
  }

 private:
  template <int Rows>
  static __attribute__((noinline)) void score_rows(const KvCache& cache, const Span& span, const Operand* queries, float* scores) {
    constexpr int kPanels = panels_for<Isa>(Rows, kWidestTile);
    for (int block = span.first_block / kPanels * kPanels; block * kBlockTokens < span.length; block += kPanels) {
      Kv::template score<Rows, kPanels>(cache, span.blocks + block, queries, scores + block * kBlockTokens);
    }
  }

  template <int Rows>
  static __attribute__((noinline)) void mix_rows(const KvCache& cache, const Span& span, const Operand* weights, int width, float* mixed) {
    constexpr int kPanels = panels_for<Isa>(Rows, kWidestTile);
    int dim = 0;
    for (; dim + kPanels * kPanel <= width; dim += kPanels * kPanel) {
      mix_panels<Rows, kPanels>(cache, span, weights, dim, mixed);
    }
    for (; dim < width; dim += kPanel) mix_panels<Rows, 1>(cache, span, weights, dim, mixed);
  }

  template <int Rows, int Panels>
  static LIVEPATH_INLINE void mix_panels(const KvCache& cache, const Span& span, const Operand* weights, int dim, float* mixed) {
    Tile<Isa, Rows, Panels> tile;
    for (int first = span.first_block * kBlockTokens; first < span.length; first += kBlockTokens) {
      const uint8_t* const* block = span.blocks + first / kBlockTokens;
      Kv::mix(cache, block[0], block[kSpanBlocks], smaller(kBlockTokens, span.length - first), dim, weights + first, tile);
    }
    tile.store(mixed + dim, Kv::kStride);
  }
};

template <class Isa, class Kv, class Products = AttentionProducts<Isa, Kv>, class SpanSoftmax = FloatSoftmax<Isa>>
class Attention {
  using V = Vector<Isa>;
  using Floats = typename V::Floats;
  using Operand = typename SpanSoftmax::Operand;
  static constexpr int kBand = larger(1, Kv::kBandQueries / Isa::kTileRows) * Isa::kTileRows;

 public:
  static constexpr AttentionKernels kernels() { return {kBand, store_kv, attend}; }

 private:
  static void store_kv(const StoreKvArgs& args, int head, int rows) {
    const int dim = args.head_dim;
    for (int row = 0; row < rows; ++row) {
      const int sequence = args.tokens.sequences[row], position = args.tokens.positions[row];
      if (sequence < 0) continue;
      uint8_t* block = args.cache.block(args.tokens.block_tables[sequence][position / kBlockTokens], head);
      Kv::store(args.cache, block, position % kBlockTokens, args.keys[row] + head * dim, args.values[row] + head * dim, dim);
    }
  }

  // Queries of one sequence that share a KV head share a tile, and so each read of the cache.
  // `members` says which of the KV head's query heads to compute.
  static void attend(const AttentionArgs& args, int kv_head, Range members, Range rows) {
    const int first_head = args.queries.columns / args.head_dim / args.cache.heads * kv_head + members.begin;
    const int group = members.end - members.begin;
    Query queries[kBand] = {};
    if constexpr (kHasAmx<Isa>) Isa::Amx::configure(Products::kAmxDepth);
    for (int first = rows.begin, end; first < rows.end; first = end) {
      const int sequence = args.tokens.sequences[first];
      for (end = first + 1; end < rows.end && args.tokens.sequences[end] == sequence;) ++end;
      if (sequence < 0) continue;
      const int count = (end - first) * group, bands = ceil_div(count, kBand);
      for (int band = 0; band < bands; ++band) {
        const Range own = share(count, bands, band);
        for (int i = own.begin; i < own.end; ++i) {
          const int row = first + i / group, head = first_head + i % group, length = args.tokens.positions[row] + 1;
          const Softmax start = args.sinks ? Softmax{args.sinks[head], 1.0f} : Softmax{-__builtin_inff(), 0.0f};
          queries[i - own.begin] = {args.queries[row] + head * args.head_dim, args.out[row] + head * args.value_dim,
                                    {larger(args.anchors[row] + 1 - args.window, 0), length}, args.scale, start};
        }
        attend_band(args, kv_head, args.tokens.block_tables[sequence], queries, own.end - own.begin);
      }
    }
    if constexpr (kHasAmx<Isa>) Isa::Amx::release();
  }

  struct Query {
    const float* in;
    float* out;
    Range visible;
    float scale;
    Softmax so_far;
  };

  // Too large for the stack that some systems give a thread.
  struct Band {
    Operand packed[kBand + Isa::kTileRows][Kv::kStride];  // AMX reads whole tiles
    float sums[kBand][Kv::kStride];
  };

  static LIVEPATH_INLINE Range visible_to_any(const Query* queries, int count) {
    Range all = queries[0].visible;
    for (int i = 1; i < count; ++i) all = {smaller(all.begin, queries[i].visible.begin), larger(all.end, queries[i].visible.end)};
    return all;
  }

  static void attend_band(const AttentionArgs& args, int kv_head, const int32_t* table, Query* queries, int count) {
    auto& [packed, sums] = *reinterpret_cast<Band*>(thread_buffer(sizeof(Band)));
    for (int row = 0; row < count; ++row) {
      queries[row].scale *= SpanSoftmax::pack_query(queries[row].in, args.head_dim, args.cache.padded_dim, packed[row]);
      for (int i = 0; i < args.cache.padded_dim; i += V::kLanes) V::store(sums[row] + i, Floats{});
    }
    const Range visible = visible_to_any(queries, count);
    const int tiles = ceil_div(count, Isa::kTileRows);
    for (int start = visible.begin - visible.begin % kSpan; start < visible.end; start += kSpan) {
      Span span;
      for (int i = 0; i < 2 * kSpanBlocks; ++i) {
        span.blocks[i] = args.cache.block(table[smaller(start / kBlockTokens + i, (visible.end - 1) / kBlockTokens)], kv_head);
      }
      for (int tile = 0; tile < tiles; ++tile) {
        const Range own = share(count, tiles, tile);
        attend_tile(args, span, start, queries + own.begin, own.end - own.begin, packed + own.begin, sums + own.begin);
      }
    }
    for (int row = 0; row < count; ++row) {
      for (int i = 0; i < args.value_dim; i += V::kLanes) {
        V::store_upto(queries[row].out + i, args.value_dim - i, V::load(sums[row] + i) / queries[row].so_far.mass);
      }
    }
  }

  // Adds the span at `start` to the `sums` of one tile's queries.
  static void attend_tile(const AttentionArgs& args, Span& span, int start, Query* queries, int rows,
                          const Operand (*packed)[Kv::kStride], float (*sums)[Kv::kStride]) {
    const auto in_span = [&](Range all) { return Range{larger(all.begin - start, 0), smaller(all.end - start, kSpan)}; };
    const Range visible = in_span(visible_to_any(queries, rows));
    if (visible.begin >= visible.end) return;
    span.first_block = visible.begin / kBlockTokens;
    span.length = visible.end;

    const int width = round_up(args.value_dim, kPanel);
    alignas(64) Operand weights[Isa::kTileRows][kSpan];
    alignas(64) float scores[Isa::kTileRows][kSpan], mixed[Isa::kTileRows][Kv::kStride];
    SpanRow parts[Isa::kTileRows];
    for (int row = 0; row < rows; ++row) {
      const Range own = in_span(queries[row].visible);
      parts[row] = {own.begin < own.end ? own : Range{0, 0}, queries[row].scale, {}};
    }
    SpanSoftmax softmax;
    Products::score(rows, args.cache, span, packed[0], scores[0]);
    softmax.weigh(span, rows, parts, scores, weights);
    Products::mix(rows, args.cache, span, weights[0], width, mixed[0]);
    for (int row = 0; row < rows; ++row) {
      if (parts[row].visible.end == 0) continue;
      const Softmax whole = queries[row].so_far, part = parts[row].softmax;
      const float top = whole.top > part.top ? whole.top : part.top;
      const Floats keep = V::exp(V::splat(whole.top - top)), take = V::exp(V::splat(part.top - top));
      for (int i = 0; i < width; i += V::kLanes) {
        V::store(sums[row] + i, Isa::fma(V::load(sums[row] + i), keep, softmax.weighted_sum(row, mixed[row] + i) * take));
      }
      queries[row].so_far = {top, whole.mass * keep[0] + part.mass * take[0]};
    }
  }
};

}  // namespace livepath
