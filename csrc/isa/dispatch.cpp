#include "isa/dispatch.h"

#include <stdexcept>
#include <utility>

namespace livepath {

const KernelSet& avx512_bf16_kernels();
const KernelSet& avx512_kernels();
const KernelSet& avx2_kernels();
const KernelSet& portable_kernels();

namespace {

std::vector<std::pair<std::string, const KernelSet*>> supported() {
  std::vector<std::pair<std::string, const KernelSet*>> sets;
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (avx512 && __builtin_cpu_supports("avx512bf16")) sets.emplace_back("avx512_bf16", &avx512_bf16_kernels());
  if (avx512) sets.emplace_back("avx512", &avx512_kernels());
  if (avx2) sets.emplace_back("avx2", &avx2_kernels());
#endif
  sets.emplace_back("portable", &portable_kernels());
  return sets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& set : supported()) names.push_back(set.first);
  return names;
}

const KernelSet& kernels_for(const std::string& instruction_set) {
  for (const auto& [name, kernels] : supported()) {
    if (name == instruction_set) return *kernels;
  }
  throw std::invalid_argument("this processor does not run the instruction set " + instruction_set);
}

}  // namespace livepath
