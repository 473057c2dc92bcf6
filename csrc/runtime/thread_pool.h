#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace livepath {

// At least one task. They may run in any order once every earlier phase has finished, and must not throw.
struct Phase {
  int tasks;
  std::function<void(int task)> run;
};

// Persistent threads that work through a list of phases together with the caller.
//
// Whoever finishes a phase opens the next, and takes its first task. A waiting thread holds nothing,
// so when another process has its core, the rest go on without it.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }
  void run(const std::vector<Phase>& phases);

 private:
  void serve();
  void help();
  void open(const Phase* phase);
  void work_from(int task);
  void announce(std::atomic<bool>& flag);
  void stop();

  alignas(64) std::atomic<int> unclaimed_{0};
  // These two do not change while any thread holds a task of the phase.
  const Phase* phase_ = nullptr;
  const Phase* end_ = nullptr;
  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<bool> running_{false};
  std::atomic<bool> stopping_{false};
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace livepath
