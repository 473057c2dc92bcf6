#include "runtime/thread_pool.h"

#include <chrono>

namespace livepath {
namespace {

// Long enough to bridge the Python between two steps, short enough that an idle server sleeps.
constexpr std::chrono::microseconds kSpinBeforeSleep{2000};
constexpr int kSpinsBeforeYield = 256;

template <class Condition>
void spin_until(Condition done) {
  for (int spins = 0; !done();) {
    if (spins == kSpinsBeforeYield) {
      std::this_thread::yield();
      continue;
    }
    ++spins;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  announce();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::announce() {
  {
    std::lock_guard<std::mutex> lock(sleep_mutex_);
    ++generation_;
  }
  wake_.notify_all();
}

void ThreadPool::run(const std::vector<Phase>& phases) {
  int64_t total = 0;
  for (const Phase& phase : phases) total += phase.tasks;
  claimed_ = 0;
  finished_ = 0;
  job_ = &phases;
  announce();
  work_through(phases);
  spin_until([&] { return finished_.load(std::memory_order_acquire) == total; });
  job_ = nullptr;
  spin_until([&] { return inside_job_ == 0; });
}

void ThreadPool::serve() {
  for (uint64_t seen = 0;;) {
    await_job_after(seen);
    seen = generation_;
    if (stopping_) return;
    ++inside_job_;
    if (const std::vector<Phase>* phases = job_) work_through(*phases);
    --inside_job_;
  }
}

void ThreadPool::await_job_after(uint64_t seen) {
  const auto announced = [&] { return generation_ != seen; };
  const auto deadline = std::chrono::steady_clock::now() + kSpinBeforeSleep;
  spin_until([&] { return announced() || std::chrono::steady_clock::now() > deadline; });
  if (announced()) return;
  std::unique_lock<std::mutex> lock(sleep_mutex_);
  wake_.wait(lock, announced);
}

void ThreadPool::work_through(const std::vector<Phase>& phases) {
  auto phase = phases.begin();
  int64_t phase_start = 0;
  for (;;) {
    const int64_t ticket = claimed_.fetch_add(1, std::memory_order_relaxed);
    for (; phase != phases.end() && ticket >= phase_start + phase->tasks; ++phase) phase_start += phase->tasks;
    if (phase == phases.end()) return;
    spin_until([&] { return finished_.load(std::memory_order_acquire) >= phase_start; });
    phase->run(static_cast<int>(ticket - phase_start));
    finished_.fetch_add(1, std::memory_order_release);
  }
}

}  // namespace livepath
