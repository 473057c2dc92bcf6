// The weight formats, and how a strip of each lies in memory.
//
// A bf16 strip is [input pair][32 outputs][2], and a float16 strip is [input][32 outputs].
//
// A quantised weight is scale * (code - offset) + minimum, exactly as in its GGUF block. Its strip
// is a run of groups, each a header and then its chunks:
//   header: fp16 scales [32 outputs], then fp16 minimums if the format has them. A group of 256 adds
//           an 8-bit factor of each for every run, as [run][scale, minimum][32 outputs].
//   chunk:  [panel][plane][line][16 outputs][4 inputs]. The planes hold a code's low and high bits.
//           One that is w bits wide has w lines, and each line holds 8 / w quads of inputs.
#pragma once

#include "kernels/basics.h"

namespace livepath {

enum class Format { Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, BF16, F16 };
constexpr int kQuantizedFormats = static_cast<int>(Format::BF16);
constexpr int kFormats = static_cast<int>(Format::F16) + 1;

static constexpr bool is_quantized(Format format) { return static_cast<int>(format) < kQuantizedFormats; }

constexpr int kQuads = kChunk / 4;
constexpr int kLargestGroup = 256;

struct Coding {
  const char* name;
  int bits, offset;
  int run;    // inputs that share a scale
  int group;  // inputs in a block of the file
  int file_bytes;
  bool has_minimum = false;
  bool has_table = false;  // a code stands for an entry of kCodeTable

  // Its codes, or their entries, are signed bytes.
  LIVEPATH_INLINE constexpr bool is_signed() const { return bits == 8 || has_table; }
  LIVEPATH_INLINE constexpr bool has_factors() const { return group > kChunk; }
  // Both factors of a run are in one byte, the minimum's on top.
  LIVEPATH_INLINE constexpr bool has_nibble_factors() const { return bits == 2; }
  LIVEPATH_INLINE constexpr int low_bits() const { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }
  LIVEPATH_INLINE constexpr int high_bits() const { return bits - low_bits(); }

  LIVEPATH_INLINE constexpr int factors_at(int index) const {
    return kLine * (1 + has_minimum) + index * kStrip * (1 + (has_minimum && !has_nibble_factors()));
  }
  LIVEPATH_INLINE constexpr int chunk_at(int index) const {
    return factors_at(has_factors() ? group / run : 0) + index * 2 * bits * kLine;
  }
  LIVEPATH_INLINE constexpr int group_bytes() const { return chunk_at(group / kChunk); }
};

static constexpr Coding kCodings[kQuantizedFormats] = {
    {"Q8_0", 8, 0, 32, 32, 34},
    {"Q4_0", 4, 8, 32, 32, 18},
    {"Q4_1", 4, 0, 32, 32, 20, true},
    {"Q5_0", 5, 16, 32, 32, 22},
    {"Q5_1", 5, 0, 32, 32, 24, true},
    {"Q2_K", 2, 0, 16, 256, 84, true},
    {"Q3_K", 3, 4, 16, 256, 110},
    {"Q4_K", 4, 0, 32, 256, 144, true},
    {"Q5_K", 5, 0, 32, 256, 176, true},
    {"Q6_K", 6, 32, 16, 256, 210},
    {"IQ4_NL", 4, 0, 32, 32, 18, false, true},
    {"IQ4_XS", 4, 0, 32, 256, 136, false, true},
};
static constexpr int8_t kCodeTable[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

static constexpr const Coding& coding_of(Format format) { return kCodings[static_cast<int>(format)]; }

// Where a quad of inputs lies in a plane that is `width` bits wide.
static constexpr int line_of(int quad, int width) { return quad * width / 8; }
static constexpr int shift_of(int quad, int width) { return quad * width % 8; }
static constexpr uint32_t mask_of(int width) { return 0x01010101u * ((1u << width) - 1); }

struct PackedWeight {
  const uint8_t* data;
  Format format;
  int strips, depth;
  ptrdiff_t strip_bytes;

  LIVEPATH_INLINE const uint8_t* strip(int index) const { return data + index * strip_bytes; }
};

}  // namespace livepath
