#include "formats/packing.h"

#include <cstring>

#include "formats/blocks.h"
#include "formats/half.h"

namespace livepath {
namespace {

ptrdiff_t bf16_at(int input, int column) { return ((ptrdiff_t{input} / 2 * kStrip + column) * 2 + input % 2) * sizeof(bf16); }

int lines_at(const Coding& coding, int chunk, int column) {
  return coding.chunk_at(chunk) + column / kPanel * coding.bits * kLine + column % kPanel * 4;
}

template <int Width>
void pack_plane(const uint8_t* codes, int from_bit, uint8_t* lines) {
  uint32_t words[Width] = {};
  for (int quad = 0; quad < kQuads; ++quad) {
    words[line_of(quad, Width)] |= (read<uint32_t>(codes + 4 * quad) >> from_bit & mask_of(Width)) << shift_of(quad, Width);
  }
  for (int line = 0; line < Width; ++line) write(lines + line * kLine, words[line]);
}

void pack_plane(int width, const uint8_t* codes, int from_bit, uint8_t* lines) {
  if (width == 1) pack_plane<1>(codes, from_bit, lines);
  if (width == 2) pack_plane<2>(codes, from_bit, lines);
  if (width == 4) pack_plane<4>(codes, from_bit, lines);
  if (width == 8) pack_plane<8>(codes, from_bit, lines);
}

int field_of(const uint8_t* lines, int width, int input) {
  return lines[line_of(input / 4, width) * kLine + input % 4] >> shift_of(input / 4, width) & ((1 << width) - 1);
}

void pack_group(const Coding& coding, const Group& group, uint8_t* to, int column) {
  write(to + 2 * column, group.scale);
  if (coding.has_minimum) write(to + kLine + 2 * column, group.minimum);
  for (int run = 0; coding.has_factors() && run < coding.group / coding.run; ++run) {
    uint8_t* factors = to + coding.factors_at(run) + column;
    factors[0] = group.scale_factors[run];
    if (coding.has_minimum && !coding.has_nibble_factors()) factors[kStrip] = group.minimum_factors[run];
  }
  for (int chunk = 0; chunk < coding.group / kChunk; ++chunk) {
    uint8_t* lines = to + lines_at(coding, chunk, column);
    pack_plane(coding.low_bits(), group.codes + chunk * kChunk, 0, lines);
    pack_plane(coding.high_bits(), group.codes + chunk * kChunk, coding.low_bits(), lines + coding.low_bits() * kLine);
  }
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

int input_step(Format format) { return format == Format::BF16 ? 1 : coding_of(format).group; }

ptrdiff_t file_row_bytes(Format format, int inputs) {
  return ptrdiff_t{inputs} / input_step(format) * (format == Format::BF16 ? 2 : coding_of(format).file_bytes);
}

ptrdiff_t strip_bytes(Format format, int inputs) {
  if (format == Format::BF16) return bf16_at(round_up(inputs, kChunk), 0);
  return ptrdiff_t{inputs} / input_step(format) * coding_of(format).group_bytes();
}

void pack_row(Format format, const uint8_t* row, int inputs, uint8_t* strip, int column) {
  if (format == Format::BF16) {
    int i = 0;
    for (; i + 2 <= inputs; i += 2, row += 4) std::memcpy(strip + bf16_at(i, column), row, 4);
    if (i < inputs) std::memcpy(strip + bf16_at(i, column), row, 2);
    return;
  }
  const Coding& coding = coding_of(format);
  Group group{};
  for (int i = 0; i < inputs; i += coding.group, row += coding.file_bytes, strip += coding.group_bytes()) {
    read_block(format, row, group);
    pack_group(coding, group, strip, column);
  }
}

void unpack_row(Format format, const uint8_t* strip, int column, int inputs, float* out) {
  if (format == Format::BF16) {
    for (int i = 0; i < inputs; ++i) write(out + i, uint32_t{read<bf16>(strip + bf16_at(i, column))} << 16);
    return;
  }
  const Coding& coding = coding_of(format);
  for (int i = 0; i < inputs; i += coding.group, strip += coding.group_bytes()) {
    for (int run = 0; run < coding.group / coding.run; ++run) unpack_run(coding, strip, run, column, out + i);
  }
}

}  // namespace livepath
