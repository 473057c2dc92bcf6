#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace livepath {

// Direct I/O reads whole sectors, so `size` may run past the file's end. The first `needed` bytes may not.
struct FileRead {
  int descriptor;
  int64_t offset, size, needed;
  uint8_t* destination;
};

// Threads that read files in the order asked, while the caller computes. Reads are grouped in lanes,
// each of which has one batch under way at a time.
class FileReader {
 public:
  static constexpr int kEndedEarly = -1;

  FileReader(int threads, int lanes);
  ~FileReader();

  // Starts a batch of reads, after waiting for the rest of the lane's previous batch.
  void start(int lane, const std::vector<FileRead>& reads);
  bool is_done(int lane);
  // Waits for the batch, and returns 0, an errno or kEndedEarly for each of its reads.
  std::vector<int> wait(int lane);
  // Drops the reads that have not begun.
  void cancel(int lane);

 private:
  struct Job {
    FileRead read;
    int lane, index;
  };
  struct Lane {
    int unfinished = 0;
    std::vector<int> errors;
  };

  void serve();
  void stop();

  std::mutex mutex_;
  std::condition_variable wanted_, finished_;
  std::deque<Job> queue_;
  std::vector<Lane> lanes_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace livepath
