#include "formats/packing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "formats/blocks.h"
#include "formats/half.h"

namespace livepath {

alignas(64) uint16_t codebook_entries[kQuantizedFormats][(1 << 11) + 2 * kPanel];

namespace {

ptrdiff_t bf16_at(int input, int column) { return ((ptrdiff_t{input} / 2 * kStrip + column) * 2 + input % 2) * sizeof(bf16); }

ptrdiff_t f16_at(int input, int column) { return (ptrdiff_t{input} * kStrip + column) * sizeof(uint16_t); }

// Exchanges the bits in `mask` with those `distance` above them.
template <class Bits>
LIVEPATH_INLINE Bits swapped(Bits bits, int distance, uint32_t mask) {
  const Bits differing = (bits ^ bits >> distance) & mask;
  return bits ^ (differing | differing << distance);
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
    bits = swapped(swapped(swapped(swapped(bits, 3, 0x0a0a0a0a), 6, 0x00cc00cc), 12, 0x0000f0f0), 8, 0x0000ff00);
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
      // It is read at least 16 bytes at a time, which may be more than one width.
      constexpr int kBytes = larger(kPlane.width, 16), kCodes = kBytes * 8 / kBits;
      constexpr int kWords = kPlane.width / 4, kWidthQuads = kWords * 8 / kBits;
      for (int first = 0; first < kCoding.group; first += kCodes, block += kBytes) {
        Words words[kBytes / 4];
        LIVEPATH_UNROLL
        for (int i = 0; i < kBytes / 4; i += 4) transpose(block + kPlane.at + 4 * i, stride, words + i);
        LIVEPATH_UNROLL
        for (int chunk = 0; chunk < kCodes / kChunk; ++chunk, lines += 2 * kCoding.panel_bytes()) {
          Words packed[kBits] = {};
          LIVEPATH_UNROLL
          for (int quad = 0; quad < kQuads; ++quad) {
            const int index = chunk * kQuads + quad;
            const Words codes = words[index / kWidthQuads * kWords + index % kWords] >> index % kWidthQuads / kWords * kBits;
            packed[line_of(quad, kBits)] |= (codes & mask_of(kBits)) << shift_of(quad, kBits);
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
    if (kCoding.has_halves()) write(group + 2 * column, scales.scale);
    if (kCoding.has_minimum) write(group + kLine + 2 * column, scales.minimum);
    if (kCoding.scaling == Scaling::kHalf || kCoding.scaling == Scaling::kOdd) return;
    LIVEPATH_UNROLL
    for (int run = 0; run < kCoding.group / kCoding.run; ++run) {
      uint8_t* factors = group + kCoding.factors_at(run) + column;
      factors[0] = scales.scale_factors[run];
      if (kCoding.has_minimum && kCoding.scaling == Scaling::kBytes) factors[kStrip] = scales.minimum_factors[run];
    }
  }

  // One row's indices, signs and factors.
  template <Format F>
  static LIVEPATH_INLINE void indices(const uint8_t* block, uint8_t* group, int column) {
    constexpr Coding kCoding = coding_of(F);
    constexpr Codebook kCodebook = kCoding.codebook;
    constexpr int kEntries = kCodebook.entries_in_chunk();
    const int lane = column % kPanel;
    for (int chunk = 0; chunk < kCoding.group / kChunk; ++chunk) {
      const IndexedChunk own = read_indexed<F>(block, chunk);
      uint8_t* panel = group + kCoding.panel_at(chunk, column);
      uint32_t high = 0;
      LIVEPATH_UNROLL
      for (int entry = 0; entry < kEntries; ++entry) {
        panel[kCodebook.low_place(entry) / 4 * kLine + 4 * lane + kCodebook.low_place(entry) % 4] = own.low[entry];
        high |= (own.high >> entry * kCodebook.high_bits() & ((1 << kCodebook.high_bits()) - 1)) << kCodebook.high_place(entry);
      }
      for (int i = 0; i < kCodebook.high_bytes(); ++i) panel[kCodebook.high_at() + i * kPanel + lane] = high >> 8 * i;
      // Each sign moves to where a 1-bit plane has the input's place.
      const uint32_t signs = kCodebook.width == 4 ? swapped(swapped(own.signs, 12, 0x0000f0f0), 6, 0x00cc00cc)
                                                  : swapped(swapped(own.signs, 8, 0x0000ff00), 4, 0x00f000f0);
      if (kCodebook.has_signs) write(panel + kCodebook.signs_at() + 4 * lane, signs);
      const int run = chunk * kChunk / kCoding.run;
      uint8_t& factors = group[kCoding.factors_at(run) + column];
      factors = run % 2 ? factors | own.factors << 4 : own.factors;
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
      if constexpr (kCoding.codebook.width) {
        for (int row = 0; row < Rows; ++row) indices<F>(block + row * stride, group, column + row);
      } else {
        uint8_t* lines = group + kCoding.panel_at(0, column) + column % kPanel * 4;
        plane<F, false>(block, stride, lines);
        plane<F, true>(block, stride, lines + kCoding.low_bits() * kLine);
      }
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
      (format == Format::F16 ? floats<Format::F16> : floats<Format::BF16>)(first, stride, inputs, strip, column);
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

int code_of(Format format, const uint8_t* panel, int lane, int input) {
  const Coding& coding = coding_of(format);
  const Codebook& codebook = coding.codebook;
  const uint8_t* lines = panel + 4 * lane;
  if (!codebook.width) {
    const int low = coding.low_bits(), high = coding.high_bits();
    return field_of(lines, low, input) | (high ? field_of(lines + low * kLine, high, input) << low : 0);
  }
  const int entry = input / codebook.width, place = codebook.high_place(entry);
  const int high = codebook.high_bits() ? panel[codebook.high_at() + place / 8 * kPanel + lane] >> place % 8 : 0;
  const int index = (field_of(lines, 8, codebook.low_place(entry)) | high << 8) & ((1 << codebook.index_bits) - 1);
  const int sign = codebook.has_signs ? field_of(lines + codebook.signs_at(), 1, codebook.place_of(input)) : high >> 3 & 1;
  const int codes = codebook_entries[static_cast<int>(format)][index] >> input % codebook.width * codebook.code_bits();
  return (codes & ((1 << codebook.code_bits()) - 1)) | sign << 3;
}

// What multiplies a run's fp16 scale, or stands in its place.
float factor_of(const Coding& coding, uint8_t byte, int run) {
  switch (coding.scaling) {
    case Scaling::kBytes: return static_cast<int8_t>(byte);
    case Scaling::kNibbles: return byte & 15;
    case Scaling::kOdd: return (2 * (byte >> run % 2 * 4 & 15) + 1) * coding.codebook.unit;
    case Scaling::kE8M0: return std::ldexp(1.0f, byte - 128);
    case Scaling::kE4M3: return byte < 8 ? std::ldexp(1.0f * byte, -10) : std::ldexp(8.0f + byte % 8, byte / 8 - 11);
    default: return 1;
  }
}

void unpack_run(Format format, const uint8_t* group, int run, int column, float* out) {
  const Coding& coding = coding_of(format);
  const uint8_t* factors = group + coding.factors_at(run) + column;
  const float scale = (coding.has_halves() ? from_half(read<uint16_t>(group + 2 * column)) : 1) * factor_of(coding, *factors, run);
  float minimum = coding.has_minimum ? from_half(read<uint16_t>(group + kLine + 2 * column)) : 0;
  if (coding.has_minimum && coding.scaling != Scaling::kHalf) minimum *= coding.scaling == Scaling::kNibbles ? *factors >> 4 : factors[kStrip];
  const int first = run * coding.run;
  for (int i = first; i < first + coding.run; ++i) {
    const int code = code_of(format, group + coding.panel_at(first / kChunk, column), column % kPanel, i % kChunk);
    out[i] = scale * (coding.has_table() ? kTables[static_cast<int>(coding.table)].of[code] : static_cast<int8_t>(code) - coding.offset) + minimum;
  }
}

}  // namespace

uint8_t* thread_buffer(size_t bytes) {
  thread_local std::vector<uint8_t> buffer;
  buffer.resize(std::max(buffer.size(), bytes + kLine));
  return buffer.data() + -reinterpret_cast<uintptr_t>(buffer.data()) % kLine;
}

bool load_codebook(Format format, const int8_t* values) {
  const Coding& coding = coding_of(format);
  const int8_t* table = kTables[static_cast<int>(coding.table)].of;
  const int8_t* end = table + smaller(8, 1 << coding.codebook.code_bits());
  for (int index = 0; index < 1 << coding.codebook.index_bits; ++index) {
    int entry = 0;
    for (int i = 0; i < coding.codebook.width; ++i) {
      const int8_t* found = std::find(table, end, *values++);
      if (found == end) return false;
      entry |= (found - table) << i * coding.codebook.code_bits();
    }
    codebook_entries[static_cast<int>(format)][index] = entry;
  }
  return true;
}

int input_step(Format format) { return is_quantized(format) ? coding_of(format).group : 1; }

ptrdiff_t file_row_bytes(Format format, int inputs) {
  return ptrdiff_t{inputs} / input_step(format) * (is_quantized(format) ? coding_of(format).file_bytes : 2);
}

ptrdiff_t strip_bytes(Format format, int inputs) {
  if (!is_quantized(format)) return ptrdiff_t{round_up(inputs, kChunk)} * kStrip * 2 + output_scale_bytes(format);
  return ptrdiff_t{inputs} / input_step(format) * coding_of(format).group_bytes() + output_scale_bytes(format);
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
  if (format == Format::I16) {
    const float scale = read<float>(strip + strip_bytes(format, inputs) - output_scale_bytes(format) + column * sizeof(float));
    for (int i = 0; i < inputs; ++i) out[i] = read<int16_t>(strip + bf16_at(i, column)) * scale;
    return;
  }
  if (format == Format::F16) {
    for (int i = 0; i < inputs; ++i) out[i] = from_half(read<uint16_t>(strip + f16_at(i, column)));
    return;
  }
  const Coding& coding = coding_of(format);
  for (int i = 0; i < inputs; i += coding.group, strip += coding.group_bytes()) {
    for (int run = 0; run < coding.group / coding.run; ++run) unpack_run(format, strip, run, column, out + i);
  }
  if (output_scale_bytes(format)) {
    for (int i = 0; i < inputs; ++i) out[i] *= read<float>(strip + column * sizeof(float));
  }
}

}  // namespace livepath
