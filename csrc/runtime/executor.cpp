#include "runtime/executor.h"

#include <algorithm>

#include "isa/dispatch.h"

namespace livepath {

Executor::Executor(int threads, const std::string& instruction_set)
    : kernels_(kernels_for(instruction_set)), pool_(threads) {}

void Executor::run(const LaunchList& list, int live_rows) {
  std::lock_guard<std::mutex> lock(running_);
  Plan plan{kernels_, scratch_, pool_.threads(), {}};
  plan.phases.reserve(2 * list.launches.size());
  for (const Launch& launch : list.launches) {
    const int rows = std::min(launch.rows, live_rows);
    if (rows > 0) launch.plan(plan, rows);
  }
  pool_.run(plan.phases);
}

}  // namespace livepath
