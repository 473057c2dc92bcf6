#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace livepath {

// Tasks that may run in any order, once every earlier phase has finished. They must not throw.
struct Phase {
  int tasks;
  std::function<void(int task)> run;
};

// Persistent threads that work through a list of phases together with the caller.
//
// Tasks are numbered through the whole list and handed out by one counter. A task starts when the
// count of finished tasks reaches its phase, so nobody waits for a thread that holds no task.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }
  void run(const std::vector<Phase>& phases);

 private:
  void serve();
  void await_job_after(uint64_t seen);
  void work_through(const std::vector<Phase>& phases);
  void announce();
  void stop();

  alignas(64) std::atomic<int64_t> claimed_{0};
  alignas(64) std::atomic<int64_t> finished_{0};
  alignas(64) std::atomic<uint64_t> generation_{0};
  std::atomic<const std::vector<Phase>*> job_{nullptr};
  std::atomic<int> inside_job_{0};
  std::atomic<bool> stopping_{false};
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace livepath
