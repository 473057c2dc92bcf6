#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "kernels/kernel_set.h"
#include "runtime/thread_pool.h"

namespace livepath {

// Memory that the phases of one launch pass to each other. It may move while a list is planned, so
// tasks ask for its address when they run.
class Scratch {
 public:
  void reserve(size_t bytes) {
    const size_t lines = bytes / sizeof(Line) + 16;  // an AMX tile may read 15 rows past the last
    if (lines > lines_.size()) lines_ = std::vector<Line>(lines);
  }
  void* data() { return lines_.data(); }

 private:
  struct alignas(64) Line {
    Line() {}  // not zeroed, so that pages which no task uses are never committed
    std::byte bytes[64];
  };
  std::vector<Line> lines_;
};

// The work of one run, as its launches lay it out.
struct Plan {
  const KernelSet& kernels;
  Scratch& scratch;
  int threads;
  std::vector<Phase> phases;

  void add(int tasks, std::function<void(int task)> run) { phases.push_back({tasks, std::move(run)}); }
  // Shares the items 0..count among at most `tasks` tasks, as ranges of nearly equal length.
  template <class Body>
  void add_ranges(int count, int tasks, Body body) {
    tasks = tasks < count ? tasks : count;
    add(tasks, [=](int task) { body(share(count, tasks, task)); });
  }
};

// One op, bound to its buffers. `plan` is called before each run: it checks the indices that the
// buffers hold at that moment, and lays out the work for the first `rows` rows.
struct Launch {
  int rows;
  std::function<void(Plan& plan, int rows)> plan;
  std::shared_ptr<void> buffers;
};

struct LaunchList {
  std::vector<Launch> launches;
};

// Runs launches on a thread pool with one instruction set's kernels.
class Executor {
 public:
  Executor(int threads, const std::string& instruction_set);

  // Rows from `live_rows` on are padding and are skipped. Nothing is written if an index is bad.
  void run(const LaunchList& list, int live_rows);

 private:
  const KernelSet kernels_;
  Scratch scratch_;
  ThreadPool pool_;
  std::mutex running_;
};

}  // namespace livepath
