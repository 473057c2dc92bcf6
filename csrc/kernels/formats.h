// The weight formats, and how a strip of each lies in memory.
//
// A bf16 strip is [input pair][32 outputs][2], and a float16 strip is [input][32 outputs]. An int16 strip is
// laid out as a bf16 one, and ends with each output's scale as a float.
//
// A quantised weight is scale * (code - offset) + minimum, exactly as in its GGUF block. Its strip
// is a run of groups, each a header and then its chunks:
//   header: fp16 scales [32 outputs], then fp16 minimums if the format has them. Then come the bytes that
//           scale each run, as [run][scale, minimum][32 outputs]. `Scaling` says which of these there are.
//   chunk:  [panel][plane][line][16 outputs][4 inputs]. The planes hold a code's low and high bits.
//           One that is w bits wide has w lines, and each line holds 8 / w quads of inputs.
//
// An NVFP4 strip ends with a float for each output, which holds its tensor's scale.
//
// A format with a codebook stores an index for every 4 or 8 codes. Each panel of its chunks has lines of the
// indices' low bytes, a 1-bit plane of signs, and the indices' high bits as [byte][16 outputs]. Indices are
// looked up in pairs, so both parts hold the even ones in their low halves, and the odd ones in their high halves.
#pragma once

#include "kernels/basics.h"

namespace livepath {

enum class Format {
  Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4, NVFP4,
  IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_S, IQ1_M, BF16, F16, I16
};
constexpr int kQuantizedFormats = static_cast<int>(Format::BF16);
constexpr int kFormats = static_cast<int>(Format::I16) + 1;

static constexpr bool is_quantized(Format format) { return static_cast<int>(format) < kQuantizedFormats; }

constexpr int kQuads = kChunk / 4;
constexpr int kLargestGroup = 256;

// What a run's scale is.
enum class Scaling {
  kHalf,     // the fp16 scale alone
  kBytes,    // that times a signed byte, and the minimum likewise
  kNibbles,  // that times the low half of a byte, and the minimum times its high half
  kOdd,      // that times 2s + 1, where each byte holds the s of two runs
  kE8M0,     // a byte that is an exponent
  kE4M3,     // a byte that is an 8-bit float
};

// The 16 values that a 4-bit code can stand for.
enum class Table { kNone, kIq4, kFp4, kIq3S, kIq3Xxs, kIq2, kIq1 };
struct CodeValues {
  int8_t of[16];
};
static constexpr CodeValues kTables[] = {
    {},
    {{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}},
    {{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}},
    {{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}},
    {{4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}},
    {{8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43}},
    {{-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7}},
};

// Each entry has 16 bits, which hold its codes from the lowest bits up.
struct Codebook {
  int width;  // codes in an entry, or 0 if there is no codebook
  int index_bits;
  bool has_signs;  // A sign is bit 3 of a code. Without them, each index has one more bit, which all its codes get.
  float unit;      // multiplies every scale

  LIVEPATH_INLINE constexpr int code_bits() const { return 16 / width; }
  LIVEPATH_INLINE constexpr int entries_in_chunk() const { return kChunk / width; }
  LIVEPATH_INLINE constexpr int high_bits() const { return index_bits + !has_signs - 8; }
  LIVEPATH_INLINE constexpr int half_of_high_bits() const { return entries_in_chunk() / 2 * high_bits(); }
  LIVEPATH_INLINE constexpr int high_bytes() const { return ceil_div(2 * half_of_high_bits(), 8); }
  LIVEPATH_INLINE constexpr int signs_at() const { return entries_in_chunk() * kPanel; }
  LIVEPATH_INLINE constexpr int high_at() const { return signs_at() + has_signs * kLine; }

  // Where an index's low byte and high bits are, among those of its chunk.
  LIVEPATH_INLINE constexpr int low_place(int entry) const { return entry / 4 * 4 + entry % 2 * 2 + entry / 2 % 2; }
  LIVEPATH_INLINE constexpr int high_place(int entry) const { return entry % 2 * half_of_high_bits() + entry / 2 * high_bits(); }

  // A pair of entries is a word, and a quad is one code from each of its bytes. So the inputs are reordered.
  LIVEPATH_INLINE constexpr int pair_quads() const { return width / 2; }
  LIVEPATH_INLINE constexpr int place_of(int input) const {
    const int within = input % (2 * width);
    return input - within + within % pair_quads() * 4 + within / pair_quads();
  }
};

struct Coding {
  const char* name;
  int bits, offset;
  int run;    // inputs that share a scale
  int group;  // inputs in a block of the file
  int file_bytes;
  Scaling scaling = Scaling::kHalf;
  bool has_minimum = false;
  Table table = Table::kNone;
  Codebook codebook{};

  LIVEPATH_INLINE constexpr bool has_table() const { return table != Table::kNone; }
  // Its codes, or the values that they stand for, are signed bytes.
  LIVEPATH_INLINE constexpr bool is_signed() const { return bits == 8 || has_table(); }
  LIVEPATH_INLINE constexpr bool has_halves() const { return scaling != Scaling::kE8M0 && scaling != Scaling::kE4M3; }
  LIVEPATH_INLINE constexpr int low_bits() const { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }
  LIVEPATH_INLINE constexpr int high_bits() const { return bits - low_bits(); }

  LIVEPATH_INLINE constexpr int factors_at(int index) const {
    const int rows = scaling == Scaling::kHalf ? 0 : scaling == Scaling::kOdd ? index / 2 : index;
    return kLine * (has_halves() + has_minimum) + rows * kStrip * (1 + (has_minimum && scaling == Scaling::kBytes));
  }
  LIVEPATH_INLINE constexpr int panel_bytes() const {
    return codebook.width ? codebook.high_at() + codebook.high_bytes() * kPanel : bits * kLine;
  }
  LIVEPATH_INLINE constexpr int chunk_at(int index) const { return factors_at(group / run) + index * 2 * panel_bytes(); }
  LIVEPATH_INLINE constexpr int panel_at(int chunk, int column) const { return chunk_at(chunk) + column / kPanel * panel_bytes(); }
  LIVEPATH_INLINE constexpr int group_bytes() const { return chunk_at(group / kChunk); }
};

static constexpr Coding kCodings[kQuantizedFormats] = {
    {"Q8_0", 8, 0, 32, 32, 34},
    {"Q4_0", 4, 8, 32, 32, 18},
    {"Q4_1", 4, 0, 32, 32, 20, Scaling::kHalf, true},
    {"Q5_0", 5, 16, 32, 32, 22},
    {"Q5_1", 5, 0, 32, 32, 24, Scaling::kHalf, true},
    {"Q2_K", 2, 0, 16, 256, 84, Scaling::kNibbles, true},
    {"Q3_K", 3, 4, 16, 256, 110, Scaling::kBytes},
    {"Q4_K", 4, 0, 32, 256, 144, Scaling::kBytes, true},
    {"Q5_K", 5, 0, 32, 256, 176, Scaling::kBytes, true},
    {"Q6_K", 6, 32, 16, 256, 210, Scaling::kBytes},
    {"IQ4_NL", 4, 0, 32, 32, 18, Scaling::kHalf, false, Table::kIq4},
    {"IQ4_XS", 4, 0, 32, 256, 136, Scaling::kBytes, false, Table::kIq4},
    {"MXFP4", 4, 0, 32, 32, 17, Scaling::kE8M0, false, Table::kFp4},
    {"NVFP4", 4, 0, 16, 64, 36, Scaling::kE4M3, false, Table::kFp4},
    {"IQ3_S", 4, 0, 32, 256, 110, Scaling::kOdd, false, Table::kIq3S, {4, 9, true, 1}},
    {"IQ3_XXS", 4, 0, 32, 256, 98, Scaling::kOdd, false, Table::kIq3Xxs, {4, 8, true, 0.25f}},
    {"IQ2_S", 4, 0, 16, 256, 82, Scaling::kOdd, false, Table::kIq2, {8, 10, true, 0.125f}},
    {"IQ2_XS", 4, 0, 16, 256, 74, Scaling::kOdd, false, Table::kIq2, {8, 9, true, 0.125f}},
    {"IQ2_XXS", 4, 0, 32, 256, 66, Scaling::kOdd, false, Table::kIq2, {8, 8, true, 0.125f}},
    {"IQ1_S", 4, 0, 32, 256, 50, Scaling::kOdd, false, Table::kIq1, {8, 11, false, 0.125f}},
    {"IQ1_M", 4, 0, 16, 256, 56, Scaling::kOdd, false, Table::kIq1, {8, 11, false, 0.125f}},
};

static constexpr const Coding& coding_of(Format format) { return kCodings[static_cast<int>(format)]; }

// `load_codebook` fills these. A gather may read one entry too far.
extern uint16_t codebook_entries[kQuantizedFormats][(1 << 11) + 2 * kPanel];

// The calling thread's own memory for an expanded strip or a band of queries, aligned to a line. The next call reuses it.
uint8_t* thread_buffer(size_t bytes);

// Where a quad of inputs lies in a plane that is `width` bits wide.
static constexpr int line_of(int quad, int width) { return quad * width / 8; }
static constexpr int shift_of(int quad, int width) { return quad * width % 8; }
static constexpr uint32_t mask_of(int width) { return 0x01010101u * ((1u << width) - 1); }

static constexpr int output_scale_bytes(Format format) {
  return format == Format::NVFP4 || format == Format::I16 ? kStrip * sizeof(float) : 0;
}

struct PackedWeight {
  const uint8_t* data;
  Format format;
  int strips, depth;
  ptrdiff_t strip_bytes;

  LIVEPATH_INLINE const uint8_t* strip(int index) const { return data + index * strip_bytes; }
  LIVEPATH_INLINE const uint8_t* output_scales(int index) const { return strip(index + 1) - output_scale_bytes(format); }
};

}  // namespace livepath
