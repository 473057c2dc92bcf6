// Compares one instruction set's kernels with the portable ones, where there is no Python to test
// them from. The Python tests compare the portable kernels with torch and the `gguf` package.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "formats/packing.h"
#include "isa/dispatch.h"

namespace {

using namespace livepath;
using Floats = std::vector<float>;

Floats random_floats(std::mt19937& random, int count) {
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

// Random codes and factors. Rows with a scale that is large or not finite are drawn again.
std::vector<uint8_t> random_weight(std::mt19937& random, Format format, int inputs, int strips) {
  std::vector<uint8_t> packed(strips * strip_bytes(format, inputs)), row(file_row_bytes(format, inputs));
  Floats values(inputs);
  for (int output = 0; output < strips * kStrip; ++output) {
    uint8_t* strip = packed.data() + output / kStrip * strip_bytes(format, inputs);
    if (format == Format::NVFP4) write(strip + strip_bytes(format, inputs) - output_scale_bytes(format) + output % kStrip * 4, 1e-3f * output);
    do {
      for (size_t i = 0; i < row.size(); ++i) row[i] = !is_quantized(format) && i % 2 ? (random() & 0x83) | 0x3c : random();
      pack_row(format, row.data(), inputs, strip, output % kStrip);
      unpack_row(format, strip, output % kStrip, inputs, values.data());
    } while (!std::all_of(values.begin(), values.end(), [](float value) { return std::fabs(value) < 1000; }));
  }
  return packed;
}

Floats product(const KernelSet& set, Format format, int rows) {
  std::mt19937 random(rows);
  const int inputs = is_quantized(format) ? 2 * input_step(format) : 77, outputs = 45;
  const auto weight = random_weight(random, format, inputs, 2);
  const Floats x = random_floats(random, rows * inputs), bias = random_floats(random, 2 * kStrip);
  Floats out = random_floats(random, rows * outputs);
  const PackedWeight packed{weight.data(), format, 2, round_up(inputs, kChunk), strip_bytes(format, inputs)};
  const Epilogue epilogues[] = {Epilogue::kAdd, Epilogue::kSiluOver, Epilogue::kClampedOver};
  const LinearArgs args{{x.data(), rows, inputs, inputs}, packed, bias.data(), 0.5f, {out.data(), rows, outputs, outputs},
                        epilogues[rows % 3], rows, nullptr, 1, {2, 1.7f}};
  const LinearKernels& kernels = set.linear(format, rows);
  Floats scratch(rows * packed.depth / kChunk * kernels.chunk_bytes);
  kernels.pack_rows(args, {0, ceil_div(rows, kernels.tile_rows)}, scratch.data());
  kernels.multiply(args, scratch.data(), {0, 2});
  return out;
}

Floats attention(const KernelSet& set, KvFormat format, int group) {
  std::mt19937 random(group);
  const int rows = 270, dim = 90, padded = 96, value_dim = format == KvFormat::kLatent ? 70 : dim;
  const int block_bytes = padded * (format == KvFormat::kQ8 ? 34 : 64), window = group % 2 ? rows : 40;
  std::vector<bf16> memory(kBlockGroup * block_bytes);
  const KvCache cache{reinterpret_cast<uint8_t*>(memory.data()), format, 32, 1, padded, block_bytes, kBlockGroup * block_bytes};
  std::vector<int32_t> positions(rows), sequences(rows), table(32);
  for (int i = 0; i < rows; ++i) positions[i] = i;
  for (int i = 0; i < 32; ++i) table[i] = i * 7 % 32;
  const AttentionMetadata tokens{positions.data(), sequences.data(), {table.data(), 1, 32, 32}};
  const Floats keys = random_floats(random, rows * dim), values = random_floats(random, rows * dim);
  const int width = group * dim;
  const Floats queries = random_floats(random, rows * width);
  Floats out(rows * width);
  set.attention(cache).store_kv({{keys.data(), rows, dim, dim}, {values.data(), rows, dim, dim}, cache, tokens, dim}, 0, rows);
  const AttentionArgs args{{queries.data(), rows, width, width}, {out.data(), rows, width, width}, cache, tokens, dim, value_dim,
                           positions.data(), window, 0.1f, group % 3 ? nullptr : keys.data()};
  for (int row = 0; row < rows; ++row) set.attention(cache).attend(args, 0, {0, group}, {row, row + 1});
  return out;
}

Floats delta_net(const KernelSet& set, int rows) {
  std::mt19937 random(rows);
  const DeltaShape shape{1, 2, 20, 40, 4, false};
  const int width = shape.channels() + 4, outputs = 2 * shape.value_dim;
  const Floats x = random_floats(random, rows * width), taps = random_floats(random, shape.taps * shape.channels()), rates{0.1f, 2};
  Floats slot = random_floats(random, shape.slot_floats()), staged(shape.heads() * rows * shape.staged_floats()), out(rows * outputs);
  const std::vector<int32_t> zeros(rows), no_saves(rows, -1);
  const StateSlots slots{{slot.data(), 1, shape.slot_floats(), 0}, zeros.data(), zeros.data(), zeros.data(), no_saves.data()};
  const DeltaArgs args{slots, shape, {x.data(), rows, width, width}, {taps.data(), shape.taps, shape.channels(), shape.channels()},
                       rates.data(), rates.data(), {out.data(), rows, outputs, outputs}};
  for (int head = 0; head < shape.heads(); ++head) set.convolve(args, head, rows, staged.data());
  for (int head = 0; head < shape.value_heads; ++head) set.delta_rule(args, head, rows, staged.data());
  set.short_convolution({slots, args.x, args.taps, taps.data(), {out.data(), rows, 30, outputs}}, 0, rows);
  return out;
}

Floats row_kernels(const KernelSet& set, int width) {
  std::mt19937 random(width);
  const Floats x = random_floats(random, width), other = random_floats(random, width);
  Floats out(width);
  set.rms_norm(x.data(), other.data(), 0.01f, width, out.data());
  set.rotate(out.data(), other.data(), width);
  set.gate(x.data(), false, Activation::kSilu, width, out.data());
  std::vector<uint16_t> halves(8 * (round_up(width, kPanel) + round_up(width, kOutputStep)));
  for (uint16_t& half : halves) half = (random() & 0x83ff) | 0x2c00;  // about 0.1, of either sign
  const float* inputs[] = {x.data()};
  float* outputs[] = {out.data()};
  set.add_low_rank({halves.data(), 8, width, 0, width, 0.5f}, 1, inputs, outputs, 1);
  for (bool is_tanh : {false, true}) set.gelu(out.data(), is_tanh, width);
  set.soft_cap(out.data(), 0.7f, width);
  set.layer_norm(out.data(), x.data(), other.data(), 0.01f, width, out.data());
  set.add_scaled(x.data(), 0.3f, width, out.data());
  const int top = set.argmax(x.data(), width);
  out.insert(out.end(), {1.0f * top, set.mass(x.data(), width, x[top], 2, -1), 1.0f * set.draw(x.data(), width, top, 1, -1, width)});
  return out;
}

}  // namespace

int main(int, char** arguments) {
  const KernelSet tested = kernels_for(arguments[1]), portable = kernels_for("portable");
  int cases = 0, failures = 0;
  std::mt19937 random(0);
  for (int format = 0; format < kQuantizedFormats; ++format) {
    for (uint16_t& entry : codebook_entries[format]) entry = random() & 0x7777;
  }
  const auto compare = [&](const char* name, auto run, auto... how) {
    const Floats actual = run(tested, how...), expected = run(portable, how...);
    float largest = 0;
    for (float value : expected) largest = std::max(largest, std::fabs(value));
    const auto is_close = [&](float a, float b) { return std::fabs(a - b) < 1e-5f * largest; };  // false of NaN
    ++cases;
    if (std::equal(actual.begin(), actual.end(), expected.begin(), is_close)) return;
    ++failures;
    std::printf("FAILED: %s, case %d\n", name, cases);
  };
  for (int size = 1; size <= 13; ++size) {
    for (int index = 0; index < kQuantizedFormats; ++index) compare(kCodings[index].name, product, static_cast<Format>(index), size);
    compare("BF16", product, Format::BF16, size);
    compare("F16", product, Format::F16, size);
    compare("rows", row_kernels, 2 * size * size);
  }
  for (int group = 1; group <= 6; ++group) {
    compare("attention", attention, KvFormat::kBf16, group);
    compare("q8 attention", attention, KvFormat::kQ8, group);
    compare("latent attention", attention, KvFormat::kLatent, group);
    compare("delta net", delta_net, group);
  }
  std::printf("%s: %d cases, %d failed\n", arguments[1], cases, failures);
  return failures > 0;
}
