#include "bindings/weights.h"
#include "formats/blocks.h"

namespace livepath {

bool quantize(Array values_array, Format format, Array blocks_array) {
  require(format == Format::Q8_0 || format == Format::Q4_0, "format", "cannot be written");
  const auto values = checked_matrix<const float>(values_array, "values");
  require_format(format, values.columns);
  const auto blocks = checked_matrix<uint8_t>(blocks_array, values.rows, file_row_bytes(format, values.columns), "blocks");
  const py::gil_scoped_release released;
  for (int row = 0; row < values.rows; ++row) {
    for (int i = 0; i < values.columns; i += kChunk) {
      if (!write_block(format, values[row] + i, blocks[row] + i / kChunk * coding_of(format).file_bytes)) return false;
    }
  }
  return true;
}

void set_codebook(Format format, Array values_array) {
  require_index(static_cast<int>(format), kQuantizedFormats, "format");
  const Codebook& codebook = coding_of(format).codebook;
  require(codebook.width > 0, "format", "has no codebook");
  const auto* values = checked_vector<const int8_t>(values_array, codebook.width << codebook.index_bits, "codebook");
  require(load_codebook(format, values), "codebook", "has a value that the format cannot hold");
}

Launch pack_weight(Array source_array, Format format, int inputs, Array columns_array, Array packed) {
  const PackedWeight weight = checked_weight(packed, format, inputs);
  const auto source = checked_matrix<const uint8_t>(source_array, "weight");
  require(source.columns == file_row_bytes(format, inputs), "weight", "has the wrong shape");
  const auto* columns = checked_vector<const int32_t>(columns_array, source.rows, "columns");
  uint8_t* destination = checked_data<uint8_t>(packed, 3, 0, "packed weight");
  const auto plan_rows = [=](Plan& plan, int rows) {
    for (int row = 0; row < rows; ++row) require_index(columns[row], weight.strips * kStrip, "column");
    // Whole panels, so that no two threads write to one line.
    plan.add_ranges(ceil_div(rows, kPanel), 2 * plan.threads, [=](Range panels) {
      for (int row = panels.begin * kPanel, end = smaller(panels.end * kPanel, rows); row < end;) {
        uint8_t* strip = destination + columns[row] / kStrip * weight.strip_bytes;
        const int column = columns[row] % kStrip, most = smaller(kNeighbours, smaller(end - row, kPanel - column % kPanel));
        int run = 1;
        while (run < most && columns[row + run] == columns[row] + run) ++run;
        if (run == kNeighbours) {
          pack_neighbours(format, source[row], source.stride, inputs, strip, column);
          row += run;
        } else {
          pack_row(format, source[row++], inputs, strip, column);
        }
      }
    });
  };
  return {source.rows, plan_rows, hold({source_array, columns_array, packed})};
}

Launch embed(Array ids_array, Array packed, Format format, float scale, Array out_array) {
  const auto out = checked_matrix<float>(out_array, "out");
  const auto* ids = checked_vector<const int32_t>(ids_array, out.rows, "token_ids");
  const PackedWeight table = checked_weight(packed, format, out.columns);
  const auto plan_rows = [=](Plan& plan, int rows) {
    for (int row = 0; row < rows; ++row) require_index(ids[row], table.strips * kStrip, "token id");
    plan.add_ranges(rows, plan.threads, [=](Range range) {
      for (int row = range.begin; row < range.end; ++row) {
        unpack_row(format, table.strip(ids[row] / kStrip), ids[row] % kStrip, out.columns, out[row]);
        for (int i = 0; i < out.columns; ++i) out[row][i] *= scale;
      }
    });
  };
  return {out.rows, plan_rows, hold({ids_array, packed, out_array})};
}

}  // namespace livepath
