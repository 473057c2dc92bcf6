#include "isa/avx2.h"

namespace livepath {

const FloatKernels kAvx2Floats = float_kernels<Avx2>();
const IntegerKernels kAvx2Integers = integer_kernels<Avx2>(QuantizedFormats{}, int16_kernels<Avx2>());

}  // namespace livepath
