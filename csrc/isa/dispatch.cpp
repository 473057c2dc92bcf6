#include "isa/dispatch.h"

#include <stdexcept>
#include <utility>

#include "isa/tables.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace livepath {
namespace {

std::vector<std::pair<std::string, KernelSet>> supported() {
  std::vector<std::pair<std::string, KernelSet>> sets;
#if defined(__x86_64__)
  // Every processor with both of these has F16C too.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  if (vnni && __builtin_cpu_supports("avx512bf16")) sets.push_back({"avx512_bf16", {kAvx512Bf16Floats, kAvx512VnniIntegers}});
  if (vnni) sets.push_back({"avx512_vnni", {kAvx512Floats, kAvx512VnniIntegers}});
  if (avx512) sets.push_back({"avx512", {kAvx512Floats, kAvx2Integers}});
  if (avx2) sets.push_back({"avx2", {kAvx2Floats, kAvx2Integers}});
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) sets.push_back({"neon", {kNeonFloats, kNeonIntegers}});
#elif defined(__aarch64__) && defined(__APPLE__)
  sets.push_back({"neon", {kNeonFloats, kNeonIntegers}});
#endif
  sets.push_back({"portable", {kPortableFloats, kPortableIntegers}});
  return sets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& set : supported()) names.push_back(set.first);
  return names;
}

KernelSet kernels_for(const std::string& instruction_set) {
  for (const auto& [name, kernels] : supported()) {
    if (name == instruction_set) return kernels;
  }
  throw std::invalid_argument("this processor does not run the instruction set " + instruction_set);
}

}  // namespace livepath
