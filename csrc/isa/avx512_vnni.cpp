#include "isa/avx512_vnni.h"

namespace livepath {

const IntegerKernels kAvx512VnniIntegers = integer_kernels<Avx512Vnni>(QuantizedFormats{});

}  // namespace livepath
