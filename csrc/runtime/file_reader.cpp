#include "runtime/file_reader.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace livepath {
namespace {

int read_fully(const FileRead& read) {
  for (int64_t done = 0; done < read.needed;) {
    const ssize_t count = pread(read.descriptor, read.destination + done, read.size - done, read.offset + done);
    if (count == 0) return FileReader::kEndedEarly;
    if (count < 0 && errno != EINTR) return errno;
    done += std::max<ssize_t>(count, 0);
  }
  return 0;
}

// Linux 6.12 and later let a thread with a short time slice interrupt one with a long one. A reader has
// microseconds of work, and would otherwise wait milliseconds behind the threads that compute.
void ask_for_short_slices() {
#ifdef SYS_sched_setattr
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_nanoseconds, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.slice_nanoseconds = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
#endif
}

}  // namespace

FileReader::FileReader(int threads, int lanes) : lanes_(lanes) {
  try {
    for (int i = 0; i < threads; ++i) workers_.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

FileReader::~FileReader() { stop(); }

void FileReader::stop() {
  {
    std::lock_guard<std::mutex> lock(mutex_);
    stopping_ = true;
  }
  wanted_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void FileReader::start(int lane, const std::vector<FileRead>& reads) {
  {
    std::unique_lock<std::mutex> lock(mutex_);
    Lane& own = lanes_.at(lane);
    finished_.wait(lock, [&] { return own.unfinished == 0; });
    own.errors.assign(reads.size(), ECANCELED);
    for (const FileRead& read : reads) queue_.push_back({read, lane, own.unfinished++});
  }
  wanted_.notify_one();
}

bool FileReader::is_done(int lane) {
  std::lock_guard<std::mutex> lock(mutex_);
  return lanes_.at(lane).unfinished == 0;
}

std::vector<int> FileReader::wait(int lane) {
  std::unique_lock<std::mutex> lock(mutex_);
  const Lane& own = lanes_.at(lane);
  finished_.wait(lock, [&] { return own.unfinished == 0; });
  return own.errors;
}

void FileReader::cancel(int lane) {
  std::lock_guard<std::mutex> lock(mutex_);
  Lane& own = lanes_.at(lane);
  const auto dropped = std::remove_if(queue_.begin(), queue_.end(), [&](const Job& job) { return job.lane == lane; });
  own.unfinished -= queue_.end() - dropped;
  queue_.erase(dropped, queue_.end());
}

void FileReader::serve() {
  ask_for_short_slices();
  std::unique_lock<std::mutex> lock(mutex_);
  while (true) {
    wanted_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const Job job = queue_.front();
    queue_.pop_front();
    const bool has_more = !queue_.empty();
    lock.unlock();
    if (has_more) wanted_.notify_one();  // readers wake each other, to spare the caller the system call
    const int error = read_fully(job.read);
    lock.lock();
    lanes_[job.lane].errors[job.index] = error;
    if (--lanes_[job.lane].unfinished == 0) finished_.notify_all();
  }
}

}  // namespace livepath
