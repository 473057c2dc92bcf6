#include "kernels/instantiate.h"

namespace livepath {
namespace {

// Four lanes, which the compiler maps to whatever every processor of the target has.
struct Portable {
  typedef float Floats __attribute__((vector_size(16)));
  typedef uint32_t Words __attribute__((vector_size(16)));
  static constexpr int kLanes = 4;
  static constexpr int kAccumulators = 8;
  static constexpr int kTileRows = 2;
  static constexpr bool kDotsPairs = false;

  static LIVEPATH_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
  static LIVEPATH_INLINE bool any(Words mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }
};

}  // namespace

const KernelSet& portable_kernels() {
  static constexpr KernelSet kernels = instantiate<Portable>();
  return kernels;
}

}  // namespace livepath
