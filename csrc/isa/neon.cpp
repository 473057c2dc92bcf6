#include "isa/neon.h"

namespace livepath {

const FloatKernels kNeonFloats = float_kernels<Neon>();
const IntegerKernels kNeonIntegers = integer_kernels<Neon>(QuantizedFormats{});

}  // namespace livepath
