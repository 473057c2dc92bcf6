#include "isa/dispatch.h"

#include <stdexcept>
#include <utility>

#include "isa/tables.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace livepath {
namespace {

using NamedSets = std::vector<std::pair<std::string, KernelSet>>;

#if defined(__x86_64__)
struct Features {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

  explicit Features(int subleaf) { __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx); }
};

#if defined(LIVEPATH_HAS_amx)
// Linux lets a process use the tile registers only after it has asked to.
bool may_use_amx() {
  constexpr unsigned kBf16TilesAndInt8 = 1 << 22 | 1 << 24 | 1 << 25;
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return (Features(0).edx & kBf16TilesAndInt8) == kBf16TilesAndInt8 && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

void add_vector_sets(NamedSets& sets) {
  // Every processor with both of these has F16C too.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni"), has_bf16 = vnni && __builtin_cpu_supports("avx512bf16");
#if defined(LIVEPATH_HAS_amx)
  if (has_bf16 && may_use_amx()) sets.push_back({"amx", {kAvx512Floats, kAvx512VnniIntegers, &kAmxKernels}});
#endif
  if (vnni) sets.push_back({"avx512_vnni", {kAvx512Floats, kAvx512VnniIntegers}});
  // AMD's bf16 dot product is twice as fast as its fp32 arithmetic, and Intel's is slower.
  if (has_bf16) sets.insert(sets.end() - !__builtin_cpu_is("intel"), {"avx512_bf16", {kAvx512Bf16Floats, kAvx512VnniIntegers}});
  if (avx512) sets.push_back({"avx512", {kAvx512Floats, kAvx2Integers}});
#if defined(LIVEPATH_HAS_avx_vnni)
  constexpr unsigned kAvxVnni = 1 << 4;
  if (avx2 && (Features(1).eax & kAvxVnni)) sets.push_back({"avx_vnni", {kAvx2Floats, kAvxVnniIntegers}});
#endif
  if (avx2) sets.push_back({"avx2", {kAvx2Floats, kAvx2Integers}});
}
#elif defined(__aarch64__) && defined(__linux__)
void add_vector_sets(NamedSets& sets) {
  if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return;
#if defined(LIVEPATH_HAS_neon_i8mm)
  constexpr unsigned long kI8mm = 1 << 13;
  if (getauxval(AT_HWCAP2) & kI8mm) sets.push_back({"neon_i8mm", {kNeonFloats, kNeonI8mmIntegers}});
#endif
  sets.push_back({"neon", {kNeonFloats, kNeonIntegers}});
}
#elif defined(__aarch64__) && defined(__APPLE__)
void add_vector_sets(NamedSets& sets) { sets.push_back({"neon", {kNeonFloats, kNeonIntegers}}); }
#else
void add_vector_sets(NamedSets&) {}
#endif

NamedSets supported() {
  NamedSets sets;
  add_vector_sets(sets);
  sets.push_back({"portable", {kPortableFloats, kPortableIntegers}});
  sets.push_back({"amx_emulated", {kPortableFloats, kPortableIntegers, &kEmulatedAmxKernels}});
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
