// A file reader whose lanes are the rows of one array, so that no read can land outside it.
#pragma once

#include <array>

#include "bindings/ops.h"
#include "runtime/file_reader.h"

namespace livepath {

class Reader {
 public:
  // A file descriptor, an offset and a size; how many of those bytes must be there; their place in the row.
  using Piece = std::array<int64_t, 5>;

  // audit: allow construction-only-field: held_ keeps the buffers alive
  Reader(int threads, Array buffers)
      : held_(buffers), rows_(checked_matrix<uint8_t>(buffers, "buffers")), reader_(positive(threads), rows_.rows) {}

  void start(int lane, const std::vector<Piece>& pieces) {
    require_index(lane, rows_.rows, "lane");
    std::vector<FileRead> reads;
    for (const auto& [descriptor, offset, size, needed, at] : pieces) {
      require(offset >= 0 && 0 <= needed && needed <= size && at >= 0 && size <= rows_.columns - at, "a read",
              "does not fit its buffer");
      reads.push_back({static_cast<int>(descriptor), offset, size, needed, rows_[lane] + at});
    }
    const py::gil_scoped_release released;
    reader_.start(lane, reads);
  }
  bool is_done(int lane) { return reader_.is_done(lane); }
  std::vector<int> wait(int lane) { return reader_.wait(lane); }
  void cancel(int lane) { reader_.cancel(lane); }

 private:
  static int positive(int threads) {
    require(threads > 0, "threads", "must be positive");
    return threads;
  }

  py::object held_;
  Matrix<uint8_t> rows_;
  FileReader reader_;  // last, so that its threads end before the buffers go
};

}  // namespace livepath
