#include "isa/avx512.h"

namespace livepath {

const FloatKernels kAvx512Floats = float_kernels<Avx512>();

}  // namespace livepath
