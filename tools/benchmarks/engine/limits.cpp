// Prints what this machine's threads can do together, per second: bytes read, then operations on
// bf16 or floats, then operations on bytes. Compile it with -march=native.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <immintrin.h>
#define OPAQUE(value) asm volatile("" : "+v"(value))
#else
#include <arm_neon.h>
#define OPAQUE(value) asm volatile("" : "+w"(value))
#endif

namespace {

#if defined(__AVX512VNNI__)
using Floats = __m512;
using Ints = __m512i;
Ints dot(Ints sums, Ints x) { return _mm512_dpbusd_epi32(sums, x, x); }
#elif defined(__x86_64__)
using Floats = __m256;
using Ints = __m256i;
// Of small codes, whose pairs can be added as 16 bits. Whole bytes take twice as long.
Ints dot(Ints sums, Ints x) { return _mm256_add_epi16(sums, _mm256_maddubs_epi16(x, x)); }
#else
using Floats = float32x4_t;
using Ints = int32x4_t;
Ints dot(Ints sums, Ints x) { return vdotq_s32(sums, (int8x16_t)x, (int8x16_t)x); }
#endif

#if defined(__AVX512BF16__)
constexpr int kFloatProducts = sizeof(Floats) / 2;
Floats multiply(Floats sums, Floats x) { return _mm512_dpbf16_ps(sums, (__m512bh)x, (__m512bh)x); }
#else
constexpr int kFloatProducts = sizeof(Floats) / 4;
Floats multiply(Floats sums, Floats x) { return sums + x * x; }
#endif

template <class Work>
double best_rate(int threads, double amount, Work work) {
  double best = 0;
  for (int attempt = 0; attempt < 7; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> pool;
    for (int index = 0; index < threads; ++index) pool.emplace_back(work, index);
    for (std::thread& thread : pool) thread.join();
    best = std::max(best, amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

template <class Vector, Vector (*Step)(Vector, Vector)>
double peak(int threads, int products) {
  constexpr int kSteps = 20'000'000, kChains = sizeof(Vector) == 32 ? 12 : 24;
  return best_rate(threads, 2.0 * products * kChains * kSteps * threads, [](int) {
    Vector sums[kChains] = {}, x{};
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
      for (int chain = 0; chain < kChains; ++chain) {
        OPAQUE(x);
        Vector sum = Step(sums[chain], x);
        OPAQUE(sum);
        sums[chain] = sum;
      }
    }
  });
}

// AMX's peak on bf16, which is half of that on bytes. It is 0 without AMX.
double tile_peak([[maybe_unused]] int threads) {
#if defined(__AMX_BF16__)
  constexpr int kSteps = 2'000'000, kRequestPermission = 0x1023, kTileData = 18;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0) return 0;
  return best_rate(threads, 2.0 * 16 * 16 * 32 * 4 * kSteps * threads, [](int) {
    alignas(64) uint8_t config[64] = {1};
    for (int tile = 0; tile < 8; ++tile) config[16 + 2 * tile] = 64, config[48 + tile] = 16;
    asm volatile("ldtilecfg %0" : : "m"(config));
    for (int step = 0; step < kSteps; ++step) {
      _tile_dpbf16ps(0, 4, 6);
      _tile_dpbf16ps(1, 4, 7);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
  });
#else
  return 0;
#endif
}

double bandwidth(int threads) {
  const size_t each = (size_t{1} << 30) / threads / 4096 * 4096, lead = 4096;
  char* memory = static_cast<char*>(std::aligned_alloc(2 << 20, (size_t{1} << 30) + (2 << 20)));
#ifdef MADV_HUGEPAGE
  madvise(memory, each * threads, MADV_HUGEPAGE);
#endif
  std::memset(memory, 1, each * threads);
  return best_rate(threads, 1.0 * each * threads, [=](int index) {
    for (const char *line = memory + index * each, *end = line + each; line < end; line += 64) {
      __builtin_prefetch(line + lead, 0, 2);
      Ints value = *reinterpret_cast<const Ints*>(line);
      OPAQUE(value);
    }
  });
}

}  // namespace

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  const double tiles = tile_peak(threads);
  std::printf("%g %g %g\n", bandwidth(threads), std::max(tiles, peak<Floats, multiply>(threads, kFloatProducts)),
              std::max(2 * tiles, peak<Ints, dot>(threads, sizeof(Ints))));
}
