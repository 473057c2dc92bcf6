#include "runtime/file_reader.h"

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
  for (size_t i = 0; i < reads.size(); ++i) wanted_.notify_one();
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
  std::unique_lock<std::mutex> lock(mutex_);
  while (true) {
    wanted_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const Job job = queue_.front();
    queue_.pop_front();
    lock.unlock();
    const int error = read_fully(job.read);
    lock.lock();
    lanes_[job.lane].errors[job.index] = error;
    if (--lanes_[job.lane].unfinished == 0) finished_.notify_all();
  }
}

}  // namespace livepath
