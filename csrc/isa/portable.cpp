#include "isa/portable.h"

namespace livepath {

const FloatKernels kPortableFloats = float_kernels<Portable>();
const IntegerKernels kPortableIntegers = integer_kernels<Portable>(QuantizedFormats{});

}  // namespace livepath
