#include "isa/amx_config.h"
#include "isa/avx512_vnni.h"

namespace livepath {
namespace {

// Written as assembly, because GCC 12's intrinsics do not tell the compiler which memory they read.
struct AmxInstructions {
  static LIVEPATH_INLINE void configure(int depth) {
    const AmxConfig config(depth);
    asm volatile("ldtilecfg %0" : : "m"(config) : "memory");
  }
  static LIVEPATH_INLINE void release() { asm volatile("tilerelease"); }

  template <int Tile>
  static LIVEPATH_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  template <int Tile>
  static LIVEPATH_INLINE void load(const void* from, ptrdiff_t stride) {
    asm volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(Tile), "r"(from), "r"(stride) : "memory");
  }
  template <int Tile>
  static LIVEPATH_INLINE void store(void* to, ptrdiff_t stride) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "i"(Tile), "r"(to), "r"(stride) : "memory");
  }
  template <int Sums, int X, int Weights>
  static LIVEPATH_INLINE void dot_bf16() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(X), "i"(Weights));
  }
  template <int Sums, int X, int Weights>
  static LIVEPATH_INLINE void dot_bytes() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(X), "i"(Weights));
  }
};

struct Avx512Amx : Avx512Vnni {
  using Amx = AmxInstructions;
  static constexpr int kTileRows = 2 * kAmxRows;
  static constexpr int kSignedBias = 0;
  static constexpr bool kDotsPairs = true;

  static LIVEPATH_INLINE __m256i narrow(Floats value) { return (__m256i)_mm512_cvtneps_pbh(value); }
};

}  // namespace

const AmxKernels kAmxKernels = amx_kernels<Avx512Amx>(QuantizedFormats{});

}  // namespace livepath
