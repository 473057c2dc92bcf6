#include "isa/avx512_vnni.h"

namespace livepath {

const IntegerKernels kAvx512VnniIntegers = integer_kernels<Avx512Vnni>(QuantizedFormats{}, int16_kernels<Avx512Vnni>());

}  // namespace livepath
