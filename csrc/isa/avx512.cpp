#include "isa/avx512.h"

namespace livepath {

const KernelSet& avx512_kernels() {
  static constexpr KernelSet kernels = instantiate<Avx512>();
  return kernels;
}

}  // namespace livepath
