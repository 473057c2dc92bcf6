#include "formats/packing.h"

#include <cstring>

#include "formats/blocks.h"
#include "formats/half.h"

namespace livepath {
namespace {

ptrdiff_t bf16_at(int input, int column) { return ((ptrdiff_t{input} / 2 * kStrip + column) * 2 + input % 2) * sizeof(bf16); }

ptrdiff_t f16_at(int input, int column) { return (ptrdiff_t{input} * kStrip + column) * sizeof(uint16_t); }

int lines_at(const Coding& coding, int chunk, int column) {
  return coding.chunk_at(chunk) + column / kPanel * coding.bits * kLine + column % kPanel * 4;
}

template <int Rows>
struct WordsOf {
  typedef uint32_t Type __attribute__((vector_size(4 * Rows)));
  typedef uint16_t Halves __attribute__((vector_size(2 * Rows)));
};

// A word of each of `Rows` rows. The layout has them side by side too, so they are repacked together.
template <int Rows>
struct Packing {
  using Words = typename WordsOf<Rows>::Type;
  using Halves = typename WordsOf<Rows>::Halves;

  // Four words of each row.
  static LIVEPATH_INLINE void transpose(const uint8_t* from, ptrdiff_t stride, Words* to) {
    if constexpr (Rows == 1) {
      std::memcpy(to, from, 16);
    } else {
      const auto row = [&](int index) { return read<Words>(from + index * stride); };
      const auto zip_low = [](Words a, Words b) { return Words{a[0], b[0], a[1], b[1]}; };
      const auto zip_high = [](Words a, Words b) { return Words{a[2], b[2], a[3], b[3]}; };
      const Words even_low = zip_low(row(0), row(2)), odd_low = zip_low(row(1), row(3));
      const Words even_high = zip_high(row(0), row(2)), odd_high = zip_high(row(1), row(3));
      to[0] = zip_low(even_low, odd_low);
      to[1] = zip_high(even_low, odd_low);
      to[2] = zip_low(even_high, odd_high);
      to[3] = zip_high(even_high, odd_high);
    }
  }

  // Bit i of a word is code i's. It belongs at bit i / 4 of byte i % 4, which is four swaps of bits away.
  static LIVEPATH_INLINE Words single_bits(const uint8_t* from, ptrdiff_t stride) {
    Words bits;
    for (int row = 0; row < Rows; ++row) bits[row] = read<uint32_t>(from + row * stride);
    const auto swap = [&](int distance, uint32_t mask) {
      const Words differing = (bits ^ bits >> distance) & mask;
      bits ^= differing | differing << distance;
    };
    swap(3, 0x0a0a0a0a);
    swap(6, 0x00cc00cc);
    swap(12, 0x0000f0f0);
    swap(8, 0x0000ff00);
    return bits;
  }

  template <Format F, bool IsHigh>
  static LIVEPATH_INLINE void plane(const uint8_t* block, ptrdiff_t stride, uint8_t* lines) {
    constexpr Coding kCoding = coding_of(F);
    constexpr Plane kPlane = IsHigh ? planes_of(F).high : planes_of(F).low;
    constexpr int kBits = IsHigh ? kCoding.high_bits() : kCoding.low_bits();
    if constexpr (kPlane.width == 1) {
      write(lines, single_bits(block + kPlane.at, stride));
    } else if constexpr (kBits > 0) {
      constexpr int kWords = kPlane.width / 4, kCodes = kPlane.width * 8 / kBits;
      for (int first = 0; first < kCoding.group; first += kCodes, block += kPlane.width) {
        Words words[kWords];
        LIVEPATH_UNROLL
        for (int i = 0; i < kWords; i += 4) transpose(block + kPlane.at + 4 * i, stride, words + i);
        LIVEPATH_UNROLL
        for (int chunk = 0; chunk < kCodes / kChunk; ++chunk, lines += 2 * kCoding.bits * kLine) {
          Words packed[kBits] = {};
          LIVEPATH_UNROLL
          for (int quad = 0; quad < kQuads; ++quad) {
            const int index = chunk * kQuads + quad;
            packed[line_of(quad, kBits)] |= (words[index % kWords] >> index / kWords * kBits & mask_of(kBits)) << shift_of(quad, kBits);
          }
          LIVEPATH_UNROLL
          for (int line = 0; line < kBits; ++line) write(lines + line * kLine, packed[line]);
        }
      }
    }
  }

  template <Format F>
  static LIVEPATH_INLINE void header(const uint8_t* block, uint8_t* group, int column) {
    constexpr Coding kCoding = coding_of(F);
    const Scales scales = read_scales<F>(block);
    write(group + 2 * column, scales.scale);
    if (kCoding.has_minimum) write(group + kLine + 2 * column, scales.minimum);
    LIVEPATH_UNROLL
    for (int run = 0; run < (kCoding.has_factors() ? kCoding.group / kCoding.run : 0); ++run) {
      uint8_t* factors = group + kCoding.factors_at(run) + column;
      factors[0] = scales.scale_factors[run];
      if (kCoding.has_minimum && !kCoding.has_nibble_factors()) factors[kStrip] = scales.minimum_factors[run];
    }
  }

  // The processor's own prefetcher loses track of four rows at once, and waiting would halve the speed.
  // So each step asks for its share of the rows after next, and of the next strip.
  struct Lookahead {
    uintptr_t source, destination;

    Lookahead(const uint8_t* first, ptrdiff_t stride, const uint8_t* strip, ptrdiff_t bytes, int column)
        : source(reinterpret_cast<uintptr_t>(first) + 2 * Rows * stride),
          destination(reinterpret_cast<uintptr_t>(strip) + bytes + bytes * (column % kPanel) / kPanel) {}

    template <int RowBytes, int StripBytes>
    LIVEPATH_INLINE void step() {
      constexpr int kRead = Rows * RowBytes, kWritten = StripBytes * Rows / kPanel;
      for (int at = 0; at < kRead; at += kLine) __builtin_prefetch(reinterpret_cast<const void*>(source + at));
      for (int at = 0; at < kWritten; at += kLine) __builtin_prefetch(reinterpret_cast<const void*>(destination + at), 1, 2);
      source += kRead;
      destination += kWritten;
    }
  };

  template <Format F>
  static void blocks(const uint8_t* block, ptrdiff_t stride, int inputs, uint8_t* group, int column) {
    constexpr Coding kCoding = coding_of(F);
    Lookahead ahead(block, stride, group, strip_bytes(F, inputs), column);
    for (int i = 0; i < inputs; i += kCoding.group, block += kCoding.file_bytes, group += kCoding.group_bytes()) {
      ahead.template step<kCoding.file_bytes, kCoding.group_bytes()>();
      for (int row = 0; row < Rows; ++row) header<F>(block + row * stride, group, column + row);
      uint8_t* lines = group + lines_at(kCoding, 0, column);
      plane<F, false>(block, stride, lines);
      plane<F, true>(block, stride, lines + kCoding.low_bits() * kLine);
    }
  }

  template <Format F>
  static void floats(const uint8_t* first, ptrdiff_t stride, int inputs, uint8_t* strip, int column) {
    Lookahead ahead(first, stride, strip, strip_bytes(F, inputs), column);
    int i = 0;
    for (; i + 8 <= inputs; i += 8) {
      ahead.template step<16, 16 * kStrip>();
      Words pairs[4];
      transpose(first + i * sizeof(bf16), stride, pairs);
      for (int pair = 0; pair < 4; ++pair) {
        if constexpr (F == Format::BF16) {
          write(strip + bf16_at(i + 2 * pair, column), pairs[pair]);
        } else {
          write(strip + f16_at(i + 2 * pair, column), __builtin_convertvector(pairs[pair], Halves));
          write(strip + f16_at(i + 2 * pair + 1, column), __builtin_convertvector(pairs[pair] >> 16, Halves));
        }
      }
    }
    constexpr auto at = F == Format::BF16 ? bf16_at : f16_at;
    for (; i < inputs; ++i) {
      for (int row = 0; row < Rows; ++row) write(strip + at(i, column + row), read<uint16_t>(first + row * stride + i * 2));
    }
  }

  template <int Index = 0>
  static void any(Format format, const uint8_t* first, ptrdiff_t stride, int inputs, uint8_t* strip, int column) {
    if constexpr (Index == kQuantizedFormats) {
      (format == Format::BF16 ? floats<Format::BF16> : floats<Format::F16>)(first, stride, inputs, strip, column);
    } else if (format == static_cast<Format>(Index)) {
      blocks<static_cast<Format>(Index)>(first, stride, inputs, strip, column);
    } else {
      any<Index + 1>(format, first, stride, inputs, strip, column);
    }
  }
};

int field_of(const uint8_t* lines, int width, int input) {
  return lines[line_of(input / 4, width) * kLine + input % 4] >> shift_of(input / 4, width) & ((1 << width) - 1);
}

void unpack_run(const Coding& coding, const uint8_t* group, int run, int column, float* out) {
  float scale = from_half(read<uint16_t>(group + 2 * column));
  float minimum = coding.has_minimum ? from_half(read<uint16_t>(group + kLine + 2 * column)) : 0;
  if (coding.has_factors()) {
    const uint8_t* factors = group + coding.factors_at(run) + column;
    scale *= coding.has_nibble_factors() ? *factors & 15 : static_cast<int8_t>(*factors);
    if (coding.has_minimum) minimum *= coding.has_nibble_factors() ? *factors >> 4 : factors[kStrip];
  }
  const int low = coding.low_bits(), first = run * coding.run;
  const uint8_t* lines = group + lines_at(coding, first / kChunk, column);
  for (int i = first; i < first + coding.run; ++i) {
    int code = field_of(lines, low, i % kChunk);
    if (coding.high_bits()) code |= field_of(lines + low * kLine, coding.high_bits(), i % kChunk) << low;
    out[i] = scale * (coding.has_table ? kCodeTable[code] : static_cast<int8_t>(code) - coding.offset) + minimum;
  }
}

}  // namespace

int input_step(Format format) { return is_quantized(format) ? coding_of(format).group : 1; }

ptrdiff_t file_row_bytes(Format format, int inputs) {
  return ptrdiff_t{inputs} / input_step(format) * (is_quantized(format) ? coding_of(format).file_bytes : 2);
}

ptrdiff_t strip_bytes(Format format, int inputs) {
  if (!is_quantized(format)) return ptrdiff_t{round_up(inputs, kChunk)} * kStrip * 2;
  return ptrdiff_t{inputs} / input_step(format) * coding_of(format).group_bytes();
}

void pack_row(Format format, const uint8_t* row, int inputs, uint8_t* strip, int column) {
  Packing<1>::any(format, row, 0, inputs, strip, column);
}

void pack_neighbours(Format format, const uint8_t* first, ptrdiff_t stride, int inputs, uint8_t* strip, int column) {
  Packing<kNeighbours>::any(format, first, stride, inputs, strip, column);
}

void unpack_row(Format format, const uint8_t* strip, int column, int inputs, float* out) {
  if (format == Format::BF16) {
    for (int i = 0; i < inputs; ++i) write(out + i, uint32_t{read<bf16>(strip + bf16_at(i, column))} << 16);
    return;
  }
  if (format == Format::F16) {
    for (int i = 0; i < inputs; ++i) out[i] = from_half(read<uint16_t>(strip + f16_at(i, column)));
    return;
  }
  const Coding& coding = coding_of(format);
  for (int i = 0; i < inputs; i += coding.group, strip += coding.group_bytes()) {
    for (int run = 0; run < coding.group / coding.run; ++run) unpack_run(coding, strip, run, column, out + i);
  }
}

}  // namespace livepath
