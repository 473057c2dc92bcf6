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
#elif defined(__aarch64__)
    asm volatile("yield");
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
  announce(stopping_);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::announce(std::atomic<bool>& flag) {
  {
    std::lock_guard<std::mutex> lock(sleep_mutex_);
    flag = true;
  }
  wake_.notify_all();
}

void ThreadPool::run(const std::vector<Phase>& phases) {
  if (phases.empty()) return;
  end_ = phases.data() + phases.size();
  announce(running_);
  open(phases.data());
  work_from(0);
  help();
}

void ThreadPool::serve() {
  const auto is_wanted = [&] { return running_ || stopping_; };
  while (!stopping_) {
    help();
    const auto deadline = std::chrono::steady_clock::now() + kSpinBeforeSleep;
    spin_until([&] { return is_wanted() || std::chrono::steady_clock::now() > deadline; });
    if (is_wanted()) continue;
    std::unique_lock<std::mutex> lock(sleep_mutex_);
    wake_.wait(lock, is_wanted);
  }
}

void ThreadPool::help() {
  while (running_) {
    spin_until([&] { return unclaimed_.load(std::memory_order_relaxed) > 0 || !running_; });
    if (unclaimed_.load(std::memory_order_relaxed) <= 0) continue;
    const int left = unclaimed_.fetch_sub(1, std::memory_order_acquire);
    if (left > 0) work_from(phase_->tasks - left);
  }
}

void ThreadPool::open(const Phase* phase) {
  phase_ = phase;
  unfinished_.store(phase->tasks, std::memory_order_relaxed);
  unclaimed_.store(phase->tasks - 1, std::memory_order_release);
}

void ThreadPool::work_from(int task) {
  for (const Phase* phase = phase_;; task = 0) {
    phase->run(task);
    if (unfinished_.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
    if (++phase == end_) break;
    open(phase);
  }
  running_ = false;
}

}  // namespace livepath
